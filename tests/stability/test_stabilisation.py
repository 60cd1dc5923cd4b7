"""Formulas that overflow or cancel as written are right by default, and so are their gradients."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphc
import graphc.tensor as T
from graphc.core.walk import toposort
from graphc.stability import stabilize
from graphc.tensor.nnet import binary_crossentropy, categorical_crossentropy, sigmoid, softmax

Z = np.float32([[200, -200, 0], [-200, -200, -300]])
WIDE = Z.astype("float64")
LABELS = np.array([1, 2])
ONE_HOT = np.eye(3, dtype="float32")[LABELS]

SOFTPLUS, SOFTPLUS_OF_MINUS = np.logaddexp(0, WIDE), np.logaddexp(0, -WIDE)
SIGMOID = np.exp(-SOFTPLUS_OF_MINUS)
LOG_SUM = np.logaddexp.reduce(WIDE, axis=1)
LOG_SOFTMAX = WIDE - LOG_SUM[:, None]
SOFTMAX, LOSS = np.exp(LOG_SOFTMAX), -LOG_SOFTMAX[[0, 1], LABELS]

# The formula, its value at Z, and the gradient of its sum.
CASES = {
    "sigmoid": (lambda z: T.log(sigmoid(z)), -SOFTPLUS_OF_MINUS, 1 - SIGMOID),
    "sigmoid, written out": (lambda z: T.log(1 / (1 + T.exp(-z))), -SOFTPLUS_OF_MINUS, 1 - SIGMOID),
    "1 - sigmoid": (lambda z: T.log(1 - sigmoid(z)), -SOFTPLUS, -SIGMOID),
    "1 - sigmoid, written out": (lambda z: T.log(1 - 1 / (1 + T.exp(-z))), -SOFTPLUS, -SIGMOID),
    "1 - sigmoid, flattened": (lambda z: T.log(1.0 - sigmoid(z).flatten()), -SOFTPLUS.ravel(), -SIGMOID),
    "1 - sigmoid, widened": (lambda z: T.log(np.float64(1) - sigmoid(z)), -SOFTPLUS, -SIGMOID),
    "log1p of -sigmoid": (lambda z: T.log1p(-sigmoid(z)), -SOFTPLUS, -SIGMOID),
    "1 + exp": (lambda z: T.log(1 + T.exp(z)), SOFTPLUS, SIGMOID),
    "exp + 1": (lambda z: T.log(T.exp(z) + T.constant(1)), SOFTPLUS, SIGMOID),
    "log1p of exp": (lambda z: T.log1p(T.exp(z)), SOFTPLUS, SIGMOID),
    "sum of exp": (lambda z: T.log(T.exp(z).sum(1)), LOG_SUM, SOFTMAX),
    "sum of exp, kept": (lambda z: T.log(T.exp(z).sum(1, keepdims=True)), LOG_SUM[:, None], SOFTMAX),
    "binary cross-entropy": (
        lambda z: binary_crossentropy(sigmoid(z), ONE_HOT),
        SOFTPLUS - ONE_HOT * WIDE,
        SIGMOID - ONE_HOT,
    ),
    "cross-entropy": (lambda z: categorical_crossentropy(softmax(z), LABELS), LOSS, SOFTMAX - ONE_HOT),
    "one-hot": (lambda z: categorical_crossentropy(softmax(z), ONE_HOT), LOSS, SOFTMAX - ONE_HOT),
    "log, then gather": (lambda z: -T.log(softmax(z))[T.arange(2), LABELS], LOSS, SOFTMAX - ONE_HOT),
    "views of softmax": (
        lambda z: -T.log(softmax(z).T[::-1].flatten()[[2, 1]]),
        LOSS,
        SOFTMAX - ONE_HOT,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_value_and_gradient_at_extremes(backend, name):
    build, value, gradient = CASES[name]
    z = T.fmatrix()
    result = build(z)
    got = graphc.function([z], [result, graphc.grad(result.sum(), z)])(Z)
    assert got[0].dtype == result.dtype
    assert_allclose(got[0], value, rtol=1e-6, atol=1e-6)
    assert_allclose(got[1], gradient, atol=1e-5)


def test_small_arguments_keep_their_digits(backend):
    x = T.fvector()
    forms = [T.log(1 + x), T.log(x + 1), -T.log(1 - x), T.exp(x) - 1, -1 + T.exp(x)]
    assert_allclose(graphc.function([x], forms)([np.float32(1e-10)]), 1e-10, rtol=1e-6)


def test_nan_is_not_simplified_away(backend):
    x = T.dvector()
    assert np.isnan(graphc.function([x], [x * 0, x / x, x - x])([np.nan])).all()


def test_what_is_stable_as_written_is_left_alone():
    x, m = T.dvector(), T.dmatrix()
    outputs = [
        T.log(T.nnet.logsoftmax(m)),
        T.exp(x) - 2,
        T.log(softmax(m) + 1e-8),
        T.log(T.clip(sigmoid(x), 1e-7, 1)),
        softmax(m) / softmax(m).sum(1, keepdims=True),
        x**2 / T.exp(x),
        0.5 * x * (1 + T.erf(x)),
        sigmoid(x) * T.tanh(x),
        T.nnet.relu(x) * x,
        (noisy := x + T.exp(x) * x) / T.sqrt(noisy.var() + 1e-5),
    ]
    assert stabilize(outputs) == outputs


def test_adams_corrections_leave_the_arithmetic_on_its_moments_alone():
    (m, v), t = T.dmatrices(2), T.dscalar()
    step = 0.001 / (1 - 0.9**t) * m / (T.sqrt(v / (1 - 0.999**t)) + 1e-8)
    on_matrices = [node.op.name for node in toposort(stabilize([step])) if not all(node.output.broadcastable)]
    assert sorted(on_matrices) == ["add", "div", "div", "mul", "sqrt"]


def test_adams_corrections_leave_a_gradient_from_a_loop_alone():
    x, t = T.dmatrix(), T.dscalar()
    g = graphc.scan(T.sin, [x])[0]
    step = 0.001 / (1 - 0.9**t) * g / (T.sqrt(g * g / (1 - 0.999**t)) + 1e-8)
    assert "maximum" not in [node.op.name for node in toposort(stabilize([step]))]


def test_skipped_variable_still_gets_and_stops_its_gradient():
    z, at = T.dmatrix(), [[0.0, 0.0]]
    p = softmax(z)
    cost = T.log(p[0, 0])
    assert_allclose(graphc.function([z], graphc.grad(cost, [p, z]))(at), [[[2, 0]], [[0.5, -0.5]]])
    assert_array_equal(graphc.grad(cost + z.sum(), z, consider_constant=[p]).eval({z: at}), [[1, 1]])
    assert_array_equal(graphc.grad(cost, z, known_grads={p: T.zeros_like(p)}).eval({z: at}), [[0, 0]])


def test_stable_gradient_reads_the_users_own_variables(backend):
    z, other = T.dmatrix(), T.dmatrix()
    logits = 2 * z
    g = graphc.grad(T.log(softmax(logits))[0, 0], logits)
    assert_allclose(graphc.function([other], g, givens={logits: other})([[-900, 900]]), [[1, -1]])
