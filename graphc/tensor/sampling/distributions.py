"""Distributions, as arithmetic on random bits. None loops until it succeeds, so all of them fuse."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core import Constant, Variable
from ...core.ops.elemwise import cast
from ...core.ops.random import WORD, RandomBits
from ...core.ops.reduction import ArgSort, Cumulative, reduce
from ...core.ops.scalar import (
    COS,
    EQ,
    ERF,
    EXP,
    FLOOR,
    LOG,
    LOG1P,
    MAXIMUM,
    MINIMUM,
    SELECT,
    SIGN,
    SQRT,
    like,
)
from ...core.ops.slicing import take_slice
from ...core.ops.special import GAMMALN
from ...core.ops.views import Dim, as_size, dimshuffle, iota, is_one, rebroadcast

Size = Sequence[Variable]

TRUNCATION = 2  # In standard deviations.
_MASS_WITHIN = math.erf(TRUNCATION / math.sqrt(2))
_EDGE_DENSITY = math.exp(-(TRUNCATION**2) / 2) / math.sqrt(2 * math.pi)
_TRUNCATED_DEVIATION = math.sqrt(1 - 2 * TRUNCATION * _EDGE_DENSITY / _MASS_WITHIN)
# On either side of a large rate, the chance that the terms or the trials run out is below 1e-14.
_POISSON_LARGE, _POISSON_TERMS, _POISSON_TRIALS = 10, 45, 24
_POISSON_TAG = 2**56  # Above every count, so that one integer holds a trial's number too.
POISSON_MOST = 1e11  # Beyond it, the test of acceptance loses its digits.


class Source:
    """The bits of one random variable. Each tensor of them takes the next value of the state."""

    def __init__(self, state: Variable) -> None:
        self.state = state
        self.used = 0

    @property
    def next_state(self) -> Variable:
        return self.state + np.array(self.used, "uint64")

    def bits(self, size: Size) -> Variable:
        words = RandomBits(tuple(map(is_one, size)))(self.next_state, *size)
        self.used += 1
        return words

    def spare_bits(self, size: Size) -> Variable:
        """Return more bits to go with the next ones, under another key. They leave the state where it is."""
        return RandomBits(tuple(map(is_one, size)))(self.next_state ^ np.uint64(2**63), *size)


def uniform(source: Source, size: Size, dtype: str) -> Variable:
    """Draw strictly between 0 and 1, so that its logarithm is finite: the middles of equal steps."""

    def below(power: int) -> Variable:  # Through int32, which processors convert in one instruction.
        return cast(cast(source.bits(size) & np.uint32(2**power - 1), "int32"), dtype)

    if dtype == "float32":
        return (below(23) + 0.5) * 2.0**-23
    return below(26) * 2.0**-26 + (below(26) + 0.5) * 2.0**-52  # No step is so big as to alarm a guard.


def uniform_for_half(source: Source, size: Size, dtype: str) -> Variable:
    """Draw strictly between 0 and 1, even once the result is rounded to float16."""
    return MINIMUM(uniform(source, size, dtype), 1 - 2.0**-11)


def normal(source: Source, size: Size, dtype: str) -> Variable:
    """Draw by the Box-Muller transform."""
    radius, turn = uniform(source, size, dtype), uniform(source, size, dtype)
    return SQRT(-2 * LOG(radius)) * COS(turn * like(turn, 2 * math.pi))


def truncated_normal(source: Source, size: Size, dtype: str) -> Variable:
    """Inverts the distribution function by Newton's method, from Polya's approximation of it."""
    mass = 2 * uniform(source, size, dtype) - 1
    mass = mass * like(mass, _MASS_WITHIN)
    x = SIGN(mass) * SQRT(LOG1P(-mass * mass) * like(mass, -math.pi / 2))
    for _ in range(2 if dtype == "float32" else 4):
        error = ERF(x * like(x, math.sqrt(0.5))) - mass
        x = x - error * EXP(0.5 * x * x) * like(x, math.sqrt(math.pi / 2))
    return MINIMUM(MAXIMUM(x, -TRUNCATION), TRUNCATION)


def standardised_truncated_normal(source: Source, size: Size, dtype: str) -> Variable:
    x = truncated_normal(source, size, dtype)
    return x / like(x, _TRUNCATED_DEVIATION)


def integers(source: Source, size: Size, low: Variable, high: Variable) -> Variable:
    """Draw from `low` to `high`, both included, as uint64s that wrap. The bias is about 2**-32 at most.

    The remainder of 64 bits is that even up to a count of 2**32. A larger count is also rotated at random.
    """
    first, word = cast(low, "uint64"), np.uint64(WORD)
    span = cast(high, "uint64") - first
    count = span + np.uint64(1)  # 0 stands for 2**64.
    turn = (span // word) * source.spare_bits(size) if _may_be_wide(low, high) else None
    bits = cast(source.bits(size), "uint64") * word + source.bits(size)
    offset = SELECT(EQ(count, 0), bits, bits % MAXIMUM(count, np.uint64(1)))
    if turn is not None:
        offset = offset + turn - SELECT(offset >= count - turn, count, np.uint64(0))
    return first + offset


def _may_be_wide(low: Variable, high: Variable) -> bool:
    if isinstance(low, Constant) and isinstance(high, Constant):
        return bool(np.any(high.data.astype(object) - low.data.astype(object) >= WORD))
    return True


def _with_last_axis(x: Variable) -> Variable:
    return dimshuffle(x, [*range(x.ndim), "x"])


def _trials(n: Variable, size: Size) -> tuple[list[Variable], Variable]:
    """Return the size with a leading axis for the most trials of any element, and which of those trials
    count.
    """
    most: Any = n.data.max(initial=0) if isinstance(n, Constant) else reduce("max", n, range(n.ndim))
    trials = as_size(most)
    numbers = rebroadcast(iota(trials), [is_one(trials)])
    return [trials, *size], dimshuffle(numbers, [0, *["x"] * len(size)]) < n


def binomial(source: Source, size: Size, n: Variable, p: Variable) -> Variable:
    """Counts successes trial by trial, which is exact for any n, and takes time in proportion to it."""
    if isinstance(n, Constant) and (n.data == 1).all():
        return uniform(source, size, p.dtype) < p
    each_trial, counted = _trials(n, size)
    return reduce("sum", cast((uniform(source, each_trial, p.dtype) < p) & counted, "int64"), [0])


def category(source: Source, size: Size, p: Variable) -> Variable:
    """Draw an index into the last axis of `p`, in proportion to it."""
    totals, rows = Cumulative("sum", p.ndim - 1)(p), [slice(None)] * (p.ndim - 1)
    point = uniform(source, size, p.dtype) * take_slice(totals, [*rows, -1])
    passed = take_slice(totals, [*rows, slice(-1)]) <= _with_last_axis(point)
    return reduce("sum", cast(passed, "int64"), [passed.ndim - 1])


def multinomial(source: Source, size: Size, n: Variable, p: Variable) -> Variable:
    each_trial, counted = _trials(n, size)
    chosen = _with_last_axis(category(source, each_trial, p))
    hits = EQ(chosen, iota(Dim(p.ndim - 1)(p))) & _with_last_axis(counted)
    return reduce("sum", cast(hits, "int64"), [0])


def _poisson_by_inversion(source: Source, size: Size, rate: Variable) -> Variable:
    point, term, count = uniform(source, size, "float64"), EXP(-rate), as_size(0)
    for k in range(1, _POISSON_TERMS):
        point, term = point - term, term * rate / k
        count = count + (point > 0)
    return count


def _poisson_by_rejection(source: Source, size: Size, rate: Variable) -> Variable:
    """Draw by Hörmann's transformed rejection.

    All the trials run at once, and the last that is accepted counts.
    """
    each_trial = [as_size(_POISSON_TRIALS), *size]
    u, v = uniform(source, each_trial, "float64") - 0.5, uniform(source, each_trial, "float64")
    b = SQRT(rate) * like(u, 2.53) + like(u, 0.931)
    a = b * like(u, 0.02483) - like(u, 0.059)
    edge = 0.5 - abs(u)
    k = FLOOR((2 * a / edge + b) * u + rate + like(u, 0.43))
    hat = (like(u, 1.1239) + like(u, 1.1328) / (b - like(u, 3.4))) / (a / (edge * edge) + b)
    accepted = (k >= 0) & (LOG(v * hat) <= k * LOG(rate) - rate - GAMMALN(k + 1))
    trial = dimshuffle(iota(each_trial[0]) + 1, [0, *["x"] * len(size)])
    tagged = SELECT(accepted, trial * _POISSON_TAG + cast(k, "int64"), cast(rate, "int64"))
    return reduce("max", tagged, [0]) & (_POISSON_TAG - 1)


def poisson(source: Source, size: Size, rate: Variable) -> Variable:
    """Draw in the same time for any rate."""
    if isinstance(rate, Constant) and (rate.data < _POISSON_LARGE).all():
        return _poisson_by_inversion(source, size, rate)
    large = _poisson_by_rejection(source, size, MAXIMUM(rate, _POISSON_LARGE))
    return SELECT(rate < _POISSON_LARGE, _poisson_by_inversion(source, size, rate), large)


def permutation(source: Source, size: Size, weights: Variable | None = None) -> Variable:
    """Draw along the last axis the order in which exponential clocks ring, at rates given by the weights."""
    keys = uniform(source, size, "float64")
    return ArgSort(len(size) - 1)(keys if weights is None else -LOG(keys) / abs(weights))  # Not -0.0.
