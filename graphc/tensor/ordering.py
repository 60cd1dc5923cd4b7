"""Functions that rest on sorting. NaN counts as the largest value."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core import FLOATS, Variable, as_variable, blame
from ..core.ops.elemwise import cast
from ..core.ops.gathering import Scatter
from ..core.ops.reduction import without
from ..core.ops.scalar import ISNAN, NE, SELECT
from ..core.ops.searching import SearchSorted
from ..core.ops.slicing import take_slice
from ..core.ops.views import Dim, filled_like, iota, rebroadcast, with_rank
from ..core.public import Public, refuse_own_methods
from ..core.types import INTEGERS, dtype_name, upcast
from ..loops.interface import scan
from .arguments import as_size, describe, require, with_length
from .indexing import flatnonzero, take
from .joining import concatenate
from .reductions import argsort, cumsum, take_along
from .shapes import along, flatten

__all__ = ["topk", "argtopk", "topk_and_argtopk", "inverse_permutation", "permute_row_elements"]


def topk_and_argtopk(
    x: Any, kth: Any, axis: Any = -1, sorted: bool = True, idx_dtype: Any = "int64"
) -> tuple[Variable, Variable]:
    """Return the `kth` largest elements and their places, largest first.

    A negative `kth` asks for the smallest.
    """
    (x, axis), k = along(x, axis), as_size(kth)
    if dtype_name(idx_dtype) not in INTEGERS:
        raise TypeError(blame(f"idx_dtype is {idx_dtype}", "give an integer dtype"))
    length, before = Dim(axis)(x), [slice(None)] * axis
    fix = "give a kth that is not 0, and no greater than the length of the axis"
    x = require(x, [NE(k, 0), abs(k) <= length], "topk: kth is out of range", fix)
    cause = f"topk: the axis is too long for idx_dtype={idx_dtype}"
    x = require(
        x, [length - 1 <= min(np.iinfo(dtype_name(idx_dtype)).max, 2**62)], cause, "give a wider dtype"
    )
    order = take_slice(argsort(x, axis), [*before, slice(None, None, SELECT(k > 0, -1, 1))])
    places = take_slice(order, [*before, slice(abs(k))])  # Lowering sees that only this end is needed.
    return take_along(x, places, axis), cast(places, idx_dtype)


def topk(x: Any, kth: Any, axis: Any = -1, sorted: bool = True, idx_dtype: Any = "int64") -> Variable:
    """Return the `kth` largest elements along an axis, largest first. See `topk_and_argtopk`."""
    return topk_and_argtopk(x, kth, axis, sorted, idx_dtype)[0]


def argtopk(x: Any, kth: Any, axis: Any = -1, sorted: bool = True, idx_dtype: Any = "int64") -> Variable:
    """Return the places of the `kth` largest elements along an axis. See `topk_and_argtopk`."""
    return topk_and_argtopk(x, kth, axis, sorted, idx_dtype)[1]


def inverse_permutation(perm: Any) -> Variable:
    """Invert the permutation of each row."""
    perm = as_variable(perm)
    return cast(argsort(perm), perm.dtype)


def permute_row_elements(x: Any, y: Any, inverse: Any = 0) -> Variable:
    """Return each row of `x` in the order that the row of `y` gives. Their leading axes broadcast."""
    x, y = as_variable(x), as_variable(y)
    if y.dtype not in INTEGERS or 0 in (x.ndim, y.ndim):
        raise TypeError(blame(f"cannot permute {describe(x)} by {describe(y)}", "give rows of integers"))
    last = max(x.ndim, y.ndim) - 1
    x, y = with_rank(x, last + 1), with_rank(inverse_permutation(y) if inverse else y, last + 1)
    return take_along(x, with_length(y, last, Dim(last)(x)), last)


def _in_original_order(values: Variable, order: Variable) -> Variable:
    return Scatter(0, accumulate=False)(filled_like(values, 0), values, order)


def searchsorted(x: Any, v: Any, side: str = "left", sorter: Any = None) -> Variable:
    """Return, for each element of `v`, where it would go in the sorted vector `x`, or in `x[sorter]`."""
    x, v = as_variable(x), as_variable(v)
    if side not in ("left", "right"):
        raise ValueError(blame(f"searchsorted has no side {side!r}", "use 'left' or 'right'"))
    if x.ndim != 1:
        raise TypeError(blame(f"cannot search in {describe(x)}", "give a sorted vector"))
    known = x if sorter is None else take(x, with_length(as_variable(sorter), 0, Dim(0)(x)))
    dtype = upcast(x.dtype, v.dtype)
    return SearchSorted("left" if side == "left" else "right")(
        with_rank(cast(known, dtype), v.ndim + 1), cast(v, dtype)
    )


def _lexical_order(rows: Variable) -> Variable:
    """Apply stable sorts, from the last column to the first."""
    start = iota(Dim(0)(rows))
    orders, _ = scan(
        lambda column, order: order[argsort(column[order])], rows.T, outputs_info=start, go_backwards=True
    )
    last: Variable = orders[-1]
    return last


class Unique(metaclass=Public):
    """Calling it gives what `numpy.unique` does. The inverse is always a vector."""

    def __init__(
        self,
        return_index: bool = False,
        return_inverse: bool = False,
        return_counts: bool = False,
        axis: int | None = None,
    ) -> None:
        self.return_index, self.return_inverse = return_index, return_inverse
        self.return_counts, self.axis = return_counts, axis

    def __call__(self, x: Any, return_list: bool = False) -> Any:
        refuse_own_methods(self)
        x, axis = along(x, self.axis)
        x = rebroadcast(x, [spreads and other != axis for other, spreads in enumerate(x.broadcastable)])
        rows = flatten(x.dimshuffle(axis, *without(range(x.ndim), [axis])), 2) if x.ndim > 1 else x
        order = _lexical_order(rows) if x.ndim > 1 else argsort(x)
        steps = iota(Dim(0)(order))
        current, previous = rows[order], rows[order[steps - 1]]
        differs = NE(current, previous)
        if x.ndim > 1:
            differs = differs.any(1)
        elif x.dtype in FLOATS:
            differs = differs & ~ISNAN(previous)
        is_first = differs | (steps < 1)
        starts = flatnonzero(is_first)
        results = [take(x, order[starts], axis)]
        if self.return_index:
            results.append(order[starts])
        if self.return_inverse:
            results.append(_in_original_order(cumsum(cast(is_first, "int64")) - 1, order))
        if self.return_counts:
            bounds = concatenate([starts, order.shape])
            results.append(bounds[1:] - bounds[:-1])
        return results if return_list or len(results) > 1 else results[0]
