"""Convolutions of images (sample, channel, *space) with filters (output channel, channel, *offsets).

Static shapes such as `input_shape` are only hints: every kernel is compiled for the sizes that it meets.
"""

from __future__ import annotations

from typing import Any

from ...core import Variable, as_variable, blame
from ..arguments import as_int, describe, with_length
from .conv_classes import (
    AbstractConv1d,
    AbstractConv2d,
    AbstractConv2d_gradInputs,
    AbstractConv2d_gradWeights,
    AbstractConv3d,
    AbstractConv3d_gradInputs,
    AbstractConv3d_gradWeights,
)
from .conv_gradients import (
    conv2d_grad_wrt_inputs,
    conv2d_grad_wrt_weights,
    conv3d_grad_wrt_inputs,
    conv3d_grad_wrt_weights,
)
from .conv_shapes import (
    assert_conv_shape,
    assert_shape,
    border_mode_to_pad,
    check_conv_gradinputs_shape,
    get_conv_gradinputs_shape,
    get_conv_gradinputs_shape_1axis,
    get_conv_gradweights_shape,
    get_conv_gradweights_shape_1axis,
    get_conv_output_shape,
    get_conv_shape_1axis,
)
from .upsampling import bilinear_kernel_1D, bilinear_kernel_2D, bilinear_upsampling, frac_bilinear_upsampling

__all__ = [
    "conv2d", "conv3d", "causal_conv1d", "separable_conv2d", "separable_conv3d", "AbstractConv2d",
    "AbstractConv3d", "AbstractConv2d_gradInputs", "AbstractConv3d_gradInputs", "AbstractConv2d_gradWeights",
    "AbstractConv3d_gradWeights", "conv2d_grad_wrt_inputs", "conv2d_grad_wrt_weights",
    "conv3d_grad_wrt_inputs", "conv3d_grad_wrt_weights", "check_conv_gradinputs_shape",
    "get_conv_output_shape", "get_conv_shape_1axis", "get_conv_gradinputs_shape",
    "get_conv_gradinputs_shape_1axis", "get_conv_gradweights_shape", "get_conv_gradweights_shape_1axis",
    "bilinear_kernel_1D", "bilinear_kernel_2D", "bilinear_upsampling", "frac_bilinear_upsampling",
    "assert_conv_shape", "assert_shape", "border_mode_to_pad",
]  # fmt: skip


def conv2d(
    input: Any,
    filters: Any,
    input_shape: Any = None,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1),
    filter_flip: bool = True,
    filter_dilation: Any = (1, 1),
    num_groups: int = 1,
    unshared: bool = False,
) -> Variable:
    """Convolve as `nnet.conv2d` does, but without `image_shape`, so that the later arguments come one place
    sooner.
    """
    settings = (border_mode, subsample, filter_flip, filter_dilation, num_groups, unshared)
    return AbstractConv2d(input_shape, filter_shape, *settings)(input, filters)


def conv3d(
    input: Any,
    filters: Any,
    input_shape: Any = None,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1, 1),
    filter_flip: bool = True,
    filter_dilation: Any = (1, 1, 1),
    num_groups: int = 1,
) -> Variable:
    """Convolve as `nnet.conv2d` does, along three axes."""
    settings = (border_mode, subsample, filter_flip, filter_dilation, num_groups)
    return AbstractConv3d(input_shape, filter_shape, *settings)(input, filters)


def causal_conv1d(
    input: Any,
    filters: Any,
    filter_shape: Any,
    input_shape: Any = None,
    subsample: int = 1,
    filter_flip: bool = True,
    filter_dilation: int = 1,
    num_groups: int = 1,
    unshared: bool = False,
) -> Variable:
    """Apply a `conv1d` whose zeros all come first, so that no output sees a later input."""
    weights, length = as_variable(filters), as_int(filter_shape[-1], "the length of the filters")
    if weights.ndim != 3:
        raise ValueError(blame(f"the filters are {describe(weights)}", "give (outputs, channels, length)"))
    settings = ([((length - 1) * filter_dilation, 0)], subsample, filter_flip, filter_dilation, num_groups)
    return AbstractConv1d(input_shape, filter_shape, *settings, unshared)(
        input, with_length(weights, 2, length)
    )


def separable_conv2d(
    input: Any,
    depthwise_filters: Any,
    pointwise_filters: Any,
    num_channels: int,
    input_shape: Any = None,
    depthwise_filter_shape: Any = None,
    pointwise_filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1),
    filter_flip: bool = True,
    filter_dilation: Any = (1, 1),
) -> Variable:
    """Convolves each channel alone, with the settings given, and then mixes the channels."""
    settings = (border_mode, subsample, filter_flip, filter_dilation, num_channels)
    apart = AbstractConv2d(input_shape, depthwise_filter_shape, *settings)(input, depthwise_filters)
    return conv2d(apart, pointwise_filters, None, pointwise_filter_shape, filter_flip=filter_flip)


def separable_conv3d(
    input: Any,
    depthwise_filters: Any,
    pointwise_filters: Any,
    num_channels: int,
    input_shape: Any = None,
    depthwise_filter_shape: Any = None,
    pointwise_filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1, 1),
    filter_flip: bool = True,
    filter_dilation: Any = (1, 1, 1),
) -> Variable:
    """Convolve as `separable_conv2d` does, along three axes."""
    settings = (border_mode, subsample, filter_flip, filter_dilation, num_channels)
    apart = AbstractConv3d(input_shape, depthwise_filter_shape, *settings)(input, depthwise_filters)
    return conv3d(apart, pointwise_filters, None, pointwise_filter_shape, filter_flip=filter_flip)
