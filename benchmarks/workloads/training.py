"""Training steps of small networks, one of each kind."""

from __future__ import annotations

from .data import Data, Workload


def logreg(d: Data) -> Workload:
    """Softmax regression, 784-10, batch 600."""
    n, width = d.size(600), d.size(784)
    return Workload(
        "sgd",
        lambda ops, p, x, y: ops.nll(ops.dense(x, p[0], p[1]), y),
        [d.normal(n, width), d.labels(n)],
        d.dense(width, 10),
        2 * n * width * 10,
    )


def mlp(d: Data, batch: int = 60) -> Workload:
    """A tanh network, 784-500-10, batch 60."""
    n, width, hidden = d.size(batch), d.size(784), d.size(500)

    def fn(ops, p, x, y):
        return ops.nll(ops.dense(ops.tanh(ops.dense(x, p[0], p[1])), p[2], p[3]), y)

    inputs, work = [d.normal(n, width), d.labels(n)], n * hidden * (2 * width + 3 * 10)
    return Workload("sgd", fn, inputs, d.dense(width, hidden) + d.dense(hidden, 10), work)


def mlp64(d: Data) -> Workload:
    """The same network as Theano's defaults run it: float64, batch 20."""
    w = mlp(d, batch=20)
    inputs, params = [w.inputs[0].astype("float64"), w.inputs[1]], [p.astype("float64") for p in w.params]
    return Workload("sgd", w.fn, inputs, params, 2 * w.multiply_adds)  # each costs two float32 lanes


def wide(d: Data) -> Workload:
    """A ReLU network, 784-1024-1024-1024-10, batch 256, trained with Adam."""
    n, h = d.size(256), d.size(1024)

    def fn(ops, p, x, y):
        for i in (0, 2, 4):
            x = ops.relu(ops.dense(x, p[i], p[i + 1]))
        return ops.nll(ops.dense(x, p[6], p[7]), y)

    params = d.dense(784, h) + d.dense(h, h) + d.dense(h, h) + d.dense(h, 10)
    return Workload("adam", fn, [d.normal(n, 784), d.labels(n)], params, n * h * (2 * 784 + 3 * (2 * h + 10)))


def lenet(d: Data) -> Workload:
    """LeNet: 5x5 convolutions of 20 and 50 maps, 500 hidden units, batch 500."""
    n, c1, c2 = d.size(500), d.size(20), d.size(50)

    def fn(ops, p, x, y):
        x = ops.images(x)
        for i in (0, 2):
            x = ops.tanh(ops.pool(ops.conv(x, p[i], p[i + 1], 0)))
        hidden = ops.tanh(ops.dense(ops.flatten(x, n), p[4], p[5]))
        return ops.nll(ops.dense(hidden, p[6], p[7]), y)

    params = d.conv(1, c1, 5) + d.conv(c1, c2, 5) + d.dense(c2 * 16, 500) + d.dense(500, 10)
    work = n * (2 * 24**2 * c1 * 25 + 3 * (8**2 * c2 * c1 * 25 + (c2 * 16 + 10) * 500))
    return Workload("sgd", fn, [d.normal(n, 1, 28, 28), d.labels(n)], params, work)


def vgg(d: Data) -> Workload:
    """Three 3x3 convolutions of 32, 64 and 128 maps on 32x32 colour images, batch 64."""
    n, c1, c2, c3 = d.size(64), d.size(32), d.size(64), d.size(128)

    def fn(ops, p, x, y):
        x = ops.images(x)
        for i in (0, 2, 4):
            x = ops.pool(ops.relu(ops.conv(x, p[i], p[i + 1], 1)))
        return ops.nll(ops.dense(ops.flatten(x, n), p[6], p[7]), y)

    params = d.conv(3, c1, 3) + d.conv(c1, c2, 3) + d.conv(c2, c3, 3) + d.dense(c3 * 16, 10)
    work = n * (9 * (2 * 32**2 * 3 * c1 + 3 * 16**2 * c1 * c2 + 3 * 8**2 * c2 * c3) + 3 * c3 * 16 * 10)
    return Workload("sgd", fn, [d.normal(n, 3, 32, 32), d.labels(n)], params, work)


def lstm(d: Data) -> Workload:
    """An LSTM of 128 units over 50 steps, batch 32."""
    steps, n, width, h = d.size(50), d.size(32), d.size(64), d.size(128)

    def fn(ops, p, x, y):
        return ops.nll(ops.dense(ops.lstm(x, p[0], p[1], p[2], n, h), p[3], p[4]), y)

    params = d.dense(width, 4 * h) + d.dense(h, 4 * h)[:1] + d.dense(h, 10)
    work = steps * n * 4 * h * (2 * width + 3 * h)
    return Workload("sgd", fn, [d.normal(steps, n, width), d.labels(n)], params, work)


def transformer(d: Data) -> Workload:
    """One pre-norm transformer block: width 256, 4 heads, 128 tokens, batch 8, trained with Adam."""
    n, tokens, heads, depth = d.size(8), d.size(128), 4, d.size(64)
    width = heads * depth

    def fn(ops, p, x, y):
        normed = ops.standardise(x)
        q, k, v = (
            ops.permute(
                ops.reshape(ops.dense(normed, p[i], p[i + 1]), (n, tokens, heads, depth)), (0, 2, 1, 3)
            )
            for i in (0, 2, 4)
        )
        mixed = ops.attention(q, k, v, (n, heads, tokens, depth))
        x = x + ops.dense(ops.reshape(ops.permute(mixed, (0, 2, 1, 3)), (-1, width)), p[6], p[7])
        x = x + ops.dense(ops.relu(ops.dense(ops.standardise(x), p[8], p[9])), p[10], p[11])
        return ops.nll(ops.dense(x, p[12], p[13]), y)

    params = [w for _ in range(4) for w in d.dense(width, width)]
    params += d.dense(width, 4 * width) + d.dense(4 * width, width) + d.dense(width, 10)
    work = n * tokens * width * (2 * 3 * width + 3 * (9 * width + 2 * tokens + 10))
    inputs = [d.normal(n * tokens, width), d.labels(n * tokens)]
    return Workload("adam", fn, inputs, params, work, inert=(3,))  # A softmax cancels the keys' bias.


TRAINING = {w.__name__: w for w in (logreg, mlp, mlp64, wide, lenet, vgg, lstm, transformer)}
