"""The names that a listing's lines use: graphc's, and short forms for what would not fit in a line."""

# ruff: noqa: F401

import collections

import numpy as np

import graphc
import graphc.tensor as T
from graphc import sparse
from graphc.gradient import disconnected_grad
from graphc.ifelse import ifelse
from graphc.random import RandomStreams
from graphc.tensor import nlinalg, slinalg
from graphc.tensor.nnet import conv2d, logsoftmax, relu, sigmoid, softmax, softplus
from graphc.tensor.signal.pool import pool_2d


class Chance:
    """Draws and host callbacks. They give other numbers each time that they run, until they are reset."""

    def __init__(self):
        self.stream, self.counts, self.made = RandomStreams(1), collections.Counter(), 0
        self.hold = disconnected_grad  # Of a draw's parameters.

    def reset(self):
        self.stream.seed(1)
        self.counts.clear()

    def uniform(self, x):
        return as_real(self.stream.uniform(x.shape, ndim=x.ndim, dtype="float32"))

    def normal(self, x):
        return as_real(self.stream.normal(x.shape, ndim=x.ndim, dtype="float32"))

    def binomial(self, x):
        return as_real(self.stream.binomial(x.shape, p=T.cast(self.hold(sigmoid(x)), "float32"), ndim=x.ndim))

    def callback(self, x):
        number = self.made = self.made + 1

        @graphc.as_op([x.type], [x.type])
        def noise(value):
            self.counts[number] += 1
            rng = np.random.default_rng([number, self.counts[number]])
            return (rng.integers(8, 24, value.shape) / 16).astype(value.dtype)

        return noise(disconnected_grad(x))


def as_real(x):
    return T.cast(x, graphc.config.floatX)


def boxed(step, *operands, opaque=False):
    """Apply a function as an `OpFromGraph`, which `grad` may look into unless it is opaque."""
    inner = [x.type() for x in operands]
    options = {"grad_overrides": ["default"] * len(inner)} if opaque else {}
    return graphc.OpFromGraph(inner, [step(*inner)], **options)(*operands)


def updated(step, rows, start):
    """Run `step(row, state)` as a loop whose state is a shared variable, changed by the loop's updates."""
    state = graphc.shared(np.zeros((2,) * start.ndim, start.dtype))
    outputs, updates = graphc.scan(lambda row: (state * row, {state: step(row, state)}), rows)
    return graphc.clone(outputs + updates[state], {state: start})


def images(x):
    """Give each row of a matrix as an image of one channel, one pixel high."""
    return x.dimshuffle(0, "x", "x", 1)


def tall(x):
    """Give a 4 x 3 corner of a matrix, made well-conditioned, with singular values that lie apart."""
    return T.tanh(x[:4, :3]) / 2 + as_real(np.eye(4, 3) * [2, 5, 8])


def singular(q):
    """Give a square matrix of whole numbers from q, whose rows are dependent until q moves."""
    return T.stack([q[0, :3], q[1, :3], q[2, :3] * 2])


def spread(small, x):
    """Give the shape of x, filled with a mixture of all the elements of a small result."""
    mixture = (small.flatten() * T.cos(T.arange(small.size))).mean()
    return x * as_real(T.cos(mixture + 1))


def stored(x, format, repeats=False):
    """Give a sparse matrix that stores every third element of each row or column of x.

    That includes those that are zero. With `repeats`, the first is stored twice.
    """
    lines = x if format == "csr" else x.T
    places = T.concatenate([T.zeros((int(repeats),), "int64"), T.arange(0, lines.shape[1], 3)])
    indices, starts = T.tile(places, lines.shape[0]), T.arange(lines.shape[0] + 1) * places.size
    return sparse.CSM(format)(lines[:, places].flatten(), indices, starts, x.shape)


def convolved(images, filters, stride=1, dilation=1, groups=1):
    """Convolve, and keep the images' shape: a strided result is spread over zeros."""
    options = {"subsample": (stride,) * 2, "filter_dilation": (dilation,) * 2, "num_groups": groups}
    result = conv2d(images, filters, border_mode="half", **options)
    return result if stride == 1 else T.set_subtensor(T.zeros_like(images)[:, :, ::stride, ::stride], result)


def standardised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / T.sqrt(x.var(axes, keepdims=True) + 0.1)


def attended(images, others, mask):
    """Let each pixel attend to those of another image. `mask` takes the scores, rows and columns."""
    queries, keys = (x.flatten(3).swapaxes(1, 2) for x in (images, others))
    places = T.arange(keys.shape[1])
    scores = mask(queries @ keys.swapaxes(1, 2) / 8, places[None, :, None], places[None, None, :])
    return (softmax(as_real(scores), axis=-1) @ keys).swapaxes(1, 2).reshape(images.shape)


def whitened(images):
    """Solve with the Cholesky factor of a matrix that has a row for each pixel."""
    pixels = images.flatten(3)[0].T
    factor = slinalg.cholesky(T.tanh(pixels) @ T.tanh(pixels).T / 16 + T.eye(pixels.shape[0]))
    return images + slinalg.solve_lower_triangular(factor, pixels).T.reshape(images.shape[1:], ndim=3)
