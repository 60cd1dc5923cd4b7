"""What `scan` and its relatives compute, against loops in Python."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphc
import graphc.tensor as T
from graphc.errors import MissingInputError, ShapeError
from graphc.ifelse import ifelse

pytestmark = pytest.mark.usefixtures("backend")

ZERO = np.float64(0)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def test_recurrent_network_at_changing_lengths():
    x, h0, w, u = T.dtensor3(), T.dmatrix(), T.dmatrix(), graphc.shared(normal(4, 4))

    def step(row, h, w):
        new = T.tanh(row.dot(w) + h.dot(2 * u))
        return new.sum(1), new

    (sums, states), updates = graphc.scan(step, x, [None, h0], w)
    assert updates == {}
    f = graphc.function([x, h0, w], [sums, states])
    for steps in (0, 5, 1, 2, 0):
        h, want = normal(2, 4), np.zeros((steps, 2, 4))
        for t, row in enumerate(normal(steps, 2, 3)):
            h = want[t] = np.tanh(row @ normal(3, 4) + h @ (2 * normal(4, 4)))
        got_sums, got = f(normal(steps, 2, 3), normal(2, 4), normal(3, 4))
        assert got.shape == want.shape and got_sums.shape == (steps, 2)
        assert_allclose(got, want)
        assert_allclose(got_sums, want.sum(2))


def test_a_non_sequence_counts_as_used():
    x, spare = T.dvector(), T.dvector()
    assert graphc.function([x, spare], graphc.map(lambda a, _: -a, x, spare)[0])([1], [2]) == [-1]


def test_forms_of_the_result():
    x = T.dvector()
    assert isinstance(graphc.scan(lambda a: [a], x)[0], T.Variable)
    assert len(graphc.scan(lambda a: a, x, return_list=True)[0]) == 1
    assert graphc.scan(lambda a: [], x) == (None, {})
    outputs, _ = graphc.scan(lambda a: (a, a, 3), x)
    assert [list(v) for v in graphc.function([x], outputs)([1, 2])] == [[1, 2], [1, 2], [3, 3]]


@pytest.mark.parametrize(
    ("taps", "backwards", "want"),
    [
        ([-1, 1], False, [(1, 3), (2, 4)]),
        ([-1, 1], True, [(2, 4), (1, 3)]),
        ([0, -2], False, [(3, 1), (4, 2)]),
        ([1, 2], False, [(2, 3), (3, 4)]),
        ([-2, -1], False, [(1, 2), (2, 3)]),
        ([-5, 0], False, []),
    ],
)
def test_sequence_taps(taps, backwards, want):
    x = T.dvector()
    pairs, _ = graphc.scan(lambda a, b: (a, b), {"input": x, "taps": taps}, go_backwards=backwards)
    assert list(zip(*graphc.function([x], pairs)([1, 2, 3, 4]), strict=True)) == want


def test_output_taps_start_from_the_oldest():
    start = T.dvector()
    out, _ = graphc.scan(
        lambda a, b: 10 * a + b, outputs_info={"initial": start, "taps": [-1, -3]}, n_steps=4
    )
    assert_array_equal(out.eval({start: [1, 2, 3]}), [31, 312, 3123, 31261])


def test_number_of_steps():
    x, y, n = T.dvector("x"), T.dvector(), T.iscalar()
    both, _ = graphc.scan(lambda a, b, total: total + a * b, [x, y], ZERO, go_backwards=True)
    assert_array_equal(both.eval({x: [1, 2, 3], y: [10, 100]}), [300, 320])
    mapped, _ = graphc.scan(lambda a: -a, x, n_steps=n)
    assert_array_equal(mapped.eval({x: [1, 2, 3], n: 2}), [-1, -2])
    totals, _ = graphc.scan(lambda a, total: total + a, x, ZERO, n_steps=n)
    f = graphc.function([x, n], totals)
    assert_array_equal(f([1, 2, 3], 2), [1, 3])
    with pytest.raises(ShapeError, match=r"(?s)test_scan.py:\d+: totals, _ =.*n_steps is 4, but x .* \(3,\)"):
        f([1, 2, 3], 4)
    with pytest.raises(ShapeError, match="n_steps is -1"):
        f([1, 2, 3], -1)


def test_until_keeps_the_stopping_step():
    limit, n = T.dscalar(), T.lscalar()
    out, _ = graphc.scan(lambda p: (p * 2, graphc.until(p * 2 > limit)), None, np.float64(1), n_steps=n)
    f = graphc.function([limit, n], out)
    assert [list(f(5, n)) for n in (10, 2, 0)] == [[2, 4, 8], [2, 4], []]
    assert list(f(0, 10)) == [2]
    assert out[-1].eval({limit: 100, n: 50}) == 128


def test_rows_past_a_stop_are_not_looked_at():
    table, index = T.dvector(), T.lvector()
    out, _ = graphc.scan(lambda i: (table[i], graphc.until(table[i] < 0)), index)
    assert_array_equal(out.eval({table: [1, -1], index: [0, 1, 99]}), [1, -1])


def test_updates_apply_between_steps_and_last_only_if_passed_on():
    count, other = graphc.shared(1), graphc.shared(0)
    out, updates = graphc.scan(lambda: (count * 10, {count: count + 1, other: count}), n_steps=3)
    assert_array_equal(graphc.function([], out)(), [10, 20, 30])
    assert count.get_value() == 1
    graphc.function([], out, updates=updates)()
    assert (count.get_value(), other.get_value()) == (4, 3)
    nothing, updates = graphc.scan(lambda: ([(count, count * 2)], graphc.until(count > 10)), n_steps=9)
    graphc.function([], nothing, updates=updates)()
    assert count.get_value() == 32


def test_updates_join_with_others():
    a, b = graphc.shared(1), graphc.shared(1)
    _, updates = graphc.scan(lambda: {a: a * 2}, n_steps=3)
    others = [(b, b + 1)]
    graphc.function([], updates=updates + others)()
    assert (a.get_value(), b.get_value()) == (8, 2)
    with pytest.raises(ValueError, match="two updates"):
        {a: a} + updates


def test_default_updates_become_carry_unless_behind_a_non_sequence():
    state = graphc.shared(1.0)
    state.default_update = state + 1
    out, updates = graphc.scan(lambda: state * 2, n_steps=3)
    f = graphc.function([], out, updates=updates)
    assert [list(f()), list(f())] == [[2, 4, 6], [8, 10, 12]]
    fixed, updates = graphc.scan(lambda value: value, non_sequences=state * 2, n_steps=2)
    assert updates == {} and list(fixed.eval()) == [14, 14]


def test_random_draws_differ_between_steps_and_are_seen_by_the_gradient():
    streams, x = T.shared_randomstreams.RandomStreams(1), T.dmatrix()
    out, updates = graphc.scan(lambda row: row * streams.uniform(row.shape), x)
    f = graphc.function([x], [out, graphc.grad(out.sum(), x)], updates=updates)
    (first, slope), (second, _) = f(np.ones((3, 4))), f(np.ones((3, 4)))
    assert len({*first.flat, *second.flat}) == 24
    assert_array_equal(first, slope)


def test_sampling_chain_is_constant_to_the_gradient():
    streams, w = T.shared_randomstreams.RandomStreams(1), graphc.shared(normal(5, 5))

    def step(v):
        return streams.binomial(v.shape, p=T.nnet.sigmoid(v.dot(w)), dtype="float64")

    chain, updates = graphc.scan(step, None, np.ones((4, 5)), n_steps=3)
    end = chain[-1]
    slope = graphc.grad(end.dot(w).sum(), w, consider_constant=[end])
    sample, got = graphc.function([], [end, slope], updates=updates)()
    assert set(sample.flat) == {0, 1}
    assert_array_equal(got, sample.T @ np.ones((4, 5)))


def test_map_reduce_and_folds():
    x = T.dvector()

    def digits(a, total):
        return total * 10 + a

    results = [
        graphc.map(lambda a, k: a * k, x, non_sequences=2, go_backwards=True)[0],
        graphc.reduce(digits, x, ZERO)[0],
        graphc.foldl(digits, x, ZERO)[0],
        graphc.foldr(digits, x, ZERO)[0],
    ]
    f = graphc.function([x], results)
    assert [v.tolist() for v in f([1, 2, 3])] == [[6, 4, 2], 123, 123, 321]
    assert [v.tolist() for v in f([1, 2])] == [[4, 2], 12, 12, 21]
    with pytest.raises(IndexError, match="index -1 is out of range"):
        f([])


def test_nested_loops():
    m, scale = T.dmatrix(), T.dscalar()

    def running(row, above):
        return above + graphc.scan(lambda a, total: total + a * scale, row, ZERO)[0]

    f = graphc.function([m, scale], graphc.scan(running, m, T.zeros(m.shape[1:]))[0])
    for shape in [(3, 4), (2, 5), (0, 2), (2, 0)]:
        assert_allclose(f(normal(*shape), 2), 2 * normal(*shape).cumsum(0).cumsum(1))


def test_state_that_is_declared_broadcastable():
    x = T.dtensor3()
    out, _ = graphc.scan(lambda row, h: h + row, x, T.zeros((1, 3)))
    assert out.broadcastable == (False, False, False)
    assert_allclose(out[-1].eval({x: normal(4, 1, 3)}), normal(4, 1, 3).sum(0))


def test_indices_from_data():
    table, index = T.dmatrix("table"), T.ivector()

    def step(i, counts):
        return table[i, 1:], T.inc_subtensor(counts[1:, i], 1), table[i, table[i].argmax()]

    outputs, _ = graphc.scan(step, index, [None, T.zeros((3, 4)), None])
    f = graphc.function([table, index], [outputs[0], outputs[1][-1], outputs[2]])
    rows, counts, tops = f(normal(4, 3), [2, -1, 2])
    assert_array_equal(rows, normal(4, 3)[[2, -1, 2], 1:])
    assert_array_equal(counts, [[0, 0, 0, 0], [0, 0, 2, 1], [0, 0, 2, 1]])
    assert_array_equal(tops, normal(4, 3)[[2, -1, 2]].max(1))
    with pytest.raises(IndexError, match="index 4 is out of range"):
        f(normal(4, 3), [0, 4])
    assert outputs[0].eval({table: normal(4, 3), index: []}).shape == (0, 2)


def test_sizes_that_change_between_steps():
    x, total = T.dvector(), graphc.shared(0.0)
    out, _ = graphc.scan(lambda t: x[:t].sum() + x[x > t].sum(), T.arange(x.shape[0]))
    f = graphc.function([x], out * 2, updates={total: total + out[-1]})
    assert_array_equal(f([1, 2, 3]), [12, 12, 12])
    assert_array_equal(f([5, 0]), [10, 20])
    assert total.get_value() == 16
    ragged, _ = graphc.scan(lambda t: x[:t], T.arange(2))
    with pytest.raises(ShapeError, match=r"\(0,\) at one step, and \(1,\) at another"):
        ragged.eval({x: [1, 2]})


@pytest.mark.parametrize(
    ("failing", "error"),
    [
        (lambda w, i: w[7], IndexError),
        (lambda w, i: w[i].sum(), IndexError),
        (lambda w, i: (i // (i - i)).sum(), ZeroDivisionError),
        (lambda w, i: w.dot(w[1:]), ShapeError),
    ],
)
def test_what_can_fail_does_so_only_in_a_step(failing, error):
    w, i, n = T.dvector(), T.lvector(), T.lscalar()
    out, _ = graphc.scan(lambda h: h + failing(w, i), None, ZERO, n_steps=n)
    f = graphc.function([w, i, n], out, on_unused_input="ignore")
    assert f([1, 2], [9], 0).shape == (0,)
    with pytest.raises(error, match="test_scan.py"):
        f([1, 2], [9], 1)


def test_branch_inside_a_step():
    table, index = T.dvector(), T.lvector()
    out, _ = graphc.scan(lambda i, h: ifelse(i < table.shape[0], h + table[i], -h), index, ZERO)
    assert_array_equal(out.eval({table: [1, 10], index: [1, 5, 0]}), [10, -10, -9])


def test_step_is_stabilised():
    x = T.dvector()
    out, _ = graphc.scan(lambda a, h: h + T.log(T.nnet.sigmoid(a)), x, ZERO)
    value, slope = graphc.function([x], [out[-1], graphc.grad(out[-1], x)])([-800, 800])
    assert value == -800
    assert_allclose(slope, [1, 0])


def test_givens_reach_what_a_step_captures():
    x, w = T.dvector(), T.dscalar()
    doubled = w * 2
    out, _ = graphc.scan(lambda a: a * doubled, x)
    assert_array_equal(graphc.function([x], out, givens={doubled: x.sum()})([1, 2]), [3, 6])


def test_pickled_loops_and_branches():
    x, w = T.dvector(), graphc.shared(2.0)
    out, _ = graphc.scan(lambda a, h: (ifelse(a > 0, h * w + a, h), graphc.until(a > 5)), x, ZERO)
    f = graphc.function([x], [out, graphc.grad(out[-1], w)])
    stored = pickle.dumps((w, f))
    assert b"graphc.core" not in stored
    w, f = pickle.loads(stored)
    w.set_value(3.0)
    assert [v.tolist() for v in f([1, -1, 6, 1])] == [[1, 1, 9], 1]


def test_state_of_the_wrong_shape():
    x, h0 = T.dmatrix(), T.dvector("h0")
    out, _ = graphc.scan(lambda row, h: row * h.sum(), x, h0)
    with pytest.raises(
        ShapeError, match=r"(?s)test_scan.py.*h0 starts as \(2,\), but a step makes it \(3,\)"
    ):
        out.eval({x: normal(4, 3), h0: normal(2)})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "no sequence and no n_steps"),
        ({"n_steps": -2}, "n_steps is -2"),
        ({"sequences": T.dscalar()}, "sequence 1 is a scalar"),
        ({"sequences": {"inputs": T.dvector()}}, "the key 'inputs'"),
        ({"n_steps": 1, "outputs_info": np.int8(0)}, "starts as int8, but the step makes it float64"),
        ({"n_steps": 1, "outputs_info": T.dvector()}, "starts as 1-d, but the step makes it 0-d"),
        ({"n_steps": 1, "outputs_info": [ZERO, None]}, "1 outputs, but outputs_info has 2"),
        ({"n_steps": 1, "outputs_info": {"initial": T.dvector(), "taps": [1]}}, "negative taps"),
        ({"n_steps": 1, "outputs_info": {"initial": ZERO, "taps": [-2]}}, "2 rows"),
        ({"n_steps": 1, "outputs_info": {"taps": [-1]}}, "no 'initial'"),
        ({"n_steps": 1, "truncate_gradient": -3}, "truncate_gradient is -3"),
    ],
)
def test_impossible_arguments(arguments, message):
    with pytest.raises(ValueError, match=rf"(?s)test_scan.py:\d+: graphc.scan.*{message}"):
        graphc.scan(lambda *_: T.dscalar(), **arguments)


def test_strict_wants_shared_variables_listed():
    w = graphc.shared(2.0, "w")
    with pytest.raises(MissingInputError, match="shared variable w"):
        graphc.scan(lambda: w * 2, n_steps=1, strict=True)
    assert graphc.scan(lambda _: w * 2, non_sequences=w, n_steps=1, strict=True)[0].eval() == [4]


@pytest.mark.parametrize("loop", [graphc.scan, graphc.scan_checkpoints])
def test_a_negative_number_of_steps_is_refused(loop):
    with pytest.raises(ValueError, match="n_steps is -1"):
        loop(lambda h: h + 1, outputs_info=T.dscalar(), n_steps=-1)
