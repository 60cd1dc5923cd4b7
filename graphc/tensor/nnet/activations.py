"""Activation functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...core import FLOATS, Variable, as_variable, blame
from ...core.ops.composite import LogSoftmax, Softmax
from ...core.ops.reduction import without
from ...core.ops.scalar import EXPM1, RELU, SELECT, SIGMOID, SOFTPLUS, like
from ...core.ops.views import Reshape, dims, dimshuffle, with_rank
from ...core.types import dtype_name, upcast
from ..arguments import as_axes, describe, is_literal
from ..elementwise import as_float, clip
from ..shapes import flatten

sigmoid, softplus = SIGMOID, SOFTPLUS
ultra_fast_sigmoid = sigmoid  # The exact one is vectorised, so an approximation would gain little.


def hard_sigmoid(x: Any) -> Variable:
    """Return 0.2 * x + 0.5, clipped to lie between 0 and 1."""
    x = as_float(x)
    return clip(x * like(x, 0.2) + 0.5, 0, 1)


def softsign(x: Any) -> Variable:
    """Return x / (1 + |x|)."""
    value = as_float(x)
    return value / (1 + abs(value))


def relu(x: Any, alpha: Any = 0) -> Any:
    """Return x where it is positive, and alpha * x elsewhere. The slope at 0 is the mean of the two.

    As in Theano, a NumPy array gives a NumPy array.
    """
    if isinstance(x, np.ndarray) and not isinstance(alpha, Variable):
        return np.maximum(x, 0.0) + (np.minimum(x, 0.0) * alpha if np.any(alpha) else 0)
    value, leak = as_float(x), as_variable(alpha)
    if is_literal(leak, 0):
        return RELU(value)
    return value * SELECT(value > 0, 1, SELECT(value < 0, leak, 0.5 * leak + 0.5))


def elu(x: Any, alpha: Any = 1) -> Variable:
    """Return x where it is positive, and alpha * (exp(x) - 1) elsewhere."""
    x = as_variable(x)
    return SELECT(x > 0, x, alpha * EXPM1(x))


def selu(x: Any) -> Variable:
    """Return `elu`, with the two constants that keep a mean of 0 and a variance of 1 from layer to layer."""
    dtype = upcast(as_variable(x).dtype, dtype_name(None))
    return elu(x, np.array(1.6732632423543772, dtype)) * np.array(1.0507009873554805, dtype)


def _normalised(op: Softmax, logits: Any, axis: Any) -> Variable:
    """Apply a primitive that works along the last axis, along the given axes."""
    x = as_variable(logits)
    if x.ndim == 0 or x.dtype not in FLOATS:
        cause = f"{op.name} needs floats with at least one axis, not {describe(x)}"
        raise ValueError(blame(cause, "cast it to a float dtype, or give a vector"))
    if axis is None:
        return op(with_rank(x, max(x.ndim, 2)))
    axes = as_axes(axis, x.ndim)
    order = [*without(range(x.ndim), axes), *axes]
    moved = dimshuffle(x, order if axes else [*order, "x"])
    if len(axes) > 1:
        result = Reshape(moved.broadcastable)(op(flatten(moved, x.ndim - len(axes) + 1)), *dims(moved))
    else:
        result = op(moved)
    return dimshuffle(result, [order.index(place) for place in range(x.ndim)])


def softmax(c: Any, axis: Any = None) -> Variable:
    """Return `exp(c)`, scaled to add up to 1 along one axis or several.

    With no `axis` that is the last one, and a vector gives a matrix of one row, as in Theano.
    """
    return _normalised(Softmax(), c, axis)


def softmax_with_bias(x: Any, b: Any) -> Variable:
    """Return `softmax(x + b)`."""
    return softmax(as_variable(x) + b)


def logsoftmax(c: Any, axis: Any = None) -> Variable:
    """Return `log(softmax(c, axis))`, finite even where the softmax rounds to 0."""
    return _normalised(LogSoftmax(), c, axis)


log_softmax = logsoftmax  # The name in SciPy, PyTorch and JAX.
