"""`nlinalg` and `slinalg`, against NumPy, SciPy and finite differences."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
from backends import assert_same
from slopes import check_slopes, dense_inputs

import graphc
import graphc.tensor as T
from graphc.errors import NullTypeGradError, ShapeError
from graphc.ifelse import ifelse
from graphc.tensor import nlinalg as N
from graphc.tensor import slinalg as S

L = np.linalg
rng = np.random.default_rng(0)
A, B = (rng.uniform(-0.4, 0.4, (3, 3)) + np.diag(d) for d in ([2, 4, 6], [5, 3, 2]))  # Neither is symmetric.
TALL, WIDE, V = rng.normal(size=(4, 3)), rng.normal(size=(3, 5)), rng.normal(size=3)
CUBE = rng.normal(size=(6, 2, 3))

# Ours, the reference, and the operands.
CASES = {
    "inverse": (N.matrix_inverse, L.inv, A),
    "pinv, tall": (N.pinv, L.pinv, TALL),
    "pinv, wide": (N.pinv, L.pinv, WIDE),
    "det": (N.det, L.det, A),
    "slogdet": (lambda a: N.slogdet(-a), lambda a: L.slogdet(-a), A),
    "eig": (N.eig, lambda a: [x.real for x in L.eig(a)], A),  # NumPy 2.5 always gives complex numbers.
    "eigh": (N.eigh, L.eigh, A),
    "eigh, upper": (lambda a: N.eigh(a, "U"), lambda a: L.eigh(a, "U"), A),
    "qr, tall": (N.qr, L.qr, TALL),
    "qr, wide": (N.qr, L.qr, WIDE),
    "qr, r": (lambda a: N.qr(a, "r"), lambda a: L.qr(a, "r"), A),
    "svd, tall": (lambda a: N.svd(a, 0), lambda a: L.svd(a, False), TALL),
    "svd, wide": (lambda a: N.svd(a, 0), lambda a: L.svd(a, False), WIDE),
    "svd, full": (lambda a: N.svd(a)[1], lambda a: L.svd(a)[1], WIDE),
    "svd, values": (lambda a: N.svd(a, compute_uv=0), L.svdvals, TALL),
    "tensorinv": (lambda a: N.tensorinv(a, 1), lambda a: L.tensorinv(a, 1), CUBE),
    "tensorsolve": (
        lambda a, b: N.tensorsolve(a, b, [0]),
        lambda a, b: L.tensorsolve(a, b, [0]),
        CUBE,
        TALL[:2],
    ),
    "matrix_dot": (N.matrix_dot, lambda *xs: L.multi_dot(xs), TALL, A, V),
    "powers": (
        lambda a: [N.matrix_power(a / 4, n) for n in (-2, 0, 1, 5)],
        lambda a: [L.matrix_power(a / 4, n) for n in (-2, 0, 1, 5)],
        A,
    ),
    "diagonals": (
        lambda a, v: [N.trace(a), N.extract_diag(a), N.alloc_diag(v)],
        lambda a, v: [a.trace(), a.diagonal(), np.diag(v)],
        WIDE,
        V,
    ),
    "vector norms": (
        lambda v: [N.norm(v, p) for p in (None, "inf", "-inf", 0, 1, 3, -2)],
        lambda v: [L.norm(v, p) for p in (None, np.inf, -np.inf, 0, 1, 3, -2)],
        V,
    ),
    "matrix norms": (
        lambda a: [N.norm(a, p) for p in ("fro", "inf", "-inf", 1, -1, 2, -2, "nuc")],
        lambda a: [L.norm(a, p) for p in ("fro", np.inf, -np.inf, 1, -1, 2, -2, "nuc")],
        TALL,
    ),
    "cholesky": (S.cholesky, L.cholesky, A),
    "cholesky, upper": (S.Cholesky(lower=False), scipy.linalg.cholesky, A),
    "solve": (S.solve, L.solve, A, WIDE),
    "solve, vector": (S.solve_symmetric, L.solve, A, V),
    "solve, lower": (S.solve_lower_triangular, lambda a, b: L.solve(np.tril(a), b), A, V),
    "solve, upper": (S.solve_upper_triangular, lambda a, b: L.solve(np.triu(a), b), A, WIDE),
    "eigvalsh": (S.eigvalsh, scipy.linalg.eigvalsh, A, B),
    "eigvalsh, upper": (
        lambda a, b: [S.eigvalsh(a, b, False), S.eigvalsh(a, None, False)],
        lambda a, b: [scipy.linalg.eigvalsh(a, x, lower=False) for x in (b, None)],
        A,
        B,
    ),
    "expm": (lambda a: S.expm(a - 3 * T.eye(3)), lambda a: scipy.linalg.expm(a - 3 * np.eye(3)), A),
    "kron": (
        lambda a, b, v: [S.kron(a, b), S.kron(v, a)],
        lambda a, b, v: [np.kron(a, b), np.kron(v, a)],
        TALL,
        A,
        V,
    ),
}
WITHOUT_GRADIENT = {
    "qr, complete": (lambda a: N.qr(a, "complete"), lambda a: L.qr(a, "complete"), TALL),
    "qr, raw": (lambda a: N.qr(a, "raw"), lambda a: L.qr(a, "raw"), TALL),
    "svd, full vectors": (N.svd, L.svd, TALL),
    "lstsq": (
        lambda a, b: N.lstsq()(a, b, -1),
        lambda a, b: [np.asarray(x, "int64" if k == 2 else None) for k, x in enumerate(L.lstsq(a, b, -1))],
        TALL,
        CUBE[:4, 0],
    ),
}


def listed(results):
    return list(results) if isinstance(results, list | tuple) else [results]


@pytest.mark.parametrize("name", CASES | WITHOUT_GRADIENT)
def test_values_match_before_and_after_pickling(name):
    ours, reference, *values = (CASES | WITHOUT_GRADIENT)[name]
    inputs = dense_inputs(values)
    f = graphc.function(inputs, listed(ours(*inputs)), mode="FAST_COMPILE")
    stored = pickle.dumps(f)
    assert b"linalg" not in stored.replace(b"test_linalg", b"")
    for function in (f, pickle.loads(stored)):
        for got, want in zip(function(*values), listed(reference(*values)), strict=True):
            assert_same(got, want, 1e-11)


@pytest.mark.parametrize("name", CASES)
def test_derivatives_match_finite_differences(name):
    ours, _, *values = CASES[name]
    check_slopes(ours, *values)


@pytest.mark.parametrize("name", WITHOUT_GRADIENT)
def test_a_missing_gradient_is_an_error(name):
    ours, _, *values = WITHOUT_GRADIENT[name]
    inputs = dense_inputs(values)
    with pytest.raises(NullTypeGradError, match="has no gradient"):
        T.grad(ours(*inputs)[0].sum(), inputs[0])


def test_a_gradient_through_a_loop_and_a_branch(backend):
    stack = T.dtensor3("stack")
    logs, _ = graphc.map(lambda a: ifelse(a[0, 0] > 0, T.log(N.det(a)), a.sum()), stack)
    value, slope = graphc.function([stack], [logs, T.grad(logs.sum(), stack)])([A, np.zeros((3, 3)), B])
    assert_same(value, [np.log(L.det(A)), 0, np.log(L.det(B))], 1e-12)
    assert_same(slope, [L.inv(A).T, np.ones((3, 3)), L.inv(B).T], 1e-12)


def test_dtypes():
    operands = [A.astype(dtype) for dtype in ("int8", "int32", "float16", "float32")]
    assert [N.det(a).eval().dtype for a in operands] == ["float32", "float64", "float32", "float32"]
    assert S.solve(operands[3], V).eval().dtype == "float64"


def test_cholesky_can_give_nan():
    a = T.dmatrix()
    factor = S.Cholesky(on_error="nan")(a)
    f = graphc.function([a], [factor, T.grad(factor.sum(), a)[0, 0]], mode="FAST_COMPILE")
    assert all(np.isnan(x).all() for x in f(-A))


def test_slogdet_beyond_the_range_of_det_and_at_a_singular_matrix():
    a = T.fmatrix()
    sign, log = N.slogdet(a)
    slopes = [T.grad(cost, a) for cost in (log, T.switch(T.eq(sign, 0), 0, log), sign)]
    f = graphc.function([a], [sign, log, *slopes], mode="FAST_COMPILE")
    eye = np.eye(51, dtype="float32")
    for got, want in zip(f(-100 * eye), [-1, 51 * np.log(100), -eye / 100, -eye / 100, 0 * eye], strict=True):
        assert_same(got, np.float32(want), 1e-6)
    for got, want in zip(f(0 * eye), [0, -np.inf, np.nan * eye, 0 * eye, 0 * eye], strict=True):
        assert_same(got, np.float32(want))


def minors(a):
    """The signed minors, by their definition."""
    rest = [np.delete(np.arange(len(a)), k) for k in range(len(a))]
    return np.array(
        [[(-1) ** (i + j) * L.det(a[r][:, c]) for j, c in enumerate(rest)] for i, r in enumerate(rest)]
    )


@pytest.mark.parametrize(("size", "rank"), [(1, 0), (2, 0), (2, 1), (4, 1), (4, 2), (4, 3)])
def test_two_derivatives_of_det_at_a_singular_matrix(size, rank):
    factors = np.random.default_rng(size + rank).integers(-3, 4, (2, size, rank)) / 2
    check_slopes(N.det, factors[0] @ factors[1].T)


def test_the_third_derivative_of_det():
    check_slopes(lambda a: T.grad(N.det(a), a) / 10, A)


@pytest.mark.parametrize(
    "scales", [[1e-150, 1e-150, 1e-150], [1e150, 1e150, 1e150], [1, 1e-20, 1e-40], [1e-99, 1e-99, 0]]
)
def test_cofactors_are_found_where_the_determinant_is_out_of_range(scales):
    a = T.dmatrix()
    f = graphc.function([a], T.grad(N.det(a), a), mode="FAST_COMPILE")
    for value in (A * scales, (A * scales).T):
        want = minors(value)
        np.testing.assert_allclose(f(value), want, rtol=1e-11, atol=1e-14 * abs(want).max() * (0 in scales))


@pytest.mark.parametrize("size", [1, 4])
def test_the_gradient_of_det_is_compiled_at_every_rank(backend, size):
    rng, a = np.random.default_rng(0), T.dtensor3()
    f = graphc.function([a], T.grad(N.det(a).sum(), a))
    sparse = rng.integers(-2, 3, (200, size, size)) * (rng.random((200, size, size)) < 0.6)
    low_rank = rng.normal(size=(20, size, size - 1)) @ rng.normal(size=(20, size - 1, size))
    values = np.concatenate([sparse, np.triu(sparse, 1), low_rank, 0 * sparse[:1]])
    np.testing.assert_allclose(f(values), list(map(minors, values)), rtol=1e-11, atol=1e-12)
    scales = np.array([[1e-100] * 4, [1e100] * 4, [1, 1e-20, 1e-40, 1e9]])[:, None, :size]
    scaled = rng.normal(size=(size, size)) * scales
    values[:6] = [*scaled, *scaled.transpose(0, 2, 1)]
    np.testing.assert_allclose(f(values)[:6], list(map(minors, values[:6])), rtol=1e-10)
    assert backend == "interpreter" or len(f.program.stages) == 1


def projector(v):
    return T.dot(v, v.T)


def recomposed(a, change):
    u, s, vt = N.svd(a, 0)
    return T.dot(u * change(s), vt)


Q = L.qr(A)[0]
# Smooth functions of factors that are not unique, and where.
DEGENERATE = {
    "svd, top vectors": (
        lambda a: [N.svd(a, 0)[0][:, 0] ** 2, N.svd(a, 0)[2][0] ** 2],
        np.diag([3.0, 0, 0, 0])[:, :3],
    ),
    "svd, beside equal values": (lambda a: N.svd(a, 0)[2][0] ** 2 * N.svd(a, 0)[1][0], np.diag([3.0, 1, 1])),
    "svd, put together at zero": (lambda a: recomposed(a, lambda s: s), np.zeros((4, 3))),
    "svd, put together, wide": (lambda a: recomposed(a, T.tanh), np.diag([3.0, 0, 0, 0])[:3]),
    "svd, with clipped values": (lambda a: recomposed(a, lambda s: T.minimum(s, 1)), np.diag([3.0, 0, 0])),
    "svd, null vector": (lambda a: N.svd(a, 0)[2][-1] ** 2, TALL[:, :2] @ WIDE[:2, :3]),
    "svd, exact null vector": (lambda a: N.svd(a, 0)[2][-1] ** 2, TALL * [1, 1, 0]),
    "svd, polar factor of the identity": (lambda a: T.dot(*N.svd(a, 0)[::2]), np.eye(3)),
    "svd, polar factor of a rotation": (lambda a: T.dot(*N.svd(a, 0)[::2]), L.qr(TALL)[0]),
    "svd, null space": (lambda a: projector(N.svd(a, 0)[2][1:].T), np.outer(TALL[:, 0], V)),
    "eigh, null space": (lambda a: projector(N.eigh(a)[1][:, :2]), np.outer(V, V)),
    "eigh, top vector": (lambda a: N.eigh(a)[1][:, -1] ** 2, np.diag([3.0, 1, 1])),
    "eigh, projector": (lambda a: projector(N.eigh(a)[1][:, :2]) * N.eigh(a)[0][2], Q * [1, 1, 3] @ Q.T),
    "eig, top vector": (
        lambda a: N.eig(a + a.T)[1][:, T.argmax(N.eig(a + a.T)[0])] ** 2,
        np.diag([3.0, 1, 1]),
    ),
    "qr, first column": (lambda a: [N.qr(a)[0][:, 0], N.qr(a)[1][0]], TALL * [1, 0, 0]),
}


@pytest.mark.parametrize("name", DEGENERATE)
def test_gradients_where_factors_are_not_unique(name):
    (build, value), a = DEGENERATE[name], T.dmatrix()
    cost = sum(T.sin(x.flatten() + T.arange(x.size)).sum() for x in listed(build(a)))
    f = graphc.function([a], [cost, T.grad(cost, a)], mode="FAST_COMPILE")
    steps = 1e-6 * np.eye(value.size).reshape(-1, *value.shape)
    assert_same(f(value)[1].ravel(), [(f(value + h)[0] - f(value - h)[0]) / 2e-6 for h in steps], 1e-7)


def test_a_vector_beside_equal_values_has_a_compiled_gradient_and_a_change(backend):
    a = T.fmatrix()
    cost = N.svd(a, 0)[0][:, 0].dot(np.float32([1, 2, 3])) ** 2
    slope, change = graphc.function([a], [T.grad(cost, a), T.Rop(cost, a, T.ones_like(a))])(
        np.diag(np.float32([3, 0, 0]))
    )
    assert_same(slope, np.float32([[0, 0, 0], [4 / 3, 0, 0], [2, 0, 0]]), 1e-6)
    assert_same(change, np.float32(10 / 3), 1e-6)


def test_a_gradient_that_cannot_be_had_is_not_finite():
    a = T.dmatrix()
    (u, s, vt), (w, v) = N.svd(a, 0), N.eigh(a)
    results = [u[:, 0], T.dot(u * s, vt), v[:, 0], T.dot(v * w, v.T), N.qr(a * [1, 0, 1])[0] * A]
    f = graphc.function([a], [T.grad((x * (B + B.T)).sum(), a) for x in results], mode="FAST_COMPILE")
    for value in (np.eye(3), Q @ Q.T):
        assert [np.isfinite(slope).all() for slope in f(value)] == [False] * len(results)


def test_a_failed_factorisation_that_is_switched_away_has_no_gradient():
    a = T.dmatrix()
    distance = T.sqr(S.solve_lower_triangular(S.Cholesky(on_error="nan")(a), V)).sum()
    slope = T.grad(T.switch(T.isnan(distance), 0, distance), a)
    assert_same(graphc.function([a], slope, mode="FAST_COMPILE")(-A), 0 * A)


def test_the_stored_sample_opens():
    f = pickle.loads((Path(__file__).parents[1] / "samples" / "version_1_linalg.pickle").read_bytes())
    results = f(A)
    assert_same(results["slogdet"], np.array(L.slogdet(A)), 1e-12)
    assert_same(results["cofactors"], minors(A), 1e-12)
    assert_same(results["second"], np.pad(minors(A[1:, 1:]), (1, 0)), 1e-12)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: N.det(V), TypeError, "give a dense tensor of 2 axes"),
        (lambda: N.det(TALL), ShapeError, r"\(4, 3\), which is not square"),
        (lambda: N.matrix_inverse(0 * A), L.LinAlgError, "Singular"),
        (lambda: N.eig(np.array([[0.0, 1], [-1, 0]]))[0], L.LinAlgError, "complex"),
        (lambda: S.cholesky(-A), L.LinAlgError, "positive definite"),
        (lambda: S.solve(A, TALL), ShapeError, r"b is \(4, 3\)"),
        (lambda: S.Solve("round"), ValueError, "A_structure"),
        (lambda: N.norm(A, 3), ValueError, "no norm of order 3"),
    ],
)
def test_errors_name_the_line(build, error, message):
    with pytest.raises(error, match=f"(?s)test_linalg.py.*{message}"):
        build().eval()
