"""pow and gamma give whole results exactly, though the maths libraries of CUDA and OpenCL need not."""

import itertools
import math
from fractions import Fraction

import backends
import numpy as np
import pytest

import graphc
import graphc.tensor as T

pytestmark = [
    pytest.mark.parametrize("backend", backends.compiled(), indirect=True),
    pytest.mark.parametrize("dtype", ["float32", "float64"]),
]


@pytest.fixture
def compute(backend, dtype):
    x, y = T.vector(dtype=dtype), T.vector(dtype=dtype)
    f = graphc.function([x, y], [x**y, T.gamma(x)])
    f([1], [1])  # So that the next plan fits every length.
    return lambda pairs: f(*np.array(pairs, dtype).T)


def test_results_that_a_float_holds_are_exact(compute, dtype):
    limits = np.finfo(dtype)
    cases = [
        (a, b, a**b) for a in range(-300, 5000) for b in range(60) if abs(a) ** b <= 2 ** (limits.nmant + 1)
    ]
    cases += [(a * a, b / 2, a**b) for a in range(1, 200) for b in (1, 3)]
    cases += [(1.5, b, Fraction(3, 2) ** b) for b in range(15)]
    for k in range(limits.minexp - limits.nmant, limits.maxexp):
        cases += [(2, k, Fraction(2) ** k), (0.5, -k, Fraction(2) ** k)]
    cases += [(x, 1, x) for x in [limits.max, *np.geomspace(limits.tiny, limits.max / 2, 999, dtype=dtype)]]
    cases = np.array(cases, dtype)
    np.testing.assert_array_equal(compute(cases[:, :2])[0], cases[:, 2])
    factorials = [n for n in map(math.factorial, range(30)) if int(limits.dtype.type(n)) == n]
    assert compute([(n + 1, 1) for n in range(len(factorials))])[1].tolist() == factorials


def test_pow_is_within_one_ulp(compute, dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    bases = [np.exp2(rng.uniform(-reach, reach, 10_000)) for reach in (1e-3, 0.6, 8, limits.maxexp - 1)]
    x = np.concatenate([*bases, rng.uniform(1, 999, 999) * limits.smallest_subnormal]).astype(dtype)
    x = x[x != 1]
    y = (rng.uniform(limits.minexp - limits.nmant, limits.maxexp - 1, x.size) / np.log2(x)).astype(dtype)
    exact = np.power(x.astype(np.longdouble), y.astype(np.longdouble))
    errors = abs(compute(np.stack([x, y], 1))[0] - exact) / np.spacing(exact.astype(dtype))
    assert errors.max() <= 1


def test_pow_has_cs_special_cases(compute, dtype):
    limits = np.finfo(dtype)
    points = [0, limits.smallest_subnormal, 0.5, 1, 2, 3, 2.0**limits.nmant + 1, limits.max, np.inf, np.nan]
    pairs = np.array([*itertools.product([*points, *(-float(p) for p in points)], repeat=2)], dtype)
    with np.errstate(all="ignore"):
        want = np.power(*pairs.T.astype(np.longdouble)).astype(dtype)
    got = compute(pairs)[0]
    np.testing.assert_allclose(got, want, rtol=limits.eps)
    np.testing.assert_array_equal(*(np.signbit(each[~np.isnan(want)]) for each in (got, want)))
