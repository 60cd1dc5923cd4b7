"""Joining, splitting and repeating tensors."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np

from ..core import FLOATS, Constant, Variable, as_variable, blame
from ..core.ops import joining
from ..core.ops.elemwise import cast
from ..core.ops.gathering import Gather, Scatter
from ..core.ops.reduction import Cumulative, reduce, restore_axes
from ..core.ops.scalar import EQ, MAXIMUM, MINIMUM, SELECT
from ..core.ops.slicing import take_slice
from ..core.ops.views import Dim, Reshape, broadcast, dims, is_one, rebroadcast, with_rank
from .arguments import (
    as_axis,
    as_int,
    as_integers,
    as_size,
    as_sizes,
    describe,
    for_any_axis,
    is_several,
    is_symbolic,
    require,
    with_length,
)
from .creation import fill
from .shapes import along, atleast_1d, atleast_2d, flatten, reshape

__all__ = [
    "concatenate", "join", "stack", "stacklists", "horizontal_stack", "vertical_stack", "split", "tile",
    "repeat", "roll", "hstack", "vstack", "append", "array_split", "unstack", "broadcast_to",
    "broadcast_arrays",
]  # fmt: skip


def _parts(tensors: Any) -> list[Variable]:
    if not isinstance(tensors, list | tuple):
        cause = f"the tensors to join must come in a list or a tuple, not a {type(tensors).__name__}"
        raise TypeError(blame(cause, "write T.concatenate([x, y], axis)"))
    if not tensors:
        raise ValueError(blame("there are no tensors to join", "give at least one"))
    return [as_variable(part) for part in tensors]


def concatenate(tensor_list: Any, axis: int | None = 0) -> Variable:
    """Join a list of tensors along an axis that they have. With `axis=None` they are flattened first."""
    parts = _parts(tensor_list)
    if axis is None:
        parts, axis = list(map(flatten, parts)), 0
    if not all(part.ndim for part in parts):
        raise TypeError(blame("a scalar has no axis to join along", "use T.stack, or put it in a list"))
    if is_symbolic(axis):
        return for_any_axis(as_variable(axis), parts[0].ndim, lambda k: joining.concatenate(parts, k))
    return joining.concatenate(parts, as_axis(axis, parts[0].ndim))


def hstack(tup: Any) -> Variable:
    """Join vectors end to end, and other tensors along their second axis."""
    parts = list(map(atleast_1d, _parts(tup)))
    return concatenate(parts, min(parts[0].ndim - 1, 1))


def vstack(tup: Any) -> Variable:
    """Join tensors along their first axis. A vector counts as a row."""
    return concatenate(list(map(atleast_2d, _parts(tup))))


def append(arr: Any, values: Any, axis: int | None = None) -> Variable:
    """Return `arr` followed by `values` along an axis. By default both are flattened."""
    return concatenate([arr, values], axis)


def join(axis: int, *tensors_list: Any) -> Variable:
    """Do what `concatenate` does, with the axis first and the tensors after it."""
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
    """Join the arguments along their second axis."""
    return concatenate(args, 1)


def vertical_stack(*args: Any) -> Variable:
    """Join the arguments along their first axis."""
    return concatenate(args, 0)


def _between(x: Variable, axis: int, start: Any, stop: Any) -> Variable:
    return take_slice(x, [slice(None)] * axis + [slice(start, stop)])


def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Variable]:
    """Cut an axis at a list of places, or into a number of parts whose lengths differ by at most 1."""
    x = as_variable(ary)
    axis = as_axis(axis, x.ndim)
    if is_several(indices_or_sections) or np.ndim(indices_or_sections):
        cuts = as_sizes(indices_or_sections)
    else:
        [count], length = as_integers(indices_or_sections, 1, 1, "the number of parts"), Dim(axis)(x)
        cuts = [length // count * k + MINIMUM(length % count, k) for k in range(1, count)]
    return [_between(x, axis, *span) for span in itertools.pairwise([None, *cuts, None])]


def _equal_parts(x: Variable, count: int, axis: int) -> list[Variable]:
    cause = f"split: axis {axis} does not divide into {count} equal parts"
    whole = require(x, [EQ(Dim(axis)(x) % count, 0)], cause, "use array_split, whose parts may differ")
    length = Dim(axis)(x) // count
    return [_between(whole, axis, length * k, length * (k + 1)) for k in range(count)]


def split(x: Any, splits_size: Any, n_splits: int | None = None, axis: int = 0) -> Any:
    """Cut an axis into a list of parts.

    As in NumPy, `split(x, 3, axis=-1)` gives three equal parts, and `split(x, [2, 5], axis=-1)` cuts at those
    places. As in Theano, `split(x, lengths, n_splits, axis)` gives parts of those lengths, which must add up
    to the axis's, and a single part comes bare. So after a list, NumPy's `axis` must be given by name.
    """
    x = as_variable(x)
    if isinstance(splits_size, int | np.integer):
        [count] = as_integers(splits_size, 1, 1, "the number of parts")
        if n_splits is not None and axis != 0:
            raise TypeError(blame("split into equal parts takes one axis", "write split(x, count, axis)"))
        return _equal_parts(x, count, as_axis(axis if n_splits is None else n_splits, x.ndim))
    if n_splits is None:
        return array_split(x, splits_size, axis)
    if is_several(splits_size) and len(splits_size) != n_splits:
        cause = f"split was given {len(splits_size)} lengths, but n_splits is {n_splits}"
        raise ValueError(
            blame(cause, "give a length for each part; to cut at places, name the axis with axis=")
        )
    lengths = as_sizes(splits_size, n_splits)
    axis, ends = as_axis(axis, x.ndim), list(itertools.accumulate(lengths))
    whole = with_length(x, axis, ends[-1] if ends else 0)
    bounds = zip(itertools.pairwise([0, *ends]), lengths, strict=True)
    parts = [with_length(_between(whole, axis, *span), axis, length) for span, length in bounds]
    return parts[0] if n_splits == 1 else parts


def unstack(x: Any, *, axis: int = 0, length: int | None = None) -> tuple[Variable, ...]:
    """Return the slices along an axis. Unless it is a constant's, say its `length`, which a call checks.

    Example:
        q, k, v = T.unstack(projected.reshape(batch, steps, 3, -1), axis=2, length=3)
    """
    x = as_variable(x)
    axis = as_axis(axis, x.ndim)
    if length is None and not isinstance(x, Constant):
        cause = f"unstack: the length of axis {axis} of {describe(x)} is not known until a function is called"
        raise ValueError(blame(cause, "give it, as in unstack(x, length=3)"))
    count = x.data.shape[axis] if isinstance(x, Constant) and length is None else as_int(length, "length")
    whole = require(
        x, [EQ(Dim(axis)(x), count)], f"unstack: axis {axis} is not {count} long", "give its length"
    )
    return tuple(take_slice(whole, [*[slice(None)] * axis, k]) for k in range(count))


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


def broadcast_to(array: Any, shape: Any) -> Variable:
    """Repeat a tensor to fill a shape. Any axis of length 1 repeats, whether or not it is declared to."""
    x, sizes = as_variable(array), as_sizes(shape)
    if x.ndim > len(sizes):
        cause = f"broadcast_to: {describe(x)} has more axes than the shape {shape}"
        raise ValueError(blame(cause, "give a length for each axis"))
    counts = {}
    for axis, size in enumerate(sizes[len(sizes) - x.ndim :]):
        is_own = size.owner is not None and (size.owner.op, size.owner.inputs) == (Dim(axis), [x])
        if not (x.broadcastable[axis] or is_own or is_one(size)):
            counts[axis] = SELECT(EQ(Dim(axis)(x), 1), size, 1)
    return broadcast(_copies(x, counts, each_element=False) if counts else x, sizes)


def broadcast_arrays(*args: Any) -> tuple[Variable, ...]:
    """Repeat each tensor to the shape that their sum would have."""
    tensors = [as_variable(x) for x in args]
    return tuple(functools.reduce(lambda x, model: fill(model, x), tensors, x) for x in tensors)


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
    x, axis = along(x, axis)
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


def roll(x: Any, shift: Any, axis: Any = None) -> Variable:
    """Move elements along one axis or several. Those that leave one end come in at the other."""
    x = as_variable(x)
    if is_several(shift) or is_several(axis):
        shifts, axes = (list(value) if is_several(value) else [value] for value in (shift, axis))
        if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
            cause = f"roll has {len(shifts)} shifts for {len(axes)} axes"
            raise ValueError(blame(cause, "give one shift, or one for each axis"))
        for k in range(len(shifts) if len(axes) == 1 else len(axes)):
            x = roll(x, shifts[k % len(shifts)], axes[k % len(axes)])
        return as_variable(x)
    if axis is None:
        return reshape(roll(flatten(x), shift, 0), dims(x))
    axis = as_axis(axis, x.ndim)
    length = MAXIMUM(Dim(axis)(x), 1)
    cut = -(as_size(shift) % length) % length  # The lowest integer has no negative.
    rolled = concatenate([_between(x, axis, cut, None), _between(x, axis, None, cut)], axis)
    return rebroadcast(rolled, x.broadcastable)
