"""erf: an odd polynomial below 1, and 1 - exp(polynomial) from there until it rounds to 1."""

from __future__ import annotations

from decimal import Decimal

from .exponentials import exp_of_negative
from .polynomials import by_precision, fit, polynomial
from .trigonometry import HALF_PI
from .values import Value, at_most, fma, select, with_sign_of


def erf_over_x(square: Decimal) -> Decimal:
    total, term = Decimal(0), (2 / HALF_PI).sqrt()
    for k in range(200):
        total += term / (2 * k + 1)
        term *= -square / (k + 1)
    return total


def _erf_tail(square: Decimal) -> Decimal:
    return erf_over_x(square) - 1


def _log_erfc(beyond_one: Decimal) -> Decimal:
    x = beyond_one + 1
    return (1 - x * erf_over_x(x * x)).ln()


def erf_near_zero(x: Value) -> Value:
    return fma(polynomial(x * x, fit(_erf_tail, 0, 1, by_precision(x, 7, 13))), x, x)


def erf(x: Value) -> Value:
    limit = by_precision(x, 4, 6)
    size = at_most(abs(x), limit)
    near = erf_near_zero(size)
    far = 1 - exp_of_negative(polynomial(size - 1, fit(_log_erfc, 0, limit - 1, by_precision(x, 9, 25))))
    return with_sign_of(x, select(size < 1, near, far))
