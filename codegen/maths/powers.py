"""pow and gamma for GPUs, whose own libraries miss whole results: CUDA's 19**3 truncates to 6858.

pow is exp(y log |x|), with the logarithm and the product held as double words: a number, and its rounding
error. So the last rounding decides the result, and one that a float can hold comes out exact. Unlike the
other formulas, these need `fma` to round only once, as it does in CUDA and OpenCL. A CPU where it does
takes this pow too, since it runs in vectors.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import TypeAlias

import numpy as np

from .exponentials import EXACT_LN2, LN2, times_power_of_two, vanishing_exponent
from .logarithms import exponent_and_fraction
from .polynomials import by_precision, exponent_bias, fit, mantissa_bits, nearest_multiple, polynomial, split
from .values import Value, WithFallback, apply, at_least, at_most, fma, select, with_sign_of

DoubleWord: TypeAlias = tuple[Value, Value]


def _atanh_tail(z: Decimal) -> Decimal:
    s = z.sqrt()
    return ((((1 + s) / (1 - s)).ln() / s - 2) / z - Decimal(2) / 3) / z


def _exp_tail(r: Decimal) -> Decimal:
    return (r.exp() - 1 - r - r * r / 2) / r**3


def _sum(larger: Value, smaller: Value) -> DoubleWord:
    """Dekker's Fast2Sum. `larger` may also be zero."""
    total = larger + smaller
    return total, smaller - (total - larger)


def _product(a: Value, b: Value) -> DoubleWord:
    rounded = a * b
    return rounded, fma(a, b, -rounded)


def _ln2(x: Value) -> list[float]:
    """Two pieces, the first so short that its product with any exponent is exact."""
    return split(EXACT_LN2, mantissa_bits(x) - by_precision(x, 8, 11), 2)


def _log(k: Value, f: Value) -> DoubleWord:
    """Compute k ln 2 + log(1 + f), where the last is 2s + (2/3) s**3 + s**5 P(s**2) for s = f / (2 + f)."""
    divisor, divisor_error = _sum(f.like(2), f)
    inverse = 1 / divisor
    s = f * inverse
    s_error = fma(-s, divisor_error, fma(-s, divisor, f)) * inverse
    z, z_error = _product(s, s)
    cube, cube_error = _product(z, s)
    two_thirds = float(np.dtype(f.dtype).type(2 / 3))
    third_term, error = _product(cube, f.like(two_thirds))
    series = polynomial(z, fit(_atanh_tail, 0, 0.0295, by_precision(f, 4, 8)))
    error = fma(fma(z_error, s, cube_error), two_thirds, error)
    error = fma(cube, fma(z, series, float(Fraction(2, 3) - Fraction(two_thirds))), error)
    error = fma(s_error + s_error, fma(z, z, z) + 1, error)  # The derivative is 2 / (1 - s**2).
    high, low = _ln2(f)
    near_one, first_error = _sum(s + s, third_term)
    total, second_error = _sum(k * high, near_one)
    return _sum(total, fma(k, low, error + first_error + second_error))


def _exp(x: Value, x_error: Value) -> Value:
    bias = exponent_bias(x)
    bounded = at_least(at_most(x, (bias + 2) * LN2), vanishing_exponent(x) * LN2)
    n, bits = nearest_multiple(bounded, 1 / LN2, 2 * bias)
    high, low = _ln2(x)
    r, r_error = _sum(fma(n, -high, bounded), fma(n, -low, select(bounded.eq(x), x_error, 0)))
    half_square, square_error = _product(r, r * 0.5)
    linear, first_error = _sum(r.like(1), r)
    total, second_error = _sum(linear, half_square)
    tail = polynomial(r, [2 * c for c in fit(_exp_tail, -0.35, 0.35, by_precision(x, 5, 11))])
    error = fma(r_error, total, first_error + second_error + square_error)
    return times_power_of_two(total + fma(half_square * r, tail, error), bits)


def _is_whole(x: Value) -> Value:
    return apply("trunc", x).eq(x)


def power(x: Value, y: Value) -> Value:
    """Follow C's `pow` at zeros, infinities, NaN and negative bases."""
    size = abs(x)
    k, f = exponent_and_fraction(size)
    log, log_error = _log(k, f)
    scaled, error = _product(select(abs(k) < math.inf, log, k), y)
    magnitude = select(y.eq(0) | size.eq(1) & (y.eq(y) | x.eq(1)), 1, _exp(scaled, fma(log_error, y, error)))
    signed = select(_is_whole(y) & ~_is_whole(y * 0.5), with_sign_of(x, magnitude), magnitude)
    return select((x < 0) & (size < math.inf) & ~_is_whole(y), math.nan, signed)


def gamma(x: Value) -> WithFallback:
    """Look up the factorials that a float holds exactly."""
    value, largest = x.like(1), by_precision(x, 14, 23)
    for n in range(3, largest + 1):
        value = select(x.eq(n), math.factorial(n - 1), value)
    return WithFallback(value, ~(_is_whole(x) & (x > 0) & (x < largest + 1)))


FLOAT: Mapping[str, Callable[..., Value | WithFallback]] = {"pow": power, "gamma": gamma}
