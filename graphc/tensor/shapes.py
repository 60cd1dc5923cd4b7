"""Reading a tensor's shape, and rearranging its axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core import Constant, Variable, as_variable, blame
from ..core.ops import views
from ..core.ops.joining import stack
from ..core.ops.reduction import restore_axes
from ..core.ops.views import Reshape, dims, dimshuffle, rebroadcast
from .arguments import as_axes, as_axis, as_int, as_sizes, describe, product

__all__ = [
    "shape", "reshape", "flatten", "transpose", "swapaxes", "squeeze", "shape_padleft", "shape_padright",
    "shape_padaxis", "addbroadcast", "unbroadcast", "patternbroadcast",
]  # fmt: skip


def shape(x: Any) -> Variable:
    """Return an int64 vector of the lengths of the axes."""
    x = as_variable(x)
    return stack(dims(x)) if x.ndim else Constant(np.zeros(0, "int64"))


def reshape(
    x: Any, *sizes: Any, ndim: int | None = None, shape: Any = None, newshape: Any = None
) -> Variable:
    """Give the same elements another shape, as `reshape(x, (-1, 5))` or `reshape(x, -1, 5)`.

    One length may be -1. A vector of unknown length needs the rank too, as in `reshape(x, vector, ndim)`.
    `newshape` is the older name of `shape`.
    """
    given = [value for value in (shape, newshape) if value is not None]
    if sizes and not isinstance(sizes[0], list | tuple | range) and np.ndim(sizes[0]) == 0:
        given.append(sizes[:1] if len(sizes) == 2 and sizes[1] is None else sizes)
    elif len(sizes) == 2 and ndim is None:
        given.append(sizes[0])
        ndim = sizes[1]
    else:
        given += sizes
    if len(given) != 1:
        cause = f"reshape was given {len(given)} shapes"
        raise TypeError(blame(cause, "give one, as in x.reshape(-1, 5) or x.reshape((-1, 5))"))
    return views.reshape(x, as_sizes(given[0], ndim))


def flatten(x: Any, ndim: int | None = None, outdim: int | None = None) -> Variable:
    """Keeps the first `ndim - 1` axes and merges the rest. `outdim` is the older name of `ndim`."""
    if ndim is not None and outdim is not None:
        raise ValueError(blame("flatten was given both ndim and outdim", "give only ndim"))
    x, rank = as_variable(x), outdim if ndim is None else ndim
    kept = 0 if rank is None else as_int(rank, "ndim") - 1
    if not 0 <= kept < max(x.ndim, 1):
        cause = f"cannot flatten {describe(x)} to {rank} axes"
        raise ValueError(blame(cause, f"give ndim from 1 to {max(x.ndim, 1)}"))
    if x.ndim == kept + 1:
        return as_variable(x)
    pattern = (*x.broadcastable[:kept], all(x.broadcastable[kept:]))
    return Reshape(pattern)(x, *dims(x)[:kept], product(dims(x)[kept:]))


def transpose(x: Any, axes: Any = None) -> Variable:
    """Reverses the axes, or puts them in the order `axes`."""
    x = as_variable(x)
    if axes is None:
        return dimshuffle(x, range(x.ndim)[::-1])
    return dimshuffle(x, [axis if axis == "x" else as_axis(axis, x.ndim) for axis in axes])


def swapaxes(y: Any, axis1: int, axis2: int) -> Variable:
    y = as_variable(y)
    first, second = as_axis(axis1, y.ndim), as_axis(axis2, y.ndim)
    return dimshuffle(y, [{first: second, second: first}.get(axis, axis) for axis in range(y.ndim)])


def squeeze(x: Any) -> Variable:
    """Drops the axes that are declared broadcastable."""
    x = as_variable(x)
    return dimshuffle(x, [axis for axis, spreads in enumerate(x.broadcastable) if not spreads])


def shape_padleft(t: Any, n_ones: int = 1) -> Variable:
    t = as_variable(t)
    return dimshuffle(t, [*["x"] * n_ones, *range(t.ndim)])


def shape_padright(t: Any, n_ones: int = 1) -> Variable:
    t = as_variable(t)
    return dimshuffle(t, [*range(t.ndim), *["x"] * n_ones])


def shape_padaxis(t: Any, axis: int) -> Variable:
    """Return the tensor with a new broadcastable axis, which is axis `axis` of the result."""
    t = as_variable(t)
    return restore_axes(t, [as_axis(axis, t.ndim + 1)])


def _declare(x: Variable, axes: tuple[int, ...], spreads: bool) -> Variable:
    chosen = as_axes(axes, x.ndim)
    return rebroadcast(x, [spreads if axis in chosen else old for axis, old in enumerate(x.broadcastable)])


def addbroadcast(x: Any, *axes: int) -> Variable:
    """Declares that these axes have length 1, and so repeat. Each call checks it."""
    return _declare(as_variable(x), axes, True)


def unbroadcast(x: Any, *axes: int) -> Variable:
    return _declare(as_variable(x), axes, False)


def patternbroadcast(x: Any, broadcastable: Any) -> Variable:
    return rebroadcast(x, broadcastable)
