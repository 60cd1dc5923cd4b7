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
from ..sites import blame
from ..types import FLOATS, TensorType, float_for
from ..variable import Apply, Constant, Variable, as_variable
from .elemwise import Elemwise, cast
from .host import HostOp
from .reduction import reduce, sum_like
from .scalar import (
    BY_NAME,
    EQ,
    ERF,
    EXP,
    FLOOR,
    LOG,
    MAXIMUM,
    POW,
    SELECT,
    SIGN,
    chain,
    floating,
    like,
    smooth,
)
from .views import with_rank

_STEPS: dict[str, Callable[..., Any]] = {
    "fma": lambda a, b, c: a * b + c,
    "larger": lambda a, b: np.where(a > b, a, b),
    "smaller": lambda a, b: np.where(a < b, a, b),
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


def _erfcx_series(x: Variable) -> Variable:
    """Give `sqrt(pi) * x * erfcx(x) - 1` by its asymptotic series, which is exact to rounding in the tail."""
    step = -0.5 / x / x
    total = step * 11
    for odd in (9, 7, 5, 3, 1):
        total = step * odd * (1 + total)
    return total


def _erfcx_slope(out: Variable, x: Variable) -> Variable:
    """Return the slope of `erfcx`. The two terms of the plain formula cancel in the tail."""
    scale, is_far = like(x, 1 / _HALF_ROOT_PI), x > (40 if x.dtype == "float64" else 6)
    return SELECT(is_far, scale * _erfcx_series(x), 2 * x * out - scale)


ERFCX: Elemwise = _formula("erfcx", _erfcx_slope)
ERFINV: Elemwise = _formula("erfinv", lambda out, x: EXP(out * out) * like(x, _HALF_ROOT_PI))
ERFCINV: Elemwise = _formula("erfcinv", lambda out, x: EXP(out * out) * like(x, -_HALF_ROOT_PI))
GAMMA: Elemwise = smooth("gamma", np.vectorize(_gamma, otypes="d"), lambda out, x: out * PSI(x))
GAMMALN: Elemwise = smooth("gammaln", np.vectorize(_gammaln, otypes="d"), lambda out, x: PSI(x))
PSI: Elemwise = _formula("psi", lambda out, x: TRI_GAMMA(x))
TRI_GAMMA: Elemwise = _formula("tri_gamma", lambda out, x: polygamma(2, x))
J0: Elemwise = _formula("j0", lambda out, x: -J1(x))
J1: Elemwise = _formula("j1", lambda out, x: J0(x) - _over_x(out, x))
I0: Elemwise = _formula("i0", lambda out, x: I1(x))
I1: Elemwise = _formula("i1", lambda out, x: I0(x) - _over_x(out, x))


_BERNOULLI = [1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510]
_ZETA_TERMS = 12


def _zeta(s: Variable, x: Variable) -> Variable:
    """Return Hurwitz's zeta function of a positive x, by the Euler-Maclaurin formula."""
    first = reduce("sum", POW(x[..., None] + np.arange(float(_ZETA_TERMS)), -s[..., None]), [x.ndim])
    far = x + _ZETA_TERMS
    rest, term = 1 / (s - 1) + 0.5 / far, s / (far * far)
    for k, number in enumerate(_BERNOULLI, 1):
        rest += term * np.float64(number / math.factorial(2 * k))
        term *= (s + (2 * k - 1)) * (s + 2 * k) / (far * far)
    return first + POW(far, 1 - s) * rest


def polygamma(n: Any, x: Any) -> Variable:
    """Return the derivative of `psi` of the whole order n."""
    n, x = as_variable(n), as_variable(x)
    if n.dtype in FLOATS:
        raise TypeError(blame(f"polygamma: the order is {n.dtype}", "give an integer"))
    x, rank = cast(x, float_for(x.dtype)), max(n.ndim, x.ndim)
    if isinstance(n, Constant) and n.data.size == 1 and n.data.item() in (0, 1):
        return with_rank(TRI_GAMMA(x) if n.data.item() else PSI(x), rank)
    s, wide = with_rank(MAXIMUM(cast(n, "float64"), 1) + 1, rank), with_rank(cast(x, "float64"), rank)
    sign, part = 1 - 2 * (s % 2), SELECT(wide < 0, wide - FLOOR(wide), 0.5)
    # For a negative x the terms are those of its fraction, and the first few of the mirrored fraction.
    total = _zeta(s, SELECT(wide < 0, 1 - wide, wide))
    total = SELECT(wide < 0, _zeta(s, part) + sign * (_zeta(s, 1 - part) - total), total)
    higher = cast(sign * GAMMA(s) * total, x.dtype)
    return SELECT(n > 0, higher, SELECT(EQ(n, 0), PSI(x), like(x, math.nan)))


def _log_power(x: Variable, exponent: Variable) -> Variable:
    return exponent * LOG(SELECT(EQ(exponent, 0), 1, x))


def _gamma_density(k: Variable, x: Variable) -> Variable:
    return EXP(_log_power(x, k - 1) - x - GAMMALN(k))


def _beta_density(a: Variable, b: Variable, x: Variable) -> Variable:
    return EXP(_log_power(x, a - 1) + _log_power(1 - x, b - 1) + GAMMALN(a + b) - GAMMALN(a) - GAMMALN(b))


def _owens_t_across(f: Any, h: Variable, a: Variable) -> Variable:
    return EXP(-h * h / 2) * ERF(a * h * like(h, math.sqrt(0.5))) * like(h, -1 / math.sqrt(8 * math.pi))


# For each function, the slopes in its last operands, from the function and all its operands.
_SLOPES: dict[str, list[Callable[..., Variable]]] = {
    "jv": [lambda f, v, x: (f(v - 1, x) - f(v + 1, x)) / 2],
    "iv": [lambda f, v, x: (f(v - 1, x) + f(v + 1, x)) / 2],
    "ive": [lambda f, v, x: (f(v - 1, x) + f(v + 1, x)) / 2 - SIGN(x) * f(v, x)],
    "kv": [lambda f, v, x: -(f(v - 1, x) + f(v + 1, x)) / 2],
    "kve": [lambda f, v, x: f(v, x) - (f(v - 1, x) + f(v + 1, x)) / 2],
    "gammainc": [lambda f, k, x: _gamma_density(k, x)],
    "gammaincc": [lambda f, k, x: -_gamma_density(k, x)],
    "gammaincinv": [lambda f, k, p: 1 / _gamma_density(k, f(k, p))],
    "gammainccinv": [lambda f, k, p: -1 / _gamma_density(k, f(k, p))],
    "betainc": [lambda f, a, b, x: _beta_density(a, b, x)],
    "betaincinv": [lambda f, a, b, p: 1 / _beta_density(a, b, f(a, b, p))],
    "hyp2f1": [lambda f, a, b, c, z: a * b / c * f(a + 1, b + 1, c + 1, z)],
    "owens_t": [
        _owens_t_across,
        lambda f, h, a: EXP(-h * h * (1 + a * a) / 2) / ((1 + a * a) * like(h, 2 * math.pi)),
    ],
    "zeta": [lambda f, s, x: -s * f(s + 1, x)],
}


@dataclass(frozen=True)
class SciPyFunction(HostOp):
    """An elementwise function of `scipy.special`. Most iterate until they converge.

    On a CPU it is no host callback, since kernels call SciPy's own C function.
    """

    function: str
    shapes_follow_data = False

    @property
    def name(self) -> str:
        return self.function

    def __call__(self, *inputs: Any) -> Variable:
        if self.function in _SLOPES and len(inputs) != (
            arity := _SLOPES[self.function][0].__code__.co_argcount - 1
        ):
            raise TypeError(blame(f"{self.name} was given {len(inputs)} operands", f"give it {arity}"))
        aligned = self._elementwise(len(inputs))(*inputs).owner  # It adds the casts and axes.
        assert aligned
        return self.make_node(*aligned.inputs).output

    def _elementwise(self, arity: int) -> Elemwise:
        return Elemwise(self.function, arity, floating, self.evaluate)

    def types(self, *inputs: Variable) -> list[TensorType]:
        return self._elementwise(len(inputs)).types(*inputs)

    def evaluate(self, *values: np.ndarray) -> Any:
        try:
            import scipy.special
        except ImportError:
            raise ImportError("this function needs SciPy: run `pip install scipy`") from None
        return getattr(scipy.special, self.function)(*(value.astype("float64") for value in values))

    def call(self, node: Apply, *values: np.ndarray) -> Sequence[Any]:
        for axis in range(node.output.ndim):
            shapes = [v.shape for x, v in zip(node.inputs, values, strict=True) if not x.broadcastable[axis]]
            if len({shape[axis] for shape in shapes}) > 1:
                raise ShapeError(f"shapes differ: {' and '.join(map(str, shapes))}")
        return [np.asarray(self.evaluate(*values), node.output.dtype)]

    def derivative(self, node: Apply, grads: Grads, wanted: Sequence[bool]) -> Grads:
        slopes, g = _SLOPES.get(self.function, []), as_variable(grads[0])
        fixed = len(node.inputs) - len(slopes)
        if any(wanted[:fixed]):
            cause = f"{self.name} has no gradient with respect to its order or its shape parameters"
            raise NullTypeGradError(report(node.site, cause, "wrap that operand in zero_grad"))
        pairs = zip(slopes, node.inputs[fixed:], strict=True)
        return [*[None] * fixed, *(sum_like(chain(g, slope(self, *node.inputs)), x) for slope, x in pairs)]
