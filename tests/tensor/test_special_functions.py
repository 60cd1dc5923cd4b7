"""The special functions against SciPy's, within the bounds that docs/guarantees.md gives."""

import mpmath
import numpy as np
import pytest
from scipy import special, stats

import graphc
import graphc.tensor as T
from graphc.errors import NullTypeGradError, ShapeError


def relative(x, exact):
    return abs(exact)


def at_least_one(x, exact):
    """For functions that cross zero, where no formula keeps its relative error."""
    return np.maximum(abs(exact), 1)


def tri_gamma(x):
    """SciPy's own takes time in proportion to a negative x, and loses digits there."""
    mirrored = special.polygamma(1, np.where(x < 0, 1 - x, x))
    return np.where(x < 0, (np.pi / np.sin(np.pi * (x - np.rint(x)))) ** 2 - mirrored, mirrored)


def psi(x):
    mirrored = special.psi(np.where(x < 0, 1 - x, x))
    return np.where(x < 0, mirrored - np.pi / np.tan(np.pi * (x - np.rint(x))), mirrored)


def erfcx(x):
    """SciPy's own rounds x**2, which exp magnifies."""
    short = np.float64(np.float32(x))
    growth = np.exp(short * short) * np.exp((x - short) * (x + short))
    return np.where(x < 0, 2 * growth - special.erfcx(-x), special.erfcx(x))


rng = np.random.default_rng(0)
SMALL, LARGE = 10 ** rng.uniform(-30, 0, 1000), 10 ** rng.uniform(0, 30, 1000)
TINY = 10 ** rng.uniform(-300, 0, 1000)


def within(*reaches):
    return np.concatenate([SMALL, -SMALL, *(rng.uniform(-reach, reach, 2000) for reach in reaches)])


OWN, C_LIBRARY = {"float64": 4e-15, "float32": 6e-8}, {"float64": 1e-14, "float32": 1e-6}

# The reference, the arguments, what the error is a share of, and its bounds.
FUNCTIONS = {
    "erfcx": (erfcx, [within(1, 6, 26), LARGE], relative, OWN),
    "erfinv": (special.erfinv, [within(1), 1 - SMALL**0.5], relative, OWN),
    "erfcinv": (special.erfcinv, [1 + within(1), TINY], relative, OWN),
    "psi": (psi, [within(3, 30, 1000), LARGE], at_least_one, OWN),
    "tri_gamma": (tri_gamma, [within(3, 30, 1000), LARGE], relative, OWN),
    "j0": (special.j0, [within(3, 30, 200)], at_least_one, OWN),
    "j1": (special.j1, [within(3, 30, 200)], at_least_one, OWN),
    "i0": (special.i0, [within(3, 30, 700)], relative, OWN),
    "i1": (special.i1, [within(3, 30, 700)], relative, OWN),
    "gamma": (special.gamma, [within(3, 30)], relative, C_LIBRARY),
    "gammaln": (special.gammaln, [within(3, 30), LARGE], at_least_one, C_LIBRARY),
}
LIMITS = np.array([0.0, -0.0, 1, -1, 2, -2, np.inf, np.nan])


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_errors_are_within_their_bounds(backend, dtype):
    inputs = [T.vector(dtype=dtype) for _ in FUNCTIONS]
    f = graphc.function(inputs, [getattr(T, name)(x) for name, x in zip(FUNCTIONS, inputs, strict=True)])
    points = [np.concatenate([*row[1], LIMITS]).astype(dtype) for row in FUNCTIONS.values()]
    excess = {}
    for name, x, got in zip(FUNCTIONS, points, f(*points), strict=True):
        reference, _, scale, bounds = FUNCTIONS[name]
        x = x.astype("float64")
        with np.errstate(all="ignore"):
            exact = getattr(special, name, tri_gamma)(x[-len(LIMITS) :])
            exact = np.concatenate([reference(x[: -len(LIMITS)]), exact])
            if name[0] in "ij":  # SciPy gives NaN for these limits.
                exact[x == np.inf] = np.inf if name[0] == "i" else 0
            rounded = exact.astype(dtype)
        finite = np.isfinite(rounded)
        pole = (x < 0) & (x == np.rint(x))  # Either NaN or an infinity will do there.
        assert got.dtype == dtype
        np.testing.assert_array_equal(got[~finite & ~pole], rounded[~finite & ~pole], name)
        assert not np.isfinite(got[~finite]).any(), name
        allowed = scale(x, exact)[finite] + np.finfo(dtype).tiny
        error = (abs(got[finite] - exact[finite]) / allowed).max()
        if not error <= bounds[dtype]:
            excess[name] = error
    assert excess == {}


def test_functions_of_an_order_and_their_slopes(backend):
    k, x = T.dcol(), T.drow()
    orders, points = np.array([[0.5], [1], [3.5]]), np.array([[0.1, 1.5, 7.0]])
    references = {
        T.jv: special.jv,
        T.iv: special.iv,
        T.gammainc: special.gammainc,
        T.gammaincc: special.gammaincc,
        T.ive: special.ive,
        T.kv: special.kv,
        T.kve: special.kve,
        T.owens_t: special.owens_t,
        (lambda k, x: T.owens_t(x / 4, k)): lambda k, x: special.owens_t(x / 4, k),
        (lambda k, x: T.gammaincinv(k, x / 8)): lambda k, x: special.gammaincinv(k, x / 8),
        (lambda k, x: T.gammainccinv(k, x / 8)): lambda k, x: special.gammainccinv(k, x / 8),
        (lambda k, x: T.betainc(k, 2, x / 8)): lambda k, x: special.betainc(k, 2, x / 8),
        (lambda k, x: T.betaincinv(2, k, x / 8)): lambda k, x: special.betaincinv(2, k, x / 8),
        (lambda k, x: T.hyp2f1(k, 1, 2.5, x / 8)): lambda k, x: special.hyp2f1(k, 1, 2.5, x / 8),
        T.gammal: lambda k, x: special.gammainc(k, x) * special.gamma(k),
        T.gammau: lambda k, x: special.gammaincc(k, x) * special.gamma(k),
        (lambda k, x: T.chi2sf(x, k)): lambda k, x: stats.chi2.sf(x, k),
    }
    outputs = [ours(k, x) for ours in references]
    results = graphc.function([k, x], outputs + [T.grad(y.sum(), x) for y in outputs])(orders, points)
    for reference, value, slope in zip(references.values(), results, results[len(outputs) :], strict=False):
        np.testing.assert_allclose(value, reference(orders, points), rtol=1e-13)
        rise = reference(orders, points + 1e-6) - reference(orders, points - 1e-6)
        np.testing.assert_allclose(slope, rise.sum(0, keepdims=True) / 2e-6, rtol=1e-6, atol=1e-9)


def test_a_cpu_calls_scipy_from_its_kernels_even_in_a_loop():
    x = T.fvector()
    steps, _ = graphc.scan(lambda old: T.betainc(2, 3, old), outputs_info=x, n_steps=2)
    f, points = graphc.function([x], steps[-1] + 1), np.linspace(0, 1, 3001, dtype="float32")
    np.testing.assert_allclose(f(points), special.betainc(2, 3, special.betainc(2, 3, points)) + 1, rtol=1e-6)
    assert len(f.program.stages) == 1


def test_polygamma_and_its_slope(backend):
    n, x = T.lcol(), T.drow()
    orders, points = (
        np.array([[0], [1], [2], [3], [7], [30]]),
        np.array([[1e-3, 0.7, 9, 40, 1e6, -0.3, -20.6]]),
    )
    values = T.polygamma(n, x)
    slopes = [T.grad(y.sum(), x) for y in (values[:3], T.tri_gamma(x))]
    got, summed, third = graphc.function([n, x], [values, *slopes])(orders, points)
    exact = np.vectorize(lambda n, x: float(mpmath.polygamma(int(n), x)))
    np.testing.assert_allclose(got, exact(orders, points), rtol=1e-12)
    np.testing.assert_allclose(summed, exact(orders[1:4], points).sum(0, keepdims=True), rtol=1e-12)
    np.testing.assert_allclose(third, exact(2, points), rtol=1e-12)


def test_functions_of_an_order_keep_float32_and_refuse_misuse():
    k, x = T.fvectors("kx")
    assert T.jv(2, x).dtype == T.chi2sf(x, 3).dtype == T.gammal(1.5, x).dtype == "float32"
    assert T.chi2sf(-1.0, 3).eval() == 1
    with pytest.raises(NullTypeGradError, match="its order"):
        T.grad(T.iv(k, x).sum(), k)
    with pytest.raises(TypeError, match="give it 3"):
        T.betainc(k, x)
    with pytest.raises(TypeError, match="give an integer"):
        T.polygamma(k, x)
    with pytest.raises(ShapeError, match="shapes differ"):
        T.iv(k, x).eval({k: [1], x: [1, 2]})


def test_bessel_slopes_are_finite_at_zero():
    x = T.dscalar()
    assert [T.grad(f(x), x).eval({x: 0}) for f in (T.j1, T.i1)] == pytest.approx([0.5, 0.5], abs=1e-15)
