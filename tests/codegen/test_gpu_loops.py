"""A small loop runs on a GPU as one kernel."""

import backends
import numpy as np
import pytest
from test_gpu_schedules import agree, limits, normal  # noqa: F401

import graphc
import graphc.tensor as T
from graphc.codegen.gpu import loops
from graphc.compile.devices import configured_device
from graphc.runtime.plan import Loop, launches_in

pytestmark = pytest.mark.parametrize("backend", backends.gpus(), indirect=True)


@pytest.fixture(autouse=True)
def not_on_cores(backend):
    if configured_device().target.vector_bytes:
        pytest.skip("a device that is a CPU launches each kernel")


def whole_loops(function, number=0):
    plan = function.program.stages[0].plans[number]
    assert not any(isinstance(step, Loop) for step in plan.steps)
    schedules = [launch.kernel.schedule for launch in launches_in(plan.steps)]
    return [each for each in schedules if isinstance(each, loops.Persistent)]


def gated(xs, u):
    def step(x, h):
        z = x + h.dot(u)
        keep = T.nnet.sigmoid(z[:, : u.shape[0]])
        return keep * h + (1 - keep) * T.nnet.softmax(z[:, u.shape[0] :])

    cost = T.sin(graphc.scan(step, xs, T.zeros_like(xs[0, :, : u.shape[0]]))[0]).sum()
    return [cost, *T.grad(cost, [xs, u])]


def test_each_block_takes_some_samples_through_all_the_steps(limits):  # noqa: F811
    function = agree(
        gated, *[(normal(steps, n, 64), normal(32, 64) / 4) for steps, n in [(3, 4), (2, 7), (4, 1)]]
    )
    assert [each.rows for each in whole_loops(function)] == [4, 4]
    assert all(each.rows != 1 for each in whole_loops(function, 1))


def test_one_block_runs_a_loop_whose_samples_meet():
    def build(xs):
        return [graphc.scan(lambda x, h: T.tanh(x + h[::-1, ::-1] - h.mean(axis=0)), xs, xs[0])[0]]

    assert [each.rows for each in whole_loops(agree(build, [normal(4, 6, 5)]))] == [1]


def test_a_factorisation_is_a_few_launches():
    def build(a, b):
        return [T.slinalg.cholesky(a.dot(a.T) + 80 * T.identity_like(a)), T.slinalg.solve(a, b)]

    function = agree(build, [normal(80, 80, dtype="float64"), normal(80, dtype="float64")], tolerance=1e-9)
    assert whole_loops(function) and len(function.program.stages[0].plans[0].steps) < 20


def test_a_long_or_heavy_loop_keeps_its_launches(monkeypatch):
    values = normal(3, 4, 64), normal(32, 64) / 4
    for name in ("_MOST_TURNS", "_LAUNCH_WORK"):
        with monkeypatch.context() as patch:
            patch.setattr(loops, name, 2)
            plan = agree(gated, values).program.stages[0].plans[0]
        assert np.sum([isinstance(step, Loop) for step in plan.steps]) == 2
