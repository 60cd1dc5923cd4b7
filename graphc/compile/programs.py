"""A program runs a function's graph on checked arguments: here on the interpreter, or else as native code."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any, Protocol

import numpy as np

from ..core.control.bodies import Compiler
from ..core.interpreter import Interpreter
from ..core.shared import SharedVariable
from ..core.variable import Variable
from ..core.walk import leaves, rebuild
from ..passes.pipeline import prepare, run_passes
from ..runtime.device import Cell, Device, value_in
from ..runtime.headroom import require_memory
from ..runtime.snapshots import replace_together
from ..runtime.turns import Turn
from .definition import Definition
from .native import NativeProgram
from .observer import Observer, pass_settings
from .options import Options


class Program(Protocol):
    def try_run(self, *arguments: Any) -> list[Any] | None:
        """The fast path, for unchecked arguments: None, with nothing done, unless all is in order."""

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        """Run on arrays of the right dtype and rank, in any layout."""


class InterpretedProgram:
    def __init__(
        self,
        arguments: Sequence[Variable],
        shared: Sequence[Variable],
        cells: Sequence[Cell],
        outputs: Sequence[Variable],
        updates: Mapping[Variable, Variable],
        interpreter: Compiler,
    ) -> None:
        self._interpreter = interpreter([*arguments, *shared], [*outputs, *updates.values()])
        self._slots, self._output_count = [cell.slot for cell in cells], len(outputs)
        cell_of = dict(zip(shared, cells, strict=True))
        self._updated = [cell_of[target] for target in updates]
        self._turn = Turn(cells if updates else ())

    def try_run(self, *arguments: Any) -> list[Any] | None:
        return None  # Checking the arguments costs less than interpreting one node.

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        with self._turn() if self._updated else nullcontext():  # Or a thread could lose another's update.
            stored = [x if isinstance(x, np.ndarray) else x.to_host() for x in [*map(value_in, self._slots)]]
            values = self._interpreter([*arguments, *stored])
            require_memory(sum(value.nbytes for value in values))
            results = [np.array(value, order="C") for value in values]
            if self._updated:
                replace_together(self._updated, results[self._output_count :])
        return results[: self._output_count]


def build_program(
    definition: Definition, options: Options, device: Device | None, observers: Sequence[Observer]
) -> Program:
    """Run the passes that every back end shares, and build for `device`, or else for the interpreter."""
    roots, targets = definition.roots, [target for target, _ in definition.updates]
    variables = [v for v in (*leaves(roots), *targets) if isinstance(v, SharedVariable)]
    by_cell = {variable.cell: variable for variable in reversed(variables)}
    cells = list(dict.fromkeys(variable.cell for variable in variables))
    settings = pass_settings(options, observers)
    roots = prepare(rebuild(roots, {variable: by_cell[variable.cell] for variable in variables}), settings)
    roots = run_passes("adapt", roots, settings)

    arguments = [entry.variable for entry in definition.inputs]
    shared = [by_cell[cell] for cell in cells]
    outputs, values = roots[: len(definition.outputs)], roots[len(definition.outputs) :]
    updates: dict[Variable, Variable] = {
        by_cell[target.cell]: value for target, value in zip(targets, values, strict=True)
    }
    if device:
        return NativeProgram(arguments, shared, cells, outputs, updates, device, options, observers)
    interpreter: Compiler = Interpreter
    for observer in observers:
        interpreter = observer.wrap_interpreter(interpreter)
    return InterpretedProgram(arguments, shared, cells, outputs, updates, interpreter)
