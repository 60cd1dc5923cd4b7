"""First and second derivatives of loops, against finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphc
import graphc.tensor as T
from graphc.errors import DisconnectedInputError
from graphc.ifelse import ifelse

pytestmark = pytest.mark.usefixtures("backend")

ZERO = np.float64(0)
STEP = 1e-6


def recurrent(x, h, w):
    return graphc.scan(lambda row, h: T.tanh(row.dot(w.T) + h.dot(w) + w[0]), x, h)[0]


def last_state(x, h, w):
    return graphc.scan(lambda row, h: T.sin(h.dot(w)) * row + h[:1], x[:, None], h[None], n_steps=3)[0][-1]


def with_readout(x, h, w):
    def step(row, state, other):
        new = T.tanh(state.dot(w) + other * row)
        return new, state, T.nnet.softmax(new.dot(w * w))[0], new.dot(w)

    outputs, _ = graphc.scan(step, x, [h, h * 2, None, None], go_backwards=True)
    return outputs[2] + outputs[3]


def taps(x, h, w):
    def step(before, after, old, new):
        return T.tanh(old * before + new * h) + after

    return graphc.scan(step, {"input": x, "taps": [-1, 0]}, {"initial": w, "taps": [-3, -1]})[0]


def stops_early(x, h, w):
    def step(row, h, count):
        return T.tanh(h.dot(w) + row), count + 1, graphc.until(count >= 2)

    return graphc.scan(step, x, [h, np.int64(0)])[0][0]


def nested(x, h, w):
    def outer(row, h):
        return graphc.scan(lambda a, column, g: T.tanh(g * a + column), [row, w], h)[0][-1]

    return graphc.scan(outer, x, h)[0]


def lookups(x, h, w):
    return graphc.scan(lambda i, h: T.tanh(h * x[i] + w[h.argmax()]), np.array([2, 0, 2, 3]), h)[0]


def prefixes(x, h, w):
    return graphc.scan(lambda t, h: T.tanh(T.exp(x[:t].dot(w)).sum(0) * h / 9), T.arange(1, 4), h)[0]


def branching(x, h, w):
    return graphc.scan(lambda row, h: ifelse(row[0] > 0, T.sqrt(row[0]) * h, T.tanh(h.dot(w))), x, h)[0]


def pure_map(x, h, w):
    return graphc.map(lambda row: T.exp(row.dot(w) * h).reshape((1, -1)).max(0).cumsum(), x)[0]


def captured_intermediate(x, h, w):
    outside = T.tanh(w.dot(h))
    return graphc.scan(lambda row, total: total + row * outside, x, outside)[0]


def convolving(x, h, w):
    def step(a, image):
        return T.tanh(a * T.nnet.conv2d(image, w[None, None], border_mode="half"))

    return graphc.scan(step, h, x[None, None])[0]


def through_updates(x, h, w):
    state = graphc.shared(np.ones(3))
    return graphc.scan(lambda row: {state: T.tanh(state.dot(w) + row * h)}, x)[1][state]


@pytest.mark.parametrize(
    "model",
    [
        *(recurrent, last_state, with_readout, taps, stops_early, nested, lookups, prefixes),
        *(branching, pure_map, captured_intermediate, convolving, through_updates),
    ],
)
def test_against_finite_differences(model):
    rng = np.random.default_rng(0)
    inputs = [T.dmatrix(), T.dvector(), T.dmatrix()]
    point, direction = ([rng.normal(size=shape) / 2 for shape in [(4, 3), (3,), (3, 3)]] for _ in range(2))
    cost = T.sin(model(*inputs)).sum()
    slopes = graphc.grad(cost, inputs)
    along = sum((slope * d).sum() for slope, d in zip(slopes, direction, strict=True))
    f = graphc.function(inputs, [cost, *slopes, *graphc.grad(along, inputs)])
    ahead, behind = (
        f(*(p + sign * STEP * d for p, d in zip(point, direction, strict=True))) for sign in (1, -1)
    )
    differences = [(a - b) / (2 * STEP) for a, b in zip(ahead, behind, strict=True)]
    _, *got = f(*point)
    assert_allclose(sum(np.vdot(g, d) for g, d in zip(got, direction, strict=False)), differences[0], 1e-6)
    for curvature, want in zip(got[3:], differences[1:4], strict=True):
        assert_allclose(curvature, want, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("model", [recurrent, with_readout, stops_early, nested, branching, pure_map])
def test_no_steps_give_zeros(model):
    inputs, values = [T.dmatrix(), T.dvector(), T.dmatrix()], [np.ones((0, 3)), np.ones(3), np.ones((3, 3))]
    slopes = graphc.function(inputs, graphc.grad(model(*inputs).sum(), inputs))(*values)
    for slope, value in zip(slopes, values, strict=True):
        assert_array_equal(slope, np.zeros_like(value), strict=True)


def test_truncated_gradient():
    x, start, w = T.dvector(), T.dscalar(), T.dscalar()
    out, _ = graphc.scan(lambda a, total: total + a * w, x, start, truncate_gradient=2)
    f = graphc.function([x, start, w], graphc.grad(out[-1], [x, start, w]))
    assert [v.tolist() for v in f([1, 2, 3, 4], 0, 1)] == [[0, 0, 1, 1], 0, 7]
    assert [v.tolist() for v in f([1, 2], 0, 1)] == [[1, 1], 1, 3]


def test_an_output_depends_only_on_what_reaches_it():
    x, y = T.dvector(), T.dvector()
    (first, _), _ = graphc.scan(lambda a, b, p, q: (p + a, T.sqrt(q * p + b)), [x, y], [ZERO, ZERO])
    with pytest.raises(DisconnectedInputError):
        graphc.grad(first.sum(), y)
    assert_array_equal(graphc.grad(first.sum(), x).eval({x: [1, 2], y: [-1, -1]}), [2, 1])


def test_gradient_wider_than_the_loop():
    x, w = T.fvector(), T.fscalar()
    out, _ = graphc.scan(lambda a, h: h * w + a, x, np.float32(0))
    slopes = graphc.grad((out * np.float64(2)).sum(), [x, w])
    assert [v.tolist() for v in graphc.function([x, w], slopes)([1, 2], 3)] == [[8, 2], 2]
