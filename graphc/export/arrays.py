"""Moving a value's elements about. A constant is moved now, so that a weight stays an initialiser."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .dtypes import LONGEST_SHORT_SUM, computed_in
from .values import OnnxValue, Size, as_value, constant, convert, emit

# Bounds beyond either end of any axis.
LAST, FIRST = 2**63 - 1, -(2**63)


def _rearranged(x: OnnxValue, data: np.ndarray) -> OnnxValue:
    result = OnnxValue(x.dtype, data=data)
    result.name, result.source = x.name, x.source
    return result


def transpose(x: OnnxValue, order: Sequence[int]) -> OnnxValue:
    if x.node and x.node.op == "Transpose":
        earlier, x = x.node.attributes["perm"], x.node.inputs[0]
        order = [earlier[axis] for axis in order]
    if list(order) == sorted(order):
        return x
    return (
        emit("Transpose", x, perm=list(order)) if x.data is None else _rearranged(x, x.data.transpose(order))
    )


def unsqueeze(x: OnnxValue, axes: Sequence[int]) -> OnnxValue:
    if not axes:
        return x
    return emit("Unsqueeze", x, axes) if x.data is None else _rearranged(x, np.expand_dims(x.data, axes))


def squeeze(x: OnnxValue, axes: Sequence[int]) -> OnnxValue:
    if not axes:
        return x
    if x.data is None or any(x.data.shape[axis] != 1 for axis in axes):
        return emit("Squeeze", x, axes)
    return _rearranged(x, x.data.squeeze(tuple(axes)))


def flip(x: OnnxValue, axes: Sequence[int]) -> OnnxValue:
    if not axes:
        return x
    if x.data is not None:
        return _rearranged(x, np.flip(x.data, tuple(axes)))
    return emit("Slice", x, [-1] * len(axes), [FIRST] * len(axes), axes, [-1] * len(axes))


def vector(sizes: Sequence[Size]) -> OnnxValue:
    parts = []
    for known, group in itertools.groupby(sizes, lambda size: isinstance(size, int)):
        run = list(group)
        parts += [constant(run)] if known else [unsqueeze(as_value(size), [0]) for size in run]
    if len(parts) > 1:
        return emit("Concat", *parts, axis=0)
    return parts[0] if parts else constant([])


def shape_of(x: OnnxValue) -> OnnxValue:
    return emit("Shape", x, dtype="int64")


def length_of(x: OnnxValue, axis: int) -> OnnxValue:
    return emit("Gather", shape_of(x), axis)


def size_of(x: OnnxValue) -> OnnxValue:
    return emit("Size", x, dtype="int64")


def reshape(x: OnnxValue, shape: OnnxValue | Sequence[Size]) -> OnnxValue:
    shape = shape if isinstance(shape, OnnxValue) else vector(shape)
    if x.data is not None and shape.data is not None:
        with contextlib.suppress(ValueError):  # It fails when it is run, if it ever is.
            return _rearranged(x, x.data.reshape(shape.data))
    return emit("Reshape", x, shape, allowzero=1)  # Or a length of 0 would mean "as in x".


def filled(number: Any, dtype: str, shape: OnnxValue) -> OnnxValue:
    return emit("Expand", constant(number, dtype), shape)


def iota(length: Size) -> OnnxValue:
    return emit("Range", constant(0), length, 1)


def numbered(x: OnnxValue) -> OnnxValue:
    """Return each element's place in C order."""
    return reshape(iota(size_of(x)), shape_of(x))


def flat(x: OnnxValue) -> OnnxValue:
    return reshape(x, [size_of(x)])


def crop(x: OnnxValue, starts: Sequence[Size], stops: Sequence[Size], axes: Sequence[int]) -> OnnxValue:
    return emit("Slice", x, vector(starts), vector(stops), axes)


def pad(x: OnnxValue, margins: Sequence[tuple[Size, Size]], filler: Any = 0) -> OnnxValue:
    """Pad with a pair of margins for every axis."""
    wide = computed_in("Pad", x.dtype)
    amounts = vector([pair[side] for side in (0, 1) for pair in margins])
    return convert(emit("Pad", convert(x, wide), amounts, constant(filler, wide)), x.dtype)


def accumulating(x: OnnxValue, terms: Size | None) -> OnnxValue:
    """Return x in the dtype in which to add up that many of its elements. None stands for any number."""
    is_short = isinstance(terms, int) and terms <= LONGEST_SHORT_SUM
    return convert(x, "float64") if x.dtype == "float32" and not is_short else x


def product(sizes: Sequence[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = size if isinstance(result, int) and result == 1 else result * size
    return result
