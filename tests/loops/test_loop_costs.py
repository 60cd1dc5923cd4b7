"""A loop takes time and memory in proportion to its job, and gives what the interpreter does."""

import backends
import numpy as np
import pytest
from costs import blank, cost_of
from numpy.testing import assert_allclose, assert_array_equal

import graphc
import graphc.tensor as T
from graphc.core.control import loops
from graphc.ifelse import ifelse
from graphc.passes import fitting

x, w, n = T.dmatrix("x"), T.dmatrix("w"), T.lscalar("n")
compiled = pytest.mark.parametrize("backend", backends.compiled(), indirect=True)


def last(step, start=x):
    return graphc.scan(step, T.arange(x.shape[0]), start)[0][-1]


def inner_loop(t, b):
    columns = graphc.scan(lambda k, c: T.inc_subtensor(c[t, k], c[t - 1, k - 1]), T.arange(2), b)[0]
    return columns[-1]


def two_writes(t, b):
    once = T.set_subtensor(b[t], b[t - 1] + 1)
    return T.inc_subtensor(once[t - 1], once[t] * b[t])


def two_states():
    def step(t, a, b):
        return T.set_subtensor(a[t], b[t - 1] + a[t]), T.set_subtensor(b[t], a[t] - b[t - 2])

    (a, b), _ = graphc.scan(step, T.arange(x.shape[0]), [x, 2 * x])
    return a[-1] * b[-1]


def summed(read):
    return graphc.grad(last(lambda t, h: T.tanh(read(t) + h), read(0)).sum(), x)


AMENDING = {
    "a row": lambda: last(lambda t, b: T.set_subtensor(b[t], b[t] + 0.5 * b[t - 1])),
    "a column": lambda: last(lambda t, b: T.inc_subtensor(b[:, t], b[:, t - 1]), x.T),
    "part of a row": lambda: last(lambda t, b: T.set_subtensor(b[t, 1:], b[t - 1, :-1])),
    "added to part of a row": lambda: last(lambda t, b: T.inc_subtensor(b[t, :2], 1)),
    "a fixed row": lambda: last(lambda t, b: T.set_subtensor(b[0], b[t] - b[0, ::-1])),
    "axes apart": lambda: last(lambda t, b: T.inc_subtensor(b[t, :, t % 2], 1), T.stack([x, x], 2)),
    "a vector of rows": lambda: last(lambda t, b: T.set_subtensor(b[T.stack([t, 0])], b[t - 1] / 2)),
    "two writes": lambda: last(two_writes),
    "two states": two_states,
    "an inner loop": lambda: last(inner_loop),
    "switch": lambda: last(lambda t, b: T.switch(t % 2, b, T.set_subtensor(b[t], b[t - 1]))),
    "until": lambda: last(lambda t, b: (T.set_subtensor(b[t], b[t - 1] + 1), graphc.until(t > 10**6))),
    "gradient of a buffer": lambda: graphc.grad(
        last(lambda t, b: T.set_subtensor(b[t], T.tanh(b[t - 1] * x[t]))).sum(), x
    ),
    "gradient of a column": lambda: summed(lambda t, columns=x.T: columns[:, t]),
    "gradient through a view": lambda: summed(lambda t: x.T[:, t]),
    "gradient of part of a row": lambda: summed(lambda t: x[t, 1:]),
}


@compiled
@pytest.mark.parametrize("name", AMENDING)
def test_a_step_that_changes_a_few_elements_does_not_copy_the_rest(backend, name):
    f = graphc.function([x], AMENDING[name]())
    assert cost_of(f, blank(5000, 8)).points < 40 * 5000 * 8


@compiled
def test_a_branch_in_a_step_does_not_copy_the_state(backend, monkeypatch):
    monkeypatch.setattr(fitting, "LEAST_TABLE_BYTES", 0)
    result = last(lambda t, b: ifelse(t % 2, b, T.set_subtensor(b[t], b[t - 1] * 2)))
    f, value = graphc.function([x], result), np.arange(24.0).reshape(6, 4)
    assert cost_of(f, blank(5000, 8)).points < 40 * 5000 * 8
    assert_array_equal(f(value), graphc.function([x], result, mode="FAST_COMPILE")(value))


@compiled
def test_states_amended_in_place_have_the_right_values(backend):
    outputs = [build() for build in AMENDING.values()]
    f, reference = graphc.function([x], outputs), graphc.function([x], outputs, mode="FAST_COMPILE")
    for shape in [(9, 4), (260, 8)] if backend == "cpu" else [(9, 4)]:
        value = np.random.default_rng(0).random(shape) / 8
        for name, got, want in zip(AMENDING, f(value), reference(value), strict=True):
            assert_allclose(got, want, rtol=1e-9, atol=1e-12, err_msg=name)


LAST_ROWS = {
    "dimshuffle": lambda states: states.dimshuffle(1, 0, 2)[:, -1],
    "a slice of one row": lambda states: states[-1:],
    "two slices": lambda states: states[:, 1:][-1, :, 0],
    "a layer": lambda states: T.nnet.softmax(states.dot(w) + 1)[-1],
    "a sum": lambda states: states.sum(2).T[:, -1],
}


def test_a_view_of_the_last_state_keeps_no_other():
    states, _ = graphc.scan(lambda h: 0.5 * h + 1, None, x, n_steps=n)
    f = graphc.function([x, w, n], [read(states) for read in LAST_ROWS.values()])
    assert cost_of(f, blank(50, 20), blank(20, 20), 4000).nbytes < 20 * 8000
    value, history = np.eye(3), graphc.function([x, n], states, mode="FAST_COMPILE")
    for read, got in zip(LAST_ROWS.values(), f(value, value + 1, 3), strict=True):
        assert_allclose(
            got,
            graphc.function(
                [w], read(T.as_tensor(history(value, 3))), mode="FAST_COMPILE", on_unused_input="ignore"
            )(value + 1),
        )
    assert graphc.function([x, n], states[-1:])(value, 0).shape == (0, 3, 3)


def hoisting_loops():
    def total(row, h, cost):
        return T.tanh(h + row), cost + T.nnet.softmax(row.dot(w))[0, 0]

    peaks = graphc.map(lambda row: row.dot(w).max(), x)[0]
    (states, costs), _ = graphc.scan(total, x, [x[0], x[0, 0]], go_backwards=True)
    nested = graphc.map(lambda k: graphc.map(lambda row: (row * k).dot(w).min(), x)[0], x[:2, 0])[0]
    return [peaks, states, costs[-1], nested]


@compiled
def test_what_is_hoisted_takes_bounded_memory(backend):
    f = graphc.function([x, w], hoisting_loops())
    assert cost_of(f, blank(100_000, 8), blank(8, 20_000)).nbytes < 3 * fitting.MOST_HOISTED_BYTES


@compiled
def test_loops_in_blocks_have_the_right_values(backend, monkeypatch):
    monkeypatch.setattr(fitting, "MOST_HOISTED_BYTES", 8 << 10)
    sums = graphc.scan(lambda row, h: T.tanh(h + row), x, x[0])[0]
    fed = graphc.scan(lambda row, h: T.tanh(h + row.dot(w).sum()), x, x[0])[0]
    outputs = [*hoisting_loops(), sums, graphc.grad(fed.sum(), x)]
    f, reference = graphc.function([x, w], outputs), graphc.function([x, w], outputs, mode="FAST_COMPILE")
    rng = np.random.default_rng(0)
    for steps in [40, 41, 43, 48] if backend == "cpu" else [41]:
        arguments = rng.normal(size=(steps, 2)), rng.normal(size=(2, 60)) / 8
        for got, want in zip(f(*arguments), reference(*arguments), strict=True):
            assert_allclose(got, want, rtol=1e-9, atol=1e-12)
    [stage] = f.program.stages
    assert len(stage.plans) <= 2 and any(key for key in stage.graph._fitted)


def halvings(steps=n, **options):
    return graphc.scan(lambda h: (h / 2, graphc.until(h.max() < 1)), None, x, n_steps=steps, **options)[0]


def test_the_last_state_of_an_early_stop_reserves_no_rows(backend):
    f = graphc.function([x, n], [halvings()[-1], halvings().dimshuffle(1, 2, 0)[0, :, -1]])
    assert [v.tolist() for v in f([[4, 2]], 10**12)] == [[[0.25, 0.125]], [0.25, 0.125]]
    assert f([[4, 2]], 1)[1].tolist() == [2, 1]
    with pytest.raises(IndexError, match=r"test_loop_costs\.py"):
        f([[4, 2]], 0)
    assert backend == "interpreter" or len(f.program.stages) == 1


def test_the_history_of_an_early_stop_grows_with_the_steps_made(backend):
    states = halvings()
    f = graphc.function([x, n], [states, graphc.grad(states.sum(), x)])
    for power, steps, made in [(14, 10**12, 16), (15, 10**12, 17), (60, 10**12, 62), (60, 20, 20)]:
        rows, slope = f([[2.0**power]], steps)
        assert_array_equal(rows[:, 0, 0], 2.0 ** (power - 1 - np.arange(made)))
        assert_allclose(slope, [[1 - 2.0**-made]])


def test_runs_of_steps_read_their_own_rows_and_end_with_the_sequence(backend, monkeypatch):
    monkeypatch.setattr(loops, "MOST_RESERVED_BYTES", 0)
    monkeypatch.setattr(loops, "LONGEST_RUN", 16)
    totals, _ = graphc.scan(lambda row, h: (h + row, graphc.until(row[0] < 0)), x, T.zeros_like(x[0]))
    value = np.arange(80.0).reshape(40, 2)
    assert_array_equal(graphc.function([x], totals)(value), value.cumsum(0))
