"""What the cost does not use gives no gradient, even if it is NaN. And slopes stay right at the extremes."""

import numpy as np
from costs import blank
from numpy.testing import assert_allclose

import graphc
import graphc.tensor as T
from graphc.codegen.ir.tasks import Block
from graphc.codegen.plan.planning import build_plan
from graphc.core import toposort
from graphc.core.ops.scalar import SELECT
from graphc.ifelse import ifelse
from graphc.runtime.plan import Loop
from graphc.tensor.nnet import categorical_crossentropy, conv2d, softmax
from graphc.tensor.signal.pool import pool_2d

NAN = np.nan
KEPT = np.array([True, False, True])
# Each adds up the first and the last element of a vector.
CHOICES = {
    "indices": lambda v: v[[0, 2]].sum(),
    "a slice": lambda v: v[::2].sum(),
    "a mask": lambda v: v[T.as_tensor_variable(KEPT).nonzero()].sum(),
    "a switch": lambda v: T.switch(KEPT, v, 0).sum(),
    "an overwrite": lambda v: T.set_subtensor(v[1], 0).sum(),
    "an overwrite by indices": lambda v: T.set_subtensor(v[[1]], 0).sum(),
}


def test_unused_elements(backend):
    w, bad = T.dvector(), np.array([1, NAN, 2])
    formulas = [
        lambda w, t: (w - t) ** 2,
        lambda w, t: T.sqrt(w * t) / t,
        lambda w, t: T.log(T.tanh(w * t) + 2) * T.nnet.sigmoid(t * w),
        lambda w, t: T.stack([w * t, w]).prod(0),
        lambda w, t: T.stack([w * t, w]).cumprod(0)[-1],
        lambda w, t: softmax(T.stack([w * t, w], 1))[:, 0],
        lambda w, t: T.log(T.exp(T.stack([w * t, w])).sum(0)),
    ]
    choices = [*CHOICES.values(), lambda v: v[0] + v[2], lambda v: T.sort(v)[:2].sum()]
    got = graphc.function([w], [graphc.grad(c(f(w, bad)), w) for f in formulas for c in choices])([1, 2, 3])
    clean = [graphc.grad(f(w, np.array([1.0, 1, 2]))[::2].sum(), w).eval({w: [1, 2, 3]}) for f in formulas]
    assert_allclose(got, np.repeat(clean, len(choices), 0), equal_nan=False)


def test_unused_samples_stay_out_of_the_gradients_of_weights(backend):
    rng, x = np.random.default_rng(0), T.dtensor4()
    weights = [graphc.shared(rng.normal(size=shape)) for shape in [(2, 1, 2, 2), (8, 5), (5, 3), (8,)]]
    maps = pool_2d(T.tanh(conv2d(x, weights[0])), (2, 2), ignore_border=True).flatten(2)
    p = softmax(T.nnet.relu(maps.dot(weights[1]) + 1).dot(weights[2]))
    losses = categorical_crossentropy(p, T.arange(3)) + maps.dot(weights[3]) ** 2
    f = graphc.function([x], [g for choose in CHOICES.values() for g in graphc.grad(choose(losses), weights)])
    images = rng.normal(size=(3, 1, 5, 5))
    for got, want in zip(f(np.where(KEPT[:, None, None, None], images, NAN)), f(images), strict=True):
        assert_allclose(got, want, equal_nan=False)


def test_a_choice_of_samples_is_followed_back_through_any_layer(backend):
    x, (w, c), rows = T.dmatrix(), (T.dmatrix(), T.dscalar()), T.as_tensor_variable(KEPT).nonzero()
    h = x.dot(w)
    layers = [
        w.dot(x.T).T,
        h[:, :2] * T.nnet.sigmoid(h[:, 2:]),
        h[:, [0, 3]],
        T.concatenate([h, x], 1),
        T.concatenate([h[:1], h[1:]]),
        T.set_subtensor(x[:, 0], h[:, 1]),
        T.inc_subtensor(x[[2, 1, 0]], h[::-1]),
        h.cumsum(1),
        T.sort(h),
        h.reshape((3, 2, 2)).swapaxes(1, 2).flatten(2),
        ifelse(c > 0, T.tanh(h), h),
    ]
    costs = [T.sin(y)[rows].sum() for y in layers]
    costs += [h[rows].var() + h[rows].mean(), h[::-1][::2].sum(), (h.T * T.switch(KEPT, c, 0)).sum()]
    f = graphc.function([x, w, c], [graphc.grad(cost, w) for cost in costs])
    data, weights = np.random.default_rng(0).normal(size=(2, 4, 4))
    for got, want in zip(
        f(np.where(KEPT[:, None], data[:3], NAN), weights, 1), f(data[:3], weights, 1), strict=True
    ):
        assert_allclose(got, want, equal_nan=False)


def test_unused_steps_and_outputs(backend):
    w, xs = T.dscalar(), np.array([1, 4, NAN])
    (states, _), _ = graphc.scan(lambda x, h: [h + T.sqrt(w * x), T.log(-w)], xs, [np.float64(0), None])
    assert_allclose(graphc.function([w], graphc.grad(states[1], w))(1), 1.5)


def test_a_nan_that_is_used_still_shows(backend):
    w = T.dvector()
    slope = graphc.grad((w * np.array([NAN, NAN, 1]))[1:].sum(), w)
    assert_allclose(graphc.function([w], slope)([1, 2, 3]), [0, NAN, 1])


def test_second_derivatives_where_the_first_is_zero(backend):
    x = T.dvector()
    slope = graphc.grad(T.sqr(T.log(x) * T.exp(x - 1))[::2].sum(), x)
    assert_allclose(graphc.function([x], graphc.grad(slope.sum(), x))([1, -1, 1]), [2, 0, 2])


def test_slopes_at_extremes(backend):
    x, v = T.fvector(), np.array([2.0, 50, 80])
    cases = {
        T.nnet.sigmoid(x): np.exp(-v) / (1 + np.exp(-v)) ** 2,
        T.nnet.sigmoid(-x): -np.exp(-v) / (1 + np.exp(-v)) ** 2,
        T.arcsinh(T.exp(x)): np.exp(v) / np.hypot(1, np.exp(v)),
        T.arcsinh(-T.exp(-x)): np.exp(-v) / np.hypot(1, np.exp(-v)),
        T.arccosh(T.exp(x)): np.exp(v) / np.sqrt(np.exp(2 * v) - 1),
        T.arctan2(T.exp(x), np.exp(v).astype("float32")): [0.5] * 3,
        T.arctan2(T.exp(-x), np.exp(-v).astype("float32")): [-0.5] * 3,
        T.erfcx(x * 100): -100 / np.sqrt(np.pi) * ((100 * v) ** -2 - 1.5 * (100 * v) ** -4),
    }
    got = graphc.function([x], [graphc.grad(y.sum(), x) for y in cases])(v.astype("float32"))
    assert_allclose(got, list(cases.values()), rtol=1e-5)


def test_derivatives_of_a_power_at_zero(backend):
    x, y = T.dvectors(2)
    by_x, by_y = graphc.grad((x**y).sum(), [x, y])
    f = graphc.function([x, y], [by_x, graphc.grad(by_x.sum(), y), graphc.grad(by_y.sum(), x)])
    b = np.array([0.0, 1, 2])
    assert_allclose(f(np.full(3, 4.0), b)[1:], [4 ** (b - 1) * (1 + b * np.log(4))] * 2)
    assert_allclose(f(np.zeros(3), b)[0], [0, 1, 0])


def test_forward_mode_moves_a_tied_extreme_by_the_mean_change(backend):
    x = T.dmatrix()
    forms = [x.max(), x.min(1), pool_2d(x, (2, 2), ignore_border=True)]
    changes = graphc.function([x], T.Rop(forms, x, T.constant([[1.0, 3], [5, 7]])))([[7, 7], [2, 7]])
    for got, want in zip(changes, [11 / 3, [2, 5], [[11 / 3]]], strict=True):
        assert_allclose(got, want)


def test_the_condition_of_ifelse_gets_zeros(backend):
    w = T.dvector()
    cost = ifelse(w.sum() > 0, np.float64(2), np.float64(5))
    assert_allclose(graphc.function([w], graphc.grad(cost, w))([1, 2]), [0, 0])


def test_a_float16_gradient_of_many_terms_is_rounded_once():
    w = graphc.shared(np.float16(0))
    cost = sum((w * np.float16(k)).astype("float16") for k in [2048] + [1] * 40 + [-2048])
    assert graphc.grad(cost, w).eval() == 40


def test_the_angle_is_flat_at_infinity(backend):
    y, x = T.dvectors("y", "x")
    slopes = graphc.function([y, x], T.grad(T.arctan2(y, x).sum(), [y, x]))
    by_y, by_x = slopes([np.inf, 1, -np.inf, NAN, 3], [1, -np.inf, np.inf, np.inf, 4])
    assert_allclose(by_y, [0, 0, 0, NAN, 0.16])
    assert_allclose(by_x, [0, 0, 0, NAN, -0.12])


def recurrent(xs, W, U, **options):
    return graphc.scan(lambda x, h: T.tanh(x.dot(W) + h.dot(U)), xs, T.zeros_like(xs[0]), **options)[0]


def chosen_in_the_step(zs, known, U):
    def step(z, known, h, total):
        h = T.tanh(z + h.dot(U))
        return h, total + T.switch(known[:, None], h, 0).sum()

    return graphc.scan(step, [zs, known], [T.zeros_like(zs[0]), np.float64(0)])[0][1][-1]


def around_a_context(context, start, U):
    return graphc.scan(lambda h: T.tanh(context + h.dot(U)), None, start, n_steps=2)[0]


# Of four steps and three samples, sample 1 ends after two steps.
KNOWN = np.arange(4)[:, None] < [4, 2, 4]
LEFT_OUT = {
    "two slices": lambda xs, W, U: (z := xs[3].dot(W))[:1].sum() + z[2:].var(),
    "two rows": lambda xs, W, U: (z := xs[3].dot(W))[0].dot(z[2]),
    "two slices of a vector": lambda xs, W, U: (z := xs[3].dot(W[0]))[:1].sum() + z[2:].sum(),
    "a slice and a lookup": lambda xs, W, U: (z := xs[3].dot(W))[:1].sum() + z[[2]].sum(),
    "rows of a column": lambda xs, W, U: xs[3].dot(W)[::2, 0].sum(),
    "pairs": lambda xs, W, U: xs[3].dot(W)[[2, 0], [1, 1]].sum(),
    "a test for NaN": lambda xs, W, U: T.switch(T.isnan(xs[3]), 0, xs[3].dot(W)).sum(),
    "after a loop": lambda xs, W, U: T.switch(KNOWN[..., None], recurrent(xs, W, U), 0).sum(),
    "each sample's last state": lambda xs, W, U: recurrent(xs, W, U)[[3, 1, 3], T.arange(3)].sum(),
    "early steps": lambda xs, W, U: recurrent(xs, W, U)[:2].sum(),
    "of the last state": lambda xs, W, U: recurrent(xs, W, U)[-1][::2].sum(),
    "truncated": lambda xs, W, U: recurrent(xs.dot(U), W, U, truncate_gradient=3)[:, ::2].sum(),
    "backwards": lambda xs, W, U: recurrent(xs[::-1].dot(U), W, U, go_backwards=True)[:2].sum(),
    "in the step": lambda xs, W, U: chosen_in_the_step(xs.dot(W), T.as_tensor_variable(KNOWN), U),
    "a context and a start": lambda xs, W, U: around_a_context(xs[3].dot(W), xs[2].dot(U), U)[:, ::2].sum(),
}


def test_unused_samples_stay_out_across_slices_and_loops(backend):
    rng, xs, (W, U) = np.random.default_rng(0), T.dtensor3(), T.dmatrices(2)
    costs = [cost(xs, W, U) for cost in LEFT_OUT.values()]
    slopes = [T.stack(graphc.grad(cost, [W, U], disconnected_inputs="ignore")) for cost in costs]
    clean, weights = rng.normal(size=(4, 3, 2)), rng.normal(size=(2, 2, 2))
    gaps, along = np.where(KNOWN[..., None], clean, NAN), rng.normal(size=weights.shape)
    values = graphc.function([xs, W, U], T.stack(costs), mode="FAST_COMPILE")
    differences = (values(gaps, *weights + 1e-6 * along) - values(gaps, *weights - 1e-6 * along)) / 2e-6
    f = graphc.function([xs, W, U], slopes)
    for name, got, whole, want in zip(
        LEFT_OUT, f(gaps, *weights), f(clean, *weights), differences, strict=True
    ):
        if name == "truncated":
            assert_allclose(got, whole, equal_nan=False)
        else:
            assert_allclose(np.vdot(got, along), want, atol=1e-7, equal_nan=False, err_msg=name)


def test_an_unused_sample_stays_out_beside_any_number_of_slices():
    x, W = T.dmatrix(), T.dmatrix()
    z, rows = x.dot(W), np.append(np.ones((70, 2)), [[NAN, NAN]], 0)
    slope = graphc.grad(sum(z[k].sum() for k in range(70)), W)
    assert_allclose(graphc.function([x, W], slope, mode="FAST_COMPILE")(rows, np.eye(2)), np.full((2, 2), 70))


def test_slices_that_use_everything_between_them_cost_no_mask():
    x, W, n = T.dmatrix(), T.dmatrix(), T.lscalar()
    z, v = x.dot(W), x[0].dot(W)
    heads = z.reshape((-1, 3, 4)).dimshuffle(1, 0, 2)
    splits = [
        [z[1:], z[:-1]],
        [z[:n], z[n:]],
        [z[::2], z[1::2]],
        [z[::-1]],
        [heads[k] for k in range(3)],
        [v[k * n : (k + 1) * n] for k in range(4)],
    ]
    for parts in splits:
        slope = graphc.grad(sum(part.sum() for part in parts), W)
        assert not any(node.op is SELECT for node in toposort([slope]))


def test_a_choice_after_a_loop_adds_no_kernel_to_its_steps():
    xs, known, (W, U) = T.dtensor3(), T.bmatrix(), T.dmatrices(2)
    states = recurrent(xs, W, U)
    counts = []
    for chosen in (states * known[..., None], T.switch(known[..., None], states, 0)):
        f = graphc.function([xs, known, W, U], graphc.grad(chosen.sum(), [W, U]))
        [stage] = f.program.stages
        program, _ = stage.program_for([blank(9, 8, 4), blank(9, 8, dtype="int8"), blank(4, 4), blank(4, 4)])
        steps = build_plan(program, stage.device.target).steps
        counts.append([len(step.body) for step in steps if isinstance(step, Loop | Block)])
    assert counts[0] == counts[1] != []
