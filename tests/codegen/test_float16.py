"""float16 tensors: their types, their conversions, and arithmetic that rounds once for each operation."""

import pickle

import numpy as np
import pytest
from backends import assert_same
from needs import require_programs
from numpy.testing import assert_allclose, assert_array_equal
from test_cpu_targets import TARGETS

import graphc
import graphc.tensor as T
from graphc.codegen.ir.tasks import kernels_in
from graphc.compile import functions
from graphc.core.types import DTYPES
from graphc.random import MRG_RandomStreams
from graphc.runtime import system
from graphc.runtime.cache import Cache
from graphc.runtime.cpu.device import CpuDevice
from graphc.runtime.toolchain import find_compiler
from graphc.tensor.nnet.neighbours import images2neibs
from graphc.tensor.signal.pool import pool_2d

ULP = 2.0**-10
EVERY_HALF = np.arange(1 << 16, dtype="uint16").view("float16")


def halves(*shapes):
    rng = np.random.RandomState(0)
    return [rng.randn(*shape).astype("float16") for shape in shapes]


def assert_as_interpreted(inputs, outputs, values, tolerance):
    expected = graphc.function(inputs, outputs, mode="FAST_COMPILE")(*values)
    results = graphc.function(inputs, outputs)(*values)
    for number, (got, want) in enumerate(zip(results, expected, strict=True)):
        assert_same(got, want, tolerance, f"output {number}")


@pytest.mark.parametrize(
    ("floatX", "dtype", "expressions"),
    [
        ("float32", "float16", "h * 2; h * b; h / h; h ** 2; T.exp(h); T.inv(h); T.dot(h, h); h.cumsum()"),
        ("float32", "float16", "h.sum(); h.mean(); h.var(); h.std(); T.grad(h.sum(), h)"),
        ("float32", "float32", "h * 0.5; h * 1000; h * f; T.arctan2(h, b); T.grad(h.mean(), h)"),
        ("float32", "float64", "h * 100000; h * h.shape[0]"),
        ("float16", "float16", "h * 0.1; h + 1e-8; b * 0.5; b / b; T.vector(); T.nnet.relu(h); T.zeros(2)"),
        ("float16", "float32", "f * 0.1; T.exp(b)"),
    ],
)
def test_dtypes_are_theanos(floatX, dtype, expressions):
    graphc.config.floatX = floatX
    names = {"T": T, "h": T.vector(dtype="float16"), "b": T.bvector(), "f": T.fvector()}
    found = {text: eval(text, names).dtype for text in expressions.split("; ")}
    assert found == dict.fromkeys(found, dtype)


def test_a_python_float_keeps_its_digits_beside_a_wider_operand():
    graphc.config.floatX = "float16"
    one = T.constant(np.float32(1))
    assert [(one * x).eval() for x in (0.1, 1e-10, 1e10)] == [np.float32(x) for x in (0.1, 1e-10, 1e10)]


def check_conversions():
    """Every float16 is widened. Each, each tie between two, and the ties' neighbours are narrowed."""
    h, s, d = T.vector(dtype="float16"), T.fvector(), T.dvector()
    f = graphc.function([h, s, d], [h.astype("float32"), s.astype("float16"), d.astype("float16")])
    finite = np.append(EVERY_HALF[:0x7C00].astype("float64"), 65536)
    ties, wide = (finite[1:] + finite[:-1]) / 2, []
    for dtype in ("float32", "float64"):
        near = [np.nextafter(ties.astype(dtype), np.array(end, dtype)) for end in (0, np.inf)]
        sizes = np.concatenate([finite, ties, *near, [1e-40, 1e30, np.inf, np.nan]]).astype(dtype)
        wide.append(np.append(sizes, -sizes)[:-1])  # An odd number, to leave a partial vector.
    with np.errstate(all="ignore"):
        expected = [EVERY_HALF.astype("float32"), *(x.astype("float16") for x in wide)]
    for got, want in zip(f(EVERY_HALF, *wide), expected, strict=True):
        assert_same(got, want)
        assert_array_equal(np.signbit(got), np.signbit(want))


def test_conversions_are_exact(backend):
    check_conversions()


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("name", [name for name, target in TARGETS.items() if system.can_run(target)])
def test_conversions_are_exact_at_each_vector_width(name, compiler, monkeypatch):
    require_programs(compiler)
    device = CpuDevice(find_compiler(compiler), Cache(graphc.config.base_compiledir), TARGETS[name])
    monkeypatch.setattr(functions, "open_device", lambda _: device)
    check_conversions()


def test_casts_with_integers_and_booleans(backend):
    h, i = T.vector(dtype="float16"), T.lvector()
    whole = [dtype for dtype in DTYPES if not dtype.startswith("float")]
    outputs = [T.stack([x.astype(dtype).astype(to) for dtype in whole]) for x, to in [(h, "d"), (i, "e")]]
    numbers = [0, 1, -1, 127, 255, 2049, 2051, -32768, 65519, 65520, 2**31 - 1, -(2**63)]
    assert_as_interpreted([h, i], outputs, [EVERY_HALF[::64], numbers], 0)


def test_each_operation_rounds_whatever_is_fused(backend):
    x, y = (T.vector(dtype="float16") for _ in range(2))
    a, b = halves([1000], [1000])
    formulas = [lambda x, y: (x * y + x) / y - x, lambda x, y: x * 100 * 100 * 100 / 100]
    results = graphc.function([x, y], [formula(x, y) for formula in formulas])(a, b)
    with np.errstate(over="ignore"):
        for got, formula in zip(results, formulas, strict=True):
            assert_same(got, formula(a, b))


def test_sums_do_not_accumulate_in_float16(backend):
    x, places = T.matrix(dtype="float16"), T.lvector()
    bins = T.inc_subtensor(T.zeros(2, "float16")[places], x[:4000, 0])
    outputs = [x[:4000].sum(0), x[:4000, 0].cumsum()[-1], T.dot(x[:4000].T, x[:4000]), bins[0]]
    *totals, mean, variance = graphc.function([x, places], [*outputs, x.mean(), (2 * x.cumsum(1)).var()])(
        np.ones((40000, 2), "float16"), np.zeros(4000, "int64")
    )
    for total in totals:
        assert_same(total, np.full(total.shape, 4000, "float16"))
    assert (mean, variance) == (1, 1)


def test_overlapping_patches_are_summed_in_float32(backend):
    images, g = T.tensor4(dtype="float16"), T.matrix(dtype="float16")
    back = T.grad(None, images, known_grads={images2neibs(images, (1, 3), (1, 1)): g})
    flowing = np.ones((3, 3), "float16")
    flowing[1, 1] = 2048  # In float16, adding one to it changes nothing.
    result = graphc.function([images, g], back)(np.zeros((1, 1, 1, 5), "float16"), flowing)
    assert_same(result[0, 0, 0], np.float16([1, 2, 2050, 2, 1]))


def test_moves_and_orderings_are_exact(backend):
    x, i = T.matrix(dtype="float16"), T.lvector()
    outputs = [x.T.flatten(), x[::-2, 1:], x[i], T.concatenate([x, -x], 1), T.alloc(x[0, 0], 3), x[:0].sum(0)]
    outputs += [T.set_subtensor(x[i], np.float16(np.inf)), T.set_subtensor(x[T.arange(6), i], 2)]
    outputs += [T.inc_subtensor(x[1:], x[:-1]), x[x > 0], x.max(0), x.argmin(1), T.sort(x), T.isnan(x)]
    outputs += [T.switch(x > 0, x, 0), graphc.ifelse.ifelse(x[0, 0], x * np.ones(19, "float16"), -x)]
    [values] = halves((6, 19))
    values[2, 3] = np.nan
    assert_as_interpreted([x, i], outputs, [values, [0, 5, 2, 2, -1, 1]], 0)


def test_layers_and_their_gradients(backend):
    graphc.config.floatX = "float16"
    images, filters, w = T.tensor4(), T.tensor4(), T.matrix()
    maps = T.nnet.conv2d(images, filters, border_mode="half")
    pooled = pool_2d(maps, (3, 3), True, (2, 2)) + pool_2d(maps, (3, 3), True, (2, 2), mode="average_exc_pad")
    states, _ = graphc.scan(lambda x, h: T.tanh(x + T.dot(h, w)), pooled.flatten(2), T.zeros(12))
    loss = -T.log(T.nnet.softmax(states)[:, 0]).sum()
    outputs = [maps, pooled, states, loss, *T.grad(loss, [images, filters, w])]
    assert {x.dtype for x in outputs} == {"float16"}
    values = [x / 4 for x in halves((3, 2, 5, 5), (3, 2, 3, 3), (12, 12))]
    assert_as_interpreted([images, filters, w], outputs, values, 2 * ULP)


def test_a_pickled_model_trains(backend):
    graphc.config.floatX = "float16"
    data, truth = halves((32, 4), [4])
    w, x, rate = graphc.shared(np.zeros(4, "float16")), T.matrix(), T.scalar()
    loss = T.sqr(T.dot(x, w) - T.dot(x, truth)).mean()
    step = graphc.function([x, rate], loss, updates={w: T.cast(w - rate * T.grad(loss, w), "float16")})
    w, step = pickle.loads(pickle.dumps((w, step)))
    for _ in range(30):
        step(data, 0.3)
    assert_same(w.get_value(), truth, 2 * ULP)


def test_random_draws(backend):
    graphc.config.floatX = "float16"
    rng, size = MRG_RandomStreams(1), [20000]
    draws = [rng.uniform(size), rng.normal(size), rng.binomial(size, p=0.3, dtype="float16")]
    uniform, normal, kept = results = graphc.function([], draws)()
    assert {x.dtype.name for x in results} == {"float16"}
    assert uniform.min() > 0 and uniform.max() < 1
    assert_allclose([x.mean(dtype="d") for x in results], [0.5, 0, 0.3], atol=0.02)
    assert_allclose(normal.std(dtype="d"), 1, atol=0.02)
    assert set(kept) == {0, 1}


def test_a_value_between_kernels_takes_two_bytes():
    x = T.matrix(dtype="float16")
    y = T.exp(x)
    f = graphc.function([x], [y.sum(0), y.sum(1), y.max(0)])
    program, _ = f.program.stages[0].program_for(halves((8, 9)))
    buffers = [buffer for kernel in kernels_in(program.tasks) for buffer in kernel.writes]
    assert {buffer.dtype for buffer in buffers} == {"float16"}
    assert 72 in [buffer.size for buffer in buffers]
