"""Each GPU schedule, at sizes that reach its vectors, tiles, edges and splits, against NumPy."""

import dataclasses
import functools
import random

import backends
import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.codegen.gpu import packing, scheduler
from graphc.codegen.plan.planning import build_plan
from graphc.compile.devices import configured_device
from graphc.runtime.plan import launches_in
from graphc.runtime.target import GpuTarget
from graphc.tensor.signal.pool import pool_2d

pytestmark = pytest.mark.parametrize("backend", backends.gpus(), indirect=True)


@pytest.fixture(params=["own limits", "small limits"])
def limits(request, backend, monkeypatch):
    """The second is a card with no shuffles, small blocks and little shared memory, and a grid of three.

    It has a GPU's schedules even where the device is a CPU.
    """
    if request.param == "small limits":
        driver = configured_device().driver
        small = {"warp_size": 1, "max_threads": 100, "max_blocks": 3, "shared_bytes": 4096}
        target = dataclasses.replace(driver.card.target, **small, vector_bytes=0)
        if driver.card.target.vector_bytes:  # PoCL 3.1 miscompiles barriers in the branches of a pack.
            monkeypatch.setattr(packing, "_MOST_MEMBERS", 1)
        monkeypatch.setattr(driver, "card", driver.card._replace(target=target))


def normal(*shape, dtype="float32"):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def integers(high, *shape):
    return np.random.default_rng(shape).integers(0, high, shape)


def compiled(build, values, mode=None):
    inputs = [T.TensorType(str(value.dtype), (False,) * value.ndim)() for value in values]
    return graphc.function(inputs, build(*inputs), mode=mode)


def agree(build, *calls, tolerance=1e-5):
    """The first call's plan has fixed sizes, and later ones have symbols."""
    function, reference = compiled(build, calls[0]), compiled(build, calls[0], "FAST_COMPILE")
    for values in calls:
        for k, (got, want) in enumerate(zip(function(*values), reference(*values), strict=True)):
            backends.assert_same(got, want, tolerance, f"result {k} for {[v.shape for v in values]}")
    return function


def texts(function):
    return [launch.source.text for launch in launches_in(function.program.stages[-1].plans[0].steps)]


def test_maps_with_tails_offsets_and_narrow_types(limits):
    def build(x, m, row, n):
        return [x * 2, x[1:] + x[:-1], x[n:] + 1, x > 0, x.astype("float64"), m + row, m.T * 3, m[:, 1:] - 1]

    sizes = [(20003, 300, 64, 4), (20002, 301, 62, 3), (40001, 601, 61, 1), (0, 0, 5, 0)]
    agree(build, *[(normal(n), normal(r, c), normal(c), np.array(k)) for n, r, c, k in sizes], tolerance=0)


def test_a_large_aligned_map_moves_vectors(backend):
    [text] = texts(agree(lambda x: [x * x], [normal(1 << 19)], tolerance=0))
    assert "const float4 *" in text


def test_folds_along_rows_and_columns(limits):
    def build(x):
        return [x.sum(0), x.sum(1), x.sum(), x.T.sum(0), x.max(0), x.argmax(1), (x > -3).all(1)]

    shapes = [(37, 300), (3, 2), (70, 9), (2, 40000), (20000, 3), (300, 130)]
    agree(build, *[[normal(*shape)] for shape in shapes], tolerance=2e-5)


def test_a_chain_over_rows_is_one_kernel(limits):
    def build(x):
        centred = x - x.mean(1, keepdims=True)
        return [T.nnet.softmax(centred / T.sqrt((centred * centred).mean(1, keepdims=True)))]

    assert len(texts(agree(build, [normal(9, 1000)], [normal(33, 10)], [normal(0, 7)]))) == 1


def normalised(x, axis):
    centred = x - x.mean(axis, keepdims=True)
    return [centred / T.sqrt(T.sqr(centred).sum(axis, keepdims=True)), T.logsumexp(x, axis=axis)]


@pytest.mark.parametrize("shape", [(9, 4096), (17, 2052), (11, 3001), (1, 40000), (2, 33001)])
def test_long_rows_have_a_block_each_or_a_kernel_for_each_pass(limits, shape):
    build, x = functools.partial(normalised, axis=1), normal(*shape)
    fixed, changing = agree(build, [x]), agree(build, [normal(9, 7)], [normal(8, 2500)], [x])
    for got, want in zip(fixed(x), changing(x), strict=True):
        backends.assert_same(got, want)


@pytest.mark.parametrize("length", [3000, 21006])
def test_a_chain_that_only_a_fixed_plan_fuses_rounds_alike(backend, length):
    def build(x):
        raised = T.exp(x - x.max())
        return [raised / raised.sum()]

    x = normal(length)
    backends.assert_same(*agree(build, [normal(7)], [normal(8)])(x), *compiled(build, [x])(x))


def test_a_few_long_chains_fill_the_card(backend):
    target = GpuTarget(90, 132, 32, 1024, 2**31 - 1, 48 << 10)
    for shape, axis in [((1, 1 << 20), 1), ((2, 1 << 16, 16), 1), ((1, 64, 128, 128), (1, 2, 3))]:
        x = normal(*shape)
        stage = compiled(functools.partial(normalised, axis=axis), [x]).program.stages[0]
        steps = build_plan(stage.program_for([x], None, target)[0], target).steps
        assert all(
            step.schedule.blocks >= 64 for step in steps if any(b.nbytes == x.nbytes for b in step.buffers)
        )
    agree(functools.partial(normalised, axis=1), [normal(2, 3000, 6)], [normal(1, 2000, 5)])


def test_a_row_is_normalised_in_place_beside_its_old_total(backend):
    values = normal(1, 40000), np.float32([3])
    x, total = map(graphc.shared, values)
    new = T.sqr(x).sum(1)
    graphc.function([], updates=[(x, x * (total / new)[:, None]), (total, new)])()
    backends.assert_same(x.get_value(), values[0] * 3 / np.square(values[0]).sum(), 1e-6)
    backends.assert_same(total.get_value(), np.square(values[0]).sum(1), 1e-5)


def test_float32_sums_stay_accurate_and_keep_infinities(backend):
    x = np.full((4, 300_000), 0.1, "float32")
    x[1, 5], x[2, 5:7], x[3, 9] = np.inf, (np.inf, -np.inf), np.nan
    want = np.float32([30000, np.inf, np.nan, np.nan])
    backends.assert_same(compiled(lambda x: x.sum(1), [x])(x), want, 2e-7)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_products_in_every_layout(limits, dtype):
    def build(a, b, at, bt, bias):
        return [T.tanh(a.dot(b) / 8 + bias), at.T.dot(b), a.dot(bt.T), at.T.dot(bt.T).T + 1]

    def operands(m, k, n):
        return [normal(*shape, dtype=dtype) for shape in [(m, k), (k, n), (k, m), (n, k), (n,)]]

    calls = [(252, 20, 256), (5, 1100, 10), (33, 17, 67), (4, 0, 3)]
    agree(build, *(operands(*sizes) for sizes in calls), tolerance=1e-4 if dtype == "float32" else 1e-12)


@pytest.mark.parametrize("sizes", [(70, 40, 132), (36, 100, 52), (21, 300, 10), (9, 1500, 12)])
def test_no_result_depends_on_the_tile(limits, monkeypatch, sizes):
    def build(a, b, at):
        return [T.maximum(a.dot(b), -3), at.T.dot(b).T]

    (m, k, n), fitting, rng = sizes, scheduler.tiles_for, random.Random(sum(sizes))
    values = [normal(m, k), normal(k, n), normal(k, m)]
    expected = agree(build, values, tolerance=1e-4)(*values)
    monkeypatch.setattr(scheduler, "tiles_for", lambda *given: [rng.choice(fitting(*given))])
    for _ in range(2):
        for got, want in zip(compiled(build, values)(*values), expected, strict=True):
            backends.assert_same(got, want)


def test_products_over_several_axes(limits):
    def build(a, b, c, d):
        return [T.tensordot(a, b, [[1, 3], [2, 0]]), T.batched_dot(c, d), T.batched_dot(c[:, ::-2], d[::-1])]

    shapes = [(3, 70, 6, 8), (8, 5, 70, 4), (3, 20, 12), (3, 12, 40)]
    agree(build, [normal(*shape) for shape in shapes], tolerance=1e-4)


def test_running_totals(limits):
    def build(x):
        return [x.cumsum(0), x.cumsum(1), (x > 0).cumsum(1), (1 + x / 1000).cumprod(1)]

    agree(build, *[[normal(*shape)] for shape in [(2, 20001), (50, 7), (17000, 2), (3, 0)]])


def test_sorting_is_stable_with_nan_last(limits):
    def values(*shape):
        x = np.round(normal(*shape) * 20)
        return [np.where(x == 3, np.nan, x)]

    def build(x):
        return [x.argsort(1), (-x).argsort(0)]

    agree(build, values(2, 1500), values(30, 5), values(3, 64), values(3, 257), values(2, 5000), values(2, 0))


def test_colliding_stores_are_made_in_order(limits):
    def build(x, i, j, rows, items):
        changed = [(x[i], rows), (x[i, j], items), (x.T[:, i], rows.T)]
        return [change(*pair) for pair in changed for change in (T.set_subtensor, T.inc_subtensor)]

    def call(n, width):
        return normal(50, width), integers(100, n) - 50, integers(width, n), normal(n, width), normal(n)

    agree(build, call(1500, 3), call(9, 2000), call(200, 5), call(0, 4), tolerance=0)


def test_rows_with_indices_of_their_own_are_sorted_as_one(backend):
    def build(x, i, y):
        picked = x[T.arange(x.shape[0])[:, None], i]
        return [T.set_subtensor(picked, y), T.inc_subtensor(picked, y)]

    calls = [
        (normal(n, 30, 2), integers(30, n, length), normal(n, length, 2)) for n, length in [(3, 500), (4, 77)]
    ]
    assert any("rank" in text for text in texts(agree(build, *calls, tolerance=0)))


@pytest.mark.parametrize(
    "window, stride, pad", [((3, 3), (2, 2), 1), ((3, 2), (1, 3), 0), ((5, 5), (3, 1), 2)]
)
def test_overlapping_windows_gather_their_gradient(backend, window, stride, pad):
    def build(x):
        pooled = (pool_2d(x, window, True, stride, (pad, pad), mode) for mode in ("max", "average_exc_pad"))
        return [T.grad(T.sqr(y).sum(), x) for y in pooled]

    function = agree(build, [normal(2, 3, 12, 13)], [normal(1, 2, 9, 16)], [normal(2, 2, 5, 5)])
    assert not any("rank" in text for text in texts(function))


def test_an_image_smaller_than_its_window_has_no_gradient(backend):
    def build(x):
        return [T.grad(T.sqr(pool_2d(x, (3, 3), True, (2, 2))).sum(), x)]

    agree(build, [normal(2, 2, 7, 8)], [normal(2, 2, 9, 6)], [normal(2, 2, 2, 8)])


def test_nonzero_of_many_elements(backend):
    agree(lambda x: [x[x > 1]], [normal(40000)], tolerance=0)


@pytest.mark.parametrize("shape", [(3, 100), (300, 200)])
def test_the_first_bad_index_of_the_first_check_is_reported(limits, shape):
    x, good = normal(10), integers(10, *shape)
    function = agree(lambda x, i, j: [x[j[:, ::2]] + x[i[:, ::2]]], [x, good, good])
    bad = good.copy()
    bad[1, 70], bad[1, 72], bad[2, 0] = 77, 88, 99
    for i, j in [(bad, good), (good, bad)]:
        with pytest.raises(IndexError, match=r"\b77\b"):
            function(x, i, j)
    with pytest.raises(IndexError, match=r"\b77\b"):  # The outer lookup fails too, on 55.
        compiled(lambda x, i, j: x[i[j]], [x, good[0], bad])(x, np.full(10, 55), bad)


def test_updates_in_place(limits):
    values = [normal(40, 300), normal(40), normal(300, 64)]
    m, v, w = map(graphc.shared, values)
    x = T.fmatrix()
    updates = [(m, m.cumsum(1)), (v, (x * v[:, None]).sum(1) + v), (w, w - x.T.dot(x[:, :64]))]
    function, given = graphc.function([x], updates=updates), normal(40, 300)
    function(given)
    assert len(function.program.stages[0].plans[0].overwrites) == 3
    backends.assert_same(m.get_value(), values[0].cumsum(1), 1e-4)
    backends.assert_same(v.get_value(), (given.sum(1) + 1) * values[1], 1e-4)
    backends.assert_same(w.get_value(), values[2] - given.T @ given[:, :64], 1e-4)


@pytest.mark.parametrize("shape", [(5, 9000), (9000, 5), (40, 100)])
def test_fixed_and_general_plans_give_the_same_bits(backend, shape):
    def build(x):
        return [x.sum(), x.sum(0), x.sum(1), x.cumsum(1), T.nnet.softmax(x), x[:9].dot(x[:7].T)]

    x = normal(*shape)
    general = compiled(build, [x])
    general(normal(11, 12)), general(normal(13, 14))
    for got, want in zip(general(x), compiled(build, [x])(x), strict=True):
        assert got.tobytes() == want.tobytes()


def test_indices_are_narrow_only_where_that_is_safe(backend):
    stage = compiled(lambda x: x.T + 1, [normal(2, 2)]).program.stages[0]
    target = GpuTarget(90, 132, 32, 1024, 2**31 - 1, 48 << 10)
    for rows, index_type in [(1000, "int32_t"), (70000, "int64_t")]:
        program, _ = stage.program_for([np.broadcast_to(np.float32(0), (rows, rows))])
        [launch] = build_plan(program, target).steps
        assert f"{index_type} block" in launch.source.text


def test_reductions_move_vectors_and_give_the_bits_of_scalar_ones(limits):
    def build(x, wide):
        centred = x - x.mean(axis=1, keepdims=True)
        return [
            T.nnet.softmax(x),
            centred / x.std(axis=1, keepdims=True),
            T.sqr(x).sum(axis=0),
            wide.sum(axis=1),
        ]

    values = [normal(71, 256), normal(3, 8192)]
    fixed = agree(build, values)
    changing = agree(build, [normal(9, 7), normal(2, 5)], [normal(8, 6), normal(4, 6)], values)
    for got, want in zip(fixed(*values), changing(*values), strict=True):
        backends.assert_same(got, want)
    if not configured_device().target.vector_bytes and configured_device().target.multiprocessors <= 4:
        assert "".join(texts(fixed)).count("const float4 *") >= 4


def test_transposes_pass_through_tiles(limits):
    def build(m, other, filters):
        turned = filters.dimshuffle(0, 2, 1)
        return [
            m.T * 2 + other,
            turned + 1,
            (turned * 3).astype("float64").dimshuffle(0, 2, 1),
            T.exp(m).T,
            T.exp(m),
        ]

    sizes = [(131, 150, 67), (140, 129, 70)]
    function = agree(build, *[(normal(r, c), normal(c, r), normal(30, n, 9)) for r, c, n in sizes])
    assert configured_device().target.vector_bytes or any("turned" in text for text in texts(function))


def test_a_scatter_into_few_bins_is_segmented(limits):
    def build(bins, places, values):
        return [T.inc_subtensor(bins[places], values)]

    places = np.minimum(integers(40, 9001), 3) * (np.arange(9001) % 7 > 0)
    function = agree(build, (normal(5, 2), places, normal(9001, 2)), tolerance=2e-5)
    assert any("+= 256)" in text for text in texts(function))
