"""Matrix products at sizes that reach every edge of the tiles, the packing and the blocks."""

from dataclasses import replace

import numpy as np
import pytest
from fuzzing.devices import cpu_device
from numpy.testing import assert_allclose, assert_array_equal

import graphc
import graphc.tensor as T
from graphc.codegen.cpu import packing, tiled
from graphc.compile import functions
from graphc.runtime import system

# Rows, depth, columns. Later ones run on the general plan, which the second makes.
SIZES = [(37, 53, 101), (1, 1, 1), (6, 16, 16), (130, 7, 10), (3, 300, 70), (10, 0, 5), (70, 2100, 33)]


def whole_numbers(rng, *shape, dtype):
    """Their products are exact in any order."""
    return rng.randint(-4, 5, shape).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_layout_with_an_epilogue(backend, dtype):
    def build(m, a, at, b, bt, bias):
        return [
            m.dot(a, b) + bias,
            m.maximum(m.dot(at.T, b), 0),
            m.dot(a, bt.T).T * 2,
            m.dot(at.T, bt.T) > 0,
            m.dot(a[::-2], b[:, ::3]),
        ]

    inputs = [*(T.matrix(dtype=dtype) for _ in range(4)), T.vector(dtype=dtype)]
    f, rng = graphc.function(inputs, build(T, *inputs)), np.random.RandomState(0)
    for rows, depth, columns in SIZES:
        a, b = whole_numbers(rng, rows, depth, dtype=dtype), whole_numbers(rng, depth, columns, dtype=dtype)
        values = [a, a.T.copy(), b, b.T.copy(), whole_numbers(rng, columns, dtype=dtype)]
        for got, want in zip(f(*values), build(np, *values), strict=True):
            assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [(300, 130, 270), (13, 9000, 40), (600, 90, 10), (10, 200, 300), (1, 64, 200)],
)
def test_fixed_sizes_with_an_update_in_place(backend, rows, depth, columns):
    rng = np.random.RandomState(1)
    x, w = whole_numbers(rng, rows, depth, dtype="f"), whole_numbers(rng, depth, columns, dtype="f")
    g = whole_numbers(rng, rows, columns, dtype="f")
    weights, data, slope = graphc.shared(w), T.fmatrix(), T.fmatrix()
    outputs = [T.dot(data, weights), T.dot(slope, weights.T)]
    f = graphc.function([data, slope], outputs, updates=[(weights, weights - 2 * T.dot(data.T, slope))])
    forward, backward = f(x, g)
    assert_array_equal(forward, x @ w)
    assert_array_equal(backward, g @ w.T)
    assert_array_equal(weights.get_value(), w - 2 * x.T @ g)


def test_several_batch_row_and_summed_axes(backend):
    rng = np.random.RandomState(2)
    a, b = rng.randn(3, 5, 7, 19), rng.randn(19, 6, 5, 21)
    x, y = T.dtensor4(), T.dtensor4()
    outputs = [T.tensordot(x, y, [[1, 3], [2, 0]]), T.batched_dot(x[0], y[:, 0].dimshuffle(1, 0, 2))]
    summed, batched = graphc.function([x, y], outputs)(a, b)
    assert_allclose(summed, np.tensordot(a, b, [[1, 3], [2, 0]]), atol=1e-12)
    assert_allclose(batched, a[0] @ b[:, 0].transpose(1, 0, 2), atol=1e-12)


def test_a_matrix_replaced_by_its_own_product(backend):
    start = whole_numbers(np.random.RandomState(3), 50, 50, dtype="d")
    w = graphc.shared(start)
    graphc.function([], [], updates=[(w, w + T.dot(w, w))])()
    assert_array_equal(w.get_value(), start + start @ start)


def test_nan_and_infinity_stay_in_their_rows_and_columns(backend):
    a, b = np.ones((13, 9), "f"), np.ones((9, 19), "f")
    a[12, 8], b[0, 18], a[3, 0] = np.nan, np.inf, 0
    x, y = T.fmatrices("x", "y")
    with np.errstate(invalid="ignore"):
        assert_array_equal(graphc.function([x, y], T.dot(x, y))(a, b), (a[:, :, None] * b).sum(1))


@pytest.fixture
def small_cache(monkeypatch):
    """Makes small operands count as large. Gives a list of the blocks that are chosen."""
    chosen, choose = [], tiled.choose_blocks
    device = cpu_device.__wrapped__(replace(system.host_target(), l2_bytes=16 << 10))
    monkeypatch.setattr(functions, "open_device", lambda _: device)
    monkeypatch.setattr(tiled, "choose_blocks", lambda *args: chosen.append(choose(*args)) or chosen[-1])
    return chosen


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_large_matrix_streams_through_a_few_rows(small_cache, dtype):
    rng = np.random.RandomState(4)
    x, w = whole_numbers(rng, 7, 101, dtype=dtype), whole_numbers(rng, 101, 515, dtype=dtype)
    a, b, bt = (T.matrix(dtype=dtype) for _ in range(3))
    f = graphc.function([a, b, bt], [a @ b, T.maximum(a @ bt.T, 0)])
    for rows, depth, columns in [(7, 101, 515), (5, 90, 500), (1, 3, 2), (7, 0, 9)]:
        left, right = x[:rows, :depth], w[:depth, :columns]
        plain, rectified = f(left, right, right.T.copy())
        assert_array_equal(plain, left @ right)
        assert_array_equal(rectified, np.maximum(left @ right, 0))
    assert {"scalars", "panels"} <= {blocks.streams for blocks in small_cache}


def test_filters_are_packed_by_transposing_in_any_number_of_blocks(small_cache, monkeypatch):
    depths, permute = set(), packing.Packer._by_permuting

    def noting(packer, run):
        depths.add(packer.in_one_block)
        permute(packer, run)

    monkeypatch.setattr(packing.Packer, "_by_permuting", noting)
    rng, x = np.random.RandomState(5), T.ftensor4()
    filters = [whole_numbers(rng, 37, *shape, dtype="f") for shape in [(3, 3, 3), (70, 3, 2), (41, 4, 1)]]
    outputs = [
        T.nnet.conv2d(x[:, : w.shape[1]], graphc.shared(w), subsample=(2, 1), filter_flip=flip)
        for w in filters
        for flip in (False, True)
    ]
    images = whole_numbers(rng, 2, 70, 13, 9, dtype="f")
    found = graphc.function([x], outputs)(images)
    for got, want in zip(found, graphc.function([x], outputs, mode="FAST_COMPILE")(images), strict=True):
        assert_array_equal(got, want)
    assert depths == {False, True}
