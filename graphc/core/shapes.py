"""Shape inference: every variable's shape, and the values of the integers that shapes depend on."""

from __future__ import annotations

import operator
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..runtime.extents import Extent, Shape, equal, larger, less, select, smaller
from .op import Op, ShapeGuards
from .ops import scalar
from .ops.elemwise import Cast, Elemwise, division_error
from .ops.markers import Identity
from .ops.views import Dim
from .types import FLOATS
from .variable import Apply, Constant, Variable
from .walk import leaves, toposort

_ARITHMETIC: dict[Op, Callable[..., Extent]] = {
    scalar.ADD: operator.add,
    scalar.SUB: operator.sub,
    scalar.MUL: operator.mul,
    scalar.NEG: operator.neg,
    scalar.FLOORDIV: operator.floordiv,
    scalar.MOD: operator.mod,
    scalar.ABS: lambda a: larger(a, -a),
    scalar.MAXIMUM: larger,
    scalar.MINIMUM: smaller,
    scalar.SELECT: select,
    scalar.EQ: equal,
    scalar.NE: lambda a, b: 1 - equal(a, b),
    scalar.LT: less,
    scalar.LE: lambda a, b: 1 - less(b, a),
    scalar.GT: lambda a, b: less(b, a),
    scalar.GE: lambda a, b: 1 - less(a, b),
}


def is_count(variable: Variable) -> bool:
    """Return whether it is a scalar that an extent can hold."""
    return variable.ndim == 0 and variable.dtype not in (*FLOATS, "uint64")


def follows_from(node: Apply, known: Container[Variable]) -> bool:
    """Return whether a node's value follows from shapes and the `known` integers, with no kernel run."""
    if isinstance(node.op, Dim):
        return True
    arithmetic = isinstance(node.op, Cast | Identity) or (
        isinstance(node.op, Elemwise) and node.op in _ARITHMETIC
    )
    return arithmetic and is_count(node.output) and all(source in known for source in node.inputs)


def _needed_integers(nodes: Sequence[Apply]) -> set[Variable]:
    needed: set[Variable] = set()
    for node in reversed(nodes):
        needed.update(node.op.size_inputs(node))
        if node.outputs[0] in needed and not isinstance(node.op, Dim):
            needed.update(node.inputs)
    return needed


def _wrapped(value: Extent, dtype: str, guards: ShapeGuards) -> Extent:
    if dtype == "bool":
        return 1 - equal(value, 0)
    limits = np.iinfo(dtype)
    low, high = int(limits.min), int(limits.max)
    if dtype == "int64" and not isinstance(value, int):
        return value
    if not guards.holds(less(value, low)) and not guards.holds(less(high, value)):
        return value
    guards.same(value, guards.value(value))
    return (guards.value(value) - low) % (high - low + 1) + low


@dataclass
class Inferred:
    shapes: dict[Variable, Shape]
    values: dict[Variable, Extent]

    def sizes(self, node: Apply) -> list[Extent]:
        return [self.values[size] for size in node.op.size_inputs(node)]


def infer_shapes(
    outputs: Iterable[Variable],
    shapes: Mapping[Variable, Shape],
    values: Mapping[Variable, Extent],
    guards: ShapeGuards,
) -> Inferred:
    """Infer all shapes from the inputs', and the values of those that are integer scalars.

    Raise where they clash.

    Every size input must follow from those: `compile.native` cuts a graph wherever one depends on data.
    """
    outputs = list(outputs)
    known = Inferred(dict(shapes), dict(values))
    for leaf in leaves(outputs, shapes):
        if isinstance(leaf, Constant):
            known.shapes[leaf] = leaf.data.shape
            if is_count(leaf):
                known.values[leaf] = int(leaf.data)
    nodes = toposort(outputs, shapes)
    needed = _needed_integers(nodes)
    for node in nodes:
        results = node.op.shapes(node, [known.shapes[x] for x in node.inputs], known.sizes(node), guards)
        for output, shape in zip(node.outputs, results, strict=True):
            known.shapes[output] = guards.settle(output, shape)
        if isinstance(node.op, Dim):
            known.values[node.output] = known.shapes[node.inputs[0]][node.op.axis]
        elif node.outputs[0] in needed and follows_from(node, known.values):
            operands = [known.values[source] for source in node.inputs]
            if node.op in (scalar.FLOORDIV, scalar.MOD) and guards.same(operands[1], 0):
                raise division_error(node)
            value = _ARITHMETIC[node.op](*operands) if node.op in _ARITHMETIC else operands[0]
            known.values[node.output] = _wrapped(value, node.output.dtype, guards)
    return known
