"""Every algorithm of convolution against the interpreter, on seeded geometries."""

import os

import numpy as np
import pytest
from backends import assert_same

import graphc
import graphc.tensor as T
from graphc.ops.convolution import Convolution

SEEDS = int(os.environ.get("GRAPHC_TEST_SEEDS", 2))


def random_case(rng):
    """An operation, and the shapes of its images and filters."""
    rank, groups = rng.choice([1, 2, 2, 2, 3]), int(rng.choice([1, 1, 2, 9]))
    taps, strides, dilations = (
        tuple(rng.choice(c, rank).tolist()) for c in ([1, 2, 3, 3, 5], [1, 1, 2, 3, 4], [1, 1, 2, 3])
    )
    border = tuple(map(tuple, rng.choice([0, 0, 1, 2, 4], (rank, 2)).tolist()))
    op = Convolution("output", border, strides, dilations, groups, bool(rng.integers(2)))
    space = [max(span - sum(b), 1) + rng.integers(6) for span, b in zip(op.spans(taps), border, strict=True)]
    inputs, outputs = rng.choice([1, 1, 2, 3, 9], 2)
    return op, (rng.integers(1, 4), groups * inputs, *space), (groups * outputs, inputs, *taps)


def compare(cases, dtype="float64", tolerance=1e-11, grown=(0,)):
    """The outputs and both gradients, for images that grow by each of `grown` along every axis of space."""
    inputs, outputs, rng = [], [], np.random.default_rng(0)
    for op, images, _ in cases:
        x, w = (T.TensorType(dtype, [False] * len(images))() for _ in range(2))
        inputs += [x, w]
        outputs += [y := op(x, w), *T.grad(T.sin(y).sum(), [x, w])]
    f, reference = graphc.function(inputs, outputs), graphc.function(inputs, outputs, mode="FAST_COMPILE")
    for more in grown:
        values = []
        for _, (samples, channels, *space), filters in cases:
            values.append(rng.normal(size=(samples + more, channels, *np.add(space, more))).astype(dtype))
            values.append((rng.normal(size=filters) / np.prod(filters[1:]) ** 0.5).astype(dtype))
        for k, (got, want) in enumerate(zip(f(*values), reference(*values), strict=True)):
            scale = np.abs(want).max(initial=1)
            assert_same(got / scale, want / scale, tolerance, f"result {k % 3} of {cases[k // 3]}, + {more}")
    return f


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_geometries(backend, seed):
    rng = np.random.default_rng(seed)
    compare([random_case(rng) for _ in range(4)], grown=(0, 1, 2) if seed % 2 else (0,))
