"""Formulas that overflow in float32 as written, against the same formulas in 400 digits."""

import functools
import math

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphc
import graphc.tensor as T
from graphc.ifelse import ifelse
from graphc.tensor import nlinalg
from graphc.tensor.nnet import categorical_crossentropy, sigmoid, softmax, softplus

mpmath.mp.dps = 400


class Exact:
    """The functions of `T`, on NumPy arrays of mpmath's numbers."""

    def __getattr__(self, name):
        return np.frompyfunc(getattr(mpmath, name), 1, 1)

    switch, concatenate, ones_like = map(staticmethod, (np.where, np.concatenate, np.ones_like))

    def inv(self, x):
        return 1 / x

    def softplus(self, x):
        return self.log1p(self.exp(x))

    def softmax(self, x):
        return self.exp(x) / self.exp(x).sum(1, keepdims=True)


class Symbolic:
    sigmoid, softplus, softmax = map(staticmethod, (sigmoid, softplus, softmax))

    def __getattr__(self, name):
        return getattr(T, name)


Z = np.float32([[95, 93, 2], [-120, -121, -125], [0.5, -0.25, 0], [-100, 110, 30]])
MASK = np.float32([[0, 1, 1], [1, 1, 0], [1, 0, 1], [1, 0, 0]])
MIX = np.float32([[0.5, 0, 0.5], [0.25, 0.75, 0], [0, 0.5, 0.5]])
WEIGHTS = np.random.default_rng(0).uniform(0.5, 1.5, Z.size).astype("float32")

FORMULAS = {
    "sigmoid": lambda m, z: 1 / (1 + m.exp(-z)),
    "sigmoid, with a gain": lambda m, z: 3 / (m.exp(-1.5 * z) * 2 + 4),
    "sigmoid, as a power": lambda m, z: (1 + m.exp(-z)) ** -1,
    "sigmoid, of a power of 2": lambda m, z: 1 / (1 + 2 ** (-2 * z)),
    "swish": lambda m, z: z / (1 + m.exp(-z)),
    "sigmoid, from above": lambda m, z: m.exp(z) / (1 + m.exp(z)),
    "sigmoid, by a reciprocal": lambda m, z: m.exp(z) * m.inv(m.exp(z) + 1),
    "slope of a sigmoid": lambda m, z: m.exp(z) / (1 + m.exp(z)) ** 2,
    "odds": lambda m, z: m.sigmoid(z / 2) / (1 - m.sigmoid(z / 2)),
    "two sigmoids": lambda m, z: m.sigmoid(z - 1) / m.sigmoid(z),
    "two complements": lambda m, z: (1 - m.sigmoid(2 * z + 1)) / (1 - m.sigmoid(2 * z)),
    "normalised sigmoids": lambda m, z: m.sigmoid(z) / m.sigmoid(z).sum(1, keepdims=True),
    "normalised softplus": lambda m, z: m.softplus(z) / m.softplus(z).sum(1, keepdims=True),
    "two softmaxes": lambda m, z: m.softmax(z + MASK) / m.softmax(z),
    "a softmax, renormalised": lambda m, z: (p := m.softmax(2 * z) * MASK) / p.sum(1, keepdims=True),
    "two sigmoids, or data": lambda m, z: (
        m.switch(MASK, m.sigmoid(z - 1), z * z + 1) / m.switch(MASK, m.sigmoid(z), z * z + 2)
    ),
    "two sigmoids, or tiny data": lambda m, z: (
        m.switch(MASK, m.sigmoid(z - 1), (z * z + 1) * 2.0**-90)
        / m.switch(MASK, m.sigmoid(z), (z * z + 2) * 2.0**-90)
    ),
    "two softmaxes, joined with data": lambda m, z: (
        m.concatenate([m.softmax(z + MASK), z]) / m.concatenate([m.softmax(z), z * z + 1])
    ),
    "sigmoids or data, normalised": lambda m, z: (
        (p := m.switch(MASK, m.sigmoid(z), MASK[::-1] * MASK)) / p.sum(1, keepdims=True)
    ),
    "an exponential over a sigmoid": lambda m, z: m.exp(-abs(z + 0.125)) / m.sigmoid(z),
    "one of two": lambda m, z: m.exp(z[:, 0]) / (m.exp(z[:, 0]) + m.exp(z[:, 1])),
    "tanh": lambda m, z: (m.exp(z) - m.exp(-z)) / (m.exp(z) + m.exp(-z)),
    "tanh, of sinh": lambda m, z: m.sinh(z) / m.cosh(z),
    "ratio": lambda m, z: m.exp(z[:2, 0]) / m.exp(z[:2, 1]),
    "product": lambda m, z: m.exp(z) * m.exp(1 - z),
    "softmax": lambda m, z: m.exp(z) / m.exp(z).sum(1, keepdims=True),
    "softmax, of columns": lambda m, z: m.exp(z) / m.exp(z).sum(0),
    "softmax, of everything": lambda m, z: m.exp(z) / m.exp(z).sum(),
    "softmax, transposed": lambda m, z: (m.exp(z).T / m.exp(z).sum(1)).T,
    "softmax, by a reciprocal": lambda m, z: m.exp(z) * (1 / m.exp(z).sum(1))[:, None],
    "softmax, masked": lambda m, z: m.exp(z) * MASK / (m.exp(z) * MASK).sum(1).reshape((-1, 1)),
    "softmax, switched": lambda m, z: (e := m.switch(MASK, m.exp(z), 0)) / e.sum(1, keepdims=True),
    "softmax, with a margin": lambda m, z: m.exp(z) / (m.exp(z).sum(1, keepdims=True) + 2.0**-20),
    "attention": lambda m, z: m.exp(z).dot(MIX) / m.exp(z).sum(1, keepdims=True),
    "log of softmax": lambda m, z: m.log(m.exp(z) / m.exp(z).sum(1, keepdims=True)),
    "log of one share": lambda m, z: m.log(m.exp(z[:, 2]) / m.exp(z).sum(1)),
    "log of a masked sum": lambda m, z: m.log((m.softmax(z) * MASK).sum(1)),
    "log of an ensemble": lambda m, z: m.log((m.softmax(z) + m.softmax(2 * z)) / 2),
    "log of a join": lambda m, z: m.log(m.concatenate([m.sigmoid(z), m.softmax(z)])),
    "log of two": lambda m, z: m.log(m.exp(z) + m.exp(z - 1)),
    "log of three": lambda m, z: m.log(sum(m.exp(z[:, k]) for k in range(3))),
    "log of a difference": lambda m, z: m.log(m.exp(z) - m.exp(z - 1)),
    "log of a mean": lambda m, z: m.log(m.exp(z).mean(1)),
    "log of a mixture": lambda m, z: m.log((MASK * m.exp(-z * z / 8)).sum(1)),
    "log of a transition": lambda m, z: m.log(m.exp(z[:3]).dot(MIX)),
    "log of 2 + exp": lambda m, z: m.log(2 + m.exp(z)),
    "log of ones + exp": lambda m, z: m.log(MASK + m.exp(z)),
    "log1p of a product": lambda m, z: m.log1p(MASK * m.exp(z)),
    "log of expm1": lambda m, z: m.log(m.exp(abs(z + 0.125)) - 1),
    "log of 1 - exp": lambda m, z: m.log(1 - m.exp(-abs(z * 2.0**-40 + 2.0**-50))),
    "log of cosh": lambda m, z: m.log(m.cosh(z)),
    "log of softplus": lambda m, z: m.log(m.softplus(z)),
    "log of gamma": lambda m, z: m.log(m.gamma(abs(z + 0.125))),
    "log of a product": lambda m, z: m.log((z**8 + 1).prod(1) * (z**8 + 2).prod(1)),
    "log of sigmoids": lambda m, z: m.log(m.sigmoid(z).prod(1)),
    "log of a likelihood": lambda m, z: m.log(m.sigmoid(z) ** MASK * (1 - m.sigmoid(z)) ** (1 - MASK)),
    "log of a choice": lambda m, z: m.log(MASK * m.sigmoid(z) + (1 - MASK) * (1 - m.sigmoid(z))),
    "log of ones - sigmoid": lambda m, z: m.log(m.ones_like(p := m.sigmoid(z)) - p),
    "log of -sigmoid + 1": lambda m, z: m.log(-m.sigmoid(z).T + 1),
    "log of 1 - tanh²": lambda m, z: m.log(1 - m.tanh(z) ** 2),
    "log of 1 + tanh": lambda m, z: m.log(0.5 * m.tanh(z) + 0.5),
    "log of erfc": lambda m, z: m.log(m.erfc(z / 8)),
    "log of a normal's tail": lambda m, z: m.log(1 - 0.5 * (1 + m.erf(z / 8))),
    "log of a normal's share": lambda m, z: m.log(0.5 + 0.5 * m.erf(z / 8)),
    "log of two normals": lambda m, z: m.log(0.25 * (1 + m.erf(z / 8)) + 0.75 * (1 + m.erf(z / 8 - 1))),
    "log of two complements": lambda m, z: m.log((1 - m.sigmoid(z).T) + (1 - m.sigmoid(2 * z).T)),
    "log of a join with data": lambda m, z: m.log(m.concatenate([m.exp(z[:2]), z[2:] ** 2 + 1])),
    "log1p of roots": lambda m, z: m.log1p(m.sqrt(m.exp(z)).sum(0)),
    "softmax, masked and scaled": lambda m, z: 8 * m.exp(z) * MASK / (8 * m.exp(z) * MASK).sum(1)[:, None],
    "erfc times a large exponential": lambda m, z: m.erfc(z[:1] / 16) * m.exp(z[:1]) / m.exp(z[:1] / 2),
    "Mills ratio": lambda m, z: m.exp(-((z / 8) ** 2)) / m.erfc(z / 8),
}


@functools.cache
def exact(name):
    """The value, and the gradient of a weighted sum of it."""
    z, formula = np.frompyfunc(mpmath.mpf, 1, 1)(Z.astype("float64")), FORMULAS[name]
    value = formula(Exact(), z)
    weights, step = WEIGHTS[: value.size] if value.size <= Z.size else 1, mpmath.mpf(10) ** -30
    moves = np.eye(Z.size).reshape(-1, *Z.shape) * step
    slopes = [((formula(Exact(), z + move) - value).ravel() * weights).sum() / step for move in moves]
    return value.astype("float64"), np.reshape(slopes, Z.shape).astype("float64")


def test_values_and_gradients(backend):
    z, outputs = T.fmatrix(), []
    for name, formula in FORMULAS.items():
        y, size = formula(Symbolic(), z), exact(name)[0].size
        assert y.dtype == "float32", name
        outputs += [y, graphc.grad((y.flatten() * (WEIGHTS[:size] if size <= Z.size else 1)).sum(), z)]
    results = iter(graphc.function([z], outputs)(Z))
    for name in FORMULAS:
        value, slope = exact(name)
        assert_allclose(next(results), value, rtol=3e-5, atol=3e-7, err_msg=name)
        assert_allclose(next(results), slope, rtol=1e-4, atol=3e-6, err_msg=f"the gradient of {name}")


def test_forward_mode_and_second_derivatives_agree():
    z, direction = T.dmatrix(), np.random.default_rng(1).normal(size=Z.shape)
    for name, formula in FORMULAS.items():
        cost = T.sin(formula(Symbolic(), z)).sum()
        slope = graphc.grad(cost, z)
        outputs = [slope, T.Rop(cost, z, direction), graphc.grad((slope * direction).sum(), z)]
        f, at = graphc.function([z], outputs, mode="FAST_COMPILE"), Z.astype("float64") / 50 + 0.3
        first, forward, second = f(at)
        assert_allclose(forward, (first * direction).sum(), rtol=1e-9, atol=1e-12, err_msg=name)
        differences = (f(at + 1e-6 * direction)[0] - f(at - 1e-6 * direction)[0]) / 2e-6
        assert_allclose(second, differences, rtol=1e-5, atol=1e-6, err_msg=name)


def test_log_sum_exp_far_from_zero_and_with_an_impossible_row(backend):
    z = T.fmatrix()
    rows = T.log(T.exp(z).sum(1))
    f = graphc.function([z], [graphc.grad(rows[:2].sum(), z), graphc.grad(T.log(T.exp(rows[2:]).sum()), z)])
    far, impossible = f(np.float32([[-1e9, -1e9], [-3e5, -3e5 + 1], [0, 1], [-np.inf, -np.inf]]))
    shares = [1 / (1 + np.e), np.e / (1 + np.e)]
    assert_allclose(far, [[0.5, 0.5], shares, [0, 0], [0, 0]], rtol=1e-5)
    assert_allclose(impossible, [[0, 0], [0, 0], shares, [0, 0]], rtol=1e-5)


def test_even_functions_keep_their_slopes_near_zero(backend):
    x, v = T.fvector(), np.float32([1e-12, -1e-5, 0.5, -3])
    slopes = [graphc.grad(T.log(y).sum(), x) for y in (T.cosh(x), 1 - T.tanh(x) ** 2)]
    assert_allclose(graphc.function([x], slopes)(v), [np.tanh(v), -2 * np.tanh(v)], rtol=1e-5)


def test_log1p_keeps_the_digits_of_a_small_tanh():
    x = T.fvector()
    assert_allclose(T.log1p(T.tanh(x)).eval({x: np.float32([1e-9, -60])}), [1e-9, np.log(2) - 120], rtol=1e-6)


def test_asking_for_the_exponentials_gradient_leaves_that_of_the_logits_stable():
    x = T.fvector()
    z = 2 * x
    e = T.exp(z)
    slopes = graphc.grad((e / e.sum())[0], [x, z, e])
    assert_allclose(
        graphc.function([x], slopes[:2], mode="FAST_COMPILE")([99, 99]), [[0.5, -0.5], [0.25, -0.25]]
    )


def test_the_logarithm_of_a_determinant(backend):
    a, k = T.dmatrix(), np.diag(np.linspace(1e-3, 3e-3, 200)) + 1e-4
    forms = [T.log(nlinalg.det(a)), T.log(abs(nlinalg.det(-a[1:, 1:]))), T.log(2 / T.sqrt(nlinalg.det(a)))]
    *values, slope = graphc.function([a], [*forms, graphc.grad(forms[0], a)])(k)
    whole, part = np.linalg.slogdet(k)[1], np.linalg.slogdet(k[1:, 1:])[1]
    assert_allclose(values, [whole, part, np.log(2) - whole / 2])
    assert_allclose(slope, np.linalg.inv(k))


def test_a_singular_determinant_in_a_sum_keeps_its_slope():
    a = T.dmatrix()
    slope = graphc.grad(T.log(nlinalg.det(a) + T.exp(a[0, 0] * 0)), a)
    assert_allclose(slope.eval({a: [[2.0, 6], [1, 3]]}), [[3, -1], [-6, 2]])


LABELS = np.array([2, 2, 1, 0])
SOFTMAX_OF_A_ROW = graphc.OpFromGraph([ROW := T.fvector()], [softmax(ROW)[0]])
ACROSS = {
    "out of a loop": lambda z: categorical_crossentropy(graphc.map(lambda r: softmax(r)[0], z)[0], LABELS),
    "into a loop": lambda z: graphc.map(lambda p, y: -T.log(p[y]), [softmax(z), LABELS])[0],
    "into a loop, whole": lambda z: graphc.map(
        lambda t, y, p: -T.log(p[t, y]), [T.arange(4), LABELS], softmax(z)
    )[0],
    "from loop to loop": lambda z: graphc.map(
        lambda p, y: -T.log(p[y]), [graphc.map(lambda r: T.exp(r) / T.exp(r).sum(), z)[0], LABELS]
    )[0],
    "inside a loop": lambda z: graphc.map(lambda r, y: -T.log((T.exp(r) / T.exp(r).sum())[y]), [z, LABELS])[
        0
    ],
    "out of a branch": lambda z: categorical_crossentropy(
        ifelse(z[0, 0] > 0, softmax(z), softmax(-z)), LABELS
    ),
    "out of an OpFromGraph": lambda z: categorical_crossentropy(graphc.map(SOFTMAX_OF_A_ROW, z)[0], LABELS),
}


def test_a_softmax_and_its_logarithm_on_two_sides_of_a_boundary(backend):
    z = T.fmatrix()
    losses = [build(z) for build in ACROSS.values()]
    results = graphc.function([z], [x for loss in losses for x in (loss, graphc.grad(loss.sum(), z))])(Z)
    logs = exact("log of softmax")[0]
    for name, value, slope in zip(ACROSS, results[::2], results[1::2], strict=True):
        assert_allclose(value, -logs[range(4), LABELS], rtol=1e-5, err_msg=name)
        assert_allclose(slope, np.exp(logs) - np.eye(3)[LABELS], atol=1e-6, err_msg=name)


def test_a_loop_does_not_save_what_has_overflowed(backend):
    z = T.fmatrix()
    states, _ = graphc.scan(lambda r, h: h * (T.exp(r) / (1 + T.exp(r))), z, np.ones(3, "float32"))
    plain, _ = graphc.scan(lambda r, h: h * sigmoid(r), z, np.ones(3, "float32"))
    got, want = graphc.function([z], [graphc.grad(x.sum(), z) for x in (states, plain)])(Z)
    assert_allclose(got, want, equal_nan=False)


def test_the_gradient_of_a_probability_leaves_that_of_its_logits_stable(backend):
    z = T.fmatrix()
    p = softmax(z)
    slopes = graphc.grad(categorical_crossentropy(p, np.array([0, 0])).sum(), [z, p])
    for_logits, for_probabilities = graphc.function([z], slopes)(np.float32([[0, 120], [0, 0]]))
    assert_allclose(for_logits, [[-1, 1], [-0.5, 0.5]])
    assert_allclose(for_probabilities, [[-np.inf, 0], [-2, 0]])


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_other_widths(backend, dtype):
    z, big = T.vector(dtype=dtype), {"float16": 20, "float64": 800}[dtype]
    forms = [T.exp(z) / T.exp(z).sum(), T.exp(z) / (1 + T.exp(z)), T.log(T.exp(z) + T.exp(z)) - z]
    got = graphc.function([z], forms)(np.array([big, big, -big], dtype))
    assert {x.dtype.name for x in got} == {dtype}
    assert_allclose(got, [[0.5, 0.5, 0], [1, 1, 0], [np.log(2)] * 3], atol=0.01)


def test_a_switch_to_zero_masks_the_other_factor(backend):
    x = T.dvector()
    mask = T.switch(x > 0, 1, 0)
    forms = [
        mask * T.log(x),
        -T.log(x) * (2 * T.switch(x <= 0, 0, -0.5)),
        x * mask * T.log(x) / x,
        (mask[:, None] * T.log(x)[:, None])[:, 0],
        T.switch(x > 0, x * T.log(x), 0) / x,
    ]
    assert_allclose(graphc.function([x], forms)([0.0, -1, np.e]), [[0, 0, 1]] * 5)
    slopes = [graphc.grad(y.sum(), x) for y in (mask / x, T.switch(x > 0, T.exp(x), 0) / (T.exp(x) - 1))]
    assert_allclose(
        graphc.function([x], slopes)([0.0, -1, np.log(2)]), [[0, 0, -(np.log(2) ** -2)], [0, 0, -2]]
    )
    assert np.isnan((mask * T.log(x - 2)).eval({x: [1.0]}))


def test_the_slope_of_a_quotient_by_erfc_fits_in_float16():
    x = T.scalar(dtype="float16")
    slope = graphc.grad(T.exp(x / 8 + 2) / T.erfc(x / 8), x).eval({x: np.float16(14.25)})
    exactly = mpmath.diff(lambda t: mpmath.exp(t / 8 + 2) / mpmath.erfc(t / 8), 14.25)
    assert_allclose(slope, float(exactly), rtol=0.02)


@pytest.mark.parametrize(("dtype", "power", "tolerance"), [("float16", 2, 0.02), ("float32", 7, 1e-4)])
def test_shares_of_a_power_of_softplus(dtype, power, tolerance):
    x, values = T.vector(dtype=dtype), np.array([-7.5, -7, -15, -16], dtype).reshape(2, 2)
    terms = math.prod([T.nnet.softplus(x)] * power)
    f = graphc.function([x], terms / terms.sum(), mode="FAST_COMPILE")
    for row in values:
        exactly = np.logaddexp(0, row.astype("float64")) ** power
        assert_allclose(f(row), exactly / exactly.sum(), rtol=tolerance)


def test_a_huge_slope_through_a_tiny_erfc():
    x = T.dscalar()
    slope = graphc.grad(T.exp(46 * x) * T.erfc(x), x).eval({x: 16.0})
    assert_allclose(slope, float(mpmath.diff(lambda t: mpmath.exp(46 * t) * mpmath.erfc(t), 16)), rtol=1e-11)
