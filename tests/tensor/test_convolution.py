"""Convolutions and their gradients, against sums written out element by element."""

import inspect
import pickle

import numpy as np
import pytest
from backends import assert_same

import graphc
import graphc.tensor as T
from graphc.errors import ShapeError
from graphc.tensor.nnet import abstract_conv

CONV = {1: T.nnet.conv1d, 2: T.nnet.conv2d, 3: T.nnet.conv3d}

# The images' shape, the filters' shape, the zeros before and after each axis, and the arguments.
CASES = {
    "valid": ((3, 2, 7, 6), (5, 2, 3, 2), [(0, 0)] * 2, {}),
    "full": ((2, 1, 3, 4), (3, 1, 4, 2), [(3, 3), (1, 1)], {"border_mode": "full", "filter_flip": False}),
    "half": (
        (2, 3, 5, 5),
        (17, 3, 3, 2),
        [(2, 2), (1, 1)],
        {"border_mode": "half", "filter_dilation": (2, 1)},
    ),
    "strides": ((2, 2, 8, 9), (3, 2, 3, 2), [(1, 1)] * 2, {"border_mode": 1, "subsample": (2, 3)}),
    "wide border": (
        (1, 2, 3, 4),
        (2, 2, 2, 1),
        [(3, 0), (2, 2)],
        {"border_mode": ((3, 0), 2), "subsample": (2, 1)},
    ),
    "groups": ((2, 6, 4, 4), (4, 3, 2, 3), [(1, 1), (0, 0)], {"border_mode": (1, 0), "num_groups": 2}),
    "depthwise": ((2, 3, 4, 4), (3, 1, 2, 2), [(0, 0)] * 2, {"num_groups": 3}),
    "pointwise": ((2, 3, 2, 2), (4, 3, 1, 1), [(0, 0)] * 2, {}),
    "1-d": ((2, 3, 11), (2, 3, 3), [(4, 0)], {"border_mode": [(4, 0)], "filter_dilation": 2, "subsample": 2}),
    "3-d": (
        (2, 2, 3, 4, 5),
        (3, 2, 2, 3, 1),
        [(1, 1), (1, 1), (0, 0)],
        {"border_mode": "half", "subsample": (1, 2, 2)},
    ),
    "summed in parts": ((11, 1, 300), (2, 1, 2), [(0, 0)], {}),
}


def by_definition(
    x, w, margins, subsample=1, filter_dilation=1, num_groups=1, filter_flip=True, border_mode=None
):
    """The output y, and the gradients of sum(sin(y))."""
    padded, flip = (
        np.pad(x, [(0, 0), (0, 0), *margins]),
        (..., *[slice(None, None, -1 if filter_flip else 1)] * len(margins)),
    )
    spans = (np.array(w.shape[2:]) - 1) * filter_dilation + 1
    y = np.zeros((len(x), len(w), *((padded.shape[2:] - spans) // subsample + 1)))
    gx, gw = np.zeros_like(padded), np.zeros_like(w)
    for n, o, *position in np.ndindex(y.shape):
        first, corner = o // (len(w) // num_groups) * w.shape[1], np.multiply(position, subsample)
        steps = np.broadcast_to(filter_dilation, len(margins))
        patch = (n, slice(first, first + w.shape[1]), *map(slice, corner, corner + spans, steps))
        y[(n, o, *position)] = value = (padded[patch] * w[o][flip]).sum()
        gx[patch] += np.cos(value) * w[o][flip]
        gw[o][flip] += np.cos(value) * padded[patch]
    inside = (slice(before, before + n) for (before, _), n in zip(margins, x.shape[2:], strict=True))
    return y, gx[(..., *inside)], gw


def with_gradients(rank, dtype="float64", **options):
    x, w = (T.TensorType(dtype, [False] * (rank + 2))() for _ in range(2))
    y = CONV[rank](x, w, **options)
    return graphc.function([x, w], [y, *T.grad(T.sin(y).sum(), [x, w])])


def values(*shapes):
    rng = np.random.default_rng(0)
    return [rng.uniform(-1, 1, shape) for shape in shapes]


@pytest.mark.parametrize("name", CASES)
def test_output_and_gradients(backend, name):
    *shapes, margins, options = CASES[name]
    x, w = values(*shapes)
    wanted = by_definition(x, w, margins, **options)
    for got, want in zip(with_gradients(len(margins), **options)(x, w), wanted, strict=True):
        assert_same(got, want, 1e-11)


def test_sizes_may_change_between_calls(backend):
    f = with_gradients(2, "float32", border_mode="half", subsample=(1, 2))
    for images in [(3, 2, 5, 6), (7, 2, 20, 31), (1, 2, 1, 1), (0, 2, 4, 4)]:
        x, w = (value.astype("float32") for value in values(images, (3, 2, 3, 3)))
        wanted = by_definition(x.astype("float64"), w.astype("float64"), [(1, 1)] * 2, subsample=(1, 2))
        for got, want in zip(f(x, w), wanted, strict=True):
            assert_same(got, want.astype("float32"), 1e-4)


def test_a_general_plan_rounds_as_a_specialised_one(backend):
    x, w = (value.astype("float32") for value in values((11, 2, 300), (3, 2, 3)))
    general, specialised = (with_gradients(1, "float32", border_mode=1) for _ in range(2))
    general(x[:2], w)
    for got, want in zip(general(x, w), specialised(x, w), strict=True):
        assert_same(got, want)


def test_a_network_of_convolutions_and_pools_matches_the_interpreter(backend):
    """Here pools write straight into padded buffers, and their gradients fuse with the activations'."""
    shapes = [(9, 3, 3, 3), (9,), (5, 9, 3, 3), (5,)]
    x, parameters = T.dtensor4(), [graphc.shared(value) for value in values(*shapes)]
    h = x
    for w, b in (parameters[:2], parameters[2:]):
        h = T.nnet.relu(T.nnet.conv2d(h, w, border_mode=1) + b.dimshuffle("x", 0, "x", "x"))
        h = T.signal.pool.pool_2d(h, (2, 2), ignore_border=True)
    outputs = [h, *T.grad(T.sin(h.flatten(2)).sum(), [x, *parameters])]
    f, reference = graphc.function([x], outputs), graphc.function([x], outputs, mode="FAST_COMPILE")
    for images in values((4, 3, 8, 8), (3, 3, 9, 7)):
        for got, want in zip(f(images), reference(images), strict=True):
            assert_same(got, want, 1e-11)


def test_gradients_by_name(backend):
    *shapes, margins, options = CASES["strides"]
    x, w = values(*shapes)
    y, gx, gw = by_definition(x, w, margins, **options)
    g, size = T.dtensor4(), T.lvector()
    outputs = [
        abstract_conv.AbstractConv2d_gradInputs(imshp=(None, 2, None, 9), **options)(w, g, size),
        abstract_conv.AbstractConv2d_gradWeights(**options)(x, g, w.shape[2:]),
        T.nnet.conv2d_transpose(g, w, (None, None, size[0], 9), border_mode=1, input_dilation=(2, 3)),
    ]
    for got, want in zip(graphc.function([g, size], outputs)(np.cos(y), [8, 9]), [gx, gw, gx], strict=True):
        assert_same(got, want, 1e-12)


def test_older_entry_points_and_mixed_dtypes(backend):
    x, w = T.fmatrix(), np.array([[1.0, 10.0]])
    image, kernel = x[None, None], w[None, None]
    outputs = [
        T.nnet.conv2d(image, kernel, image_shape=(99, 1, None, 3), filter_flip=False),
        T.nnet.conv.conv2d(image, kernel, (1, 1, 1, 3), kernel.shape, "full", unroll_batch=1),
        T.signal.conv.conv2d(x, w),
        T.signal.conv.conv2d(x, np.stack([w, -w])),
        T.signal.conv.conv2d(x.astype("int32"), w.astype("int32")),
    ]
    wanted = [
        [[[[21.0, 32]]]],
        [[[[1.0, 12, 23, 30]]]],
        [[12.0, 23]],
        [[[12.0, 23]], [[-12, -23]]],
        np.int32([[12, 23]]),
    ]
    f = pickle.loads(pickle.dumps(graphc.function([x], outputs)))
    for got, want in zip(f([[1, 2, 3]]), wanted, strict=True):
        assert_same(got, want)
    assert outputs[0].broadcastable == (True, True, False, False)
    assert inspect.signature(T.nnet.conv2d).parameters["num_groups"].default == 1


@pytest.mark.parametrize(
    ("filters", "options", "cause"),
    [
        ((4, 2, 3, 3), {}, "numbers of channels differ"),
        ((4, 3, 6, 3), {}, "more than an image"),
        ((4, 3, 3, 3), {"filter_dilation": (1, 3)}, r"spans \(3, 7\)"),
        ((4, 1, 3, 3), {"num_groups": 3}, "3 groups"),
        ((4, 3, 0, 3), {}, "too small"),
    ],
)
def test_impossible_shapes_name_the_line(backend, filters, options, cause):
    x, w = T.dtensor4("x"), T.dtensor4("w")
    y = T.nnet.conv2d(x, w, **options)
    with pytest.raises(ShapeError, match=cause) as caught:
        graphc.function([x, w], y)(np.ones((2, 3, 5, 5)), np.ones(filters))
    for part in ("y = T.nnet.conv2d(x, w, **options)", "x is (2, 3, 5, 5)", f"w is {filters}", "Fix: "):
        assert part in str(caught.value)


def test_a_transposed_convolution_checks_its_size(backend):
    y = T.nnet.conv2d_transpose(np.ones((1, 1, 3, 3)), np.ones((1, 1, 2, 2)), (1, 1, 9, 4))
    with pytest.raises(ShapeError, match=r"output of \(1, 1, 8, 3\).*asked for is \(9, 4\)"):
        y.eval()


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"border_mode": "same"}, ValueError),
        ({"border_mode": -1}, ValueError),
        ({"border_mode": (1, 1, 1)}, ValueError),
        ({"subsample": (0, 1)}, ValueError),
        ({"subsample": (1.5, 1)}, TypeError),
        ({"num_groups": 0}, ValueError),
        ({"input_shape": (1, 2, 3)}, ValueError),
        ({"unshared": True}, TypeError),
        ({"filters": T.matrix()}, TypeError),
    ],
)
def test_impossible_arguments_name_the_line(options, error):
    with pytest.raises(error, match=r"(?s)test_convolution\.py.*Fix: "):
        T.nnet.conv2d(**{"input": T.tensor4(), "filters": T.tensor4(), **options})
