"""Tensors made from values and sizes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..core import FLOATS, Constant, TensorType, Variable, as_variable, blame
from ..core.ops.elemwise import cast
from ..core.ops.scalar import CEIL, EQ, SELECT
from ..core.ops.views import Broadcast, Dim, broadcast, dims, dimshuffle, filled_like, iota, with_rank
from ..core.types import SIGNED, dtype_name, upcast
from ..core.variable import as_array, holds_variables
from .arguments import as_size, as_sizes, describe, is_literal

__all__ = [
    "tensor", "constant", "as_tensor_variable", "as_tensor", "alloc", "fill", "zeros", "ones", "zeros_like",
    "ones_like", "arange", "eye", "identity_like", "tri", "tril", "triu", "second", "mgrid", "ogrid",
]  # fmt: skip


def tensor(dtype: Any, broadcastable: Any, name: str | None = None) -> Variable:
    """Make an input of any type."""
    return TensorType(dtype, broadcastable)(name)


def constant(x: Any, name: str | None = None, ndim: int | None = None, dtype: Any = None) -> Variable:
    """Return a copy of `x`, fixed. Without a dtype, a Python number gets the narrowest that holds it."""
    if holds_variables(x):
        raise TypeError(blame(f"a constant cannot be made from {x}", "use T.as_tensor_variable"))
    data = as_array(x)
    if dtype is not None:
        data = np.asarray(x).astype(dtype_name(dtype))
    if ndim is not None:
        if any(extent != 1 for extent in data.shape[: max(data.ndim - ndim, 0)]):
            raise ValueError(blame(f"a value of shape {data.shape} cannot have {ndim} axes", "raise ndim"))
        data = data.reshape(((1,) * ndim + data.shape)[data.ndim :])
    return Constant(data, name)


def as_tensor_variable(x: Any, name: str | None = None, ndim: int | None = None) -> Variable:
    """Return a variable as it is, a list that holds variables stacked, and anything else as a
    named constant.
    """
    if not holds_variables(x):
        return constant(x, name, ndim)
    return as_variable(x) if ndim is None else with_rank(x, ndim)


as_tensor = as_tensor_variable


def alloc(value: Any, *shape: Any) -> Variable:
    """Return `value`, repeated to fill a shape. The dtype is the value's."""
    value = as_variable(value)
    if value.ndim > len(shape):
        cause = f"alloc: {describe(value)} has more axes than the shape {shape}"
        raise TypeError(blame(cause, "give a length for each axis"))
    return broadcast(value, as_sizes(shape))


def fill(model: Any, value: Any) -> Variable:
    """Return `value`, broadcast against `model`."""
    ndim = max(as_variable(model).ndim, as_variable(value).ndim)
    model, value = with_rank(model, ndim), with_rank(value, ndim)
    sources = [value if spreads else model for spreads in model.broadcastable]
    return broadcast(value, [Dim(axis)(source) for axis, source in enumerate(sources)])


second = fill


def zeros(shape: Any, dtype: Any = None) -> Variable:
    return broadcast(np.zeros((), dtype_name(dtype)), as_sizes(shape))


def ones(shape: Any, dtype: Any = None) -> Variable:
    return broadcast(np.ones((), dtype_name(dtype)), as_sizes(shape))


def zeros_like(model: Any, dtype: Any = None, opt: bool = False) -> Variable:
    """Return zeros of the same shape. `opt` is a hint to Theano's optimiser, and changes no result."""
    return filled_like(as_variable(model), 0, None if dtype is None else dtype_name(dtype))


def ones_like(model: Any, dtype: Any = None, opt: bool = False) -> Variable:
    """Return ones of the same shape. `opt` is a hint to Theano's optimiser, and changes no result."""
    return filled_like(as_variable(model), 1, None if dtype is None else dtype_name(dtype))


def _range_length(start: Variable, stop: Variable, step: Variable) -> Any:
    if isinstance(start, Constant) and isinstance(stop, Constant) and isinstance(step, Constant):
        first, end, stride = start.data.item(), stop.data.item(), step.data.item()
        return math.ceil((end - first) / stride) if start.dtype in FLOATS else -((first - end) // stride)
    if start.dtype in FLOATS:
        return cast(CEIL((stop - start) / step), "int64")
    if is_literal(step, 1):
        return stop if is_literal(start, 0) else stop - start
    return -((start - stop) // step)


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Variable:
    """Count from start to stop, as in NumPy. Signed integers give int64, unless `dtype` says otherwise."""
    bounds = [as_variable(bound) for bound in ((0, start, step) if stop is None else (start, stop, step))]
    for bound in bounds:
        if bound.ndim:
            raise TypeError(blame(f"arange: {describe(bound)} is not a scalar", "give scalars"))
    if is_literal(bounds[2], 0):
        raise ValueError(blame("arange: the step is 0", "give a positive or a negative step"))
    common = upcast(*(bound.dtype for bound in bounds))
    if any(bound.dtype in FLOATS for bound in bounds):
        start, stop, step = (
            Constant(np.float64(b.data)) if isinstance(b, Constant) else cast(b, "float64") for b in bounds
        )
    else:
        start, stop, step = map(as_size, bounds)
    values = iota(_range_length(start, stop, step))
    if not is_literal(step, 1):
        values = values * step
    if not is_literal(start, 0):
        values = values + start
    return cast(values, ("int64" if common in SIGNED else common) if dtype is None else dtype)


class _Grid:
    """Indexing it by slices gives a range for each: along an axis of its own, or filling all the axes."""

    def __init__(self, sparse: bool) -> None:
        self.sparse = sparse

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return self[key,][0]
        if not all(isinstance(part, slice) and not isinstance(part.step, complex) for part in key):
            raise TypeError(blame(f"a grid cannot be indexed by {key}", "give slices with real steps"))
        ranges = [
            arange(0 if part.start is None else part.start, part.stop, 1 if part.step is None else part.step)
            for part in key
        ]
        grids = [dimshuffle(x, [0 if x is other else "x" for other in ranges]) for x in ranges]
        if self.sparse:
            return grids
        dtype = upcast(*(x.dtype for x in ranges))
        return [broadcast(cast(grid, dtype), [x.size for x in ranges]) for grid in grids]


mgrid, ogrid = _Grid(sparse=False), _Grid(sparse=True)


def _diagonal_numbers(rows: Any, columns: Any) -> Variable:
    """Return, for each place in a matrix, how far above the main diagonal it is."""
    shape = as_sizes([rows, rows if columns is None else columns])
    numbers = dimshuffle(iota(shape[1]), ["x", 0]) - dimshuffle(iota(shape[0]), [0, "x"])
    return Broadcast((False, False))(numbers, *shape)  # Refuses negative sizes, which `iota` takes as 0.


def eye(n: Any, m: Any = None, k: Any = 0, dtype: Any = None) -> Variable:
    """Return ones on diagonal `k` of an n by m matrix of zeros."""
    return cast(EQ(_diagonal_numbers(n, m), as_size(k)), dtype)


def _last_two_sizes(x: Variable) -> list[Variable]:
    if x.ndim < 2:
        raise TypeError(blame(f"{describe(x)} has no diagonal", "give a matrix"))
    return dims(x)[-2:]


def identity_like(x: Any) -> Variable:
    x = as_variable(x)
    rows, columns = _last_two_sizes(x)
    return eye(rows, columns, dtype=x.dtype)


def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Variable:
    """Return ones on and below diagonal `k` of an N by M matrix of zeros."""
    return cast(_diagonal_numbers(N, M) <= as_size(k), dtype)


def tril(m: Any, k: Any = 0) -> Variable:
    """Return `m` with zeros above diagonal `k`."""
    m = as_variable(m)
    return SELECT(_diagonal_numbers(*_last_two_sizes(m)) <= as_size(k), m, np.zeros((), m.dtype))


def triu(m: Any, k: Any = 0) -> Variable:
    """Return `m` with zeros below diagonal `k`."""
    m = as_variable(m)
    return SELECT(_diagonal_numbers(*_last_two_sizes(m)) >= as_size(k), m, np.zeros((), m.dtype))
