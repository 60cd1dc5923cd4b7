"""Each kind of operation in ONNX Runtime, on the values where ONNX's rules and graphc's part."""

import itertools
from typing import get_args

import engines
import numpy as np
import pytest
from engines import check, check_lines, interpreted, operators

import graphc
import graphc.tensor as T
from graphc.core.ops.pooling import Mode
from graphc.core.ops.scalar import BY_NAME
from graphc.core.types import DTYPES, FLOATS, INTEGERS
from graphc.tensor.signal.pool import pool_2d, pool_3d

pytestmark = pytest.mark.filterwarnings("ignore:(?s).*no float64")
rng = np.random.default_rng(0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def normal(*shape, dtype="float32"):
    return rng.normal(size=shape).astype(dtype)


def edges(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in FLOATS:
        sizes = [0, 1e-4, 0.1, 0.49, 0.5, 0.75, 1, 1.5, 2.5, 3, 7.25, 40, 300, np.inf]
        sizes += [1e-20, 2.0**31, 2.0**63, 1e30] * (dtype != "float16")
        return np.array([np.nan, *sizes, *(-size for size in sizes[1:])], dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    numbers = [low, low + 1, -7, -2, -1, 0, 1, 2, 3, 7, 2**31, 2**32 + 5, high // 2 + 1, high - 1, high]
    return np.array([n for n in numbers if low <= n <= high], dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_scalar_operation_and_cast_on_edge_values(dtype, path):
    x, y, divisor = (T.vector(name, dtype) for name in ("x", "y", "divisor"))
    outputs = {f"to {target}": x.astype(target) for target in DTYPES}
    for name, op in BY_NAME.items():
        operands = [x, divisor] if name in ("mod", "floordiv") else [x, y, x[::-1]][: op.arity]
        try:
            computes_in = op.signature(*[dtype] * op.arity)[-2]
        except TypeError:
            continue
        if computes_in == dtype and name not in ("gamma", "gammaln"):
            outputs[name] = op(*operands)
    a, b = (grid.ravel() for grid in np.meshgrid(edges(dtype), edges(dtype)))
    function = interpreted([x, y, divisor], list(outputs.values()))
    arguments = [a, b, b if dtype in FLOATS else np.where(b == 0, np.ones_like(b), b)]
    check(function, path, arguments, [a[:0]] * 3, notes=list(outputs))


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_searching_and_the_ends_of_a_sort(dtype, path):
    x = np.sort(edges(dtype))
    lines = "T.searchsorted(x, v); T.searchsorted(x, v, 'right'); T.searchsorted(x[:0], v[0, 0]); "
    lines += "graphc.vmap(lambda row: T.searchsorted(row, x))(v); T.topk(v, 2); T.argtopk(v, -2)"
    check_lines(lines, path, {"x": x, "v": np.stack([x[1:], x[:-1]])})


@pytest.mark.parametrize("name", ["log1p", "expm1", "sinh", "arcsinh", "arctanh", "arctan", "arcsin", "erf"])
def test_formulas_keep_their_digits_near_zero(name, path):
    x, values = T.dvector("x"), np.outer([1, -1], np.logspace(-30, -0.01, 300)).ravel()
    function = interpreted([x], getattr(T, name)(x))
    graphc.export_onnx(function, path)
    np.testing.assert_allclose(engines.in_onnx_runtime(path)(values)[0], function(values), rtol=1e-14)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_tails_keep_their_digits(dtype, path):
    x, limits = T.vector("x", dtype), np.finfo(dtype)
    sizes = np.concatenate([np.logspace(-30, 3, 300), np.linspace(0, 760, 3000), [np.inf, np.nan]])
    values = np.outer([1, -1], sizes).ravel().astype(dtype)
    function = interpreted([x], [T.nnet.sigmoid(x), T.nnet.elu(x, 0.5), T.nnet.softplus(x), T.i0(x), T.i1(x)])
    graphc.export_onnx(function, path)
    for got, want in zip(engines.in_onnx_runtime(path)(values), function(values), strict=True):
        np.testing.assert_allclose(got, want, rtol=16 * limits.eps, atol=2 * limits.smallest_subnormal)


def test_float64_numbers_that_float32_would_round_to_0_or_1(path):
    lines = """
        T.log(T.sin(x) + 1e-100); T.log(1e-70 - T.sin(x)); T.log(-(T.sin(x) - 1e-70))
        T.log(T.sin(x) + tiny**2)
        T.exp(T.exp(x) * (1 + 1e-9)); T.exp((1 - 1e-9) * T.exp(x)); T.exp(T.exp(x) / (1 + 1e-9))
    """
    check_lines(lines, path, {"x": np.array([0, 1e-80, 1])}, tiny=graphc.shared(1e-50))


def test_long_float32_sums_do_not_drift(path):
    x, data = T.fmatrix("x"), (1000 + normal(300_000, 2))
    ones, first = T.ones_like(x[:, 0]), T.zeros_like(x[:, 0], "int64")
    outputs = [
        x.var(0),
        x.mean(0),
        x.cumsum(0)[-1],
        ones.dot(x),
        x.T.dot(ones),
        T.inc_subtensor(x[first], x)[0],
    ]
    outputs.append(pool_2d(x, (len(data), 1), True, mode="sum")[0])
    outputs.append(T.cumprod(x[:4, 0] * np.float32([1e27, 1e27, 1e-33, 1e-33]))[-1])
    graphc.export_onnx(interpreted([x], outputs), path)
    wide = data.astype("float64")
    wanted = [wide.var(0), wide.mean(0), *[wide.sum(0)] * 3, wide.sum(0) + wide[0], wide.sum(0)]
    for got, want in zip(
        engines.in_onnx_runtime(path)(data), [*wanted, wide[:4, 0].prod() / 1e12], strict=True
    ):
        np.testing.assert_allclose(got, want, rtol=1e-6)


def test_a_short_sum_stays_in_float32(path):
    x = T.fmatrix("x")
    hidden = x.dot(normal(5, 768))
    check(interpreted([x], [hidden.sum(1) / 99, x.dot(normal(5))]), path, [normal(3, 5)])
    assert "Cast" not in operators(path)


@pytest.mark.parametrize("dtype", DTYPES)
def test_reductions_and_sorting_on_edge_values(dtype, path):
    lines = "x.max(1); x.min(0); x.max(); x.argmax(1); x.argmin(1); x.argmax(); T.argsort(x); T.sort(x, 0); "
    lines += "x.any(1); x.all(0); x.nonzero()[1]; T.set_subtensor(x[[0, 0]], x[1:3]); T.tile(x, 2)"
    if dtype in INTEGERS:
        lines += "; x.sum(1); x.sum(); x.prod(0); T.cumsum(x, 1); T.cumprod(x, 0); T.dot(x, x.T); x ** 3"
        lines += "; x // 4; x // 3; x % 3; x // -1; x % -1; (1 - 2 * (x > 0)) ** (x % 5 - 3); x ** 0"
    check_lines(lines, path, *({"x": rng.choice(edges(dtype), shape)} for shape in [(9, 3), (3, 37)]))


def test_empty_axes(path):
    lines = """
        x.sum(0); x.sum(1); x.prod(1); x.any(1); x.all(); x.mean(1); T.cumsum(x, 1); T.cumprod(x, 0)
        T.cumprod(x, 1); T.argsort(x, 0); T.argsort(x, 1); T.nnet.softmax(x); T.log(T.exp(x).sum(1))
        T.dot(x, x.T); T.dot(x.T, x); x.flatten(); x.reshape((x.shape[1], x.shape[0])); x[x > 0]; x[::-1]
        T.cast(x, 'int8').sum(1); T.cast(x, 'int32').prod(0); T.concatenate([x, x], 1); T.zeros_like(x)
        x[:0].reshape((x[:0].shape[0], 7))
    """
    check_lines(lines, path, *({"x": normal(*shape)} for shape in [(0, 3), (3, 0), (0, 0), (2, 3)]))


def test_slices_with_any_bounds(path):
    bounds = ["", "-9", "-2", "0", "3", "9", "i"]
    lines = [f"x[{a}:{b}:{step}]" for a in bounds for b in bounds for step in ("", "-1", "-2", "k")]
    lines += [f"T.inc_subtensor({line}, 1)" for line in lines[::5]]
    lines += [f"T.set_subtensor(T.zeros_like(x)[{a}:{b}], x[{a}:{b}])" for a in bounds for b in bounds]
    calls = [(5, -7, -1), (5, 2, 2), (5, -1, -3), (0, 0, -1), (1, 4, 1)]
    check_lines(lines, path, *({"x": normal(n), "i": np.array(i), "k": np.array(k)} for n, i, k in calls))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_chains_that_onnx_runtime_rewrites(dtype, path):
    lines = """
        T.clip(T.nnet.relu(x), -1, 0.5); T.dot(x[0] * 0.1, x[1, 1]) / 3; x.astype('int32').astype(x.dtype)
        T.alloc(T.sin(x.reshape((2, 2, 5, 5))), 2, 2, 5, 5) * (1 / T.exp(x))
        x.astype('float16').astype(x.dtype); (x * 300).astype('int64').astype('int8').astype('int64')
        pool_2d(T.set_subtensor(T.zeros((2, 2, 7, 7), x.dtype)[..., 1:6, 1:6], x - 5), (3, 3), True)
        T.tensordot(x[0], x[0, :, 0, 0], [[0], [0]]); T.dot(x[0].dimshuffle(1, 2, 0).astype('d'), x[0, :, 0])
    """
    check_lines(lines, path, {"x": normal(2, 2, 5, 5, dtype=dtype)}, pool_2d=pool_2d)


def test_the_rest_of_the_vocabulary(path):
    lines = """
        m[i, i[::-1]]; t[:, i, i]; t[i, :, i]; T.set_subtensor(t[:, i], 2); T.inc_subtensor(m[i, i], 1)
        T.batched_dot(t, t.swapaxes(1, 2)); T.tensordot(t, t, [[0, 2], [0, 2]]); T.outer(m[0], m[1]); T.eye(3)
        T.dot(m[0], m[1]); T.dot(t, m.T); T.dot(m, t.swapaxes(1, 2)); T.tril(m); T.diag(m[0]); T.roll(m, 1, 1)
        m.std(0); T.extra_ops.to_one_hot(i % 3, 3); T.repeat(m, i[0] + 2, 0); T.nnet.logsoftmax(m)
        T.nnet.binary_crossentropy(T.nnet.sigmoid(m), 1); graphc.gradient.grad_clip(m, -1, 1)
        T.nnet.neighbours.images2neibs(t[None], (1, 2)); T.nnet.abstract_conv.bilinear_upsampling(t[None], 2)
        T.nnet.bn.batch_normalization_train(m, m[0], m[1])[0]; graphc.OpFromGraph([m], [m * 2])(m + 1)
    """
    calls = [{"m": normal(n, 4), "t": normal(n, 3, 4), "i": np.int8([1, -1, 1, 0])} for n in (3, 5)]
    check_lines(lines, path, *calls)


@pytest.mark.parametrize(
    ("formula", "operator"),
    [
        (T.nnet.relu, "Relu"),
        (lambda x: T.maximum(0, x), "Relu"),
        (lambda x: T.nnet.relu(x, 0.25), "LeakyRelu"),
        (lambda x: T.nnet.relu(x, graphc.shared(np.float32([[0.5]]), broadcastable=[1, 1])), "PRelu"),
        (T.nnet.softsign, "Softsign"),
        (T.nnet.hard_sigmoid, "HardSigmoid"),
        (lambda x: T.clip(x, 0, 6), "Clip"),
        (T.nnet.softplus, "Softplus"),
        (T.tanh, "Tanh"),
        (T.nnet.softmax, "Softmax"),
        (lambda x: T.log(T.nnet.softmax(x)), "LogSoftmax"),
    ],
)
def test_an_activation_is_one_operator(formula, operator, path):
    x = T.fmatrix("x")
    check(interpreted([x], formula(x)), path, [normal(3, 4) * 4], [edges("float32")[:, None]])
    assert operators(path) == [operator]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("weights_are", ["shared", "input"])
def test_convolutions_and_their_gradients(dtype, weights_are, path):
    x, weights = T.tensor4("x", dtype), normal(4, 2, 3, 2, dtype=dtype) / 4
    w = graphc.shared(weights) if weights_are == "shared" else T.tensor4("w", dtype)
    settings = [
        {},
        {"border_mode": "half", "filter_flip": False},
        {"border_mode": "full", "subsample": (2, 3)},
        {"border_mode": (4, 1), "filter_dilation": (2, 1), "subsample": (3, 1)},
        {"border_mode": ((0, 1), (2, 0)), "subsample": (2, 2)},
    ]
    outputs = [T.nnet.conv2d(x, w, **each) for each in settings] + [T.nnet.conv2d(x, w[:, :1], num_groups=2)]
    outputs += [g for y in outputs for g in graphc.grad(T.sin(y).sum() / 8, [x, w])]
    outputs.append(T.nnet.conv3d(x[:, :, None], w[:, :, None], border_mode="half"))
    extra = [weights] * (weights_are == "input")
    calls = ([normal(*shape, dtype=dtype), *extra] for shape in [(2, 2, 6, 7), (1, 2, 5, 5), (0, 2, 5, 5)])
    check(interpreted([x, w][: 1 + len(extra)], outputs), path, *calls)
    assert ({"Conv", "ConvTranspose"} <= set(operators(path))) == (dtype == "float32")


@pytest.mark.parametrize(
    ("dtype", "mode"),
    [*itertools.product(["float32", "float64"], get_args(Mode)), ("int16", "max"), ("uint8", "sum")],
)
def test_pooling_at_every_border(dtype, mode, path):
    x, size = T.tensor4("x", dtype), T.lscalar("size")
    windows = [((2, 2), None), ((3, 2), (2, 1)), ((1, 2), (3, 3)), ((5, 4), (1, 2))]
    outputs = [
        pool_2d(x, window, whole, stride, mode=mode)
        for (window, stride), whole in itertools.product(windows, [True, False])
    ]
    outputs += [pool_2d(x, (3, 3), True, (2, 1), (1, 2), mode), pool_2d(x, (size, size), False, mode=mode)]
    outputs += [pool_2d(each, (2, 2), False, mode=mode) for each in (x.sum(0), x.sum((0, 1)), x[None])]
    outputs.append(pool_2d(x.sum(2, keepdims=True, dtype=dtype), (2, 2), True, mode=mode))
    outputs.append(pool_3d(x, (1, 2, 2), True, mode=mode))
    if dtype in FLOATS:
        outputs += [graphc.grad(T.sqr(y).sum() / 64, x) for y in outputs[:4]]
    shapes = [(2, 3, 7, 8), (1, 2, 6, 5), (0, 1, 6, 6)]
    calls = ([rng.integers(-9, 9, shape).astype(dtype), np.array(2)] for shape in shapes)
    check(interpreted([x, size], outputs), path, *calls)
    partial = [pool_2d(x, window, False, stride, mode=mode) for window, stride in windows]
    tiny = ([rng.integers(-9, 9, (1, 1, *shape)).astype(dtype)] for shape in [(1, 1), (2, 3)])
    check(interpreted([x], partial), path, *tiny)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_pooling_of_extreme_values_and_of_too_few(dtype, path):
    lines = """
        pool_2d(x, (2, 2), True, pad=(1, 1)); pool_2d(x, (2, 3), True); pool_2d(T.nnet.relu(x), (2, 2), False)
        pool_2d(x, (3, 3), False, (2, 2)); pool_2d(x[0], (1, 2), True); pool_2d(x[None], (2, 2), True)
        pool_2d(T.sgn(x), (3, 3), True, pad=(1, 2), mode='sum'); pool_2d(T.sgn(x), (2, 2), False, mode='sum')
        graphc.grad(pool_2d(x, (2, 2), True).sum(), x)
    """
    limits = np.finfo(dtype)
    numbers = [np.nan, np.inf, limits.max, limits.smallest_subnormal, -1, *[-np.inf, limits.min] * 4]
    shapes = [(2, 16, 9, 11), (1, 2, 1, 2), (1, 2, 2, 1), (1, 0, 4, 4), (1, 2, 0, 4), (2, 1, 4, 0)]
    check_lines(
        lines, path, *({"x": rng.choice(numbers, shape).astype(dtype)} for shape in shapes), pool_2d=pool_2d
    )


def test_pooling_after_a_convolution_keeps_nan_and_refuses_too_small_an_image(path):
    x, images = T.ftensor4("x"), normal(2, 16, 9, 9)
    images[0, 0, 3, 3] = np.nan
    maps = T.nnet.conv2d(x, normal(16, 16, 2, 2) / 8)
    check(interpreted([x], [pool_2d(f(maps), (3, 3), True) for f in (T.nnet.relu, T.tanh)]), path, [images])
    assert "If" not in operators(path)
    with pytest.raises(Exception, match="smaller than the window"):
        engines.in_onnx_runtime(path)(images[:, :, :3])


def test_a_loop_of_no_steps_knows_its_shapes(path):
    lines = """
        graphc.map(lambda row: T.concatenate([row, row])[1:], x)[0]
        graphc.map(lambda row: row + x.max(0), x)[0]
        graphc.map(lambda row: T.outer(row[: row.size // 2], T.ones(row.size * 2)), x)[0]
        graphc.map(lambda row: graphc.map(lambda a: a * row[::2], row)[0], x)[0]
    """
    check_lines(lines, path, *({"x": normal(*shape)} for shape in [(2, 5), (0, 5)]))


@pytest.mark.parametrize(
    "line",
    [
        "x * y",
        "T.switch(x > 0, x, y)",
        "T.set_subtensor(x[:], y)",
        "T.alloc(y, 2, 3)",
        "T.batched_dot(x, y)",
        "T.specify_shape(y, x.shape)",
        "y[1:].max(0)",
        "x.reshape((y.shape[0], 3))",
        "T.concatenate([x[:, :1], y[:, :0]], 1)",
        "graphc.map(lambda column: column + y[:, 0], x.T)[0]",
        "graphc.scan(lambda h: y[:, 0] + h.sum(), None, x[:, 0], n_steps=2)[0]",
        "graphc.ifelse.ifelse(x[0, 0] > 0, x + y, x)",
    ],
)
def test_sizes_that_do_not_fit_fail_in_the_engine(line, path):
    x, y, ones = T.fmatrix("x"), T.fmatrix("y"), np.ones((2, 3), "float32")
    function = interpreted([x, y], eval(line, {"T": T, "graphc": graphc, "x": x, "y": y}))
    check(function, path, [ones, ones])
    with pytest.raises(graphc.errors.ShapeError):
        function(ones, ones[:1])
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        engines.in_onnx_runtime(path)(ones, ones[:1])


def test_one_row_is_added_to_each_that_is_named(path):
    x, y, ones = T.fmatrix("x"), T.fmatrix("y"), np.ones((2, 3), "float32")
    check(interpreted([x, y], T.inc_subtensor(x[[0, 1]], y)), path, [ones, ones], [ones, ones[:1]])


def test_loops(path):
    x, steps, w = T.ftensor3("x"), T.lscalar("steps"), graphc.shared(normal(3, 3) / 2, "w")
    first = T.zeros(x.shape[1:], "float32")
    states, _ = graphc.scan(lambda row, h: T.tanh(row + h.dot(w)), x, first)
    backwards, _ = graphc.scan(lambda row, h: [h + row, row.sum(1)], x, [first, None], go_backwards=True)
    taps = {"initial": T.ones(2, "int64"), "taps": [-2, -1]}
    fibonacci, _ = graphc.scan(lambda a, b: a + b, outputs_info=taps, n_steps=steps)
    doubled, _ = graphc.scan(lambda n: (n * 2, graphc.until(n > 7)), None, np.int64(1), n_steps=steps)
    nested, _ = graphc.map(lambda rows: graphc.scan(T.add, rows, T.zeros(3, "float32"))[0], x)
    outputs = [states, *backwards, fibonacci, doubled, nested, *graphc.grad(T.sqr(states).sum(), [w, x])]
    calls = [([n, batch, 3], np.array(k)) for n, batch, k in [(4, 2, 9), (1, 5, 2), (0, 2, 0), (2, 0, 1)]]
    check(interpreted([x, steps], outputs), path, *([normal(*shape), k] for shape, k in calls))
    assert "Loop" in operators(path)


def test_branches_are_lazy_and_may_differ_in_shape(path):
    x, flag, ifelse = T.dvector("x"), T.bscalar("flag"), graphc.ifelse.ifelse
    first = ifelse(x.shape[0] > 0, x[0], np.float64(-1))
    either = ifelse(flag, x, ifelse(first > 0, T.concatenate([x, x]), x[:1]))
    in_loop, _ = graphc.scan(lambda a, total: ifelse(a > 0, total + a, total), x, np.float64(0))
    calls = itertools.product([np.zeros(0), np.array([1.0, -2, 3]), np.array([-1.0, 2])], np.int8([0, 2]))
    check(interpreted([x, flag], [first, either, either.shape[0], in_loop]), path, *calls)
    assert "If" in operators(path)


@pytest.mark.parametrize(
    "line",
    [
        "x[i]",
        "x[[0], [i]]",
        "x[i:] // (i - 3)",
        "T.opt.Assert('low')(x, i < 3)",
        "T.extra_ops.to_one_hot(x[0] - i, 3)",
    ],
)
def test_what_fails_in_graphc_fails_in_the_engine(line, path):
    x, i = T.lmatrix("x"), T.lscalar("i")
    check(interpreted([x, i], eval(line)), path, [np.ones((3, 3), "int64"), np.array(1)])
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        engines.in_onnx_runtime(path)(np.ones((3 + ("//" in line), 3), "int64"), 3)
