"""Where the alias behaves as Theano does, and graphc itself does not."""

import runpy

import numpy as np
import pytest
import theano
import theano.tensor as T
from numpy.testing import assert_allclose

from . import compiled

rng = np.random.RandomState(0)


def test_a_new_axis_drops_trailing_broadcastable_ones():
    column = T.col()
    assert [x.ndim for x in (column[:, None], column[0, None], column[:, None, :], column[..., None])] == [
        2,
        1,
        3,
        3,
    ]
    assert T.matrix()[:, None].ndim == column[[0], None].ndim == 3


def test_a_value_of_length_one_is_repeated():
    x, y, m, row = T.dvector(), T.dvector(), T.dmatrix(), T.dmatrix()
    made = [
        T.inc_subtensor(x[[0, 1]], y),
        T.set_subtensor(x[:2], y),
        T.alloc(y, 2),
        T.set_subtensor(m[1:], row),
    ]
    f = compiled([x, y, m, row], [*made, *(T.grad(z.sum(), y) for z in made[:3]), T.grad(made[3].sum(), row)])
    for values, wanted in [
        (([5], [[7]]), [[6, 6, 1], [5, 5, 1], [5, 5], [[0], [7], [7]], [2], [2], [2], [[2]]]),
        (([5, 6], [[7], [8]]), [[6, 7, 1], [5, 6, 1], [5, 6], [[0], [7], [8]], *[[1, 1]] * 3, [[1], [1]]]),
    ]:
        assert [z.tolist() for z in f([1, 1, 1], values[0], np.zeros((3, 1)), values[1])] == wanted
    with pytest.raises(ValueError, match="must fill"):
        f([1, 1, 1], [1, 2, 3], np.zeros((3, 1)), [[7]])


def test_clip_with_crossed_bounds():
    x, low = T.dvector(), T.dscalar()
    f = theano.function([x, low], [T.clip(x, 1, -1), T.clip(x, low, -1)])
    assert_allclose(f([-5, 0, 5, np.nan], 1), [[1, 1, -1, np.nan]] * 2)


def test_constants_and_shared_variables_are_not_tensor_variables():
    x = T.scalar()
    leaves = theano.gof.graph.inputs([x * 2 + theano.shared(1.0)])
    assert [v for v in leaves if isinstance(v, T.TensorVariable)] == [x]
    assert type(x) == T.TensorVariable and isinstance(x + 1, T.TensorVariable)  # noqa: E721


def test_numpy_joins_scalars_into_a_list():
    a, b, c = T.scalars(3)
    assert np.hstack([[a, b], c]).tolist() == np.append([a, b], c).tolist() == [a, b, c]


def test_kron_has_scipys_order():
    a, b, c = rng.rand(2, 3), rng.rand(4), rng.rand(2, 2, 3)
    assert_allclose(T.slinalg.kron(a, a).eval(), np.kron(a, a))
    assert_allclose(T.slinalg.kron(a, b).eval(), np.einsum("ij,k->jik", a, b).ravel())
    assert_allclose(T.slinalg.kron(a, c).eval(), np.einsum("ij,klm->ikjlm", a, c).reshape(4, 6, 3))


def test_a_file_that_imports_only_graphc_keeps_its_results(tmp_path):
    (file := tmp_path / "native.py").write_text(
        """import numpy as np, graphc.tensor as T
x, s = T.constant([-5.0, 5.0]), T.scalar()
clipped = [T.clip(x, 1, -1), x.clip(1, -1), np.clip(x, 1, -1)]
ranks = [T.col()[:, None].ndim, T.slinalg.kron(T.matrix(), x).ndim]
are_variables = [isinstance(v, T.TensorVariable) for v in (x, np.hstack([s, s]), np.append(s, s))]"""
    )
    native = runpy.run_path(str(file))
    assert [x.eval().tolist() for x in native["clipped"]] == [[-1, -1]] * 3
    assert native["ranks"] == [3, 2] and all(native["are_variables"])


def test_an_absent_gpu_is_refused_at_the_assignment():
    before = theano.config.device
    with pytest.raises(RuntimeError):
        theano.config.device = "gpu77"
    assert theano.config.device == before


def test_tags_outlast_cloning_and_loops():
    def step(row):
        (noted := row * 2).tag.role = "kept"
        return noted

    x = T.vector()
    assert theano.clone(step(x), {x: x + 1}).tag.role == "kept"
    [loop] = [n.op for n in theano.gof.graph.ops([x], [theano.map(step, x)[0]]) if n.op.name == "scan"]
    assert isinstance(loop, theano.scan_module.scan_op.Scan) and loop.outputs[0].tag.role == "kept"


def test_a_float64_cost_leaves_the_gradients_of_a_loops_float32_inputs_narrow():
    w, start, s = T.fvector(), T.fscalar(), T.dscalar()
    (_, rows), _ = theano.scan(lambda a, h, c: [2 * h, a * h * c], w, [start, None], s)
    found = theano.function([w, start, s], T.grad(rows.sum(), [w, start]))([1, 1], 1, 3)
    assert [(x.dtype, x.tolist()) for x in found] == [("float32", [3, 6]), ("float32", 9)]


def test_a_star_gives_the_names_that_only_the_alias_has(tmp_path):
    exec("from theano import *; from theano.tensor import *; from theano.sparse import *", names := {})
    assert names["gof"] is theano.gof and names["zvector"] is T.zvector and "Elemwise" in names
    (tmp_path / "own.py").write_text("from graphc.tensor import *")
    assert {"dvector", "complex"} & runpy.run_path(str(tmp_path / "own.py")).keys() == {"dvector"}
    assert __import__("theano.sandbox.rng_mrg", fromlist=["anything"]) is theano.sandbox.rng_mrg
