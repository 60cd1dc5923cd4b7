"""A gradient reads the very values that the forward pass compared, drew or got from a callback."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import graphc
import graphc.tensor as T
from graphc import sparse
from graphc.gradient import disconnected_grad
from graphc.ifelse import ifelse
from graphc.random import RandomStreams
from graphc.tensor.signal.pool import pool_2d

H, M = T.dvector(), T.dmatrix()
PRODUCT = graphc.OpFromGraph([H, M], [H.dot(M)], grad_overrides=["default", "default"])
# From a row, the state and a matrix: a scalar.
EXTREMES = {
    "max": lambda x, h, V: h.dot(V).max(),
    "min of a formula": lambda x, h, V: T.tanh(h.dot(V)).min(),
    "of a sequence": lambda x, h, V: x.dot(V).max() * h[0],
    "of sums of a sequence": lambda x, h, V: (x[:, None] * V).sum(0).max() * h[0],
    "of an invariant": lambda x, h, V: (V.T.dot(V[:, 0]) + h[:4]).max(),
    "pooled": lambda x, h, V: pool_2d(h.dot(V).reshape((2, 2)), (2, 2), ignore_border=True).sum(),
    "through an OpFromGraph": lambda x, h, V: PRODUCT(x, V).max(),
    "through a branch": lambda x, h, V: ifelse(x[0] > 0, h.dot(V), x.dot(V)).max(),
    "by hand": lambda x, h, V: T.switch(T.eq(s := h.dot(V), s.max()), s, 0).sum(),
}


def test_extremes_of_products_in_a_loop(backend):
    rng, (xs, V) = np.random.default_rng(0), T.dmatrices(2)
    W = rng.normal(size=(32, 32)) / 8
    costs = []
    for extreme in EXTREMES.values():

        def step(x, h, last, extreme=extreme):
            h = T.tanh(x + h.dot(W) + last)
            return h, extreme(x, h, V), extreme(x * 2, -h, V)

        _, fed_back, stacked = graphc.scan(step, xs, [np.zeros(32), np.float64(0), None])[0]
        costs.append(fed_back.sum() + stacked.sum())
    x, v, direction = rng.normal(size=(20, 32)), rng.normal(size=(32, 4)) / 20, rng.normal(size=(32, 4))
    slopes = graphc.function([xs, V], [(graphc.grad(cost, V) * direction).sum() for cost in costs])(x, v)
    values = graphc.function([xs, V], T.stack(costs), mode="FAST_COMPILE")
    differences = (values(x, v + 1e-7 * direction) - values(x, v - 1e-7 * direction)) / 2e-7
    for name, got, want in zip(EXTREMES, slopes, differences, strict=True):
        assert_allclose(got, want, rtol=1e-5, err_msg=name)


CALLS = []


@graphc.as_op([T.dvector], [T.dvector])
def noise(h):
    CALLS.append(h)
    return np.random.default_rng(len(CALLS)).uniform(1, 2, len(h))


def noisy(h):
    return h * noise(disconnected_grad(h))


@graphc.as_op([T.dvector], [sparse.csr_dmatrix])
def sparse_noise(h):
    CALLS.append(h)
    factors = np.random.default_rng(len(CALLS)).uniform(1, 2, len(h))
    # Each call stores one more zero, so that no two results have one size.
    places = [0] * len(CALLS) + list(range(len(h)))
    return scipy.sparse.csr_matrix(
        (np.r_[np.zeros(len(CALLS)), factors], places, [0, *len(CALLS) + 1 + np.arange(len(h))])
    )


def sparsely_noisy(h):
    return sparse.structured_dot(sparse_noise(disconnected_grad(h)), h[:, None])[:, 0]


def repeated(step, x, times=3):
    return graphc.scan(step, outputs_info=x, n_steps=times)[0][-1]


def growing(x):
    def step(n, h):
        return h * noise(T.ones((n,), "float64")).sum()

    return graphc.scan(step, T.as_tensor_variable(np.array([1, 3, 2])), x)[0][-1]


OPAQUE = graphc.OpFromGraph([H], [noisy(H)], grad_overrides=["default"])
# Each is linear in x, and calls back this many times.
CALLBACKS = {
    "in a loop": (lambda x: repeated(noisy, x), 3),
    "sparse, in a loop": (lambda x: repeated(sparsely_noisy, x), 3),
    "sparse, in a branch in a loop": (
        lambda x: repeated(lambda h: ifelse(h[0] > 1, 2 * h, sparsely_noisy(h)), x),
        1,
    ),
    "of an invariant": (lambda x: repeated(lambda h: h * noise(np.ones(2)), x), 3),
    "of changing lengths": (growing, 3),
    "in nested loops": (lambda x: repeated(lambda h: repeated(noisy, h, 2), x), 6),
    "in checkpoints": (
        lambda x: graphc.scan_checkpoints(noisy, None, x, n_steps=5, save_every_N=2)[0][-1],
        5,
    ),
    "in an OpFromGraph": (OPAQUE, 1),
    "in an OpFromGraph in a loop": (lambda x: repeated(OPAQUE, x), 3),
    "in a loop that stops": (
        lambda x: graphc.scan(lambda t, h: (noisy(h), graphc.until(t > 0)), T.arange(5), x)[0][-1],
        2,
    ),
    "in a branch": (lambda x: noisy(ifelse(x[0] > 0, noisy(x), x)), 2),
    "in the other branch": (lambda x: noisy(ifelse(x[0] < 0, noisy(x), x)), 1),
    "in nested branches": (lambda x: noisy(ifelse(x[0] > 0, noisy(ifelse(x[1] > 0, noisy(x), x)), x)), 3),
    "in a branch in a loop": (lambda x: repeated(lambda h: ifelse(h[0] > 1, 2 * h, noisy(h)), x), 1),
    "in a loop in a branch": (lambda x: noisy(ifelse(x[0] > 0, repeated(noisy, x), x)), 4),
    "in a loop before a branch": (lambda x: ifelse((y := repeated(noisy, x))[0] > 0, 2 * y, x), 3),
}


@pytest.mark.parametrize("name", CALLBACKS)
def test_a_callback_runs_once_so_the_gradient_fits_the_value(name):
    (build, count), x = CALLBACKS[name], T.dvector()
    y = build(x)
    slope = graphc.grad((y**2).sum() / 2, x)
    f = graphc.function(
        [x], [y**2, slope, graphc.grad(slope.sum(), x), y * T.Rop(y, x, x)], mode="FAST_COMPILE"
    )
    CALLS.clear()
    value, *derivatives = f(np.ones(2))
    assert len(CALLS) == count
    assert_allclose(derivatives, [value] * 3)


def test_callbacks_in_compiled_and_stored_functions(backend):
    x = T.dvector()
    y = growing(CALLBACKS["in a branch in a loop"][0](x))
    f = pickle.loads(pickle.dumps(graphc.function([x], [y, graphc.grad(y.sum(), x)])))
    CALLS.clear()
    assert_allclose(*f(np.ones(2)))
    assert len(CALLS) == 4


def test_a_callback_that_decides_the_branch_in_which_it_is_used_again():
    x = T.dvector()
    drawn = noise(x)
    first = ifelse(x[0] > 0, drawn, x)
    f = graphc.function([x], [first, ifelse(first[1] > 0, drawn, x)], mode="FAST_COMPILE")
    for at, count in [([1, 1], 1), ([-1, 1], 1), ([-1, -1], 0)]:
        CALLS.clear()
        f(at)
        assert len(CALLS) == count


def test_draws_move_on_though_the_updates_of_their_loops_are_dropped(backend):
    def draws(seed=1):
        return graphc.scan(lambda: RandomStreams(seed).uniform(()), n_steps=4)[0]

    f = graphc.function([], T.concatenate([draws(2), graphc.scan(draws, n_steps=2)[0].flatten()]))
    assert len({*f(), *f(), *f()}) == 36


def test_a_truncated_gradient_reaches_the_initial_rows_that_its_steps_read(backend):
    x, h = T.dvectors(2)
    slopes = []
    for kept in (4, 3, 2, 1):
        taps = {"initial": h, "taps": [-3, -1]}
        states, _ = graphc.scan(lambda a, s, t: a + 0.5 * s + 0 * t, x, taps, truncate_gradient=kept)
        slopes.append(graphc.grad(states.sum(), h))
    got = graphc.function([x, h], slopes)(np.zeros(4), np.zeros(3))
    assert_allclose(got, [[0.75, 0.5, 0.5], [0, 0.5, 0.5], [0, 0, 0.5], [0, 0, 0]])


def test_more_steps_than_rows(backend):
    x = T.dmatrix()
    f = graphc.function([x], graphc.scan(lambda row: row.max(), x, n_steps=9)[0])
    with pytest.raises(ValueError, match="n_steps is 9, but .* only 2 steps"):
        f(np.eye(2))


def test_gradients_over_many_steps_keep_their_digits(backend):
    x, w, v = T.vector(dtype="float16"), T.scalar(dtype="float16"), T.vector(dtype="float16")
    slopes = graphc.grad(graphc.map(lambda a: a * w + (a * v).sum(), x)[0].sum(), [w, v])
    got = graphc.function([x, w, v], slopes)(np.ones(3000, "float16"), np.float16(0), np.zeros(1, "float16"))
    assert [(g.dtype, g.sum()) for g in got] == [("float16", 3000)] * 2


def test_the_gradient_of_what_two_branches_share_runs_only_if_one_is_taken(backend):
    x, i, (a, b) = T.dvector(), T.lvector(), T.bscalars(2)
    shared = T.sin(x[i]).sum()
    cost = ifelse(a, shared, x.sum()) + ifelse(b, 2 * shared, x.sum())
    f = graphc.function([x, i, a, b], graphc.grad(cost, x))
    np.testing.assert_array_equal(f([0, 0], [9], 0, 0), [2, 2])
    for first, second in (1, 0), (0, 1), (1, 1):
        np.testing.assert_allclose(
            f([0, 0], [1], first, second), np.add([0, first + 2 * second], 2 - first - second)
        )


def test_the_change_of_a_gradient_through_blocks_of_unequal_length():
    def gradient(loop, **options):
        states = loop(lambda h: h + T.nlinalg.svd(h, False)[0] ** 2, None, M, n_steps=3, **options)[0]
        return T.Rop(graphc.grad(states[-1].sum(), M), M, M * M)

    changes = [gradient(graphc.scan), gradient(graphc.scan_checkpoints, save_every_N=2)]
    f = graphc.function([M], changes, mode="FAST_COMPILE")
    assert_allclose(*f(np.random.default_rng(0).normal(size=(3, 2))))
