"""The gradients of a convolution as functions. The settings are those of the forward convolution."""

from __future__ import annotations

from typing import Any

from ...core import Variable
from .conv_classes import (
    AbstractConv2d_gradInputs,
    AbstractConv2d_gradWeights,
    AbstractConv3d_gradInputs,
    AbstractConv3d_gradWeights,
)


def conv2d_grad_wrt_inputs(
    output_grad: Any,
    filters: Any,
    input_shape: Any,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1),
    filter_flip: bool = True,
    filter_dilation: Any = (1, 1),
    num_groups: int = 1,
    unshared: bool = False,
) -> Variable:
    """Return the gradient of `conv2d` for its images, given the gradient for its output."""
    settings = (border_mode, subsample, filter_flip, filter_dilation, num_groups, unshared)
    gradient = AbstractConv2d_gradInputs(input_shape, filter_shape, *settings)
    return gradient(filters, output_grad, input_shape[-2:])


def conv2d_grad_wrt_weights(
    input: Any,
    output_grad: Any,
    filter_shape: Any,
    input_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1),
    filter_flip: bool = True,
    filter_dilation: Any = (1, 1),
    num_groups: int = 1,
    unshared: bool = False,
) -> Variable:
    """Return the gradient of `conv2d` for its filters, given the gradient for its output."""
    settings = (border_mode, subsample, filter_flip, filter_dilation, num_groups, unshared)
    gradient = AbstractConv2d_gradWeights(input_shape, filter_shape, *settings)
    return gradient(input, output_grad, filter_shape[-2:])


def conv3d_grad_wrt_inputs(
    output_grad: Any,
    filters: Any,
    input_shape: Any,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1, 1),
    filter_flip: bool = True,
    filter_dilation: Any = (1, 1, 1),
    num_groups: int = 1,
) -> Variable:
    """Return the gradient of `conv3d` for its images, given the gradient for its output."""
    settings = (border_mode, subsample, filter_flip, filter_dilation, num_groups)
    gradient = AbstractConv3d_gradInputs(input_shape, filter_shape, *settings)
    return gradient(filters, output_grad, input_shape[-3:])


def conv3d_grad_wrt_weights(
    input: Any,
    output_grad: Any,
    filter_shape: Any,
    input_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1, 1),
    filter_flip: bool = True,
    filter_dilation: Any = (1, 1, 1),
    num_groups: int = 1,
) -> Variable:
    """Return the gradient of `conv3d` for its filters, given the gradient for its output."""
    settings = (border_mode, subsample, filter_flip, filter_dilation, num_groups)
    gradient = AbstractConv3d_gradWeights(input_shape, filter_shape, *settings)
    return gradient(input, output_grad, filter_shape[-3:])


def conv2d_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    input_dilation: Any = (1, 1),
    filter_flip: bool = True,
    filter_dilation: Any = (1, 1),
    num_groups: int = 1,
    unshared: bool = False,
) -> Variable:
    """Return the gradient of a `conv2d` of images of `output_shape`, whose strides are `input_dilation`."""
    settings = (border_mode, input_dilation, filter_flip, filter_dilation, num_groups, unshared)
    return AbstractConv2d_gradInputs(output_shape, filter_shape, *settings)(filters, input, output_shape[2:])
