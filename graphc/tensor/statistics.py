"""Summaries of a tensor's elements that are built from reductions and sorting."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..core import FLOATS, Constant, Variable, as_variable, blame
from ..core.ops.composite import LogSumExp
from ..core.ops.elemwise import cast
from ..core.ops.reduction import restore_axes
from ..core.ops.scalar import EQ, FLOOR, ISNAN, MINIMUM, SELECT
from ..core.ops.views import Dim, dims, dimshuffle, reshape, with_rank
from ..core.types import INTEGERS, upcast
from .arguments import as_axes, describe, require
from .creation import fill
from .elementwise import as_float, in_dtype
from .indexing import take
from .ordering import Unique, searchsorted
from .padding import pad
from .reductions import cumprod, cumsum, mean, sort, widened
from .shapes import as_rows, flatten, moveaxis, shape_padright

__all__ = [
    "logsumexp", "count_nonzero", "average", "median", "quantile", "cumulative_sum", "cumulative_prod",
    "isin", "unique", "unique_values", "unique_counts", "unique_inverse", "unique_all",
]  # fmt: skip

_FEW = 32  # Comparing with so many costs less than a search.


def logsumexp(a: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    """Return `log(exp(a).sum(axis))`, with no overflow."""
    x = as_float(a)
    if not (axes := sorted(as_axes(axis, x.ndim))):
        return x
    total = cast(LogSumExp(tuple(axes))(widened(x)), x.dtype)
    return restore_axes(total, axes) if keepdims else total


def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Variable:
    """Count the elements that are not 0, as int64."""
    return cast(a, "bool").sum(axis, keepdims=keepdims)


def as_real(value: Any) -> Variable:
    """Cast integers and booleans to float64, as NumPy does for statistics and linear algebra."""
    x = as_variable(value)
    return x if x.dtype in FLOATS else cast(x, "float64")


def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Variable:
    """Return a weighted mean. `weights` has the axes of `a`, or only those that `axis` names."""
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    x, w = as_real(a), as_variable(weights)
    if w.ndim != x.ndim:
        axes = as_axes(axis, x.ndim)
        if w.ndim != len(axes):
            cause = f"average cannot weigh {describe(x)} by {describe(w)}"
            raise TypeError(blame(cause, "give weights of the same shape, or name their axes in axis"))
        w = dimshuffle(w, [axes.index(k) if k in axes else "x" for k in range(x.ndim)])
    terms = x * (w if w.dtype in FLOATS else cast(w, x.dtype))
    return terms.sum(axis, keepdims=keepdims) / fill(terms, cast(w, terms.dtype)).sum(axis, keepdims=keepdims)


def quantile(a: Any, q: Any, axis: Any = None, *, keepdims: bool = False) -> Variable:
    """Return the values below which the fractions `q` of the elements lie, interpolated linearly.

    The axes of `q` come first in the result. NaN wins.
    """
    x, fractions = as_real(a), in_dtype(q, "float64")
    axes = as_axes(axis, x.ndim)
    rows = moveaxis(sort(as_rows(x, axes)), -1, 0)
    inside, fix = (fractions >= 0) & (fractions <= 1), "give fractions from 0 to 1"
    places = require(fractions, [inside], "quantile: q is out of range", fix, "value") * (Dim(0)(rows) - 1)
    below = cast(FLOOR(places), "int64")
    low, high = take(rows, below, 0), take(rows, MINIMUM(below + 1, Dim(0)(rows) - 1), 0)
    part = shape_padright(cast(places - below, x.dtype), rows.ndim - 1)
    # An infinite neighbour must not count.
    between = SELECT(EQ(part, 0), low, low * (1 - part) + high * part)
    result = SELECT(ISNAN(rows[-1]), rows[-1], between)
    return restore_axes(result, [fractions.ndim + k for k in axes]) if keepdims else result


def median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Variable:
    """Return the middle element, or the mean of the two in the middle. NaN wins."""
    return quantile(a, 0.5, axis, keepdims=keepdims)


def _running(function: Any, first: int, x: Any, axis: Any, dtype: Any, include_initial: bool) -> Variable:
    x = as_variable(x)
    if axis is None and x.ndim > 1:
        raise ValueError(blame(f"a running total of {describe(x)} needs an axis", "give one, as axis=-1"))
    result: Variable = function(x, axis, dtype)
    return pad(result, {axis or 0: (1, 0)}, constant_values=first) if include_initial else result


def cumulative_sum(x: Any, *, axis: Any = None, dtype: Any = None, include_initial: bool = False) -> Variable:
    """Return the running totals along an axis. With `include_initial`, a 0 comes first."""
    return _running(cumsum, 0, x, axis, dtype, include_initial)


def cumulative_prod(
    x: Any, *, axis: Any = None, dtype: Any = None, include_initial: bool = False
) -> Variable:
    """Return the running products along an axis. With `include_initial`, a 1 comes first."""
    return _running(cumprod, 1, x, axis, dtype, include_initial)


def isin(element: Any, test_elements: Any, *, invert: bool = False) -> Variable:
    """Return whether each element is among `test_elements`."""
    x, known = as_variable(element), as_variable(test_elements)
    is_few = isinstance(known, Constant) and known.data.size <= _FEW
    # No dtype holds both a uint64 and a signed integer, so only `EQ` compares those exactly.
    if is_few or ({x.dtype, known.dtype} <= {*INTEGERS} and upcast(x.dtype, known.dtype) in FLOATS):
        found = EQ(shape_padright(x), with_rank(flatten(known), x.ndim + 1)).any(-1)
    else:
        ordered = sort(flatten(known))
        found = (searchsorted(ordered, x) < searchsorted(ordered, x, "right")) & EQ(x, x)
    return ~found if invert else found


def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> Any:
    """Return the distinct elements in order, and where asked their first places, the inverse and the counts.

    With an `axis`, the slices along it are compared. All NaNs count as one value.
    """
    results = Unique(return_index, return_inverse, return_counts, axis)(ar)
    if return_inverse and axis is None:
        results[1 + return_index] = reshape(results[1 + return_index], dims(as_variable(ar)))
    return tuple(results) if isinstance(results, list) else results


class UniqueCounts(NamedTuple):
    values: Variable
    counts: Variable


class UniqueInverse(NamedTuple):
    values: Variable
    inverse_indices: Variable


class UniqueAll(NamedTuple):
    values: Variable
    indices: Variable
    inverse_indices: Variable
    counts: Variable


def unique_values(x: Any) -> Variable:
    """Return the distinct elements, in order. All NaNs count as one value, here and in its kin."""
    return as_variable(unique(x))


def unique_counts(x: Any) -> UniqueCounts:
    """Return the distinct elements, and how often each occurs."""
    return UniqueCounts(*unique(x, return_counts=True))


def unique_inverse(x: Any) -> UniqueInverse:
    """Return the distinct elements, and the indices into them that give `x` back."""
    return UniqueInverse(*unique(x, return_inverse=True))


def unique_all(x: Any) -> UniqueAll:
    """Return the distinct elements, their first places, the indices that give `x` back, and the counts."""
    return UniqueAll(*unique(x, True, True, True))
