"""Distributions, as arithmetic on random bits. None loops until it succeeds, so all of them fuse."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ...core import Constant, Variable
from ...core.ops.elemwise import cast
from ...core.ops.gathering import Scatter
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
    SUB,
    like,
)
from ...core.ops.searching import SearchSorted
from ...core.ops.slicing import take_slice
from ...core.ops.views import (
    Dim,
    as_size,
    broadcast,
    dims,
    dimshuffle,
    iota,
    is_one,
    positions_along,
    rebroadcast,
    with_rank,
)

Size = Sequence[Variable]

TRUNCATION = 2  # In standard deviations.
_MASS_WITHIN = math.erf(TRUNCATION / math.sqrt(2))
_EDGE_DENSITY = math.exp(-(TRUNCATION**2) / 2) / math.sqrt(2 * math.pi)
_TRUNCATED_DEVIATION = math.sqrt(1 - 2 * TRUNCATION * _EDGE_DENSITY / _MASS_WITHIN)
# On either side of a large mean, the chance that the terms or the trials run out is below 1e-14.
_LARGE_MEAN, _TERMS, _POISSON_TRIALS, _BINOMIAL_TRIALS = 10, 45, 24, 27
_FEW_TRIALS = 256  # Counting the successes of so many costs less than the trials of a rejection.
_LOG_ROOT_OF_TWO_PI = math.log(2 * math.pi) / 2
_TAG = 2**56  # Above every count, so that one integer holds a trial's number too.
MOST_EVENTS = 1e11  # Beyond it, the test of acceptance loses its digits.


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


def _most(n: Variable) -> Variable:
    return as_size(n.data.max(initial=0) if isinstance(n, Constant) else reduce("max", n, range(n.ndim)))


def _trials(n: Variable, trials: Variable, size: Size) -> tuple[list[Variable], Variable]:
    """Return the size with a leading axis for the trials, and which of those count for each element."""
    numbers = rebroadcast(iota(trials), [is_one(trials)])
    return [trials, *size], dimshuffle(numbers, [0, *["x"] * len(size)]) < n


def _log_factorial(k: Variable) -> Variable:
    """Give log(k!) within 1e-9, by Stirling's series. Unlike `gammaln`, it runs in vectors."""
    z = k + 7
    series = (like(k, 1 / 12) - (like(k, 1 / 360) - like(k, 1 / 1260) / (z * z)) / (z * z)) / z
    steps = math.prod((k + j for j in range(2, 7)), start=k + 1)  # From k! up to where the series is good.
    return SUB((z - 0.5) * LOG(z) - z + like(k, _LOG_ROOT_OF_TWO_PI) + series, LOG(steps))


def _last_accepted(accepted: Variable, counts: Variable, otherwise: Variable) -> Variable:
    """Give the count of the last trial that is accepted. Trials lie along the first axis."""
    trial = positions_along(accepted, 0) + 1
    tagged = SELECT(accepted, trial * _TAG + cast(counts, "int64"), cast(otherwise, "int64"))
    return reduce("max", tagged, [0]) & (_TAG - 1)


def _binomial_by_counting(source: Source, size: Size, n: Variable, p: Variable, trials: Variable) -> Variable:
    each_trial, counted = _trials(n, trials, size)
    return reduce("sum", cast((uniform(source, each_trial, p.dtype) < p) & counted, "int64"), [0])


def _binomial_by_inversion(source: Source, size: Size, n: Variable, p: Variable) -> Variable:
    point, term, count, odds = uniform(source, size, "float64"), EXP(n * LOG1P(-p)), as_size(0), p / (1 - p)
    for k in range(1, _TERMS):
        point, term = point - term, term * (n - (k - 1)) * (odds / k)
        count = count + ((point > 0) & (n >= k))
    return count


def _binomial_by_rejection(
    source: Source, size: Size, n: Variable, p: Variable, trials: Variable
) -> Variable:
    """Draw by Hörmann's transformed rejection (BTRS), for p up to a half. All the trials run at once."""
    u, v = uniform(source, [trials, *size], "float64") - 0.5, uniform(source, [trials, *size], "float64")
    deviation, mode, edge = SQRT(n * p * (1 - p)), FLOOR((n + 1) * p), 0.5 - abs(u)
    b = deviation * like(u, 2.53) + like(u, 1.15)
    a = b * like(u, 0.0248) + p * like(u, 0.01) - like(u, 0.0873)
    proposed = FLOOR((2 * a / edge + b) * u + n * p + 0.5)
    k = MINIMUM(MAXIMUM(proposed, 0), n)
    hat = (like(u, 2.83) + like(u, 5.1) / b) * deviation / (a / (edge * edge) + b)
    peak = _log_factorial(mode) + _log_factorial(n - mode)
    ratio = peak - _log_factorial(k) - _log_factorial(n - k) + (k - mode) * LOG(p / (1 - p))
    return _last_accepted(EQ(k, proposed) & (LOG(v * hat) <= ratio), k, mode)


def _binomial_of_many(source: Source, size: Size, n: Variable, p: Variable, trials: Variable) -> Variable:
    total, p = cast(n, "float64"), cast(p, "float64")
    rarer = MAXIMUM(MINIMUM(p, 1 - p), 0)
    is_rare = total * rarer < _LARGE_MEAN
    safe = SELECT(is_rare, 2 * _LARGE_MEAN, total), SELECT(is_rare, 0.5, rarer)
    frequent = _binomial_by_rejection(source, size, *safe, trials)
    count = SELECT(is_rare, _binomial_by_inversion(source, size, total, rarer), frequent)
    return SELECT(p > 0.5, cast(n, "int64") - count, count)


def binomial(source: Source, size: Size, n: Variable, p: Variable) -> Variable:
    """Count the successes of a few trials one by one. Any more take a time that does not depend on n."""
    most = _most(n)
    if isinstance(most, Constant):
        if most.data > _FEW_TRIALS:
            return _binomial_of_many(source, size, n, p, as_size(_BINOMIAL_TRIALS))
        if isinstance(n, Constant) and (n.data == 1).all():
            return uniform(source, size, p.dtype) < p
        return _binomial_by_counting(source, size, n, p, most)
    are_few = most <= _FEW_TRIALS  # The way that is not chosen is given next to no work.
    counted = _binomial_by_counting(source, size, n, p, as_size(SELECT(are_few, most, 0)))
    return SELECT(
        are_few, counted, _binomial_of_many(source, size, n, p, as_size(SELECT(are_few, 1, _BINOMIAL_TRIALS)))
    )


def category(source: Source, size: Size, p: Variable) -> Variable:
    """Draw an index into the last axis of `p`, in proportion to it."""
    totals, rows = Cumulative("sum", p.ndim - 1)(p), [slice(None)] * (p.ndim - 1)
    point = uniform(source, size, p.dtype) * take_slice(totals, [*rows, -1])
    return SearchSorted("right")(with_rank(take_slice(totals, [*rows, slice(-1)]), point.ndim + 1), point)


def multinomial(source: Source, size: Size, n: Variable, p: Variable) -> Variable:
    each_trial, counted = _trials(n, _most(n), size)
    chosen, classes = category(source, each_trial, p), Dim(p.ndim - 1)(p)
    if is_one(each_trial[0]):
        hits = EQ(_with_last_axis(chosen), iota(classes)) & _with_last_axis(counted)
        return reduce("sum", cast(hits, "int64"), [0])
    zeros = broadcast(np.int64(0), [*dims(chosen)[1:], classes])
    rows = [positions_along(chosen, axis) for axis in range(1, chosen.ndim)]
    counts = Scatter(0, accumulate=True)(zeros, cast(counted, "int64"), *rows, chosen)
    return rebroadcast(counts, (*chosen.broadcastable[1:], False))


def _poisson_by_inversion(source: Source, size: Size, rate: Variable) -> Variable:
    point, term, count = uniform(source, size, "float64"), EXP(-rate), as_size(0)
    for k in range(1, _TERMS):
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
    chance = k * LOG(rate) - rate - _log_factorial(MAXIMUM(k, 0))
    return _last_accepted((k >= 0) & (LOG(v * hat) <= chance), k, rate)


def poisson(source: Source, size: Size, rate: Variable) -> Variable:
    """Draw in the same time for any rate."""
    if isinstance(rate, Constant) and (rate.data < _LARGE_MEAN).all():
        return _poisson_by_inversion(source, size, rate)
    large = _poisson_by_rejection(source, size, MAXIMUM(rate, _LARGE_MEAN))
    return SELECT(rate < _LARGE_MEAN, _poisson_by_inversion(source, size, rate), large)


def permutation(source: Source, size: Size, weights: Variable | None = None) -> Variable:
    """Draw along the last axis the order in which exponential clocks ring, at rates given by the weights."""
    keys = uniform(source, size, "float64")
    return ArgSort(len(size) - 1)(keys if weights is None else -LOG(keys) / abs(weights))  # Not -0.0.
