"""The linker, which makes one graphc function of PyTensor's whole graph, and the mode that uses it."""

from __future__ import annotations

import functools
import multiprocessing
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any
from warnings import warn

from pytensor.compile.mode import Mode, register_linker, register_mode
from pytensor.compile.rewriting import functional_rewrite_ofg_inner_graph, rewrite_ofg_inner_graph
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.link.basic import JITLinker
from pytensor.scan.rewriting.inner_graph import functional_rewrite_scan_inner_graph, rewrite_scan_inner_graph
from pytensor.tensor.rewriting.optimize import jit_rewrite_optimize_inner_graph, rewrite_optimize_inner_graph

from ..compile.definition import define
from ..compile.functions import Function
from ..compile.options import Options
from ..core import blame
from ..core.configuration.pinning import pinned
from ..runtime.cpu.loader import limit_threads
from . import control, linalg, scalars, tensors
from .translation import Translator
from .values import decoded, encoded, holding, is_plain, stand_in

ROWS = {**scalars.ROWS, **tensors.ROWS, **linalg.ROWS, **control.ROWS}


@functools.cache
def _one_thread_after_forks() -> None:
    os.register_at_fork(after_in_child=lambda: limit_threads(1))


def _with_threads_shared(options: Options) -> Options:
    """Give a worker process one thread, since its siblings, such as other chains, have the other cores."""
    _one_thread_after_forks()
    return replace(options, threads=1) if multiprocessing.parent_process() else options


class CompiledGraph:
    """Takes the values of a PyTensor graph's inputs, and returns a list of its outputs' values."""

    def __init__(self, fgraph: Any) -> None:
        translator = Translator(ROWS)
        with pinned("float64"):
            inputs = [stand_in(x) for x in fgraph.inputs]
            outputs = translator.graph(fgraph, inputs)
        if names := sorted(translator.in_python):
            warn(f"graphc runs these operations in Python: {', '.join(names)}", stacklevel=2)
        options = replace(Options.configured(), stabilizes=False)  # PyTensor's rewrites have done that.
        if options.threads is None:
            options = _with_threads_shared(options)
        definition = define(inputs, outputs, None, None, False, True, None)
        self.function = Function(definition, name=fgraph.name, options=options)
        self._inputs, self._outputs, self._objects = fgraph.inputs, fgraph.outputs, translator.objects
        self.is_plain = not translator.calls_back and all(map(is_plain, fgraph.inputs + fgraph.outputs))

    def __call__(self, *values: Any) -> list[Any]:
        with holding(self._objects):
            results = self.function(*map(encoded, self._inputs, values))
            return list(map(decoded, self._outputs, results))


def _thunk(graph: CompiledGraph, cells: Sequence[list[Any]]) -> Callable[[], list[Any]]:
    """Make what PyTensor calls. It gives the outputs back, which is quicker than storing them."""
    try_run = graph.function.fast_path

    def checked() -> list[Any]:
        nonlocal try_run
        results = graph(*[cell[0] for cell in cells])
        try_run = graph.function.fast_path
        return results

    if not graph.is_plain:
        return checked
    if len(cells) == 1:  # As a sampler calls it.
        [only] = cells
        return lambda: try_run(only[0]) or checked()
    return lambda: checked() if (results := try_run(*[cell[0] for cell in cells])) is None else results


class GraphcLinker(JITLinker):  # type: ignore[misc]
    """A PyTensor linker that compiles with graphc, on the device that graphc is set to."""

    required_rewrites = ("minimum_compile",)
    # graphc fuses, plans memory, multiplies and shares factorisations by itself.
    incompatible_rewrites = (
        "cxx_only",
        "BlasOpt",
        "specialize_matmul_to_batched_dot",
        "fusion",
        "inplace",
        "scan_reduce_trace_prealloc",
        "reuse_decomposition_multiple_solves",
        "scan_split_non_sequence_decomposition_and_solve",
    )

    def fgraph_convert(self, fgraph: Any, **ignored: Any) -> CompiledGraph:
        return CompiledGraph(fgraph)

    def jit_compile(self, fn: CompiledGraph) -> CompiledGraph:
        return fn  # It compiles at its first call, when sizes are known.

    def create_thunk_inputs(self, storage_map: Any) -> list[list[Any]]:
        return [storage_map[x] for x in self.fgraph.inputs]

    def create_jitable_thunk(
        self, compute_map: Any, order: Any, input_storage: Any, output_storage: Any, storage_map: Any
    ) -> tuple[list[Any], list[Any], CompiledGraph]:
        graph, cells = self.fgraph_convert(self.fgraph), self.create_thunk_inputs(storage_map)
        thunk = _thunk(graph, cells)
        vars(thunk).update(inputs=cells, outputs=output_storage, lazy=False)
        return [thunk], [x.owner for x in self.fgraph.outputs if x.owner][:1], graph


def compiled(f: Any) -> Function:
    """Give the graphc function behind a PyTensor function of this mode, for `graphc.explain`."""
    graph = getattr(getattr(f, "vm", None), "jit_fn", None)
    if not isinstance(graph, CompiledGraph):
        raise TypeError(blame(f"{f!r} was not compiled by graphc", "make it with mode='GRAPHC'"))
    return graph.function


MODE = Mode(GraphcLinker(), RewriteDatabaseQuery(include=["fast_run", "scan_reduce_trace_no_prealloc"]))

register_linker("graphc", GraphcLinker())
register_mode("GRAPHC", MODE)
rewrite_ofg_inner_graph.register(GraphcLinker, functional_rewrite_ofg_inner_graph)
rewrite_scan_inner_graph.register(GraphcLinker, functional_rewrite_scan_inner_graph)
rewrite_optimize_inner_graph.register(GraphcLinker, jit_rewrite_optimize_inner_graph)
