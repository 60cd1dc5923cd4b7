"""Elementwise maths: Theano's names for the rows of the scalar table, and functions built from them."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ..core import FLOATS, Constant, Variable, as_variable, blame
from ..core.ops import scalar
from ..core.ops.elemwise import Elemwise, cast
from ..core.ops.reduction import reduce
from ..core.ops.views import filled_like
from ..core.types import SIGNED, float_for, upcast
from .arguments import ensure

__all__ = [
    "cast", "add", "sub", "mul", "true_div", "int_div", "floor_div", "mod", "pow", "power", "neg", "abs_",
    "sgn", "sqr", "square", "inv", "maximum", "minimum", "largest", "smallest", "clip", "switch", "where",
    "eq", "neq", "lt", "le", "gt", "ge", "isnan", "isinf", "isclose", "allclose",
    "and_", "or_", "xor", "invert", "bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not",
    "floor", "ceil", "trunc", "round", "iround", "sqrt", "exp", "exp2", "expm1", "log", "log2", "log10",
    "log1p", "sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2", "sinh", "cosh", "tanh", "arcsinh",
    "arccosh", "arctanh", "erf", "erfc", "deg2rad", "rad2deg", "ceil_intdiv", "divmod",
    "round_half_to_even", "round_half_away_from_zero", "real", "imag", "conj", "angle",
]  # fmt: skip

sub, true_div, mod, neg = scalar.SUB, scalar.DIV, scalar.MOD, scalar.NEG
int_div = floor_div = scalar.FLOORDIV
abs_, sgn, maximum, minimum = scalar.ABS, scalar.SIGN, scalar.MAXIMUM, scalar.MINIMUM
switch = where = scalar.SELECT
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
real = conj = as_variable  # No dtype is complex.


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
    return _fold(scalar.ADD, terms)


def mul(*factors: Any) -> Variable:
    return _fold(scalar.MUL, factors)


def largest(*args: Any) -> Variable:
    return _fold(maximum, args)


def smallest(*args: Any) -> Variable:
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
    return int_div(x, y), mod(x, y)


def imag(z: Any) -> Variable:
    return filled_like(as_variable(z), 0)


def angle(z: Any) -> Variable:
    return arctan2(0, cast(z, "float64"))


def clip(x: Any, min: Any, max: Any) -> Variable:
    """Limit x to a range. At either bound the gradient goes to `x`.

    If the bounds are crossed, what is below `min` becomes `min`, and the rest `max`.
    """
    low, high = as_variable(min), as_variable(max)
    if isinstance(low, Constant) and isinstance(high, Constant) and not (low.data > high.data).any():
        return minimum(maximum(x, min), max)
    return switch(lt(x, min), min, minimum(maximum(x, min), max))


def round(a: Any, mode: str | None = None) -> Variable:
    """Round to the nearest whole number. `mode` is "half_to_even", the default, or "half_away_from_zero"."""
    if mode not in (None, "half_to_even", "half_away_from_zero"):
        raise ValueError(blame(f"round has no mode {mode!r}", "use 'half_to_even' or 'half_away_from_zero'"))
    return scalar.ROUND_AWAY(a) if mode == "half_away_from_zero" else scalar.RINT(a)


def iround(a: Any, mode: str | None = None) -> Variable:
    return cast(round(a, mode), "int64")


def deg2rad(a: Any) -> Variable:
    a = as_float(a)
    return mul(a, scalar.like(a, math.pi / 180))


def rad2deg(a: Any) -> Variable:
    a = as_float(a)
    return mul(a, scalar.like(a, 180 / math.pi))


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Variable:
    """Return whether |a - b| <= atol + rtol * |b|. An infinity is close only to itself."""
    a, b = (x if x.dtype in FLOATS else cast(x, "float64") for x in map(as_variable, (a, b)))
    close = switch(isinf(a) | isinf(b), eq(a, b), abs(a - b) <= atol + rtol * abs(b))
    return close | (isnan(a) & isnan(b)) if equal_nan else close


def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Variable:
    close = isclose(a, b, rtol, atol, equal_nan)
    return reduce("all", close, range(close.ndim))
