"""log |gamma| and its slope, as formulas that run in vectors. Near 0 the recurrence shifts the argument."""

from __future__ import annotations

import math
from decimal import Decimal
from fractions import Fraction

from .polynomials import by_precision, fit, polynomial
from .trigonometry import HALF_PI
from .values import Value, WithFallback, apply, at_most, select

_BERNOULLI = [Fraction(n) for n in ("1/6", "-1/30", "1/42", "-1/30", "5/66", "-691/2730", "7/6", "-3617/510")]
_STIRLING = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
_LAST_SHIFTED = 8  # Beyond this whole number, Stirling's series reaches full precision.
_SHIFT = 10  # Likewise for the series of psi and of its slope.


def _log_gamma_less_a_constant(x: Decimal) -> Decimal:
    far = x + 40
    series = sum(
        (c.numerator / (c.denominator * far ** (2 * k + 1)) for k, c in enumerate(_STIRLING)), Decimal(0)
    )
    return (
        (far - Decimal("0.5")) * far.ln()
        - far
        + series
        - math.prod((x + k for k in range(40)), start=Decimal(1)).ln()
    )


def _around_two(d: Decimal) -> Decimal:
    return (_log_gamma_less_a_constant(2 + d) - _log_gamma_less_a_constant(Decimal(2))) / d


def gammaln(x: Value) -> WithFallback:
    """For x = n + d, it is log gamma(2 + d) and the logarithm of the factors between that and x."""
    n = apply("rint", x)
    d, is_far = x - n, n > _LAST_SHIFTED
    factors = select(n < 1, x * (x + 1), select(n < 2, x, 1))
    for k in range(2, _LAST_SHIFTED):
        factors = factors * select(n > k, d + k, 1)
    log, inverse = apply("log", select(is_far, x, factors)), 1 / x
    near = d * polynomial(d, fit(_around_two, -0.5, 0.5, by_precision(x, 9, 19))) + select(n < 2, -log, log)
    series = polynomial(inverse * inverse, [*map(float, _STIRLING[: by_precision(x, 3, 8)])])
    far = (x - 0.5) * (log - 1) + (series * inverse + (math.log(2 * math.pi) - 1) / 2)
    return WithFallback(select(is_far, far, near), x < 0)


def _cotangent_tail(square: Decimal) -> Decimal:
    """pi r cot(pi r) / (1/4 - r**2), for the square of r."""
    angle_square, sine, cosine, term = 4 * HALF_PI**2 * square, Decimal(0), Decimal(0), Decimal(1)
    for k in range(0, 60, 2):
        sine, cosine = sine + term / (k + 1), cosine + term
        term *= -angle_square / ((k + 1) * (k + 2))
    return cosine / sine / (Decimal("0.25") - square)


def _reflected(x: Value) -> tuple[Value, Value]:
    """Give x, or 1 - x if it is negative, and its distance from a whole number."""
    return select(x < 0, 1 - x, x), x - apply("rint", x)


def psi(x: Value) -> Value:
    z, r = _reflected(x)
    inverse = 1 / (z + _SHIFT)
    square = inverse * inverse
    series = polynomial(square, [float(b / (2 * k)) for k, b in enumerate(_BERNOULLI, 1)]) * square
    # The terms 1 / (z + k) as one fraction. Those for k and 9 - k have the denominator u + k (9 - k).
    bounded = at_most(z, 1e25)
    u = bounded * (bounded + (_SHIFT - 1))
    above, below = u.like(1), u
    for k in range(1, _SHIFT // 2):
        factor = u + k * (_SHIFT - 1 - k)
        above, below = above * factor + below, below * factor
    shifts = above * (bounded + bounded + (_SHIFT - 1)) / below
    value = apply("log", z + _SHIFT) - (series + inverse * 0.5) - shifts
    cotangent = (0.5 - r) * (r + 0.5) * polynomial(r * r, fit(_cotangent_tail, 0, 0.25, 15)) / r
    return select(x < 0, select(r.eq(0), math.nan, value - cotangent), value)


def tri_gamma(x: Value) -> Value:
    z, r = _reflected(x)
    inverse = 1 / (z + _SHIFT)
    total = (
        (polynomial(inverse * inverse, [*map(float, _BERNOULLI)]) * inverse + 0.5) * inverse + 1
    ) * inverse
    for k in reversed(range(_SHIFT)):
        total = total + 1 / ((z + k) * (z + k))
    cosecant = math.pi / apply("sin", r * math.pi)
    return select(x < 0, cosecant * cosecant - total, total)
