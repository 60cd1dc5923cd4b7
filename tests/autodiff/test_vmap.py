"""`vmap` gives what a Python loop over the examples gives, and `grad` keeps the nesting of its variables."""

import collections
import itertools
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphc
import graphc.tensor as T
from graphc import vmap
from graphc.core.control.bodies import nodes_within
from graphc.core.control.loops import Scan
from graphc.core.walk import toposort
from graphc.errors import ShapeError
from graphc.gradient import grad_clip, grad_scale
from graphc.ifelse import ifelse
from graphc.random import RandomStreams
from graphc.tensor.signal.pool import pool_2d

LINE = r"(?s)test_vmap\.py:\d+: .*"
COUNT = 3


@pytest.fixture(autouse=True)
def interpreted(restored_settings):
    graphc.config.mode = "FAST_COMPILE"


def loops_in(*outputs):
    return sum(isinstance(node.op, Scan) for node in nodes_within(toposort(outputs)))


def place(x):
    return T.cast(abs(x).sum() * 7, "int64") % 3


def recurrence(x, w, **options):
    return graphc.scan(lambda row, h: T.tanh(h @ w + row), x, T.zeros(w.shape[:1], "float64"), **options)[0]


def convolved(x, w, **options):
    return T.tanh(T.nnet.conv2d(x, w, border_mode="half", **options))


def straight_through(x):
    inner = x.type()
    return graphc.OpFromGraph([inner], [T.round(inner)], grad_overrides=lambda inputs, grads: grads)(x)


def transparent(x, w):
    a, b = x.type(), w.type()
    return graphc.OpFromGraph([a, b], [T.sin(a) @ b])(x, w)


def definite(w):
    return w @ w.T + T.eye(3, dtype="float64")


MATRICES, IMAGES = [(4, 3), (3, 3)], [(2, 2, 4, 4), (4, 2, 3, 3)]
# A function of two tensors, their shapes, and the most loops that its batched form may have.
CASES = {
    "softmax": (lambda x, w: T.log(T.nnet.softmax(x @ w)), MATRICES, 0),
    "index": (lambda x, w: x[1:, place(w)] * w[place(x), place(w)], MATRICES, 0),
    "gather": (lambda x, w: x[:, w.argmax(0)] * w[0], MATRICES, 0),
    "write": (lambda x, w: T.set_subtensor(x[::2, place(w)], w[0, :2]), MATRICES, 0),
    "scatter": (lambda x, w: T.set_subtensor(x[:, w.argmax(0)], w[0]), MATRICES, 0),
    "join": (lambda x, w: T.sort(T.concatenate([x, w]), 0).cumsum(1), MATRICES, 0),
    "select": (lambda x, w: ifelse(x.sum() > 0, x @ w, T.sqrt(x * x + 1)), MATRICES, 0),
    "markers": (lambda x, w: grad_clip(grad_scale(x, w[0]), -0.5, 0.5) @ w, MATRICES, 0),
    "subgraph": (transparent, MATRICES, 0),
    "solve": (
        lambda x, w: T.slinalg.solve(definite(w), x.T) + T.slinalg.solve(w, x[0])[:, None],
        MATRICES,
        0,
    ),
    "factors": (lambda x, w: x @ T.slinalg.cholesky(definite(w)) * T.nlinalg.det(w), MATRICES, 0),
    "pool": (lambda x, w: pool_2d(x, (2, 2), True) * pool_2d(w[0, 0], (2, 2)), IMAGES, 0),
    "scan": (recurrence, MATRICES, 1),
    "backwards": (lambda x, w: recurrence(x, w, go_backwards=True, truncate_gradient=2), MATRICES, 1),
    "convolution": (convolved, IMAGES, 1),
    "one image": (lambda x, w: pool_2d(convolved(x[0][None], w, subsample=(2, 1)), (2, 2), True), IMAGES, 1),
    "own gradient": (lambda x, w: straight_through(x * 3) @ w, MATRICES, 1),
    "on the host": (lambda x, w: x @ T.nlinalg.pinv(w), MATRICES, 1),
    "mask": (lambda x, w: x[x > 0].sum() * w, MATRICES, 1),
    "own slice": (lambda x, w: x[: place(w) + 1].mean(0) @ w, MATRICES, 1),
    "lazy": (lambda x, w: ifelse(place(w) < 2, x[place(w) + 2] * w[0], w[1]), MATRICES, 1),
    "own steps": (lambda x, w: recurrence(x, w, n_steps=place(x) + 1)[-1], MATRICES, 2),
    "until": (
        lambda x, w: graphc.scan(lambda h: (h + w * w, graphc.until(h.sum() > 9)), None, x[1:], n_steps=9)[0][
            -1
        ],
        MATRICES,
        2,
    ),
}


@pytest.mark.parametrize("in_axes", [(0, 0), (1, None), (None, -1)], ids=str)
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_inside_and_outside(name, in_axes):
    (fn, shapes, most_loops), rng = CASES[name], np.random.default_rng(0)
    sizes = [
        s if k is None else np.insert(s, k % (len(s) + 1), COUNT)
        for s, k in zip(shapes, in_axes, strict=True)
    ]
    given = [graphc.shared(rng.normal(size=size)) for size in sizes]
    members = [
        [x if k is None else x.take(n, k) for x, k in zip(given, in_axes, strict=True)] for n in range(COUNT)
    ]

    def slopes(*xs):
        return graphc.grad(T.sin(fn(*xs)).sum(), list(xs))

    batched, looped = vmap(fn, in_axes)(*given), T.stack([fn(*xs) for xs in members])
    assert loops_in(batched) <= most_loops
    got = [batched, *graphc.grad(T.sin(batched).sum(), given), *vmap(slopes, in_axes)(*given)]
    want = [looped, *graphc.grad(T.sin(looped).sum(), given)]
    want += map(T.stack, zip(*itertools.starmap(slopes, members), strict=True))
    for a, b in zip(graphc.function([], got)(), graphc.function([], want)(), strict=True):
        assert a.shape == b.shape
        assert_allclose(a, b, rtol=1e-9, atol=1e-11)


def test_per_example_gradients_of_a_nested_model(backend):
    rng = np.random.default_rng(1)
    table, cell, out = (graphc.shared(rng.normal(size=size)) for size in [(5, 3), (3, 3), (3, 5)])
    params = {"table": table, "layers": [cell, {"out": out}]}

    def loss(words, label):
        return -T.nnet.logsoftmax(recurrence(table[words], cell)[-1] @ out, axis=0)[label]

    texts, labels, text, label = T.lmatrix(), T.lvector(), T.lvector(), T.lscalar()
    slopes = vmap(lambda x, y: graphc.grad(loss(x, y), params))(texts, labels)
    f = graphc.function([texts, labels], [slopes["table"], slopes["layers"][0], slopes["layers"][1]["out"]])
    one = graphc.function(
        [text, label], graphc.grad(loss(text, label), [table, cell, out]), mode="FAST_COMPILE"
    )
    for count in (4, 2):
        x, y = rng.integers(5, size=(count, 6)), rng.integers(5, size=count)
        for got, want in zip(f(x, y), zip(*map(one, x, y), strict=True), strict=True):
            assert_allclose(got, np.stack(want), rtol=1e-9, atol=1e-12)


@pytest.mark.long
@pytest.mark.parametrize("name", CASES)
def test_compiled_values_and_gradients(name, backend):
    test_values_and_gradients_inside_and_outside(name, (0, 0))


def test_nested_maps_and_trees():
    a, b = np.arange(6.0).reshape(2, 3), np.arange(12.0).reshape(4, 3)
    distances = vmap(vmap(lambda p, q: ((p - q) ** 2).sum(), (None, 0)), (0, None), out_axes=-1)(a, b)
    assert_array_equal(distances.eval(), ((a - b[:, None]) ** 2).sum(-1))

    def fn(pair, mode, *, scale):
        assert mode == "any object"
        return {"scaled": pair["x"] * scale, "shared": [pair["y"].sum(), None], "count": 7}

    out_axes = {"count": 0, "shared": None, "scaled": 1}
    result = vmap(fn, ({"y": None, "x": 0}, None), out_axes)({"x": a, "y": b}, "any object", scale=a[:, 0])
    assert_array_equal(result["scaled"].eval(), (a * a[:, :1]).T)
    assert result["shared"][0].eval() == b.sum() and result["shared"][1] is None
    assert result["count"].eval().tolist() == [7, 7]


def test_an_empty_batch():
    assert vmap(lambda x: x[x.argmax()] + x[::-1])(np.zeros((0, 3))).eval().shape == (0, 3)


@pytest.mark.parametrize("ragged", [False, True])
def test_each_example_draws_its_own_numbers(ragged):
    streams = RandomStreams(0)
    outside = streams.uniform((4,), dtype="float64")

    def fn(x):
        def step(h):
            return h * streams.uniform((4,), dtype="float64")

        noisy = graphc.scan(step, outputs_info=x, n_steps=2)[0][-1] * streams.normal((4,), dtype="float64")
        noisy = noisy * x[x > 0].size if ragged else noisy
        return noisy, graphc.grad(noisy.sum(), x), x * outside

    f = graphc.function([], list(vmap(vmap(fn))(np.ones((3, 3, 4)))))
    (first, slopes, common), (second, _, _) = f(), f()
    assert len(np.unique([first, second])) == 2 * first.size
    assert_allclose(slopes, first)
    assert (common == common[0, 0]).all()


def test_stable_forms_survive():
    def fn(x):
        return T.log(1 - T.nnet.sigmoid(x)) + T.log(T.nnet.softmax(x, axis=0)) + T.log(T.exp(x).sum())

    assert_allclose(vmap(fn)(np.array([[1000.0, -1000.0]])).eval(), [[0, -1000]])


def test_test_values():
    with graphc.config.change_flags(compute_test_value="raise"):
        x = T.dtensor3()
        x.tag.test_value = np.ones((2, 4, 3))
        assert vmap(lambda x: recurrence(x, x[:3]))(x).tag.test_value.shape == (2, 4, 3)


@pytest.mark.parametrize(
    ("error", "words", "use"),
    [
        (TypeError, "needs a function", lambda x: vmap(x)),
        (ValueError, "axis 2 of x", lambda x: vmap(T.exp, 2)(x)),
        (ValueError, "no argument to map", lambda x: vmap(T.exp, None)(x)),
        (ValueError, "a tuple of 2, where the call has a tuple of 1", lambda x: vmap(T.exp, (0, 0))(x)),
        (ValueError, "keys", lambda x: vmap(dict, ({"a": 0},))({"b": x})),
        (TypeError, "in_axes holds 'x'", lambda x: vmap(T.exp, "x")(x)),
        (ValueError, "in its own way", lambda x: vmap(graphc.nn.BatchNorm(3))(T.stack([x, x]))),
        (ValueError, "out_axes is 2", lambda x: vmap(T.exp, 0, 2)(x)),
        (ValueError, "differs between examples", lambda x: vmap(T.exp, 0, None)(x)),
        (
            ShapeError,
            "not as long as that of x",
            lambda x: vmap(lambda a, b: a[b])(x, np.zeros(1, int)).eval(),
        ),
        (ShapeError, "both need one shape", lambda x: vmap(lambda a: ifelse(a[0], a, a[1:]).sum())(x).eval()),
        (ShapeError, "same shape", lambda x: vmap(lambda a: a[a > 0])(x).eval()),
    ],
)
def test_mistakes(error, words, use):
    with pytest.raises(error, match=f"{LINE}(?=.*Fix: ).*{words}"):
        use(graphc.shared(np.arange(6.0).reshape(2, 3), "x"))


def test_derivatives_keep_the_nesting():
    Pair = collections.namedtuple("Pair", "first second")
    a, b, c = (graphc.shared(float(n)) for n in (2, 3, 5))
    tree = collections.OrderedDict(z=[a], y=Pair(b, {"c": c}))
    slopes = graphc.grad(a * b * c, tree)
    assert type(slopes) is collections.OrderedDict and list(slopes) == ["z", "y"]
    assert [g.eval() for g in (*slopes["z"], slopes["y"].first, slopes["y"].second["c"])] == [15, 10, 6]
    assert T.Rop({"f": a * b}, {"a": a, "b": b}, {"b": 1.0, "a": 10.0})["f"].eval() == 32
    assert [g.eval() for g in graphc.grad(a * b, {a: "keys", b: "too"})] == [3, 2]
    assert [g.eval() for g in graphc.grad(a * b, {"a": a}.values())] == [3]
    with pytest.raises(TypeError, match=LINE + "holds a float"):
        graphc.grad(a * b, {"a": [a, 1.0]})


def test_the_manual():
    names = {}
    exec(
        (Path(__file__).parents[2] / "docs/vmap.md").read_text().split("```")[1].removeprefix("python"), names
    )
    f = graphc.function([names["xs"], names["ys"]], [names["slopes"]["W"], names["losses"]])
    assert [x.shape for x in f(np.ones((2, 4)), [0, 2])] == [(2, 4, 3), (5, 2)]
