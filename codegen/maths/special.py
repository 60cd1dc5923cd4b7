"""Relatives of erf, and Bessel functions. Each is a formula with no loop, and but for erfc in float64."""

from __future__ import annotations

import math
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction

from .error_function import erf_near_zero, erf_over_x
from .gamma import psi, tri_gamma
from .polynomials import by_precision, fit, polynomial
from .trigonometry import HALF_PI
from .values import Value, apply, at_least, at_most, select, with_sign_of

_ERFCX_SCALE = 4
_BESSEL_FAR = 20  # From here on, Hankel's series reaches full precision.
_ANGLES = [math.pi * (k + 0.5) / 28 for k in range(14)]


def _erfcx_tail(u: Decimal) -> Decimal:
    """(x + scale) erfcx(x), which is smooth in u = (x - scale) / (x + scale) all the way to infinity."""
    x = _ERFCX_SCALE * (1 + u) / (1 - u)
    if x < 4:
        return (x + _ERFCX_SCALE) * (x * x).exp() * (1 - x * erf_over_x(x * x))
    fraction = x
    for k in range(80, 0, -1):
        fraction = x + k / (2 * fraction)
    return (x + _ERFCX_SCALE) / (fraction * (2 * HALF_PI).sqrt())


def _erfcx_of_positive(x: Value) -> Value:
    total = x + _ERFCX_SCALE
    return (
        polynomial(1 - (2 * _ERFCX_SCALE) / total, fit(_erfcx_tail, -1, 1, by_precision(x, 12, 26))) / total
    )


def erfcx(x: Value) -> Value:
    """exp(x**2) erfc(x). The square is split, because exp would magnify its rounding error."""
    low = at_least(x, -30)
    short = apply("rint", low * 2.0**16) * 2.0**-16
    growth = apply("exp", short * short) * apply("exp", (low - short) * (low + short))
    mirrored = _erfcx_of_positive(abs(x))
    return select(x < 0, growth * 2 - mirrored, mirrored)


def erfc(x: Value) -> Value:
    size, grid = at_most(abs(x), by_precision(x, 11, 28)), 2.0 ** by_precision(x, 8, 16)
    short = apply("rint", size * grid) * (1 / grid)
    tail = (
        _erfcx_of_positive(size)
        * apply("exp", (short - size) * (size + short))
        * apply("exp", -short * short)
    )
    return select(size < 0.5, 1 - erf_near_zero(x), select(x < 0, 2 - tail, tail))


def _erfinv_over_x(square: Decimal) -> Decimal:
    series = [Decimal(1)]
    for k in range(1, 32):
        products = (series[m] * series[k - 1 - m] / ((m + 1) * (2 * m + 1)) for m in range(k))
        series.append(sum(products, Decimal(0)))
    powers = (c * (square * HALF_PI / 2) ** k / (2 * k + 1) for k, c in enumerate(series))
    return sum(powers, Decimal(0)) * (HALF_PI / 2).sqrt()


def _inverse_erf(x: Value, rest: Value) -> Value:
    """`rest` is 1 - |x|, with all its digits. In the tails, Halley's method refines Winitzki's estimate."""
    target = apply("log", rest)
    depth = -target - apply("log", 2 - rest)
    bend = 2 / (math.pi * 0.147) - depth * 0.5
    root = apply("sqrt", apply("sqrt", bend * bend + depth / 0.147) - bend)
    for _ in range(2):
        scaled = _erfcx_of_positive(root)
        slope = (2 / math.sqrt(math.pi)) / scaled
        step = (apply("log", scaled) - root * root - target) / slope
        root = root + step / (step * (slope * 0.5 - root) + 1)
    central = x * polynomial(x * x, fit(_erfinv_over_x, 0, 0.25, 15))
    return select(rest > 0.5, central, with_sign_of(x, select(rest.eq(0), math.inf, root)))


def erfinv(x: Value) -> Value:
    return _inverse_erf(x, 1 - abs(x))


def erfcinv(y: Value) -> Value:
    return _inverse_erf(1 - y, select(y < 1, y, 2 - y))


def _hankel(order: int) -> list[float]:
    """The coefficients of the series in 1 / x that all Bessel functions of an order share."""
    terms = [Fraction(1)]
    for k in range(1, 28):
        terms.append(terms[-1] * (4 * order**2 - (2 * k - 1) ** 2) / (8 * k))
    return list(map(float, terms))


def _bessel_j(order: int, x: Value) -> Value:
    """Near 0 by Bessel's integral, for which the midpoint rule converges faster than any power."""
    size = abs(x)
    reach = select(size < _BESSEL_FAR, size, 0)  # Keeps sin and cos off their slow path.
    waves = [
        apply("sin", reach * math.sin(angle)) * math.sin(angle)
        if order
        else apply("cos", reach * math.sin(angle))
        for angle in _ANGLES
    ]
    near = sum(waves[1:], waves[0]) / len(waves)
    square, sine, cosine = -1 / (size * size), apply("sin", size), apply("cos", size)
    p, q = polynomial(square, _hankel(order)[::2]), polynomial(square, _hankel(order)[1::2]) / size
    swing = p * (sine - cosine) + q * (sine + cosine) if order else p * (sine + cosine) - q * (sine - cosine)
    far = select(size.eq(math.inf), 0, swing / apply("sqrt", size) / math.sqrt(math.pi))
    value = select(size < _BESSEL_FAR, near, far)
    return value * with_sign_of(x, x.like(1)) if order else value


def _bessel_i(order: int, x: Value) -> Value:
    size = abs(x)
    series = [1 / (4**k * math.factorial(k) * math.factorial(k + order)) for k in range(36)]
    near = polynomial(size * size, series)
    half = apply("exp", size * 0.5)  # The whole would overflow before the result does.
    far = polynomial(-1 / size, _hankel(order)) * half / apply("sqrt", size * (2 * math.pi)) * half
    value = select(
        size < _BESSEL_FAR, near * size * 0.5 if order else near, select(size > 720, math.inf, far)
    )
    return with_sign_of(x, value) if order else value


FORMULAS: dict[str, Callable[[Value], Value]] = {
    "erfcx": erfcx,
    "erfinv": erfinv,
    "erfcinv": erfcinv,
    "psi": psi,
    "tri_gamma": tri_gamma,
    "j0": lambda x: _bessel_j(0, x),
    "j1": lambda x: _bessel_j(1, x),
    "i0": lambda x: _bessel_i(0, x),
    "i1": lambda x: _bessel_i(1, x),
}


def _in_float64(formula: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda x: formula(x) if x.dtype == "float64" else formula(x.convert("float64")).convert(x.dtype)


FLOAT = {name: _in_float64(formula) for name, formula in FORMULAS.items()}
