"""Recognising constants, and computing at compile time what depends on nothing else."""

from __future__ import annotations

import math

from .interpreter import evaluate_node
from .op import ShapeGuards
from .ops.elemwise import Cast
from .ops.views import Broadcast, DimShuffle, Rebroadcast
from .traits import Trait
from .variable import Apply, Constant, Variable

LARGEST_FOLD = 1 << 16  # Elements. A larger result is better computed where it is used than stored.


def scalar_value(x: Variable) -> float | None:
    """The value of a constant that broadcasts on every axis, seen through added axes and casts."""
    casts = []
    if not all(x.broadcastable):
        return None
    while x.owner and isinstance(x.owner.op, Cast | DimShuffle | Rebroadcast):
        if isinstance(x.owner.op, Cast):
            casts.append(x.owner)
        x = x.owner.inputs[0]
    if not isinstance(x, Constant) or x.data.size != 1:
        return None
    data = x.data
    for node in reversed(casts):
        [data] = evaluate_node(node, [data])
    value: float = data.item()
    return value


def is_finite_scalar(x: Variable) -> bool:
    value = scalar_value(x)
    return value is not None and math.isfinite(value)


def is_zeros(x: Variable) -> bool:
    """Whether this is a zero spread over a shape, as gradients make them."""
    match x:
        case Variable(Apply(Broadcast(), [value, *_])):
            return scalar_value(value) == 0
    return False


def fold_constants(node: Apply) -> list[Variable] | None:
    """A node that would fail is left to do so when it is run, if it ever is."""
    values = [source.data for source in node.inputs if isinstance(source, Constant)]
    if len(values) < len(node.inputs) or not node.has(Trait.FOLDABLE):
        return None
    sizes = [int(size) for size in values[len(values) - len(node.op.size_inputs(node)) :]]
    try:
        shapes = node.op.shapes(node, [value.shape for value in values], sizes, ShapeGuards())
        if any(math.prod(ShapeGuards().show(shape)) > LARGEST_FOLD for shape in shapes):
            return None
        results = evaluate_node(node, values)
    except (ValueError, IndexError, ZeroDivisionError):
        return None
    return [
        Constant(result, output.name, output.broadcastable)
        for result, output in zip(results, node.outputs, strict=True)
    ]
