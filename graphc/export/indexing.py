"""Reading and writing by slices, index arrays and windows.

A write finds its places by making the matching read from a tensor whose elements are numbered.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..core import Apply, Op
from ..core.constants import is_zeros
from ..core.ops.gathering import Gather, Scatter
from ..core.ops.slicing import SetSlice, Slice, key_of
from ..core.ops.windows import OverlapAdd, Pad, Sliding, Windows, placings, slidings
from .arrays import (
    FIRST,
    LAST,
    accumulating,
    filled,
    flat,
    flip,
    iota,
    numbered,
    pad,
    product,
    reshape,
    shape_of,
    size_of,
    squeeze,
    unsqueeze,
    vector,
)
from .dtypes import computed_in
from .scope import Scope
from .values import OnnxValue, Size, apply, as_value, convert, emit, where


def _bounds(part: slice, length: Size) -> tuple[Size, Size, Size]:
    start, stop, step = part.start, part.stop, 1 if part.step is None else part.step

    def by_direction(forwards: Size, backwards: Size) -> Size:
        if isinstance(step, int):
            return forwards if step > 0 else backwards
        return where(step > 0, forwards, backwards)

    stop = by_direction(LAST, FIRST) if stop is None else stop
    if start is None:
        return by_direction(0, -1), stop, step
    if not isinstance(start, int) or start < 0:  # Going back from before the axis, ONNX takes element 0.
        stop = by_direction(stop, where(as_value(start + length) < 0, 0, stop))
    return start, stop, step


def _sliced(x: OnnxValue, key: Sequence[Any], lengths: Sequence[Size]) -> OnnxValue:
    parts = {axis: part for axis, part in enumerate(key) if isinstance(part, slice) and part != slice(None)}
    if all(part == slice(None, None, -1) for part in parts.values()):
        x = flip(x, list(parts))
    else:
        starts, stops, steps = zip(*(_bounds(part, lengths[k]) for k, part in parts.items()), strict=True)
        x = emit("Slice", x, vector(starts), vector(stops), list(parts), vector(steps))
    for axis, part in reversed(list(enumerate(key))):
        x = x if isinstance(part, slice) else emit("Gather", x, part, axis=axis)
    return x


def _gathered(x: OnnxValue, axis: int, indices: Sequence[OnnxValue], lengths: Sequence[Size]) -> OnnxValue:
    first, *others = (convert(index, "int64") if index.dtype != "int32" else index for index in indices)
    if not others:
        return emit("Gather", x, first, axis=axis)
    chosen = lengths[axis : axis + len(indices)]
    place = emit("Gather", iota(chosen[0]), first)  # This checks the index, and counts it from the start.
    for index, length in zip(others, chosen[1:], strict=True):
        place = place * length + emit("Gather", iota(length), index)
    joined = reshape(x, [*lengths[:axis], product(chosen), *lengths[axis + len(indices) :]])
    return emit("Gather", joined, place, axis=axis)


def _windowed(x: OnnxValue, first: int, axes: Sequence[Sliding[Size]]) -> OnnxValue:
    for k, axis in reversed(list(enumerate(axes))):
        places = unsqueeze(iota(axis.positions) * axis.stride, [1]) + iota(axis.length) * axis.dilation
        x = emit("Gather", x, places, axis=first + k)
    return x


def _written(x: OnnxValue, places: OnnxValue, new: OnnxValue, accumulate: bool, distinct: bool) -> OnnxValue:
    """Write `new` into `x`.

    `places` counts its elements in C order, and `new` broadcasts to the shape of that.
    """
    wide = computed_in("ScatterElements", x.dtype)
    new = flat(emit("Expand", convert(new, wide), shape_of(places)))
    old, places = flat(convert(x, wide)), flat(places)
    if not accumulate and not distinct:  # ONNX lets any write to a place win, so all are made the last one.
        zeros, turns = filled(0, "int64", shape_of(old)), iota(size_of(places))
        last = emit("ScatterElements", zeros, places, turns, reduction="max")
        new = emit("Gather", new, emit("Gather", last, places))
    result = emit("ScatterElements", old, places, new, reduction="add" if accumulate else "none")
    return convert(reshape(result, shape_of(x)), x.dtype)


def translate_slice(op: Slice, scope: Scope, node: Apply, x: OnnxValue, *_: OnnxValue) -> OnnxValue:
    return _sliced(x, key_of(op.layout, scope.sizes(node)), scope.lengths(node.inputs[0]))


def translate_set_slice(
    op: SetSlice, scope: Scope, node: Apply, x: OnnxValue, new: OnnxValue, *_: OnnxValue
) -> OnnxValue:
    key, lengths = key_of(op.layout, scope.sizes(node)), scope.lengths(node.inputs[0])
    is_block = all(isinstance(part, slice) and part.step is None for part in key)
    if key and is_block and is_zeros(node.inputs[0]) and not any(node.inputs[1].broadcastable):
        return pad(new, list(map(_margins, key, lengths, scope.lengths(node.inputs[1]))))  # Theano's padding.
    return _written(x, _sliced(numbered(x), key, lengths), new, op.accumulate, distinct=True)


def _margins(part: slice, total: Size, length: Size) -> tuple[Size, Size]:
    """Return the margins on either side of a slice that has this length."""
    if part == slice(None):
        return 0, 0
    start = as_value(0 if part.start is None else part.start)
    before = apply("Clip", where(start < 0, start + total, start), 0, total)
    return before, total - before - length


def translate_gather(op: Gather, scope: Scope, node: Apply, x: OnnxValue, *indices: OnnxValue) -> OnnxValue:
    return _gathered(x, op.axis, indices, scope.lengths(node.inputs[0]))


def translate_scatter(
    op: Scatter, scope: Scope, node: Apply, x: OnnxValue, new: OnnxValue, *indices: OnnxValue
) -> OnnxValue:
    places = _gathered(numbered(x), op.axis, indices, scope.lengths(node.inputs[0]))
    wide = accumulating(x, None) if op.accumulate else x
    return convert(_written(wide, places, new, op.accumulate, distinct=False), x.dtype)


def translate_nonzero(op: Op, scope: Scope, node: Apply, mask: OnnxValue, count: OnnxValue) -> OnnxValue:
    return squeeze(emit("NonZero", mask, dtype="int64"), [0])


def translate_windows(op: Windows, scope: Scope, node: Apply, x: OnnxValue, *_: OnnxValue) -> OnnxValue:
    return _windowed(x, op.first, slidings(scope.sizes(node)))


def translate_overlap_add(
    op: OverlapAdd, scope: Scope, node: Apply, x: OnnxValue, *_: OnnxValue
) -> OnnxValue:
    first, rank, sizes, lengths = op.first, op.rank, scope.sizes(node), scope.lengths(node.inputs[0])
    zeros = filled(0, x.dtype, vector([*lengths[:first], *sizes[:rank], *lengths[first + 2 * rank :]]))
    places = _windowed(numbered(zeros), first, slidings(sizes[rank:]))
    return _written(zeros, places, x, accumulate=True, distinct=False)


def translate_pad(op: Pad, scope: Scope, node: Apply, x: OnnxValue, *_: OnnxValue) -> OnnxValue:
    filler, lengths = op.filler(x.dtype), scope.lengths(node.inputs[0])
    axes = dict(enumerate(placings(scope.sizes(node)), op.first))
    if all(axis.step == 1 for axis in axes.values()):
        margins = {k: (axis.before, axis.total - axis.before - lengths[k]) for k, axis in axes.items()}
        return pad(x, [margins.get(k, (0, 0)) for k in range(len(lengths))], filler)
    whole = filled(
        filler, x.dtype, vector([axes[k].total if k in axes else n for k, n in enumerate(lengths)])
    )
    places = numbered(whole)
    for k, axis in axes.items():
        places = emit("Gather", places, iota(lengths[k]) * axis.step + axis.before, axis=k)
    return _written(whole, places, x, accumulate=False, distinct=True)
