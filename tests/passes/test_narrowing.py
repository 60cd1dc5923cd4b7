"""Only the part of a product that is read is computed."""

import backends
import numpy as np
import pytest
from costs import blank, cost_of
from numpy.testing import assert_allclose

import graphc
import graphc.tensor as T

a, b, i, k = T.dmatrix("a"), T.dmatrix("b"), T.lvector("i"), T.lscalar("k")
PARTS = {
    "a row": lambda: a.dot(b)[-1],
    "columns": lambda: a.dot(b)[:, k : k + 2],
    "an element": lambda: a.dot(b)[k, 0],
    "backwards": lambda: a.dot(b)[3:0:-2],
    "a transpose": lambda: a.dot(b).T[1][2:],
    "two products": lambda: T.tanh(a.dot(b) + b[0]).dot(a)[k],
    "a softmax": lambda: T.nnet.softmax(a.dot(b))[-1],
    "a sum": lambda: a.dot(b).sum(0)[:2],
    "a batch": lambda: T.batched_dot(T.stack([a, b]), T.stack([b, a]))[1, 2],
    "with its shape": lambda: (lambda z: z[z.shape[0] - 1] / z.size)(a.dot(b)),
    "rows by index": lambda: (a.dot(b) + b[0])[i],
    "columns by index": lambda: a.dot(b)[:, i],
    "an index from data": lambda: a.dot(b)[a[0].argmax()],
    "pairs": lambda: (a.dot(b) * a[0])[i, i[::-1]],
    "the diagonal": lambda: T.diag(a.dot(b)),
    "the trace": lambda: T.nlinalg.trace(a.dot(b)),
}


def function(outputs, **options):
    return graphc.function([a, b, i, k], outputs, on_unused_input="ignore", **options)


@pytest.mark.parametrize("backend", backends.compiled(), indirect=True)
@pytest.mark.parametrize("name", PARTS)
def test_the_rest_is_not_multiplied(backend, name):
    cost = cost_of(function(PARTS[name]()), blank(900, 900), blank(900, 900), blank(3, dtype="int64"), 2)
    assert cost.points < 20 * 900**2


@pytest.mark.parametrize("name", PARTS)
def test_the_values_are_the_interpreters(name):
    arguments = *np.random.default_rng(0).normal(size=(2, 70, 70)) / 8, [4, -1, 4], 2
    got, want = (function(PARTS[name](), mode=mode)(*arguments) for mode in ("FAST_RUN", "FAST_COMPILE"))
    assert got.shape == want.shape
    assert_allclose(got, want, atol=1e-12)


def test_a_product_that_has_other_readers_is_made_once():
    z = a.dot(b)
    arguments = blank(200, 200), blank(200, 200), blank(3, dtype="int64"), 2
    for outputs in ([z[:150], z[50:]], [z, z[:150]]):
        assert cost_of(function(outputs), *arguments).points < 1.1 * 200**3


def test_a_bad_index_still_names_its_line():
    for part, rows, row in [(a.dot(b)[k], [0], 40), (a.dot(b)[i], [40], 0)]:
        with pytest.raises(IndexError, match=r"(?s)test_narrowing.py.*index 40"):
            function(part)(np.eye(40), np.eye(40), rows, row)


def skipping(x):
    return x + T.tanh(x.dot(b))


ROWS = {
    "a row": lambda: a.dot(b)[-1],
    "a column": lambda: T.tanh(a.dot(b) + b[0])[:, k],
    "part of a row": lambda: (a.dot(b) * a)[k, 1::2],
    "an element of a softmax": lambda: T.log(T.nnet.softmax(a.dot(b))[-1, k]),
    "a maximum": lambda: a.dot(b).T.max(1)[k],
    "a batch": lambda: T.batched_dot(T.stack([a, b]), T.stack([b, a]))[1, 2],
    "skip connections": lambda: skipping(skipping(a))[0],
    "in a loop": lambda: graphc.scan(lambda t, h: T.tanh(h + (a * b)[t]), T.arange(a.shape[0]), a[0])[0][-1],
}


def slopes(name):
    return graphc.grad(T.sin(ROWS[name]()).sum(), [a, b])


@pytest.mark.parametrize("name", ROWS)
def test_nor_is_it_in_the_gradient_of_a_row(name):
    cost = cost_of(function(slopes(name)), blank(900, 900), blank(900, 900), blank(3, dtype="int64"), 2)
    assert cost.points < 40 * 900**2


@pytest.mark.parametrize("name", ROWS)
def test_the_gradient_of_a_row_agrees_with_differences(name):
    at, along = np.random.default_rng(0).normal(size=(2, 2, 5, 5)) / 2
    f = function([T.sin(ROWS[name]()).sum(), *slopes(name)], mode="FAST_COMPILE")
    above, below = (f(*(at + step * along), [0], 2)[0] for step in (1e-6, -1e-6))
    assert_allclose(np.vdot(f(*at, [0], 2)[1:], along), (above - below) / 2e-6, atol=1e-7)
