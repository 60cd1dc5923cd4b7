"""What `grad` gives at ties, corners and dead ends, and how its arguments behave."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphc
import graphc.tensor as T
from graphc.autodiff.backward import backpropagate
from graphc.core.walk import toposort
from graphc.gradient import disconnected_grad, grad_clip, undefined_grad, zero_grad


def slope(build, values, order=1):
    x = T.TensorType("float64", [False] * np.ndim(values))()
    result = build(x)
    for _ in range(order):
        result = graphc.grad(result.sum(), x)
    return graphc.function([x], result)(values)


CORNERS = {
    "tied maxima all get it": (lambda x: x.max(), [1, 3, 3], [0, 1, 1]),
    "abs": (abs, [-2, 0, 2], [-1, 0, 1]),
    "relu": (T.nnet.relu, [-2, 0, 2], [0, 0.5, 1]),
    "maximum, first": (lambda x: T.maximum(x, 0), [-1, 0, 1], [0, 1, 1]),
    "maximum, second": (lambda x: T.maximum(0, x), [-1, 0, 1], [0, 0, 1]),
    "minimum, first": (lambda x: T.minimum(x, 0), [-1, 0, 1], [1, 1, 0]),
    "minimum, second": (lambda x: T.minimum(0, x), [-1, 0, 1], [1, 0, 0]),
    "clip": (lambda x: T.clip(x, 0, 1), [-1, 0, 1, 2], [0, 1, 1, 0]),
    "square": (lambda x: x**2, [-3, 0], [-6, 0]),
    "zeroth power": (lambda x: x**0, [-3, 0], [0, 0]),
    "prod": (lambda x: x.prod(), [0, 2, 3], [6, 0, 0]),
    "floor": (T.floor, [1.5], [0]),
    "round": (T.round, [1.2], [0]),
    "argmax": (T.argmax, [1, 2], [0, 0]),
    "integer cast": (lambda x: T.cast(x, "int32") * 2.5, [1.5], [0]),
    "zero_grad": (lambda x: zero_grad(x) * 3, [1], [0]),
    "disconnected_grad": (lambda x: disconnected_grad(x) * x, [4], [4]),
    "grad_clip": (lambda x: grad_clip(x, -1, 2) ** 2, [-3, 0.25, 3], [-1, 0.5, 2]),
}

UNTAKEN = {
    "first side": (lambda x: T.switch(x > 0, T.sqrt(x), 0), [-1, 0, 4], [0, 0, 0.25]),
    "second side": (lambda x: T.switch(T.eq(x, 0), 0, 1 / x), [0, 2], [0, -0.25]),
    "both sides": (lambda x: T.switch(x > 0, T.sqrt(x), T.sqrt(-x)), [-4, 4], [-0.25, 0.25]),
    "a chain": (lambda x: T.switch(x > 0, 2 - T.exp(T.log(x)) * 3, x), [-1, 2], [1, -3]),
    "used twice": (lambda x: T.switch(x > 0, (root := T.sqrt(x)) * root, 0), [-1, 4], [0, 1]),
    "two switches": (
        lambda x: T.switch(x > 0, root := T.sqrt(x), 0) + T.switch(x > 2, root, 0),
        [-1, 1, 4],
        [0, 0.5, 0.5],
    ),
    "nested": (lambda x: T.switch(x > 0, T.switch(x < 9, T.sqrt(x), 0), 0), [-1, 4, 16], [0, 0.25, 0]),
    "a cast": (lambda x: T.switch(x > 0, T.sqrt(x).astype("float32"), 0), [-1, 4], [0, 0.25]),
    "a transpose": (lambda x: T.switch(x.T > 0, T.sqrt(x).T, 0), [[-1, 4]], [[0, 0.25]]),
    "a reshape": (lambda x: T.switch(x.flatten() > 0, T.sqrt(x).flatten(), 0), [[-1, 4]], [[0, 0.25]]),
    "a sum": (lambda x: T.switch(x.min(1) > 0, T.log(x).sum(1), 0), [[0, 1], [2, 4]], [[0, 0], [0.5, 0.25]]),
    "a repeated value": (
        lambda x: T.switch(T.eq(x, 0), 0, x / T.sqrt((x * x).sum(1, keepdims=True))),
        [[0, 0], [3, 4]],
        [[0, 0], [0.032, -0.024]],
    ),
    "a stable logarithm": (
        lambda x: T.switch(x > 0, T.log(T.nnet.sigmoid(T.log(x))), 0),
        [-1, 1],
        [0, 0.5],
    ),
    "a taken NaN stays": (lambda x: T.switch(x < 0, T.sqrt(x), 0), [-1, 4], [np.nan, 0]),
}


@pytest.mark.parametrize("name", CORNERS)
def test_gradient_at_a_corner(backend, name):
    build, values, want = CORNERS[name]
    assert_array_equal(slope(build, values), want)


@pytest.mark.parametrize("name", UNTAKEN)
def test_untaken_side_of_a_switch_gives_zero(backend, name):
    build, values, want = UNTAKEN[name]
    assert_allclose(slope(build, values), want)


def test_second_derivatives_are_finite(backend):
    assert_array_equal(slope(lambda x: x**2, [-3, 0], order=2), [2, 2])
    assert_array_equal(slope(lambda x: x**2, [-3, 0], order=3), [0, 0])
    assert_allclose(slope(lambda x: T.switch(x > 0, T.sqrt(x), 0), [-1, 0, 1], order=2), [0, 0, -0.25])


def test_terms_that_cannot_be_nan_are_not_masked_again():
    x = T.dvector()
    g = graphc.grad(T.switch(x > 0, 1 - (x * 2 + 3) / 4, 0).sum(), x)
    assert [node.op.name for node in toposort([g])].count("select") == 2  # The cost's own gives the shape.


def test_dtypes_follow_the_computation():
    x, i, d = T.fvector(), T.ivector(), T.dscalar()
    assert graphc.grad((x * x).mean(), x).dtype == "float32"
    assert graphc.grad((x * d).sum(), x).dtype == "float64"
    by_integer = graphc.grad((i * x).sum(), i)
    assert by_integer.dtype == "float64"
    assert_array_equal(graphc.function([i, x], by_integer)([1], [2]), [2])
    assert graphc.grad((i * i).sum(), i).dtype == graphc.config.floatX


def test_wide_gradient_passes_through_narrow_indexing(backend):
    x, d = T.fvector(), T.dscalar()
    cost = (T.set_subtensor(x[:1], x[[2]])[[0, 0, 1]] * d).sum()
    assert_array_equal(graphc.function([x, d], graphc.grad(cost, x))([1, 2, 3], 2), [0, 2, 4])


@pytest.mark.parametrize(
    "build",
    [
        lambda x, y: y.sum(),
        lambda x, y: y[x.argmax()],
        lambda x, y: y[x.astype("int64")].sum(),
        lambda x, y: y.sum() * x.shape[0],
        lambda x, y: (y + T.zeros_like(x)).sum(),
        lambda x, y: (y * disconnected_grad(x)).sum(),
    ],
)
def test_disconnected_input(build):
    x, y = T.dvector("x"), T.dvector()
    cost = build(x, y)
    with pytest.raises(graphc.gradient.DisconnectedInputError, match=r"(?s)test_gradient.py.* x\.\nFix"):
        graphc.grad(cost, [y, x])
    with pytest.warns(UserWarning, match="does not depend"):
        zeros = graphc.grad(cost, x, disconnected_inputs="warn")
    assert_array_equal(zeros.eval({x: [1, 2]}), [0, 0])
    assert graphc.grad(cost, x, disconnected_inputs="ignore", return_disconnected="None") is None


def test_result_has_the_form_of_wrt():
    x = T.dscalar("x")
    cost = x * x
    cost.name = "cost"
    assert [type(graphc.grad(cost, wrt)) for wrt in ([x], (x,), [])] == [list, tuple, list]
    assert graphc.grad(cost, x).name == "(dcost/dx)"
    assert graphc.grad(cost, x, add_names=False).name is None
    assert graphc.grad(x, x).eval() == 1


def test_consider_constant():
    x = T.dvector()
    h = 2 * x
    grads = graphc.grad((h * x).sum(), [x, h], consider_constant=[h])
    assert_array_equal(graphc.function([x], grads)([3]), [[6], [3]])


def test_known_grads_replace_what_the_cost_gives():
    x, g = T.dvector(), T.dvector()
    h = x * x
    grads = [graphc.grad(cost, x, known_grads={h: g}) for cost in (None, (5 * h + x).sum())]
    assert_array_equal(graphc.function([x, g], grads)([3], [10]), [[60], [61]])


def test_seeds_of_several_outputs_add_up():
    x, unused, a, b = T.dscalars(4)
    h = x * x
    by_x, by_unused = backpropagate([(h, a), (3 * h, b), (h, a)], [x, unused])
    assert by_unused is None
    assert by_x.eval({x: 2, a: 1, b: 10}) == 4 * (1 + 30 + 1)


def test_undefined_gradient():
    x, y = T.dscalars(2)
    cost = undefined_grad(x * 2) * y
    with pytest.raises(graphc.gradient.NullTypeGradError, match=r"undefined_grad\(x \* 2\)"):
        graphc.grad(cost, [x, y])
    by_x, by_y = graphc.grad(cost, [x, y], null_gradients="return")
    assert isinstance(by_x.type, graphc.gradient.NullType)
    assert by_y.eval({x: 3}) == graphc.grad(cost, y).eval({x: 3}) == 6


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (TypeError, lambda x: graphc.grad(x, x)),
        (TypeError, lambda x: graphc.grad(None, x)),
        (TypeError, lambda x: graphc.grad(1.0, x)),
        (TypeError, lambda x: graphc.grad(x.sum(), [np.ones(2)])),
        (TypeError, lambda x: graphc.grad(x.sum(), x, consider_constant=[1])),
        (ValueError, lambda x: graphc.grad(None, x, known_grads={x: x.sum()})),
        (ValueError, lambda x: graphc.grad(x.sum(), x, disconnected_inputs="skip")),
        (ValueError, lambda x: graphc.grad(x.sum(), x, return_disconnected="nothing")),
        (ValueError, lambda x: grad_clip(x, 1, -1)),
        (TypeError, lambda x: grad_clip(x, 0, x.sum())),
    ],
)
def test_bad_argument_names_the_line_and_the_fix(error, call):
    with pytest.raises(error, match=r"(?s)test_gradient.py:\d+.*\nFix: "):
        call(T.dvector())


def test_derivative_belongs_to_the_line_it_came_from():
    x = T.dscalar()
    y = T.sin(x)
    assert {node.site for node in toposort([graphc.grad(y, x)])} == {y.owner.site}
