"""`ifelse` computes only the branch that it takes, and so does its gradient."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphc
import graphc.tensor as T
from graphc.core.control.bodies import nodes_within
from graphc.core.walk import toposort
from graphc.errors import ShapeError
from graphc.ifelse import ifelse
from graphc.passes.pipeline import prepare

pytestmark = pytest.mark.usefixtures("backend")


def test_several_results_keep_their_container():
    c, x = T.dscalar(), T.dvector()
    assert isinstance(ifelse(c, [x], [x]), list)
    results = ifelse(c, (x, x.sum()), (-x, c + 7))
    assert isinstance(results, tuple)
    f = graphc.function([c, x], results)
    assert [v.tolist() for v in f(0.5, [1, 2])] == [[1, 2], 3]
    assert [v.tolist() for v in f(0, [1, 2, 3])] == [[-1, -2, -3], 7]


@pytest.mark.parametrize(
    ("failing", "error"),
    [
        (lambda x, i: x[7], IndexError),
        (lambda x, i: x[i].sum(), IndexError),
        (lambda x, i: x[i[0]], IndexError),
        (lambda x, i: (i // (i - i)).sum() * x[0], ZeroDivisionError),
        (lambda x, i: (x + T.zeros((5,))).sum(), ShapeError),
        (lambda x, i: x[i][x[i] > 0].sum(), IndexError),
    ],
)
def test_only_the_taken_branch_can_fail(failing, error):
    c, x, i, calls = T.bscalar(), T.dvector(), T.lvector(), graphc.shared(0)
    y = ifelse(c, failing(x, i), (x * x).sum())
    f = graphc.function(
        [c, x, i], [y, graphc.grad(y, x)], updates={calls: calls + 1}, on_unused_input="ignore"
    )
    for _ in range(2):
        assert [v.tolist() for v in f(0, [1, 2], [9])] == [5, [2, 4]]
        with pytest.raises(error, match="test_ifelse.py"):
            f(1, [1, 2], [9])
    assert calls.get_value() == 2


def test_guarding_an_empty_input():
    x = T.dvector()
    f = graphc.function([x], ifelse(x.shape[0] > 0, x[0] + x.max(), np.float64(-1)))
    assert [f(v) for v in ([], [2, 3], [], [4], [])] == [-1, 5, -1, 8, -1]


def test_branches_of_different_shapes():
    x = T.dvector()
    y = ifelse(x.sum() > 0, x[:2], T.concatenate([x, x])) * 2
    f = graphc.function([x], [y, graphc.grad(y.sum(), x)])
    assert [v.tolist() for v in f([3])] == [[6], [2]]
    assert [v.tolist() for v in f([1, 2, 3])] == [[2, 4], [2, 2, 0]]
    assert [v.tolist() for v in f([-1])] == [[-2, -2], [4]]


def test_nested_branches_and_their_gradients():
    x, w = T.dscalar(), T.dscalar()
    scaled = x * w
    y = ifelse(x > 0, ifelse(x > 2, T.sqrt(x - 2) * w, T.log(scaled)), scaled**2) + scaled
    slopes = graphc.grad(y, [x, w])
    f = graphc.function([x, w], [y, *slopes, graphc.grad(slopes[0], x)])
    assert_allclose(f(6, 3), [24, 3.75, 8, -3 / 32])
    assert_allclose(f(1, 3), [np.log(3) + 3, 4, 4 / 3, -1])
    assert_allclose(f(-1, 3), [6, -15, 5, 18])


def test_long_chain_of_branches_stays_small():
    x = y = T.lscalar()
    want = 27
    for _ in range(40):
        y = ifelse(y % 2, 3 * y + 1, y // 2)
        want = 3 * want + 1 if want % 2 else want // 2
    assert y.eval({x: 27}) == want


def test_loop_inside_a_branch():
    c, x = T.bscalar(), T.dvector()
    y = ifelse(c, graphc.reduce(lambda a, p: a * p, x, np.float64(1))[0], x.sum())
    f = graphc.function([c, x], [y, graphc.grad(y, x)])
    assert [v.tolist() for v in f(1, [2, 3, 4])] == [24, [12, 8, 6]]
    assert [v.tolist() for v in f(0, [])] == [0, []]
    with pytest.raises(IndexError):
        f(1, [])


def test_patterns_may_differ():
    c, row, m = T.bscalar(), T.drow(), T.dmatrix()
    y = ifelse(c, row, m)
    assert y.type == m.type
    assert_array_equal(y.eval({c: 1, row: [[1, 2]], m: [[3, 4]]}), [[1, 2]])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((1, T.dvector(), T.fvector()), TypeError, "1-d float64, and the other is 1-d float32"),
        ((1, T.dvector(), T.dmatrix()), TypeError, "1-d float64, and the other is 2-d float64"),
        ((T.dvector(), 1, 2), TypeError, "must be a scalar"),
        ((1, [1, 2], [1]), ValueError, "2 results, and the other has 1"),
    ],
)
def test_impossible_arguments(arguments, error, message):
    with pytest.raises(error, match=rf"(?s)test_ifelse.py.*{message}"):
        ifelse(*arguments)


def drop_path(x, keep, layers):
    y, zero = x, T.zeros_like(x)
    for k in range(layers):
        y = ifelse(keep[k, 0], T.tanh(y), zero) + ifelse(keep[k, 1], T.sin(y), zero)
    return [y, graphc.grad(y.sum(), x)]


def chain_of_cases(x, keep, layers):
    y = x
    for k in range(layers):
        y = ifelse(keep[k, 0], T.tanh(x + k), y)
    return [y, graphc.grad(y.sum(), x)]


def nest(x, keep, layers):
    y = x
    for k in range(layers):
        y = ifelse(keep[k, 0], T.tanh(y) * 2, x)
    return [y, graphc.grad(y.sum(), x)]


def two_heads(x, keep, layers):
    y = x
    for k in range(layers):
        y = T.sin(y) + ifelse(keep[k, 0], T.tanh(y), x)
    y = ifelse(keep[0, 1], y + 1, x) * ifelse(keep[1, 1], y - 1, x)
    return [y, graphc.grad(y.sum(), x)]


def in_a_loop(x, keep, layers):
    y = graphc.scan(lambda h: drop_path(h, keep, layers)[0], None, x, n_steps=2)[0][-1]
    return [y, graphc.grad(y.sum(), x)]


@pytest.mark.parametrize("build", [drop_path, chain_of_cases, nest, two_heads, in_a_loop])
@pytest.mark.parametrize("backend", ["interpreter"], indirect=True)
def test_branches_grow_in_proportion_to_their_number(backend, build):
    few, many = (len(nodes_within(toposort(prepare(build(T.dvector(), T.bmatrix(), n))))) for n in (10, 30))
    assert many < 3.6 * few


@pytest.mark.parametrize("build", [chain_of_cases, nest, two_heads])
def test_many_branches_give_what_switches_do(backend, build, monkeypatch):
    x, keep, layers = T.dvector(), T.bmatrix(), 10
    f = graphc.function([x, keep], build(x, keep, layers))
    monkeypatch.setitem(globals(), "ifelse", T.switch)
    reference = graphc.function([x, keep], build(x, keep, layers), mode="FAST_COMPILE")
    for kept in np.random.default_rng(0).random((9, layers, 2)) < np.linspace(0, 1, 9)[:, None, None]:
        assert_allclose(f([0.5, -1], kept), reference([0.5, -1], kept))
    assert backend == "interpreter" or len(f.program.stages) == 1


def test_drop_path_stays_in_one_plan(backend):
    x, keep, start = T.dvector(), T.bmatrix(), np.array([0.5, -1])
    f = graphc.function([x, keep], drop_path(x, keep, 4))
    for kept in np.random.default_rng(0).random((12, 4, 2)) < 0.7:
        y, slope = start, 1
        for a, b in kept:
            y, slope = a * np.tanh(y) + b * np.sin(y), slope * (a / np.cosh(y) ** 2 + b * np.cos(y))
        assert_allclose(f(start, kept), [y, slope])
    assert backend == "interpreter" or len(f.program.stages) == 1


@pytest.mark.parametrize("failing", [lambda x, i: x[i], lambda x, i: x + T.ones(5), lambda x, i: x[x > 0][i]])
def test_a_branching_that_several_branches_share_runs_only_for_them(failing):
    x, i, c = T.dvector(), T.lvector(), T.bvector()
    shared = ifelse(c[0], failing(x, i), x)
    y = ifelse(c[1], shared + 1, x) * ifelse(c[2], ifelse(c[3], x, shared), x)
    f = graphc.function([x, i, c], y, on_unused_input="ignore")
    for conditions, want in [([1, 0, 0, 0], [1, 4]), ([1, 0, 1, 1], [1, 4]), ([0, 1, 1, 0], [2, 6])]:
        assert f([1, 2], [9, 9], conditions).tolist() == want
    for conditions in ([1, 1, 0, 0], [1, 0, 1, 0]):
        with pytest.raises((IndexError, ShapeError), match=r"test_ifelse\.py"):
            f([1, 2], [9, 9], conditions)


def test_a_condition_may_follow_from_a_shared_branching():
    x, c = T.dscalar(), T.bvector()
    shared = ifelse(c[0], x + 1, x - 1)
    first = ifelse(c[1], shared, x)
    f = graphc.function([x, c], ifelse(first > 0, shared * 10, first))
    assert [f(0.5, c) for c in ([0, 0], [0, 1], [1, 0], [1, 1])] == [-5, -0.5, 15, 15]
