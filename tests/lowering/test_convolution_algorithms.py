"""Every algorithm of convolution against the interpreter, on seeded geometries."""

import os

import numpy as np
import pytest
from backends import assert_same

import graphc
import graphc.tensor as T
from graphc.core.ops.convolution import Convolution
from graphc.lowering.convolution import winograd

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


def case(images, filters, border=1, stride=1, groups=1):
    rank = len(images) - 2
    return (
        Convolution("output", ((border,) * 2,) * rank, (stride,) * rank, (1,) * rank, groups, True),
        images,
        filters,
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-12)])
def test_winograd(dtype, tolerance):
    cases = [
        case((5, 16, 12, 16), (24, 16, 3, 3)),
        case((3, 13, 15, 18), (17, 13, 3, 3), border=0),
        case((4, 12, 9, 10), (12, 12, 5, 5), border=2),
        case((7, 12, 5, 6), (12, 12, 3, 5), border=3),
    ]
    compare(cases[::2] if dtype == "float64" else cases, dtype, tolerance)


@pytest.mark.parametrize("taps", [3, 5])
def test_winograds_error_and_how_far_a_nan_spreads(taps, monkeypatch):
    op, *shapes = case((3, 32, 16, 16), (32, 32, taps, taps), border=taps // 2)
    images, filters = (np.random.default_rng(0).normal(size=shape).astype("float32") for shape in shapes)

    def compiled(dtype, mode=None):
        x, w = T.tensor4(dtype=dtype), T.tensor4(dtype=dtype)
        f = graphc.function([x, w], [y := op(x, w), *T.grad(None, [x, w], known_grads={y: x})], mode=mode)
        return f, f(images, filters)

    exact, (f, fast) = compiled("float64", "FAST_COMPILE")[1], compiled("float32")
    monkeypatch.setattr(winograd, "transforms_for", lambda *_: None)
    for want, got, direct in zip(exact, fast, compiled("float32")[1], strict=True):
        assert not np.array_equal(got, direct)
        print(np.linalg.norm(got - want) / np.linalg.norm(direct - want))
        assert np.linalg.norm(got - want) <= 4 * np.linalg.norm(direct - want)
    for place in range(6, 10):
        spoilt = images.copy()
        spoilt[1, 0, place, place] = np.nan
        samples, _, *pixels = np.isnan(f(spoilt, filters)[0]).nonzero()
        assert set(samples) == {1} and np.abs(np.subtract(pixels, place)).max() <= 4


def test_tiles_of_a_nest_at_changing_sizes():
    compare([case((6, 16, 44, 48), (16, 16, 3, 3))], "float32", 1e-5, grown=(0, 1, 3))


def test_depthwise_and_small_groups(backend):
    cases = [
        case((3, 19, 8, 9), (19, 1, 3, 3), groups=19),
        case((2, 16, 9, 8), (32, 1, 5, 5), border=2, stride=2, groups=16),
        case((2, 24, 6, 6), (16, 3, 3, 3), groups=8),
        case((40, 8, 90), (8, 1, 4), groups=8),
    ]
    compare(cases, "float32", 1e-5)


def test_a_result_whose_batch_is_a_number_while_that_of_its_images_is_a_symbol(backend):
    """A loop of no steps makes the function fall back on a second graph, whose sizes have no history."""
    (x, w), v = T.ftensor4s(2), T.fvector()
    sums, _ = graphc.scan(lambda a, h: h + v.max(), v, v.sum())
    f = graphc.function([x, w, v], [sums, T.nnet.conv2d(x, w * 1)])
    for batch, steps in (4, 7), (5, 0):
        arrays = [np.ones(shape, "float32") for shape in [(batch, 1, 3, 3), (3, 1, 2, 2), steps]]
        assert_same(f(*arrays)[1], np.full((batch, 3, 2, 2), 4, "float32"))
