"""Derivatives of products, which must not divide by an element that is zero."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from ..core import Variable
from ..core.ops.elemwise import cast
from ..core.ops.joining import concatenate
from ..core.ops.reduction import Cumulative
from ..core.ops.scalar import AND, EQ, SELECT, STRONG_DIV, chain
from ..core.ops.slicing import take_slice
from ..core.ops.views import Dim, Reshape, broadcast, dims, dimshuffle, rebroadcast


def _along(x: Variable, axis: int, part: slice) -> Variable:
    return rebroadcast(take_slice(x, [slice(None)] * axis + [part]), x.broadcastable)


def _reverse(x: Variable, axis: int) -> Variable:
    return _along(x, axis, slice(None, None, -1))


def from_the_end(kind: Literal["sum", "prod"], x: Variable, axis: int) -> Variable:
    return _reverse(Cumulative(kind, axis)(_reverse(x, axis)), axis)


def _product_before(rows: Variable) -> Variable:
    last = rows.ndim - 1
    ones = broadcast(cast(1, rows.dtype), [*dims(rows)[:last], 1])
    return _along(Cumulative("prod", last)(concatenate([ones, rows], last)), last, slice(-1))


def product_of_others(x: Variable, axes: Sequence[int]) -> Variable:
    """Return for each element the product along `axes` of all the others: those before times those after."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    order = [*kept, *axes]
    moved = dimshuffle(x, order)
    length = Dim(axes[0])(x)
    for axis in axes[1:]:
        length = length * Dim(axis)(x)
    rows = Reshape((False,) * (len(kept) + 1))(moved, *dims(moved)[: len(kept)], length)
    others = _product_before(rows) * _reverse(_product_before(_reverse(rows, len(kept))), len(kept))
    others = Reshape(moved.broadcastable)(others, *dims(moved))
    return dimshuffle(others, [order.index(axis) for axis in range(x.ndim)])


def running_product_gradient(x: Variable, out: Variable, g: Variable, axis: int) -> Variable:
    """Differentiate `cumprod`.

    Zeros are factors set aside, not divided by. Two of them are enough for right second derivatives.
    """
    is_zero = EQ(x, 0)
    zeros_so_far = Cumulative("sum", axis)(cast(is_zero, "int64"))
    result = STRONG_DIV(from_the_end("sum", chain(g, out), axis), SELECT(is_zero, 1, x))
    for count in (1, 2):
        aside = AND(is_zero, EQ(zeros_so_far, count))
        others = Cumulative("prod", axis)(SELECT(aside, 1, x))
        result = SELECT(aside, from_the_end("sum", chain(g, others), axis), result)
    return result
