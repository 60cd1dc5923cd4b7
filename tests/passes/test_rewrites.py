"""Each rewrite fires where it should, and keeps the interpreter's values, NaN and infinities included."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphc
import graphc.tensor as T
from graphc.core.interpreter import Interpreter
from graphc.core.ops.composite import Composite
from graphc.core.ops.views import rebroadcast
from graphc.core.variable import Constant
from graphc.core.walk import leaves, toposort
from graphc.passes.pipeline import expand_markers, optimize, prepare

x, y, m, n, i, s = T.dvector(), T.dvector(), T.dmatrix(), T.dmatrix(), T.ivector(), T.dscalar()
SPECIAL = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.5, -2.25, 1e300, 5e-324])
MATRIX = np.arange(12.0).reshape(3, 4)
VALUES = {
    x: SPECIAL,
    y: np.roll(SPECIAL, 4),
    m: MATRIX,
    n: np.where(MATRIX == 5, np.inf, 2 - MATRIX),
    i: np.int32([2, 0, 2, -1, 300, -70000]),
    s: np.array(np.inf),
}
ROWS = np.array([2, 0, 2])


def check(*outputs):
    """The names of the optimised nodes whose values are needed, once those have proved the same."""
    optimised = optimize(outputs)
    assert [v.type for v in optimised] == [v.type for v in outputs]
    assert optimize(optimised) == optimised
    got, want = (Interpreter(list(VALUES), graph)(list(VALUES.values())) for graph in (optimised, outputs))
    for new, old in zip(got, want, strict=True):
        assert new.shape == old.shape
        assert_allclose(new, old, rtol=1e-15)
    lengths = {node.output for node in toposort(optimised) if node.op.name == "dim"}
    return " ".join(node.op.name for node in toposort(optimised, lengths))


def rows_gradient(*indices):
    return graphc.grad(sum((m[rows] * 3).sum() for rows in indices), m)


# An expression, and the nodes that it should become.
CASES = {
    "equal nodes": (lambda: T.exp(x * 2) + T.exp(x * 2), "mul exp add"),
    "equal arrays": (lambda: m * np.arange(4) - m * np.arange(4), "mul sub"),
    "the two zeros differ": (lambda: 1 / (s * 0.0 + 0.0) + 1 / T.constant(-0.0), "mul add div add"),
    "constants": (lambda: x * (T.exp(T.constant(2.0)) + T.constant([1, 2]).sum()), "mul"),
    "a broadcast constant": (lambda: T.ones((3, 4)) * 2 + 1, "broadcast"),
    "an unbroadcastable constant": (lambda: T.unbroadcast(T.constant([1.0]), 0) * 2, ""),
    "neutral operands": (lambda: (1 * x * 1) / 1 - 0 + -0.0, ""),
    "an integer zero": (lambda: 0 + i, ""),
    "x + 0 changes -0": (lambda: 1 / (x + 0), "add div"),
    "ones that are not scalar": (lambda: s * np.ones(3), "dimshuffle mul"),
    "zeros": (lambda: T.zeros_like(x) + x - T.zeros_like(x), ""),
    "zeros that give the shape": (lambda: T.zeros_like(x) + s, "dimshuffle add broadcast"),
    "times zeros": (lambda: T.zeros_like(x) * x, "mul"),
    "two negations": (lambda: T.neg(-x), ""),
    "adding a negation": (lambda: (x + -y) * (-y + x), "sub mul"),
    "subtracting a negation": (lambda: x - -y, "add"),
    "power 0": (lambda: x**0, "broadcast"),
    "power 1": (lambda: x**1, ""),
    "power 2": (lambda: x**2, "mul"),
    "power 3": (lambda: x**3, "mul mul"),
    "power 4": (lambda: i**4, "mul mul"),
    "power -1": (lambda: x**-1, "div"),
    "integer power -1": (lambda: graphc.core.ops.scalar.POW(i, -1), "pow"),
    "power 0.5": (lambda: 1 / x**0.5, "eq sqrt abs select div"),
    "power -0.5": (lambda: x**-0.5, "eq sqrt abs select div"),
    "a power's gradient": (lambda: graphc.grad(s**2, s), "mul"),
    "dividing by a power of two": (lambda: x / -8, "mul"),
    "dividing by three": (lambda: x / 3, "div"),
    "dividing by a tiny power of two": (lambda: x / 2.0**-1030, "div"),
    "an inverted choice": (lambda: T.switch(~(x > 0), x, y), "gt select"),
    "a constant choice": (lambda: T.switch(0, x, y), ""),
    "an exact cast": (lambda: i.astype("float64").astype("int32"), ""),
    "an exact cast, then another": (lambda: i.astype("int64").astype("int8"), "cast"),
    "a cast that rounds": (lambda: x.astype("float32").astype("float64"), "cast cast"),
    "a cast that saturates": (lambda: i.astype("float64").astype("int8"), "cast cast"),
    "a long integer in a float": (
        lambda: (i * 2**40 + 1).astype("float64").astype("int64"),
        "cast mul add cast cast",
    ),
    "shuffles that cancel": (lambda: m.dimshuffle(1, "x", 0).dimshuffle(2, 0), ""),
    "shuffles": (lambda: m.T.dimshuffle("x", 0, 1), "dimshuffle"),
    "reshapes": (lambda: m.reshape((2, 6)).reshape((-1, 3)), "reshape"),
    "reshapes that cancel": (lambda: m.flatten().reshape((m.shape[0], m.shape[1])), ""),
    "rebroadcasts": (lambda: rebroadcast(rebroadcast(m[:1], [1, 0]), [0, 0]), "slice"),
    "a whole slice": (lambda: m[:, :], ""),
    "a broadcast operand": (lambda: T.alloc(s, 3, 4) * m, "dimshuffle mul"),
    "before a broadcast": (lambda: T.exp(T.alloc(m[0], 2, 4)), "slice dimshuffle exp broadcast"),
    "a transposed broadcast": (lambda: T.alloc(s, 4, 3).T * m, "dimshuffle mul"),
    "a broadcast of length one": (lambda: T.alloc(m[:1], 1, 4) * m, "slice rebroadcast mul"),
    "an empty division by zero": (lambda: T.alloc(1, 0) // 0, "broadcast floordiv"),
    "transposed factors": (lambda: T.dot(m.T, n) + T.dot(n.T, m.T.T), "dot dot add"),
    "a transposed product": (lambda: T.dot(m, n.T).T, "dot dimshuffle"),
    "gradients of slices": (
        lambda: graphc.grad(x[0] + x[1] * 2 + x[2] * 3, x),
        "broadcast inc_subtensor inc_subtensor inc_subtensor",
    ),
    "an embedding update": (lambda: n - 0.5 * rows_gradient(ROWS), "broadcast inc_subtensor"),
    "two lookups": (
        lambda: rows_gradient(ROWS, ROWS[:2]) * 2 + n,
        "broadcast inc_subtensor broadcast inc_subtensor",
    ),
    "an unknown rate": (
        lambda: n - s * rows_gradient(ROWS),
        "dimshuffle broadcast broadcast inc_subtensor mul sub",
    ),
    "an infinite rate": (
        lambda: n - np.inf * rows_gradient(ROWS),
        "broadcast broadcast inc_subtensor mul sub",
    ),
    "rows taken from zeros": (lambda: rows_gradient(ROWS) - n, "broadcast broadcast inc_subtensor sub"),
}


@pytest.mark.parametrize("name", CASES)
def test_rewrite(name):
    build, want = CASES[name]
    assert check(*expand_markers([build()])) == want


def test_composites_dissolve_and_share_their_work():
    p = T.nnet.softmax(graphc.gradient.zero_grad(m))
    outputs = prepare([p, T.log(p), T.log(T.exp(n).sum(0))])
    assert check(*outputs).split().count("exp") == 2
    assert not any(isinstance(node.op, Composite) for node in toposort(optimize(outputs)))


def test_folding_builds_nothing_large():
    column = T.constant(np.arange(1000.0)[:, None])
    assert max(leaf.data.size for leaf in leaves(optimize([column * column.T]))) == 1000


@pytest.mark.parametrize(
    ("error", "build"),
    [(ZeroDivisionError, lambda: T.constant(1) // 0), (IndexError, lambda: T.constant([1, 2])[ROWS])],
)
def test_fold_that_fails_is_left_for_the_call(error, build):
    outputs = optimize([build()])
    with pytest.raises(error):
        Interpreter([], outputs)([])


def test_inputs_and_sites_survive():
    a, b = graphc.shared(np.ones(2)), graphc.shared(np.ones(2))
    result = (a + b) ** 3
    [optimised] = optimize([result])
    assert [leaf for leaf in leaves([optimised]) if not isinstance(leaf, Constant)] == [a, b]
    assert {node.site for node in toposort([optimised])} == {result.owner.site}


def test_deep_graph_needs_no_recursion():
    result = s
    for _ in range(1500):
        result = T.neg(-result) * 1
    assert optimize(prepare([result])) == [s]
    assert_array_equal(optimize([graphc.grad(result, s)])[0].data, 1)
