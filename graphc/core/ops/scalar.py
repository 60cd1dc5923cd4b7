"""The table of scalar operations: for each its dtypes, its NumPy reference and its derivative.

A gradient of zero is a strong zero: it stays zero whatever slope it meets. So the NaN of an element that
was indexed away, overwritten or not chosen reaches no gradient.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..op import Grads
from ..sites import blame
from ..types import FLOATS, dtype_name, float_for, upcast
from ..variable import Apply, Constant, Variable
from ..walk import under
from .elemwise import Cast, Elemwise, Signature
from .views import DimShuffle, Rebroadcast

BY_NAME: dict[str, Elemwise] = {}


def common(*dtypes: str) -> list[str]:
    return [upcast(*dtypes)] * (len(dtypes) + 1)


def signed(*dtypes: str) -> list[str]:
    if upcast(*dtypes) == "bool":
        raise TypeError(blame("booleans cannot be negated or subtracted", "use ~ or ^, or cast them"))
    return common(*dtypes)


def numeric(*dtypes: str) -> list[str]:
    return common(*("int8" if dtype == "bool" else dtype for dtype in dtypes))


def floating(*dtypes: str) -> list[str]:
    return [float_for(*dtypes)] * (len(dtypes) + 1)


def quotient(*dtypes: str) -> list[str]:
    return common(*dtypes) if set(dtypes) & set(FLOATS) else [dtype_name(None)] * 3


def predicate(*dtypes: str) -> list[str]:
    return [*common(*dtypes)[1:], "bool"]


def bitwise(*dtypes: str) -> list[str]:
    if upcast(*dtypes) in FLOATS:
        cause = f"bitwise operations need integers or booleans, not {' and '.join(dtypes)}"
        raise TypeError(blame(cause, "put each comparison in parentheses, as in (x > 0) & (y > 0)"))
    return common(*dtypes)


def choice(condition: str, *dtypes: str) -> list[str]:
    return ["bool", *common(*dtypes)]


def like(x: Variable, number: float) -> np.ndarray:
    """Return a number that neither widens `x` nor loses digits to `floatX`."""
    return np.array(number, x.dtype)


def row(
    name: str,
    arity: int,
    signature: Signature,
    reference: Callable[..., Any],
    terms: Callable[..., Grads] | None = None,
    expansion: Callable[..., Variable] | None = None,
) -> Elemwise:
    BY_NAME[name] = Elemwise(name, arity, signature, reference, terms, expansion)
    return BY_NAME[name]


def smooth(
    name: str, reference: Callable[..., Any], slope: Callable[[Variable, Variable], Variable]
) -> Elemwise:
    """Add a row for a function of one float, with its slope from (result, operand)."""
    return row(name, 1, floating, reference, lambda g, out, x: [chain(g, slope(out, x))])


def is_finite(x: Variable) -> bool:
    """Say whether x is sure to hold neither NaN nor an infinity, as constants and integers are."""
    match x := under(x, DimShuffle, Rebroadcast):
        case Constant():
            return bool(np.isfinite(x.data).all())
        case Variable(Apply(Cast(), [source])) if x.dtype != "float16" and source.dtype not in FLOATS:
            return True
    return x.dtype not in FLOATS


def chain(g: Variable, slope: Variable) -> Variable:
    """Multiply a gradient by a slope. Where the gradient is zero, so is the result."""
    return g * slope if is_finite(slope) else STRONG_MUL(g, slope)


def _whole(reference: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x: reference(x) if x.dtype.kind == "f" else x


def _round_away(x: np.ndarray) -> Any:
    whole = np.trunc(x)
    return np.where(abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _power(x: np.ndarray, y: np.ndarray) -> Any:
    if x.dtype.kind == "f":
        # Dense operands, or NumPy takes x ** 0.5 as a square root, which differs at -inf.
        dense = [np.array(v).ravel() for v in np.broadcast_arrays(x, y)]
        return np.power(*dense).reshape(np.broadcast(x, y).shape)
    return np.where(
        y < 0, np.where((x == 1) | (x == -1), np.power(x, y & 1), 0), np.power(x, np.maximum(y, 0))
    )


def _power_terms(g: Variable, out: Variable, x: Variable, y: Variable) -> Grads:
    # x ** 0 is flat even at x = 0, and 0 ** y is flat in y: the plain formulas give 0 * inf there.
    return [chain(g, chain(y, POW(x, y - 1))), chain(g, out * LOG(SELECT(EQ(x, 0), 1, x)))]


def _quotient_terms(g: Variable, out: Variable, x: Variable, y: Variable) -> Grads:
    share = STRONG_DIV(g, y)
    return [share, -chain(share, out)]


def _angle_terms(g: Variable, out: Variable, y: Variable, x: Variable) -> Grads:
    unit = MAXIMUM(ABS(x), ABS(y))  # So that the squares neither overflow nor vanish.
    across, up = x / unit, y / unit
    square = (across * across + up * up) * unit
    slopes = [SELECT(ISINF(unit), 0, side / square) for side in (across, up)]
    return [chain(g, slopes[0]), -chain(g, slopes[1])]


def _arcsinh_slope(out: Variable, x: Variable) -> Variable:
    unit = MAXIMUM(1, ABS(x))  # So that the square does not overflow.
    small = SELECT(ABS(x) > 1, 1 / unit, x)
    return 1 / (unit * SQRT(1 + small * small))


def _relu(x: Variable, factor: Variable) -> Variable:
    """Scale by the rectifier's slope, through a selection, since -inf * 0 is NaN."""
    return SELECT(x < 0, 0, factor * SELECT(x > 0, like(x, 1), like(x, 0.5)))


def _routed(first: Variable, g: Variable) -> Grads:
    return [SELECT(first, g, 0), SELECT(first, 0, g)]


def _sigmoid(x: np.ndarray) -> Any:
    small = np.exp(-abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


ADD: Elemwise = row("add", 2, common, np.add, lambda g, out, x, y: [g, g])
SUB: Elemwise = row("sub", 2, signed, np.subtract, lambda g, out, x, y: [g, -g])
MUL: Elemwise = row("mul", 2, common, np.multiply, lambda g, out, x, y: [chain(g, y), chain(g, x)])
DIV: Elemwise = row("div", 2, quotient, np.divide, _quotient_terms)
NEG: Elemwise = row("neg", 1, signed, np.negative, lambda g, out, x: [-g])
ABS: Elemwise = row("abs", 1, common, np.abs, lambda g, out, x: [chain(g, SIGN(x))])
SIGN: Elemwise = row("sign", 1, numeric, np.sign)
FLOORDIV: Elemwise = row("floordiv", 2, numeric, np.floor_divide)
MOD: Elemwise = row("mod", 2, numeric, np.mod, lambda g, out, x, y: [g, -chain(g, FLOORDIV(x, y))])
POW: Elemwise = row("pow", 2, numeric, _power, _power_terms)
MAXIMUM: Elemwise = row("maximum", 2, common, np.maximum, lambda g, out, x, y: _routed(GE(x, y), g))
MINIMUM: Elemwise = row("minimum", 2, common, np.minimum, lambda g, out, x, y: _routed(LE(x, y), g))
SELECT: Elemwise = row("select", 3, choice, np.where, lambda g, out, test, x, y: [None, *_routed(test, g)])

STRONG_MUL: Elemwise = row(
    "strong_mul",
    2,
    common,
    lambda x, y: np.where(x == 0, x, x * y),
    lambda g, out, x, y: [chain(g, y), chain(x, g)],
    lambda x, y: SELECT(EQ(x, 0), 0, x * y),
)
STRONG_DIV: Elemwise = row(
    "strong_div",
    2,
    quotient,
    lambda x, y: np.where(x == 0, x, x / y),
    lambda g, out, x, y: [STRONG_DIV(g, y), -chain(out, STRONG_DIV(g, y))],
    lambda x, y: x / y if isinstance(y, Constant) and (abs(y.data) > 0).all() else SELECT(EQ(x, 0), 0, x / y),
)
# A product whose zeros are masks: behind one, even an infinite gradient stops.
MASKING_MUL: Elemwise = row(
    "masking_mul",
    2,
    common,
    np.multiply,
    lambda g, out, x, y: [chain(SELECT(ISINF(g) & EQ(k, 0), 0, g), k) for k in (y, x)],
    lambda x, y: x * y,
)
RELU: Elemwise = row(
    "relu",
    1,
    floating,
    lambda x: np.where(x < 0, 0, x),
    lambda g, out, x: [_relu(x, g)],
    lambda x: _relu(x, x),
)

EQ: Elemwise = row("eq", 2, predicate, np.equal)
NE: Elemwise = row("ne", 2, predicate, np.not_equal)
LT: Elemwise = row("lt", 2, predicate, np.less)
LE: Elemwise = row("le", 2, predicate, np.less_equal)
GT: Elemwise = row("gt", 2, predicate, np.greater)
GE: Elemwise = row("ge", 2, predicate, np.greater_equal)
ISNAN: Elemwise = row("isnan", 1, predicate, np.isnan)
ISINF: Elemwise = row("isinf", 1, predicate, np.isinf)

AND: Elemwise = row("and", 2, bitwise, np.bitwise_and)
OR: Elemwise = row("or", 2, bitwise, np.bitwise_or)
XOR: Elemwise = row("xor", 2, bitwise, np.bitwise_xor)
INVERT: Elemwise = row("invert", 1, bitwise, np.invert)

FLOOR: Elemwise = row("floor", 1, floating, np.floor)
CEIL: Elemwise = row("ceil", 1, floating, np.ceil)
TRUNC: Elemwise = row("trunc", 1, floating, np.trunc)
RINT: Elemwise = row("rint", 1, common, _whole(np.rint))
ROUND_AWAY: Elemwise = row("round_away", 1, common, _whole(_round_away))

SQRT: Elemwise = row("sqrt", 1, floating, np.sqrt, lambda g, out, x: [STRONG_DIV(g, 2 * out)])
# Its slope reads only its result, so holding that constant holds all of it.
RSQRT: Elemwise = row(
    "rsqrt",
    1,
    floating,
    lambda x: 1 / np.sqrt(x),
    lambda g, out, x: [chain(chain(g, out), out * out * like(x, -0.5))],
    lambda x: 1 / SQRT(x),
)
EXP: Elemwise = smooth("exp", np.exp, lambda out, x: out)
EXP2: Elemwise = smooth("exp2", np.exp2, lambda out, x: out * like(x, math.log(2)))
EXPM1: Elemwise = smooth("expm1", np.expm1, lambda out, x: EXP(x))
LOG: Elemwise = row("log", 1, floating, np.log, lambda g, out, x: [STRONG_DIV(g, x)])
LOG2: Elemwise = smooth("log2", np.log2, lambda out, x: like(x, 1 / math.log(2)) / x)
LOG10: Elemwise = smooth("log10", np.log10, lambda out, x: like(x, 1 / math.log(10)) / x)
LOG1P: Elemwise = row("log1p", 1, floating, np.log1p, lambda g, out, x: [STRONG_DIV(g, 1 + x)])
SIN: Elemwise = smooth("sin", np.sin, lambda out, x: COS(x))
COS: Elemwise = smooth("cos", np.cos, lambda out, x: -SIN(x))
TAN: Elemwise = smooth("tan", np.tan, lambda out, x: 1 + out * out)
ARCSIN: Elemwise = smooth("arcsin", np.arcsin, lambda out, x: 1 / SQRT((1 - x) * (1 + x)))
ARCCOS: Elemwise = smooth("arccos", np.arccos, lambda out, x: -1 / SQRT((1 - x) * (1 + x)))
ARCTAN: Elemwise = smooth("arctan", np.arctan, lambda out, x: 1 / (1 + x * x))
ARCTAN2: Elemwise = row("arctan2", 2, floating, np.arctan2, _angle_terms)
SINH: Elemwise = smooth("sinh", np.sinh, lambda out, x: COSH(x))
COSH: Elemwise = smooth("cosh", np.cosh, lambda out, x: SINH(x))
TANH: Elemwise = smooth("tanh", np.tanh, lambda out, x: 1 - out * out)
ARCSINH: Elemwise = smooth("arcsinh", np.arcsinh, _arcsinh_slope)
ARCCOSH: Elemwise = smooth("arccosh", np.arccosh, lambda out, x: 1 / (SQRT(x - 1) * SQRT(x + 1)))
ARCTANH: Elemwise = smooth("arctanh", np.arctanh, lambda out, x: 1 / ((1 - x) * (1 + x)))
ERF: Elemwise = smooth(
    "erf", np.vectorize(math.erf, otypes="d"), lambda out, x: like(x, 2 / math.sqrt(math.pi)) * EXP(-x * x)
)
ERFC: Elemwise = smooth(
    "erfc", np.vectorize(math.erfc, otypes="d"), lambda out, x: like(x, -2 / math.sqrt(math.pi)) * EXP(-x * x)
)
SIGMOID: Elemwise = smooth("sigmoid", _sigmoid, lambda out, x: out * SIGMOID(-x))  # 1 - out would cancel.
SOFTPLUS: Elemwise = smooth("softplus", lambda x: np.logaddexp(0, x), lambda out, x: SIGMOID(x))
