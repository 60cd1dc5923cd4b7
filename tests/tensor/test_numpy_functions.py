"""NumPy's functions and Python's == on variables give the right value or a TypeError."""

import operator

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import graphc
import graphc.tensor as T
from graphc.ifelse import ifelse
from graphc.tensor import numpy_functions

A = np.array([[0.25, 0.5], [0.75, 0.125]])
LINE = r"(?s)test_numpy_functions\.py.*"


@pytest.fixture(autouse=True)
def interpreted(restored_settings):
    graphc.config.mode = "FAST_COMPILE"


def assert_as_numpy(use, value=A):
    with np.errstate(invalid="ignore"):
        got, want = use(graphc.shared(value)), use(value)
    assert_allclose(T.as_tensor(got).eval(), want, rtol=1e-12)


@pytest.mark.parametrize("ufunc", numpy_functions._UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_ufuncs(ufunc):
    assert_as_numpy(lambda x: ufunc(*[A.T, x][-ufunc.nin :]), A > 0.3 if ufunc is np.invert else A)


@pytest.mark.parametrize("ufunc", numpy_functions._OPERATORS, ids=lambda ufunc: ufunc.__name__)
def test_operators_with_numpy_on_either_side(ufunc):
    numbers, (operation, _) = np.array([[1, 2], [5, 3]]), numpy_functions._OPERATORS[ufunc]
    assert_as_numpy(lambda x: ufunc(x, numbers.T), numbers)
    if ufunc not in (np.equal, np.not_equal):
        assert_as_numpy(lambda x: operation(numbers.T, x), numbers)
    if ufunc not in (np.equal, np.not_equal, np.matmul):
        assert_as_numpy(lambda x: operation(np.int64(3), x), numbers)


@pytest.mark.parametrize(
    "use",
    [
        lambda x: np.dot(x, x),
        lambda x: np.dot(A, x),
        lambda x: np.outer(x, A),
        lambda x: np.tensordot(x, x, axes=1),
        lambda x: [np.ndim(x), np.size(x), np.size(x, 1), np.shape(x)[0], np.iscomplexobj(x)],
        lambda x: np.transpose(x) + np.swapaxes(x, 0, 1) + np.flip(x, 1) + np.flip(x) + np.real(x),
        lambda x: np.moveaxis(x[None], [0, 1], [-1, 1]),
        lambda x: np.squeeze(np.repeat(x, 2, axis=0)[None]),
        lambda x: np.sum([x.sum(), x.max()]) * np.prod([x.shape[0], 3]),  # Lists of scalars, as in Theano.
    ],
)
def test_functions(use):
    assert_as_numpy(use)


@pytest.mark.parametrize(
    "use",
    [
        lambda x: np.convolve(x, x),
        lambda x: np.argmax(x, None, A),
        lambda x: np.nansum(x),
        lambda x: np.sum(x, where=A > 0),
        lambda x: np.concatenate([x, x], dtype="float32"),
        lambda x: np.reshape(x, 4, order="F"),
        lambda x: np.array_equal(A, x),
        lambda x: np.linalg.matrix_rank(x),
        lambda x: np.dot(x, x, out=A.copy()),
        lambda x: np.exp(x, dtype="float32"),
        lambda x: np.add.reduce(x),
        lambda x: operator.iadd(A.copy(), x),
    ],
)
def test_other_functions_are_refused(use):
    with pytest.raises(TypeError, match=LINE + "cannot take a symbolic variable"):
        use(graphc.shared(A))


@pytest.mark.parametrize("ask", [np.isnan, np.any, lambda x: np.all(x > 0), lambda x: np.allclose(x, A)])
def test_a_question_has_no_answer_before_a_call(ask):
    with pytest.raises(TypeError, match=LINE + "neither true nor false"):
        bool(ask(graphc.shared(A)))


def test_other_arrays_leave_an_operator_to_the_variable():
    x, counts = T.fvector(), graphc.shared(scipy.sparse.csr_matrix(A))
    assert (np.float32(2) * x).dtype == "float32" and (np.float64(2) * x).dtype == "float64"
    assert_allclose((A * counts).toarray().eval(), A * A)


@pytest.mark.parametrize(
    "use",
    [
        lambda x, y: x * (y != 0),
        lambda x, y: (y == 0) * x,
        lambda x, y: x * (1 - (y == 0)),
        lambda x, y: A * (y != 0) + x,
        lambda x, y: x * float(y != 0),
        lambda x, y: (y != 0).sum(),
        lambda x, y: (y != 0).astype("float32"),
        lambda x, y: x[y != 0],
        lambda x, y: x[~(y == 0)],
        lambda x, y: x * ((y != 0) & (y != 1)),
        lambda x, y: (y != 0) & (x > 0),
        lambda x, y: (x > 0) | (np.int64(0) == y),
        lambda x, y: T.mean(x.argmax() == y),
        lambda x, y: T.switch(x != x, 0, x),
        lambda x, y: T.stack([y == 0, y == 1]),
        lambda x, y: ifelse(y[0] == 0, x, -x),
        lambda x, y: np.where(y != 0, 1, 0),
    ],
)
def test_equality_is_no_mask(use):
    with pytest.raises(TypeError, match=LINE + "T.eq"):
        use(T.dvector(), T.lvector())


def test_equality_is_identity_as_a_truth_value():
    x, y = T.dvectors(2)
    assert x == x and x != y and x != 0 and x != "x" and (x == 0) | (y == y)
    assert [None, 0, A[0, 0], y, x].index(x) == 4 and {x: 1, y: 2}[y] == 2 and [x, y] != [y, x]
    assert np.any(x != 0) and not np.all(x == 0) and np.all([x == x, y != x]) and repr(x == y) == "False"
    assert sum(n == -1 for n in (x, -1, y)) == 1 and not sum(n == -1 for n in (x, -1)) > 1  # As Lasagne does.
    assert "ab"[x == x] == "b" and int(x != x) == 0
    np.testing.assert_equal([x], [x])
