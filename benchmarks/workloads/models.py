"""Whole models of the kinds that people train."""

from __future__ import annotations

import numpy as np

from .data import Data, Workload


def normed_conv(ops, x, p, pad, stride=1, groups=1):
    return ops.batch_norm(ops.conv(x, next(p), None, pad, stride, groups), next(p), next(p))


def resnet(d: Data, batch: int = 64, maps: int = 16, stages: int = 3, depth: int = 3) -> Workload:
    """ResNet-20 with batch normalisation, on 32x32 colour images, batch 64."""
    n, c = d.size(batch), d.size(maps)
    blocks = [(c << max(stage - (k == 0), 0), c << stage) for stage in range(stages) for k in range(depth)]

    def fn(ops, params, x, y):
        p = iter(params)
        x = ops.relu(normed_conv(ops, ops.images(x), p, 1))
        for c_in, c_out in blocks:
            inner = normed_conv(ops, ops.relu(normed_conv(ops, x, p, 1, c_out // c_in)), p, 1)
            x = ops.relu(inner + (x if c_in == c_out else normed_conv(ops, x, p, 0, 2)))
        return ops.nll(ops.dense(ops.mean_map(x), next(p), next(p)), y)

    params, work = d.normed_conv(3, c, 3), 2 * 32**2 * 27 * c
    for c_in, c_out in blocks:
        params += d.normed_conv(c_in, c_out, 3) + d.normed_conv(c_out, c_out, 3)
        params += d.normed_conv(c_in, c_out, 1) if c_in != c_out else []
        work += 3 * (32 * c // c_out) ** 2 * c_out * (9 * (c_in + c_out) + c_in * (c_in != c_out))
    return Workload(
        "sgd", fn, [d.normal(n, 3, 32, 32), d.labels(n)], params + d.dense(c_out, 10), n * work, 1
    )


def mobilenet(d: Data) -> Workload:
    """Five depthwise-separable blocks with batch normalisation, on 64x64 colour images, batch 32."""
    n, c = d.size(32), d.size(32)
    blocks = [(c, 2 * c, 1), (2 * c, 4 * c, 2), (4 * c, 4 * c, 1), (4 * c, 8 * c, 2), (8 * c, 8 * c, 1)]

    def fn(ops, params, x, y):
        p = iter(params)
        x = ops.relu(normed_conv(ops, ops.images(x), p, 1, 2))
        for c_in, _, stride in blocks:
            x = ops.relu(normed_conv(ops, ops.relu(normed_conv(ops, x, p, 1, stride, c_in)), p, 0))
        return ops.nll(ops.dense(ops.mean_map(x), next(p), next(p)), y)

    params, work, side = d.normed_conv(3, c, 3), 2 * 32**2 * 27 * c, 32
    for c_in, c_out, stride in blocks:
        params += d.normed_conv(1, c_in, 3) + d.normed_conv(c_in, c_out, 1)
        side //= stride
        work += 3 * side**2 * c_in * (9 + c_out)
    return Workload(
        "sgd", fn, [d.normal(n, 3, 64, 64), d.labels(n)], params + d.dense(8 * c, 10), n * work, 1
    )


def unet(d: Data) -> Workload:
    """A two-level U-Net with transposed convolutions and skip connections, on 96x96 images, batch 4."""
    n, c, side = d.size(4), d.size(32), 4 * d.size(24)

    def fn(ops, params, x, target):
        p, skips, x = iter(params), [], ops.images(x)
        for _ in range(2):
            skips.append(ops.relu(ops.conv(ops.relu(ops.conv(x, next(p), next(p), 1)), next(p), next(p), 1)))
            x = ops.pool(skips[-1])
        x = ops.relu(ops.conv(x, next(p), next(p), 1))
        for level in (1, 0):
            x = ops.upconv(x, next(p), (n, c << level, side >> level, side >> level))
            x = ops.relu(ops.conv(ops.join_maps([x, skips[level]]), next(p), next(p), 1))
        return ((ops.conv(x, next(p), next(p), 0) - ops.images(target)) ** 2).mean()

    params = (
        d.conv(1, c, 3)
        + d.conv(c, c, 3)
        + d.conv(c, 2 * c, 3)
        + d.conv(2 * c, 2 * c, 3)
        + d.conv(2 * c, 4 * c, 3)
    )
    for width in (2 * c, c):
        params += d.conv(width, 2 * width, 2)[:1] + d.conv(2 * width, width, 3)
    work = n * side**2 * c * (2 * 9 + 3 * (67 * c + 1))
    return Workload("sgd", fn, [d.normal(n, 1, side, side) for _ in range(2)], params + d.conv(c, 1, 1), work)


def gpt(d: Data, n: int = 2, tokens: int = 512, heads: int = 8, depth: int = 32) -> Workload:
    """A two-layer GPT: width 256, 8 heads, 512 tokens, 8,192 words, tied embeddings, batch 2, Adam."""
    tokens, depth, words = d.size(tokens), d.size(depth), d.size(8192)
    width = heads * depth

    def fn(ops, params, ids, y):
        p = iter(params)
        table = next(p)
        x = ops.reshape(ops.embed(table, ids) + next(p)[None], (-1, width))
        for _ in range(2):
            qkv = ops.dot(ops.standardise(x) * next(p), next(p))
            qkv = ops.permute(ops.reshape(qkv, (n, tokens, 3, heads, depth)), (2, 0, 3, 1, 4))
            mixed = ops.attention(qkv[0], qkv[1], qkv[2], (n, heads, tokens, depth), causal=True)
            x = x + ops.dense(ops.reshape(ops.permute(mixed, (0, 2, 1, 3)), (-1, width)), next(p), next(p))
            x = x + ops.dense(
                ops.gelu(ops.dense(ops.standardise(x) * next(p), next(p), next(p))), next(p), next(p)
            )
        return ops.nll(ops.dot(ops.standardise(x), table.T), y)

    params = [d.table(words, width), d.table(tokens, width)]
    for _ in range(2):
        params += [1 + d.normal(width, scale=0.1), d.dense(width, 3 * width)[0], *d.dense(width, width)]
        params += [1 + d.normal(width, scale=0.1), *d.dense(width, 4 * width), *d.dense(4 * width, width)]
    work = 3 * n * tokens * width * (2 * (12 * width + tokens) + words)  # The masked half is not counted.
    inputs = [d.labels(n * tokens, words).reshape(n, tokens), d.labels(n * tokens, words)]
    return Workload("adam", fn, inputs, params, work)


def translator(d: Data) -> Workload:
    """A GRU encoder, and a GRU decoder with additive attention: 256 units, 25 words each, batch 32, Adam."""
    steps, n, h, words = d.size(25), d.size(32), d.size(256), d.size(2000)

    def gru(ops, x, state, u):
        z = ops.dot(state, u)
        keep, reset = (ops.sigmoid(x[:, k * h : (k + 1) * h] + z[:, k * h : (k + 1) * h]) for k in range(2))
        return keep * state + (1 - keep) * ops.tanh(x[:, 2 * h :] + reset * z[:, 2 * h :])

    def fn(ops, p, source, target, y):
        source, target = (ops.dot(ops.embed(p[k], ids), p[2 + k]) for k, ids in enumerate((source, target)))
        memory = ops.states(lambda x, state: gru(ops, x, state, p[4]), source, 0 * source[0, :, :h])
        memory = ops.permute(memory, (1, 0, 2))
        keys = ops.dot(memory, p[6])

        def decode(x, state):
            weights = ops.softmax(ops.dot(ops.tanh(keys + ops.dot(state, p[7])[:, None, :]), p[8]))
            return gru(ops, x + ops.dot((weights[:, :, None] * memory).sum(axis=1), p[9]), state, p[5])

        states = ops.states(decode, target, memory[:, -1])
        return ops.nll(ops.dense(ops.reshape(states, (-1, h)), p[10], p[11]), y)

    params = [d.table(words, h), d.table(words, h)] + [d.dense(h, 3 * h)[0] for _ in range(4)]
    params += [
        d.dense(h, h)[0],
        d.dense(h, h)[0],
        d.normal(h, scale=h**-0.5),
        d.dense(h, 3 * h)[0],
        *d.dense(h, words),
    ]
    inputs = [d.labels(steps * n, words).reshape(steps, n) for _ in range(2)] + [d.labels(steps * n, words)]
    return Workload("adam", fn, inputs, params, 3 * steps * n * h * (17 * h + words))


def gaussian_process(d: Data) -> Workload:
    """The marginal likelihood of 200 points, and its gradient through a Cholesky factor, in float64."""
    n = d.size(200)

    def fn(ops, p, x, y, eye):
        scaled = x * ops.exp(p[0])[None, :]
        distances = ((scaled[:, None, :] - scaled[None, :, :]) ** 2).sum(axis=2)
        factor = ops.cholesky(ops.exp(p[1][0] - 0.5 * distances) + ops.exp(p[1][1]) * eye)
        return -0.5 * (ops.solve_lower(factor, y) ** 2).sum() - ops.log((factor * eye).sum(axis=1)).sum()

    inputs = [d.normal(n, 3, dtype="float64"), d.normal(n, dtype="float64"), np.eye(n)]
    return Workload("grad", fn, inputs, [d.normal(k, scale=0.3, dtype="float64") for k in (3, 2)])


def resnet18(d: Data) -> Workload:
    """ResNet-18 on 32x32 images, batch 128."""
    return resnet(d, batch=128, maps=64, stages=4, depth=2)


def gpt2(d: Data) -> Workload:
    """Two layers of GPT-2 small: width 768, 12 heads, 1,024 tokens, batch 8."""
    return gpt(d, n=8, tokens=1024, heads=12, depth=64)


LARGE = {w.__name__: w for w in (resnet18, gpt2)}  # Of a GPU's size.
MODELS = {w.__name__: w for w in (resnet, mobilenet, unet, gpt, translator, gaussian_process)}
