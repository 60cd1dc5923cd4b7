"""Enlarging images by linear interpolation along each axis."""

from __future__ import annotations

import math
from typing import Any

from ...core import Variable, blame
from ...core.ops.elemwise import cast
from ...core.ops.views import Dim, dimshuffle, iota, rebroadcast
from ...core.types import dtype_name
from ..arguments import as_integers, as_size, describe
from ..elementwise import as_float, clip
from ..indexing import take
from ..products import outer


def bilinear_kernel_1D(ratio: Any, normalize: bool = True) -> Variable:
    """Return 1, 2, ..., `ratio`, ..., 2, 1. If normalised, its peak is 1."""
    peak = as_size(ratio)
    tent = cast(peak - abs(iota(2 * peak - 1) + 1 - peak), dtype_name(None))
    return tent / cast(peak, tent.dtype) if normalize else tent


def bilinear_kernel_2D(ratio: Any, normalize: bool = True) -> Variable:
    """Return the outer product of two 1-d kernels. `ratio` may be a pair, for rows and for columns."""
    down, across = ratio if isinstance(ratio, tuple | list) else (ratio, ratio)
    return outer(bilinear_kernel_1D(down, normalize), bilinear_kernel_1D(across, normalize))


def _stretched(x: Variable, axis: int, ratio: Any, stride: int) -> Variable:
    """Return every `stride`th pixel of an axis that is `ratio` times as long.

    Past the ends, the ends repeat.
    """
    length = Dim(axis)(x)
    pixels = iota((length * ratio + (stride - 1)) // stride) * stride
    places = clip(pixels - (ratio - 1) // 2, 0, (length - 1) * ratio)  # In steps of 1 / ratio.
    below, above = take(x, places // ratio, axis), take(x, (places + ratio - 1) // ratio, axis)
    share = cast(places % ratio, x.dtype) / cast(ratio, x.dtype)
    share = dimshuffle(share, [0 if other == axis else "x" for other in range(x.ndim)])
    return below * (1 - share) + above * share


def _fractions(frac_ratio: Any) -> list[tuple[Any, int]]:
    is_two = isinstance(frac_ratio, tuple | list) and isinstance(frac_ratio[0], tuple | list)
    pairs = [as_integers(pair, 2, 1, "frac_ratio") for pair in (frac_ratio if is_two else [frac_ratio] * 2)]
    return [(above // math.gcd(above, below), below // math.gcd(above, below)) for above, below in pairs]


def bilinear_upsampling(
    input: Any,
    ratio: Any = None,
    frac_ratio: Any = None,
    batch_size: Any = None,
    num_input_channels: Any = None,
    use_1D_kernel: bool = True,
) -> Variable:
    """Enlarges (samples, channels, rows, columns). The last three arguments are hints, and change nothing.

    Args:
        ratio: A whole number. Pixel i lands on pixel `i * ratio + (ratio - 1) // 2`.
        frac_ratio: Instead, (numerator, denominator), or such a pair for rows and one for columns.
    """
    x = as_float(input)
    if (ratio is None) == (frac_ratio is None):
        raise ValueError(blame("bilinear_upsampling needs either ratio or frac_ratio", "give one of them"))
    if x.ndim != 4:
        raise TypeError(blame(f"cannot upsample {describe(x)}", "give (samples, channels, rows, columns)"))
    if ratio is not None and not isinstance(ratio, Variable):
        [ratio] = as_integers(ratio, 1, 1, "ratio")
    pattern = [*x.broadcastable[:2], False, False]
    fractions = _fractions(frac_ratio) if ratio is None else [(ratio, 1)] * 2
    for axis, (numerator, denominator) in zip((2, 3), fractions, strict=True):
        x = _stretched(x, axis, as_size(numerator), denominator)
    return rebroadcast(x, pattern)


def frac_bilinear_upsampling(input: Any, frac_ratio: Any) -> Variable:
    """Enlarge images by a fraction, as `bilinear_upsampling` does with `frac_ratio`."""
    return bilinear_upsampling(input, frac_ratio=frac_ratio)
