"""Ball arithmetic: each number is its true value, in mpmath, and a bound on what a float may be off by.

The radius grows as the error of the formula would, computed as it is written. Past the float's range it is
infinite: any result will do there. A `Rounding` that is `stable` has no such range, and keeps the digits of
`1 - sigmoid(x)` and its kin, as docs/gradients.md promises.
"""

import math
from typing import NamedTuple

import mpmath
import numpy as np

MARGIN = 8  # Roundings allowed for each operation.
wide, narrow = mpmath.MPContext(), mpmath.MPContext()
wide.prec, narrow.prec = 2400, 100  # Sums may cancel over the whole range of float64. Functions do not.
INFINITY, ZERO = narrow.inf, narrow.zero
LARGEST_ARGUMENT, LEAST_GAP = 1e12, narrow.ldexp(1, -2300)


class Ball(NamedTuple):
    middle: object
    radius: object = ZERO

    @property
    def is_known(self):
        return self.radius < INFINITY


UNKNOWN = Ball(wide.zero, INFINITY)


def exactly(number):
    return Ball(wide.mpf(float(number)))


def _size(x):
    return abs(narrow.convert(x))


def _sigmoid(x):
    return 1 / (1 + narrow.exp(-x)) if x <= 0 else wide.fsub(1, _sigmoid(-x))


def _odd(near, gap):
    """Give an odd function from its values near zero, and from its gap to 1 further out."""
    return lambda x: near(x) if abs(x) < 1 else wide.fsub(1, gap(abs(x))) * (1 if x > 0 else -1)


# Each has its function, and the limits at which it saturates.
FUNCTIONS = {
    "exp": (lambda x: wide.fadd(1, narrow.expm1(x)) if abs(x) < 1 else narrow.exp(x), [1]),
    "expm1": (lambda x: narrow.expm1(x) if x > -1 else wide.fsub(narrow.exp(x), 1), [-1]),
    "sigmoid": (_sigmoid, [1]),
    "tanh": (_odd(narrow.tanh, lambda x: 2 * _sigmoid(-2 * x)), [-1, 1]),
    "erf": (_odd(narrow.erf, narrow.erfc), [-1, 1]),
    "erfc": (lambda x: narrow.erfc(x) if x > 0 else wide.fsub(2, narrow.erfc(-x)), [2]),
    "softplus": (lambda x: narrow.log1p(narrow.exp(x)), []),
    "log1p": (lambda x: narrow.log(wide.fadd(1, x)) if abs(x) > 1e-30 else x, []),
    "hypot": (lambda x: narrow.hypot(1, x), []),
    "arcsinh": (narrow.asinh, []),
    **{name: (getattr(narrow, name), []) for name in ("log", "sqrt", "sinh", "cosh")},
}
GROWING = {"exp", "expm1", "sigmoid", "tanh", "erf", "erfc", "softplus", "sinh", "cosh"}


class Rounding:
    """The operations on balls, for one dtype."""

    def __init__(self, dtype, stable=False):
        limits, self.stable = np.finfo(dtype), stable
        self.has_infinite_exponential = False  # Truly so, from an infinite input, and not by overflow.
        self.unit = narrow.mpf(MARGIN * float(limits.eps))
        self.largest = INFINITY if stable else narrow.mpf(float(limits.max))
        self.least = ZERO if stable else narrow.mpf(MARGIN * float(limits.smallest_subnormal))
        self.largest_float, self.largest_exponent = float(limits.max), math.log(float(limits.max))

    def rounded(self, middle, radius, error=0):
        """Give the ball for a result. `error` is the size that one rounding is relative to."""
        if wide.isinf(middle):  # From an infinite input, or from the logarithm of an exact zero.
            return Ball(middle)
        if wide.isnan(middle) or not radius < INFINITY:
            return UNKNOWN
        radius += self.unit * error + (self.least if middle else 0)
        return Ball(middle, radius) if _size(middle) + radius < self.largest else UNKNOWN

    def _in_log_space(self, x, is_shifted):
        """Give the error of a result that may have been computed as the exponential of its logarithm.

        One that `is_shifted` has had that logarithm brought into range without rounding, as a softmax's has.
        """
        if not x or not wide.isfinite(x):
            return 0
        return _size(x) * (
            1 + min(abs(narrow.mag(x)), self.largest_exponent if is_shifted else math.inf) / MARGIN
        )

    def stored(self, x):
        return self.rounded(*x, _size(x.middle) if self.stable else 0)

    def add(self, a, b):
        if not (a.is_known and b.is_known):
            return UNKNOWN
        total = a.middle + b.middle
        return self.rounded(total, a.radius + b.radius, _size(total))

    def multiply(self, a, b, is_shifted=True):
        if not (a.is_known and b.is_known):
            return UNKNOWN
        product, (x, y) = a.middle * b.middle, (_size(a.middle), _size(b.middle))
        if (x == INFINITY and not y > b.radius) or (y == INFINITY and not x > a.radius):
            return UNKNOWN
        radius = a.radius * (y + b.radius) + b.radius * x
        # A sum may go on to cancel this product, as in `1 - tanh(x) ** 2` and `0.5 + 0.5 * erf(x)`.
        may_cancel = self.stable and _size(product) < self.largest_float
        gap = min(_size(abs(product) - limit) for limit in (1, 0.5)) if may_cancel else INFINITY
        return self.rounded(product, radius, min(gap, self._in_log_space(product, is_shifted)))

    def divide(self, a, b, is_shifted=True):
        x, y = _size(a.middle), _size(b.middle)
        if not (a.is_known and y > 2 * b.radius):
            return UNKNOWN
        quotient = wide.convert(narrow.fdiv(a.middle, b.middle))
        radius = (a.radius + b.radius * x / y) / (y - b.radius)
        return self.rounded(quotient, radius, self._in_log_space(quotient, is_shifted))

    def apply(self, name, x):
        function, limits = FUNCTIONS[name]
        if not x.is_known or (name in GROWING and LARGEST_ARGUMENT < _size(x.middle) + x.radius < INFINITY):
            return UNKNOWN
        points = [x.middle, x.middle - x.radius, x.middle + x.radius] if x.radius else [x.middle]
        values = [wide.convert(function(point)) for point in points]
        self.has_infinite_exponential |= name in GROWING and wide.isinf(values[0])
        if any(isinstance(value, wide.mpc) or value == INFINITY for value in values):
            return UNKNOWN
        middle = values[0]
        radius = max(_size(value - middle) for value in values)
        error = self._in_log_space(middle, name == "exp")
        if self.stable:
            error = min(
                [
                    error,
                    *(self._in_log_space(middle - limit, False) + LEAST_GAP / self.unit for limit in limits),
                ]
            )
        return self.rounded(middle, radius, error + (name == "log"))  # Its argument may have been scaled.
