"""The part of graphc's API that formulas use, on arrays of balls, with a tape for their gradients.

It imports nothing of graphc.
"""

import functools
import math
from types import SimpleNamespace

import numpy as np

from .balls import UNKNOWN, Ball, exactly

ONE = exactly(1)


def _negative(x):
    return Ball(-x.middle, x.radius)


class Tape:
    """Records numbers in the order that they are made. `rounding` is that of the line being run."""

    def __init__(self, rounding):
        self.rounding, self.numbers = rounding, []

    def array(self, values):
        return np.frompyfunc(lambda value: Number(self, exactly(value)), 1, 1)(values)

    def backward(self, cost):
        """Give each number that the cost uses its `slope`. Unused ones have none, so they spread no NaN."""
        cost.slope = ONE
        for number in reversed(self.numbers):
            for source, pull in number.sources if number.slope else ():
                term = pull(number.slope)
                source.slope = source.rounding.add(source.slope, term) if source.slope else term


def _binary(method):
    @functools.wraps(method)
    def call(self, other):
        return NotImplemented if isinstance(other, np.ndarray) else method(self, self.like(other))

    return call


class Number:
    """`sources` pairs each operand with a function from this number's slope to that operand's share."""

    def __init__(self, tape, ball, *sources, is_masked=False):
        self.tape, self.ball, self.sources, self.slope = tape, ball, sources, None
        self.rounding, self.is_masked = tape.rounding, is_masked  # A zero that a `switch` chose is masked.
        tape.numbers.append(self)

    def like(self, value):
        return value if isinstance(value, Number) else Number(self.tape, exactly(value))

    def copy(self):
        return Number(self.tape, self.ball, (self, lambda g: g))

    def stored(self):
        """Give it as the value of a line. If a stable one barely fits its dtype, any result will do."""
        if self.rounding.stable and abs(self.ball.middle) * 64 > self.tape.rounding.largest:
            return Number(self.tape, UNKNOWN, (self, lambda g: UNKNOWN))
        return Number(self.tape, self.tape.rounding.stored(self.ball), (self, lambda g: g))

    def __neg__(self):
        return Number(self.tape, _negative(self.ball), (self, _negative))

    def __abs__(self):
        return _larger(self, -self)

    def __gt__(self, other):
        return self.ball.middle > other

    @_binary
    def __add__(self, other):
        total = self.tape.rounding.add(self.ball, other.ball)
        return Number(self.tape, total, (self, lambda g: g), (other, lambda g: g))

    @_binary
    def __mul__(self, other):
        if self.is_masked or other.is_masked:
            return self.like(0)
        times, a, b = self.tape.rounding.multiply, self.ball, other.ball
        return Number(
            self.tape, times(a, b, False), (self, lambda g: times(g, b)), (other, lambda g: times(g, a))
        )

    @_binary
    def __truediv__(self, other):
        if self.is_masked:
            return self.like(0)
        rounding, b = self.tape.rounding, other.ball
        quotient = rounding.divide(self.ball, b, False)
        return Number(
            self.tape,
            quotient,
            (self, lambda g: rounding.divide(g, b)),
            (other, lambda g: _negative(rounding.multiply(rounding.divide(g, b), quotient))),
        )

    __radd__, __rmul__ = __add__, __mul__
    __sub__, __rsub__ = _binary(lambda a, b: a + -b), _binary(lambda a, b: b + -a)
    __rtruediv__ = _binary(lambda a, b: b / a)

    def __pow__(self, power):
        if power == 2:
            return self * self
        times, y = self.tape.rounding.multiply, (1 / self).ball
        return Number(self.tape, y, (self, lambda g: _negative(times(g, times(y, y)))))

    def __rpow__(self, base):
        return _apply("exp", self * math.log(base))


def _larger(a, b):
    """Near a tie the gradient may go to either or to both."""
    if not (a.ball.is_known and b.ball.is_known):
        return Number(a.tape, UNKNOWN, (a, lambda g: UNKNOWN), (b, lambda g: UNKNOWN))
    winner = a if a.ball.middle > b.ball.middle else b
    if abs(a.ball.middle - b.ball.middle) > a.ball.radius + b.ball.radius:
        return winner.copy()
    ball = Ball(winner.ball.middle, max(a.ball.radius, b.ball.radius))
    return Number(a.tape, ball, (a, lambda g: UNKNOWN), (b, lambda g: UNKNOWN))


def _bell(r, x):
    return r.multiply(exactly(2 / math.sqrt(math.pi)), r.apply("exp", _negative(r.multiply(x, x))))


# From a rounding, the argument and the result: the slope, or what the gradient is divided by.
SLOPES = {
    "exp": lambda r, x, y: y,
    "expm1": lambda r, x, y: r.apply("exp", x),
    "sigmoid": lambda r, x, y: r.multiply(y, r.apply("sigmoid", _negative(x))),
    "softplus": lambda r, x, y: r.apply("sigmoid", x),
    "tanh": lambda r, x, y: r.add(ONE, _negative(r.multiply(y, y))),
    "erf": lambda r, x, y: _bell(r, x),
    "erfc": lambda r, x, y: _negative(_bell(r, x)),
    "sinh": lambda r, x, y: r.apply("cosh", x),
    "cosh": lambda r, x, y: r.apply("sinh", x),
}
DIVISORS = {
    "log": lambda r, x, y: x,
    "log1p": lambda r, x, y: r.add(ONE, x),
    "sqrt": lambda r, x, y: r.add(y, y),
    "arcsinh": lambda r, x, y: r.apply("hypot", x),
}


def _apply(name, x):
    rounding = x.tape.rounding
    y = rounding.apply(name, x.ball)
    by, rule = (rounding.multiply, SLOPES[name]) if name in SLOPES else (rounding.divide, DIVISORS[name])
    return Number(x.tape, y, (x, lambda g: by(g, rule(rounding, x.ball, y))))


def _switch(condition, a, b):
    chosen = a if condition else b
    if isinstance(chosen, Number):
        return chosen
    return Number((b if condition else a).tape, exactly(chosen), is_masked=chosen == 0)


def _dot(a, b):
    """Unlike other operations, a product lets NaN in from single elements that are not used."""
    product = a.dot(b)
    for number in product.flat:
        number.slope = exactly(0)
    return product


def _softmax(x):
    """It takes the maximum off, which has no gradient."""
    top = T.max(x, 1, keepdims=True)
    weights = T.exp(x - np.frompyfunc(lambda t: Number(t.tape, Ball(t.ball.middle)), 1, 1)(top))
    return weights / weights.sum(1, keepdims=True)


T = SimpleNamespace(
    **{name: np.frompyfunc(functools.partial(_apply, name), 1, 1) for name in SLOPES | DIVISORS},
    switch=np.frompyfunc(_switch, 3, 1),
    maximum=np.frompyfunc(_larger, 2, 1),
    max=np.frompyfunc(_larger, 2, 1).reduce,
    concatenate=np.concatenate,
    stack=np.stack,
    dot=_dot,
    cast=lambda x, dtype: x,
)


def _scan(step, rows, state):
    return np.stack([state := step(row, state) for row in rows]), {}


NAMES = {
    "T": T,
    "graphc": SimpleNamespace(
        scan=_scan, map=lambda step, rows: (np.stack([step(*row) for row in zip(*rows, strict=True)]), {})
    ),
    "ifelse": lambda test, a, b: a if test else b,
    "boxed": lambda step, *operands: step(*operands),
    "as_real": lambda x: x,
    "sigmoid": T.sigmoid,
    "softplus": T.softplus,
    "softmax": _softmax,
}
