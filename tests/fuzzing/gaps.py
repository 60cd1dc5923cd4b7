"""Strong zeros: random networks over data with gaps, and a cost that leaves out the samples that have them.

Whatever the gaps hold, the cost and every gradient must be the same.
"""

import random

import numpy as np

import graphc

from .devices import making_for
from .listings import Listing, templates

# Each works on every row by itself. {a} and {b} are n x m, {W} is m x m, and c is a row.
LAYERS = """
    T.tanh({a} + c); sigmoid({a}) * {b}; relu({a}); softplus({a} * c); {a} - {b}; {a} / (2 + T.sin({b}))
    T.sqrt(1 + {a} * {a}); T.log(2 + T.cos({a})); (2 + T.sin({a})) ** c; T.maximum({a}, c); abs({a} * c)
    T.erf({a}); T.arctan2({a}, 2 + c); T.clip({a} * c, -0.5, 0.5); T.switch({a} > 0, {b} * c, {a})
    {a}.dot({W}); {a}.dot({W}) + c; T.tanh({a}.dot({W}.T)) * {b}; {W}.dot({a}.T).T; {a} * {b}.dot(c)[:, None]
    T.tensordot({a}[:, None], {W}, 1)[:, 0]; softmax({a}); logsoftmax({a}); T.log(softmax({a} * c))
    {a} - T.log(T.exp({b}).sum(1, keepdims=True)); T.exp({a}) / T.exp({a}).sum(1)[:, None]
    ({a} - {a}.mean(1, keepdims=True)) / T.sqrt(1 + {a}.var(1, keepdims=True))
    {a} / (1 + {a}.norm(2, 1)[:, None]); {a} - {b}.max(1, keepdims=True); {a} * T.cos({b}).prod(1)[:, None]
    {a}.cumsum(1) / 2; T.cos({a}).cumprod(1); {a}[:, ::-1]; {a} * sigmoid({b}[:, :1].sum(1, keepdims=True))
    T.concatenate([{a}[:, 2:], {b}[:, :2]], 1); T.concatenate([{a}, {b}], 1).dot(T.concatenate([W0, W1]))
    T.stack([{a}, {b}], 1).mean(1); T.stack([{a}, {b}]).max(0); T.set_subtensor({a}[:, 0], {b}[:, 1])
    T.inc_subtensor({a}[:, 1:], {b}[:, 1:]); {a} + {b}[:, [0, 2]].sum(1)[:, None]
    {a}.reshape(({a}.shape[0], 2, -1)).swapaxes(1, 2).flatten(2); {a}.astype('float64').astype({a}.dtype)
    conv2d(images({a}), {W}[:2, :3].dimshuffle(0, 'x', 'x', 1), border_mode='half').sum(1)[:, 0]
    pool_2d(images({a}), (1, 3), True, (1, 1), (0, 1))[:, 0, 0]; ifelse(c[0] > 0, {a}.dot({W}), {b})
    boxed(lambda x, W: T.tanh(x.dot(W)), {a}, {W}); T.sort({a}, 1)
    graphc.scan(lambda t, h, W: T.tanh(h.dot(W) + t), T.arange(2).astype(c.dtype), {a}, {W})[0][-1]
    graphc.scan(lambda x, h: T.tanh(x.dot({W}) + h.dot(W0)), T.stack([{a}, {b}]), {b})[0].mean(0)
    graphc.scan(lambda g, h: T.sin(h * {a} + g), c[:3], {b}, truncate_gradient=2)[0].sum(0)
    graphc.scan(lambda h: (T.tanh(h.dot({W})), graphc.until(c[0] > 0)), None, {a}, n_steps=2)[0].sum(0)
    graphc.map(lambda row: T.tanh(row.dot({W})), [{a}])[0]
"""
# The even rows are whole. `known` is 1 for those, and 0 for the others.
CHOICES = """
    {z}[::2].sum(); {z}[known.nonzero()].mean(); {z}[known > 0].sum(); {z}[[0, 2, 2]].sum(); {z}[2].sum()
    T.switch(known > 0, {z}.T, 0).sum(); T.switch(known < 1, 1, {z}.T).sum(); ({z}.T[..., ::2] ** 2).sum()
    T.set_subtensor({z}[1::2], 0).sum(); T.set_subtensor({z}[(1 - known).nonzero()], 0).sum()
    {z}[known.nonzero()].var() + {z}[known.nonzero()].mean(); {z}[2:][::2].sum()
    {z}[::-1][known[::-1] > 0].sum(); ({z}.T * T.switch(known > 0, known, 0)).sum()
    (lambda z: z[:1].sum() + z[2:3].sum())({z}); (lambda z: z[0].sum() * z[known.nonzero()].sum())({z})
    graphc.map(lambda row, k: T.switch(k > 0, row, 0).sum(), [{z}, known])[0].sum()
"""
LOSSES = "(y * r); (y * r).sum(1); ((y - r) ** 2).mean(1); -T.log(softmax(y))[T.arange(y.shape[0]), 1]"
GAPS = (np.nan, np.nan, np.inf, -np.inf)
TOLERANCES = {"float64": 1e-12, "float32": 1e-5, "float16": 0.01}


def generate(seed):
    choose, rng, lines = random.Random(seed).choice, np.random.default_rng(seed), {}
    for number in range(choose([1, 2, 3, 4])):
        scope = ["x1", "x0", *lines]
        line = choose(templates(LAYERS)).format(a=scope[-1], b=choose(scope), W=choose(["W0", "W1"]))
        lines[f"v{number}"] = line
    n, m = choose([3, 4, 9, 17]), choose([4, 6, 16, 18])
    data = {name: rng.uniform(-1, 1, (n, m)) for name in ("r", "x0", "x1", *lines)}
    data |= {name: rng.normal(size=(m, m)) / np.sqrt(m) for name in ("W0", "W1")}
    data |= {"c": rng.uniform(-1, 1, m), "known": 1 - np.arange(n) % 2}
    cost = choose(templates(CHOICES)).format(z=f"({choose(templates(LOSSES))})")
    return Listing(seed, choose(["float64", "float64", "float32", "float16"]), lines, [data], cost)


def _with_gaps(listing, call):
    rng = np.random.default_rng(listing.seed)
    is_gap = (call["known"][:, None] == 0) & (rng.random(call["r"].shape) < rng.choice([0.3, 1]))
    samples = [name for name in call if name not in ("W0", "W1", "c", "known")]
    return call | {name: np.where(is_gap, rng.choice(GAPS, is_gap.shape), call[name]) for name in samples}


def judge(listing, backend):
    with making_for(backend, listing.seed, floatX=listing.dtype):
        names = listing.build()
        slopes = graphc.grad(names["cost"], names["inputs"], disconnected_inputs="ignore")
        f = graphc.function(names["inputs"], [names["cost"], *slopes], on_unused_input="ignore")
    labels, tolerance = (
        ["the cost", *(f"the gradient for {x}" for x in listing.inputs)],
        TOLERANCES[listing.dtype],
    )
    for call in listing.calls:
        results = (f(*listing.arguments(data)) for data in (_with_gaps(listing, call), call))
        for label, got, want in zip(labels, *results, strict=True):
            if label != "the gradient for known":  # It is a weight of the samples, the missing ones too.
                np.testing.assert_allclose(got, want, tolerance, tolerance, err_msg=label)
