"""`Rop`, `Lop`, Jacobians, Hessians and the checking of gradients. Each primitive's `Rop` is tested apart."""

import numpy as np
import pytest
from backends import assert_same
from slopes import check_slopes

import graphc
import graphc.tensor as T
from graphc import gradient
from graphc.ifelse import ifelse

rng = np.random.default_rng(0)
V, U, W, ROWS = rng.normal(size=3), rng.normal(size=3), rng.normal(size=(3, 3)), rng.normal(size=(5, 3))


def run(inputs, outputs, *values):
    return graphc.function(inputs, outputs, mode="FAST_COMPILE", on_unused_input="ignore")(*values)


def test_products_and_matrices_of_derivatives(backend):
    x, u = T.dvectors("x", "u")
    y = T.tanh(T.dot(W, x))
    slope = T.grad(y.sum(), x)
    outputs = [T.jacobian(y, x), T.Rop(y, x, u), T.Lop(y, x, u), T.hessian(y.sum(), x), T.Rop(slope, x, u)]
    t = np.tanh(W @ V)
    jacobian, hessian = (1 - t * t)[:, None] * W, W.T * (-2 * t * (1 - t * t)) @ W
    wanted = [jacobian, jacobian @ U, U @ jacobian, hessian, hessian @ U]
    for got, want in zip(graphc.function([x, u], outputs)(V, U), wanted, strict=True):
        assert_same(got, want, 1e-12)


def recurrence(row, h, w):
    return T.tanh(row + T.dot(w, h))


LOOPS = {
    "plain": lambda xs, h, w: graphc.scan(recurrence, xs, h, w)[0],
    "last row": lambda xs, h, w: graphc.foldr(recurrence, xs, h, w)[0],
    "taps": lambda xs, h, w: graphc.scan(
        lambda row, a, b: T.sin(a * row + T.dot(w, b) + h), xs, {"initial": w[:2], "taps": [-2, -1]}
    )[0],
    "until": lambda xs, h, w: graphc.scan(
        lambda row, k, h: ([recurrence(row, h, w)], graphc.until(k >= 2)), [xs, T.arange(5)], h
    )[0],
    "nested": lambda xs, h, w: graphc.map(lambda row: graphc.scan(recurrence, xs * row, h, w)[0][-1], w)[0],
    "branch": lambda xs, h, w: graphc.scan(
        lambda row, h: ifelse(row[0] > 0, recurrence(row, h, w), h * h), xs, h
    )[0],
    "checkpoints": lambda xs, h, w: graphc.scan_checkpoints(recurrence, xs, h, w, save_every_N=2)[0],
}


@pytest.mark.parametrize("name", LOOPS)
def test_forward_mode_and_second_derivatives_through_loops(name):
    check_slopes(LOOPS[name], ROWS, V, W)


def test_compiled_hessian_products_through_a_loop_and_a_convolution(backend):
    w, v = T.dmatrices("w", "v")
    image = LOOPS["plain"](ROWS, V, w)[None, None]
    slope = T.grad(T.sqr(T.nnet.conv2d(image, w[None, None])).sum(), w)
    products = graphc.function([w, v], [T.Rop(slope, w, v), T.grad((slope * v).sum(), w)])(W, W.T)
    high, low = (run([w], slope, W + h * W.T) for h in (1e-6, -1e-6))
    for got in products:
        assert_same(got, (high - low) / 2e-6, 1e-6)


def test_checkpoints_give_every_nth_row_and_the_last():
    rows, kept = run([], [LOOPS[name](ROWS, V, W) for name in ("plain", "checkpoints")])
    assert_same(kept, rows[[1, 3, 4]])


def test_forward_mode_keeps_stable_forms_and_markers():
    x, far = T.dvector("x"), np.array([-800.0, 0.0, 800.0])
    outputs = [T.log(T.nnet.sigmoid(x)), T.switch(x > 0, T.sqrt(x * 2), 0), x**2, gradient.zero_grad(x)]
    outputs.append(gradient.grad_clip(x, 0, 0.5))
    wanted = [[1, 0.5, 0], [0, 0, 1 / 40], 2 * far, np.zeros(3), np.ones(3)]
    for got, want in zip(run([x], T.Rop(outputs, x, T.ones_like(x)), far), wanted, strict=True):
        assert_same(got, want, 1e-14)


def test_lop_adds_the_gradients_of_outputs_that_feed_each_other():
    x = T.dvector("x")
    y = 2 * x
    assert_same(run([x], T.Lop([y, y * y], x, [U, U]), V), 2 * U + 8 * V * U, 1e-14)


def test_a_jacobian_sees_the_draw_that_its_function_does():
    x = T.dvector("x")
    y = x * graphc.random.RandomStreams(1).uniform((3,), dtype="float64")
    value, jacobian = run([x], [y, T.jacobian(y, x)], V)
    assert_same(jacobian @ V, value, 1e-14)


def test_constant_and_empty_jacobians():
    x = T.dvector("x")
    assert_same(run([x], T.hessian(x.sum(), x), V), np.zeros((3, 3)))
    assert_same(run([x], T.jacobian(x[:0], x), V), np.zeros((0, 3)))


def test_subgraph_gradients_chain():
    a, b = T.dvectors("a", "b")
    hidden = T.tanh(a)
    cost = (hidden * b).sum()
    [for_b], [for_hidden] = gradient.subgraph_grad([b], [hidden], cost=cost)
    [for_a], _ = gradient.subgraph_grad([a], [], start={hidden: for_hidden})
    results = run([a, b], [for_a, for_b, *T.grad(cost, [a, b])], V, U)
    assert_same(np.array(results[:2]), results[2:])


def test_disconnected_outputs():
    x, y = T.dvectors("x", "y")
    with pytest.raises(gradient.DisconnectedInputError, match="disconnected_outputs"):
        T.Rop(y * 2, x, x)
    assert T.Rop(y * 2, x, x, "ignore", "None") is None
    assert_same(T.Rop(y * 2, x, x, "ignore").eval({y: V}), np.zeros(3))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_verify_grad_tells_right_from_wrong(dtype):
    points = [W.astype(dtype), V.astype(dtype)]
    T.verify_grad(lambda w, x: T.tanh(T.dot(w, x)), points, mode="FAST_COMPILE")
    with pytest.raises(gradient.GradientError, match="of input 1"):
        T.verify_grad(lambda w, x: T.dot(w, gradient.grad_scale(x, 1.1)), points, mode="FAST_COMPILE")
    with pytest.raises(gradient.GradientError, match="nan"):
        T.verify_grad(lambda x: T.sqrt(-abs(x)), points[1:], mode="FAST_COMPILE")
