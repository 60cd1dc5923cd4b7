"""What a picture is to show: operations, where their operands come from, and which kernels hold them."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from ..compile import Function
from ..compile.native.hosted import HostedStage
from ..core import Apply, Constant, SharedVariable, Variable, leaves, toposort
from ..core.control.bodies import read_under
from ..core.control.branches import Cond
from ..core.control.loops import Scan
from ..core.ops.contraction import Contract
from ..core.ops.host import HostOp
from ..core.ops.views import Dim
from ..runtime.device import Cell
from ..runtime.plan import work_in
from .kernels import StagePlan, Work, host_runs_on, is_view, nodes_in, operation, parts_of, result_shape
from .labels import leaf_label, only_adds_axes, op_label, roots_of
from .text import place
from .trees import graph_that_runs


@dataclass(eq=False)
class Cluster:
    """A loop or a branch."""

    title: str
    parent: Cluster | None


@dataclass(eq=False)
class Item:
    lines: list[str]
    style: str
    body: Cluster | None = None
    sources: list[Source] = field(default_factory=list)
    next_values: list[Source] = field(default_factory=list)  # Of a loop's state.
    kernels: Sequence[int] = ()  # Cheap arithmetic is done again by each kernel that needs it.
    updates: str | None = None  # The shared variable whose new value it is.


Source: TypeAlias = Item | Variable  # A variable is an input, a shared variable or a constant array.


class KernelNote(NamedTuple):
    step: Work
    shape: str


class Sketch:
    """Of variables as they were written, or of a function as it runs. `detailed` adds settings."""

    def __init__(self, subject: Any, detailed: bool) -> None:
        self.kernels: dict[int, KernelNote] = {}  # By their numbers in `explain`.
        self.results: list[Item] = []
        self.item_count = 0
        self._detailed = detailed
        self._sources: dict[Variable, list[Source]] = {}
        self._holders: dict[Apply, list[int]] = defaultdict(list)
        targets = [x for x, _ in subject.definition.updates] if isinstance(subject, Function) else []
        met = [*leaves(roots_of(subject)), *targets]
        unnamed = {x.cell for x in met if isinstance(x, SharedVariable) and x.name is None}
        self._unnamed = {cell: k for k, cell in enumerate(sorted(unnamed, key=lambda c: c.serial), start=1)}
        self._is_rewritten = isinstance(subject, Function)
        self._is_planned = False
        if self._is_rewritten:
            roots, written = self._add_function(subject), subject.definition.outputs
        else:
            self._add(roots := roots_of(subject), None)
            written = roots
        for number, (x, root) in enumerate(zip(written, roots, strict=False), start=1):
            name = f"output {number}" if x.name is None else x.name
            self.results.append(Item([name], "result", sources=self._of([root])))
        for x, root in zip(targets, roots[len(written) :], strict=True):
            name = self.name_of(x)
            self.results.append(Item([f"new {name}"], "result", sources=self._of([root]), updates=name))

    def name_of(self, x: Variable) -> str:
        """Name a variable. Shared variables with no name are numbered in the order that they were made."""
        if isinstance(x, SharedVariable) and x.name is None:
            return f"shared{self._unnamed.setdefault(x.cell, len(self._unnamed) + 1)}"
        return leaf_label(x)

    def _add_function(self, function: Any) -> Sequence[Variable]:
        parts = parts_of(function)
        if not parts or parts[-1].plan is None:
            self._add(whole := graph_that_runs(function), None)
            return whole
        self._note_kernels(parts)
        passed: dict[Cell, list[Source]] = {}
        roots: Sequence[Variable] = ()
        for stage, plan, _ in parts:
            self._is_planned = plan is not None
            if isinstance(stage, HostedStage):
                # Its operands are variables of the uncut graph, which earlier stages leave in cells.
                cell_of = function.program.cell_of
                self._sources.update({x: passed[cell_of[x]] for x in stage.node.inputs if x in cell_of})
                self._add_node(stage.node, None)
                passed.update(zip(stage.cells, (self._of([x]) for x in stage.node.outputs), strict=True))
                continue
            cells = dict(zip(reversed(stage.inputs), reversed(stage.cells), strict=False))
            self._sources.update({x: passed[cell] for x, cell in cells.items() if cell in passed})
            self._add(roots := stage.graph.outputs, None)
            passed.update({cells[stage.inputs[x]]: self._of([roots[k]]) for k, x in stage.replaces.items()})
        return roots

    def _note_kernels(self, parts: Sequence[StagePlan]) -> None:
        for part in parts:
            for step in work_in(part.plan.steps) if part.plan else ():
                number = len(self.kernels) + 1
                self.kernels[number] = KernelNote(step, result_shape(step, part.sizes))
                for node in nodes_in(step):
                    self._holders[node].append(number)

    def _of(self, variables: Sequence[Variable]) -> list[Source]:
        found = (self._sources.get(x, [] if _is_number(x) else [x]) for x in variables)
        return list(dict.fromkeys(itertools.chain(*found)))

    def _add(self, roots: Sequence[Variable], body: Cluster | None) -> None:
        """Add nodes to the picture. Nodes that do no work are left out, and arrows pass through them."""
        read = read_under(roots)
        for node in toposort(roots, self._sources):
            in_no_kernel = self._is_planned and node not in self._holders
            is_empty = in_no_kernel and isinstance(node.op, Contract)
            sources = [] if isinstance(node.op, Dim) or is_empty else self._of(node.inputs)
            is_size = not sources and not node.outputs[0].ndim
            is_idle = only_adds_axes(node) or in_no_kernel
            is_idle |= self._is_rewritten and (is_size or is_view(node))
            if read.isdisjoint(node.outputs) or (is_idle and not isinstance(node.op, Scan | Cond)):
                self._sources.update(dict.fromkeys(node.outputs, sources))
            else:
                self._add_node(node, body)

    def _add_node(self, node: Apply, body: Cluster | None) -> None:
        where = [place(node.site)] if node.site else []
        if isinstance(node.op, Scan | Cond):
            name = "backward scan" if isinstance(node.op, Scan) and node.op.reverse else node.op.name
            self._add_body(node, node.op, Cluster("  ".join([name, *where]), body))
            return
        name = operation(node) if self._is_rewritten else op_label(node, self._detailed)
        numbers = [leaf_label(x)[:9] for x in node.inputs if _is_number(x) and x.dtype.startswith("float")]
        is_hosted, kernels = isinstance(node.op, HostOp), self._holders.get(node, ())
        lines = [" ".join([name, *numbers]), *(x.name for x in node.outputs if x.name is not None)]
        lines += [host_runs_on([node])] * is_hosted + where * (not kernels)
        sizes = len(node.op.size_inputs(node)) if self._is_rewritten else 0
        sources = self._of(node.inputs[: len(node.inputs) - sizes])
        item = Item(lines, "host" if is_hosted else "operation", body, sources, kernels=kernels)
        self.item_count += 1
        self._sources.update({x: [item] for x in node.outputs})

    def _add_body(self, node: Apply, op: Scan | Cond, body: Cluster) -> None:
        outer = node.inputs if isinstance(op, Scan) else node.inputs[1:]
        self._sources.update({x: self._of([value]) for x, value in zip(op.inputs, outer, strict=False)})
        if isinstance(op, Cond):
            self._add(op.results, body)
            choice = Item(["ifelse"], "operation", body, self._of([node.inputs[0], *op.results]))
            self._sources.update({x: [choice] for x in node.outputs})
            return
        states = [
            Item([f"state {number}" if x.name is None else x.name], "state", body, self._of([x]))
            for number, x in enumerate(op.carry, start=1)
        ]
        self._sources.update({x: [state] for x, state in zip(op.carry, states, strict=True)})
        self._add(op.results, body)
        for x, state in zip(op.following, states, strict=True):
            state.next_values = self._of([x])
        self._sources.update({x: self._of([y]) for x, y in zip(node.outputs, op.results, strict=True)})


def _is_number(x: Variable) -> bool:
    return isinstance(x, Constant) and x.data.size == 1
