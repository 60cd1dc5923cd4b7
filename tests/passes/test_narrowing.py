"""Only the part of a product that is read is computed."""

import backends
import numpy as np
import pytest
from costs import blank, cost_of
from numpy.testing import assert_allclose

import graphc
import graphc.tensor as T
from graphc.passes import fitting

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
    "rows by index": lambda: (a.dot(b) + b[0])[i],
    "columns by index": lambda: a.dot(b)[:, i],
    "part of some rows": lambda: a.dot(b)[i, :4],
    "pairs": lambda: a.dot(b)[i, i[::-1]],
    "the diagonal": lambda: T.diag(a.dot(b)),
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


def test_the_gradients_of_lookups_in_a_product_are_the_interpreters(monkeypatch):
    monkeypatch.setattr(fitting, "LEAST_TABLE_BYTES", 0)
    names = ["rows by index", "columns by index", "part of some rows", "pairs", "the diagonal"]
    arguments = *np.random.default_rng(0).normal(size=(2, 70, 70)) / 8, [4, -1, 4], 2
    outputs = [g for name in names for g in slopes(name)]
    got, want = (function(outputs, mode=mode)(*arguments) for mode in ("FAST_RUN", "FAST_COMPILE"))
    assert_allclose(got, want, atol=1e-12)


FIRST_OF_REVERSED = [lambda h: h[::-1][0], lambda h: h[::-1, 1:][:1], lambda h: T.tanh(h).T[:, ::-1][:, 0]]


@pytest.mark.parametrize("part", FIRST_OF_REVERSED)
def test_the_first_row_of_a_reversed_history_keeps_no_other(part):
    states = graphc.scan(lambda h: T.sin(h) + 1, None, a[0], n_steps=k)[0]
    f = function(part(states))
    assert cost_of(f, blank(2, 100), blank(2, 2), blank(1, dtype="int64"), 10**5).nbytes < 10**4
    arguments = np.eye(3), np.eye(3), [0], 4
    assert_allclose(f(*arguments), function(part(states), mode="FAST_COMPILE")(*arguments))
