"""The inverse trigonometric and hyperbolic functions, and tan, as formulas that run in vectors.

Every angle comes from one polynomial, for arctan up to tan(pi/8). The hyperbolic ones come from log1p.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from decimal import Decimal

from .exponentials import LN2
from .polynomials import by_precision, fit, mantissa_bits, polynomial
from .trigonometry import cos, sin
from .values import Value, WithFallback, apply, fma, select, sign_bit, with_sign_of


def _arctan_tail(z: Decimal) -> Decimal:
    return -sum(((-z) ** k / (2 * k + 3) for k in range(40)), Decimal(0))


def _angle(opposite: Value, adjacent: Value) -> Value:
    """Give the angle of a right triangle, whose sides are not negative."""
    is_steep = opposite > adjacent
    slope = select(is_steep, adjacent, opposite) / select(is_steep, opposite, adjacent)
    slope = select(opposite.eq(adjacent), select(opposite.eq(0), opposite, 1), slope)
    is_turned = slope > math.tan(math.pi / 8)
    t = select(is_turned, (slope - 1) / (slope + 1), slope)
    z = t * t
    rest = fma(polynomial(z, fit(_arctan_tail, 0, 0.1716, by_precision(t, 5, 11))), z * t, t)
    angle = select(is_turned, rest + math.pi / 4, rest)
    return select(is_steep, math.pi / 2 - angle, angle)


def arctan2(y: Value, x: Value) -> Value:
    angle = _angle(abs(y), abs(x))
    return with_sign_of(y, select(sign_bit(x).eq(0), angle, math.pi - angle))


def _other_side(x: Value) -> Value:
    return apply("sqrt", (1 - x) * (x + 1))


def _log_of_sum(size: Value, excess: Value) -> Value:
    """Give log(1 + excess). For a huge size that is log(2 * size), and `excess` may have overflowed."""
    is_huge = size > 2.0 ** (mantissa_bits(size) + 2)
    return apply("log1p", select(is_huge, size, excess)) + select(is_huge, size.like(LN2), 0)


def arcsinh(x: Value) -> Value:
    size, square = abs(x), x * x
    return with_sign_of(x, _log_of_sum(size, size + square / (apply("sqrt", square + 1) + 1)))


def arccosh(x: Value) -> Value:
    above = x - 1
    return select(x < 1, math.nan, _log_of_sum(x, above + apply("sqrt", above * (x + 1))))


def arctanh(x: Value) -> Value:
    size = abs(x)
    return with_sign_of(x, apply("log1p", (size + size) / (1 - size)) * 0.5)


def tan(x: Value) -> WithFallback:
    sine = sin(x)
    return WithFallback(sine.value / cos(x).value, sine.beyond)


FLOAT: Mapping[str, Callable[..., Value | WithFallback]] = {
    "arcsin": lambda x: with_sign_of(x, _angle(abs(x), _other_side(x))),
    "arccos": lambda x: arctan2(_other_side(x), x),
    "arctan": lambda x: with_sign_of(x, _angle(abs(x), x.like(1))),
    "arctan2": arctan2,
    "arcsinh": arcsinh,
    "arccosh": arccosh,
    "arctanh": arctanh,
    "tan": tan,
}
