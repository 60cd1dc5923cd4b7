"""What the compiler makes of a function: its kernels, its memory, and when it compiles again."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphc
import graphc.tensor as T
from graphc.runtime.extents import Sizes
from graphc.runtime.plan import launches_in


def plans(f):
    return [plan for stage in f.program.stages for plan in stage.plans]


def launches(f):
    return list(launches_in(plans(f)[-1].steps))


def network(dtype, widths=(40, 70, 10)):
    rng = np.random.RandomState(0)
    x, y = T.matrix(dtype=dtype), T.lvector()
    params, h = [], x
    for n_in, n_out in itertools.pairwise(widths):
        w, b = (
            graphc.shared(rng.randn(n_in, n_out).astype(dtype) / n_in),
            graphc.shared(np.zeros(n_out, dtype)),
        )
        params += [w, b]
        logits = T.dot(h, w) + b
        h = T.tanh(logits)
    loss = T.nnet.categorical_crossentropy(T.nnet.softmax(logits), y).mean()
    updates = [(p, p - 0.125 * g) for p, g in zip(params, T.grad(loss, params), strict=True)]
    return graphc.function([x, y], loss, updates=updates), params


def batch(size, dtype, width=40):
    rng = np.random.RandomState(size)
    return rng.randn(size, width).astype(dtype), rng.randint(0, 10, size)


def test_a_chain_of_row_operations_is_one_kernel_with_no_temporaries():
    x = T.fmatrix()
    centred = x - x.mean(1, keepdims=True)
    f = graphc.function([x], T.nnet.softmax(centred / T.sqrt((centred**2).mean(1, keepdims=True) + 1)))
    f(np.ones((5, 33), "f"))
    assert (len(launches(f)), plans(f)[0].arena_bytes) == (1, 0)


def test_a_layer_is_one_kernel_and_views_are_none():
    x, w, b = T.fmatrix(), T.fmatrix(), T.fvector()
    f = graphc.function([x, w, b], T.tanh(T.dot(x[1:].T, w[::2]) + b).flatten())
    f(np.ones((4, 5), "f"), np.ones((6, 7), "f"), np.ones(7, "f"))
    assert (len(launches(f)), plans(f)[0].arena_bytes) == (1, 0)


def test_training_updates_every_parameter_in_place():
    f, params = network("float32")
    storage = [p.get_value(borrow=True) for p in params]
    f(*batch(30, "f"))
    assert all(p.get_value(borrow=True) is array for p, array in zip(params, storage, strict=True))
    assert len(plans(f)[0].outputs) == 1
    assert len(launches(f)) <= 10


def test_an_embedding_update_touches_only_its_rows():
    table, rows = graphc.shared(np.ones((1000, 8))), T.lvector()
    f = graphc.function([rows], [], updates=[(table, table - 0.25 * T.grad((table[rows] ** 2).sum(), table))])
    f([3, 3, 7])
    assert_array_equal(table.get_value()[:8, 0], [1, 1, 1, 0, 1, 1, 1, 0.5])
    assert plans(f)[0].overwrites and plans(f)[0].arena_bytes < 1000
    assert all(launch.schedule.work < 1000 for launch in launches(f))


def test_dead_buffers_are_reused():
    x = h = T.dmatrix()
    w = T.dmatrix()
    for _ in range(20):
        h = T.tanh(T.dot(h, w))
    f = graphc.function([x, w], h)
    f(np.ones((64, 32)), np.ones((32, 32)))
    assert plans(f)[0].arena_bytes == 2 * 64 * 32 * 8
    assert len({launch.source.name for launch in launches(f)}) == 1
    values = [np.ones((128, 32)), np.ones((32, 32))]
    f(*values)
    assert Sizes(values)(plans(f)[1].arena_bytes) <= (2 * 128 + 32) * 32 * 8  # With a packed copy of w.


def test_any_number_of_batch_sizes_takes_two_plans():
    f, _ = network("float32")
    for size in (32, 7, 1, 100, 32, 13):
        f(*batch(size, "f"))
    assert len(plans(f)) == 2


def test_slices_of_a_data_set_share_a_plan_until_the_short_one():
    values = np.arange(230.0).reshape(115, 2)
    data, index = graphc.shared(values), T.lscalar()
    f = graphc.function([index], data[index * 10 : (index + 1) * 10].sum(0))
    for i in range(13):
        assert_array_equal(f(i), values[i * 10 : (i + 1) * 10].sum(0))
        assert len(plans(f)) == (1 if i < 11 else 2)
    assert plans(f)[0].arena_bytes == 0


def test_masks_of_any_count_take_two_plans_for_their_stage():
    x, values = T.dvector(), np.arange(50.0)
    f = graphc.function([x], x[x > 0] * 2)
    for shift in range(0, 60, 7):
        assert_array_equal(f(values - shift), 2 * (values - shift)[values > shift])
    assert len(plans(f)) == 3


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("size", [1, 50, 900])
def test_training_rounds_alike_on_any_plan_and_any_number_of_threads(dtype, size):
    def trained(threads, other_size):
        with graphc.config.change_flags(threads=threads):
            f, params = network(dtype)
        start = [p.get_value() for p in params]
        if other_size:
            f(*batch(other_size, dtype))
            for p, value in zip(params, start, strict=True):
                p.set_value(value)
        return [f(*batch(size, dtype)) for _ in range(2)] + [p.get_value() for p in params]

    for specialised, general in zip(trained(1, None), trained(3, 11), strict=True):
        assert_array_equal(specialised, general)


@pytest.mark.parametrize("shape", [(300, 250), (1, 70001), (70001, 1), (3, 11)])
def test_sums_round_alike_on_any_plan(shape):
    def function():
        x = T.dmatrix()
        return graphc.function([x], [x.sum(), x.sum(0), x.sum(1), x.T.sum(1), T.dot(x, x[0]), x / x.sum(0)])

    values, general = np.random.RandomState(4).rand(*shape), function()
    general(np.ones((2, 5)))
    results = function()(values)
    for specialised, other in zip(results, general(values), strict=True):
        assert_array_equal(specialised, other)
    assert_allclose(results[1], values.sum(0), rtol=1e-12)
    assert_allclose(results[0], values.sum(), rtol=1e-12)


def test_a_recomputed_maximum_still_gets_its_gradient(backend):
    x, w = T.fmatrix(), T.fvector()
    f = graphc.function([x, w], T.grad(T.tanh(x * w + 0.1).max(1).sum(), x))
    rng = np.random.RandomState(5)
    slopes = f(rng.rand(40, 37).astype("f"), 0.5 + rng.rand(37).astype("f"))
    assert_array_equal((slopes != 0).sum(1), 1)


def test_a_block_of_an_axis_of_length_one_may_be_empty(backend):
    x, y, start = T.dmatrix(), T.dmatrix(), T.lscalar()
    f = graphc.function([x, y, start], T.inc_subtensor(x[:, start:], y))
    for first in (0, 1, 0, 1):
        assert_array_equal(f(np.ones((3, 1)), np.ones((3, 1 - first)), first), np.full((3, 1), 2.0 - first))


def test_size_arithmetic_that_overflows_is_refused():
    x, i = T.dvector(), T.lscalar()
    f = graphc.function([x, i], x[i * 4 :])
    with pytest.raises(OverflowError, match="64 bits"):
        f(np.arange(6.0), 2**62)
    assert_array_equal(f(np.arange(6.0), 1), [4, 5])


@pytest.mark.parametrize(("dtype", "length"), [("float64", 3), ("float64", 13), ("float32", 11)])
def test_short_rows_are_unrolled_and_round_as_long_ones_do(dtype, length):
    x, values = T.matrix(dtype=dtype), np.exp(9 * np.random.default_rng(0).normal(size=(41, length)))
    outputs = [x / x.sum(1, keepdims=True), (-0.0 * x).sum(1), x.prod(1)]
    fixed, general = (graphc.function([x], outputs, allow_input_downcast=True) for _ in range(2))
    general(values[:, :2])
    for got, want in zip(fixed(values), general(values), strict=True):
        assert got.tobytes() == want.tobytes()
    assert not any(launch.kernel.inner for launch in launches_in(fixed.program.stages[0].plans[0].steps))
