"""Random streams: Philox's known answers, the rules of their state, and seeded statistics."""

import math
import pickle

import numpy as np
import pytest
import scipy.stats
from backends import assert_same

import graphc
import graphc.tensor as T
from graphc.core.ops.random import RandomBits, philox_block
from graphc.errors import NullTypeGradError, ShapeError
from graphc.random import MRG_RandomStreams, RandomStreams

DRAWS = 20000
both_kinds = pytest.mark.parametrize("kind", [RandomStreams, MRG_RandomStreams])


def assert_frequencies(counts, probabilities):
    """Each count lies within 4.5 standard deviations of what is expected."""
    p, total = np.asarray(probabilities), np.sum(counts)
    assert len(counts) == len(p)
    assert (abs(counts - total * p) <= 4.5 * np.sqrt(total * p * (1 - p))).all(), (counts, total * p)


def assert_distributed(draws, cdf):
    """The Kolmogorov-Smirnov test, at a level of about one in a thousand."""
    levels = np.vectorize(cdf)(np.sort(draws.astype("float64"), None))
    assert abs(levels - np.linspace(0, 1, draws.size)).max() < 1.95 / math.sqrt(draws.size)


def normal_cdf(x):
    return (1 + math.erf(x / math.sqrt(2))) / 2


@pytest.mark.parametrize(
    ("counter", "key", "block"),
    [
        ((0, 0), 0, (0xFF1DAE59, 0x6CD10DF2)),
        ((0xFFFFFFFF, 0xFFFFFFFF), 0xFFFFFFFF, (0x2C3F628B, 0xAB4FD7AD)),
        ((0x243F6A88, 0x85A308D3), 0x13198A2E, (0xDD7CE038, 0xF62A4C12)),
    ],
)
def test_reference_gives_the_published_answers(counter, key, block):
    assert philox_block(*np.array(counter, "uint64"), key) == block


def test_bits_are_philox_of_the_element_number_in_any_layout(backend):
    state, rows = T.scalar(dtype="uint64"), T.lscalar()
    bits = RandomBits((False, False))(state, rows, np.int64(37))
    f = graphc.function([state, rows], [bits, bits.T[::-1]])
    for key, counter, count in [(0, 0, 1), (0x13198A2E, 0x85A308D3, 3000), (2**32 - 1, 2**32 - 1, 5)]:
        want = philox_block(np.arange(count * 37, dtype="uint64"), np.uint64(counter), key)[0]
        want = want.astype("uint32").reshape(count, 37)
        for got, expected in zip(f(np.uint64(key << 32 | counter), count), [want, want.T[::-1]], strict=True):
            assert_same(got, expected)


def test_a_seed_gives_the_interpreter_s_masks_and_the_gradient_sees_them(backend):
    def dropout(**options):
        x = T.fmatrix()
        y = x * MRG_RandomStreams().binomial(x.shape, p=np.float32(0.3), dtype="float32")
        f = graphc.function([x], [y, T.grad(y.sum(), x)], **options)
        return [f(np.ones(shape, "float32")) for shape in [(5, 19), (5, 19), (300, 301), (0, 2)]]

    for (y, slope), (want, _) in zip(dropout(), dropout(mode="FAST_COMPILE"), strict=True):
        assert_same(y, want)
        assert_same(slope, want)


@both_kinds
def test_functions_share_the_state_and_seed_rewinds_it(backend, kind):
    rng = kind(3)
    r = rng.uniform((4,))
    f, g = graphc.function([], [r, r - r]), graphc.function([], r, updates=rng.updates())
    (first, nothing), second = f(), g()
    assert not nothing.any() and (first != second).all()
    rng.seed()
    assert_same(g(), first)
    copied_rng, copied = pickle.loads(pickle.dumps((rng, g)))
    assert_same(copied(), second)
    assert_same(g(), second)
    copied_rng.seed(4)
    assert_same(copied(), kind(4).uniform((4,)).eval())
    assert rng.state_updates == [(r.rng, r.rng.default_update)]


def test_default_seeds():
    graphc.config.mode = "FAST_COMPILE"
    assert MRG_RandomStreams().uniform(()).eval() == MRG_RandomStreams(12345).uniform(()).eval()
    assert RandomStreams().uniform().eval() != RandomStreams().uniform().eval()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_continuous_distributions(backend, dtype):
    graphc.config.floatX = dtype
    rng, size = MRG_RandomStreams(1), (DRAWS,)
    draws = [rng.uniform(size, -1, 3), rng.normal(size, 1, 2), rng.normal(size, 1, 2, truncate=True)]
    f = graphc.function([], draws)
    flat, bell, cut = f()
    assert flat.dtype == bell.dtype == cut.dtype == dtype
    assert_distributed(flat, lambda x: (x + 1) / 4)
    assert_distributed(bell, lambda x: normal_cdf((x - 1) / 2))
    assert_distributed(cut, lambda x: (normal_cdf((x - 1) / 2) - normal_cdf(-2)) / (1 - 2 * normal_cdf(-2)))
    assert -1 <= flat.min() < flat.max() <= 3 and 3.99 < abs(cut - 1).max() <= 4 and abs(bell - 1).max() > 7
    assert abs(np.corrcoef([flat, bell, cut, np.roll(bell, 1), *f()]) - np.eye(7)).max() < 0.03


def test_truncated_normals_invert_their_distribution_function(backend):
    flat = MRG_RandomStreams().uniform((999,), -1, 1).eval()
    cut = MRG_RandomStreams().normal((999,), truncate=True).eval()
    assert_same(np.vectorize(math.erf)(cut / math.sqrt(2)) / math.erf(math.sqrt(2)), flat, 1e-14)


@both_kinds
def test_binomial(backend, kind):
    rng, n = kind(2), T.lvector()
    draws = [
        rng.binomial((DRAWS,), p=0.2),
        rng.binomial((DRAWS, 3), n, 0.3),
        rng.binomial(p=np.array([0, 1.0]), n=9),
    ]
    single, several, certain = graphc.function([n], draws)([0, 2, 7])
    assert_frequencies(np.bincount(single), [0.8, 0.2])
    for column, trials in zip(several.T, [0, 2, 7], strict=True):
        exact = [math.comb(trials, k) * 0.3**k * 0.7 ** (trials - k) for k in range(trials + 1)]
        assert_frequencies(np.bincount(column, minlength=trials + 1), exact)
    assert_same(certain, np.int64([0, 9]))


def test_binomial_of_many_trials(backend):
    n, p = T.lscalar(), T.dscalar()
    f = graphc.function([n, p], RandomStreams(2).binomial((DRAWS // 4,), n, p))
    for trials, chance in [(9, 0.5), (257, 0.04), (300, 0.98), (1000, 0.6), (10**11, 2e-11), (10**11, 0.25)]:
        exact = scipy.stats.binom(trials, chance)
        ends = np.unique(exact.ppf([0.002, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98]))
        counts = np.bincount(np.searchsorted(ends, f(trials, chance)), minlength=len(ends) + 1)
        assert_frequencies(counts, np.diff([0, *exact.cdf(ends), 1]))
    assert (set(f(500, 0)), set(f(500, 1))) == ({0}, {500})
    with pytest.raises(ValueError, match=r"1e\+11 or less"):
        f(10**12, 0.5)


@both_kinds
def test_multinomial(backend, kind):
    rng, p, row = kind(3), T.fmatrix(), np.float32([0.25, 0, 0.625, 0.125, 0])
    f = graphc.function([p], [rng.multinomial(pvals=p), rng.multinomial(n=4, pvals=p, dtype="float32")])
    for counts, n, dtype in zip(f(np.tile(row, (DRAWS, 1))), [1, 4], ["int64", "float32"], strict=True):
        assert_same(counts.sum(1), np.full(DRAWS, n, dtype))
        assert_frequencies(counts.sum(0), row)
        assert counts[:, 0].var() == pytest.approx(n * 0.25 * 0.75, rel=0.05)


def test_integers_and_choice(backend):
    rng, size, p = RandomStreams(4), (DRAWS,), [0.5, 0, 0.2, 0.3]
    draws = [
        rng.random_integers(size, -2, 2),
        rng.random_integers(size, 0, 2**50),
        rng.choice(size, 3),
        rng.choice(size, np.arange(4) * 2, p=p),
        rng.choice((2, 3), 6, replace=False),
        MRG_RandomStreams().choice(2, p=np.tile(p, (DRAWS, 1)), replace=False),
    ]
    small, large, plain, weighted, distinct, pairs = graphc.function([], draws)()
    assert_frequencies(np.bincount(small + 2), [0.2] * 5)
    assert_distributed(large, lambda x: x / 2**50)
    assert_frequencies(np.bincount(plain), [1 / 3] * 3)
    assert_frequencies(np.bincount(weighted)[::2], p)
    assert distinct.shape == (2, 3) and sorted(distinct.flat) == list(range(6))
    assert_frequencies(np.bincount(pairs[:, 0]), p)
    assert_frequencies(np.bincount(pairs[pairs[:, 0] == 0, 1]), [0, 0, 0.4, 0.6])


def test_permutations(backend):
    rng, x = RandomStreams(5), T.dmatrix()
    shuffled = rng.shuffle_row_elements(x)
    f = graphc.function([x], [rng.permutation((DRAWS,), 3), shuffled, T.grad((shuffled**2).sum(), x)])
    value = np.arange(40.0).reshape(2, 20)
    orders, rows, slope = f(value)
    assert_frequencies(np.unique(orders, axis=0, return_counts=True)[1], [1 / 6] * 6)
    assert_same(np.sort(rows), value)
    assert (np.diff(rows - value, axis=0) != 0).any()
    assert_same(slope, 2 * value)


def test_types_and_inferred_sizes():
    graphc.config.floatX, graphc.config.mode = "float32", "FAST_COMPILE"
    rng, size = RandomStreams(6), T.lvector()
    assert rng.uniform((1, 3)).type == T.TensorType("float32", [True, False])
    assert rng.normal((3,), T.dscalar()).dtype == "float64"
    assert rng.normal((3,), T.dscalar(), dtype="float32").dtype == "float32"
    assert rng.normal(avg=np.zeros((2, 1)), std=np.ones(3)).eval().shape == (2, 3)
    assert rng.uniform(size, ndim=2).eval({size: [4, 5]}).shape == (4, 5)
    assert rng.multinomial((3,), 5, [0.2, 0.8]).eval().sum(1).tolist() == [5] * 3
    assert rng.permutation(n=3).eval().shape == (3,)


@both_kinds
def test_parameters_have_no_gradient(kind):
    p, rng = T.dvector(), kind(1)
    draws = [rng.binomial(p.shape, p=p, dtype=dtype) for dtype in ("float64", "int64", "bool")]
    draws += [rng.normal(p.shape, avg=p), rng.normal(p.shape, avg=p) > 0, rng.multinomial(pvals=p)]
    draws.insert(0, graphc.scan(lambda: rng.binomial(p.shape, p=p), n_steps=2)[0][-1])
    delayed, _ = graphc.scan(
        lambda a: (rng.binomial(p.shape, p=p), a), None, [p.zeros_like("int64"), None], n_steps=2
    )
    draws.insert(0, delayed[1][-1])
    for options in ({}, {"connection_pattern": [[True]]}, {"rop_overrides": lambda inputs, changes: changes}):
        draws.insert(0, graphc.OpFromGraph([p], [rng.binomial(p.shape, p=p)], **options)(p))
    for draw in draws:
        for cost in ((draw * p).sum(), T.switch(draw, p, 0).sum()):
            with pytest.raises(NullTypeGradError, match=r"test_random_streams\.py"):
                T.grad(cost, p)
            with pytest.raises(NullTypeGradError, match=r"test_random_streams\.py"):
                T.Rop(cost, p, p)
            assert T.grad(cost, p, consider_constant=[draw]).type == p.type
        assert T.grad((graphc.gradient.zero_grad(draw) * p).sum(), p).type == p.type
    noisy, _ = graphc.scan(lambda: p > rng.uniform(p.shape), n_steps=2)
    assert T.grad((noisy * p).sum(), p).type == p.type  # Its parameters are constant.
    assert T.Rop((noisy * graphc.gradient.zero_grad(draws[0]) * p).sum(), p, p).ndim == 0
    assert T.grad(T.log(p)[draws[-1].argmax()], p).type == p.type  # As an index, as in a policy gradient.


@pytest.mark.parametrize(
    ("attempt", "error"),
    [
        (lambda: MRG_RandomStreams(0), ValueError),
        (lambda: RandomStreams(-1), ValueError),
        (lambda: RandomStreams(1.5), ValueError),
        (lambda: RandomStreams().binomial((2,), p=1.5), ValueError),
        (lambda: RandomStreams().binomial((2,), n=2.5), TypeError),
        (lambda: RandomStreams().random_integers((2,), 3, 2), ValueError),
        (lambda: RandomStreams().uniform(T.lvector()), ValueError),
        (lambda: MRG_RandomStreams().multinomial(), TypeError),
        (lambda: MRG_RandomStreams().choice(p=T.matrix()), NotImplementedError),
        (lambda: RandomStreams().uniform((-1,)).eval(), ShapeError),
        (lambda: RandomStreams().uniform((2**17, 2**16)).eval(), ShapeError),
        (lambda: RandomStreams().choice((4,), 3, replace=False).eval(), ShapeError),
        (lambda: RandomStreams().choice((4,), 3, p=[0.5, 0.5]).eval(), ShapeError),
    ],
)
def test_mistakes_name_the_line(backend, attempt, error):
    with pytest.raises(error, match=r"(?s)test_random_streams\.py.*Fix: "):
        attempt()


def test_poisson_counts_have_their_frequencies(backend):
    rates, stream, given = T.dvector(), RandomStreams(1), [0, 0.3, 9.9, 10, 900, 1e11]
    f = graphc.function([rates], [stream.poisson((DRAWS // 4, 6), rates), stream.poisson((DRAWS,), 2.5)])
    (none, *columns), fixed = (draws.T for draws in f(given))
    assert none.dtype == "int64" and not none.any()
    for rate, counts in zip([*given[1:], 2.5], [*columns, fixed], strict=True):
        edges = np.unique(np.floor(rate + math.sqrt(rate) * np.linspace(-2.5, 2.5, 11)).clip(0))
        chances = np.diff([0, *scipy.stats.poisson.cdf(edges, rate), 1])
        assert_frequencies(np.bincount(np.searchsorted(edges, counts)), chances)
    for refused in (lambda: f([1, -1, 1, 1, 1, 1]), lambda: stream.poisson((2,), np.inf)):
        with pytest.raises(ValueError, match="lam is"):
            refused()


def test_truncated_normal_has_the_deviation_that_is_asked_for():
    draws = MRG_RandomStreams().truncated_normal((DRAWS,), 1, 3).eval()
    assert abs(draws.mean() - 1) < 0.1 and abs(draws.std() - 3) < 0.05
    assert 6.7 < abs(draws - 1).max() <= 6 / 0.8796


def test_multinomial_without_replacement_is_choice():
    p = np.tile([0.5, 0, 0.25, 0.25], (50, 1))
    older = MRG_RandomStreams().multinomial_wo_replacement(n=3, pvals=p).eval()
    assert_same(older, MRG_RandomStreams().choice(3, replace=False, p=p).eval())
    assert (np.sort(older) == [0, 2, 3]).all()
