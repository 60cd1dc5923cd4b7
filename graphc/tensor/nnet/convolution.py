"""The convolutions that `nnet` has beside those of `abstract_conv`."""

from __future__ import annotations

from typing import Any

from ...core import Variable
from .conv_classes import AbstractConv1d, AbstractConv2d


def conv1d(
    input: Any,
    filters: Any,
    input_shape: Any = None,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1,),
    filter_flip: bool = True,
    filter_dilation: Any = (1,),
    num_groups: int = 1,
) -> Variable:
    """Convolve as `conv2d` does, along one axis."""
    settings = (border_mode, subsample, filter_flip, filter_dilation, num_groups)
    return AbstractConv1d(input_shape, filter_shape, *settings)(input, filters)


def conv2d(
    input: Any,
    filters: Any,
    input_shape: Any = None,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1),
    filter_flip: bool = True,
    image_shape: Any = None,
    filter_dilation: Any = (1, 1),
    num_groups: int = 1,
    unshared: bool = False,
) -> Variable:
    """Convolves (samples, channels, rows, columns) with (outputs, channels / num_groups, rows, columns).

    Args:
        border_mode: The zeros around an image: "valid" for none, "half" for half a filter, "full" for a
            filter less one, a number, or for each axis a number or a (before, after) pair.
        subsample: The strides.
        filter_flip: False gives the cross-correlation that most other libraries call a convolution.
        image_shape: The older name of `input_shape`.
        unshared: Each output pixel has its own filters, on two more axes after the first.
    """
    settings = (border_mode, subsample, filter_flip, filter_dilation, num_groups, unshared)
    hint = image_shape if input_shape is None else input_shape
    return AbstractConv2d(hint, filter_shape, *settings)(input, filters)
