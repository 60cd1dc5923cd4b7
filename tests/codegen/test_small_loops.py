"""Loops that a CPU runs as one function, and scatters and row totals that it regroups. No bit may change."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphc
import graphc.tensor as T
from graphc.codegen.cpu import small_loops
from graphc.ifelse import ifelse
from graphc.runtime.plan import Loop, launches_in

rng = np.random.default_rng(0)


def steps_of(f):
    return f.program.stages[0].plans[-1].steps


def test_runs_of_passes_give_what_single_passes_do(monkeypatch):
    monkeypatch.setattr(small_loops, "_RUN_CYCLES", 5000)  # So that each loop takes several runs.
    u, w, table = T.dvector(), T.dscalar(), T.dmatrix()

    def step(u, older, old, row, total):
        inner, _ = graphc.scan(lambda x: x * 0.5 + u, outputs_info=old, n_steps=3)
        row = ifelse(u > 0, T.tanh(row + table[T.cast(abs(u), "int64")]), row * w)
        return T.sqrt(abs(w * older) + inner[-1] ** 2 / 9), row, total + old + row.sum()

    zero = T.constant(0.0, dtype="float64")
    first = [{"initial": u[:2], "taps": [-2, -1]}, table[0], zero]
    (states, rows, totals), _ = graphc.scan(step, u, first)
    halves, _ = graphc.scan(lambda x: (x * 0.99, graphc.until(x < w)), outputs_info=zero + 99, n_steps=5000)
    plain, _ = graphc.scan(lambda u, a, b: (b, T.sin(a * w + u)), u, [zero, zero + 1])
    outputs = [states, rows[-1], totals[-1], halves[-1], plain[0][-1], T.grad(plain[1].sum(), w)]
    merged, single = (graphc.function([u, w, table], outputs, profile=flag) for flag in (False, True))
    oracle = graphc.function([u, w, table], outputs, mode="FAST_COMPILE")
    values = rng.uniform(-3.9, 3.9, 301), 0.3, rng.normal(size=(4, 5))
    for got, unmerged, want in zip(merged(*values), single(*values), oracle(*values), strict=True):
        assert_array_equal(got, unmerged)
        assert_allclose(got, want, rtol=1e-10)
    single.profile.summary()
    assert all(step.runs for step in steps_of(merged) if isinstance(step, Loop))
    values[0][200] = 7
    with pytest.raises(IndexError, match="index 7"):
        merged(*values)


@pytest.mark.parametrize("is_constant", [True, False])
def test_gather_formula_and_scatter_are_one_loop(is_constant):
    groups, data = rng.integers(0, 9, 40_003), rng.normal(size=40_003)
    a, b = T.dvectors("ab")
    index = T.constant(groups) if is_constant else graphc.shared(groups - 9)
    residual = data - a[index] - b[index] * data
    cost = (residual * residual).sum()
    f, values = graphc.function([a, b], [cost, *T.grad(cost, [a, b])]), rng.normal(size=(2, 9))
    wanted = graphc.function([a, b], [cost, *T.grad(cost, [a, b])], mode="FAST_COMPILE")(*values)
    total, *gradients = f(*values)
    assert_allclose(total, wanted[0])
    assert_array_equal(gradients, wanted[1:])
    kernels = [launch.kernel for launch in launches_in(steps_of(f))]
    assert [len(k.amends) for k in kernels if k.amends] == [2]
    assert any(k.check for k in kernels) != is_constant
    with pytest.raises(IndexError, match="out of range"):
        f(*values[:, :8])


def test_a_costly_formula_of_row_totals_runs_in_vectors():
    x, w = T.dmatrix(), T.dvector()
    f, rows = graphc.function([x, w], T.nnet.sigmoid(x.dot(w))), rng.normal(size=(300, 20))
    many = f(rows, rows[0])
    assert [launch.kernel.order for launch in launches_in(steps_of(f))] == ["interleaved", "sequential"]
    assert_array_equal(many[:5], graphc.function([x, w], T.nnet.sigmoid(x.dot(w)))(rows[:5], rows[0]))
    assert_allclose(many, 1 / (1 + np.exp(-rows @ rows[0])))
