"""NumPy's indexing, as up to four primitives in a row.

`x[1:, i, :, j, None]`, with arrays i and j, is: a `Slice` for the integers and slices; a `DimShuffle` that
brings the axes of i and j together; a `Gather`; and a `DimShuffle` into NumPy's order, with the new axes.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..core import FLOATS, Apply, Constant, Variable, as_variable, blame
from ..core.ops.elemwise import as_index, cast
from ..core.ops.gathering import Gather, Scatter, flat_nonzero
from ..core.ops.joining import Concatenate, stack
from ..core.ops.reduction import without
from ..core.ops.scalar import MAXIMUM, MINIMUM, SELECT
from ..core.ops.slicing import take_slice
from ..core.ops.vectors import elements
from ..core.ops.views import (
    Broadcast,
    Dim,
    DimShuffle,
    Rebroadcast,
    dims,
    dimshuffle,
    iota,
    positions_along,
    with_rank,
)
from .arguments import as_axes, as_size, describe, product, require, with_length
from .creation import fill
from .shapes import along, flatten

__all__ = [
    "take", "take_along_axis", "choose", "nonzero", "flatnonzero", "nonzero_values", "diagonal", "diag",
    "trace", "argwhere", "where",
]  # fmt: skip

ALL = slice(None)


def _link(x: Variable) -> Variable:
    """Marks a step inside one pair of brackets, so that `set_subtensor` can tell x[a, b] from x[a][b].

    The mark is a shuffle that changes nothing. Nothing else builds one, and it survives cloning and storage.
    """
    return DimShuffle(tuple(range(x.ndim)))(x)


def linked(x: Variable) -> Variable | None:
    """Return the earlier step, if `x` is such a mark."""
    match x.owner:
        case Apply(DimShuffle(order), [step]) if order == tuple(range(step.ndim)):
            return step
    return None


def _measured(vector: Variable) -> Variable | None:
    """Return the x of `x.shape`."""
    match vector.owner:
        case Apply(Concatenate() | Rebroadcast()) if vector.ndim == 1 and vector.dtype == "int64":
            nodes = [scalar.owner for scalar in elements(vector) or ()]
            if nodes and nodes[0] and isinstance(nodes[0].op, Dim):
                [x] = nodes[0].inputs
                if [node and (node.op, node.inputs) for node in nodes] == [
                    (Dim(k), [x]) for k in range(x.ndim)
                ]:
                    return x
    return None


def _as_index(part: Any) -> Any:
    """Read None, an ellipsis, a slice of sizes, or a variable of integers or booleans."""
    if part is None or part is Ellipsis:
        return part
    if isinstance(part, slice):
        return slice(
            *(None if bound is None else as_size(bound) for bound in (part.start, part.stop, part.step))
        )
    return _as_positions(part)


def _as_positions(part: Any) -> Variable:
    if isinstance(part, list | tuple | range) and len(part) == 0:
        part = np.zeros(0, "int64")
    index = as_variable(np.bool_(part) if isinstance(part, bool) else part)
    if index.dtype in FLOATS:
        raise TypeError(blame(f"cannot index with {describe(index)}", "use T.cast(index, 'int64')"))
    if index.dtype == "bool" and index.ndim == 0:
        raise TypeError(blame("cannot index with a single boolean", "cast it to an integer, or use T.switch"))
    return index if index.ndim else as_size(index)


def _is_mask(part: Any) -> bool:
    return isinstance(part, Variable) and part.dtype == "bool"


def _spelled_out(x: Variable, key: Any) -> list[Any]:
    """Return the key with one part for each axis.

    Nones stay, and an ellipsis leaves itself as a separator.
    """
    # As in NumPy before 1.23, a list that holds a slice is a tuple.
    is_several = isinstance(key, tuple) or (isinstance(key, list) and slice in map(type, key))
    parts = [_as_index(part) for part in (key if is_several else [key])]
    used = sum(part.ndim if _is_mask(part) else 1 for part in parts if part not in (None, Ellipsis))
    if used > x.ndim:
        raise IndexError(blame(f"{used} axes of {describe(x)} are indexed", f"index at most {x.ndim}"))
    if parts.count(Ellipsis) > 1:
        raise IndexError(blame("an index has more than one ellipsis", "write ':' for the other axes"))
    result: list[Any] = []
    for part in parts if Ellipsis in parts else [*parts, Ellipsis]:
        if part is Ellipsis:
            result += [Ellipsis, *[ALL] * (x.ndim - used)]
        elif _is_mask(part):
            first = sum(earlier not in (None, Ellipsis) for earlier in result)
            for axis in range(part.ndim):
                part = with_length(part, axis, Dim(first + axis)(x))
            result += nonzero(part)
        else:
            result.append(part)
    return result


def _gathered(x: Variable, arrays: dict[int, Variable], is_step: bool) -> tuple[Variable, int, int]:
    """Indexes axes of `x` by arrays. Also gives the first of the axes that these become, and their number."""
    axes, rank = list(arrays), max(array.ndim for array in arrays.values())
    first = axes[0]
    x = _link(x) if is_step else x
    if axes[-1] - first >= len(axes):
        x, first = _link(dimshuffle(x, [*axes, *without(range(x.ndim), axes)])), 0
    return Gather(first)(x, *(with_rank(array, rank) for array in arrays.values())), first, rank


def index(x: Variable, key: Any) -> Variable:
    """Return `x[key]`."""
    if (
        isinstance(key, int | np.integer)
        and not isinstance(key, bool)
        and (measured := _measured(x)) is not None
        and -measured.ndim <= key < measured.ndim  # Else only a call fails: libraries ask before they check.
    ):
        return Dim(int(key) % measured.ndim)(measured)

    parts = _spelled_out(x, key)
    by_axis = [part for part in parts if part not in (None, Ellipsis)]
    remaining = [part for part in by_axis if isinstance(part, slice) or part.ndim]
    arrays = {axis: part for axis, part in enumerate(remaining) if isinstance(part, Variable)}
    basic = [ALL if isinstance(part, Variable) and part.ndim else part for part in by_axis]
    is_sliced = any(part != ALL for part in basic) or not (arrays or None in parts)
    result = take_slice(x, basic) if is_sliced else x

    block: list[int] = []
    if arrays:
        result, first, rank = _gathered(result, arrays, is_sliced)
        block = list(range(first, first + rank))
    # The arrays' axes stand where the arrays did if these are neighbours, integers included, and else first.
    places = [place for place, part in enumerate(parts) if isinstance(part, Variable)]
    block_place = places[0] if places and places[-1] - places[0] < len(places) else 0
    others = iter(without(range(result.ndim), block))
    order: list[int | str] = []
    for place, part in enumerate(parts):
        if place == block_place:
            order += block
        if part is None or isinstance(part, slice):
            order.append("x" if part is None else next(others))
    return dimshuffle(result, order)


def iterate(x: Variable) -> Iterator[Variable]:
    """Yield the scalars of a vector whose length is known, such as a shape."""
    if isinstance(x, Constant) and x.ndim:
        return (x[k] for k in range(len(x.data)))
    scalars = elements(x) if x.ndim else None
    if scalars is None:
        cause = f"cannot iterate over {describe(x)}: its length is not known until a function is called"
        raise ValueError(blame(cause, "index it, or use a function that works on whole tensors"))
    # A gradient or a replacement may be asked for at `x`, so only a vector of sizes is bypassed.
    return (x[k] for k in range(len(scalars))) if x.dtype != "int64" else iter(scalars)


def in_range(indices: Variable, length: Variable, mode: str, function: str) -> Variable:
    """Bring indices into the range from 0 to below `length`. Other indices "raise", "wrap" or "clip"."""
    if indices.dtype == "uint64" and mode == "wrap":
        indices %= cast(length, "uint64")
    indices = as_index(indices)
    if mode == "wrap":
        return indices % length
    if mode == "clip":
        return MINIMUM(MAXIMUM(indices, 0), length - 1)
    if mode != "raise":
        raise ValueError(blame(f"{function} has no mode {mode!r}", "use 'raise', 'wrap' or 'clip'"))
    inside, fix = (indices >= 0) & (indices < length), "give indices from 0 to below the length"
    return require(indices, [inside], f"{function}: an index is out of range", fix, "value")


def take(a: Any, indices: Any, axis: int | None = None, mode: str = "raise") -> Variable:
    """Indexes one axis, or the flattened tensor. Indices out of range "raise", "wrap" or "clip"."""
    a, indices = as_variable(a), _as_positions(indices)
    a, axis = along(a, axis)
    if _is_mask(indices):
        indices = cast(indices, "int64")
    if mode != "raise":  # Indexing has its own check, which lets negative indices count back.
        indices = in_range(indices, Dim(axis)(a), mode, "take")
    return index(a, (*[ALL] * axis, indices))


def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Variable:
    """Index each row along an axis by its own row of `indices`, which has as many axes as `arr`.

    For example `take_along_axis(scores, labels[:, None], axis=1)` picks each row's score for its label.
    """
    x, places = as_variable(arr), _as_positions(indices)
    x, axis = along(x, axis)
    if places.ndim != x.ndim or _is_mask(places):
        cause = f"take_along_axis cannot index {describe(x)} by {describe(places)}"
        raise ValueError(blame(cause, f"give integers with {x.ndim} axes; indices[..., None] adds one"))
    return index(x, tuple(places if k == axis else positions_along(x, k) for k in range(x.ndim)))


def choose(a: Any, choices: Any, out: None = None, mode: str = "raise") -> Variable:
    """Take each element from the choice that `a` names there.

    `choices` is a list, or a tensor's first axis.
    """
    if out is not None:
        raise ValueError(blame("choose cannot write to a tensor", "leave out `out`, and use the result"))
    if isinstance(choices, list | tuple) and choices:
        model = functools.reduce(fill, map(as_variable, choices))
        choices = stack([fill(model, choice) for choice in choices])
    a, choices = _as_positions(a), as_variable(choices)
    picks = in_range(a, Dim(0)(choices), mode, "choose")
    places = [positions_along(choices[0], axis) for axis in range(choices.ndim - 1)]
    return index(choices, (picks, *places))


def flatnonzero(a: Any) -> Variable:
    """Return the places of the non-zero elements of the flattened tensor."""
    a = as_variable(a)
    if a.ndim == 0:
        raise ValueError(blame("a scalar has no places for nonzero to list", "flatten it first"))
    return flat_nonzero(flatten(a))


def nonzero(a: Any, return_matrix: bool = False) -> Any:
    """Return, for each axis, a vector of the indices of the non-zero elements: a tuple, or the rows of a
    matrix.
    """
    sizes, flat = dims(as_variable(a)), flatnonzero(a)
    places = []
    for axis, size in enumerate(sizes):
        place = flat // product(sizes[axis + 1 :]) if sizes[axis + 1 :] else flat
        places.append(place % size if axis else place)
    return stack(places) if return_matrix else tuple(places)


def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    """Take each element from `x` where the condition holds, and else from `y`. Without them, do `nonzero`."""
    if (x is None) != (y is None):
        raise TypeError(blame("where was given only one of x and y", "give both, or neither"))
    return nonzero(condition) if x is None else SELECT(condition, x, y)


def argwhere(a: Any) -> Variable:
    """Return a matrix with a row for each non-zero element, which holds its indices."""
    return stack(nonzero(a), 1)


def nonzero_values(a: Any) -> Variable:
    """Return the non-zero elements, as a vector in C order."""
    return index(flatten(a), flatnonzero(a))


def diagonal(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Variable:
    """Drops two axes, and adds their diagonal as the last."""
    a = as_variable(a)
    axes = as_axes((axis1, axis2), a.ndim)
    top, left = MAXIMUM(-as_size(offset), 0), MAXIMUM(as_size(offset), 0)
    steps = iota(MINIMUM(Dim(axes[0])(a) - top, Dim(axes[1])(a) - left))
    return index(dimshuffle(a, [*without(range(a.ndim), axes), *axes]), (..., steps + top, steps + left))


def trace(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Variable:
    """Return the sum of `diagonal(a, offset, axis1, axis2)`."""
    return diagonal(a, offset, axis1, axis2).sum(-1, dtype)


def diag(v: Any, k: Any = 0) -> Variable:
    """Return the matrix that has the vector `v` as diagonal `k`, or diagonal `k` of the matrix `v`."""
    v, k = as_variable(v), as_size(k)
    if v.ndim != 1:
        return diagonal(v, k)
    side = Dim(0)(v) + abs(k)
    steps = iota(Dim(0)(v))
    blank = Broadcast((False, False))(np.zeros((1, 1), v.dtype), side, side)
    return Scatter(0, accumulate=False)(blank, v, steps + MAXIMUM(-k, 0), steps + MAXIMUM(k, 0))
