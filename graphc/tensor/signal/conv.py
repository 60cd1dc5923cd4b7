"""Convolution of images that have no channels."""

from __future__ import annotations

from typing import Any

from ...core import Variable, as_variable, blame
from ...core.ops.views import dimshuffle
from ..arguments import describe
from ..nnet import conv as with_channels

__all__ = ["conv2d"]


def conv2d(
    input: Any,
    filters: Any,
    image_shape: Any = None,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1),
    **kargs: Any,
) -> Variable:
    """Convolve each image with each filter.

    Both are a matrix, or a stack that gives the result a leading axis.
    """
    tensors = [as_variable(input), as_variable(filters)]
    for x in tensors:
        if x.ndim not in (2, 3):
            cause = f"signal.conv.conv2d needs a matrix or a stack of them, not {describe(x)}"
            raise TypeError(blame(cause, "for images with channels, use T.nnet.conv2d"))
    images, kernels = (dimshuffle(x, [0, "x", 1, 2] if x.ndim == 3 else ["x", "x", 0, 1]) for x in tensors)
    result = with_channels.conv2d(images, kernels, None, None, border_mode, subsample, **kargs)
    return dimshuffle(result, [*(axis for axis, x in enumerate(tensors) if x.ndim == 3), 2, 3])
