"""Batch normalisation.

`axes` are those that the statistics run over: "per-activation" for the first, "spatial" for all but the
second, or a tuple. Parameters and statistics either lack those axes, or all have them with length 1.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ...core import Variable, as_variable, blame
from ...core.ops.elemwise import cast
from ...core.ops.reduction import restore_axes, without
from ...core.ops.scalar import ADD, MAXIMUM, RSQRT, SELECT
from ...core.ops.views import Dim, dimshuffle, rebroadcast
from ...core.types import upcast
from ..arguments import as_axes, describe, product
from ..elementwise import as_float, in_dtype
from ..reductions import widened
from ..shapes import addbroadcast

__all__ = ["batch_normalization", "batch_normalization_train", "batch_normalization_test"]


def _averaged_axes(axes: Any, ndim: int) -> list[int]:
    if isinstance(axes, str) and axes in ("per-activation", "spatial"):
        return as_axes([0, *range(2, ndim)] if axes == "spatial" else 0, ndim)
    if not isinstance(axes, list | tuple | np.ndarray) or len(axes) == 0:
        raise ValueError(blame(f"axes is {axes!r}", "give 'per-activation', 'spatial' or a tuple of axes"))
    return sorted(as_axes(axes, ndim))


def _aligned(x: Variable, axes: list[int], **parameters: Any) -> tuple[str, list[Variable]]:
    """Give the results' dtype, then `x` and the parameters in a working one, each with the axes of `x`."""
    given = {name: as_variable(value) for name, value in parameters.items()}
    has_all_axes = given["gamma"].ndim == x.ndim
    for name, value in given.items():
        if value.ndim != (x.ndim if has_all_axes else x.ndim - len(axes)):
            cause = f"{name} has {value.ndim} axes, to normalise {describe(x)} over the axes {tuple(axes)}"
            fix = f"give all of {', '.join(given)} {x.ndim - len(axes)} axes, or all {x.ndim}"
            raise ValueError(blame(cause, fix))
    dtype = upcast(x.dtype, *(value.dtype for value in given.values()))
    spread = [addbroadcast(v, *axes) if has_all_axes else restore_axes(v, axes) for v in given.values()]
    return dtype, [widened(cast(value, dtype)) for value in (x, *spread)]


def _inverse_deviation(variance: Variable, epsilon: Any) -> Variable:
    if not isinstance(epsilon, Variable) and epsilon < 0:
        raise ValueError(blame(f"epsilon is {epsilon}", "give a small positive number, such as 1e-4"))
    return RSQRT(variance + in_dtype(epsilon, variance.dtype))


def batch_normalization(
    inputs: Any, gamma: Any, beta: Any, mean: Any, std: Any, mode: str = "low_mem"
) -> Variable:
    """Return (inputs - mean) * gamma / std + beta. Both modes, "low_mem" and "high_mem", compile alike."""
    if mode not in ("low_mem", "high_mem"):
        raise ValueError(blame(f"batch_normalization has no mode {mode!r}", "use 'low_mem' or 'high_mem'"))
    return ADD((as_variable(inputs) - mean) * (as_variable(gamma) / std), beta)


def batch_normalization_train(
    inputs: Any,
    gamma: Any,
    beta: Any,
    axes: Any = "per-activation",
    epsilon: Any = 1e-4,
    running_average_factor: Any = 0.1,
    running_mean: Any = None,
    running_var: Any = None,
) -> tuple[Variable, ...]:
    """Normalises by the batch's own statistics.

    Returns:
        The output, the mean, and 1 / sqrt(variance + epsilon). If running statistics are given, their
        next values follow. The running variance moves towards the unbiased estimate. One sample gives
        none, and leaves it as it is. An empty batch leaves the running mean too.
    """
    if (running_mean is None) != (running_var is None):
        raise ValueError(blame("only one of running_mean and running_var is given", "give both, or neither"))
    running = {} if running_mean is None else {"running_mean": running_mean, "running_var": running_var}
    x = as_float(inputs)
    over = _averaged_axes(axes, x.ndim)
    dtype, (x, scale, shift, *averages) = _aligned(x, over, gamma=gamma, beta=beta, **running)
    mean = x.mean(over, keepdims=True)
    centred = x - mean
    variance = (centred * centred).mean(over, keepdims=True)
    inverse = _inverse_deviation(variance, epsilon)
    statistics = [mean, inverse]
    if averages:
        count = cast(product(Dim(axis)(x) for axis in over), x.dtype)
        rate, unbiased = in_dtype(running_average_factor, x.dtype), variance * (count / MAXIMUM(count - 1, 1))
        for old, new, least in zip(averages, (mean, unbiased), (1, 2), strict=True):
            moved = SELECT(count >= least, old * (1 - rate) + new * rate, old)
            statistics.append(rebroadcast(moved, old.broadcastable))
    if as_variable(gamma).ndim != x.ndim:
        statistics = [dimshuffle(value, without(range(x.ndim), over)) for value in statistics]
    return tuple(cast(value, dtype) for value in (centred * (scale * inverse) + shift, *statistics))


def batch_normalization_test(
    inputs: Any,
    gamma: Any,
    beta: Any,
    mean: Any,
    var: Any,
    axes: Any = "per-activation",
    epsilon: Any = 1e-4,
) -> Variable:
    """Normalises by the statistics that are given."""
    x = as_float(inputs)
    dtype, (x, scale, shift, centre, variance) = _aligned(
        x, _averaged_axes(axes, x.ndim), gamma=gamma, beta=beta, mean=mean, var=var
    )
    return cast((x - centre) * (scale * _inverse_deviation(variance, epsilon)) + shift, dtype)
