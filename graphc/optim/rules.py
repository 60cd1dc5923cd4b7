"""SGD, Adam and AdamW, with PyTorch's defaults and arithmetic."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np

from .. import tensor as T
from ..core import SharedVariable, Variable, as_variable, blame, refuse
from ..core.shared import shared
from ..core.types import dtype_name, upcast
from ..tensor.elementwise import in_dtype
from .gradients import Trained, trained

Updates: TypeAlias = dict[SharedVariable, Variable]


class _State:
    """The updates of one optimiser, and the shared variables that it makes for itself."""

    def __init__(self) -> None:
        self.updates: Updates = {}
        self._step: SharedVariable | None = None

    @property
    def step(self) -> Variable:
        """The number of earlier steps. It is kept only by an optimiser that reads it."""
        if self._step is None:
            self._step = shared(np.int64(0), "optimizer.step")
            self.updates[self._step] = self._step + 1
        return self._step

    def setting(self, name: str, value: Any, below: float = math.inf) -> Any:
        """Read a hyperparameter: a number, a symbolic scalar, or a function of the step that gives one."""
        if callable(value):
            value = value(T.cast(self.step, upcast("float32", dtype_name(None))))
        if isinstance(value, Variable):
            if value.ndim:
                refuse(
                    f"{name} is {value.ndim}-d", "give a number, a symbolic scalar or a function of the step"
                )
            return value
        if not isinstance(value, int | float | np.number) or not 0 <= value < below:
            fix = "give a number of 0 or more" + (f", and below {below}" if below < math.inf else "")
            raise ValueError(blame(f"{name} is {value!r}", fix))
        return float(value)

    @staticmethod
    def zeros(each: Trained, name: str) -> SharedVariable:
        x = each.variable
        values = np.zeros(x.cell.shape, each.gradient.dtype)
        return shared(values, f"optimizer.{each.name}.{name}", broadcastable=x.broadcastable)


def _is_zero(setting: Any) -> bool:
    return isinstance(setting, float) and setting == 0


def sgd(
    cost: Any,
    params: Any,
    learning_rate: Any = 1e-3,
    *,
    momentum: Any = 0.0,
    dampening: Any = 0.0,
    weight_decay: Any = 0.0,
    nesterov: bool = False,
    clip_norm: Any = None,
) -> Updates:
    """Return the updates of stochastic gradient descent. `adam` describes the arguments that they share.

    Args:
        momentum: The share of the last step's direction that is added to the gradient.
        dampening: The share of the gradient that is left out of that sum, after the first step.
        nesterov: Whether to look one step of momentum ahead.
    """
    state = _State()
    rate, decay = state.setting("learning_rate", learning_rate), state.setting("weight_decay", weight_decay)
    momentum, dampening = state.setting("momentum", momentum), state.setting("dampening", dampening)
    if nesterov and (_is_zero(momentum) or not _is_zero(dampening)):
        raise ValueError(blame("nesterov needs momentum, and no dampening", "give momentum=0.9"))
    for each in trained(cost, params, clip_norm):
        g, dtype = each.gradient, each.gradient.dtype
        x = T.cast(each.variable, dtype)
        if not _is_zero(decay):
            g = g + in_dtype(decay, dtype) * x
        if not _is_zero(momentum):
            velocity, kept = state.zeros(each, "momentum_buffer"), in_dtype(momentum, dtype)
            added = g if _is_zero(dampening) else g * T.switch(state.step, in_dtype(1 - dampening, dtype), 1)
            state.updates[velocity] = moved = kept * velocity + added
            g = g + kept * moved if nesterov else moved
        state.updates[each.variable] = T.cast(x - in_dtype(rate, dtype) * g, each.variable.dtype)
    return state.updates


def _bias_correction(beta: Any, steps: Variable) -> Variable:
    """Return 1 - beta ** steps, in a form that keeps float32's digits where beta is near 1."""
    if _is_zero(beta):
        return T.ones_like(steps)
    logarithm = T.log(beta) if isinstance(beta, Variable) else math.log(beta)
    return as_variable(-T.expm1(steps * in_dtype(logarithm, steps.dtype)))


def _adam(
    parameters: list[Trained], learning_rate: Any, betas: Any, eps: Any, weight_decay: Any, is_decoupled: bool
) -> Updates:
    state = _State()
    if not isinstance(betas, tuple | list) or len(betas) != 2:
        refuse(f"betas is {betas!r}", "give a pair, such as (0.9, 0.999)")
    rate, decay = state.setting("learning_rate", learning_rate), state.setting("weight_decay", weight_decay)
    beta1, beta2 = (state.setting(f"betas[{k}]", betas[k], below=1) for k in range(2))
    eps = state.setting("eps", eps)
    factors = {}
    for dtype in dict.fromkeys(each.gradient.dtype for each in parameters):
        steps = T.cast(state.step + 1, dtype)
        step_size = in_dtype(rate, dtype) / _bias_correction(beta1, steps)
        factors[dtype] = step_size, 1 / T.sqrt(_bias_correction(beta2, steps))
    for each in parameters:
        g, dtype = each.gradient, each.gradient.dtype
        x, (step_size, unbias) = T.cast(each.variable, dtype), factors[dtype]
        if is_decoupled and not _is_zero(decay):
            x = x * (1 - in_dtype(rate, dtype) * in_dtype(decay, dtype))
        elif not _is_zero(decay):
            g = g + in_dtype(decay, dtype) * x
        mean, square = state.zeros(each, "exp_avg"), state.zeros(each, "exp_avg_sq")
        state.updates[mean] = m = mean + (g - mean) * in_dtype(1 - beta1, dtype)
        state.updates[square] = v = square * in_dtype(beta2, dtype) + g * g * in_dtype(1 - beta2, dtype)
        moved = x - step_size * (m / (T.sqrt(v) * unbias + in_dtype(eps, dtype)))
        state.updates[each.variable] = T.cast(moved, each.variable.dtype)
    return state.updates


def adam(
    cost: Any,
    params: Any,
    learning_rate: Any = 1e-3,
    *,
    betas: Any = (0.9, 0.999),
    eps: Any = 1e-8,
    weight_decay: Any = 0.0,
    clip_norm: Any = None,
) -> Updates:
    """Return the updates of Adam, as a dict from shared variables to their next values.

    Args:
        cost: A symbolic scalar; or its gradients, in the lists or dicts that `params` has.
        params: A module, a shared variable, or nested lists and dicts of those. One that the cost does not
            depend on is left as it is.
        learning_rate: A number, a symbolic scalar, or a function that is given the number of earlier steps
            as a symbolic float and returns one. So may the other hyperparameters be.
        betas: How much of the running means of the gradient and of its square each step keeps.
        eps: Added to the denominator.
        weight_decay: This multiple of each parameter is added to its gradient.
        clip_norm: If given, gradients first go through `clip_by_global_norm`.

    Example:
        >>> train = graphc.function([x, y], loss, updates=graphc.optim.adam(loss, model.parameters()))
    """
    return _adam(trained(cost, params, clip_norm), learning_rate, betas, eps, weight_decay, False)


def adamw(
    cost: Any,
    params: Any,
    learning_rate: Any = 1e-3,
    *,
    betas: Any = (0.9, 0.999),
    eps: Any = 1e-8,
    weight_decay: Any = 0.01,
    clip_norm: Any = None,
) -> Updates:
    """Return the updates of AdamW, which multiplies each parameter by 1 - learning_rate * weight_decay.

    The other arguments are those of `adam`.
    """
    return _adam(trained(cost, params, clip_norm), learning_rate, betas, eps, weight_decay, True)
