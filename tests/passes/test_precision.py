"""`precision` rounds the operands of float32 products, alike on every back end."""

import numpy as np
import pytest
from backends import assert_same, cuda_gpus
from numpy.testing import assert_allclose, assert_array_equal

import graphc
import graphc.tensor as T
from graphc.codegen.gpu.packing import members_of
from graphc.codegen.ir.tasks import kernels_in
from graphc.errors import ShapeError
from graphc.runtime.plan import launches_in

REDUCED = ["tf32", "float16", "bfloat16"]


def rounded(x, precision):
    """For numbers that are neither very large nor very small, as float64."""
    fraction, exponent = np.frexp(x.astype("float64"))
    digits = 8 if precision == "bfloat16" else 11
    return np.ldexp(np.rint(np.ldexp(fraction, digits)), exponent - digits)


def draws(*shapes):
    rng = np.random.RandomState(0)
    return [(rng.uniform(0.1, 1, shape) * rng.choice([-1, 1], shape)).astype("float32") for shape in shapes]


def products(dtype):
    """Inputs and outputs. The gradients flow from inputs too, so every operand of a product is an input."""
    a, b, g = (T.matrix(dtype=dtype) for _ in range(3))
    images, filters, maps = (T.tensor4(dtype=dtype) for _ in range(3))
    product, convolution = T.dot(a, b), T.nnet.conv2d(images, filters, border_mode="half")
    rows, _ = graphc.scan(lambda row, total: total + T.dot(row, b), a, T.zeros_like(g[0]))
    outputs = [product, convolution, rows, graphc.ifelse.ifelse(a.shape[0] > 0, T.dot(g.T, a), b.T)]
    outputs += T.grad(None, [a, b, images, filters], known_grads={product: g, convolution: maps})
    return [a, b, g, images, filters, maps], outputs


SHAPES = [(9, 21), (21, 18), (9, 18), (2, 3, 6, 5), (4, 3, 3, 3), (2, 4, 6, 5)]


@pytest.mark.parametrize("precision", REDUCED)
def test_every_product_has_rounded_operands_and_a_float32_sum(backend, precision):
    values = draws(*SHAPES)
    exact = graphc.function(*products("float64"), mode="FAST_COMPILE")
    with graphc.config.change_flags(precision=precision):
        f = graphc.function(*products("float32"))
    expected = exact(*(rounded(x, precision) for x in values))
    for place, (got, want, unrounded) in enumerate(zip(f(*values), expected, exact(*values), strict=True)):
        if precision == "bfloat16" and place != 2:  # But for that in the loop, results are rounded too.
            assert_array_equal(got, rounded(got, precision))
            assert (abs(got - want) <= 3e-6 + 2**-8 * abs(want)).all()
            assert (got == rounded(want, precision)).mean() > 0.98
        else:
            assert_same(got, want.astype("float32"), 3e-6)
        assert abs(got - unrounded).max() > 1e-4


@pytest.mark.parametrize("precision", ["tf32", "bfloat16"])
def test_ties_go_to_even_and_special_values_survive(backend, precision):
    step = 2.0 ** -(7 if precision == "bfloat16" else 10)
    payload_in_last_bit = np.array(0x7F800001, "uint32").view("float32")
    given = [1 + step / 2, 1 + 1.5 * step, -1 - 0.51 * step, 2.0**-126 * step * 2.5, 3.4028e38, -np.inf, 0]
    wanted = [1, 1 + 2 * step, -1 - step, 2.0**-126 * step * 2, np.inf, -np.inf, 0, np.nan]
    graphc.config.precision = precision
    x, one = T.fmatrices(2)
    column = np.append(np.float32(given), payload_in_last_bit)[:, None]
    assert_array_equal(graphc.function([x, one], T.dot(x, one))(column, [[1]])[:, 0], np.float32(wanted))


def test_float16_neither_underflows_nor_overflows(backend):
    graphc.config.precision = "float16"
    x, w, scale = T.fmatrix(), T.fmatrix(), T.fscalar()
    f = graphc.function([x, w, scale], T.grad(scale * T.tanh(T.dot(x, w)).sum(), w))
    g = graphc.function([x, w], T.dot(x, w))
    a, b = draws((5, 7), (7, 6))
    for power in (-70, -30, 30, 100):
        assert_array_equal(f(a, b, np.float32(2.0**power)), f(a, b, 1) * np.float32(2.0**power))
    assert_array_equal(g(a * np.float32(2.0**120), b * np.float32(2.0**-80)), g(a, b) * np.float32(2.0**40))
    assert_array_equal(g(0 * a, b), np.zeros((5, 6)))
    spoilt = a * np.float32(2.0**40)
    spoilt[0, 0], spoilt[1, 0] = np.inf, np.nan
    result = g(spoilt, b)
    assert np.isinf(result[0]).all() and np.isnan(result[1]).all()
    assert_array_equal(result[2:], g(a, b)[2:] * np.float32(2.0**40))
    assert g(a[:0], b).shape == (0, 6)


def recurrent_gradients():
    xs, w, u = T.ftensor3(), T.fmatrix(), T.fmatrix()
    states, _ = graphc.scan(lambda x, h: T.tanh(T.dot(x, w) + T.dot(h, u)), xs, T.zeros_like(xs[0]))
    return [xs, w, u], T.grad(states.sum(), [w, u])


@pytest.mark.parametrize("precision", REDUCED)
def test_gradients_through_a_loop_follow_the_interpreter(backend, precision):
    values = [x / 2 for x in draws((4, 3, 5), (5, 5), (5, 5))]
    graphc.config.precision = precision
    expected = graphc.function(*recurrent_gradients(), mode="FAST_COMPILE")(*values)
    assert_allclose(graphc.function(*recurrent_gradients())(*values), expected, atol=1e-5)


def kernels(graph, values):
    program, _ = graphc.function(*graph).program.stages[0].program_for(values)
    return list(kernels_in(program.tasks))


@pytest.mark.parametrize("precision", ["float32", *REDUCED])
def test_product_kernels_name_their_precision(precision):
    graphc.config.precision = precision
    found = kernels(products("float32"), draws(*SHAPES))
    found += kernels(recurrent_gradients(), draws((4, 3, 5), (5, 5), (5, 5)))
    x = T.fmatrix()
    other = T.exp(x)  # Its kernel joins the product's.
    found += kernels(([x], [other, T.dot(x, x) + other]), draws((4, 4)))
    assert {kernel.precision for kernel in found if kernel.dot} == {precision}
    assert {load.dtype for kernel in found if kernel.dot for load in kernel.dot.args} == {"float32"}


def test_rounding_is_fused_into_its_producer_and_shared_with_the_gradients():
    x, w, v = T.fmatrices(3)
    graph = [x, w, v], T.grad(T.tanh(T.dot(T.tanh(T.dot(x, w)), v)).sum(), [x, w, v])
    values = draws((4, 5), (5, 6), (6, 7))
    plain = kernels(graph, values)
    graphc.config.precision = "bfloat16"
    assert len(kernels(graph, values)) == len(plain) + 3  # One for each input.


def test_float64_is_untouched():
    def kernel_names():
        x = T.dmatrix()
        f = graphc.function([x], T.dot(x, x))
        f(np.eye(3))
        return [launch.source.name for launch in launches_in(f.program.stages[0].plans[0].steps)]

    plain = kernel_names()
    graphc.config.precision = "float16"
    assert kernel_names() == plain


def test_eval_follows_the_setting():
    x = T.fvector()
    square, value = T.dot(x, x), np.float32([1 + 2**-9])
    assert square.eval({x: value}) > 1
    graphc.config.precision = "bfloat16"
    assert square.eval({x: value}) == 1


@pytest.mark.parametrize("precision", REDUCED)
def test_a_shape_error_still_names_the_operands_and_the_line(precision):
    graphc.config.precision = precision
    x, w = T.fmatrices("x", "w")
    with pytest.raises(ShapeError, match=r"(?s)T\.dot\(x, w\).*x is \(2, 3\), w is \(4, 3\)"):
        graphc.function([x, w], T.dot(x, w))(*draws((2, 3), (4, 3)))


@pytest.mark.parametrize("backend", cuda_gpus(), indirect=True)
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_a_gpu_keeps_rounded_operands_in_two_bytes(backend, precision):
    graphc.config.precision = precision
    f = graphc.function(*products("float32"))
    f(*draws(*SHAPES))
    launched = [launch.kernel for launch in launches_in(f.program.stages[0].plans[0].steps)]
    dots = [member.dot for kernel in kernels_in(launched) for member in members_of(kernel) if member.dot]
    assert len(dots) > 5 and {load.dtype for dot in dots for load in dot.args} == {precision}
