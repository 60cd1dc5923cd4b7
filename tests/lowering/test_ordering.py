"""Sorting and searching give NumPy's places, and do no more than is read."""

import backends
import numpy as np
import pytest
from costs import blank, cost_of
from numpy.testing import assert_array_equal

import graphc
import graphc.tensor as T
from graphc.codegen.ir.tasks import kernels_in
from graphc.random import MRG_RandomStreams, RandomStreams
from graphc.tensor.extra_ops import searchsorted

compiled = pytest.mark.parametrize("backend", backends.compiled(), indirect=True)
DTYPES = ["float16", "float32", "float64", "bool", "int8", "uint16", "int32", "uint32", "int64", "uint64"]


def awkward(dtype, *shape):
    """Ties, the ends of the range, and values that differ only in their last bits."""
    rng = np.random.default_rng(shape)
    if dtype == "bool":
        return rng.random(shape) < 0.5
    bits = f"uint{8 * np.dtype(dtype).itemsize}"
    values = rng.integers(0, np.iinfo(bits).max, shape, bits, endpoint=True)
    near = values[..., :1] ^ rng.integers(0, 200, shape).astype(bits)
    values = np.where(rng.random(shape) < 0.4, near, values).view(dtype)
    if np.dtype(dtype).kind == "f":
        ends = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan], dtype)
    else:
        ends = np.array([0, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    return np.where(rng.random(shape) < 6 / max(shape[-1], 30), rng.choice(ends, shape), values)


def test_the_radix_sort_is_stable_at_every_length():
    inputs = [T.matrix(dtype=dtype) for dtype in DTYPES]
    f = graphc.function(inputs, [T.argsort(x) for x in inputs])
    for length in (0, 1, 2, 24, 25, 300, 2047, 2048, 20_000):
        values = [awkward(dtype, 3, length) for dtype in DTYPES]
        for got, value in zip(f(*values), values, strict=True):
            assert_array_equal(got, np.argsort(value, kind="stable"), f"{length} of {value.dtype}")


@compiled
@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_an_end_of_a_sort_is_that_of_the_whole(backend, dtype):
    x, k = T.matrix(dtype=dtype), T.lscalar()
    f = graphc.function([x, k], [T.argtopk(x, k), T.argsort(x.T, 0)[::-1][1:3, 1]])
    for length, count in [(200, 3), (263, -4), (5001, 1)][: 3 if backend == "cpu" else 2]:
        value = awkward(dtype, 2, length)
        value[0, -1] = value[0].max()
        order, (top, second) = np.argsort(value, kind="stable"), f(value, count)
        assert_array_equal(top, order[:, ::-1][:, :count] if count > 0 else order[:, :-count])
        assert_array_equal(second, order[1, ::-1][1:3])


ENDS = {
    "topk": lambda x: T.topk(x, 5),
    "the smallest": lambda x: T.argtopk(x, -5),
    "a slice of argsort": lambda x: T.argsort(-x)[:, :5],
    "a slice of sort": lambda x: T.sort(x)[:, -5:],
    "one rank": lambda x: T.sort(x[0])[2],
    "choice": lambda x: MRG_RandomStreams().choice(5, p=x, replace=False),
}


@pytest.mark.parametrize("name", ENDS)
def test_only_the_end_that_is_read_is_sorted(name):
    x = T.dmatrix()
    [stage] = graphc.function([x], ENDS[name](x)).program.stages
    program, _ = stage.program_for([blank(4, 100_000), *stage.cells])
    sorts = [kernel for kernel in kernels_in(program.tasks) if any(f.op == "argsort" for f in kernel.folds)]
    assert sorts and max(kernel.shape[-1] for kernel in sorts) < 3000


@pytest.mark.parametrize("dtype", ["float16", "float64", "uint64"])
def test_binary_search_finds_numpys_places(backend, dtype):
    x, v = T.vector(dtype=dtype), T.matrix(dtype=dtype)
    f = graphc.function([x, v], [searchsorted(x, v, side) for side in ("left", "right")])
    for length in (7, 256, 300, 0):
        known = np.sort(awkward(dtype, length))
        wanted = np.concatenate([known[:: length // 7 + 1], awkward(dtype, 40), known[-3:]])[-42:].reshape(
            2, -1
        )
        assert_array_equal(
            f(known, wanted), [np.searchsorted(known, wanted, side) for side in ("left", "right")]
        )


@pytest.mark.parametrize("dtype", ["float32", "bool"])
def test_membership_by_search(backend, dtype):
    x, known = T.matrix(dtype=dtype), T.vector(dtype=dtype)
    f, value = graphc.function([x, known], T.isin(x, known)), awkward(dtype, 5, 20)
    for among in (value[:2].ravel(), value[0, :0]):
        assert_array_equal(f(value, among), (value[..., None] == among).any(-1))


def test_a_search_can_be_mapped(backend):
    x, v = T.dmatrix(), T.dvector()
    rows, wanted = np.sort(awkward("float64", 3, 9)), np.array([-1, 0, 1e9])
    got = graphc.function([x, v], graphc.vmap(lambda row: searchsorted(row, v))(x))(rows, wanted)
    assert_array_equal(got, [np.searchsorted(row, wanted) for row in rows])


@compiled
def test_searches_and_draws_do_not_grow_with_what_they_choose_among(backend):
    x, n, rng = T.dvector(), T.lscalar(), RandomStreams(1)
    for result, most in [
        (searchsorted(x, x[:100]), 1000),
        (T.isin(x, x[:1000]), 10 * 10**6),
        (rng.choice((1000,), x.shape[0], p=x), 10 * 10**6),
        (rng.multinomial((), 1000, x), 10 * 10**6),
        (rng.binomial((100,), n, 0.3), 10**5),
        (rng.binomial((100,), 10**9, 0.3), 10**5),
    ]:
        f = graphc.function([x, n], result, on_unused_input="ignore")
        assert cost_of(f, blank(10**6), 10**9).points < most
