"""Very long float32 sums in scatters and products stay accurate, and round alike in every plan."""

import numpy as np
import pytest
from backends import assert_same
from numpy.testing import assert_allclose

import graphc
import graphc.tensor as T

TERM = np.float32(0.1)  # Added in one chain, 100,000 of these are 1.4e-4 off, and 300,000 are 3e-3 off.


@pytest.mark.parametrize("row", [(), (19,)])
def test_the_gradient_of_rows_that_are_gathered_very_often(backend, row):
    count = 40_000 if backend == "cuda-sim" else 600_000
    table, places = graphc.shared(np.ones((500, *row), "float32")), T.lmatrix()
    f = graphc.function([places], T.grad((table[places.T] * TERM).sum(), table))
    for period in (2, 512):  # The first row takes half of the points, and then 511 in 512.
        value = np.where(np.arange(count) % period, 0, np.arange(count) % 499).reshape(-1, 2)
        want = np.multiply.outer(np.bincount(value.ravel(), minlength=500), np.full(row, TERM, "float64"))
        assert_allclose(f(value), want, rtol=5e-5)


def test_a_long_scatter_rounds_alike_in_every_plan_and_keeps_infinities(backend):
    x, places, rows = T.fmatrix(), T.lvector(), T.fmatrix()
    rng = np.random.default_rng(0)
    values = (
        np.ones((40, 3), "float32"),
        rng.integers(0, 3, 9001),
        rng.normal(size=(40, 9001)).astype("float32"),
    )
    values[2][0, 5] = np.inf
    f = graphc.function([x, places, rows], T.inc_subtensor(x[:, places], rows))
    fixed = f(*values)
    want = values[0] + np.stack([values[2][:, values[1] == k].sum(1, "float64") for k in range(3)], 1)
    assert_allclose(fixed, want, atol=1e-3)
    graphc.config.threads = 1
    g = graphc.function([x, places, rows], T.inc_subtensor(x[:, places], rows))
    for count in (5, 7):
        g(values[0][:count], values[1][:count], values[2][:count, :count])
    assert_same(g(*values), fixed)


@pytest.mark.parametrize("summed", [(300_001,), (2, 150_001), (1001, 300)])
def test_a_product_over_very_many_terms(backend, summed):
    a, b = (T.TensorType("float32", [False] * (len(summed) + 1))() for _ in range(2))
    f, g = (graphc.function([a, b], T.sqrt(T.tensordot(a, b, len(summed)))) for _ in range(2))
    left, right = np.ones((2, *summed), "float32"), np.full((*summed, 3), TERM) * np.float32([1, 2, 3])
    fixed = f(left, right)
    assert_allclose(fixed**2, [right.reshape(-1, 3).sum(0, "float64")] * 2, rtol=1e-4)
    if backend == "cpu":
        for cut in (70, 290):
            part = (
                (slice(summed[0] - 1), *[slice(-cut)] * (len(summed) - 1)) if summed[1:] else (slice(-cut),)
            )
            assert_allclose(g(left[:, *part], right[part])[0, 0] ** 2, right[part].size / 30, rtol=1e-4)
        assert_same(g(left, right), fixed)


def test_the_gradient_of_a_padded_filter_over_large_images():
    x, w = T.ftensor4(), graphc.shared(np.zeros((2, 1, 3, 3), "float32"))
    f = graphc.function([x], T.grad(T.nnet.conv2d(x, w, border_mode="half").sum(), w))
    counts = np.outer([499, 500, 499], [399, 400, 399]) * 3
    assert_allclose(f(np.full((3, 1, 500, 400), TERM)), [[counts * 0.1]] * 2, rtol=1e-4)
