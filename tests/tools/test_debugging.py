"""Test values, NanGuardMode and Print."""

import importlib
import pickle
import sys
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphc
import graphc.tensor as T
from graphc.compile.eager import get_debug_values, get_test_value
from graphc.errors import ShapeError
from graphc.ifelse import ifelse
from graphc.printing import Print
from graphc.tools.nonfinite import first_nonfinite


def here():
    return f"test_debugging.py:{sys._getframe(1).f_lineno}:"


def example(value, name="x"):
    value = np.asarray(value, "float64")
    x = T.TensorType("float64", [False] * value.ndim)(name)
    x.tag.test_value = value
    return x


@pytest.fixture
def eager():
    graphc.config.compute_test_value = "raise"


def test_each_line_runs_as_it_is_written(eager):
    x, w = example([[1, 2], [3, 4]]), graphc.shared(np.eye(2) * 2)
    y = T.dot(x, w) + 1
    assert_array_equal(y.tag.test_value, [[3, 5], [7, 9]])
    assert_array_equal(y[y > 4].tag.test_value, [5, 7, 9])
    assert_array_equal(graphc.grad(y.sum(), w).tag.test_value, [[4, 4], [6, 6]])
    assert_array_equal(ifelse(y.sum() > 0, x, -x).tag.test_value, x.tag.test_value)


def test_a_shape_mistake_is_raised_by_its_own_line(eager):
    x, w = example(np.ones((4, 3))), example(np.ones((5, 3)), "w")
    with pytest.raises(ShapeError, match=rf"(?s)test_debugging.py:{sys._getframe().f_lineno + 1}:.*\(5, 3\)"):
        T.dot(x, w)


def test_test_values_reach_inside_loops_and_through_their_gradients(eager, backend):
    xs, seen = example([1, 2, 3]), []

    def step(x, product):
        seen.append((x * product).tag.test_value)
        return x * product

    products, _ = graphc.scan(step, xs, outputs_info=example(2, "start") + 0 * xs[0])
    gradient = graphc.grad(products[-1], xs)
    assert seen == [2]
    assert_array_equal(products.tag.test_value, [2, 4, 12])
    assert_array_equal(gradient.tag.test_value, [12, 6, 4])
    start = next(x for x in graphc.core.walk.leaves([products]) if x.name == "start")
    f = pickle.loads(pickle.dumps(graphc.function([xs, start], gradient)))
    assert_array_equal(f([2, 5], 1), [5, 2])


def test_a_missing_test_value_is_treated_as_the_setting_says():
    x = T.dvector("x")
    graphc.config.compute_test_value = "raise"
    with pytest.raises(ValueError, match="(?s)x .* has no test value.*Fix: set its .tag.test_value"):
        x + 1
    graphc.config.compute_test_value = "warn"
    with pytest.warns(UserWarning, match="has no test value"):
        T.exp(x)
    graphc.config.compute_test_value = "ignore"
    with warnings.catch_warnings(action="error"):
        assert not hasattr(T.exp(x).tag, "test_value")
    assert get_debug_values(x) == []
    graphc.config.compute_test_value = "off"
    assert not hasattr(T.exp(example([1])).tag, "test_value")


def test_a_test_value_must_suit_its_variable(eager):
    x = T.fvector("x")
    x.tag.test_value = np.ones((2, 2), "float32")
    with pytest.raises(TypeError, match="the test value of x"):
        x + 1


def test_test_values_change_no_state_and_follow_none(eager):
    w, noise = graphc.shared(np.ones(2)), graphc.random.RandomStreams(0).uniform((3,))
    row = w[:1]
    graphc.function([], [], updates={w: w + 1}, mode="FAST_COMPILE")()
    assert_array_equal(row.tag.test_value, [1])
    assert_array_equal(get_test_value(w), [2, 2])
    assert_array_equal(graphc.function([], noise, mode="FAST_COMPILE")(), noise.tag.test_value)


def test_functions_are_made_and_evaluated_with_test_values_on(eager):
    x, other = example([1, 2]), T.dvector("other")
    y = T.log(1 + T.exp(x)).sum()
    assert_allclose(graphc.function([other], y, givens={x: other})([0]), np.log(2))
    assert_allclose(y.eval({x: [0, 0]}), 2 * np.log(2))
    assert_allclose(graphc.clone(y, {x: example([0])}).tag.test_value, np.log(2))
    assert_allclose(graphc.gradient.jacobian(x**2, x).tag.test_value, [[2, 0], [0, 4]])


def test_the_guard_names_the_line_of_the_first_nan_and_updates_nothing(backend):
    x, total = T.dvector("x"), graphc.shared(0.0)
    root, line = T.sqrt(x - 1), here()
    f = graphc.function([x], root * 2, updates={total: total + 1}, mode=graphc.NanGuardMode())
    assert_array_equal(f([2, 5]), [2, 4])
    with pytest.raises(AssertionError, match=rf"(?s){line}.*NaN detected: sqrt .* 1 of 2 .*\[1\].*given -1"):
        f([2, 0])
    assert total.get_value() == 1


@pytest.mark.parametrize(
    ("setting", "kind", "divisor", "dividend"),
    [("nan_is_error", "NaN", 0, 0), ("inf_is_error", "Inf", 0, 1), ("big_is_error", "Big", 1e-12, 1)],
)
def test_each_kind_of_bad_number_has_its_switch(setting, kind, divisor, dividend):
    a, b = T.dscalars("a", "b")
    others = {"nan_is_error": False, "inf_is_error": False, "big_is_error": False}
    lenient = graphc.function([a, b], a / b, mode=graphc.NanGuardMode(**others))
    assert not abs(lenient(dividend, divisor)) < 1e10
    strict = graphc.function([a, b], a / b, mode=graphc.NanGuardMode(**others | {setting: True}))
    with pytest.raises(AssertionError, match=f"{kind}.* detected: div"):
        pickle.loads(pickle.dumps(strict))(dividend, divisor)


def test_the_guard_can_be_configured():
    x = T.dscalar("x")
    with graphc.config.change_flags(**{"mode": "NanGuardMode", "NanGuardMode.big_is_error": False}):
        f = graphc.function([x], T.exp(x))
    assert f(100) > 1e10
    with pytest.raises(AssertionError, match="Inf detected: exp"):
        f(1000)


def test_the_guard_takes_theanos_arguments():
    guard = graphc.NanGuardMode(True, True, False, optimizer="fast_compile", linker="py")
    assert guard.excluding("inplace") == graphc.NanGuardMode(big_is_error=False)


def test_the_guard_blames_bad_inputs_on_the_inputs():
    x, w = T.dvector("x"), graphc.shared(np.ones(2), name="w")
    f = graphc.function([x], x * w, mode="NanGuardMode")
    with pytest.raises(AssertionError, match="NaN detected: the argument x"):
        f([1, np.nan])
    w.set_value([np.inf, 1])
    with pytest.raises(AssertionError, match="Inf detected: the shared variable w"):
        f([1, 1])


def test_the_guard_gives_the_step_of_a_loop_and_the_line_of_a_gradient():
    x = T.dvector("x")
    (logs, _), line = graphc.scan(lambda row, total: total + T.log(row), x, T.zeros((), "float64")), here()
    with pytest.raises(AssertionError, match=f"(?s){line}.*Inf detected: log made it, at step 3 of the loop"):
        graphc.function([x], logs, mode="NanGuardMode")([1, 2, 0, 4])
    length, line = T.sqrt(T.sqr(x).sum()), here()
    with pytest.raises(AssertionError, match=f"(?s){line}.*gradient"):
        graphc.function([x], graphc.grad(length, x), mode="NanGuardMode")([0, 0])


def test_the_guard_passes_what_compiled_code_would_get_right():
    x = T.dvector("x")
    outputs = [T.log(1 + T.exp(x)), T.clip(x, 0, np.inf), ifelse(x.sum() > 0, x, T.log(-x)), T.log(-x).shape]
    results = graphc.function([x], outputs, mode="NanGuardMode")([1000])
    assert [result.tolist() for result in results] == [[1000], [1000], [1000], [1]]


def test_a_nan_that_reaches_no_result_is_not_taken_for_the_origin():
    x = T.dvector("x")
    masked = T.switch(x > 0, T.log(x), 0)
    inverse, line = 1 / masked, sys._getframe().f_lineno
    assert first_nonfinite([x], [inverse + 1], [np.array([-1.0, 2])]).site.line == line
    assert first_nonfinite([x], [inverse + 1], [np.array([2.0])]) is None


def test_print_shows_values_at_each_call_and_passes_the_gradient(backend, capsys):
    x = T.dvector("x")
    cost = (Print("doubled", attrs=["shape", "max"])(2 * x) ** 2).sum()
    f = graphc.function([x], [cost, graphc.grad(cost, x)])
    assert capsys.readouterr().out == ""
    for g in (f, pickle.loads(pickle.dumps(f))):
        assert_array_equal(g([1, 2])[1], [8, 16])
        assert capsys.readouterr().out == "doubled shape = (2,)\ndoubled max = 4.0\n"


def test_print_runs_once_for_each_step_of_a_loop(backend):
    x, seen = T.dvector("x"), []
    note = Print(global_fn=lambda op, value: seen.append(float(value)))
    totals, _ = graphc.scan(lambda row, total: note(total + row), x, T.zeros((), "float64"))
    assert_array_equal(graphc.function([x], totals)([1, 2, 3]), [1, 3, 6])
    assert seen == [1, 3, 6]


def test_a_sparse_matrix_is_seen_as_one(capsys):
    matrix = pytest.importorskip("scipy.sparse").csr_matrix
    x = importlib.import_module("graphc.sparse").csr_matrix("x", dtype="float64")
    f = graphc.function([x], Print("x", ["shape"])(x))
    f(matrix(np.eye(3)))
    assert capsys.readouterr().out == "x shape = (3, 3)\n"
    assert graphc.explain(f, file="str").startswith("function(x: SparseType(csr, float64))")
    with pytest.raises(AssertionError, match="NaN detected: the argument x holds it in 1 of 2 elements"):
        graphc.function([x], x, mode="NanGuardMode")(matrix(np.diag([1, 0, np.nan])))


def test_print_refuses_an_attribute_that_arrays_lack():
    with pytest.raises(TypeError, match="attributes of a NumPy array"):
        Print("x", attrs=["maximum"])
