"""Optimisers follow PyTorch, and take parameters and gradients in any nesting."""

import numpy as np
import pytest
from pytorch_runs import OPTIMISERS, assert_follows_pytorch

import graphc
import graphc.tensor as T
from graphc import optim


@pytest.fixture(autouse=True)
def interpreted():
    graphc.config.mode = "FAST_COMPILE"


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("optimiser", OPTIMISERS)
def test_ten_steps_follow_pytorch(optimiser, dtype):
    assert_follows_pytorch("linear", optimiser, dtype)


def test_state_is_named_and_unused_or_repeated_parameters_are_left_out():
    w, b, unused = graphc.shared(np.ones(2), "w"), graphc.shared(1.0), graphc.shared(1.0)
    cost = (w * b).sum()
    names = {x.name for x in optim.sgd(cost, [w, b, unused, w], momentum=0.9)}
    assert names == {"w", None, "optimizer.w.momentum_buffer", "optimizer.1.momentum_buffer"}
    names = {x.name for x in optim.adamw(cost, {"layers": [{"kernel": w}]})}
    assert names == {"w", "optimizer.step", *(f"optimizer.layers.0.kernel.exp_avg{s}" for s in ("", "_sq"))}


def test_gradients_may_stand_for_the_cost_and_be_clipped_together():
    a, b = graphc.shared(0.0), graphc.shared(np.zeros(1), broadcastable=[True])
    gradients = {"a": T.constant(30.0), "b": [T.constant([40.0])]}
    assert optim.global_norm(gradients).eval() == 50
    assert optim.clip_by_global_norm(gradients, 100)["a"].eval() == 30
    clipped = optim.clip_by_global_norm(gradients, 5)
    updates = optim.sgd([clipped["a"]], [a], 1) | optim.sgd({"b": clipped["b"]}, {"b": [b]}, 2, momentum=0.5)
    graphc.function([], updates=updates)()
    np.testing.assert_allclose([a.get_value(), *b.get_value()], [-3, -8], rtol=1e-6)


def test_each_parameter_keeps_its_dtype_and_the_rate_may_be_an_input():
    params, rate = (
        [graphc.shared(np.ones(2, dtype)) for dtype in ("float16", "float32", "float64")],
        T.dscalar(),
    )
    cost = sum((x * 1e-4).sum() for x in params)
    graphc.function([rate], updates=optim.adam(cost, params, rate))(0.25)
    np.testing.assert_allclose([x.get_value() for x in params], 0.75, rtol=1e-3)


def test_schedules_warm_up_fall_and_stay():
    steps = T.constant(np.arange(9.0))
    np.testing.assert_allclose(optim.linear_schedule(6, 6, 2, 2)(steps).eval(), [2, 4, 6, 5, 4, 3, 2, 2, 2])
    expected = 0.05 * (1 + np.cos(np.pi * np.minimum(np.arange(9), 6) / 6))
    np.testing.assert_allclose(optim.cosine_schedule(0.1, 6)(steps).eval(), expected, atol=1e-12)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda w: optim.adam(w.sum(), []),
        lambda w: optim.adam(w, [w]),
        lambda w: optim.adam([w], w.sum()),
        lambda w: optim.adam(w.sum(), [T.vector()]),
        lambda w: optim.adam(w.sum(), [graphc.shared(1)]),
        lambda w: optim.adam(w.sum(), [graphc.shared(1.0)]),
        lambda w: optim.adam([w, w], [w]),
        lambda w: optim.adam([w.sum()], [w]),
        lambda w: optim.adam(w.sum(), w, -1),
        lambda w: optim.adam(w.sum(), w, float("nan")),
        lambda w: optim.adam(w.sum(), w, T.vector()),
        lambda w: optim.adam(w.sum(), w, betas=(0.9, 1)),
        lambda w: optim.adam(w.sum(), w, betas=0.9),
        lambda w: optim.adam(w.sum(), w, clip_norm=0),
        lambda w: optim.sgd(w.sum(), w, nesterov=True),
        lambda w: optim.cosine_schedule(0.1, 10, warmup=20),
    ],
)
def test_mistakes_name_the_line_and_the_fix(mistake):
    with pytest.raises((TypeError, ValueError), match=r"(?s)test_optimisers\.py:\d+.*Fix: "):
        mistake(graphc.shared(np.ones(2)))
