"""Results that fit their dtype are right, though the steps towards them would overflow, wrap or give NaN."""

import numpy as np
from backends import assert_same
from numpy.testing import assert_allclose

import graphc
import graphc.tensor as T
from graphc.tensor.nnet import bn
from graphc.tensor.nnet.ctc import ctc
from graphc.tensor.signal.pool import pool_2d


def test_float16_results_whose_squares_overflow(backend):
    x, one = T.matrix(dtype="float16"), np.ones(1, "float16")
    y, _, inverse = bn.batch_normalization_train(x, one, 0 * one)
    tested = bn.batch_normalization_test(x * 100, one, 0 * one, -40000 * one, 10000 * one)
    outputs = [x.std(), y, inverse, tested, T.cov(T.tile(x.T / 4, (1, 9))), x.norm(2), T.grad(x.std(), x)]
    assert {output.dtype for output in outputs[:5]} == {"float16"}
    expected = [350, [[-1], [1]], [1 / 350], [[100], [800]], 87.5**2 * 18 / 17, 500, [[-0.5], [0.5]]]
    for got, want in zip(graphc.function([x], outputs)(np.float16([[-300], [400]])), expected, strict=True):
        assert_allclose(got, want, rtol=2e-3)


def test_float16_counts_and_paths():
    graphc.config.mode, one = "FAST_COMPILE", np.ones(1, "float16")
    x = np.resize(np.float16([-1, 1]), (70_000, 1))
    assert bn.batch_normalization_train(x, one, one, running_mean=one, running_var=one)[-1].eval() == 1
    logits, rest = np.random.default_rng(0).normal(size=(40, 1, 3)).astype("float16"), ([[1, 2]], [40])
    assert_allclose(ctc(logits, *rest).eval(), ctc(logits.astype("float64"), *rest).eval(), rtol=1e-3)


def test_too_small_a_batch_leaves_the_running_statistics(backend):
    x, mean, var = T.dmatrix(), graphc.shared(np.zeros(1)), graphc.shared(np.ones(1))
    new = bn.batch_normalization_train(x, [1.0], [0.0], "per-activation", 1e-4, 0.5, mean, var)[-2:]
    step = graphc.function([x], new, updates=list(zip((mean, var), new, strict=True)))
    for batch, want in [([], [0, 1]), ([4], [2, 1]), ([1, 3], [2, 1.5])]:
        assert np.ravel(step(np.reshape(batch, (-1, 1)))).tolist() == want


def test_gradients_of_norms_and_deviations_at_zero(backend):
    x, value = T.dmatrix(), np.array([[0.0, 0, 0], [3, 0, 4]])
    spreads = [x.norm(L, axis=1) for L in (1, 2, 3, 0.5)] + [x.std(1), x.std(1, ddof=1, corrected=True)]
    second = T.grad((T.grad(x.norm(2, axis=1).sum(), x) * value).sum(), x)
    outputs = [T.stack(spreads), T.stack([T.grad(y.sum(), x) for y in spreads]), second]
    values, slopes, curvature = graphc.function([x], outputs)(value)
    row, centred = value[1], value[1] - value[1].mean()
    sizes = [np.linalg.norm(row, L) for L in (1, 2, 3, 0.5)] + [row.std(), row.std(ddof=1)]
    assert_allclose(values, np.outer(sizes, [0, 1]))
    want = [(row != 0) * (row.clip(1) / n) ** (L - 1) for L, n in zip((1, 2, 3, 0.5), sizes, strict=False)]
    assert_allclose(slopes[:, 1], [*want, centred / 3 / sizes[4], centred / 2 / sizes[5]])
    assert not slopes[:, 0].any() and abs(curvature).max() < 1e-15


def test_a_variance_is_never_negative():
    graphc.config.mode = "FAST_COMPILE"
    rows = T.constant(np.random.default_rng(0).uniform(size=(500, 1)).repeat(37, 1))
    assert rows.var(1, corrected=True).eval().min() >= 0
    assert T.var([1.0, 2], ddof=3).eval() == T.cov([1.0, 2], ddof=3).eval() == np.inf


def test_totals_of_small_integers_widen_as_in_numpy(backend):
    mask, small = T.vector(dtype="bool"), T.vector(dtype="uint8")
    outputs = [mask.cumsum(), small.cumsum(), small[:9].cumprod(), T.bincount(small), T.bincount(small, mask)]
    outputs.append(pool_2d(small.reshape((3, 100)), (3, 100), True, mode="sum"))
    ones, threes = np.ones(300, bool), np.full(300, 3, "uint8")
    expected = [ones.cumsum(), threes.cumsum(), threes[:9].cumprod(), *[np.bincount(threes)] * 2]
    expected.append(threes.sum().reshape(1, 1))
    for got, want in zip(graphc.function([mask, small], outputs)(ones, threes), expected, strict=True):
        assert_same(got, want)
