"""Images as rows of patches, and back."""

from __future__ import annotations

from typing import Any

from ...core import Variable, as_variable, blame
from ...core.ops.scalar import EQ, MAXIMUM
from ...core.ops.views import dims, dimshuffle, iota, reshape
from ...core.ops.windows import Placing, Sliding, overlap_add, pad, windows
from ..arguments import as_sizes, describe, product, require
from ..indexing import take

__all__ = ["images2neibs", "neibs2images"]

_MODES = ("valid", "ignore_borders", "half", "full", "wrap_centered")


def _slide(
    length: Variable, side: Variable, step: Variable, mode: str
) -> tuple[Sliding[Any], list[Variable]]:
    """Return the patches along an axis that has its border already, and the conditions for them."""
    conditions, step = [side > 0, step > 0], MAXIMUM(step, 1)
    if mode in ("valid", "half", "full"):
        conditions += [length >= side, EQ((length - side) % step, 0)]
    return Sliding(MAXIMUM((length - side) // step + 1, 0), side, step, 1), conditions


def _fitted(x: Variable, conditions: list[Variable], function: str) -> Variable:
    fix = "give positive patches and steps that end at the image's edge, or mode='ignore_borders'"
    return require(x, conditions, f"{function}: the patches do not fit", fix)


def images2neibs(ten4: Any, neib_shape: Any, neib_step: Any = None, mode: str = "valid") -> Variable:
    """Return a row for each patch of each channel of (samples, channels, rows, columns), in that order.

    Args:
        neib_step: From one patch to the next. By default `neib_shape`.
        mode: "valid" needs the patches to end at the edge, and "ignore_borders" does not. "half" and "full"
            first add zeros as `conv2d` does. "wrap_centered" centres odd patches on pixels, and wraps round.
    """
    x, sides = as_variable(ten4), as_sizes(neib_shape, 2)
    if mode not in _MODES:
        raise ValueError(blame(f"images2neibs has no mode {mode!r}", f"use one of {', '.join(_MODES)}"))
    if x.ndim != 4:
        raise TypeError(blame(f"images2neibs cannot cut {describe(x)}", "give it four axes"))
    steps, slides = sides if neib_step is None else as_sizes(neib_step, 2), []
    for axis, side, step in zip((2, 3), sides, steps, strict=True):
        length = dims(x)[axis]
        if mode == "wrap_centered":
            x = require(x, [side % 2], "images2neibs: an even patch has no centre", "give odd lengths")
            x = take(x, iota(length + side - 1) - side // 2, axis, "wrap")
        elif mode in ("half", "full"):
            margin = MAXIMUM(side // 2 if mode == "half" else side - 1, 0)
            x = pad(x, axis, [Placing(margin, 1, length + 2 * margin)])
        slide, conditions = _slide(dims(x)[axis], side, step, mode)
        x = _fitted(x, conditions, "images2neibs")
        slides.append(slide)
    patches = dimshuffle(windows(x, 2, slides), [0, 1, 2, 4, 3, 5])
    return reshape(patches, [product(dims(patches)[:4]), product(sides)])


def neibs2images(neibs: Any, neib_shape: Any, original_shape: Any, mode: str = "valid") -> Variable:
    """Undoes `images2neibs` with its default step. With "ignore_borders", the borders become 0."""
    if mode not in _MODES[:2]:
        raise NotImplementedError(
            blame(f"neibs2images has no mode {mode!r}", "use 'valid' or 'ignore_borders'")
        )
    rows, sides, shape = as_variable(neibs), as_sizes(neib_shape, 2), as_sizes(original_shape, 4)
    slides = []
    for length, side in zip(shape[2:], sides, strict=True):
        slide, conditions = _slide(length, side, side, mode)
        rows = _fitted(rows, [*conditions, length >= 0], "neibs2images")
        slides.append(slide)
    patches = reshape(rows, [*shape[:2], *(slide.positions for slide in slides), *sides])
    return overlap_add(dimshuffle(patches, [0, 1, 2, 4, 3, 5]), 2, slides, shape[2:])
