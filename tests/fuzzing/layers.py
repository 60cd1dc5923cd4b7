"""Layers at sizes where lowering picks its special algorithms, against the interpreter in float64.

Those are Winograd's and depthwise convolution, phases, blocked factorisation and, in small caches, nests.
"""

import random

import numpy as np

import graphc

from .devices import making_for
from .listings import Listing, templates

# Each keeps the shape of the images {a} and {b}. F mixes their channels, and D has one filter for each.
LAYERS = """
    convolved({a}, F); convolved({a}, F[:, :, 1:4, 1:4]); convolved({a}, F[:, :, 1:4])
    convolved({a}, F[:, :, :1, :1]); convolved({a}, F[:, :, :3, :3], dilation=2); convolved({a}, F, stride=3)
    convolved({a}, F[:, :, :3, :3], stride=2); convolved({a}, D, groups={c})
    convolved({a}, D[:, :, :3, :3], groups={c}); convolved({a}, D[:, :, :3, :3], stride=2, groups={c})
    T.tanh(standardised(convolved({a}, F[:, :, :3, :3]), (0, 2, 3))); convolved({a} * {b}, F[:, :, 2:, 2:])
    convolved(T.concatenate([{a}, {b}], 1), T.concatenate([F, F[::-1]], 1)[:, :, :3, :3])
    standardised({a}, (0, 2, 3)) * {b}; standardised({a}, (1,)); standardised({a}, (1, 2, 3)) + {b}
    attended({a}, {b}, lambda s, i, j: s); attended({a}, {b}, lambda s, i, j: T.switch(i >= j, s, -np.inf))
    attended({a}, {b}, lambda s, i, j: s - 1e9 * (abs(i - j) > 20)); whitened({a}); T.tanh({a}) + {b}
"""
TOLERANCES = {"float64": 1e-10, "float32": 1e-4}  # Of the norm.


def generate(seed):
    choose, rng, lines = random.Random(seed).choice, np.random.default_rng(seed), {}
    c, sides, calls = choose([8, 12, 13, 16, 19]), [choose([7, 9, 12, 14]) for _ in "hw"], []
    for number in range(choose([1, 1, 2])):
        scope = ["x1", "x0", *lines]
        lines[f"v{number}"] = choose(templates(LAYERS)).format(a=scope[-1], b=choose(scope), c=c)
    for _ in range(choose([1, 1, 2])):
        shape = choose([1, 6, 7, 12]), c, sides[0], choose([sides[1], sides[1], 5])
        calls.append({name: rng.normal(size=shape) for name in ("r", "x0", "x1", *lines)})
        calls[-1] |= {"F": rng.normal(size=(c, c, 5, 5)) / c, "D": rng.normal(size=(c, 1, 5, 5)) / 3}
    return Listing(seed, choose(["float64", "float32", "float32"]), lines, calls)


def _function(listing, backend, dtype):
    with making_for(backend, listing.seed, floatX=dtype):
        names = listing.build()
        slopes = graphc.grad(names["cost"], names["inputs"], disconnected_inputs="ignore")
        return graphc.function(names["inputs"], [names["y"], *slopes], on_unused_input="ignore")


def judge(listing, backend):
    f, oracle = _function(listing, backend, listing.dtype), _function(listing, "interpreter", "float64")
    labels = ["the result", *(f"the gradient for {x}" for x in listing.inputs)]
    for call in listing.calls:
        arguments = listing.arguments(call)
        for label, got, want in zip(labels, f(*arguments), oracle(*arguments), strict=True):
            error, size = np.linalg.norm(got - want), 1 + np.linalg.norm(want)
            assert error <= TOLERANCES[listing.dtype] * size, (
                f"{label} is off by {error / size:.2g} of its norm"
            )
