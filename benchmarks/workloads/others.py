"""Long attention, and models of other families, with odd widths. They show whether a gain is general."""

from __future__ import annotations

from .data import Data, Workload
from .models import normed_conv


def attention(d: Data, causal: bool = False) -> Workload:
    """Four heads of depth 64 over 4,096 tokens, forward and backward."""
    shape = (1, 4, d.size(4096), d.size(64))

    def fn(ops, p, target):  # As in a model, the backward pass can start only when the forward one has ended.
        return 1000 * ops.sqrt(((ops.attention(*p, shape, causal) - target) ** 2).sum())

    work = 6 * shape[1] * shape[2] ** 2 * shape[3] // (1 + causal)
    return Workload("sgd", fn, [d.normal(*shape)], [d.normal(*shape) for _ in range(3)], work)


def causal_attention(d: Data) -> Workload:
    """The same with a causal mask."""
    return attention(d, causal=True)


def vit(d: Data) -> Workload:
    """Two blocks of a vision transformer: 197 patches, three heads of depth 60, batch 12, Adam."""
    n, tokens, heads, depth = d.size(12), d.size(197), 3, d.size(60)
    width = heads * depth

    def fn(ops, params, patches, y):
        p = iter(params)
        x = ops.reshape(ops.dense(patches, next(p), next(p)) + next(p)[None], (-1, width))
        for _ in range(2):
            normed = ops.standardise(x) * next(p)
            parts = (ops.reshape(ops.dot(normed, next(p)), (n, tokens, heads, depth)) for _ in range(3))
            mixed = ops.attention(*(ops.permute(t, (0, 2, 1, 3)) for t in parts), (n, heads, tokens, depth))
            x = x + ops.dense(ops.reshape(ops.permute(mixed, (0, 2, 1, 3)), (-1, width)), next(p), next(p))
            x = x + ops.dense(ops.gelu(ops.dense(ops.standardise(x), next(p), next(p))), next(p), next(p))
        return ops.nll(ops.dense(ops.reshape(x, (n, tokens, width)).mean(axis=1), next(p), next(p)), y)

    params = [*d.dense(147, width), d.table(tokens, width)]
    for _ in range(2):
        params += [1 + d.normal(width, scale=0.1), *(d.dense(width, width)[0] for _ in range(3))]
        params += d.dense(width, width) + d.dense(width, 3 * width) + d.dense(3 * width, width)
    work = n * tokens * width * (2 * 147 + 6 * (10 * width + 2 * tokens))
    return Workload("adam", fn, [d.normal(n, tokens, 147), d.labels(n)], params + d.dense(width, 10), work)


def convnext(d: Data) -> Workload:
    """Three blocks of a 7x7 depthwise convolution and an inverted bottleneck, on 28x28 maps, batch 16."""
    n, c = d.size(16), d.size(44)

    def fn(ops, params, x, y):
        p = iter(params)
        x = ops.conv(ops.images(x), next(p), next(p), 0, 4)
        for _ in range(3):
            wide = ops.gelu(ops.conv(normed_conv(ops, x, p, 3, 1, c), next(p), next(p), 0))
            x = x + ops.conv(wide, next(p), next(p), 0)
        return ops.nll(ops.dense(ops.mean_map(x), next(p), next(p)), y)

    params = d.conv(3, c, 4)
    for _ in range(3):
        params += d.normed_conv(1, c, 7) + d.conv(c, 4 * c, 1) + d.conv(4 * c, c, 1)
    work = n * 28**2 * c * (2 * 48 + 9 * (49 + 8 * c))
    return Workload("sgd", fn, [d.normal(n, 3, 112, 112), d.labels(n)], params + d.dense(c, 10), work, 1)


def densenet(d: Data) -> Workload:
    """A dense block of five layers that each add 20 maps, on 30x30 images, batch 24."""
    n, first, growth = d.size(24), d.size(26), d.size(20)
    widths = [first + k * growth for k in range(6)]

    def fn(ops, params, x, y):
        p = iter(params)
        x = ops.conv(ops.images(x), next(p), None, 1)
        for _ in widths[:-1]:
            new = ops.conv(ops.relu(ops.batch_norm(x, next(p), next(p))), next(p), None, 1)
            x = ops.join_maps([x, new])
        return ops.nll(ops.dense(ops.mean_map(ops.relu(x)), next(p), next(p)), y)

    params = d.conv(3, first, 3)[:1]
    for width in widths[:-1]:
        params += d.normed_conv(1, width, 1)[1:] + d.conv(width, growth, 3)[:1]
    work = n * 30**2 * 9 * (2 * 3 * first + 3 * growth * sum(widths[:-1]))
    inputs = [d.normal(n, 3, 30, 30), d.labels(n)]
    return Workload("sgd", fn, inputs, params + d.dense(widths[-1], 10), work, 1)


def graphsage(d: Data) -> Workload:
    """Two layers of a graph network: 20,000 nodes with 7 sampled neighbours each, 70 features, Adam."""
    nodes, width = d.size(20000), d.size(70)

    def fn(ops, params, x, neighbours, y):
        p = iter(params)
        for _ in range(2):
            both = ops.concatenate([x, ops.embed(x, neighbours).mean(axis=1)], axis=1)
            x = ops.relu(ops.dense(both, next(p), next(p)))
        return ops.nll(ops.dense(x, next(p), next(p)), y)

    params = d.dense(2 * width, width) + d.dense(2 * width, width) + d.dense(width, 10)
    inputs = [d.normal(nodes, width), d.labels(7 * nodes, nodes).reshape(nodes, 7), d.labels(nodes)]
    return Workload("adam", fn, inputs, params, nodes * width * (10 * width + 30))


OTHERS = {w.__name__: w for w in (attention, causal_attention, vit, convnext, densenet, graphsage)}
