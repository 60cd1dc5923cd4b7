"""sin and cos: x = n pi/2 + r with |r| <= pi/4, and n's last two bits choose the function and the sign."""

from __future__ import annotations

import math
from decimal import Decimal

from .polynomials import (
    by_precision,
    fit,
    mantissa_bits,
    nearest_multiple,
    polynomial,
    split,
    subtract_multiple,
)
from .values import Value, WithFallback, bit_width, fma, select, sign_bit

HALF_PI = Decimal("1.57079632679489661923132169163975144209858469968755291048747")


def _sin_tail(z: Decimal) -> Decimal:
    return -sum(((-z) ** k / math.factorial(2 * k + 3) for k in range(15)), Decimal(0))


def _cos_tail(z: Decimal) -> Decimal:
    return -sum(((-z) ** k / math.factorial(2 * k + 2) for k in range(15)), Decimal(0))


def _sine(x: Value, quarter_turns: int) -> tuple[Value, Value]:
    """sin(|x| + quarter_turns * pi/2), and where n is too long for its products to be exact."""
    n_bits = by_precision(x, 13, 24)
    n, quadrant = nearest_multiple(abs(x), 2 / math.pi, quarter_turns)
    pieces = split(HALF_PI, mantissa_bits(x) + 1 - n_bits, by_precision(x, 5, 4))
    r = subtract_multiple(abs(x), n, pieces)
    z = r * r
    sine = fma(polynomial(z, fit(_sin_tail, 0, 0.62, by_precision(x, 3, 6))), z * r, r)
    cosine = fma(polynomial(z, fit(_cos_tail, 0, 0.62, by_precision(x, 4, 7))), z, 1)
    flip = (quadrant >> 1) << (bit_width(x.dtype) - 1)
    return select((quadrant & 1).eq(0), sine, cosine).bits ^ flip, abs(x) > 1.5 * 2.0**n_bits


def sin(x: Value) -> WithFallback:
    bits, beyond = _sine(x, 0)
    return WithFallback((bits ^ sign_bit(x)).view(x.dtype), beyond)


def cos(x: Value) -> WithFallback:
    bits, beyond = _sine(x, 1)
    return WithFallback(bits.view(x.dtype), beyond)
