"""`conv3d` with time before the channels."""

from __future__ import annotations

from typing import Any

from ...core import Variable, as_variable, blame
from ...core.ops.scalar import MAXIMUM
from ...core.ops.views import dims
from ...core.ops.windows import Placing, pad
from ..arguments import describe
from . import abstract_conv

__all__ = ["conv3d"]


def conv3d(
    signals: Any,
    filters: Any,
    signals_shape: Any = None,
    filters_shape: Any = None,
    border_mode: Any = "valid",
) -> Variable:
    """Convolve (samples, time, channels, rows, columns) with filters alike.

    `border_mode` may differ by axis.
    """
    tensors = [as_variable(signals), as_variable(filters)]
    modes = [border_mode] * 3 if isinstance(border_mode, str) else list(border_mode)
    for x in tensors:
        if x.ndim != 5:
            raise TypeError(blame(f"conv3d cannot take {describe(x)}", "give it five axes"))
    if len(modes) != 3 or not all(mode in ("valid", "half", "full") for mode in modes):
        fix = "give 'valid', 'half' or 'full', or one of them for each of the three axes"
        raise ValueError(blame(f"border_mode is {border_mode!r}", fix))
    images, kernels = (x.swapaxes(1, 2) for x in tensors)
    places = []
    for mode, length, side in zip(modes, dims(images)[2:], dims(kernels)[2:], strict=True):
        margin: Any = {"valid": 0, "half": side // 2, "full": MAXIMUM(side - 1, 0)}[mode]
        places.append(Placing(margin, 1, length + 2 * margin))
    return abstract_conv.conv3d(pad(images, 2, places), kernels).swapaxes(1, 2)
