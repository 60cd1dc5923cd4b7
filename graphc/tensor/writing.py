"""Writing through an index. What was indexed, and how, is read back from the graph."""

from __future__ import annotations

from typing import Any

from ..core import Apply, Variable, as_variable, blame
from ..core.ops.elemwise import cast
from ..core.ops.gathering import Gather, Scatter
from ..core.ops.slicing import SetSlice, Slice, take_slice
from ..core.ops.views import Dim, DimShuffle, dimshuffle, rebroadcast, with_rank
from .arguments import describe
from .indexing import linked
from .shapes import shape

__all__ = ["set_subtensor", "inc_subtensor"]


def _unshuffled(value: Variable, shuffle: DimShuffle, ndim: int) -> Variable:
    """Return a value for the result of a shuffle, as one for its input, which has `ndim` axes."""
    added = [axis == "x" for axis in shuffle.order]
    value = rebroadcast(value, [new or old for new, old in zip(added, value.broadcastable, strict=True)])
    return dimshuffle(value, [shuffle.order.index(k) if k in shuffle.order else "x" for k in range(ndim)])


def _written(part: Variable, value: Variable, accumulate: bool) -> Variable:
    """Return the tensor that `part` was taken from by one node, with `value` in its place."""
    match part.owner:
        case Apply(Slice(layout), [x, *sizes]):
            return SetSlice(layout, accumulate)(x, value, *sizes)
        case Apply(Gather(axis), [x, *indices]):
            return Scatter(axis, accumulate)(x, value, *indices)
        case Apply(DimShuffle() as shuffle, [x]):  # Only as a linked step, which is replaced whole.
            return _unshuffled(value, shuffle, x.ndim)
    cause = f"{describe(part)} is not the result of indexing"
    raise TypeError(blame(cause, "give the indexing itself, as in T.set_subtensor(x[1:], y)"))


def inc_subtensor(
    x: Variable,
    y: Any,
    inplace: bool = False,
    set_instead_of_inc: bool = False,
    tolerate_inplace_aliasing: bool = False,
) -> Variable:
    """`inc_subtensor(a[key], y)` is a copy of `a` after `a[key] += y`. Repeated indices add up.

    Only the last brackets count: for `a[i][j]` the result is a copy of `a[i]`. The memory plan decides what
    happens in place, so the two flags about that change nothing.
    """
    part, value = as_variable(x), as_variable(y)
    if value.ndim > part.ndim:
        cause = f"cannot write {describe(value)} into a part that has {part.ndim} axes"
        raise TypeError(blame(cause, "give a value with no more axes than the part"))
    value = with_rank(cast(value, part.dtype), part.ndim)
    while part.owner and isinstance(shuffle := part.owner.op, DimShuffle):
        [part] = part.owner.inputs
        value = _unshuffled(value, shuffle, part.ndim)
    match part.owner:
        case Apply(Slice() | Gather()):
            pass
        case Apply(Dim(axis), [measured]):
            part = take_slice(shape(measured), [axis])
        case _ if part is not x:  # Only new axes were asked for, as in a[None].
            part = take_slice(part, [])
    result = _written(part, value, not set_instead_of_inc)
    while part.owner and (step := linked(part.owner.inputs[0])) is not None:
        part, result = step, _written(step, result, accumulate=False)
    return result


def set_subtensor(
    x: Variable, y: Any, inplace: bool = False, tolerate_inplace_aliasing: bool = False
) -> Variable:
    """`set_subtensor(a[key], y)` is a copy of `a` after `a[key] = y`. Of repeated indices, the last wins."""
    return inc_subtensor(x, y, inplace, True, tolerate_inplace_aliasing)
