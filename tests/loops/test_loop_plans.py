"""The shape of the native plans that loops compile to, which is where their speed comes from."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphc
import graphc.tensor as T
from graphc.codegen.ir.tasks import Block
from graphc.runtime.extents import Sizes

BATCH, WIDTH, UNITS = 4, 5, 8


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def loops_of(f, *arguments):
    """For each loop, its kernels, each as "product" or "other"."""
    [stage] = f.program.stages
    program, _ = stage.program_for([*arguments, *stage.cells])
    blocks = [task for task in program.tasks if isinstance(task, Block)]
    return [sorted("product" if kernel.dot else "other" for kernel in block.body) for block in blocks]


def lstm_training(product_inside=False, mode=None, separately=False):
    x = T.ftensor3()
    parameters = [graphc.shared(normal(*shape, 4 * UNITS) / 4) for shape in [(WIDTH,), (UNITS,), ()]]
    w, u, b = parameters

    def cell(row, h, c):
        z = (row.dot(w) + b if product_inside else row) + h.dot(u)
        i, f, g, o = (z[:, k * UNITS : (k + 1) * UNITS] for k in range(4))
        c = T.nnet.sigmoid(f) * c + T.nnet.sigmoid(i) * T.tanh(g)
        return T.nnet.sigmoid(o) * T.tanh(c), c

    start = T.zeros((x.shape[1], UNITS), "float32")
    (h, _), _ = graphc.scan(cell, x if product_inside else x.dot(w) + b, [start, start])
    cost = (h[-1] ** 2).sum()
    slopes = [graphc.grad(cost, p) for p in parameters] if separately else graphc.grad(cost, parameters)
    updates = [(p, p - slope / 64) for p, slope in zip(parameters, slopes, strict=True)]
    return graphc.function([x], cost, updates=updates, mode=mode)


@pytest.mark.parametrize("options", [{}, {"product_inside": True}, {"separately": True}])
def test_lstm_has_one_product_and_one_other_kernel_each_way(options):
    f, reference, x = lstm_training(**options), lstm_training(mode="FAST_COMPILE"), normal(6, BATCH, WIDTH)
    assert loops_of(f, x) == [["other", "product"]] * 2
    assert_allclose([f(x) for _ in range(3)], [reference(x) for _ in range(3)], rtol=1e-4)


def test_200_lengths_compile_at_most_three_times():
    f, reference = lstm_training(), lstm_training(mode="FAST_COMPILE")
    for call, steps in enumerate(np.random.default_rng(0).permutation(200) + 1):
        x = normal(steps, BATCH, WIDTH)
        cost = f(x)
        if call < 4:
            assert_allclose(cost, reference(x), rtol=1e-3)
    assert len(f.program.stages[0].plans) <= 3


def test_no_history_is_kept_for_the_last_row():
    x = T.fvector()
    out, _ = graphc.scan(lambda h: T.sin(h), None, x, n_steps=1000)
    f = graphc.function([x], out[-1])
    f(normal(64))
    assert Sizes([normal(64)])(f.program.stages[0].plans[0].arena_bytes) <= 4 * normal(64).nbytes


def test_invariants_leave_the_loop():
    x, w = T.fmatrix(), T.fmatrix()
    out, _ = graphc.scan(lambda h: h * T.tanh(w.dot(w)), None, x, n_steps=3)
    assert loops_of(graphc.function([x, w], out), normal(4, 4), normal(4, 4)) == [["other"]]


def test_a_map_of_products_needs_no_loop():
    x, w = T.ftensor3(), T.fmatrix()
    f = graphc.function([x, w], graphc.map(lambda m: T.tanh(m.dot(w)).sum(1), x)[0])
    assert loops_of(f, normal(2, 3, 4), normal(4, 5)) == []
    assert_allclose(f(normal(2, 3, 4), normal(4, 5)), np.tanh(normal(2, 3, 4) @ normal(4, 5)).sum(2), 1e-5)


def test_embedding_is_read_before_the_loop_and_updated_after_it():
    table, words = T.fmatrix(), T.lvector()
    out, _ = graphc.scan(lambda word, h: T.tanh(h + table[word]), words, T.zeros((4,), "float32"))
    f = graphc.function([table, words], graphc.grad(out.sum(), table))
    assert loops_of(f, normal(9, 4), np.arange(3)) == [["other"], ["other"]]


def test_index_from_data_does_not_end_the_plan():
    x, y = T.ftensor3(), T.fvector()
    best, worst = y.argmax(), y.argmin()
    f = graphc.function([x, y], [x[best], x[best, 1:, worst], T.set_subtensor(x[best, 1:, worst], y[1:])])
    assert len(f.program.stages) == 1
    want = normal(3, 3, 3)
    row, part, written = f(want, [5, 1, 7])
    assert_allclose(row, want[2])
    assert_allclose(part, want[2, 1:, 1])
    want[2, 1:, 1] = 1, 7
    assert_allclose(written, want)
