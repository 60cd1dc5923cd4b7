"""Convolution and pooling, on (batch, channels, ...)."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, ClassVar

from .. import tensor as T
from ..core import Variable, blame
from ..core.values import require_choice
from ..tensor.arguments import as_integers
from ..tensor.signal.pool import pool_2d
from . import randomness
from .arguments import as_count, as_input
from .module import Module


class _Convolution(Module):
    _axes: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        rank = len(self._axes)
        self.in_channels = as_count(in_channels, "in_channels")
        self.out_channels = as_count(out_channels, "out_channels")
        self.kernel_size = as_integers(kernel_size, rank, 1, "kernel_size")
        self.stride = as_integers(stride, rank, 1, "stride")
        self.dilation = as_integers(dilation, rank, 1, "dilation")
        self.groups = as_count(groups, "groups")
        if in_channels % groups or out_channels % groups:
            cause = f"{in_channels} and {out_channels} channels cannot be cut into {groups} groups"
            raise ValueError(blame(cause, "give a number of groups that divides both"))
        self._margins = self._read_padding(padding)
        shape = (out_channels, in_channels // groups, *self.kernel_size)
        bound = math.prod(shape[1:]) ** -0.5
        self.weight = randomness.uniform(shape, bound, dtype)
        self.bias = randomness.uniform(shape[:1], bound, dtype) if bias else None

    def _read_padding(self, padding: Any) -> tuple[tuple[int, int], ...]:
        if isinstance(padding, str):
            require_choice("padding", padding, "valid", "same")
        if padding != "same":
            sizes = as_integers(0 if padding == "valid" else padding, len(self._axes), 0, "padding")
            return tuple((size, size) for size in sizes)
        if max(self.stride) > 1:
            raise ValueError(blame("padding='same' cannot be combined with a stride", "give it as a number"))
        totals = (step * (taps - 1) for step, taps in zip(self.dilation, self.kernel_size, strict=True))
        return tuple((total // 2, total - total // 2) for total in totals)

    def forward(self, x: Any) -> Variable:
        convolve: Callable[..., Variable] = T.nnet.conv1d if len(self._axes) == 1 else T.nnet.conv2d
        y = convolve(
            as_input(x, self, "batch", "channels", *self._axes),
            self.weight,
            border_mode=self._margins,
            subsample=self.stride,
            filter_flip=False,
            filter_dilation=self.dilation,
            num_groups=self.groups,
        )
        return y if self.bias is None else y + T.shape_padright(self.bias, len(self._axes))


class Conv1d(_Convolution):
    """Cross-correlates (batch, channels, length) with `weight`, as `Conv2d` does images."""

    _axes = ("length",)


class Conv2d(_Convolution):
    """Cross-correlates (batch, channels, height, width) with `weight`, and adds `bias`.

    `weight` is (out_channels, in_channels / groups, *kernel_size). Sizes are one integer or one for each
    axis, and `padding` may also be "valid" or "same".
    """

    _axes = ("height", "width")


class _Pool(Module):
    _mode: ClassVar[str]

    def __init__(self, kernel_size: Any, stride: Any = None, padding: Any = 0) -> None:
        self.kernel_size = as_integers(kernel_size, 2, 1, "kernel_size")
        self.stride = self.kernel_size if stride is None else as_integers(stride, 2, 1, "stride")
        self.padding = as_integers(padding, 2, 0, "padding")

    def forward(self, x: Any) -> Variable:
        images = as_input(x, self, "...", "height", "width")
        return pool_2d(images, self.kernel_size, True, self.stride, self.padding, self._mode)


class MaxPool2d(_Pool):
    """Takes the maximum of each window of the last two axes. The stride is by default the window's size."""

    _mode = "max"


class AvgPool2d(_Pool):
    """Takes the mean of each window of the last two axes, in which padding counts as zeros."""

    _mode = "average_inc_pad"
