"""Joining, splitting and repeating tensors."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from ..core import FLOATS, Variable, as_variable, blame
from ..core.ops import joining
from ..core.ops.elemwise import cast
from ..core.ops.gathering import Gather, Scatter
from ..core.ops.reduction import Cumulative, reduce, restore_axes
from ..core.ops.scalar import MAXIMUM, SELECT
from ..core.ops.slicing import take_slice
from ..core.ops.views import Dim, Reshape, broadcast, dims, is_one, rebroadcast, with_rank
from .arguments import as_axis, as_size, as_sizes, describe, with_length
from .shapes import flatten, reshape

__all__ = [
    "concatenate", "join", "stack", "stacklists", "horizontal_stack", "vertical_stack", "split", "tile",
    "repeat", "roll",
]  # fmt: skip


def _parts(tensors: Any) -> list[Variable]:
    if not isinstance(tensors, list | tuple):
        cause = f"the tensors to join must come in a list or a tuple, not a {type(tensors).__name__}"
        raise TypeError(blame(cause, "write T.concatenate([x, y], axis)"))
    if not tensors:
        raise ValueError(blame("there are no tensors to join", "give at least one"))
    return [as_variable(part) for part in tensors]


def concatenate(tensor_list: Any, axis: int = 0) -> Variable:
    parts = _parts(tensor_list)
    if not all(part.ndim for part in parts):
        raise TypeError(blame("a scalar has no axis to join along", "use T.stack, or put it in a list"))
    return joining.concatenate(parts, as_axis(axis, parts[0].ndim))


def join(axis: int, *tensors_list: Any) -> Variable:
    return concatenate(tensors_list, axis)


def stack(*parts: Any, tensors: Any = None, axis: int = 0) -> Variable:
    """Joins along a new axis. Call it as `stack([a, b], axis)` or as `stack(a, b)`."""
    if tensors is not None:
        parts = (tensors, *parts)
    if len(parts) in (1, 2) and isinstance(parts[0], list | tuple):
        parts, axis = tuple(parts[0]), (*parts, axis)[1]
    variables = _parts(parts)
    return joining.stack(variables, as_axis(axis, variables[0].ndim + 1))


def stacklists(arg: Any) -> Variable:
    """Stack nested lists of tensors, with a new axis for each level."""
    return as_variable(arg)


def horizontal_stack(*args: Any) -> Variable:
    return concatenate(args, 1)


def vertical_stack(*args: Any) -> Variable:
    return concatenate(args, 0)


def _between(x: Variable, axis: int, start: Any, stop: Any) -> Variable:
    return take_slice(x, [slice(None)] * axis + [slice(start, stop)])


def split(x: Any, splits_size: Any, n_splits: int, axis: int = 0) -> Any:
    """Return a list of `n_splits` parts, whose lengths must add up to the axis's.

    A single part comes bare.
    """
    x, lengths = as_variable(x), as_sizes(splits_size, n_splits)
    axis, ends = as_axis(axis, x.ndim), list(itertools.accumulate(lengths))
    whole = with_length(x, axis, ends[-1] if ends else 0)
    bounds = zip(itertools.pairwise([0, *ends]), lengths, strict=True)
    parts = [with_length(_between(whole, axis, *span), axis, length) for span, length in bounds]
    return parts[0] if n_splits == 1 else parts


def _copies(x: Variable, counts: dict[int, Variable], each_element: bool) -> Variable:
    """Multiplies the length of some axes, by repeating each element or else the whole axis."""
    old, spread = dims(x), dims(x)
    new_axes: list[int] = []
    for axis in sorted(counts):
        new_axes.append(axis + len(new_axes) + each_element)
        spread.insert(new_axes[-1], counts[axis])
    shape = [size * counts[axis] if axis in counts else size for axis, size in enumerate(old)]
    pattern = [
        one and (axis not in counts or is_one(counts[axis])) for axis, one in enumerate(x.broadcastable)
    ]
    return Reshape(tuple(pattern))(broadcast(restore_axes(x, new_axes), spread), *shape)


def tile(x: Any, reps: Any, ndim: int | None = None) -> Variable:
    """Repeat a tensor, as in NumPy.

    `ndim` is the result's rank, needed when `reps` is a vector of unknown length.
    """
    x = as_variable(x)
    if ndim is not None and isinstance(reps, Variable) and reps.ndim == 1:
        ones = broadcast(np.int64(1), [ndim - Dim(0)(reps)])
        counts = as_sizes(concatenate([ones, reps]), ndim)
    else:
        counts = as_sizes(reps)
    rank = max(x.ndim, len(counts))
    if ndim is not None and ndim < rank:
        raise ValueError(blame(f"tile: the result has {rank} axes, but ndim is {ndim}", "leave ndim out"))
    rank = ndim or rank
    return _copies(with_rank(x, rank), dict(enumerate(counts, rank - len(counts))), each_element=False)


def repeat(x: Any, repeats: Any, axis: int | None = None) -> Variable:
    """Repeats each element along an axis, by one count or by a vector with a count for each."""
    x, repeats = as_variable(x), as_variable(repeats)
    x, axis = (flatten(x), 0) if axis is None else (x, as_axis(axis, x.ndim))
    if repeats.ndim > 1 or repeats.dtype in FLOATS:
        raise TypeError(blame(f"cannot repeat by {describe(repeats)}", "give an integer or a vector of them"))
    if all(repeats.broadcastable):
        return _copies(x, {axis: as_size(with_rank(repeats, 0))}, each_element=True)
    counts = with_length(cast(repeats, "int64"), 0, Dim(axis)(x))
    # An element's source is the number of runs that end at or before it. A negative count fails as a shape.
    slots = SELECT(reduce("all", counts >= 0, [0]), reduce("sum", counts, [0]) + 1, -1)
    ends = Cumulative("sum", 0)(counts)
    marks = Scatter(0, accumulate=True)(broadcast(np.int64(0), [slots]), np.ones(1, "int64"), ends)
    return Gather(axis)(x, _between(Cumulative("sum", 0)(marks), 0, None, -1))


def roll(x: Any, shift: Any, axis: int | None = None) -> Variable:
    """Moves elements along an axis. Those that leave one end come in at the other."""
    x = as_variable(x)
    if axis is None:
        return reshape(roll(flatten(x), shift, 0), dims(x))
    axis = as_axis(axis, x.ndim)
    length = MAXIMUM(Dim(axis)(x), 1)
    cut = -(as_size(shift) % length) % length  # The lowest integer has no negative.
    rolled = concatenate([_between(x, axis, cut, None), _between(x, axis, None, cut)], axis)
    return rebroadcast(rolled, x.broadcastable)
