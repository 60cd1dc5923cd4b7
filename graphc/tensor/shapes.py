"""Reading a tensor's shape, and rearranging its axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core import Variable, as_variable, blame
from ..core.mentions import constant_about
from ..core.ops import views
from ..core.ops.joining import stack
from ..core.ops.reduction import restore_axes, without
from ..core.ops.slicing import take_slice
from ..core.ops.views import Reshape, dims, dimshuffle, rebroadcast, with_rank
from .arguments import as_axes, as_axis, as_int, as_sizes, describe, is_several, product

__all__ = [
    "shape", "reshape", "flatten", "transpose", "swapaxes", "squeeze", "shape_padleft", "shape_padright",
    "shape_padaxis", "addbroadcast", "unbroadcast", "patternbroadcast", "ravel", "moveaxis",
    "matrix_transpose", "expand_dims", "flip", "atleast_1d", "atleast_2d",
]  # fmt: skip


def shape(x: Any) -> Variable:
    """Return an int64 vector of the lengths of the axes."""
    x = as_variable(x)
    return stack(dims(x)) if x.ndim else constant_about(x, np.zeros(0, "int64"))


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


def along(x: Any, axis: Any) -> tuple[Variable, int]:
    """Prepare an operand for a function of one axis, where None means the flattened tensor."""
    x = as_variable(x)
    return (flatten(x), 0) if axis is None else (x, as_axis(axis, x.ndim))


def as_rows(x: Variable, axes: Sequence[int]) -> Variable:
    """Move these axes to the end, and merge them into one. With none, the last axis has length 1."""
    kept = without(range(x.ndim), axes)
    return flatten(dimshuffle(x, [*kept, *axes] if axes else [*kept, "x"]), len(kept) + 1)


def transpose(x: Any, axes: Any = None) -> Variable:
    """Reverse the axes, or put them in the order `axes`."""
    x = as_variable(x)
    if axes is None:
        return dimshuffle(x, range(x.ndim)[::-1])
    several = is_several(axes) or isinstance(axes, range)
    order = [axis if axis == "x" else as_axis(axis, x.ndim) for axis in (axes if several else [axes])]
    kept = [axis for axis in order if axis != "x"]
    if len(set(kept)) < len(kept) or not all(k in kept or x.broadcastable[k] for k in range(x.ndim)):
        fix = f"name each of its {x.ndim} axes once, or use swapaxes to exchange two"
        raise ValueError(blame(f"transpose: {axes} is not an order of the axes of {describe(x)}", fix))
    return dimshuffle(x, order)


def swapaxes(y: Any, axis1: int, axis2: int) -> Variable:
    """Exchange two axes."""
    y = as_variable(y)
    first, second = as_axis(axis1, y.ndim), as_axis(axis2, y.ndim)
    return dimshuffle(y, [{first: second, second: first}.get(axis, axis) for axis in range(y.ndim)])


def moveaxis(a: Any, source: Any, destination: Any) -> Variable:
    """Move one axis or several to new places. The others keep their order."""
    x = as_variable(a)
    sources, places = as_axes(source, x.ndim), as_axes(destination, x.ndim)
    if len(sources) != len(places):
        cause = f"moveaxis has {len(sources)} axes to move, and {len(places)} places for them"
        raise ValueError(blame(cause, "give one destination for each source"))
    moved, others = dict(zip(places, sources, strict=True)), iter(without(range(x.ndim), sources))
    return dimshuffle(x, [moved[place] if place in moved else next(others) for place in range(x.ndim)])


def matrix_transpose(x: Any) -> Variable:
    """Swap the last two axes, as `x.mT` does."""
    return swapaxes(x, -2, -1)


def flip(m: Any, axis: Any = None) -> Variable:
    """Reverse the order of the elements along some axes, by default along all."""
    x = as_variable(m)
    axes = as_axes(axis, x.ndim)
    return take_slice(x, [slice(None, None, -1 if k in axes else None) for k in range(x.ndim)])


def squeeze(x: Any, axis: Any = None) -> Variable:
    """Drop the given axes, which a call checks to have length 1. By default, those declared broadcastable."""
    x = as_variable(x)
    axes = [k for k in range(x.ndim) if x.broadcastable[k]] if axis is None else as_axes(axis, x.ndim)
    return dimshuffle(addbroadcast(x, *axes), without(range(x.ndim), axes))


def expand_dims(a: Any, axis: Any = 0) -> Variable:
    """Add one broadcastable axis or several, at these places in the result."""
    x = as_variable(a)
    return restore_axes(x, as_axes(axis if is_several(axis) else [axis], x.ndim + np.size(axis)))


def atleast_1d(a: Any) -> Variable:
    """Make a scalar a vector of one element, and leave anything else as it is."""
    return with_rank(a, max(as_variable(a).ndim, 1))


def atleast_2d(a: Any) -> Variable:
    """Make a scalar or a vector a matrix of one row, and leave anything else as it is."""
    return with_rank(a, max(as_variable(a).ndim, 2))


def ravel(a: Any) -> Variable:
    """Return the elements as a vector, in C order."""
    return flatten(a)


def shape_padleft(t: Any, n_ones: int = 1) -> Variable:
    """Add broadcastable axes in front."""
    t = as_variable(t)
    return dimshuffle(t, [*["x"] * n_ones, *range(t.ndim)])


def shape_padright(t: Any, n_ones: int = 1) -> Variable:
    """Add broadcastable axes at the end."""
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
    """Declare that these axes do not repeat, whatever their length."""
    return _declare(as_variable(x), axes, False)


def patternbroadcast(x: Any, broadcastable: Any) -> Variable:
    """Declare for each axis whether it has length 1, and so repeats. Each call checks it."""
    return rebroadcast(x, broadcastable)
