"""Layer, RMS and batch normalisation."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from .. import tensor as T
from ..core import Variable
from ..core.ops.scalar import like
from ..core.ops.views import dims
from ..core.shared import shared
from ..tensor.arguments import as_integers, is_several, require
from ..tensor.nnet.bn import batch_normalization_test, batch_normalization_train
from ..tensor.reductions import widened
from . import randomness
from .arguments import as_chance, as_count, as_input
from .module import Module


class _LastAxesNorm(Module):
    def __init__(self, shape: Any, eps: float | None, has_weight: bool, dtype: Any) -> None:
        count = len(shape) if is_several(shape) else 1
        self.normalized_shape, self.eps = as_integers(shape, count, 1, "normalized_shape"), eps
        self.weight = randomness.filled(self.normalized_shape, 1, dtype) if has_weight else None

    def _normalised(self, value: Any, centres: bool) -> Variable:
        shape, name = self.normalized_shape, type(self).__name__
        x = as_input(value, self, "...", *map(str, shape))
        axes = list(range(x.ndim - len(shape), x.ndim))
        fits = [T.eq(dims(x)[axis], size) for axis, size in zip(axes, shape, strict=True)]
        fix = f"give {name} the sizes of its input's last axes"
        wide = widened(require(x, fits, f"{name} is made for last axes of {shape}", fix))
        if centres:
            wide = wide - wide.mean(axes, keepdims=True)
        eps = like(wide, float(np.finfo(x.dtype).eps) if self.eps is None else self.eps)
        y = T.cast(wide * (1 / T.sqrt((wide * wide).mean(axes, keepdims=True) + eps)), x.dtype)
        return y if self.weight is None else y * self.weight


class LayerNorm(_LastAxesNorm):
    """Gives the last axes a mean of 0 and a variance of 1, then multiplies by `weight` and adds `bias`."""

    def __init__(
        self,
        normalized_shape: Any,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        super().__init__(normalized_shape, eps, elementwise_affine, dtype)
        self.bias = (
            randomness.filled(self.normalized_shape, 0, dtype) if elementwise_affine and bias else None
        )

    def forward(self, x: Any) -> Variable:
        y = self._normalised(x, centres=True)
        return y if self.bias is None else y + self.bias


class RMSNorm(_LastAxesNorm):
    """Divides the last axes by their root mean square, and multiplies by `weight`.

    `eps` is by default the machine epsilon of the input's dtype.
    """

    def __init__(
        self,
        normalized_shape: Any,
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        super().__init__(normalized_shape, eps, elementwise_affine, dtype)

    def forward(self, x: Any) -> Variable:
        return self._normalised(x, centres=False)


class BatchNorm(Module):
    """Normalises each channel of (batch, channels, ...), then multiplies by `weight` and adds `bias`.

    The training form uses the batch's own statistics, and each call of a function that computes it moves
    `running_mean` and `running_var` towards them. The inference form uses those, and changes nothing.
    """

    buffers = ("running_mean", "running_var", "num_batches_tracked")

    def __init__(
        self, num_features: int, eps: float = 1e-5, momentum: float = 0.1, *, dtype: Any = None
    ) -> None:
        self.num_features = as_count(num_features, "num_features")
        self.eps, self.momentum = eps, as_chance(momentum, "momentum")
        self.weight, self.bias, self.running_mean, self.running_var = (
            randomness.filled([num_features], value, dtype) for value in (1, 0, 0, 1)
        )
        self.num_batches_tracked = shared(np.int64(0))

    def forward(self, x: Any) -> Variable:
        x = as_input(x, self, "batch", "channels", "...")
        if not self.training:
            statistics = self.running_mean, self.running_var
            return batch_normalization_test(x, self.weight, self.bias, *statistics, "spatial", self.eps)
        # The default updates go on aliases, so that only the functions which read this graph make them.
        mean, variance, count = (copy.copy(getattr(self, name)) for name in BatchNorm.buffers)
        y, _, _, *moved = batch_normalization_train(
            x, self.weight, self.bias, "spatial", self.eps, self.momentum, mean, variance
        )
        for alias, value in zip((mean, variance, count), (*moved, count + 1), strict=True):
            vars(alias).update(default_update=T.cast(value, alias.dtype))
        # A check of sizes costs nothing at a call, and is what makes the graph read the aliases.
        fits = [T.eq(dims(x)[1], dims(alias)[0]) for alias in (mean, variance)] + dims(count[None])
        cause = f"BatchNorm is made for {self.num_features} channels on axis 1"
        return require(y, fits, cause, "give BatchNorm the number of its input's channels")


BatchNorm1d = BatchNorm2d = BatchNorm
