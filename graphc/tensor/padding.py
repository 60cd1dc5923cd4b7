"""`pad`, with NumPy's modes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..core import Constant, Variable, as_variable, blame
from ..core.ops import windows
from ..core.ops.gathering import Gather
from ..core.ops.joining import concatenate
from ..core.ops.scalar import MAXIMUM, MINIMUM
from ..core.ops.views import Dim, broadcast, dims, iota, rebroadcast
from .arguments import as_axis, as_size, describe, is_literal, is_several, require
from .elementwise import in_dtype

__all__ = ["pad"]


def _mirrored(places: Variable, period: Variable, last: Variable) -> Variable:
    return MINIMUM(places % period, last - places % period)


# For each mode, from places that may lie outside an axis and its length: the places to read.
_SOURCES: dict[str, Callable[[Variable, Variable], Variable]] = {
    "edge": lambda places, n: MINIMUM(MAXIMUM(places, 0), n - 1),
    "wrap": lambda places, n: places % n,
    "reflect": lambda places, n: _mirrored(places, MAXIMUM(2 * n - 2, 1), 2 * n - 2),
    "symmetric": lambda places, n: _mirrored(places, 2 * n, 2 * n - 1),
}


def _pairs(value: Any, x: Variable, name: str) -> list[tuple[Any, Any]]:
    """Read a (before, after) for each axis, from one number, one pair, or an entry for each axis."""
    if isinstance(value, Mapping):
        by_axis = {as_axis(axis, x.ndim): entry for axis, entry in value.items()}
        rows = [by_axis.get(axis, 0) for axis in range(x.ndim)]
    else:
        rows = list(value) if is_several(value) and any(map(is_several, value)) else [value]
    pairs = [list(row) if is_several(row) else [row] for row in rows]
    if len(pairs) not in (1, x.ndim) or any(len(pair) not in (1, 2) for pair in pairs):
        fix = f"give one number, one (before, after), or {x.ndim} such pairs"
        raise ValueError(blame(f"pad: {name}={value!r} does not fit {describe(x)}", fix))
    return [(pair[0], pair[-1]) for pair in pairs] * (x.ndim if len(pairs) == 1 else 1)


def _with_zeros(x: Variable, widths: Mapping[int, Sequence[Variable]]) -> Variable:
    """Pad all the axes in one operation, which is index arithmetic."""
    margins = {axis: widths.get(axis, (0, 0)) for axis in range(min(widths), max(widths) + 1)}
    places = [windows.Placing(a, 1, Dim(axis)(x) + a + b) for axis, (a, b) in margins.items()]
    pattern = [spreads and axis not in widths for axis, spreads in enumerate(x.broadcastable)]
    return rebroadcast(windows.pad(x, min(widths), places), pattern)


def _between(x: Variable, axis: int, widths: Sequence[Variable], values: Sequence[Variable]) -> Variable:
    before, after = (
        broadcast(value, [*dims(x)[:axis], width, *dims(x)[axis + 1 :]])
        for width, value in zip(widths, values, strict=True)
    )
    return concatenate([before, x, after], axis)


def pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = None) -> Variable:
    """Lengthen axes at both ends.

    Args:
        pad_width: One width, one (before, after), such a pair for each axis, or a dict of them by axis.
        mode: "constant", "edge", "wrap", "reflect" (about the last element) or "symmetric" (repeating it).
        constant_values: For "constant", in the same forms as `pad_width`. By default 0.

    Example:
        framed = T.pad(images, [(0, 0), (0, 0), (1, 1), (1, 1)], "reflect")
    """
    x = as_variable(array)
    if mode not in ("constant", *_SOURCES):
        raise ValueError(blame(f"pad has no mode {mode!r}", f"use one of {['constant', *_SOURCES]}"))
    if mode != "constant" and constant_values is not None:
        raise ValueError(blame(f"pad: the mode {mode!r} takes no constant_values", "leave one of them out"))
    given = enumerate([as_size(n) for n in pair] for pair in _pairs(pad_width, x, "pad_width"))
    widths = {axis: pair for axis, pair in given if not all(is_literal(n, 0) for n in pair)}
    cause, fix = "pad: a width is negative", "give widths of 0 or more, and slice to crop"
    every = [n for pair in widths.values() for n in pair]
    if any(isinstance(n, Constant) and n.data < 0 for n in every):
        raise ValueError(blame(cause, fix))
    x = require(x, [n >= 0 for n in every if not isinstance(n, Constant)], cause, fix)
    if mode != "constant":
        for axis, (before, after) in widths.items():
            places = iota(Dim(axis)(x) + before + after) - before
            x = Gather(axis)(x, _SOURCES[mode](places, MAXIMUM(Dim(axis)(x), 1)))
        return x
    values = _pairs(0 if constant_values is None else constant_values, x, "constant_values")
    if widths and not any(isinstance(value, Variable) or np.any(value) for pair in values for value in pair):
        return _with_zeros(x, widths)
    for axis, pair in widths.items():
        x = _between(x, axis, pair, [in_dtype(value, x.dtype) for value in values[axis]])
    return x
