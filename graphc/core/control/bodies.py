"""What loops and branches have in common: graphs of their own, whose only leaves are inputs and constants."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ...runtime.extents import Extent, Shape
from ..encoded import EncodedType
from ..interpreter import Interpreter
from ..op import Op, ShapeGuards
from ..ops.averaging import MeanOverRanks
from ..ops.host import HostOp
from ..ops.host import NeedsHost as NeedsHost
from ..ops.views import Dim, dims, filled_like, rebroadcast
from ..shapes import Inferred, follows_from, infer_shapes, is_count
from ..sites import on_behalf_of
from ..types import TensorType
from ..variable import Apply, Constant, Variable
from ..walk import leaves, toposort, variables_under, with_inputs

Run: TypeAlias = Callable[[Sequence[np.ndarray]], list[np.ndarray]]
Compiler: TypeAlias = Callable[[Sequence[Variable], Sequence[Variable]], Run]  # From inputs and outputs.
# From a body's outputs, and the outer value of each input that is fixed while it runs: other outputs.
BodyChange: TypeAlias = Callable[[Sequence[Variable], Mapping[Variable, Variable]], list[Variable]]

SIZE_ERRORS = (ValueError, IndexError, ZeroDivisionError)  # What shape inference raises for a mistake.


class ControlFlowOp(Op):
    """An operation that runs graphs of its own."""

    checks_own_shapes = True

    @property
    def results(self) -> tuple[Variable, ...]:
        """The outputs of all its graphs."""
        raise NotImplementedError

    def with_bodies(self, node: Apply, change: BodyChange) -> Sequence[Variable]:
        """Return the node's outputs, computed by changed graphs."""
        raise NotImplementedError

    def live_inputs(self, node: Apply, read: Collection[int]) -> list[Variable]:
        """Return the inputs whose elements are needed, when only some of the outputs are read."""
        raise NotImplementedError

    def driver(self, node: Apply, compile: Compiler) -> Run:
        """Return the node as Python control flow, around graphs that `compile` makes callable."""
        raise NotImplementedError

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        return self.driver(node, Interpreter)(values)

    def infer_body(
        self,
        outputs: Sequence[Variable],
        shapes: Mapping[Variable, Shape],
        values: Mapping[Variable, Extent],
        guards: ShapeGuards,
    ) -> Inferred:
        known = known_counts(outputs, values)
        if not all(known.issuperset(node.op.size_inputs(node)) for node in toposort(outputs)):
            raise NeedsHost(self)
        try:
            return infer_shapes(outputs, shapes, values, guards)
        except NeedsHost:
            raise NeedsHost(self) from None


def zeros_for(x: Variable, type: TensorType) -> Variable:
    """Return zeros of this type, with the shape of x."""
    if isinstance(type, EncodedType):
        return type.zeros(dims(x))
    return rebroadcast(filled_like(x, 0, type.dtype), type.broadcastable)


def nodes_within(nodes: Iterable[Apply]) -> list[Apply]:
    """Return the nodes, and those inside their loops and branches."""
    found = list(nodes)
    for node in found:
        found += toposort(node.op.results) if isinstance(node.op, ControlFlowOp) else ()
    return found


def host_calls(nodes: Iterable[Apply]) -> list[Apply]:
    return [node for node in nodes_within(nodes) if isinstance(node.op, HostOp)]


def averages(node: Apply) -> bool:
    """Return whether it is a mean over ranks, or encloses one."""
    return any(isinstance(inner.op, MeanOverRanks) for inner in nodes_within([node]))


def known_counts(outputs: Sequence[Variable], given: Iterable[Variable]) -> set[Variable]:
    """Return the integers that follow from shapes, constants and the `given` ones, with no kernel run."""
    known = {*given, *(x for x in leaves(outputs) if isinstance(x, Constant) and is_count(x))}
    for node in toposort(outputs):
        if follows_from(node, known):
            known.add(node.output)
    return known


def sizes_last(inputs: Iterable[Variable], outputs: Sequence[Variable]) -> tuple[tuple[Variable, ...], int]:
    """Return the inputs, ending with the integers that decide sizes, and how many those are."""
    deciding: set[Variable] = set()
    for node in reversed(toposort(outputs)):
        deciding.update(node.op.size_inputs(node))
        if not isinstance(node.op, Dim) and not deciding.isdisjoint(node.outputs):
            deciding.update(filter(is_count, node.inputs))
    ordered = tuple(sorted(inputs, key=deciding.__contains__))
    return ordered, len(deciding.intersection(ordered))


def data_inputs(node: Apply, read: Collection[int]) -> list[Variable]:
    """Return those whose elements a node needs, for the outputs that are `read`."""
    if isinstance(node.op, ControlFlowOp):
        return node.op.live_inputs(node, read)
    sizes = len(node.op.size_inputs(node))
    return [] if isinstance(node.op, Dim) else node.inputs[: len(node.inputs) - sizes]


def read_under(outputs: Sequence[Variable], stop: Collection[Variable] = ()) -> set[Variable]:
    """Return the variables whose elements, and not just shapes, the outputs need."""
    read = set(outputs)
    for node in reversed(toposort(outputs, stop)):
        if wanted := [x.index for x in node.outputs if x in read and x not in stop]:
            read.update(data_inputs(node, wanted))
    return read


def downstream(sources: Iterable[Variable], outputs: Sequence[Variable]) -> set[Variable]:
    """Return the sources, and whatever under the outputs is computed from one."""
    found = set(sources)
    for x in variables_under(outputs):
        if x.owner and not found.isdisjoint(x.owner.inputs):
            found.add(x)
    return found


def replace_together(
    outputs: Sequence[Variable],
    group_of: Callable[[Apply], Hashable | None],
    replace: Callable[[list[Apply], Callable[[Variable], Variable]], Sequence[Variable]],
) -> list[Variable]:
    """Replaces nodes that are in one group, and of which none needs another, all at once.

    `replace` is given the nodes, and what each variable under them has become. It gives all their outputs.
    """
    depth: dict[Variable, int] = {}
    rounds: dict[tuple[int, bool], dict[Hashable, list[Apply]]] = defaultdict(lambda: defaultdict(list))
    for node in toposort(outputs):
        group = group_of(node)
        level = max((depth.get(x, 0) for x in node.inputs), default=0) + (group is not None)
        depth.update(dict.fromkeys(node.outputs, level))
        rounds[level, group is None][node if group is None else group].append(node)
    new: dict[Variable, Variable] = {}

    def current(x: Variable) -> Variable:
        return new.get(x, x)

    for level, is_plain in sorted(rounds):
        for nodes in rounds[level, is_plain].values():
            if is_plain:
                results: Sequence[Variable] = with_inputs(nodes[0], [*map(current, nodes[0].inputs)]).outputs
            else:
                with on_behalf_of(nodes[0].site):
                    results = replace(nodes, current)
            new.update(zip((x for node in nodes for x in node.outputs), results, strict=True))
    return list(map(current, outputs))
