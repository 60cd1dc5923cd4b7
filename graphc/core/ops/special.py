"""Special functions: more rows of the scalar table, and those that only SciPy computes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...codegen.ir.expressions import Call, Const, Expr, in_order
from ...codegen.maths import definition
from ...errors import NullTypeGradError, ShapeError, report
from ..op import Grads
from ..types import TensorType
from ..variable import Apply, Variable, as_variable
from .elemwise import Elemwise
from .host import HostOp
from .reduction import sum_like
from .scalar import ARCTAN2, BY_NAME, EQ, EXP, LOG, SELECT, chain, like, smooth

_STEPS: dict[str, Callable[..., Any]] = {
    "fma": lambda a, b, c: a * b + c,
    "larger": lambda a, b: np.where(a > b, a, b),
}


def _by_formula(name: str) -> Callable[[np.ndarray], Any]:
    """Make a reference from the formula that kernels use, since NumPy lacks these.

    Tests compare it with SciPy.
    """

    def reference(x: np.ndarray) -> Any:
        formula = definition(name, "float64", ("float64",))
        assert formula
        values: dict[Expr, Any] = {}
        for step in in_order([formula.result]):
            if not isinstance(step, Call):
                values[step] = step.value if isinstance(step, Const) else np.asarray(x, "float64")
            elif step.op == "bitcast":
                values[step] = np.asarray(values[step.args[0]]).view(step.dtype)
            else:
                function = _STEPS.get(step.op) or BY_NAME[step.op].reference
                values[step] = function(*(values[operand] for operand in step.args))
        return values[formula.result]

    return reference


def _formula(name: str, slope: Callable[[Variable, Variable], Variable]) -> Elemwise:
    return smooth(name, _by_formula(name), slope)


def _gamma(x: float) -> float:
    try:
        return math.gamma(x)
    except (OverflowError, ValueError):
        return math.copysign(math.inf, x) if x > -1 else math.nan


def _gammaln(x: float) -> float:
    try:
        return math.lgamma(x)
    except (OverflowError, ValueError):
        return math.inf


def _over_x(out: Variable, x: Variable) -> Variable:
    """Return out / x for a Bessel function of order 1, whose slope at 0 is one half."""
    return SELECT(EQ(x, 0), 0.5, out / SELECT(EQ(x, 0), 1, x))


_HALF_ROOT_PI = math.sqrt(math.pi) / 2


def erfcx_series(x: Variable) -> Variable:
    """Give `sqrt(pi) * x * erfcx(x) - 1` by its asymptotic series, which is exact to rounding in the tail."""
    step = -0.5 / x / x
    total = step * 11
    for odd in (9, 7, 5, 3, 1):
        total = step * odd * (1 + total)
    return total


def _erfcx_slope(out: Variable, x: Variable) -> Variable:
    """Return the slope of `erfcx`. The two terms of the plain formula cancel in the tail."""
    scale, is_far = like(x, 1 / _HALF_ROOT_PI), x > (40 if x.dtype == "float64" else 6)
    return SELECT(is_far, scale * erfcx_series(x), 2 * x * out - scale)


ERFCX: Elemwise = _formula("erfcx", _erfcx_slope)
ERFINV: Elemwise = _formula("erfinv", lambda out, x: EXP(out * out) * like(x, _HALF_ROOT_PI))
ERFCINV: Elemwise = _formula("erfcinv", lambda out, x: EXP(out * out) * like(x, -_HALF_ROOT_PI))
GAMMA: Elemwise = smooth("gamma", np.vectorize(_gamma, otypes="d"), lambda out, x: out * PSI(x))
GAMMALN: Elemwise = smooth("gammaln", np.vectorize(_gammaln, otypes="d"), lambda out, x: PSI(x))
PSI: Elemwise = _formula("psi", lambda out, x: TRI_GAMMA(x))
TRI_GAMMA: Elemwise = _formula("tri_gamma", lambda out, x: SciPyFunction("zeta")(3, x) * -2)
J0: Elemwise = _formula("j0", lambda out, x: -J1(x))
J1: Elemwise = _formula("j1", lambda out, x: J0(x) - _over_x(out, x))
I0: Elemwise = _formula("i0", lambda out, x: I1(x))
I1: Elemwise = _formula("i1", lambda out, x: I0(x) - _over_x(out, x))


def _gamma_density(k: Variable, x: Variable) -> Variable:
    return EXP((k - 1) * LOG(SELECT(EQ(k, 1), 1, x)) - x - GAMMALN(k))


# From (function, order, x): the slope in x.
_SLOPES: dict[str, Callable[[Any, Variable, Variable], Variable]] = {
    "jv": lambda f, v, x: (f(v - 1, x) - f(v + 1, x)) / 2,
    "iv": lambda f, v, x: (f(v - 1, x) + f(v + 1, x)) / 2,
    "gammainc": lambda f, k, x: _gamma_density(k, x),
    "gammaincc": lambda f, k, x: -_gamma_density(k, x),
    "zeta": lambda f, s, x: -s * f(s + 1, x),
}


@dataclass(frozen=True)
class SciPyFunction(HostOp):
    """A function of `scipy.special`, of an order and an argument. These iterate until they converge."""

    function: str
    shapes_follow_data = False

    @property
    def name(self) -> str:
        return self.function

    def __call__(self, *inputs: Any) -> Variable:
        aligned = ARCTAN2(*inputs).owner  # Any function of two floats adds the casts and axes.
        assert aligned
        return self.make_node(*aligned.inputs).output

    def types(self, *inputs: Variable) -> list[TensorType]:
        return ARCTAN2.types(*inputs)

    def call(self, node: Apply, *values: np.ndarray) -> Sequence[Any]:
        try:
            import scipy.special
        except ImportError:
            raise ImportError("this function needs SciPy: run `pip install scipy`") from None
        patterns = zip(*(x.broadcastable for x in node.inputs), strict=True)
        for axis, spreads in enumerate(patterns):
            if not any(spreads) and values[0].shape[axis] != values[1].shape[axis]:
                raise ShapeError(f"shapes differ: {values[0].shape} and {values[1].shape}")
        result = getattr(scipy.special, self.function)(*(value.astype("float64") for value in values))
        return [np.asarray(result, node.output.dtype)]

    def derivative(self, node: Apply, grads: Grads, wanted: Sequence[bool]) -> Grads:
        if wanted[0]:
            cause = f"{self.name} has no gradient with respect to its order or its degrees of freedom"
            raise NullTypeGradError(report(node.site, cause, "wrap that operand in zero_grad"))
        order, x = node.inputs
        return [None, sum_like(chain(as_variable(grads[0]), _SLOPES[self.function](self, order, x)), x)]
