"""Nests change no bit of a result, and keep large intermediates out of memory."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from backends import assert_same

import graphc
import graphc.tensor as T
from graphc.codegen import fuse
from graphc.codegen.ir.tasks import Bind, Block, Nest
from graphc.runtime import system
from graphc.runtime.cpu.device import CpuDevice
from graphc.runtime.plan import launches_in

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def small_caches():
    """Small tensors then behave as large ones do."""
    opened = CpuDevice.__init__

    def open_small(self, compiler, cache, target=None, threads=None):
        opened(self, compiler, cache, replace(system.host_target(), l2_bytes=16 << 10), threads)

    with mock.patch.object(CpuDevice, "__init__", open_small), graphc.config.change_flags(threads=5):
        yield


def normal(*shape):
    return RNG.normal(size=shape).astype("float32")


def inside(tasks):
    for task in tasks:
        yield task
        yield from inside(task.body) if isinstance(task, Block | Nest) else ()


def tasks_of(f):
    return list(inside(step.kernel for step in launches_in(f.program.stages[0].plans[-1].steps)))


def attention(q, k, v, mask):
    scores = mask(T.batched_dot(q, k.dimshuffle(0, 2, 1)) * 0.25)
    return T.batched_dot(T.nnet.softmax(scores.reshape((-1, k.shape[1]))).reshape(scores.shape), v)


def causal(scores):
    rows, columns = T.arange(scores.shape[1]), T.arange(scores.shape[2])
    return T.switch(rows[None, :, None] >= columns[None, None, :], scores, -np.inf)


def padding(scores):
    lengths = T.arange(scores.shape[0]) * 37 % scores.shape[2]  # The first sample is masked whole.
    return scores + (T.arange(scores.shape[2]) >= lengths[:, None]).astype("float32")[:, None, :] * -1e9


MASKS = {"none": lambda scores: scores, "causal": causal, "padding": padding}


def compare(inputs, outputs, *calls):
    """Give the function, once it has proved the same as one without nests, and near the interpreter."""
    f, reference = graphc.function(inputs, outputs), graphc.function(inputs, outputs, mode="FAST_COMPILE")
    for values in calls:
        with mock.patch.object(fuse, "with_nests", lambda tasks, *_: tasks):
            plain = graphc.function(inputs, outputs)(*values)
        for got, same, near in zip(f(*values), plain, reference(*values), strict=True):
            assert_same(got, same)
            assert_same(got, near, 2e-4)
    return f


@pytest.mark.parametrize("mask", MASKS)
def test_attention_and_its_gradient_keep_no_matrix_of_scores(mask):
    q, k, v = inputs = T.ftensor3s(3)
    y = attention(q, k, v, MASKS[mask])
    outputs = [y, *graphc.grad(T.sin(y.sum()) * T.sin(y).mean(), inputs)]
    sizes = [(10, 192), (11, 203)][: 1 + (mask == "causal")]
    f = compare(inputs, outputs, *([normal(n, tokens, 8) for _ in inputs] for n, tokens in sizes))
    stage = f.program.stages[0]
    assert stage.sizes[-1](stage.plans[-1].arena_bytes) < 10 * 192**2 * 4 / 3
    assert sum(isinstance(task, Bind) for task in tasks_of(f)) == 2 * (mask != "none")


def test_one_long_head_runs_as_a_loop_of_tiles():
    q, k, v = inputs = T.ftensor3s(3)
    y = attention(q, k, v, causal)
    f = compare(inputs, [y, *graphc.grad(T.sin(y).sum(), inputs)], [normal(1, 2500, 8) for _ in inputs])
    assert f.program.stages[0].plans[0].arena_bytes < 2500**2 * 4 / 2


def test_the_logits_of_a_large_vocabulary():
    h, table, words = T.fmatrix(), T.fmatrix(), T.lvector()
    cost = T.nnet.categorical_crossentropy(T.nnet.softmax(h.dot(table.T)), words).mean()
    values = [normal(2100, 6), normal(700, 6), RNG.integers(700, size=2100)]
    f = compare([h, table, words], [cost, *graphc.grad(cost, [h, table])], values)
    assert f.program.stages[0].plans[0].arena_bytes < 2100 * 700 * 4 / 2


def test_a_chain_of_layers_runs_a_few_samples_at_a_time():
    x, w, u = inputs = T.ftensor4s(3)
    maps = T.signal.pool.pool_2d(T.tanh(T.nnet.conv2d(x, w)), (2, 2), ignore_border=True)
    f = compare(
        inputs, [T.nnet.conv2d(maps, u)], [normal(40, 2, 20, 20), normal(8, 2, 3, 3), normal(4, 8, 3, 3)]
    )
    assert any(isinstance(task, Nest) for task in tasks_of(f))


def test_a_nest_inside_a_loop():
    xs, k = T.ftensor4(), T.ftensor3()
    states, _ = graphc.scan(lambda x, h: attention(x, h, h, causal), xs, k)
    f = compare([xs, k], [states], [normal(3, 10, 192, 8), normal(10, 192, 8)])
    assert any(isinstance(task, Nest) for task in tasks_of(f))
