"""Recognises constants through the views and casts around them."""

from __future__ import annotations

import math

from .interpreter import evaluate_node
from .ops.elemwise import Cast
from .ops.views import Broadcast, DimShuffle, Rebroadcast
from .variable import Apply, Constant, Variable


def scalar_value(x: Variable) -> float | None:
    """Return the value of a constant that broadcasts on every axis, seen through added axes and casts."""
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
    """Return whether this is a zero spread over a shape, as gradients make them."""
    match x:
        case Variable(Apply(Broadcast(), [value, *_])):
            return scalar_value(value) == 0
    return False
