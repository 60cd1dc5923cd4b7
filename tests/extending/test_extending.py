"""Users' own operations: `Op`, `as_op` and `OpFromGraph`."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from backends import assert_same
from slopes import check_slopes

import graphc
import graphc.tensor as T
from graphc.errors import DisconnectedInputError, MissingInputError, NullTypeGradError
from graphc.gradient import DisconnectedType, NullType, grad_undefined

V = np.array([0.5, -1.25, 2.0])


class Power(graphc.Op):
    __props__ = ("exponent",)

    def __init__(self, exponent):
        self.exponent = exponent

    def make_node(self, x):
        x = T.as_tensor_variable(x)
        return graphc.Apply(self, [x], [x.type()])

    def perform(self, node, inputs, output_storage):
        inputs[0] **= self.exponent  # In place, which must reach no other reader.
        output_storage[0][0] = inputs[0]

    def grad(self, inputs, output_gradients):
        return [output_gradients[0] * self.exponent * Power(self.exponent - 1)(inputs[0])]


class Split(graphc.Op):
    itypes, otypes = (T.dvector, T.lscalar), (T.dvector, T.dvector)

    def perform(self, node, inputs, output_storage):
        output_storage[0][0], output_storage[1][0] = np.split(inputs[0], [inputs[1]])

    def connection_pattern(self, node):
        return [[True, True], [False, False]]

    def L_op(self, inputs, outputs, grads):
        pairs = zip(outputs, grads, strict=True)
        parts = [x.zeros_like() if isinstance(g.type, DisconnectedType) else g for x, g in pairs]
        return [T.concatenate(parts), DisconnectedType()()]


@graphc.as_op([T.dvector], [T.dvector])
def distinct(x):
    return np.unique(x)


def halved(inputs, grads):
    return grads[0] / 2


def test_operations_run_on_every_device_and_in_loops(backend):
    x = T.dvector("x")
    states, _ = graphc.scan(Power(2), None, x, n_steps=2)
    tail = Split()(x, 1)[1]
    outputs = [Power(3)(x) + x, distinct(x * 0)]
    f = graphc.function([x], [*outputs, T.grad(states[-1].sum() + tail.sum(), x)])
    for got, want in zip(f(V), [V**3 + V, [0.0], 4 * V**3 + [0, 1, 1]], strict=True):
        assert_same(got, want, 1e-14)


def test_derivatives_of_every_order_follow_from_grad():
    check_slopes(lambda x: [Power(3)(x), *Split()(x, 2)], V)


def test_props_decide_equality():
    assert Power(2) == Power(2) != Power(3) and len({Power(2), Power(2)}) == 1
    assert Split() != Split() and str(Power(2)) == "Power{exponent=2}"


def test_a_connection_pattern_disconnects():
    x, at = T.dvector("x"), T.lscalar("at")
    with pytest.raises(DisconnectedInputError):
        T.grad(Split()(x, at)[0].sum(), at)


def test_a_forward_rule_is_used():
    class Marked(Power):
        def R_op(self, inputs, eval_points):
            return [eval_points[0] * 7]

    x = T.dvector("x")
    assert_same(T.Rop(Marked(2)(x), x, x).eval({x: V}), 7 * V)


def test_an_operation_may_take_and_give_sparse_matrices():
    flip = graphc.as_op([graphc.sparse.csr_dmatrix], [graphc.sparse.csc_dmatrix])(lambda x: x.T)
    assert_same(flip(scipy.sparse.csr_matrix(V)).eval().toarray(), V[:, None])


def test_a_graph_as_an_operation(backend):
    a, b, w = T.dvector("a"), T.dvector("b"), graphc.shared(V)
    inner = graphc.OpFromGraph([a], [T.round(a)], grad_overrides=[halved])
    op = graphc.OpFromGraph([a, b], [inner(a) * w, a * b])
    x = T.dvector("x")
    first, second = op(x, 2 * x)
    rows, _ = graphc.map(lambda row: op(row, row)[0], T.stack([x, x]))
    f = graphc.function([x], [first, *T.grad(first.sum() + second.sum(), [x, w]), T.grad(rows.sum(), x)])
    for got, want in zip(f(V), [V.round() * V, V / 2 + 4 * V, V.round(), V], strict=True):
        assert_same(got, want, 1e-14)


def test_derivatives_of_a_graph():
    a, b = T.dvectors("a", "b")
    op = graphc.OpFromGraph([a, b], [T.tanh(a * b), a * a])
    check_slopes(lambda x, y: [*op(x, y), op(y, y)[0]], V, V[::-1])


def test_overrides():
    a, b, x, y = T.dvectors("a", "b", "x", "y")

    def slope(wrt, **overrides):
        cost = graphc.OpFromGraph([a, b], [a * b], **overrides)(x, y).sum()
        return graphc.function([x, y], T.grad(cost, wrt), "FAST_COMPILE", on_unused_input="ignore")(V, 2 * V)

    assert_same(slope(x, lop_overrides=lambda inputs, outputs, grads: outputs * 2), 2 * V * V)
    assert_same(slope(y, grad_overrides=[NullType()(), "default"]), V)
    assert_same(slope(y, grad_overrides=graphc.OpFromGraph([a, b, x], [x, a + b])), 3 * V)
    with pytest.raises(NullTypeGradError):
        slope(x, grad_overrides=[NullType()(), "default"])
    with pytest.raises(DisconnectedInputError):
        slope(x, grad_overrides=[DisconnectedType()(), "default"])
    op = graphc.OpFromGraph([a], [a * a], rop_overrides=lambda inputs, points: [points[0] * 5])
    assert_same(T.Rop(op(x), x, x).eval({x: V}), 5 * V)


def test_pickles_hold_only_public_names():
    a, b, x, w = *T.dvectors("a", "b", "x"), graphc.shared(V)
    op = graphc.OpFromGraph([a, b], [Power(2)(a) * w + b], grad_overrides=[halved, NullType("why")()])
    ordered = graphc.as_op([T.dvector], [T.dvector])(np.sort)
    stored = pickle.dumps((op, w, x, [op(x, x), distinct(x), ordered(x)]), protocol=0)
    assert set(re.findall(rb"c(graphc[\w.]*)\n", stored)) <= {
        b"graphc.storage",
        b"graphc.gradient",
        b"graphc.tensor",
    }
    op, w, x, outputs = pickle.loads(stored)
    w.set_value(2 * V)
    assert outputs[0].owner.op is op and outputs[1].owner.op is distinct
    results = graphc.function([x], [*outputs, T.grad(op(x, V).sum(), x)], "FAST_COMPILE")(V)
    for got, want in zip(results, [2 * V**3 + V, np.sort(V), np.sort(V), [0.5] * 3], strict=True):
        assert_same(got, want, 1e-14)


def variant(**members):
    return type("Variant", (Power,), members)(2)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda x: graphc.Op()(x), NotImplementedError, "no perform"),
        (lambda x: variant(make_node=lambda self, x: x)(x), TypeError, "not a node"),
        (lambda x: variant(compute=None), TypeError, "rename it"),
        (lambda x: variant(TRAITS=["mine"]), TypeError, "rename it"),
        (lambda x: variant(perform=lambda *_: None)(x), TypeError, "is None"),
        (lambda x: T.grad(variant(grad=lambda *_: x)(x).sum(), x), ValueError, "a list of 1"),
        (lambda x: T.grad(variant(grad=lambda *_: [x[0]])(x).sum(), x), ValueError, "0-d derivative"),
        (
            lambda x: T.grad(variant(grad=lambda op, *_: [grad_undefined(op, 0, x, "Why")])(x).sum(), x),
            NullTypeGradError,
            "undefined. Why",
        ),
        (lambda x: T.grad(distinct(x).sum(), x), NullTypeGradError, "not implemented"),
        (lambda x: distinct(x, x), ValueError, "given 2 inputs"),
        (lambda x: distinct(x.astype("float32")), TypeError, "T.cast"),
        (lambda x: graphc.OpFromGraph([x], [x + T.dvector("y")]), MissingInputError, "needs y"),
        (lambda x: graphc.OpFromGraph([x], [x], updates={}), TypeError, "does not take updates"),
    ],
)
def test_errors_name_the_line(build, error, message):
    x = T.dvector("x")
    with pytest.raises(error, match=f"(?s)test_extending.py.*{message}"):
        build(x).eval({x: V})


def test_the_manuals_examples_run():
    graphc.config.mode = "FAST_COMPILE"
    page = (Path(__file__).parents[2] / "docs/extending.md").read_text()
    names = {}
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert names["W"].get_value().any()
    assert_same(names["round_straight_through"](V).eval(), V.round())
