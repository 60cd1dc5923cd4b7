"""Matrix and tensor products."""

from __future__ import annotations

from typing import Any

from ..core import Variable, as_variable, blame
from ..core.ops.contraction import contract
from ..core.ops.elemwise import cast
from ..core.ops.reduction import without
from ..core.ops.scalar import MAXIMUM, MUL
from ..core.ops.views import Dim, dimshuffle, with_rank
from .arguments import as_axes, as_int, describe, is_several
from .joining import concatenate, stack, unstack
from .reductions import widened
from .shapes import flatten, moveaxis, squeeze

__all__ = [
    "dot", "matmul", "tensordot", "batched_dot", "batched_tensordot", "outer", "cov", "vecdot", "inner",
    "vdot", "cross",
]  # fmt: skip


def _sum_products(a: Variable, b: Variable, axes: Any, batch: int) -> Variable:
    """Return `tensordot`, where the first `batch` axes of `a` and `b` are paired but not summed over."""
    operands = f"{describe(a)} and {describe(b)}"
    if min(a.ndim, b.ndim) < batch:
        raise TypeError(blame(f"one of {operands} has no batch axis", "give both at least one axis"))
    if not is_several(axes):
        count, most = as_int(axes, "the number of axes to sum over"), min(a.ndim, b.ndim) - batch
        if not 0 <= count <= most:
            raise ValueError(blame(f"cannot sum over {count} axes of {operands}", f"give from 0 to {most}"))
        axes = range(a.ndim - count, a.ndim), range(batch, batch + count)
    if len(axes) != 2:
        raise ValueError(blame(f"axes={axes} is not a pair", "give the axes of each operand, or a count"))
    of_a, of_b = as_axes(axes[0], a.ndim), as_axes(axes[1], b.ndim)
    if len(of_a) != len(of_b) or any(axis < batch for axis in of_a + of_b):
        fix = "give as many axes of one as of the other" + (", and not the batch axis" if batch else "")
        raise ValueError(blame(f"cannot sum over axes {of_a} and {of_b} of {operands}", fix))
    paired = dict(zip([*range(batch), *of_b], [*range(batch), *of_a], strict=True))
    left, right = range(a.ndim), [paired.get(axis, a.ndim + axis) for axis in range(b.ndim)]
    return contract(a, left, b, right, without(left, of_a) + without(right, list(paired)))


def dot(a: Any, b: Any) -> Variable:
    """Return as in NumPy: sums over the last axis of `a` and the second to last of `b`."""
    a, b = as_variable(a), as_variable(b)
    if a.ndim == 0 or b.ndim == 0:
        return MUL(a, b)
    return _sum_products(a, b, (-1, max(b.ndim - 2, 0)), batch=0)


def _without_repeated(x: Variable, labels: list[int], full: set[int]) -> tuple[Variable, list[int]]:
    """Drop the broadcastable axes whose labels are in `full`, so that a product reads no repeated copy."""
    kept = [axis for axis, name in enumerate(labels) if not (x.broadcastable[axis] and name in full)]
    return dimshuffle(x, kept), [labels[axis] for axis in kept]


def matmul(a: Any, b: Any) -> Variable:
    """Return `a @ b`: the matrix product over the last two axes, with the other axes broadcast.

    A vector counts as a row on the left and as a column on the right.
    """
    a, b = as_variable(a), as_variable(b)
    if a.ndim == 0 or b.ndim == 0:
        cause = f"matmul cannot multiply {describe(a)} by {describe(b)}, since a scalar has no axes"
        raise ValueError(blame(cause, "use * to scale a tensor"))
    row, inner, column = 0, 1, 2  # Batch axes are labelled by negative numbers, which count from the end.
    left = [*range(2 - a.ndim, 0), *[row, inner][-a.ndim :]]
    right = [*range(2 - b.ndim, 0), *[inner, column][: b.ndim]]
    result = sorted({*left, *right} - {inner})
    full = {
        name
        for x, labels in ((a, left), (b, right))
        for name, spreads in zip(labels, x.broadcastable, strict=True)
        if name < 0 and not spreads
    }
    return contract(*_without_repeated(a, left, full), *_without_repeated(b, right, full), result)


def tensordot(a: Any, b: Any, axes: Any = 2) -> Variable:
    """Sums over the last `axes` axes of `a` and the first of `b`, or over a pair of lists of axes."""
    return _sum_products(as_variable(a), as_variable(b), axes, batch=0)


def batched_dot(a: Any, b: Any) -> Variable:
    """Return `dot(a[i], b[i])` for each i."""
    a, b = as_variable(a), as_variable(b)
    return _sum_products(a, b, (-1, max(b.ndim - 2, 1)) if min(a.ndim, b.ndim) > 1 else 0, batch=1)


def batched_tensordot(x: Any, y: Any, axes: Any = 2) -> Variable:
    """Return `tensordot(x[i], y[i])` for each i. Lists of axes count the batch axis as 0."""
    return _sum_products(as_variable(x), as_variable(y), axes, batch=1)


def outer(x: Any, y: Any) -> Variable:
    """Return the outer product of the flattened operands."""
    return tensordot(flatten(x), flatten(y), 0)


def vecdot(x1: Any, x2: Any, *, axis: int = -1) -> Variable:
    """Return the dot products of the vectors along an axis. The other axes broadcast."""
    a, b = moveaxis(x1, axis, -1), moveaxis(x2, axis, -1)
    return matmul(a[..., None, :], b[..., None]).squeeze((-2, -1))


def inner(a: Any, b: Any) -> Variable:
    """Sum over the last axes of both. The result has the other axes of `a`, and then those of `b`."""
    a, b = as_variable(a), as_variable(b)
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else MUL(a, b)


def vdot(a: Any, b: Any) -> Variable:
    """Return the dot product of the flattened operands."""
    return dot(flatten(a), flatten(b))


def cross(a: Any, b: Any, *, axis: int = -1) -> Variable:
    """Return the cross products of the vectors of three elements along an axis. The other axes broadcast."""
    (x, y, z), (u, v, w) = (unstack(vectors, axis=axis, length=3) for vectors in (a, b))
    return stack([y * w - z * v, z * u - x * w, x * v - y * u], axis)


def cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> Variable:
    """Return the covariances of the rows of `m` and then `y`, or without `rowvar` of their columns."""
    tables = [as_variable(x) for x in ([m] if y is None else [m, y])]
    rows = [with_rank(x if rowvar else x.T, 2) for x in tables]
    data = rows[0] if y is None else concatenate(rows)
    wide = widened(data)
    centred = wide - wide.mean(1, keepdims=True)
    freedom = MAXIMUM(Dim(1)(data) - (int(not bias) if ddof is None else ddof), 0)
    result = squeeze(dot(centred, centred.T) / cast(freedom, centred.dtype))
    return result if wide is data else cast(result, data.dtype)
