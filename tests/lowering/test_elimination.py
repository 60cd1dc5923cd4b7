"""Compiled factors, solutions and determinants, against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.linalg
from backends import assert_same
from slopes import check_slopes

import graphc
import graphc.tensor as T
from graphc.tensor import nlinalg as N
from graphc.tensor import slinalg as S

L = np.linalg
RNG = np.random.default_rng(0)


def results(a, k, b):
    lower, upper = S.cholesky(k), S.Cholesky(lower=False)(k)
    triangular = [S.solve_lower_triangular(k, b), S.solve_upper_triangular(k, b)]
    return [lower, upper, *triangular, S.solve(a, b), N.matrix_inverse(a), N.det(a), *N.slogdet(a)]


def expected(a, k, b):
    triangular = [L.solve(part(k), b) for part in (np.tril, np.triu)]
    factors = [L.cholesky(k), L.cholesky(k, upper=True)]
    return [*factors, *triangular, L.solve(a, b), L.inv(a), L.det(a), *L.slogdet(a)]


def matrices(batch, n, dtype="float64"):
    """One that needs pivoting, and one whose two triangles are those of two positive definite matrices."""
    noise = RNG.normal(size=(2, *batch, n, n)) / (4 * np.sqrt(max(n, 1)))
    return (noise[0] + RNG.permutation(np.eye(n))).astype(dtype), (noise[1] + 2 * np.eye(n)).astype(dtype)


def test_one_plan_serves_sizes_around_every_block(backend):
    inputs = T.dmatrices(3)
    f = graphc.function(inputs, results(*inputs))
    for n, columns in [(3, 2), (9, 5), (1, 3), (8, 4), (67, 9), (0, 2), (264 if backend == "cpu" else 17, 3)]:
        values = *matrices((), n), RNG.normal(size=(n, columns))
        for got, want in zip(f(*values), expected(*values), strict=True):
            assert_same(got, want, 1e-11)
    assert backend == "interpreter" or len(f.program.stages) == 1


@pytest.mark.parametrize("n", [1, 3, 72])
def test_a_batch_of_a_fixed_size_with_one_vector(backend, n):
    inputs = [*T.ftensor3s(2), T.fvector()]
    values = *matrices((5 if n < 9 else 2,), n, "float32"), RNG.normal(size=n).astype("float32")
    for got, want in zip(graphc.function(inputs, results(*inputs))(*values), expected(*values), strict=True):
        assert_same(got, want, 2e-5)


def test_only_the_unfit_matrices_of_a_batch_give_nan(backend):
    a = T.dtensor3()
    twins = -np.array([[4.0, 2, 0, 1], [2, 8, 1, 0], [4, 2, 0, 1], [0, 0, 2, 4]])
    values = np.array([2 * np.eye(4), twins, np.zeros((4, 4)), np.full((4, 4), np.nan)])
    outputs = [S.Cholesky(on_error="nan")(a), N.MatrixInverse("nan")(a), N.det(a)[:3], N.slogdet(a)[0][:3]]
    factor, inverse, det, sign = graphc.function([a], outputs)(values)
    assert_same(factor[0], np.sqrt(2) * np.eye(4), 1e-15)
    assert_same(inverse[0], np.eye(4) / 2)
    assert np.isnan(factor[1:]).all() and np.isnan(inverse[1:]).all()
    assert_same(det, [16.0, 0, 0], 1e-15)
    assert_same(sign, [1.0, 0, 0])


def test_a_failure_names_the_line_and_changes_nothing(backend):
    k, count = T.dmatrix("k"), graphc.shared(0)
    outputs = [S.solve_lower_triangular(k, T.ones(2)), S.cholesky(k + 1)]
    f = graphc.function([k], outputs, updates={count: count + 1})
    for value, cause in [(np.diag([1.0, 0]), "solve: k is singular"), (-np.eye(2), "not positive definite")]:
        with pytest.raises(L.LinAlgError, match=f"(?s)test_elimination.py.*{cause}"):
            f(value)
    assert count.get_value() == 0


def test_a_factor_inside_a_loop(backend):
    stack, values = T.dtensor3(), matrices((3,), 10)[1]
    logs, _ = graphc.map(lambda k: T.log(N.diag(S.cholesky(k))).sum(), stack)
    want = [np.log(scipy.linalg.cholesky(k, lower=True).diagonal()).sum() for k in values]
    assert_same(graphc.function([stack], logs)(values), want, 1e-13)


def test_gradients_of_batches_that_broadcast():
    a, k = matrices((2,), 3)
    check_slopes(lambda a, k, b: results(a, k, b)[:-2] + [N.slogdet(a)[1]], a, k, RNG.normal(size=(3, 2)))
    check_slopes(S.solve, a[0], RNG.normal(size=(2, 3, 1)))
