"""Every derivative, and the derivative of every derivative, against finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphc
import graphc.tensor as T
from graphc.core.control.branches import IfElse
from graphc.core.control.loops import Scan
from graphc.core.interpreter import Interpreter
from graphc.core.ops import scalar
from graphc.core.ops.averaging import MeanOverRanks
from graphc.core.ops.composite import LogSoftmax, LogSumExp, Softmax
from graphc.core.ops.contraction import contract
from graphc.core.ops.elemwise import cast
from graphc.core.ops.gathering import Gather, Scatter, flat_nonzero
from graphc.core.ops.host import HostOp
from graphc.core.ops.joining import concatenate, stack
from graphc.core.ops.markers import Ensure, Identity, Require
from graphc.core.ops.random import RandomBits, Sample
from graphc.core.ops.reduction import ArgExtreme, ArgSort, Cumulative, Reduce, reduce
from graphc.core.ops.scalar import EXP, GT, LOG, LOG1P, SELECT, SIGMOID, SIN, SQRT
from graphc.core.ops.slicing import WHOLE, SetSlice, take_slice
from graphc.core.ops.views import Dim, as_size, broadcast, dimshuffle, iota, rebroadcast, reshape
from graphc.core.ops.windows import Placing, Sliding, overlap_add, pad, windows
from graphc.core.types import TensorType
from graphc.core.variable import Constant
from graphc.core.walk import toposort
from graphc.passes.pipeline import optimize, prepare
from graphc.sparse.elementwise import OnStored
from graphc.storage.format import OP_NAMES
from graphc.tensor import nlinalg, slinalg
from graphc.tensor.cofactors import Cofactors
from graphc.tensor.nnet import conv1d, conv2d, conv2d_transpose, conv3d
from graphc.tensor.signal.pool import pool_2d, pool_3d

STEP = 1e-5
ANYWHERE, POSITIVE, UNIT, ABOVE_ONE = (-2, 2), (0.3, 2), (-0.8, 0.8), (1.2, 3)

# The scalar rows that are tested as they are, under the range that their operands are drawn from.
ROWS_BY_DOMAIN = {
    ANYWHERE: """add sub mul neg abs sign maximum minimum exp exp2 expm1 sin cos arctan arctan2 sinh cosh tanh
        arcsinh erf erfc sigmoid softplus eq ne lt le gt ge isnan isinf floor ceil trunc rint round_away
        erfcx j0 j1 i0 i1 relu strong_mul masking_mul""",
    POSITIVE: "div strong_div floordiv mod pow sqrt rsqrt log log2 log10 log1p gamma gammaln psi tri_gamma",
    UNIT: "tan arcsin arccos arctanh erfinv",
    ABOVE_ONE: "arccosh",
    (0.2, 1.8): "erfcinv",
}
DOMAINS = {name: domain for domain, names in ROWS_BY_DOMAIN.items() for name in names.split()}
ROWS = np.array([2, 0, 2, -1])
BLOCK = ((True, False, False), None)
MIDDLE = (WHOLE, (True, False, True))


def of_signs(op):
    return lambda *xs: op(*(GT(x, 0) for x in xs)) * xs[0]


def with_zeros(x):
    """Still depends on x where it is zero."""
    first_value = sample(np.random.default_rng(0), (3, 4), ANYWHERE)
    return x - first_value * np.array([[0, 1, 0, 0], [1, 0, 1, 0], [0, 0, 0, 0]])


# A function, then its operands' shapes. An axis of length 1 is broadcastable.
CASES = {
    "select": (lambda c, x, y: SELECT(GT(c, 0), x, y), (3, 4), (3, 1), (1, 4)),
    "select, nested": (
        lambda x, s: SELECT(GT(x, 0), SELECT(GT(x, 1), SQRT(x - 1), EXP(s) * LOG(x)), s),
        (9,),
        (),
    ),
    "and": (of_signs(scalar.AND), (5,), (5,)),
    "or": (of_signs(scalar.OR), (5,), (5,)),
    "xor": (of_signs(scalar.XOR), (5,), (5,)),
    "invert": (of_signs(scalar.INVERT), (5,)),
    "mod, signed": (scalar.MOD, (7,), (7,)),
    "pow, negative base": (lambda x: scalar.POW(x, 3) + scalar.POW(x, 2) + scalar.POW(x, -1), (5,)),
    "cast": (lambda x: cast(x, "int32") * x, (5,)),
    "mean over one rank": (lambda x: MeanOverRanks()(SIN(x)), (3,)),
    "identity": (Identity("pass"), (3,)),
    "identity, loose clip": (Identity("clip", (-99.0, 99.0)), (3,)),
    "scaled gradient": (lambda x: graphc.gradient.grad_scale(x, 1), (3,)),
    "require": (lambda x: Require("shape", "", "")(x, Dim(0)(x)), (3,)),
    "ensure": (lambda x: Ensure("value", "", "")(x, x < 99), (3,)),
    "bessel": (lambda x: graphc.tensor.jv(1.5, x * x + 0.5), (3,)),
    "dim and iota": (lambda x: x * iota(Dim(0)(x)), (4,)),
    "dimshuffle": (lambda x: dimshuffle(x, [3, "x", 0, 2]), (2, 1, 3, 4)),
    "rebroadcast": (lambda x: rebroadcast(x, [False, False]), (1, 3)),
    "reshape": (lambda x: reshape(x, [2, -1, 1]), (3, 1, 4)),
    "broadcast": (lambda x: broadcast(x, [2, 3, 4]), (3, 1)),
    "slice": (lambda x: take_slice(x, [slice(None, None, -2), 1, slice(1, 9)]), (3, 2, 4)),
    "slice of one": (lambda x: take_slice(x, [slice(1), slice(0, 2)]), (1, 4)),
    "several slices": (lambda x: take_slice(x, [0]) * take_slice(x, [1]) + take_slice(x, [0]), (3, 2)),
    "set slice": (lambda x, v: SetSlice(BLOCK, False)(x, v, as_size(1), as_size(-1)), (3, 4), (2,)),
    "increment slice": (lambda x, v: SetSlice(MIDDLE, True)(x, v, as_size(1), as_size(2)), (3, 4), (3, 1)),
    "gather": (lambda x: Gather(0)(x, ROWS), (3, 2)),
    "gather, two indices": (lambda x: Gather(1)(x, ROWS[:, None], np.array([[0, 1]])), (2, 3, 2)),
    "scatter": (lambda x, v: Scatter(0, False)(x, v, ROWS), (3, 2), (4, 2)),
    "scatter, spread": (lambda x, v: Scatter(1, False)(x, v, ROWS), (2, 3), (2, 1)),
    "scatter, adding": (lambda x, v: Scatter(0, True)(x, v, ROWS), (3, 2), (4, 1)),
    "nonzero": (lambda x: Gather(0)(x, flat_nonzero(GT(x, 0))), (6,)),
    "concatenate": (lambda x, y: concatenate([x, y, x], 1), (2, 3), (2, 1)),
    "concatenate, mixed patterns": (lambda x: concatenate([x, rebroadcast(x, [False] * 2)], 1), (1, 3)),
    "stack": (lambda x, y: stack([x, y], 1), (3,), (3,)),
    **{kind: (Reduce(kind, (0, 2)), (2, 3, 2)) for kind in ("sum", "prod", "max", "min", "top")},
    "sum of one": (Reduce("sum", (0,)), (1, 3)),
    "prod of one": (Reduce("prod", (0,)), (1, 3)),
    "prod, kept one": (Reduce("prod", (1,)), (1, 3)),
    "prod with zeros": (lambda x: Reduce("prod", (1,))(with_zeros(x)), (3, 4)),
    "all": (lambda x: Reduce("all", (1,))(GT(x, -1)) * Reduce("sum", (1,))(x), (3, 2)),
    "cumsum": (Cumulative("sum", 1), (2, 4)),
    "cumprod": (Cumulative("prod", 0), (4, 2)),
    "cumprod of one": (Cumulative("prod", 0), (1, 2)),
    "cumprod with zeros": (lambda x: Cumulative("prod", 1)(with_zeros(x)), (3, 4)),
    "argmax": (lambda x: ArgExtreme("max", 0)(x) * x, (5,)),
    "argsort": (lambda x: Gather(0)(x, ArgSort(0)(x)), (5,)),
    "dot": (lambda a, b: contract(a, [0, 1], b, [1, 2], [0, 2]), (2, 3), (3, 4)),
    "dot, vectors": (lambda a, b: contract(a, [0], b, [0], []), (3,), (3,)),
    "dot, outer": (lambda a, b: contract(a, [0], b, [1], [1, 0]), (3,), (1,)),
    "dot, batched": (lambda a, b: contract(a, [0, 1, 2], b, [3, 0, 2], [0, 3, 1]), (2, 3, 2), (4, 2, 2)),
    "windows": (lambda x: windows(x, 1, [Sliding(2, 3, 2, 2)]), (2, 8)),
    "overlap add": (lambda x: overlap_add(x, 0, [Sliding(3, 2, 1, 1)], [5]), (3, 2, 2)),
    "pad": (lambda x: pad(x, 0, [Placing(1, 2, 6), Placing(0, 1, 3)]), (3, 1)),
    "conv1d": (lambda x, w: conv1d(x, w, None, None, [(3, 0)], 2, num_groups=2), (2, 4, 4), (2, 2, 2)),
    "conv2d": (
        lambda x, w: conv2d(x, w, None, None, "half", filter_dilation=(2, 1)),
        (1, 2, 3, 3),
        (2, 2, 2, 3),
    ),
    "conv3d": (
        lambda x, w: conv3d(x, w, None, None, "full", (1, 2, 3), False),
        (2, 1, 2, 2, 3),
        (1, 1, 2, 1, 2),
    ),
    "conv2d, transposed": (
        lambda y, w: conv2d_transpose(y, w, (1, 2, 5, 4), None, 0, 2),
        (1, 2, 2, 2),
        (2, 2, 2, 2),
    ),
    **{
        f"pool, {mode}": (lambda x, mode=mode: pool_2d(x, (3, 2), True, (2, 1), (1, 1), mode), (1, 2, 4, 3))
        for mode in ("max", "sum", "average_inc_pad", "average_exc_pad")
    },
    "pool, partial windows": (lambda x: pool_3d(x, (2, 2, 2)), (3, 2, 3)),
    "random": (lambda x: x * Sample()(RandomBits((False,))(np.uint64(7), Dim(0)(x)) / 2.0**32), (3,)),
    "cholesky": (lambda x: slinalg.cholesky(definite(x)), (2, 3, 3)),
    "solve": (lambda x, b: slinalg.solve(definite(x), b), (3, 3), (3, 2)),
    "inverse": (lambda x: nlinalg.matrix_inverse(definite(x)), (3, 3)),
    "det": (nlinalg.det, (2, 3, 3)),
    "slogdet": (lambda x: nlinalg.slogdet(x)[1], (3, 3)),
    "cofactors": (Cofactors(), (3, 3)),
    "searchsorted": (lambda x: x * T.searchsorted(np.array([-1.0, 0.0, 1.0]), x), (3,)),
    "softmax": (Softmax(), (2, 4)),
    "log softmax": (LogSoftmax(), (2, 4)),
    "log sum exp": (LogSumExp((0, 2)), (2, 3, 2)),
    "log of softmax": (lambda x: LOG(Gather(0)(dimshuffle(Softmax()(x), [1, 0]), ROWS)), (2, 3)),
    "log of sigmoid": (lambda x: LOG(take_slice(SIGMOID(x), [1])), (2, 3)),
    "log of 1 - sigmoid": (lambda x: LOG(1 - reshape(SIGMOID(x), [-1])), (2, 3)),
    "log of a written sigmoid": (lambda x: LOG(1 / (1 + EXP(x))) * LOG(1 - 1 / (EXP(-x) + 1)), (3,)),
    "log of 1 + exp": (lambda x: LOG(broadcast(1 + EXP(x), [2, 3])), (3,)),
    "log of sum of exp": (lambda x: LOG(reduce("sum", EXP(x), [1], keepdims=True)), (2, 3)),
    "log1p of exp": (lambda x: LOG1P(EXP(x)), (3,)),
    "log1p of -sigmoid": (lambda x: LOG1P(-SIGMOID(x)), (3,)),
}
for name in DOMAINS:
    row = scalar.BY_NAME[name]
    CASES[name] = (row, *[(2, 3), (1, 3)][: row.arity])


def definite(x):
    return x @ x.mT + np.eye(3)


def sample(rng, shape, domain):
    return np.asarray(rng.uniform(*domain, shape))


def prepared(name):
    function, *shapes = CASES[name]
    rng = np.random.default_rng(0)
    inputs = [TensorType("float64", [n == 1 for n in shape])() for shape in shapes]
    return inputs, [sample(rng, shape, DOMAINS.get(name, ANYWHERE)) for shape in shapes], function(*inputs)


def scalar_of(results, inputs, values):
    """A number that every element matters to, and not linearly, so that second derivatives are tested."""
    rng, total = np.random.default_rng(1), Constant(0.0)
    for result, value in zip(results, Interpreter(inputs, results)(values), strict=True):
        weights = Constant(rng.uniform(0.5, 1, value.shape), broadcastable=result.broadcastable)
        total = total + reduce("sum", SIN(result * weights / (1.0 + abs(value))), range(result.ndim))
    return total


def differences(cost, inputs, values):
    run = Interpreter(inputs, [cost])
    for value in values:
        slopes = np.empty(value.shape)
        for place in np.ndindex(value.shape):
            middle, ends = value[place], []
            for step in (STEP, -STEP):
                value[place] = middle + step
                ends.append(float(run(values)[0]))
            value[place], slopes[place] = middle, (ends[0] - ends[1]) / (2 * STEP)
        yield slopes


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("name", CASES)
def test_derivative_matches_finite_differences(name, order):
    inputs, values, result = prepared(name)
    results = [result]
    for _ in range(order):
        cost = scalar_of(results, inputs, values)
        results = graphc.grad(cost, inputs, disconnected_inputs="ignore")
    assert [g.type for g in results] == [x.type for x in inputs]
    wanted = list(differences(cost, inputs, values))
    for graph in (results, optimize(prepare(results))):
        for got, want in zip(Interpreter(inputs, graph)(values), wanted, strict=True):
            assert got.shape == want.shape and np.isfinite(got).all()
            assert_allclose(got, want, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("name", CASES)
def test_forward_mode_matches_finite_differences(name):
    inputs, values, result = prepared(name)
    rng = np.random.default_rng(2)
    steps = [sample(rng, value.shape, UNIT) for value in values]
    directions = [
        Constant(step, broadcastable=x.broadcastable) for x, step in zip(inputs, steps, strict=True)
    ]
    [got] = Interpreter(inputs, [graphc.gradient.Rop(result, inputs, directions, "ignore")])(values)
    high, low = (
        Interpreter(inputs, [result])([np.asarray(x + h * v) for x, v in zip(values, steps, strict=True)])[0]
        for h in (STEP, -STEP)
    )
    assert got.shape == high.shape
    assert_allclose(got, (high.astype(float) - low) / (2 * STEP), rtol=1e-6, atol=1e-7)


def test_every_scalar_row_and_primitive_has_a_case():
    used = {node.op for name in CASES for node in toposort([prepared(name)[2]])}
    assert set(scalar.BY_NAME.values()) - used == set()
    primitives = {
        kind for kind in OP_NAMES if not issubclass(kind, HostOp | IfElse | Scan | OnStored)
    }  # Tested apart.
    assert primitives - {type(op) for op in used} == set()
