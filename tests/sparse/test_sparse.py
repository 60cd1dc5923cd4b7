"""Sparse matrices, against the same arithmetic on dense ones."""

import pickle
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from backends import assert_same
from slopes import check_slopes, dense_inputs

import graphc
import graphc.tensor as T
from graphc import sparse as S
from graphc.errors import ShapeError
from graphc.ifelse import ifelse

rng = np.random.default_rng(0)
X = np.array([[0.5, 0, 0.25, 0], [0, 0, 0, 0], [0.75, 0.125, 0, 0.375]])
Y = np.array([[0, 0.5, 0.25, 0], [-2, 0, 0, 0], [0.25, 0, 0, 1]])
D, W = rng.normal(size=(3, 4)), rng.normal(size=(4, 2))
PICKED = np.array([2, -1, 0])


def dense(x):
    return x.toarray() if hasattr(x, "toarray") else x


def on_stored(function):
    return lambda x, y, d: np.where(x != 0, function(np.where(x != 0, x, 0.5)), 0)


def same(function):
    return function, function


# Ours and the reference, as functions of two sparse matrices and a dense one.
CASES = {
    "add": same(lambda x, y, d: x + y),
    "add dense": same(lambda x, y, d: d + x - (y - d)),
    "sub": same(lambda x, y, d: -x - y),
    "mul": same(lambda x, y, d: x * y),
    "mul dense": same(lambda x, y, d: d * x + y * d),
    "mul scalar": same(lambda x, y, d: 2 * x * d[0, 0]),
    "transpose": same(lambda x, y, d: x.T),
    "sum": same(lambda x, y, d: x.sum() + x.sum(0)[:3] * y.sum(-1)),
    "sum, structured": (lambda x, y, d: S.sp_sum(x, 0, True), lambda x, y, d: x.sum(0)),
    "slices": same(lambda x, y, d: x[1:, ::-2] + y[:2, 1:3]),
    "rows": same(lambda x, y, d: x[PICKED]),
    "columns": same(lambda x, y, d: x[:, PICKED]),
    "elements": same(lambda x, y, d: x[PICKED, PICKED] * y[-1, 0]),
    "shape": same(lambda x, y, d: d * x.shape[0] / x.T.shape[0]),
    "hstack": (lambda x, y, d: S.hstack([x, y, x[:, :1]]), lambda x, y, d: np.hstack([x, y, x[:, :1]])),
    "vstack": (lambda x, y, d: S.vstack([x[:0], y, x], "csr"), lambda x, y, d: np.vstack([y, x])),
    "from dense": (lambda x, y, d: S.csr_from_dense(d) * S.csc_from_dense(d), lambda x, y, d: d * d),
    "rebuilt": (lambda x, y, d: S.CSM(x.format)(*S.csm_properties(S.clean(x))), lambda x, y, d: x),
    "like": (lambda x, y, d: S.sp_ones_like(x) * d + S.sp_zeros_like(y), lambda x, y, d: (x != 0) * d),
    "diag": (lambda x, y, d: S.square_diagonal(S.diag(x[:, :3])), lambda x, y, d: np.diag(np.diag(x))),
    "from list": (
        lambda x, y, d: S.construct_sparse_from_list(d, d, PICKED),
        lambda x, y, d: np.array([d[2], 0 * d[0], d[0] + d[1]]),
    ),
    "scales": (
        lambda x, y, d: S.row_scale(S.col_scale(x, d[0]), d[:, 1]),
        lambda x, y, d: x * d[0] * d[:, 1:2],
    ),
    "add vector": (lambda x, y, d: S.structured_add_s_v(x, d[0]), lambda x, y, d: x + (x != 0) * d[0]),
    "sampling dot": (lambda x, y, d: S.sampling_dot(d, T.dot(d.T, d), x), lambda x, y, d: x * (d @ d.T @ d)),
    "sigmoid": (lambda x, y, d: S.structured_sigmoid(x), on_stored(lambda x: 1 / (1 + np.exp(-x)))),
    "pow": (lambda x, y, d: S.structured_pow(S.structured_add(x, 1), 3), on_stored(lambda x: (x + 1) ** 3)),
    "log": (
        lambda x, y, d: S.structured_log(S.arcsin(S.sqrt(x))),
        on_stored(lambda x: np.log(np.arcsin(x**0.5))),
    ),
}
for name in ("dot", "structured_dot", "true_dot"):
    product = getattr(S, name)
    CASES[f"{name}, left"] = (lambda x, y, d, f=product: f(x, d.T), lambda x, y, d: x @ d.T)
    CASES[f"{name}, right"] = (lambda x, y, d, f=product: f(d.T, y), lambda x, y, d: d.T @ y)
    CASES[f"{name}, both"] = (lambda x, y, d, f=product: f(x, y.T), lambda x, y, d: x @ y.T)
CASES["dot, vectors"] = (lambda x, y, d: S.dot(S.dot(x, d[0]), y), lambda x, y, d: x @ d[0] @ y)


@pytest.mark.parametrize("format", ["csr", "csc"])
@pytest.mark.parametrize("name", CASES)
def test_values_match_before_and_after_pickling(name, format):
    ours, reference = CASES[name]
    inputs = [S.matrix(format, dtype="float64"), S.csr_dmatrix(), T.dmatrix()]
    result = ours(*inputs)
    f = graphc.function(inputs, result, mode="FAST_COMPILE", on_unused_input="ignore")
    stored = pickle.dumps(f)
    assert b"graphc.sparse" not in stored
    for function in (f, pickle.loads(stored)):
        got = function(sp.csr_matrix(X), sp.coo_array(Y), D)
        assert getattr(got, "format", None) == getattr(result, "format", None)
        assert_same(dense(got), reference(X, Y, D), 1e-13)


@pytest.mark.parametrize("name", CASES)
def test_derivatives_match_finite_differences(name):
    x, y = sp.csr_matrix(X), sp.csc_matrix(Y)

    def build(of_x, of_y, d):
        pair = S.CSR(of_x, x.indices, x.indptr, x.shape), S.CSC(of_y, y.indices, y.indptr, y.shape)
        return [dense(CASES[name][0](*pair, d)), of_x, of_y, d]

    check_slopes(build, x.data, y.data, D)


def test_the_stored_sample_opens():
    f = pickle.loads((Path(__file__).parents[1] / "samples" / "version_1_sparse.pickle").read_bytes())
    wanted = [2 * np.sin(X), X * X[:, :1], X * X[0], X + (X != 0) * X[0], X * (X @ X.T @ X)]
    for got, want in zip(f(sp.csr_matrix(X)), wanted, strict=True):
        assert_same(got.toarray(), want, 1e-14)


# Stored elements that are zero, that cancel and that share a place, with indices out of order.
MESSY_X = sp.csr_matrix(([1.0, 0, 2, -1, 1, 1, -2], [2, 1, 0, 1, 1, 0, 2], [0, 3, 5, 7]), shape=(3, 3))
MESSY_Y = sp.csc_matrix(([-2.0, -0.5, -0.5, 3, 4, 2], [0, 2, 2, 1, 0, 2], [0, 3, 4, 6]), shape=(3, 3))
HOLES = np.array([[0.0, 1, -1], [2, 0, 0], [0, -3, 2]])
# Each is a formula of x, y and d, for which DENSE stands in for `graphc.sparse`.
DENSE = SimpleNamespace(
    **dict.fromkeys(
        ["csr_from_dense", "csc_from_dense", "remove0", "clean", "ensure_sorted_indices"], lambda x: x
    ),
    **dict.fromkeys(["dot", "true_dot", "structured_dot"], T.dot),
    **{name: getattr(T, name) for name in ("sin", "sqr", "tanh", "expm1", "diag", "transpose")},
    square_diagonal=T.diag,
    row_scale=lambda x, s: x * s[:, None],
    col_scale=lambda x, s: x * s,
    sampling_dot=lambda a, b, p: p * a.dot(b.T),
    sp_sum=lambda x, axis, sparse_grad: x.sum(axis),
    hstack=lambda blocks: T.concatenate(blocks, 1),
    vstack=T.concatenate,
)
SOURCES = {
    "x": lambda S, x, y, d: x,
    "sum": lambda S, x, y, d: x + y,
    "difference": lambda S, x, y, d: x - y.T - x * d[0, 1],
    "product": lambda S, x, y, d: x * y + y.T * d,
    "true_dot": lambda S, x, y, d: S.true_dot(x, y),
    "true_dot with dense": lambda S, x, y, d: S.true_dot(x, d) - S.true_dot(d, y),
    "structured_dot": lambda S, x, y, d: S.structured_dot(y, x),
    "from dense": lambda S, x, y, d: S.csc_from_dense(d),
    "from dense, masked": lambda S, x, y, d: S.csr_from_dense(d).T * y,
    "from dense, in a branch": lambda S, x, y, d: ifelse(d[0, 1] > 0, S.csr_from_dense(d), x),
    "pruned": lambda S, x, y, d: S.clean(S.remove0(x + y).T),
    "diagonal": lambda S, x, y, d: S.square_diagonal(d[0]),
}
USES = [
    lambda S, m, y, d: m,
    lambda S, m, y, d: (m + d) * (d - m.T),
    lambda S, m, y, d: S.structured_dot(m, d + 1) + S.structured_dot(d + 1, m.T) + S.dot(m, m),
    lambda S, m, y, d: S.structured_dot(m, y) + S.true_dot(y, m) + m * m,
    lambda S, m, y, d: S.sin(-m) + S.sqr(m) + S.expm1(m * (d[0, 0] + 0.25)),
    lambda S, m, y, d: S.row_scale(S.col_scale(m, d[0]), d[:, 2]) + S.sampling_dot(d, d, m),
    lambda S, m, y, d: S.hstack([m[PICKED], S.vstack([m[:1], y[1:]])[:, PICKED]]),
    lambda S, m, y, d: S.sp_sum(m, 0, True) * S.sp_sum(m, 1, False) + S.diag(m) + m[PICKED, PICKED[::-1]],
]


@pytest.mark.parametrize("name", SOURCES)
def test_zeros_and_repeated_indices_have_the_derivatives_of_the_dense_formula(name):
    values = [MESSY_X.data, MESSY_Y.data, HOLES]
    inputs, steps = dense_inputs(values), [rng.normal(size=value.shape) for value in values]
    x, y = (
        S.CSM(m.format)(v, m.indices, m.indptr, m.shape)
        for m, v in zip([MESSY_X, MESSY_Y], inputs, strict=False)
    )

    def derivatives(module, x, y):
        m = SOURCES[name](module, x, y, inputs[2])
        parts = [dense(use(module, m, y, inputs[2])).flatten() for use in USES]
        cost = sum(T.sin(part / 8 + T.arange(part.size)).sum() for part in parts)
        slopes = T.grad(cost, inputs, disconnected_inputs="ignore")
        along = sum((g * step).sum() for g, step in zip(slopes, steps, strict=True))
        return [
            cost,
            along,
            T.Rop(cost, inputs, steps),
            *slopes,
            *T.grad(along, inputs, disconnected_inputs="ignore"),
        ]

    ours = graphc.function(inputs, derivatives(S, x, y), mode="FAST_COMPILE")
    reference = graphc.function(inputs, derivatives(DENSE, dense(x), dense(y)), mode="FAST_COMPILE")
    results = ours(*values)
    for got, want in zip(results, reference(*values), strict=True):
        assert_same(got, want, 1e-11)
    high, low = (
        reference(*(v + h * s for v, s in zip(values, steps, strict=True)))[0] for h in (1e-6, -1e-6)
    )
    assert_same(results[1], (high - low) / 2e-6, 1e-6)


def test_a_matrix_made_outside_a_loop_has_a_gradient_at_its_zeros(backend):
    d = T.dmatrix()

    def slope(m, dot, scale):
        closed = graphc.scan(lambda h: T.tanh(dot(m, h)), None, D, n_steps=2)[0]
        passed = graphc.scan(lambda h, m: T.tanh(dot(scale(m, h[:, 0]), h)), None, D, m, n_steps=2)[0]
        return T.grad(closed.sum() + passed.sum(), d)

    slopes = [slope(S.csr_from_dense(d), S.structured_dot, S.col_scale), slope(d, T.dot, T.mul)]
    assert_same(*graphc.function([d], slopes)(HOLES), 1e-12)


def test_a_matrix_has_a_gradient_at_its_zeros_on_both_sides_of_an_op_from_graph():
    d, m, h = T.dmatrix(), S.csr_dmatrix(), T.dmatrix()
    use = graphc.OpFromGraph([m, h], [S.structured_dot(m, h) + S.sin(m).toarray()])
    make = graphc.OpFromGraph([h], [S.csr_from_dense(h) * 1.0])
    sparse = [use(S.csr_from_dense(d), d + 1), use(make(d), d + 1), use(S.remove0(make(d)), d + 1)]
    slopes = [T.grad(T.sin(y).sum(), d) for y in (d.dot(d + 1) + T.sin(d), *sparse)]
    want, *found = graphc.function([d], slopes, mode="FAST_COMPILE")(HOLES)
    for got in found:
        assert_same(got, want, 1e-12)


def test_a_loop_with_a_sparse_state_refuses_a_gradient():
    d, total = T.dmatrix(), graphc.shared(sp.csr_matrix(HOLES.shape))
    _, updates = graphc.scan(lambda: {total: total + S.csr_from_dense(d)}, n_steps=2)
    with pytest.raises(TypeError, match="(?s)test_sparse.py.*keep the state dense"):
        T.grad(updates[total].toarray().sum(), d)


def test_the_gradient_for_a_place_that_is_stored_twice():
    x, words = S.csr_dmatrix(), sp.csr_matrix((np.ones(2), [0, 0], [0, 2]), shape=(1, 2))
    data, *structure = S.csm_properties(x)
    triples = [x * 3.0, S.row_scale(x, [3.0]), S.col_scale(x, [3.0, 1]), S.CSR(3 * data, *structure)]
    slopes = [T.grad(y.toarray().sum(), x) for y in triples]
    *slopes, ones = graphc.function([x], [*slopes, S.sp_ones_like(x)], mode="FAST_COMPILE")(words)
    assert [g.toarray().tolist() for g in (*slopes, 3 * ones)] == [[[3, 0]]] * 5
    with pytest.raises(ValueError, match="(?s)test_sparse.py.*sum_duplicates"):
        T.grad(data[0], x).eval({x: words})


def test_a_weight_that_lands_on_zero_keeps_its_place(backend):
    w = graphc.shared(sp.csr_matrix(np.diag([1.0, 3])))
    cost = ((S.structured_dot(w, np.ones((2, 1))) + 1) ** 2).sum()
    step = graphc.function([], updates={w: w - 0.25 * T.grad(cost, w)})
    for _ in range(3):  # Each step halves the distance to -1.
        step()
    assert_same(w.get_value().toarray(), np.diag([-0.75, -0.5]))


def test_a_stored_zero_that_is_not_used_gives_no_nan():
    x = S.constant(sp.csr_matrix(([0.0, 4], [0, 1], [0, 2])))
    assert T.grad(S.sqrt(x)[0, 1] + S.structured_log(x)[0, 1], x).eval().toarray().tolist() == [[0, 0.5]]


def test_narrow_dtypes_neither_wrap_nor_stall():
    counts, eye = (S.constant(sp.csr_matrix(x, dtype="int8")) for x in (np.full((2, 2), -128), np.eye(300)))
    halves = S.constant(sp.csr_matrix(([0.5, 0.5], [0, 0], [0, 2])))
    tenths = S.constant(sp.csr_matrix(np.full((1, 300_000), 0.1, "float32")))
    first = np.zeros(300_000, "int64")
    pairs = [
        (eye.sum(), 300),
        (counts.sum(0), [-256, -256]),
        (S.neq(eye, -eye).sum(), np.uint64(300)),
        ((np.zeros((2, 2)) - counts)[0], [128.0, 128.0]),
        ((1.0 - S.neq(eye, -eye))[0, :2], np.float32([0, 1])),
        (halves.astype("int8").toarray(), np.int8([[1]])),
        (tenths.sum(1), np.float32([30_000])),
        (T.grad(tenths[first, first].sum() * np.float32(0.1), tenths)[0, 0], np.float32(30_000)),
    ]
    results = graphc.function([], [x for x, _ in pairs], mode="FAST_COMPILE")()
    for got, (_, want) in zip(results, pairs, strict=True):
        assert_same(got, want, 1e-6, str(want))


def test_forward_mode_from_a_sparse_direction():
    x = S.csr_dmatrix()
    outputs = [S.dot(x, W) + S.structured_dot(x, W), (x * x)[1:].T]
    changes = graphc.function([x], T.Rop(outputs, x, sp.csr_matrix(X)), mode="FAST_COMPILE")(sp.csr_matrix(X))
    assert_same(changes[0], 2 * X @ W, 1e-14)
    assert_same(changes[1].toarray(), 2 * (X * X)[1:].T, 1e-14)


def test_which_gradients_are_structured():
    x = S.csr_dmatrix()
    costs = [S.structured_dot(x, W).sum(), S.dot(x, W).sum(), x.toarray().sum(), x.sum(), x.sum(None, True)]
    slopes = graphc.function([x], [T.grad(cost, x) for cost in costs], mode="FAST_COMPILE")(sp.csr_matrix(X))
    assert [sp.issparse(g) for g in slopes] == [True, False, True, True, True]
    ones, held = np.ones_like(X), 1.0 * (X != 0)
    for got, want in zip(slopes, [held * W.sum(1), ones * W.sum(1), held, ones, held], strict=True):
        assert_same(dense(got), want, 1e-14)


@pytest.mark.parametrize("name", ["eq", "neq", "lt", "le", "gt", "ge"])
def test_comparisons(name):
    ours, x, y = getattr(S, name), sp.csr_matrix(X), sp.csc_matrix(Y)
    for operands in [(x, y), (x, Y), (X, y)]:
        assert_same(dense(ours(*operands).eval()), getattr(T, name)(X, Y).eval().astype("uint8"))


def test_duplicates_stored_zeros_and_order():
    messy = sp.csr_matrix(([1.0, 0.0, 2.0, 3.0], [2, 1, 0, 2], [0, 4]), shape=(1, 3))
    x = S.constant(messy)
    assert S.csm_indices(x.astype("float32")).eval().tolist() == [2, 1, 0, 2]
    assert S.csm_indices(S.remove0(x)).eval().tolist() == [2, 0, 2]
    assert S.csm_indices(S.ensure_sorted_indices(x)).eval().tolist() == [0, 1, 2, 2]
    assert S.sqr(x).toarray().eval().tolist() == [[4, 0, 16]]
    assert T.grad(x.toarray().sum(), x).eval().toarray().tolist() == [[1, 1, 1]]
    assert messy.indices.tolist() == x.value.indices.tolist() == [2, 1, 0, 2]


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "float32"])
def test_a_matrix_passes_through_unchanged(backend, dtype):
    x, kept = S.csc_matrix("x", dtype), sp.csr_matrix(8 * X, dtype=dtype)
    f = graphc.function([graphc.In(x, value=kept)], [x, S.constant(kept)])
    for given in (kept, sp.csc_matrix((0, 3), dtype=dtype), kept.toarray()):
        same, constant = f(given)
        assert_same(same.toarray(), dense(given))
        assert_same(constant.toarray(), kept.toarray())
    assert_same(f()[0].toarray(), kept.toarray())


def test_training_on_batches_of_a_shared_matrix(backend):
    data, w, mask = (
        graphc.shared(sp.csr_matrix(X)),
        graphc.shared(W),
        graphc.shared(sp.csc_matrix(W * (W > 0))),
    )
    x, i = S.csr_dmatrix("x"), T.lscalar("i")
    cost = T.sqr(S.structured_dot(x, w) + S.structured_dot(x, mask).toarray()).sum() / 2
    updates = [(p, p - 0.5 * T.grad(cost, p)) for p in (w, mask)]
    step = graphc.function([i], cost, updates=updates, givens={x: data[i : i + 2]})
    weights, masked = W, W * (W > 0)
    for start in range(2):
        rows = X[start : start + 2]
        out = rows @ (weights + masked)
        assert_same(step(start), (out**2).sum() / 2, 1e-13)
        weights, masked = weights - rows.T @ out / 2, masked - (W > 0) * (rows.T @ out) / 2
    restored = pickle.loads(pickle.dumps(mask))
    assert isinstance(restored, S.SparseSharedVariable) and restored.format == "csc"
    assert_same(restored.get_value().toarray(), masked, 1e-13)
    assert_same(w.get_value(), weights, 1e-13)
    data.set_value(sp.coo_matrix((5, 4)))
    assert step(0) == 0


def test_a_sparse_recurrence_in_a_branch(backend):
    x, h, on = S.csr_dmatrix("x"), T.dmatrix("h"), T.bscalar("on")
    weights = ifelse(on, x, 2 * x)
    states, _ = graphc.scan(lambda h: T.tanh(S.structured_dot(weights, h)), None, h, n_steps=3)
    cost = ifelse(on, states[-1].sum(), h.sum())
    f = graphc.function([x, h, on], [cost, T.grad(cost, x)])

    def reference(a):
        return np.tanh(a @ np.tanh(a @ np.tanh(a @ D))).sum()

    square = X[:, :3]
    value, slope = f(sp.csr_matrix(square), D, 1)
    units = np.eye(9).reshape(9, 3, 3) * (square != 0) * 1e-6
    assert_same(value, reference(square), 1e-13)
    assert_same(
        slope.toarray().ravel(), [(reference(square + u) - reference(square - u)) / 2e-6 for u in units], 1e-7
    )
    assert f(sp.csr_matrix(square), D, 0)[1].nnz == 0


def test_a_loop_may_update_a_sparse_variable(backend):
    total = graphc.shared(sp.csr_matrix((3, 4)))
    _, updates = graphc.scan(lambda d: {total: total + S.csr_from_dense(d)}, np.array([X, Y]))
    graphc.function([], updates=updates)()
    assert_same(total.get_value().toarray(), X + Y)


def test_the_packed_form_that_pickles_hold():
    packed = S.SparseType("csr", "int8").encode(sp.csr_matrix(np.int8([[0, 0, 7]])), "")
    assert packed.view("<i4").tolist() == [[1, 0, 3, 0, 1, 0, 4, 0, 7, 0, 2, 0, 0, 1]]


def test_explain_names_the_host_calls(capsys):
    x = S.csr_dmatrix("x")
    f = graphc.function([x], T.tanh(S.dot(x, W)))
    f(sp.csr_matrix(X))
    graphc.explain(f)
    assert re.search(r"sparse\.dot +host callback", capsys.readouterr().out)


def test_test_values_are_scipy_matrices():
    graphc.config.compute_test_value = "raise"
    x = S.csr_dmatrix("x")
    x.tag.test_value = sp.csr_matrix(X)
    assert_same((x[1:] * 2).tag.test_value.toarray(), 2 * X[1:])


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda x: T.exp(x), TypeError, "needs a dense tensor"),
        (lambda x: T.dot(x, W), TypeError, "needs a dense tensor"),
        (lambda x: graphc.scan(lambda: x * 2, n_steps=2)[0], TypeError, "needs a dense tensor"),
        (lambda x: graphc.clone(x.T, {x: T.constant(X)}), TypeError, "convert the replacement"),
        (lambda x: x + x.T, ShapeError, "shapes differ"),
        (lambda x: x * D[:1], ShapeError, "shapes differ"),
        (lambda x: S.dot(x, D), ShapeError, "inner sizes"),
        (lambda x: S.hstack([x, x.T]), ShapeError, "cannot join"),
        (lambda x: S.row_scale(x, W[:, 0]), ShapeError, "must fill"),
        (lambda x: S.diag(x), ValueError, "not square"),
        (lambda x: x[0], IndexError, "for one row"),
        (lambda x: x[3, 0], IndexError, "out of"),
        (lambda x: S.CSR([1.0], [7], [0, 1], [1, 3]), ValueError, "must be <"),
        (lambda x: S.CSR([1.0, 2.0], [0, 1], [0, 1], [1, 3]), ValueError, "indptr"),
        (lambda x: S.matrix("bsr"), NotImplementedError, "'csr' or 'csc'"),
        (lambda x: S.csr_fmatrix().eval({}), ValueError, "not one of its inputs"),
        (lambda x: (y := S.csr_fmatrix()).eval({y: x.value}), TypeError, "lose precision"),
        (lambda x: (y := T.dmatrix()).eval({y: x.value}), TypeError, "toarray"),
    ],
)
def test_errors_name_the_line(build, error, message):
    with pytest.raises(error, match=f"(?s)test_sparse.py.*{message}"):
        build(S.constant(sp.csr_matrix(X))).eval()


def test_size_counts_the_stored_elements():
    x = S.csr_matrix(dtype="float64")
    assert x.T.size.eval({x: sp.csr_matrix(np.eye(3))}) == 3
