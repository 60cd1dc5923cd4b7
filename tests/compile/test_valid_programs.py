"""Programs that look like mistakes but are not, and the mistakes next to them."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphc
import graphc.tensor as T
from graphc.errors import DisconnectedInputError, ShapeError, UnusedInputError

interpreted = {"mode": "FAST_COMPILE"}


def test_a_float64_cost_leaves_float32_layers_in_float32():
    w, target, table = T.fvector(), T.dvector(), T.dmatrix()
    assert T.grad(((T.tanh(w) - target) ** 2).sum(), w).dtype == "float32"
    assert T.grad((w + table).sum(), w).dtype == "float32"
    assert T.grad((w * target).sum(), w).dtype == "float64"


def test_an_input_that_only_the_cost_reads_is_in_use():
    w, x, y, source, spare = T.dvectors(5)
    g = T.grad((w * x).sum() + (y**2).sum(), w)
    assert graphc.function([w, x, y], g, **interpreted)([1], [2], [3]) == 2
    assert (
        graphc.function([w, x, source], g, givens=iter([(y, source * 2)]), **interpreted)([1], [2], [3]) == 2
    )
    with pytest.raises(UnusedInputError, match="argument 3"):
        graphc.function([w, x, spare], g, **interpreted)


def test_a_scalar_whose_shape_is_read_is_in_use():
    x = T.dscalar()
    for result in (x.shape, T.zeros_like(x)):
        assert not graphc.function([x], result, **interpreted)(3).any()


def test_a_linear_cost_has_no_curvature():
    w, other = graphc.shared(np.ones(3)), T.dvector()
    slope = T.grad(T.dot(np.arange(3.0)[None], w).sum(), w)
    assert_allclose(T.Rop(slope, w, w).eval(), np.zeros(3))
    with pytest.raises(DisconnectedInputError):
        T.Rop(slope, other, other)


def test_a_value_of_length_one_is_written_to_every_row(backend):
    x, y, rows = T.dmatrix(), T.dmatrix(), T.lvector()
    f = graphc.function([x, y, rows], [T.inc_subtensor(x[rows], y), T.set_subtensor(x[rows], y)])
    for count, given in [(2, 2), (3, 3), (3, 1), (2, 1), (1, 1), (4, 4)]:
        value, added, written = np.arange(given * 2.0).reshape(-1, 2), np.ones((5, 2)), np.ones((5, 2))
        added[:count] += value
        written[:count] = value
        assert_allclose(f(np.ones((5, 2)), value, np.arange(count)), [added, written])
    with pytest.raises(ShapeError):
        f(np.ones((5, 2)), np.ones((2, 2)), [0, 1, 2])
    slope = graphc.function([x, y, rows], T.grad(T.inc_subtensor(x[rows], y).sum(), y))
    with pytest.raises(ShapeError):  # And not a gradient of the wrong shape.
        slope(np.ones((5, 2)), np.ones((1, 2)), [0, 1])


def test_an_activation_takes_attributes_but_keeps_its_meaning():
    T.nnet.softplus.params = []
    assert vars(T.nnet.softplus).pop("params") == []
    with pytest.raises(AttributeError):
        T.nnet.softplus.arity = 2


def test_an_unknown_operand_gets_its_turn():
    class Kernel:
        __rmul__ = __rtruediv__ = lambda self, other: "scaled"

    assert T.scalar() * Kernel() == T.scalar() / Kernel() == "scaled"
    for operand in (Kernel(), "text", None):
        with pytest.raises(TypeError, match="cannot make a tensor"):
            T.scalar() + operand


@graphc.config.change_flags(compute_test_value="raise")
def test_copies_of_a_graph_need_no_test_values():
    x, y = T.dscalars(2)
    x.tag.test_value = y.tag.test_value = 2.0
    assert T.grad(graphc.OpFromGraph([x], [x**3])(y), y).tag.test_value == 12
    assert graphc.clone(x + 1, {x: T.dscalar()}).tag.test_value == 3
    assert graphc.clone(x + 1, {x: y * 2}).tag.test_value == 5
    assert x.shape.tag.test_value.size == pickle.loads(pickle.dumps(x.shape)).tag.test_value.size == 0
