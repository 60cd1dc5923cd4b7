"""Pooling and its first two derivatives, against NumPy and the interpreter."""

import numpy as np
import pytest
from backends import assert_same
from numpy.lib.stride_tricks import sliding_window_view

import graphc
import graphc.tensor as T
from graphc.errors import ShapeError
from graphc.tensor.signal.pool import pool_2d, pool_3d

MODES = {"max": np.nanmax, "sum": np.nansum, "average_inc_pad": np.nanmean, "average_exc_pad": np.nanmean}

# The shape, then ws, ignore_border, stride and pad, and the pooled lengths that result.
CASES = {
    "tiling": ((2, 3, 4, 6), (2, 2), True, (2, 2), (0, 0), (2, 3)),
    "left over": ((2, 9, 5, 7), (2, 3), True, (2, 3), (0, 0), (2, 2)),
    "partial": ((5, 8), (2, 3), False, (2, 2), (0, 0), (3, 4)),
    "gaps": ((3, 7, 6), (2, 1), False, (3, 2), (0, 0), (3, 3)),
    "overlapping and padded": ((2, 3, 5, 4), (3, 2), True, (2, 1), (1, 1), (3, 5)),
    "3-d": ((2, 2, 4, 3, 5), (2, 2, 2), True, (2, 2, 2), (1, 0, 0), (3, 1, 2)),
}


def by_windows(x, ws, stride, pad, mode, lengths):
    """NaN stands for what a window leaves out."""
    leading = [(0, 0)] * (x.ndim - len(ws))
    x = np.pad(x, leading + [(p, p) for p in pad], constant_values=0 if mode == "average_inc_pad" else np.nan)
    x = np.pad(x, leading + [(0, length) for length in ws], constant_values=np.nan)
    axes = tuple(range(-len(ws), 0))
    taken = [slice(None)] * len(leading) + [slice(0, n * s, s) for n, s in zip(lengths, stride, strict=True)]
    return MODES[mode](sliding_window_view(x, ws, axes)[tuple(taken)], axes)


def with_derivatives(x, y):
    slope = T.grad(T.sin(y).sum(), x)
    return [y, slope, T.grad((slope * slope * x).sum(), x)]


def assert_as_interpreted(f, inputs, outputs, *arguments):
    wanted = graphc.function(inputs, outputs, mode="FAST_COMPILE")(*arguments)
    for got, want in zip(f(*arguments), wanted, strict=True):
        assert_same(got, want, 1e-12)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", CASES)
def test_values_and_derivatives(backend, name, mode):
    shape, ws, ignore_border, stride, pad, lengths = CASES[name]
    value = np.random.default_rng(0).integers(-4, 2, shape) / 2  # With ties, and with negative maxima.
    x = T.TensorType("float64", [False] * len(shape))()
    outputs = with_derivatives(
        x, (pool_2d if len(ws) == 2 else pool_3d)(x, ws, ignore_border, stride, pad, mode)
    )
    f = graphc.function([x], outputs)
    assert_same(f(value)[0], by_windows(value, ws, stride, pad, mode, lengths), 1e-12)
    assert_as_interpreted(f, [x], outputs, value)


@pytest.mark.parametrize("ignore_border", [True, False])
def test_sizes_and_windows_may_change(backend, ignore_border):
    x, ws, rng = T.dtensor4(), T.lscalar(), np.random.default_rng(0)
    outputs = with_derivatives(x, pool_2d(x, (ws, 2), ignore_border, (2, 2)))
    f = graphc.function([x, ws], outputs)
    for shape, length in [
        ((2, 3, 4, 4), 2),
        ((3, 3, 7, 5), 2),
        ((2, 3, 6, 9), 3),
        ((2, 3, 1, 4), 2),
        ((0, 3, 0, 2), 1),
    ]:
        assert_as_interpreted(f, [x, ws], outputs, rng.normal(size=shape), length)


def test_every_tied_maximum_gets_the_gradient(backend):
    x = T.fmatrix()
    slope = T.grad(3 * T.signal.downsample.max_pool_2d(x, (2, 2)).sum(), x)
    assert_same(slope.eval({x: [[1, 2, 0], [2, 2, -1]]}), np.float32([[0, 3, 3], [3, 3, 0]]))


def test_padding_is_never_the_maximum_and_nan_always_is(backend):
    x, i = T.dmatrix(), T.bmatrix()
    f = graphc.function(
        [x, i], [pool_2d(each, ds=(2, 2), ignore_border=True, padding=(1, 1)) for each in (x, i)]
    )
    floats, integers = [[-1, np.nan], [-np.inf, 2]], np.int8([[-128, -1], [0, 5]])
    for got, want in zip(f(floats, integers), [floats, integers], strict=True):
        assert_same(got, want)


def test_integers_keep_their_dtype_but_for_sums(backend):
    x = T.imatrix()
    f = graphc.function([x], [pool_2d(x, x.shape, True, mode=mode) for mode in ("sum", "average_exc_pad")])
    for got, want in zip(f([[1, 2], [4, 4]]), [np.int64([[11]]), np.int32([[2]])], strict=True):
        assert_same(got, want)


@pytest.mark.parametrize(
    "options", [{"ws": (0, 2)}, {"ws": (2, 2), "pad": (2, 0)}, {"ws": (2, 2), "st": (1, 0)}]
)
def test_impossible_windows_name_the_line_and_the_shape(backend, options):
    x = T.dmatrix("x")
    y = pool_2d(x, ignore_border=True, **options)
    with pytest.raises(ShapeError, match=r"(?s)y = pool_2d.*x of \(4, 5\) with ws=.*Fix: "):
        y.eval({x: np.ones((4, 5))})


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"ws": None}, ValueError),
        ({"ws": (2, 2, 2)}, ValueError),
        ({"ds": (2, 2)}, ValueError),
        ({"mode": "mean"}, ValueError),
        ({"pad": (1, 1)}, NotImplementedError),
        ({"input": T.vector()}, TypeError),
    ],
)
def test_impossible_arguments_name_the_line(options, error):
    with pytest.raises(error, match=r"(?s)test_pooling\.py.*Fix: "):
        pool_2d(**{"input": T.matrix(), "ws": (2, 2), **options})


def test_the_average_of_padding_alone_is_zero(backend):
    x = T.dmatrix()
    f = graphc.function([x], pool_2d(x, (3, 2), True, (1, 3), (1, 1), "average_exc_pad"))
    assert f(np.zeros((1, 0))).tolist() == [[0]]


@pytest.mark.parametrize("dtype", ["uint8", "int64"])
def test_an_average_of_integers_is_truncated_once(backend, dtype):
    x = T.matrix(dtype=dtype)
    f = graphc.function([x], pool_2d(x, (3, 2), True, mode="average_exc_pad"))
    assert f(np.array([[1, 1, 255, 255], [1, 1, 255, 255], [1, 1, 255, 254]], dtype)).tolist() == [[1, 254]]
