"""Activation functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...core import FLOATS, Variable, as_variable, blame
from ...core.ops.composite import LogSoftmax, Softmax
from ...core.ops.scalar import EXPM1, RELU, SELECT, SIGMOID, SOFTPLUS, like
from ...core.ops.views import with_rank
from ...core.types import dtype_name, upcast
from ..arguments import describe, is_literal
from ..elementwise import as_float, clip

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


def _as_rows(logits: Any, name: str) -> Variable:
    x = as_variable(logits)
    if x.ndim not in (1, 2) or x.dtype not in FLOATS:
        cause = f"{name} needs a vector or a matrix of floats, not {describe(x)}"
        raise ValueError(blame(cause, "cast it, or reshape it with x.reshape((-1, x.shape[-1]))"))
    return with_rank(x, 2)


def softmax(c: Any) -> Variable:
    """Return the softmax of each row. A vector gives a matrix of one row."""
    return Softmax()(_as_rows(c, "softmax"))


def softmax_with_bias(x: Any, b: Any) -> Variable:
    return softmax(as_variable(x) + b)


def logsoftmax(c: Any) -> Variable:
    """Return `log(softmax(c))`, finite even where the softmax rounds to 0."""
    return LogSoftmax()(_as_rows(c, "logsoftmax"))
