"""A distribution's parameters are checked: constants at once, and others by a kernel in each call."""

import numpy as np
import pytest
from backends import assert_same

import graphc
import graphc.tensor as T
from graphc.random import MRG_RandomStreams, RandomStreams

NAN, INF = np.nan, np.inf
LINE = r"(?s)test_parameters\.py.*"

# A draw from a vector, a good vector, and bad ones with what the error says of each.
DRAWS = {
    "binomial p": (
        lambda v: RandomStreams(1).binomial((2, 3), p=v),
        np.float32([0, 0.5, 1 + 2**-23]),
        [([0, NAN, 2], "p is nan"), ([0, 1.5, 0], "p is 1.5"), ([-0.25, 0, 0], "p is -0.25")],
    ),
    "binomial n": (
        lambda v: MRG_RandomStreams().binomial(n=v, dtype="int8"),
        np.int32([0, 127]),
        [([3, -2], "n is -2"), ([3, 128], "128, which does not fit in int8")],
    ),
    "multinomial": (
        lambda v: RandomStreams(1).multinomial(n=9, pvals=v),
        np.float64([0.3333, 0.3333, 0.3333]),
        [([2, 3, 5], "up to 10.0"), ([0.25, 0.25, 0], "up to 0.5"), ([1.5, -0.5, 0], "negative")],
    ),
    "multinomial of weights": (
        lambda v: MRG_RandomStreams().multinomial(pvals=v[None]),
        np.float32([2, 0, 5]),
        [([0, 0, 0], "up to 0.0"), ([1, INF, 1], "up to inf"), ([1, NAN, 1], "up to nan")],
    ),
    "choice": (
        lambda v: RandomStreams(1).choice((2,), 3, replace=False, p=v),
        np.float16([0.333, 0.333, 0.333]),
        [([NAN] * 3, "up to nan"), ([2, 3, 5], "up to 10.0"), ([0, 1, 0], "2 different .* only 1")],
    ),
    "choice of weights": (
        lambda v: MRG_RandomStreams().choice(2, p=v[None], replace=False),
        np.float32([2, 0, 5]),
        [([2, -1, 5], "negative"), ([2, 0, 0], "only 1")],
    ),
    "normal": (lambda v: RandomStreams(1).normal(std=v), np.float64([0, 1]), [([1, -2], "std is -2.0")]),
    "uniform": (
        lambda v: RandomStreams(1).uniform(low=-v, high=v, dtype="float32"),
        np.float32([0, 1]),
        [([1, INF], "from -inf to inf"), ([3e38, 1], "no finite width"), ([1, NAN], "from nan")],
    ),
    "poisson": (lambda v: RandomStreams(1).poisson(lam=v), np.float64([0, 3]), [([1, NAN], "lam is nan")]),
    "integers": (
        lambda v: RandomStreams(1).random_integers(low=3, high=v, dtype="uint8"),
        np.int64([3, 255]),
        [([3, 2], "low is 3, above high, which is 2"), ([3, 256], "high is 256")],
    ),
}


@pytest.mark.parametrize("name", DRAWS)
def test_bad_parameters_fail_a_call_and_change_nothing(backend, name):
    build, good, bad = DRAWS[name]
    v, calls = T.vector(dtype=good.dtype), graphc.shared(0)
    draw = build(v)
    f = graphc.function([v], draw, updates={calls: calls + 1})
    f(good)
    state = draw.rng.get_value()
    for value, message in bad:
        with pytest.raises(ValueError, match=LINE + message):
            f(np.array(value, good.dtype))
    assert (calls.get_value(), draw.rng.get_value()) == (1, state)
    if backend != "interpreter" and name != "binomial n":  # There the most trials are a size.
        assert len(f.program.stages) == 1


@pytest.mark.parametrize(
    "attempt",
    [
        lambda r: r.binomial((2,), p=NAN),
        lambda r: r.binomial((2,), n=-1, p=T.scalar()),
        lambda r: r.binomial((2,), n=2, dtype="bool"),
        lambda r: r.multinomial(pvals=[0.5, 0.75]),
        lambda r: r.choice((2,), 0),
        lambda r: r.choice((2,), 300, dtype="int8"),
        lambda r: r.choice((2,), [1, 300], dtype="int8"),
        lambda r: r.choice((2,), 2, False, p=[0, 1]),
        lambda r: r.normal((2,), T.scalar(), -1),
        lambda r: r.uniform((2,), 0, INF),
        lambda r: r.permutation(n=-1),
        lambda r: r.permutation(n=129, dtype="int8"),
        lambda r: r.random_integers((2,), 0, 2**63),
        lambda r: r.poisson((2,), 300, dtype="int8").eval(),
    ],
)
def test_bad_constants_fail_at_their_line(attempt):
    with pytest.raises(ValueError, match=LINE + "Fix: "):
        attempt(RandomStreams(1))


def test_constant_parameters_need_no_check_kernel():
    rng, rate = RandomStreams(1), T.constant(0.25)
    draws = [rng.binomial((9,), p=0.5), rng.binomial((9,), p=1 - rate), rng.normal((9,), std=2 * rate)]
    f = graphc.function([], [*draws, rng.uniform((9,)), rng.choice((9,), 2, p=[0.5, 0.5])])
    f()
    assert not f.program.stages[0].plans[0].checks


def test_a_check_in_a_loop_stays_in_the_plan(backend):
    p, rng = T.fmatrix(), MRG_RandomStreams()
    draws, updates = graphc.scan(lambda row: rng.binomial(row.shape, p=row), p)
    f = graphc.function([p], draws, updates=updates)
    assert_same(f(np.float32([[0, 1], [1, 0]])), np.int64([[0, 1], [1, 0]]))
    with pytest.raises(ValueError, match=LINE + "p is 7.0"):
        f(np.float32([[0, 1], [7, 0]]))
    assert backend == "interpreter" or len(f.program.stages) == 1


def test_integers_are_even_over_any_range(backend):
    low, high, size = T.lvector(), T.lvector(), (6000, 4)
    ranges = [(-(2**63), 2**63 - 1), (-(2**62), 2**63 - 1), (0, 2**63 - 1), (-5, 2**33)]
    unsigned = RandomStreams(2).random_integers(size[:1], 2**62, 2**64 - 1, dtype="uint64")
    f = graphc.function([low, high], [RandomStreams(1).random_integers(size, low, high), unsigned])
    signed, unsigned = f(*np.int64(ranges).T)
    for draws, (first, last) in zip([*signed.T, unsigned], [*ranges, (2**62, 2**64 - 1)], strict=True):
        thirds = [(draw - first) * 3 // (last - first + 1) for draw in draws.tolist()]
        assert abs(np.bincount(thirds) - [2000] * 3).max() < 170 and abs((draws % 2).mean() - 0.5) < 0.03


def test_a_narrow_range_draws_alike_whether_or_not_it_is_constant():
    high = T.lscalar()
    given = RandomStreams(1).random_integers((50,), -3, high).eval({high: 9})
    assert_same(given, RandomStreams(1).random_integers((50,), -3, 9).eval())


def test_choice_keeps_floats_and_never_picks_a_weight_of_zero():
    assert set(RandomStreams(1).choice((50,), np.float32([0.25, 0.5])).eval()) == {0.25, 0.5}
    assert RandomStreams(1).choice((1,), 2, False, p=[-0.0, 1]).eval() == 1
    assert not RandomStreams(1).multinomial(n=9000, pvals=[0.5, 0.4995, 0]).eval()[-1]


def test_draws_and_their_checks_do_not_alarm_the_nan_guard():
    p, rng = T.dvector(), RandomStreams(1)
    draws = [
        rng.multinomial(pvals=p),
        rng.uniform(high=p),
        rng.normal(std=p),
        rng.random_integers((2,), 0, p.size),
    ]
    assert graphc.function([p], draws, mode=graphc.NanGuardMode())([0.5, 0.5])[0].sum() == 1
