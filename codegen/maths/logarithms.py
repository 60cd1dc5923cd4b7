"""log and its relatives: x = 2**k (1 + f) with 1 + f between sqrt(1/2) and sqrt(2)."""

from __future__ import annotations

import math
from decimal import Decimal

from .exponentials import LN2, exp_of_negative, minus_abs
from .polynomials import PRECISE, by_precision, exponent_bias, fit, mantissa_bits, polynomial, split
from .values import Value, at_least, fma, select, with_sign_of


def _log_tail(z: Decimal) -> Decimal:
    s = z.sqrt()
    return (((1 + s) / (1 - s)).ln() / s - 2) / z


def _log1p_series(f: Value, largest_square: float, terms: int) -> Value:
    """log(1 + f) = 2s + s**3 P(s**2) for s = f / (2 + f). As 2s = f - sf, the leading term is exact."""
    s = f / (f + 2)
    z = s * s
    return fma(s, fma(z, polynomial(z, fit(_log_tail, 0, largest_square, terms)), -f), f)


def _log1p_near_zero(f: Value) -> Value:
    return _log1p_series(f, 0.0295, by_precision(f, 3, 7))


def _biased_exponent(x: Value) -> Value:
    """k + bias, for a normal positive x."""
    return (x.bits + (x.like(1).bits - x.like(math.sqrt(0.5)).bits)) >> mantissa_bits(x)


def _exponent(x: Value, biased: Value, bias: Value) -> Value:
    """k as a float. For an x without a finite logarithm it is the answer, and swamps the other terms."""
    units = x.like(2.0 ** mantissa_bits(x))  # Its last place is worth 1.
    k = (biased | units.bits).view(x.dtype) - units - bias
    return select(x > 0, select(x < math.inf, k, x), select(x.eq(0), x.like(-math.inf), math.nan))


def exponent_and_fraction(x: Value) -> tuple[Value, Value]:
    """Return k and f."""
    digits, bias = mantissa_bits(x), exponent_bias(x)
    denormal = x < 2.0 ** (1 - bias)
    normal = select(denormal, x * 2.0**digits, x)
    biased = _biased_exponent(normal)
    fraction = (normal.bits + x.like(1).bits - (biased << digits)).view(x.dtype)
    k = _exponent(x, biased, select(denormal, x.like(bias + digits), bias))
    return k, fraction - 1


def _decompose(x: Value) -> tuple[Value, Value]:
    """k and log(1 + f)."""
    k, f = exponent_and_fraction(x)
    return k, _log1p_near_zero(f)


def log(x: Value) -> Value:
    k, rest = _decompose(x)
    return fma(k, LN2, rest)


def log2(x: Value) -> Value:
    k, rest = _decompose(x)
    return fma(rest, 1 / LN2, k)


def log10(x: Value) -> Value:
    k, rest = _decompose(x)
    # Both pieces are positive at this length, so an infinite k stays infinite.
    high, low = split(PRECISE.log10(2), by_precision(x, 11, 42), 2)
    return fma(k, high, fma(rest, float(PRECISE.log10(PRECISE.exp(1))), k * low))


def log1p(x: Value) -> Value:
    """1 + x only chooses k. Then f = x / 2**k + (1 / 2**k - 1) keeps the digits that the sum drops."""
    bias, total = exponent_bias(x), x + 1
    biased = _biased_exponent(total)
    scale = ((2 * bias + 2 - biased) << mantissa_bits(x)).view(x.dtype) * 0.25  # It may be denormal.
    f = select((total > 0) & (x < math.inf), fma(x, scale, scale - 1), 0)
    return with_sign_of(x, fma(_exponent(total, biased, x.like(bias)), LN2, _log1p_near_zero(f)))


def softplus(x: Value) -> Value:
    e = exp_of_negative(minus_abs(x))  # At most 1, so a longer series needs no reduction.
    return at_least(x, 0) + _log1p_series(e, 1 / 9, by_precision(x, 5, 10))
