"""exp and its relatives: x = n ln 2 + r with |r| <= ln 2 / 2, so exp(x) = 2**n exp(r)."""

from __future__ import annotations

import math
from decimal import Decimal

from .polynomials import (
    PRECISE,
    by_precision,
    exponent_bias,
    fit,
    mantissa_bits,
    nearest_multiple,
    polynomial,
    split,
    subtract_multiple,
)
from .values import Value, WithFallback, at_least, at_most, fma, select, with_sign_of

EXACT_LN2 = PRECISE.ln(2)
LN2 = float(EXACT_LN2)


def _exp_tail(r: Decimal) -> Decimal:
    return (r.exp() - 1 - r) / (r * r)


def _exp2_tail(r: Decimal) -> Decimal:
    return ((r * EXACT_LN2).exp() - 1) / r


def _tail_coefficients(x: Value) -> tuple[float, ...]:
    return fit(_exp_tail, -0.347, 0.347, by_precision(x, 5, 11))


def _reduce(x: Value, offset: int) -> tuple[Value, Value]:
    """r, and the bits of n + offset."""
    n, bits = nearest_multiple(x, 1 / LN2, offset)
    return subtract_multiple(x, n, split(EXACT_LN2, mantissa_bits(x) - 11, 2)), bits


def _exp_near_zero(r: Value, scale: float = 1) -> Value:
    tail = polynomial(r, [scale * coefficient for coefficient in _tail_coefficients(r)])
    return fma(fma(tail, r, scale), r, scale)


def _expm1_near_zero(r: Value) -> Value:
    return fma(polynomial(r, _tail_coefficients(r)), r * r, r)


def _power_of_two(biased: Value, model: Value) -> Value:
    return (biased << mantissa_bits(model)).view(model.dtype)


def times_power_of_two(x: Value, twice_biased: Value) -> Value:
    """x * 2**n in two steps, since 2**n itself may be out of range. Only the second one rounds."""
    half = twice_biased >> 1
    return x * _power_of_two(half, x) * _power_of_two(twice_biased - half, x)


def vanishing_exponent(x: Value) -> int:
    """2 to this power rounds to zero."""
    return -exponent_bias(x) - mantissa_bits(x) - 1


def exp(x: Value) -> Value:
    bias = exponent_bias(x)
    r, bits = _reduce(at_least(at_most(x, (bias + 2) * LN2), vanishing_exponent(x) * LN2), 2 * bias)
    return times_power_of_two(_exp_near_zero(r), bits)


def exp2(x: Value) -> Value:
    bias = exponent_bias(x)
    x = at_least(at_most(x, bias + 2), vanishing_exponent(x))
    n, bits = nearest_multiple(x, 1, 2 * bias)
    r = x - n
    return times_power_of_two(
        fma(polynomial(r, fit(_exp2_tail, -0.5, 0.5, by_precision(x, 6, 11))), r, 1), bits
    )


def exp_of_negative(x: Value) -> Value:
    """Cheaper than `exp`, for x <= 0: the polynomial takes a fixed part of the scaling for free."""
    headroom = 2 * mantissa_bits(x)
    r, bits = _reduce(at_least(x, vanishing_exponent(x) * LN2), exponent_bias(x) + headroom)
    return _exp_near_zero(r, 2.0**-headroom) * _power_of_two(bits, x)


def minus_abs(x: Value) -> Value:
    return (x.bits | x.like(-0.0).bits).view(x.dtype)


def expm1(x: Value) -> Value:
    bias, digits = exponent_bias(x), mantissa_bits(x) + 3
    r, bits = _reduce(at_least(at_most(x, (bias + 1.25) * LN2), -digits * LN2), bias - 1)
    half_scale = _power_of_two(bits, x)  # The whole would overflow before the result does.
    half = fma(_expm1_near_zero(r), half_scale, half_scale - 0.5)
    return select(abs(x) < 2.0**-digits, x, half + half)


def tanh(x: Value) -> Value:
    """e / (e + 2) for e = expm1(2|x|), which never exceeds 1 and loses nothing near 0."""
    size = at_most(abs(x), by_precision(x, 10, 20))
    twice = size + size
    n, bits = nearest_multiple(twice, 1 / LN2, exponent_bias(x))
    scale = _power_of_two(bits, x)
    # One piece of ln 2 is enough: tanh flattens faster than the error grows.
    e = fma(_expm1_near_zero(fma(n, -LN2, twice)), scale, scale - 1)
    return with_sign_of(x, e / (e + 2))


def sigmoid(x: Value) -> Value:
    e = exp_of_negative(minus_abs(x))
    return select(x < 0, e, 1) / (e + 1)


def _near_overflow(x: Value) -> Value:
    return abs(x) > math.floor(exponent_bias(x) * LN2)


def sinh(x: Value) -> WithFallback:
    e = expm1(abs(x))
    return WithFallback(with_sign_of(x, (e + e / (e + 1)) * 0.5), _near_overflow(x))


def cosh(x: Value) -> WithFallback:
    r, bits = _reduce(abs(x), exponent_bias(x) - 1)
    half = _exp_near_zero(r) * _power_of_two(bits, x)
    return WithFallback(half + 0.25 / half, _near_overflow(x))
