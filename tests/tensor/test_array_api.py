"""NumPy's vocabulary on `T` gives NumPy's values and shapes, on seeded random arguments."""

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import graphc
import graphc.tensor as T

SEEDS = range(25)


@pytest.fixture(autouse=True)
def interpreted(restored_settings):
    graphc.config.mode = "FAST_COMPILE"


def symbolic(value):
    """Make a variable that holds an array. Its axes of length 1 broadcast, as NumPy's do."""
    return graphc.shared(value, broadcastable=[n == 1 for n in value.shape])


def assert_same(got, want):
    got = got.eval()
    assert (got.shape, got.dtype) == (np.shape(want), np.asarray(want).dtype)
    assert_allclose(got, want, rtol=1e-10, atol=1e-12)


def thinned(rng, shape):
    """Give a shape that broadcasts to this one."""
    return [n if rng.random() < 0.7 else 1 for n in shape[rng.integers(len(shape) + 1) :]]


@pytest.mark.parametrize("seed", SEEDS)
def test_matmul(seed):
    rng = np.random.default_rng(seed)
    *batch, m, k, n = rng.integers(1, 4, 6)
    a = rng.normal(size=[*thinned(rng, batch), m, k] if seed % 4 else k)
    b = rng.normal(size=[*thinned(rng, batch), k, n] if seed % 5 else k)
    for product in (symbolic(a) @ symbolic(b), a @ symbolic(b), symbolic(a) @ b):
        assert product.owner.op.name == "dot"
        assert_same(product, a @ b)


def test_bare_integers_are_sizes():
    value = np.arange(12.0).reshape(3, 4)
    x = symbolic(value)
    for sizes in [(-1, 1), (-1, 2), (12,), (2, 3, 2), ((4, 3),)]:
        assert_same(x.reshape(*sizes), value.reshape(*sizes))
    assert_same(x.reshape(x.shape[1], 3).transpose(1, 0), value.reshape(4, 3).T)
    vector = graphc.shared(np.array([6, 2]))
    for result in (x.reshape(vector, 2), x.reshape(vector, ndim=2), T.reshape(x, newshape=(6, 2))):
        assert_same(result, value.reshape(6, 2))


@pytest.mark.parametrize("axis", [0, 1, -1, (0, 2), (2, 1), ()])
def test_softmax_along_axes(axis):
    value = np.random.default_rng(0).normal(size=(2, 3, 4)) * 1000
    x = symbolic(value)
    assert_same(T.nnet.softmax(x, axis=axis), scipy.special.softmax(value, axis))
    assert_same(T.nnet.logsoftmax(x, axis), scipy.special.log_softmax(value, axis))
    assert_same(T.log(T.nnet.softmax(x, axis)), scipy.special.log_softmax(value, axis))


def test_softmax_of_a_vector_is_a_row_only_without_an_axis():
    assert [T.nnet.softmax(T.vector(), axis).ndim for axis in (None, 0, -1)] == [2, 1, 1]
    assert T.nnet.softmax(T.tensor4()).ndim == 4


@pytest.mark.parametrize("seed", SEEDS)
def test_take_along_axis(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 4, rng.integers(1, 4))
    axis, value = rng.integers(-len(shape), len(shape)), rng.normal(size=shape)
    picked = [n if rng.random() < 0.7 else 1 for n in shape]
    picked[axis] = rng.integers(0, 4)
    places = rng.integers(-shape[axis], shape[axis], picked)
    want = np.take_along_axis(value, places, axis)
    assert_same(T.take_along_axis(symbolic(value), symbolic(places), axis), want)
