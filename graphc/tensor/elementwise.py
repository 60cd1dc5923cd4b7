"""Elementwise maths: Theano's names for the rows of the scalar table, and functions built from them."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ..core import FLOATS, Constant, Variable, as_variable, blame
from ..core.ops import scalar
from ..core.ops.elemwise import Elemwise, cast
from ..core.ops.markers import Identity
from ..core.ops.reduction import reduce
from ..core.ops.views import filled_like
from ..core.types import INTEGERS, SIGNED, float_for, upcast
from .arguments import as_int, ensure

__all__ = [
    "cast", "add", "sub", "mul", "true_div", "int_div", "floor_div", "mod", "pow", "power", "neg", "abs_",
    "sgn", "sqr", "square", "inv", "maximum", "minimum", "largest", "smallest", "clip", "switch",
    "eq", "neq", "lt", "le", "gt", "ge", "isnan", "isinf", "isclose", "allclose", "and_", "or_", "xor",
    "invert", "bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not", "floor", "ceil", "trunc", "round",
    "iround", "sqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "arcsin",
    "arccos", "arctan", "arctan2", "sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh", "erf", "erfc",
    "deg2rad", "rad2deg", "ceil_intdiv", "divmod", "round_half_to_even", "round_half_away_from_zero", "real",
    "imag", "conj", "angle", "logaddexp", "hypot", "copysign", "signbit", "isfinite", "nan_to_num",
    "logical_and", "logical_or", "logical_xor", "logical_not", "left_shift", "right_shift",
]  # fmt: skip

sub, true_div, mod, neg = scalar.SUB, scalar.DIV, scalar.MOD, scalar.NEG
int_div = floor_div = scalar.FLOORDIV
abs_, sgn, maximum, minimum = scalar.ABS, scalar.SIGN, scalar.MAXIMUM, scalar.MINIMUM
switch = scalar.SELECT
eq, neq, lt, le, gt, ge = scalar.EQ, scalar.NE, scalar.LT, scalar.LE, scalar.GT, scalar.GE
isnan, isinf = scalar.ISNAN, scalar.ISINF
and_ = bitwise_and = scalar.AND
or_ = bitwise_or = scalar.OR
xor = bitwise_xor = scalar.XOR
invert = bitwise_not = scalar.INVERT
floor, ceil, trunc = scalar.FLOOR, scalar.CEIL, scalar.TRUNC
sqrt, exp, exp2, expm1 = scalar.SQRT, scalar.EXP, scalar.EXP2, scalar.EXPM1
log, log2, log10, log1p = scalar.LOG, scalar.LOG2, scalar.LOG10, scalar.LOG1P
sin, cos, tan = scalar.SIN, scalar.COS, scalar.TAN
arcsin, arccos, arctan, arctan2 = scalar.ARCSIN, scalar.ARCCOS, scalar.ARCTAN, scalar.ARCTAN2
sinh, cosh, tanh = scalar.SINH, scalar.COSH, scalar.TANH
arcsinh, arccosh, arctanh = scalar.ARCSINH, scalar.ARCCOSH, scalar.ARCTANH
erf, erfc = scalar.ERF, scalar.ERFC
round_half_to_even, round_half_away_from_zero = scalar.RINT, scalar.ROUND_AWAY


def as_float(x: Any) -> Variable:
    """Cast to the narrowest floating-point dtype that holds it."""
    x = as_variable(x)
    return cast(x, float_for(x.dtype))


def in_dtype(value: Any, dtype: str) -> Variable:
    """Cast, but let a Python number keep all its digits, whatever `floatX` is."""
    return cast(np.array(value, dtype) if isinstance(value, float) else value, dtype)


def _fold(op: Elemwise, operands: tuple[Any, ...]) -> Variable:
    if not operands:
        raise TypeError(blame(f"{op.name} was given no operands", "give it at least one"))
    variables = [as_variable(operand) for operand in operands]
    dtype = upcast(*(x.dtype for x in variables))  # First, so that no partial result overflows.
    return functools.reduce(op, [cast(x, dtype) for x in variables])


def add(*terms: Any) -> Variable:
    """Return the sum of any number of tensors, element by element."""
    return _fold(scalar.ADD, terms)


def mul(*factors: Any) -> Variable:
    """Return the product of any number of tensors, element by element."""
    return _fold(scalar.MUL, factors)


def largest(*args: Any) -> Variable:
    """Return the greatest of any number of tensors, element by element."""
    return _fold(maximum, args)


def smallest(*args: Any) -> Variable:
    """Return the least of any number of tensors, element by element."""
    return _fold(minimum, args)


def pow(a: Any, b: Any) -> Variable:
    """Return a ** b.

    Between integers, a call fails where that is a fraction, which would be truncated to 0.
    """
    result = scalar.POW(a, b)
    assert result.owner
    base, exponent = result.owner.inputs
    if result.dtype not in SIGNED or (isinstance(exponent, Constant) and (exponent.data >= 0).all()):
        return result
    cause, fix = (
        "the integer {0} is raised to the negative power {1}",
        "make the base a float, as in 10.0 ** -n",
    )
    return ensure(result, (exponent >= 0) | eq(abs(base), 1), [base, exponent], cause, fix)


power = pow


def sqr(a: Any) -> Variable:
    """Return `a * a`."""
    x = as_variable(a)
    return x * x


square = sqr


def inv(a: Any) -> Variable:
    """Return 1 / a."""
    return 1 / as_float(a)


def ceil_intdiv(a: Any, b: Any) -> Variable:
    """Return a / b, rounded up."""
    return int_div(a, b) + neq(mod(a, b), 0)


def divmod(x: Any, y: Any) -> tuple[Variable, Variable]:
    """Return `x // y` and `x % y`."""
    return int_div(x, y), mod(x, y)


def real(z: Any) -> Variable:
    """Return the tensor itself, since no dtype is complex."""
    return as_variable(z)


def conj(z: Any) -> Variable:
    """Return the same values, since no dtype is complex."""
    return Identity()(z)


def imag(z: Any) -> Variable:
    """Return zeros of the same shape, since no dtype is complex."""
    return filled_like(as_variable(z), 0)


def angle(z: Any) -> Variable:
    """Return pi where a number is negative, and 0 elsewhere, in float64."""
    return arctan2(0, cast(z, "float64"))


def clip(x: Any, min: Any = None, max: Any = None, *, a_min: Any = None, a_max: Any = None) -> Variable:
    """Limit x to a range, where None is no limit. At either bound the gradient goes to `x`.

    `a_min` and `a_max` are NumPy's older names for the bounds.
    """
    if (a_min is not None and min is not None) or (a_max is not None and max is not None):
        raise TypeError(blame("clip was given a bound twice", "give each bound once"))
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    above = as_variable(x) if low is None else maximum(x, low)
    return above if high is None else minimum(above, high)


def round(a: Any, mode: str | int | None = None, *, decimals: int = 0) -> Variable:
    """Round to the nearest whole number, or to `decimals` places, which may stand in place of `mode`.

    `mode` is "half_to_even", the default, or "half_away_from_zero".
    """
    if isinstance(mode, int | np.integer):
        return round(a, decimals=int(mode))
    if mode not in (None, "half_to_even", "half_away_from_zero"):
        raise ValueError(blame(f"round has no mode {mode!r}", "use 'half_to_even' or 'half_away_from_zero'"))
    x, whole = as_variable(a), scalar.ROUND_AWAY if mode == "half_away_from_zero" else scalar.RINT
    if as_int(decimals, "decimals") == 0 or (decimals > 0 and x.dtype not in FLOATS):
        return whole(x)
    wide = cast(x, upcast(x.dtype, "float32") if x.dtype in FLOATS else "float64")
    scale = scalar.like(wide, 10.0 ** abs(decimals))
    return cast(whole(wide * scale) / scale if decimals > 0 else whole(wide / scale) * scale, x.dtype)


def iround(a: Any, mode: str | None = None) -> Variable:
    """Round as `round` does, and convert to int64."""
    return cast(round(a, mode), "int64")


def deg2rad(a: Any) -> Variable:
    """Convert degrees to radians."""
    a = as_float(a)
    return mul(a, scalar.like(a, math.pi / 180))


def rad2deg(a: Any) -> Variable:
    """Convert radians to degrees."""
    a = as_float(a)
    return mul(a, scalar.like(a, 180 / math.pi))


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Variable:
    """Return whether |a - b| <= atol + rtol * |b|. An infinity is close only to itself."""
    a, b = (x if x.dtype in FLOATS else cast(x, "float64") for x in map(as_variable, (a, b)))
    close = switch(isinf(a) | isinf(b), eq(a, b), abs(a - b) <= atol + rtol * abs(b))
    return close | (isnan(a) & isnan(b)) if equal_nan else close


def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Variable:
    """Return a boolean scalar: whether `isclose` holds for every element."""
    close = isclose(a, b, rtol, atol, equal_nan)
    return reduce("all", close, range(close.ndim))


def _as_floats(*operands: Any) -> list[Variable]:
    variables = [as_variable(x) for x in operands]
    dtype = float_for(upcast(*(x.dtype for x in variables)))
    return [cast(x, dtype) for x in variables]


def logaddexp(x1: Any, x2: Any) -> Variable:
    """Return `log(exp(x1) + exp(x2))`, with no overflow."""
    a, b = _as_floats(x1, x2)
    # Unlike `maximum`, this has the right slopes at a tie.
    high, low = switch(a > b, a, b), switch(a > b, b, a)
    return add(high, scalar.SOFTPLUS(switch(isinf(high) & eq(low, high), 0, low - high)))


def hypot(x1: Any, x2: Any) -> Variable:
    """Return `sqrt(x1 ** 2 + x2 ** 2)`, with no overflow. Where it is 0, so is its gradient."""
    a, b = _as_floats(x1, x2)
    longer = Identity("zero")(maximum(abs(a), abs(b)))  # The result is the same for any scale.
    scale = switch(eq(longer, 0), 1, longer)
    length = longer * sqrt(sqr(a / scale) + sqr(b / scale) + eq(longer, 0))
    return scalar.SELECT(isinf(a) | isinf(b), np.array(np.inf, a.dtype), length)


def signbit(x: Any) -> Variable:
    """Return whether x is negative, or is -0.0. NaN gives False."""
    value = as_variable(x)
    return (value < 0) | (1 / value < 0) if value.dtype in FLOATS else value < 0


def copysign(x1: Any, x2: Any) -> Variable:
    """Return the size of `x1` with the sign of `x2`."""
    a, b = _as_floats(x1, x2)
    return scalar.SELECT(signbit(b), -abs(a), abs(a))


def isfinite(x: Any) -> Variable:
    """Return whether x is neither NaN nor infinite."""
    return ~(isnan(x) | isinf(x))


def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Variable:
    """Replace NaN and the infinities: by default with 0, and the greatest and least finite numbers."""
    x = as_variable(x)
    if x.dtype not in FLOATS:
        return as_variable(x)
    limits = np.finfo(x.dtype)
    high = in_dtype(limits.max if posinf is None else posinf, x.dtype)
    low = in_dtype(limits.min if neginf is None else neginf, x.dtype)
    return switch(isnan(x), in_dtype(nan, x.dtype), switch(isinf(x), switch(x > 0, high, low), x))


def logical_and(x1: Any, x2: Any) -> Variable:
    """Return whether both are not 0."""
    return cast(x1, "bool") & cast(x2, "bool")


def logical_or(x1: Any, x2: Any) -> Variable:
    """Return whether either is not 0."""
    return cast(x1, "bool") | cast(x2, "bool")


def logical_xor(x1: Any, x2: Any) -> Variable:
    """Return whether just one of the two is not 0."""
    return cast(x1, "bool") ^ cast(x2, "bool")


def logical_not(x: Any) -> Variable:
    """Return whether x is 0."""
    return ~cast(x, "bool")


def _shift(x1: Any, x2: Any) -> tuple[Variable, Variable, Variable]:
    """Give the integer to shift, and two factors of 2 ** x2. One alone might not fit the dtype."""
    x, count = as_variable(x1), as_variable(x2)
    dtype = x.dtype if isinstance(x2, int) and x.dtype in INTEGERS else upcast(x.dtype, count.dtype)
    if dtype not in INTEGERS:
        raise TypeError(blame(f"cannot shift {x.dtype} by {count.dtype}", "cast both to one integer dtype"))
    bits = np.iinfo(dtype).bits
    count = cast(switch((count < 0) | (count > bits), np.array(bits, count.dtype), count), dtype)
    two = np.array(2, dtype)
    return cast(x, dtype), scalar.POW(two, count // two), scalar.POW(two, count - count // two)


def left_shift(x1: Any, x2: Any) -> Variable:
    """Return `x1 << x2`. Bits that leave the dtype are lost."""
    x, first, second = _shift(x1, x2)
    return x * first * second


def right_shift(x1: Any, x2: Any) -> Variable:
    """Return `x1 >> x2`, which keeps the sign."""
    x, first, second = _shift(x1, x2)
    return x // first // second
