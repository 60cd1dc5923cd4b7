"""Tensors made from values and sizes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..core import FLOATS, Constant, TensorType, Variable, as_variable, blame
from ..core.ops.elemwise import cast
from ..core.ops.scalar import CEIL, EQ, FLOOR, MAXIMUM, SELECT
from ..core.ops.views import Broadcast, Dim, broadcast, dims, dimshuffle, filled_like, iota, with_rank
from ..core.types import SIGNED, dtype_name, upcast
from ..core.variable import as_array, holds_variables
from .arguments import as_size, as_sizes, describe, is_literal
from .shapes import flatten, moveaxis

__all__ = [
    "tensor", "constant", "as_tensor_variable", "as_tensor", "alloc", "fill", "zeros", "ones", "zeros_like",
    "ones_like", "arange", "eye", "identity_like", "tri", "tril", "triu", "second", "mgrid", "ogrid",
    "asarray", "full", "full_like", "linspace", "meshgrid", "identity",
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
    """Return zeros of a shape, whose lengths may be symbolic. By default the dtype is `config.floatX`."""
    return broadcast(np.zeros((), dtype_name(dtype)), as_sizes(shape))


def ones(shape: Any, dtype: Any = None) -> Variable:
    """Return ones of a shape, whose lengths may be symbolic. By default the dtype is `config.floatX`."""
    return broadcast(np.ones((), dtype_name(dtype)), as_sizes(shape))


def zeros_like(model: Any, dtype: Any = None, opt: bool = False) -> Variable:
    """Return zeros of the same shape. `opt` is a hint to Theano's optimiser, and changes no result."""
    return filled_like(as_variable(model), 0, None if dtype is None else dtype_name(dtype))


def ones_like(model: Any, dtype: Any = None, opt: bool = False) -> Variable:
    """Return ones of the same shape. `opt` is a hint to Theano's optimiser, and changes no result."""
    return filled_like(as_variable(model), 1, None if dtype is None else dtype_name(dtype))


def asarray(a: Any, dtype: Any = None) -> Variable:
    """Make a tensor of anything. Python's integers give int64, and its floats `config.floatX`."""
    if holds_variables(a):
        return as_variable(a) if dtype is None else cast(a, dtype)
    if dtype is None and not hasattr(a, "dtype"):
        given = np.asarray(a).dtype
        dtype = "floatX" if given.kind == "f" else given if given.kind in "iu" else None
    return constant(a, dtype=dtype)


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Variable:
    """Return a tensor that holds one value throughout. By default its dtype is as for `asarray`."""
    return alloc(asarray(fill_value, dtype), *as_sizes(shape))


def full_like(a: Any, fill_value: Any, dtype: Any = None) -> Variable:
    """Return a tensor with the shape of `a`, and by default its dtype, that holds one value throughout."""
    x = as_variable(a)
    return full(dims(x), fill_value, x.dtype if dtype is None else dtype)


def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    """Return `num` evenly spaced numbers from `start` to `stop`, and with `retstep` their distance too.

    By default the dtype is that of the bounds if they are float tensors, and otherwise `config.floatX`.
    """
    bounds = [asarray(bound) for bound in (start, stop) if hasattr(bound, "dtype") or holds_variables(bound)]
    floats = [x.dtype for x in bounds if x.dtype in FLOATS]
    dtype = upcast(*floats) if dtype is None and floats else dtype_name(dtype)
    first, last, count = asarray(start, "float64"), asarray(stop, "float64"), as_size(num)
    gaps = count - int(endpoint)
    step = (last - first) / MAXIMUM(gaps, 1)
    numbers = Broadcast((False,))(iota(count), count)  # Refuses a count below 0.
    places = dimshuffle(numbers, [0, *["x"] * step.ndim])
    values = SELECT(EQ(places, MAXIMUM(gaps, 1)), last, first + places * step)
    values = moveaxis(cast(values if dtype in FLOATS else FLOOR(values), dtype), 0, axis)
    if not retstep:
        return values
    return values, cast(SELECT(gaps > 0, step, np.nan), dtype if dtype in FLOATS else "float64")


def meshgrid(*xi: Any, sparse: bool = False, indexing: str = "xy") -> tuple[Variable, ...]:
    """Return, for each vector, its value at every point of the grid that they span.

    With `indexing="xy"` the first two axes are swapped, and with "ij" they are not. A `sparse` grid leaves
    the other axes broadcastable.
    """
    if indexing not in ("xy", "ij"):
        raise ValueError(blame(f"meshgrid has no indexing {indexing!r}", "use 'xy' or 'ij'"))
    vectors, order = [flatten(x) for x in xi], list(range(len(xi)))
    if indexing == "xy":
        order[:2] = order[1::-1]
    grids = [dimshuffle(x, [0 if k == own else "x" for k in order]) for own, x in enumerate(vectors)]
    return tuple(grid if sparse else broadcast(grid, [Dim(0)(vectors[k]) for k in order]) for grid in grids)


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


def identity(n: Any, dtype: Any = None) -> Variable:
    """Return the n by n identity matrix."""
    return eye(n, dtype=dtype)


def _last_two_sizes(x: Variable) -> list[Variable]:
    if x.ndim < 2:
        raise TypeError(blame(f"{describe(x)} has no diagonal", "give a matrix"))
    return dims(x)[-2:]


def identity_like(x: Any) -> Variable:
    """Return an identity matrix with the dtype of `x`, and the lengths of its last two axes."""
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
