"""NumPy's vocabulary on `T` gives NumPy's values and shapes, on seeded random arguments."""

import string

import backends
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import graphc
import graphc.tensor as T
from graphc.core.ops.markers import Require
from graphc.core.walk import toposort, under
from graphc.errors import ShapeError

SEEDS = range(25)


@pytest.fixture(autouse=True)
def interpreted(restored_settings):
    graphc.config.mode = "FAST_COMPILE"


def symbolic(value):
    """Make a variable that holds an array. Its axes of length 1 broadcast, as NumPy's do."""
    return graphc.shared(value, broadcastable=[n == 1 for n in value.shape])


def assert_same(got, want):
    got = got.eval()
    assert (got.shape, got.dtype) == (np.shape(want), np.asarray(want).dtype)
    assert_allclose(got, want, rtol=1e-10, atol=1e-12)


def thinned(rng, shape):
    """Give a shape that broadcasts to this one."""
    return [n if rng.random() < 0.7 else 1 for n in shape[rng.integers(len(shape) + 1) :]]


@pytest.mark.parametrize("seed", SEEDS)
def test_matmul(seed):
    rng = np.random.default_rng(seed)
    *batch, m, k, n = rng.integers(1, 4, 6)
    a = rng.normal(size=[*thinned(rng, batch), m, k] if seed % 4 else k)
    b = rng.normal(size=[*thinned(rng, batch), k, n] if seed % 5 else k)
    for product in (symbolic(a) @ symbolic(b), a @ symbolic(b), symbolic(a) @ b):
        assert product.owner.op.name == "dot"
        assert_same(product, a @ b)


def test_bare_integers_are_sizes():
    value = np.arange(12.0).reshape(3, 4)
    x = symbolic(value)
    for sizes in [(-1, 1), (-1, 2), (12,), (2, 3, 2), ((4, 3),)]:
        assert_same(x.reshape(*sizes), value.reshape(*sizes))
    assert_same(x.reshape(x.shape[1], 3).transpose(1, 0), value.reshape(4, 3).T)
    vector = graphc.shared(np.array([6, 2]))
    for result in (x.reshape(vector, 2), x.reshape(vector, ndim=2), T.reshape(x, newshape=(6, 2))):
        assert_same(result, value.reshape(6, 2))


def test_a_tuple_added_to_a_shape_warns():
    x = symbolic(np.zeros((3, 4)))
    for add in (lambda: x.shape[:-1] + (2,), lambda: (2,) + x.shape[:-1]):
        with pytest.warns(UserWarning, match=r"(?s)test_array_api.py.*Fix: write \(\*x.shape"):
            assert_same(add(), [5])
    assert_same(x.reshape(*x.shape[:-1], 2, 2), np.zeros((3, 2, 2)))


@pytest.mark.parametrize("axis", [0, 1, -1, (0, 2), (2, 1), ()])
def test_softmax_along_axes(axis):
    value = np.random.default_rng(0).normal(size=(2, 3, 4)) * 1000
    x = symbolic(value)
    assert_same(T.nnet.softmax(x, axis=axis), scipy.special.softmax(value, axis))
    assert_same(T.nnet.logsoftmax(x, axis), scipy.special.log_softmax(value, axis))
    assert_same(T.log(T.nnet.softmax(x, axis)), scipy.special.log_softmax(value, axis))


def test_softmax_of_a_vector_is_a_row_only_without_an_axis():
    assert [T.nnet.softmax(T.vector(), axis).ndim for axis in (None, 0, -1)] == [2, 1, 1]
    assert T.nnet.softmax(T.tensor4()).ndim == 4


@pytest.mark.parametrize("seed", SEEDS)
def test_take_along_axis(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 4, rng.integers(1, 4))
    axis, value = rng.integers(-len(shape), len(shape)), rng.normal(size=shape)
    picked = [n if rng.random() < 0.7 else 1 for n in shape]
    picked[axis] = rng.integers(0, 4)
    places = rng.integers(-shape[axis], shape[axis], picked)
    want = np.take_along_axis(value, places, axis)
    assert_same(T.take_along_axis(symbolic(value), symbolic(places), axis), want)


@pytest.mark.parametrize("seed", range(100))
def test_einsum(seed):
    rng = np.random.default_rng(seed)
    lengths = dict(zip("abcdE", rng.integers(0 if seed % 9 == 0 else 1, 4, 5), strict=True))
    batch, dtypes = rng.integers(1, 4, 2), [["float64"], ["int8", "float64"], ["int16"], ["bool"]][seed % 4]
    terms, operands = [], []
    for _ in range(rng.integers(1, 5)):
        letters = rng.choice(list(lengths), rng.integers(0, 4)).tolist()
        own = {c: n if rng.random() < 0.85 else 1 for c, n in lengths.items()}
        shape = [own[c] for c in letters]
        if seed % 3 == 0 and rng.random() < 0.7:
            place = rng.integers(len(letters) + 1)
            letters.insert(place, "...")
            shape[place:place] = thinned(rng, batch)
        terms.append("".join(letters))
        operands.append(np.asarray(rng.integers(-2, 3, shape)).astype(rng.choice(dtypes)))
    text = ", ".join(terms)
    if seed % 5:
        used = rng.permutation(sorted(set(text) & set(string.ascii_letters))).tolist()
        result = used[: rng.integers(len(used) + 1)]
        result.insert(rng.integers(len(result) + 1), "...")
        text += " -> " + "".join(result)
    assert_same(T.einsum(text, *map(symbolic, operands)), np.einsum(text, *operands))


def products_in(x):
    return [node for node in toposort([x]) if node.op.name == "dot"]


def first_factors(x):
    return {under(factor, Require) for factor in products_in(x)[0].inputs}


def test_einsum_multiplies_in_a_cheap_order():
    x, v = T.dmatrix(), T.dvector()
    assert [node.output.ndim for node in products_in(T.einsum("ij,jk,kl,l", x, x, x, v))] == [1, 1, 1]
    down, up = graphc.shared(np.zeros((500, 4))), graphc.shared(np.zeros((500, 4)))
    assert first_factors(T.einsum("or,ir,bi->bo", up, down, x)) == {down, x}
    path = ["einsum_path", (0, 1), (0, 1)]
    assert first_factors(T.einsum("or,ir,bi->bo", up, down, x, optimize=path)) == {up, down}


def test_two_operands_make_one_product_and_nothing_else():
    q, k = T.tensor4s(2)
    for scores in (T.einsum("bqhd,bkhd->bhqk", q, k), T.einsum("...qd,...kd->...qk", q, k), q @ k):
        assert scores.owner.op.name == "dot" and scores.owner.inputs == [q, k]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
def test_pad(mode, seed):
    rng = np.random.default_rng(seed)
    value = rng.normal(size=rng.integers(1, 5, rng.integers(1, 4)))
    forms = [(), (1,), (2,), (1, 2), (value.ndim, 1), (value.ndim, 2), (value.ndim, 2)]
    widths, options = (rng.integers(0, 9, forms[seed % 7]) * rng.integers(0, 2, forms[seed % 7])).tolist(), {}
    if mode == "constant" and seed % 2:
        options["constant_values"] = rng.normal(size=forms[rng.integers(7)]).tolist()
    assert_same(T.pad(symbolic(value), widths, mode, **options), np.pad(value, widths, mode, **options))


# Each is evaluated by NumPy on arrays, by `T` on variables, and by NumPy on variables. x and y are (2, 3, 4),
# m is (3, 3), v and w are (3,), i and j are integers like v, and the elements of s and t are special.
ARRANGING = """
    xp.moveaxis(x, 0, -1); xp.moveaxis(x, [0, -1], [1, 0]); xp.flip(x); xp.flip(x, (0, -1)); xp.ravel(x); x.mT
    xp.expand_dims(m, (0, -1)); xp.expand_dims(v, 1); xp.squeeze(x[:1, :, 2:3], (0, 2)); x[:, :1].squeeze(1)
    xp.matrix_transpose(x); xp.permute_dims(x, (1, 2, 0)); xp.atleast_1d(v[0]); xp.atleast_2d(v); +x
    xp.broadcast_to(x[:, :1], (5, 2, 3, 4)); xp.broadcast_to(v[:, None], (3, 2)); xp.broadcast_to(m, m.shape)
    xp.broadcast_arrays(v, m[:, None], v[0]); xp.concat([m, m], axis=None); xp.hstack([v, w[0]])
    xp.append(m, v); xp.hstack([x, y]); xp.vstack([v, m]); xp.stack([x, y], axis=-1); xp.split(x, 2, -1)
    xp.split(x, 3, axis=1); xp.split(x, [1, 3, 9], axis=2); xp.array_split(x, 3, 2); xp.array_split(v, 5)
    xp.roll(x, (1, -2), (0, 2)); xp.roll(x, 1, (1, 2)); xp.roll(x, (1, 2), 2); xp.reshape(x, (-1, 2))
    xp.tile(v, (2, 2)); xp.take(x, j, 2); xp.pad(m, ((1, 0), (0, 2))); xp.pad(x, 1, constant_values=-0.1)
    xp.pad(m, (4, 2), 'reflect'); xp.take_along_axis(m, j[:, None], 1); xp.take_along_axis(m, j, None)
    xp.diff(x, 2, 1, 0.5, y[:, :2])
"""
MAKING = """
    xp.clip(x, a_min=0, a_max=1); xp.where(x > 0)
    xp.full_like(x, 0.1); xp.full_like(i, 2.7); xp.full_like(m, v, 'float32'); xp.zeros_like(i, 'float32')
    xp.linspace(v[0], w[0], 5); xp.linspace(v, 0.1, 4, False, True); xp.linspace(v, w, 3, axis=-1)
    xp.linspace(v[0], 9, 1); xp.linspace(v[0], 9, 0); xp.linspace(-v[0], 9, 7, dtype='int32')
    xp.astype(x, 'int8'); xp.meshgrid(v, x[0, 0]); xp.meshgrid(v, i, m, indexing='ij')
    xp.meshgrid(v, x[0, 0], w, sparse=True)
"""
ELEMENTWISE = """
    xp.logaddexp(x * 900, y); xp.logaddexp(s[:, None], s); xp.hypot(x * 1e200, y); xp.hypot(s[:, None], s)
    xp.copysign(x, y); xp.signbit(t); xp.signbit(i); xp.isfinite(s); xp.nan_to_num(s); xp.abs(x); xp.sign(x)
    xp.nan_to_num(s, nan=0.1, posinf=7, neginf=-7); xp.logical_and(i, j); xp.logical_or(i, x[..., :3] > 0)
    xp.logical_xor(i, j); xp.logical_not(j); xp.clip(x, None, 0.5); xp.clip(x, 0, None); x.clip(min=0, max=1)
    xp.round(x, 2); xp.round(x * 500, decimals=-2); xp.round(i * 25, -1); xp.rint(x); i << j; i >> j; 3 << j
    (i * 30).astype('int8')[:, None] >> xp.astype(j + 6, 'int8'); i.astype('uint8') << 7; i >> 70; i << 64
    xp.subtract(x, y); xp.multiply(x, y); xp.divide(x, y); xp.remainder(x, y); xp.floor_divide(i, 2)
    xp.atan2(x, y); xp.asinh(x); xp.less_equal(x, y); xp.negative(x); xp.bitwise_invert(i)
    xp.where(x > 0, x, y)
"""
SUMMARIES = """
    xp.count_nonzero(j); xp.count_nonzero(x > 0, (0, 2), keepdims=True); xp.average(x, 1, abs(v))
    xp.average(i); xp.average(x, None, abs(y)); xp.average(i, weights=j + 1); xp.median(x)
    xp.median(x, (0, 1)); xp.median(s); xp.median(i, 0, keepdims=True)
    xp.quantile(x, [0, 0.3, 1], -1, keepdims=True); xp.cumsum(i, 0, 'int8'); xp.ptp(x, 1, keepdims=True)
    xp.var(x, 0, correction=1); xp.std(x, (1, 2), ddof=1, keepdims=True); xp.sum(x, 1, keepdims=True)
    xp.mean(x, (0, 1)); xp.amax(x, -1); xp.argmin(x, 1); xp.any(x > 1, 0); xp.isin(i, j)
    xp.isin(m > 0, [0], invert=True); xp.trace(x, 1, 1, 2); m.trace(); xp.sort(x, 1, stable=True)
"""
PRODUCTS = """
    xp.vecdot(x, y[0]); xp.inner(x, y); xp.inner(v, 2); xp.vdot(x, y); xp.cross(m, v); xp.kron(m, v); m @ x
    xp.cross(x, y, axis=1); xp.einsum('bij,bkj,kl->lb', x, y, m); xp.einsum('ii,i', m, v)
    xp.einsum('ij,i->ji', m, v); xp.einsum(x, [0, ..., 1], y, [2, ..., 1], [..., 2, 0]); xp.linalg.norm(x)
    xp.linalg.norm(x, 1, 1, True); xp.linalg.norm(x, -np.inf, (2, 0), True); xp.linalg.norm(m, 'fro')
    xp.linalg.norm(i, 0); xp.linalg.trace(x); xp.linalg.vector_norm(x, axis=(0, 2), ord=3)
    xp.linalg.norm(v, np.inf); xp.linalg.matrix_norm(x, ord=1); xp.linalg.solve(m, x); xp.linalg.inv(m)
    xp.linalg.det(x @ y.mT); xp.linalg.slogdet(m); xp.linalg.diagonal(x)
    xp.linalg.cholesky(x @ x.mT, upper=True); xp.linalg.matrix_power(m, -3)
    xp.linalg.matrix_power(x @ y.mT, 0)
"""
ON_THE_HOST = """
    xp.unique(j); xp.unique(m > 0, True, True, True); xp.unique(x > 0, return_counts=True, axis=2)
    xp.argwhere(x > 0); xp.linalg.svdvals(x); xp.linalg.pinv(x[None]); xp.linalg.eigvalsh(x @ x.mT)
    abs(xp.linalg.qr(x).R); xp.linalg.svd(x, False).S; xp.linalg.matrix_norm(x, ord='nuc', keepdims=True)
    xp.linalg.norm(m, -2)
"""
COMPILED = [ARRANGING, MAKING, ELEMENTWISE, SUMMARIES, PRODUCTS]


def expressions(*tables):
    return [text.strip() for table in tables for text in table.strip().replace("\n", ";").split(";")]


def arrays(seed):
    rng = np.random.default_rng(seed)
    shapes = {"x": (2, 3, 4), "y": (2, 3, 4), "m": (3, 3), "v": 3, "w": 3}
    special = {"s": np.array([0, 1, np.inf, -np.inf, np.nan]), "t": np.array([0, -0.0, -np.inf, 1e-300])}
    integers = {"i": rng.integers(-4, 5, 3), "j": rng.integers(0, 3, 3)}
    return {name: rng.normal(size=shape) for name, shape in shapes.items()} | special | integers


def results(text, xp, values):
    with np.errstate(all="ignore"):
        found = eval(text, {"xp": xp, "np": np, **values})
    return list(found) if isinstance(found, list | tuple) else [found]


@pytest.mark.parametrize("text", expressions(*COMPILED, ON_THE_HOST))
def test_expressions(text):
    for seed, xp in enumerate([T, np, T]):
        values = arrays(seed)
        variables = {name: graphc.shared(value) for name, value in values.items()}
        for got, want in zip(results(text, xp, variables), results(text, np, values), strict=True):
            assert_same(got, want)


@pytest.mark.parametrize("backend", backends.compiled(), indirect=True)
@pytest.mark.parametrize("step", [6, pytest.param(1, marks=pytest.mark.long)])
def test_compiled_expressions(backend, step):
    values = arrays(0)
    inputs = {name: T.tensor(value.dtype, [False] * value.ndim) for name, value in values.items()}
    texts = expressions(*COMPILED)[::step]
    outputs = [x for text in texts for x in results(text, T, inputs)]
    f = graphc.function([*inputs.values()], outputs, on_unused_input="ignore")
    wanted = [(text, x) for text in texts for x in results(text, np, values)]
    for got, (text, want) in zip(f(*values.values()), wanted, strict=True):
        backends.assert_same(got, want, 1e-9, text)


@pytest.mark.parametrize("text", expressions(*COMPILED))
def test_float32_stays_float32(text):
    values = {name: x.astype("float32") if x.dtype.kind == "f" else x for name, x in arrays(0).items()}
    variables = {name: graphc.shared(value) for name, value in values.items()}
    with graphc.config.change_flags(floatX="float32"):
        for got, want in zip(results(text, T, variables), results(text, np, values), strict=True):
            assert got.dtype != "float64" or want.dtype == "float64"


def test_what_numpy_spells_otherwise():
    values = arrays(0)
    x, j, n = graphc.shared(values["x"]), graphc.shared(np.array([2, 0, 2, 1])), graphc.shared(2)
    for axis in (None, 1, (0, 2), ()):
        assert_same(
            T.logsumexp(x * 900, axis, True), scipy.special.logsumexp(values["x"] * 900, axis, keepdims=True)
        )
    assert_same(T.argsort(j, descending=True), [0, 2, 3, 1])
    assert_same(T.sort(x, 1, descending=True), np.sort(values["x"], 1)[:, ::-1])
    assert_same(T.cumulative_sum(j, include_initial=True), [0, 2, 2, 4, 5])
    assert_same(T.cumulative_prod(j[None] + 1, axis=-1, include_initial=True), [[1, 3, 3, 9, 18]])
    assert_same(T.stack(T.unstack(x, axis=1, length=3)), values["x"].swapaxes(0, 1))
    assert_same(T.pad(x, {-1: (n, 0)}, "edge"), np.pad(values["x"], [(0, 0), (0, 0), (2, 0)], "edge"))
    assert_same(T.full((n, 1), 0.1) + T.linspace(0, 1, n) + T.identity(n), [[1.1, 1.1], [0.1, 2.1]])
    assert_same(T.asarray([1, 2]) + T.full(2, 3), [4, 5])
    assert_same(T.reciprocal(x), 1 / values["x"])
    for got, want in zip(T.unique_all(j), np.unique_all([2, 0, 2, 1]), strict=True):
        assert_same(got, want)
    assert_same(T.unique_counts(j).counts[T.unique_inverse(j).inverse_indices], [2, 1, 2, 1])
    assert_same(T.unique_values(j), [0, 1, 2])
    assert T.result_type(T.fvector(), 2, T.int8) == "float32" and T.can_cast(T.fvector(), T.float64)
    assert T.isdtype(x.dtype, ("integral", "float64")) and not T.isdtype(j, "real floating")
    assert T.finfo(x).bits == T.iinfo(j.dtype).bits == 64 and T.zeros(1, T.bool).dtype == T.bool
    assert not {"abs", "bool"} & set(T.__all__)


@pytest.mark.parametrize(
    "text",
    expressions("""
        xp.pad(m, 2) * 2; xp.pad(m, (1, 4), 'symmetric'); xp.pad(m, 1, constant_values=m[0, 0])
        xp.hypot(m, m.T); xp.broadcast_to(m[:1], (2, 4, 3)); xp.einsum('ii,ij,kj->k', m, m, m)
        xp.median(m, 0); xp.logsumexp(m, 1); xp.logaddexp(m, m.T); xp.linspace(m[0], m[1], 4)
        xp.nnet.softmax(m, 0); m[None] @ xp.stack([m, -m])
    """),
)
def test_gradients(text):
    T.verify_grad(lambda m: results(text, T, {"m": m})[0], [arrays(0)["m"]], rng=np.random.RandomState(0))


def test_gradients_where_the_plain_formula_has_none():
    a = graphc.shared(np.array([0, -np.inf, 1e4]))
    assert_same(graphc.grad(T.logaddexp(a, 0).sum(), a), [0.5, 0, 1])
    assert_same(graphc.grad(T.hypot(a[0], 0), a), [0.0, 0, 0])


MISTAKES = {
    "T.einsum('ij,jk', m)": "subscripts for 2 operands",
    "T.einsum('i,j', m, v)": "'i' does not fit m",
    "T.einsum('ij->k', m)": "no operand has",
    "T.einsum('ij->ii', m)": "twice",
    "T.einsum('i..j', m)": "cannot read",
    "T.einsum('i->j->k', v)": "cannot read",
    "T.einsum('...i->i', m)": "no place",
    "T.einsum(m, m)": "needs a string",
    "T.einsum()": "subscripts for 1 operands",
    "T.einsum('i,i,i', v, v, v, optimize='best')": "cannot follow",
    "T.einsum('ijj', x)": "'j' differ in length: x is .2, 3, 4.",
    "T.einsum('ij,jk,abk', m, m, x)": "'k' differ in length: x is",
    "T.einsum('ij,abj', m, x)": "inner sizes differ: m is .3, 3., x is",
    "x @ m": "inner sizes differ: x is .2, 3, 4., m is",
    "x @ x.T": "sizes differ",
    "m @ 2": "scalar",
    "x.transpose(1, 2)": "swapaxes",
    "x.reshape(5, -1)": "cannot become",
    "x.reshape()": "0 shapes",
    "x.reshape(-1, 2.0)": "integer",
    "x.squeeze(1)": "axis 1",
    "v.mT": "axis -2",
    "T.nnet.softmax(x, axis=3)": "from -3 to 2",
    "T.moveaxis(x, (0, 1), 2)": "one destination",
    "T.expand_dims(v, 2)": "from -2 to 1",
    "T.broadcast_to(v, (2, 4))": "must fill",
    "T.broadcast_to(m, 3)": "more axes",
    "T.take_along_axis(m, j, 1)": "2 axes",
    "T.take_along_axis(v, j + 3, 0)": "out of range",
    "T.pad(x, [(1, 1), (1, 1)])": "3 such pairs",
    "T.pad(v, -1)": "negative",
    "T.pad(v, j[0] - 9)": "negative",
    "T.pad(v, 1, 'mean')": "no mode",
    "T.pad(v[:0], 1, 'wrap')": "empty axis",
    "T.split(x, 3, -1)[0]": "array_split",
    "T.split(x, [1, 2], 1)": "axis=",
    "T.unstack(x)": "length=",
    "T.cross(x, x)": "not 3 long",
    "T.linspace(0, 1, -1)": "negative",
    "T.quantile(v, 50)": "from 0 to 1",
    "T.linalg.norm(x, 1)": "name one axis",
    "int(x.shape[0])": "no Python number",
    "T.where(v, 1)": "both",
    "v << 1": "integer",
}


@pytest.mark.parametrize("text", MISTAKES)
def test_mistakes_name_the_line_and_the_fix(text):
    variables = {name: graphc.shared(value, name) for name, value in arrays(0).items()}
    kinds = (ValueError, TypeError, IndexError, ShapeError)
    with pytest.raises(kinds, match=rf"(?s)^<string>:1: (?=.*\nFix: ).*{MISTAKES[text]}"):
        eval(text, {"T": T, **variables}).eval()
