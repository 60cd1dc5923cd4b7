"""Checking a symbolic gradient against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..compile import function
from ..core import TensorType, Variable, blame
from ..core.public import Public
from .interface import grad

_STEPS = {"float16": 1e-1, "float32": 3e-3, "float64": 1e-6}
_TOLERANCES = {"float16": 5e-2, "float32": 1e-2, "float64": 1e-4}


class GradientError(Exception, metaclass=Public):
    """A symbolic gradient disagrees with finite differences."""


def _float_arrays(points: Sequence[Any]) -> list[np.ndarray]:
    arrays = [np.array(point) for point in points]
    for position, array in enumerate(arrays):
        if array.dtype.name not in _STEPS:
            cause = f"point {position} is {array.dtype}, which has no finite differences"
            raise TypeError(blame(cause, "give floats, and close over the other inputs"))
    return arrays


class numeric_grad(metaclass=Public):
    """`gf` is the gradient of the scalar function `f` at `pt`, an array or a list, by central differences."""

    def __init__(
        self, f: Callable[..., Any], pt: Any, eps: float | None = None, out_type: Any = None
    ) -> None:
        is_list = isinstance(pt, list | tuple)
        points = _float_arrays(pt if is_list else [pt])
        step = eps or max(_STEPS[point.dtype.name] for point in points)
        self._slopes = [np.zeros(point.shape, out_type or "float64") for point in points]
        for point, slopes in zip(points, self._slopes, strict=True):
            for index in np.ndindex(point.shape):
                middle, samples = point[index], []
                for offset in (step, -step):
                    point[index] = middle + offset
                    samples.append((float(point[index]), float(f(*points))))
                point[index] = middle
                (right, high), (left, low) = samples
                slopes[index] = (high - low) / (right - left) if right != left else np.nan
        self.gf = self._slopes if is_list else self._slopes[0]

    @staticmethod
    def abs_rel_err(a: Any, b: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return how far apart two arrays are, and that over the sum of their sizes."""
        distance = np.asarray(abs(a - b))
        return distance, np.asarray(distance / np.maximum(abs(a) + abs(b), 1e-8))

    def abs_rel_errors(self, g_pt: Sequence[Any]) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return `abs_rel_err` of each of these gradients and its estimate."""
        for position, (g, slopes) in enumerate(zip(g_pt, self._slopes, strict=True)):
            if g.shape != slopes.shape:
                cause = f"the gradient for input {position} is {g.shape}, but the input is {slopes.shape}"
                raise ValueError(blame(cause, "give a gradient the shape of its input"))
        return list(map(self.abs_rel_err, g_pt, self._slopes))

    def max_err(self, g_pt: Sequence[Any], abs_tol: float, rel_tol: float) -> tuple[int, int, float, float]:
        """Give the input and the flat position that most exceed both tolerances, and the two errors there."""
        worst, found = -1.0, (0, 0, 0.0, 0.0)
        for position, (absolute, relative) in enumerate(self.abs_rel_errors(g_pt)):
            with np.errstate(all="ignore"):
                excess = np.where(absolute == 0, 0, np.minimum(absolute / abs_tol, relative / rel_tol))
            excess = np.where(np.isnan(excess), np.inf, excess)
            if excess.size and excess.max() > worst:
                worst, at = excess.max(), int(excess.argmax())
                found = (position, at, float(absolute.flat[at]), float(relative.flat[at]))
        return found


def verify_grad(
    fun: Callable[..., Any],
    pt: Sequence[Any],
    n_tests: int = 2,
    rng: Any = None,
    eps: float | None = None,
    out_type: Any = None,
    abs_tol: float | None = None,
    rel_tol: float | None = None,
    mode: Any = None,
    cast_to_output_type: bool = False,
    no_debug_ref: bool = True,
) -> None:
    """Raises `GradientError` unless the gradient of `fun` agrees with finite differences.

    Args:
        fun: An operation, or a function from variables to one variable.
        pt: A float array for each input.
        n_tests: How many random weightings of the output's elements are tried.
        rng: The NumPy generator of those weights. By default, one with a fixed seed.
        eps, abs_tol, rel_tol: The step, and the errors that must both be exceeded. By default, by dtype.
        cast_to_output_type: Give the weights the output's dtype, and not float64.
    """
    if not isinstance(pt, list | tuple):
        raise TypeError(blame("verify_grad: pt is not a list", "give one array for each input"))
    points, rng = _float_arrays(pt), rng or np.random.default_rng(0)
    tolerance = max(_TOLERANCES[point.dtype.name] for point in points)
    abs_tol, rel_tol = (tolerance if given is None else given for given in (abs_tol, rel_tol))
    inputs = [TensorType(p.dtype, [n == 1 for n in p.shape])(f"input {k}") for k, p in enumerate(points)]
    output = fun(*inputs)
    if not isinstance(output, Variable):
        cause = f"verify_grad: the function gives a {type(output).__name__}"
        raise TypeError(blame(cause, "return one variable, and check each output in turn"))
    weights = TensorType(output.dtype if cast_to_output_type else "float64", output.broadcastable)()
    slopes = grad((output * weights).sum(), inputs, disconnected_inputs="ignore")
    forward = function(inputs, output, mode=mode, on_unused_input="ignore")
    backward = function([weights, *inputs], slopes, mode=mode, on_unused_input="ignore")

    def weighted_by(values: np.ndarray) -> Callable[..., Any]:
        return lambda *arrays: np.sum(forward(*arrays) * values, dtype="float64")

    for _ in range(n_tests):
        values = np.asarray(rng.uniform(0.5, 1.5, forward(*points).shape), weights.dtype)
        symbolic, numeric = (
            backward(values, *points),
            numeric_grad(weighted_by(values), points, eps, out_type),
        )
        position, at, absolute, relative = numeric.max_err(symbolic, abs_tol, rel_tol)
        if not (absolute <= abs_tol or relative <= rel_tol):
            cause = f"the gradient for element {at} of input {position} is {symbolic[position].flat[at]:g}, "
            cause += f"but finite differences give {numeric.gf[position].flat[at]:g}"
            fix = "correct the gradient, or check at a smooth point and in float64"
            raise GradientError(blame(cause, fix))


vars(verify_grad)["E_grad"] = GradientError  # Theano's name for it.
