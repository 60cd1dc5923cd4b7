"""The functions that Theano keeps in `tensor.extra_ops`."""

from __future__ import annotations

import functools
from typing import Any

from ..core import Variable, as_variable, blame
from ..core.ops.elemwise import cast
from ..core.ops.scalar import EQ, MAXIMUM, SELECT
from ..core.ops.views import Dim, broadcast, dims, iota, positions_along
from ..core.types import INTEGERS, upcast
from .arguments import as_axis, as_int, as_labels, as_size, as_sizes, describe, product, require, with_length
from .creation import arange, zeros
from .indexing import flatnonzero, in_range, take
from .joining import concatenate, repeat
from .ordering import Unique, searchsorted
from .reductions import cumprod, cumsum, total_dtype
from .shapes import squeeze
from .writing import inc_subtensor, set_subtensor

__all__ = [
    "Unique", "bartlett", "bincount", "compress", "cpu_contiguous", "cumprod", "cumsum", "diff",
    "fill_diagonal", "fill_diagonal_offset", "ravel_multi_index", "repeat", "searchsorted", "squeeze",
    "to_one_hot", "unravel_index",
]  # fmt: skip

cpu_contiguous = as_variable  # The compiler chooses every layout.


def to_one_hot(y: Any, nb_class: Any, dtype: Any = None) -> Variable:
    """Return a matrix of `nb_class` columns, whose row i is 1 in column `y[i]` and 0 elsewhere."""
    y = as_variable(y)
    if y.ndim != 1 or y.dtype not in INTEGERS:
        raise TypeError(blame(f"to_one_hot cannot encode {describe(y)}", "give a vector of integers"))
    rows = Dim(0)(y)
    return set_subtensor(
        zeros((rows, nb_class), dtype)[arange(rows), as_labels(y, nb_class, "to_one_hot")], 1
    )


def diff(x: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Variable:
    """Return the differences between neighbours along an axis, taken `n` times.

    `prepend` and `append` are joined to that axis first. A scalar fills one place on it.
    """
    result = as_variable(x)
    before = (slice(None),) * as_axis(axis, result.ndim)
    if n and (prepend is not None or append is not None):
        parts = [as_variable(part) for part in (prepend, result, append) if part is not None]
        edge = [1 if k == len(before) else length for k, length in enumerate(dims(result))]
        result = concatenate([part if part.ndim else broadcast(part, edge) for part in parts], axis)
    if as_int(n, "n") < 0:
        raise ValueError(blame(f"diff cannot be taken {n} times", "give n of 0 or more"))
    for _ in range(n):
        result = result[*before, 1:] - result[*before, :-1]
    return result


def _integers(value: Any, function: str) -> Variable:
    x = as_variable(value)
    if x.dtype not in INTEGERS:
        raise TypeError(blame(f"{function} needs integers, not {describe(x)}", "cast it to int64"))
    return x


def bincount(x: Any, weights: Any = None, minlength: Any = None, assert_nonneg: bool = False) -> Variable:
    """Return how often each number occurs, as int64, or the `sum` of its weights. None may be negative."""
    x = _integers(x, "bincount")
    if x.ndim != 1:
        raise TypeError(blame(f"bincount cannot count {describe(x)}", "flatten it"))
    x = require(x, [x >= 0], "bincount was given a negative number", "give numbers from 0 up", "value")
    length = concatenate([cast(x, "int64") + 1, [as_size(0 if minlength is None else minlength)]]).max()
    if weights is None:
        return inc_subtensor(zeros([length], "int64")[x], 1)
    weights = with_length(as_variable(weights), 0, Dim(0)(x))
    return inc_subtensor(zeros([length], total_dtype(weights.dtype))[x], weights)


def compress(condition: Any, x: Any, axis: int | None = None) -> Variable:
    """Return the slices along an axis where the vector `condition` is true."""
    return take(x, flatnonzero(condition), axis)


def bartlett(M: Any) -> Variable:
    """Return a triangular window of `M` points, in float64."""
    last = as_size(M) - 1
    return 1 - cast(abs(2 * iota(last + 1) - last), "float64") / MAXIMUM(last, 1)


def _filled(a: Variable, where: Variable, val: Any) -> Variable:
    value = as_variable(val)
    if value.ndim or upcast(a.dtype, value.dtype) != a.dtype:
        cause = f"cannot fill a diagonal of {describe(a)} with {describe(value)}"
        raise TypeError(blame(cause, f"give a scalar that {a.dtype} can hold"))
    return SELECT(where, val, a)


def fill_diagonal(a: Any, val: Any) -> Variable:
    """Return a copy with `val` wherever all the indices are equal."""
    a = as_variable(a)
    if a.ndim < 2:
        raise TypeError(blame(f"{describe(a)} has no diagonal", "give it two axes or more"))
    if a.ndim > 2:
        equal = [EQ(length, Dim(0)(a)) for length in dims(a)[1:]]
        a = require(a, equal, "fill_diagonal: the axes differ in length", "give a matrix, or equal lengths")
    first, *others = (positions_along(a, axis) for axis in range(a.ndim))
    return _filled(a, functools.reduce(lambda p, q: p & q, [EQ(first, other) for other in others]), val)


def fill_diagonal_offset(a: Any, val: Any, offset: Any) -> Variable:
    """Return a copy of a matrix with `val` on the diagonal that lies `offset` above the main one."""
    a = as_variable(a)
    if a.ndim != 2:
        raise TypeError(blame(f"fill_diagonal_offset cannot fill {describe(a)}", "give a matrix"))
    return _filled(a, EQ(positions_along(a, 1) - positions_along(a, 0), as_size(offset)), val)


def _strides(lengths: list[Variable], order: str) -> list[Variable]:
    if order not in ("C", "F"):
        raise ValueError(blame(f"the order is {order!r}", "use 'C' or 'F'"))
    return [product(lengths[k + 1 :] if order == "C" else lengths[:k]) for k in range(len(lengths))]


def unravel_index(indices: Any, dims: Any, order: str = "C", ndim: int | None = None) -> tuple[Variable, ...]:
    """Return, for places in a flattened tensor of shape `dims`, the index on each axis."""
    lengths = as_sizes(dims, ndim)
    flat = in_range(_integers(indices, "unravel_index"), product(lengths), "raise", "unravel_index")
    return tuple(flat // stride % n for stride, n in zip(_strides(lengths, order), lengths, strict=True))


def ravel_multi_index(multi_index: Any, dims: Any, mode: str = "raise", order: str = "C") -> Variable:
    """Do the reverse of `unravel_index`. Indices out of range "raise", "wrap" or "clip"."""
    if not isinstance(multi_index, tuple | list):
        raise TypeError(blame("multi_index is not a tuple", "give a tuple with the indices of each axis"))
    lengths, flat = as_sizes(dims, len(multi_index)), as_size(0)
    for index, length, stride in zip(multi_index, lengths, _strides(lengths, order), strict=True):
        flat += in_range(_integers(index, "ravel_multi_index"), length, mode, "ravel_multi_index") * stride
    return flat
