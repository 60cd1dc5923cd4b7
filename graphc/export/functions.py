"""Functions of floats that ONNX lacks, or that engines have only for float32, from those that they have."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from .values import OnnxValue, apply, convert, equal, where


def exp(x: OnnxValue) -> OnnxValue:
    return apply("Exp", x)


def log(x: OnnxValue) -> OnnxValue:
    return apply("Log", x)


def sqrt(x: OnnxValue) -> OnnxValue:
    return apply("Sqrt", x)


def with_sign_of(x: OnnxValue, magnitude: OnnxValue) -> OnnxValue:
    return where(x < 0, -magnitude, magnitude)


def trunc(x: OnnxValue) -> OnnxValue:
    return where(x < 0, apply("Ceil", x), apply("Floor", x))


def round_away(x: OnnxValue) -> OnnxValue:
    whole = trunc(x)
    return where(abs(x - whole) >= 0.5, whole + apply("Sign", x), whole)


def log1p(x: OnnxValue) -> OnnxValue:
    """Compute log(1 + x). The rounding of 1 + x cancels between the logarithm and the divisor."""
    u = 1 + x
    return where(equal(u, 1), x, where(x > 1, log(u), log(u) * (x / (u - 1))))


def expm1(x: OnnxValue) -> OnnxValue:
    """Compute exp(x) - 1, in which the rounding of exp(x) cancels likewise."""
    u = exp(x)
    return where(equal(u, 1), x, where(abs(x) > 0.5, u - 1, (u - 1) * (x / log(u))))


def sigmoid(x: OnnxValue) -> OnnxValue:
    """Compute a sigmoid.

    Engines' own is accurate only relative to 1. Beyond 40 the result rounds to 1 in any dtype.
    """
    odds = exp(apply("Min", x, 40))
    return odds / (odds + 1)


def elu(x: OnnxValue, alpha: float) -> OnnxValue:
    """Compute `elu`. Engines' own takes 1 from exp(x), which leaves nothing of a small x."""
    half = apply("Tanh", apply("Min", x, 0) * 0.5)
    return apply("Relu", x) + half * (2 * alpha) / (1 - half)


def softplus(x: OnnxValue) -> OnnxValue:
    return apply("Max", x, 0) + log1p(exp(-abs(x)))


def _half_exp(x: OnnxValue) -> OnnxValue:
    """Return exp(x) / 2, which is finite a little beyond where exp(x) is."""
    root = exp(x * 0.5)
    return root * 0.5 * root


def sinh(x: OnnxValue) -> OnnxValue:
    size = abs(x)
    grown = expm1(size)
    return with_sign_of(x, where(size > 30, _half_exp(size), (grown + grown / (grown + 1)) * 0.5))


def cosh(x: OnnxValue) -> OnnxValue:
    return _half_exp(x) + _half_exp(-x)


def arcsinh(x: OnnxValue) -> OnnxValue:
    size = abs(x)
    moderate = log1p(size + size * size / (1 + sqrt(1 + size * size)))
    return with_sign_of(x, where(size > 1e9, log(size) + math.log(2), moderate))


def arccosh(x: OnnxValue) -> OnnxValue:
    return where(x > 1e9, log(x) + math.log(2), log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1)))


def arctanh(x: OnnxValue) -> OnnxValue:
    return (log1p(x) - log1p(-x)) * 0.5


def _arctan_to_one(x: OnnxValue) -> OnnxValue:
    """Compute arctan for |x| <= 1.

    The float32 angle is corrected by the tangent of its error, which is that error.
    """
    angle = convert(apply("Atan", convert(x, "float32")), x.dtype)
    if x.dtype == "float32":
        return angle
    sine, cosine = apply("Sin", angle), apply("Cos", angle)
    return angle + (x * cosine - sine) / (cosine + x * sine)


def arctan2(y: OnnxValue, x: OnnxValue) -> OnnxValue:
    rise, run = abs(y), abs(x)
    ratio = where(equal(rise, run), convert(rise > 0, x.dtype), where(rise > run, run / rise, rise / run))
    angle = _arctan_to_one(ratio)
    angle = where(rise > run, math.pi / 2 - angle, angle)
    angle = where((x < 0) | (1 / x < 0), math.pi - angle, angle)  # The reciprocal has the sign of a zero.
    return where((y < 0) | (1 / y < 0), -angle, angle)


def arctan(x: OnnxValue) -> OnnxValue:
    return where(abs(x) > 1, apply("Sign", x) * (math.pi / 2) - _arctan_to_one(1 / x), _arctan_to_one(x))


def arcsin(x: OnnxValue) -> OnnxValue:
    return arctan2(x, sqrt((1 - x) * (1 + x)))


def arccos(x: OnnxValue) -> OnnxValue:
    return arctan2(sqrt((1 - x) * (1 + x)), x)


def erfc(x: OnnxValue, erfcx: Callable[[OnnxValue], OnnxValue]) -> OnnxValue:
    tail = erfcx(abs(x)) * exp(-(x * x))
    return where(x < 0, 2 - tail, tail)


def erf(x: OnnxValue, erfcx: Callable[[OnnxValue], OnnxValue]) -> OnnxValue:
    """Compute erf. Near 0, where 1 - erfc(x) cancels, it is the Taylor series."""
    square = x * x
    terms = [2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(12)]
    series = functools.reduce(
        lambda total, c: total * square + c, terms[-3::-1], square * terms[-1] + terms[-2]
    )
    return where(abs(x) < 0.5, x * series, 1 - erfc(x, erfcx))


def _wrong_sign(remainder: OnnxValue, divisor: OnnxValue) -> OnnxValue:
    return ~equal(remainder, 0) & ((remainder < 0) ^ (divisor < 0))


def mod(x: OnnxValue, y: OnnxValue) -> OnnxValue:
    """Compute Python's remainder. ONNX's remainder of floats has the dividend's sign."""
    remainder = apply("Mod", x, y, fmod=1)
    return where(_wrong_sign(remainder, y), remainder + y, remainder)


def floordiv(x: OnnxValue, y: OnnxValue) -> OnnxValue:
    """Divide and round down by way of the exact remainder, since x / y may round up to a whole number."""
    remainder = apply("Mod", x, y, fmod=1)
    quotient = apply("Round", (x - remainder) / y) - convert(_wrong_sign(remainder, y), x.dtype)
    return where(equal(y, 0), x / y, quotient)
