"""The error of our own approximations, against references computed in higher precision."""

import mpmath
import numpy as np
import pytest
from dialect_loops import NATIVE, UNFUSED, Case, assert_same_bits, build, loops_text, run
from scipy import special


def erf(x):
    """A series of positive terms, since no library offers erf in extended precision."""
    x = np.clip(x, -7, 7)
    total = term = x
    for k in range(1, 140):
        term = term * (2 * x * x) / (2 * k + 1)
        total = total + term
    exact = total * np.exp(-x * x) / np.sqrt(np.arctan(x.dtype.type(1)))
    return np.where(abs(x) == 7, np.sign(x), exact)


# The reference, and the bound in ULP that docs/guarantees.md promises.
FUNCTIONS = {
    "exp": (np.exp, 1.5),
    "exp2": (np.exp2, 1.5),
    "expm1": (np.expm1, 2.5),
    "log": (np.log, 2),
    "log2": (np.log2, 2.5),
    "log10": (np.log10, 2.5),
    "log1p": (np.log1p, 2),
    "tanh": (np.tanh, 3),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 3),
    "softplus": (lambda x: np.logaddexp(0, x), 3),
    "erf": (erf, 2),
    "sin": (np.sin, 3),
    "cos": (np.cos, 3),
    "sinh": (np.sinh, 3),
    "cosh": (np.cosh, 2.5),
    **{name: (getattr(np, name), 2.5) for name in ["arcsinh", "arccosh", "arctanh"]},
    **{name: (getattr(np, name), 4) for name in ["tan", "arcsin", "arccos", "arctan"]},
}
# Likewise, with the range in which each bends.
BY_MPMATH = {"erfc": (mpmath.erfc, (-6, 28), 6), "gammaln": (mpmath.loggamma, (0, 30), 8)}
WIDER = {"float32": np.float64, "float64": np.longdouble}


@pytest.fixture(scope="module", params=[NATIVE, UNFUSED], ids=["native", "unfused"])
def library(request, tmp_path_factory):
    cases = [Case(op, dtype, (dtype,)) for op in [*FUNCTIONS, *BY_MPMATH] for dtype in WIDER]
    return build(loops_text(cases, request.param), request.param, tmp_path_factory.mktemp("maths"))


def arguments(dtype, count=20_000):
    """Random bit patterns, the ranges where functions bend or overflow, and the zeros of log, sin and cos."""
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    anywhere = np.frombuffer(rng.bytes(count * limits.bits // 8), dtype)
    ranges = [rng.uniform(-reach, reach, count) for reach in (1, 4, 30, 1.2 * limits.maxexp, 2e4)]
    turns = np.concatenate([np.arange(9000), rng.integers(0, 2**25, 2000)]) * (np.pi / 2)
    edges = np.log([limits.max, limits.smallest_normal, limits.smallest_subnormal, np.e, 1 / np.e])
    near = np.outer(edges, 1 + np.arange(-200, 200) * float(limits.eps)).ravel()
    tiny = np.arange(-200, 200) * limits.smallest_subnormal
    return np.concatenate([anywhere, *(part.astype(dtype) for part in [*ranges, turns, near, tiny])])


def errors_in_ulp(got, exact):
    rounded = exact.astype(got.dtype)
    finite = np.isfinite(rounded)
    assert_same_bits(got[~finite], rounded[~finite], "results that are not finite")
    below_max = np.nextafter(np.finfo(got.dtype).max, 0)
    return abs(got[finite] - exact[finite]) / np.spacing(np.minimum(abs(rounded[finite]), below_max))


@pytest.mark.parametrize("dtype", WIDER)
@pytest.mark.parametrize("op", FUNCTIONS)
def test_error_is_within_its_bound(library, op, dtype):
    reference, bound = FUNCTIONS[op]
    if np.finfo(WIDER[dtype]).eps == np.finfo(dtype).eps:
        bound += 2  # Without a wider type, the reference has errors of its own.
    x = arguments(dtype)
    if op == "sigmoid" and np.finfo(WIDER[dtype]).max == np.finfo(dtype).max:
        x = x[x > -700]  # The reference would overflow.
    with np.errstate(all="ignore"):
        errors = errors_in_ulp(run(library, Case(op, dtype, (dtype,)), x), reference(x.astype(WIDER[dtype])))
    assert errors.max() <= bound


@pytest.mark.parametrize("dtype", WIDER)
@pytest.mark.parametrize("op", BY_MPMATH)
def test_error_of_a_special_function_is_within_its_bound(library, op, dtype):
    reference, (low, high), bound = BY_MPMATH[op]
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    spread = np.exp2(rng.uniform(limits.minexp, limits.maxexp if low == 0 else 3, 500))
    near = np.outer([1, 2, 0.5, 8.5], 1 + rng.normal(0, 1e-4, 50)).ravel()
    x = np.concatenate([rng.uniform(low, high, 1000), rng.uniform(0, 3, 1500), spread, near]).astype(dtype)
    with mpmath.workdps(30), np.errstate(all="ignore"):
        exact = np.array([np.longdouble(mpmath.nstr(reference(float(v)), 25)) for v in x])
        assert errors_in_ulp(run(library, Case(op, dtype, (dtype,)), x), exact).max() <= bound
    edges = np.array([0.0, -0.0, 1, 2, -3, np.inf, -np.inf, np.nan], dtype)
    wanted = [np.inf, np.inf, 0, 0, np.inf, np.inf, np.inf, np.nan] if low == 0 else special.erfc(edges)
    np.testing.assert_allclose(run(library, Case(op, dtype, (dtype,)), edges), wanted, rtol=8 * limits.eps)


@pytest.mark.parametrize("dtype", WIDER)
def test_zeros_infinities_and_nan_are_exact(library, dtype):
    x = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan], dtype)
    for op, (reference, _) in FUNCTIONS.items():
        with np.errstate(all="ignore"):
            points = x[2:] if op == "softplus" else x  # softplus(0) is ln 2, which no float equals.
            assert_same_bits(run(library, Case(op, dtype, (dtype,)), points), reference(points), op)


@pytest.mark.parametrize("dtype", WIDER)
def test_whole_powers_and_limits_are_exact(library, dtype):
    def apply(op, x):
        return run(library, Case(op, dtype, (dtype,)), np.asarray(x, dtype))

    limits = np.finfo(dtype)
    exponents = np.arange(limits.minexp - limits.nmant, limits.maxexp)
    np.testing.assert_array_equal(apply("exp2", exponents), np.ldexp(1.0, exponents))
    np.testing.assert_array_equal(apply("log2", np.ldexp(1.0, exponents)), exponents)
    np.testing.assert_array_equal(apply("log10", [float(10**k) for k in range(23)]), np.arange(23))
    np.testing.assert_array_equal(apply("log1p", [-1, -2]), [-np.inf, np.nan])
    for op in ("tanh", "sigmoid", "sin", "cos"):
        assert np.nanmax(abs(apply(op, arguments(dtype)))) == 1, op
