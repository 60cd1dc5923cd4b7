"""Replaying plans: on the simulator, and then through each real driver package on the stand-in."""

import ctypes
import gc
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import standin
from numpy.testing import assert_allclose, assert_array_equal
from standin import kernels as k
from standin.kernels import LENGTH, floats, launch, plan, vector

from graphc.runtime.cache import Cache
from graphc.runtime.cuda import DeviceUnavailable, GpuArray, open_cuda, open_simulator
from graphc.runtime.device import ArraySpec, Cell
from graphc.runtime.extents import equal, input_dim, input_value, less, loop_counter
from graphc.runtime.plan import Address, Branch, Loop, Output
from graphc.runtime.toolchain import find_compiler

MEMORY = 64 << 20
VECTOR, INTEGER, INDICES = ArraySpec("float32", 1), ArraySpec("int64", 0), ArraySpec("int64", 1)
FLAG = Address("arena", 0, 1)


@pytest.mark.skipif(bool(standin.ACTIVE), reason="already on the stand-in")
@pytest.mark.parametrize("driver", standin.DRIVERS)
def test_through_a_driver(driver):
    done = standin.run_tests(driver, __file__, STANDIN_MEMORY=MEMORY, STANDIN_CARDS=2)
    assert "passed" in done.stdout
    assert done.stderr == ""


@pytest.fixture(scope="module")
def cards(tmp_path_factory):
    if standin.ACTIVE:
        opened = [open_cuda(index, standin.cache()) for index in range(2)]
        assert opened[0].driver.name == standin.ACTIVE
        return opened
    cache = Cache(tmp_path_factory.mktemp("cache"))
    return [open_simulator(find_compiler(), cache, MEMORY) for _ in range(2)]


@pytest.fixture(scope="module")
def device(cards):
    sources = [k.ADD, k.ACCUMULATE, k.SCALE, k.EXCEEDS, k.GATHER, k.BLOCK_SUMS, k.MATMUL]
    sources.append(k.ACCUMULATE_UNLESS_FAILED)
    function(cards[0], [], [], plan([launch(source, []) for source in sources]))  # One compilation.
    return cards[0]


def function(device, arguments, cells, *plans):
    runner = device.runner(arguments, cells)
    for each in plans:
        runner.add(each)
    return lambda *values: runner.run(values)


def ramp(count):
    return np.arange(count, dtype=np.float32)


def scaling(factor, **options):
    step = launch(k.SCALE, [floats("input", 0), floats("output", 0)], (LENGTH, factor))
    return plan([step], [vector()], **options)


def accumulation(source=0, target=1, start=0, count=LENGTH):
    buffers = [floats("input", source, input_dim(source, 0)), floats("input", target, count)]
    return launch(k.ACCUMULATE, buffers, (count, start), count)


def accumulator(device, cell):
    return function(device, [VECTOR], [cell], plan([accumulation()], overwrites=[1]))


class Foreign:
    """Another library's array."""

    def __init__(self, array, skip=0, read_only=False, **fields):
        self.array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | {
            "data": (array.pointer + 4 * skip, read_only),
            "shape": (array.shape[0] - skip,),
            **fields,
        }


def on_card(device, values):
    with device.memory as memory:
        return memory.upload(values)


def test_arena_constants_and_every_size(device):
    count, temporary = 5, floats("arena", 64)
    steps = [
        launch(k.SCALE, [floats("input", 0), temporary], (LENGTH, 3)),
        launch(k.ADD, [temporary, floats("input", 0), floats("output", 0)]),
        launch(k.SCALE, [floats("constant", 0, count), floats("output", 1, count)], (count, LENGTH), count),
    ]
    whole = plan(steps, [vector(), vector(count)], constants=[ramp(count)], arena_bytes=64 + 4 * LENGTH)
    f = function(device, [VECTOR], [], whole)
    for x in [ramp(1), ramp(0), ramp(1000), ramp(30)[::-3], np.broadcast_to(np.float32(2), 7), ramp(1)]:
        quadruple, scaled = f(x)
        assert type(quadruple) is np.ndarray
        assert_array_equal(quadruple, 4 * x, strict=True)
        assert_array_equal(scaled, ramp(count) * len(x))


def test_transfers_larger_than_the_staging_buffer(device):
    x = ramp(2_500_000)
    assert_array_equal(function(device, [VECTOR], [], scaling(2))(x)[0], 2 * x)


def test_barriers_shuffles_and_vector_loads(device):
    x = np.random.default_rng(0).standard_normal(1024, np.float32)
    steps = [
        launch(k.BLOCK_SUMS, [floats("input", 0), floats("output", 0, 2)], (), 256, threads=128),
        launch(k.MATMUL, [floats("input", 0), floats("input", 0), floats("output", 1)], (32,), threads=256),
    ]
    sums, square = function(device, [VECTOR], [], plan(steps, [vector(2), Output("float32", (32, 32))]))(x)
    assert_allclose(sums, x.reshape(2, -1).sum(1), atol=1e-4)
    assert_allclose(square, x.reshape(32, 32) @ x.reshape(32, 32), atol=1e-4)


def test_the_earliest_plan_that_fits_is_taken(device):
    plans = scaling(2, guards=[equal(LENGTH, 3)]), scaling(5, guards=[less(LENGTH, 5)])
    f = function(device, [VECTOR], [], *plans)
    assert_array_equal(f(ramp(3))[0], 2 * ramp(3))
    assert_array_equal(f(ramp(4))[0], 5 * ramp(4))
    assert f(ramp(5)) is None


def test_extents_follow_integer_arguments_and_cells(device):
    factor, count = Cell(on_card(device, np.array(7))), input_value(1)
    step = launch(k.SCALE, [floats("input", 0), floats("output", 0, count)], (count, input_value(2)), count)
    f = function(device, [VECTOR, INTEGER], [factor], plan([step], [vector(count)], [less(count, LENGTH)]))
    for size in (2, 0, 5, 2):
        assert_array_equal(f(ramp(9), np.array(size))[0], 7 * ramp(size))
    assert f(ramp(9), np.array(9)) is None
    factor.slot[0] = np.array(-1)
    assert_array_equal(f(ramp(9), np.int64(2))[0], -ramp(2))


def test_nested_loops_give_launches_their_counters(device):
    total, row, column = Cell(np.zeros(2, np.float32)), loop_counter(0), loop_counter(1)
    inner = Loop(column, 3, (accumulation(start=6 * row + 2 * column, count=2),))
    outer = Loop(row, LENGTH // 6, (inner, accumulation(start=6 * row, count=2)))
    f = function(device, [VECTOR], [total], plan([outer], overwrites=[1]))
    expected = 0
    for x in (ramp(12), ramp(0), ramp(24), ramp(12)):
        assert f(x) == []
        expected += x.reshape(-1, 2).sum(0) + x.reshape(-1, 6)[:, :2].sum(0)
        assert_array_equal(total.read(), expected)


def test_a_loop_stops_on_its_flag(device):
    total = Cell(np.zeros(1, np.float32))
    body = (accumulation(), launch(k.EXCEEDS, [floats("input", 1), FLAG], (10,)))
    loop = Loop(loop_counter(0), 100, body, FLAG)
    function(device, [VECTOR], [total], plan([loop], arena_bytes=1, overwrites=[1]))(np.float32([3]))
    assert total.read() == 12


def test_a_branch_runs_one_side(device):
    test = launch(k.EXCEEDS, [floats("input", 0), FLAG], (0,))
    steps = [test, Branch(FLAG, scaling(2).steps, scaling(3).steps)]
    f = function(device, [VECTOR], [], plan(steps, [vector()], arena_bytes=1))
    assert [f(np.float32([x]))[0] for x in (1, -1)] == [2, -3]


@pytest.mark.parametrize("nesting", ["none", "branch", "loop"])
def test_a_failed_check_changes_nothing(device, nesting):
    total, last = Cell(ramp(2)), Cell(ramp(2))
    table = floats("input", 1, input_dim(1, 0))
    buffers = [Address("input", 0, 8 * LENGTH), table, floats("output", 0), k.STATUS]
    gather = launch(k.GATHER, buffers, (LENGTH, input_dim(1, 0)))
    update = launch(k.ACCUMULATE_UNLESS_FAILED, [floats("output", 0), floats("input", 2), k.STATUS])
    steps = {
        "none": [gather, update],
        "branch": [Branch(Address("constant", 0, 1), (gather, update), (gather,))],
        "loop": [Loop(loop_counter(0), 2, (gather,)), update],
    }[nesting]
    checks = [None, lambda index, size: IndexError(f"{index} of {size}")]
    whole = plan(steps, [vector(replaces=3)], constants=[np.array(True)], overwrites=[2], checks=checks)
    f = function(device, [INDICES, VECTOR], [total, last], whole)
    with pytest.raises(IndexError, match="^-7 of 10$"):
        f(np.array([-7, 12]), ramp(10))
    assert_array_equal([total.read(), last.read()], [ramp(2), ramp(2)])
    assert f(np.array([9, 4]), ramp(10)) == []
    assert_array_equal([total.read(), last.read()], [[9, 5], [9, 4]])


def test_a_check_is_read_even_if_nothing_is_returned_or_overwritten(device):
    buffers = [Address("input", 0, 8 * LENGTH), floats("arena", 0, 0), floats("arena", 0), k.STATUS]
    whole = plan([launch(k.GATHER, buffers, (LENGTH, 0))], arena_bytes=4 * LENGTH, checks=[None, IndexError])
    with pytest.raises(IndexError, match=r"\(3, 0\)"):
        function(device, [INDICES], [], whole)(np.array([3]))


def test_arguments_may_change_as_soon_as_a_call_returns(device):
    total, x = Cell(np.zeros(300_000, np.float32)), np.zeros(300_000, np.float32)
    f = accumulator(device, total)
    for value in range(10):  # More than the staging buffer holds, and no call has a reason to wait.
        x[:] = value
        f(x)
    assert_array_equal(total.read(), 45)


def test_cells_stay_on_the_card_and_move_on_demand(device, cards):
    total = Cell(ramp(4))
    here, there = accumulator(device, total), accumulator(cards[1], total)
    here(ramp(4))
    resident = total.slot[0]
    here(ramp(4))
    assert total.slot[0] is resident
    assert (resident.shape, resident.dtype, resident.memory) == ((4,), np.float32, device.memory)
    there(resident)
    assert total.slot[0].memory is cards[1].memory
    total.to_host()[0] = 100
    here(ramp(4))
    assert_array_equal(total.read(), [100, 7, 14, 21])


def test_an_array_pickles_without_its_device(device):
    data = pickle.dumps(on_card(device, ramp(4)))
    assert b"graphc" not in data
    assert_array_equal(pickle.loads(data), ramp(4), strict=True)


def test_steady_calls_allocate_and_evaluate_nothing(device, monkeypatch):
    state, temporary = Cell(ramp(500)), floats("arena", 0)
    steps = [
        launch(k.ADD, [floats("input", 0), floats("constant", 0), temporary]),
        launch(k.ADD, [temporary, floats("input", 1), floats("output", 0)]),
    ]
    whole = plan(steps, [vector(replaces=1)], constants=[ramp(500)], arena_bytes=4 * LENGTH)
    f = function(device, [VECTOR], [state], whole)
    f(ramp(500)), f(ramp(500))
    monkeypatch.setattr(device.driver, "allocate", None)
    monkeypatch.setattr("graphc.runtime.gpu.program.Sizes", None)
    for _ in range(5):
        f(ramp(500))
    assert_array_equal(state.read(), 15 * ramp(500))


@pytest.mark.parametrize("outputs, arena_bytes", [([vector(MEMORY // 9)] * 3, 0), ([], 2**70)])
def test_exhausted_memory_loses_nothing(device, outputs, arena_bytes):
    total = Cell(ramp(4))
    greedy = plan([accumulation()], outputs, arena_bytes=arena_bytes, overwrites=[1])
    with pytest.raises(MemoryError, match=r"out of memory: .* is needed .* of 64.0 MiB is free.*\nFix"):
        function(device, [VECTOR], [total], greedy)(ramp(4))
    assert_array_equal(total.read(), ramp(4))
    accumulator(device, total)(ramp(4))
    assert_array_equal(total.read(), 2 * ramp(4))


def test_unused_memory_is_given_up_before_failing(device):
    gc.collect()
    assert function(device, [], [], plan([], arena_bytes=MEMORY * 3 // 4))() == []
    for share in (0.7, 0.6):
        count = int(MEMORY * share) // 4
        assert function(device, [], [], plan([], [vector(count)]))()[0].shape == (count,)


def test_foreign_arrays_never_visit_the_host(device, monkeypatch):
    x, empty = on_card(device, ramp(9)), on_card(device, ramp(0))
    f = function(device, [VECTOR], [], scaling(2))
    monkeypatch.setattr(device.driver, "upload", None)
    assert_array_equal(f(Foreign(x, strides=(4,)))[0], 2 * ramp(9))
    assert_array_equal(f(Foreign(x, skip=1))[0], 2 * ramp(9)[1:])
    assert f(Foreign(empty, data=(0, False)))[0].shape == (0,)


def test_a_misaligned_foreign_array_is_copied_for_vector_loads(device):
    step = launch(k.BLOCK_SUMS, [floats("input", 0), floats("output", 0, 1)], (), 128, threads=128)
    f = function(device, [VECTOR], [], plan([step], [vector(1)]))
    assert f(Foreign(on_card(device, ramp(513)), skip=1))[0] == ramp(513).sum()


@pytest.mark.parametrize(
    "fields, error, message",
    [
        ({"shape": (2,), "strides": (8,)}, ValueError, "dense and in C order"),
        ({"typestr": "<i4"}, TypeError, "must be float32"),
        ({"typestr": ">f4"}, TypeError, "unsupported dtype"),
        ({"shape": (2, 2)}, TypeError, "with 1 dimensions"),
        ({"mask": object()}, TypeError, "has a mask"),
        ({"stream": 0}, ValueError, "stream 0"),
        ({"data": (4096, False)}, ValueError, "not in the memory of GPU 0"),
    ],
)
def test_unusable_foreign_arrays_are_refused(device, fields, error, message):
    with pytest.raises(error, match=f"{message}.*\nFix"):
        function(device, [VECTOR], [], scaling(2))(Foreign(on_card(device, ramp(4)), **fields))


def test_a_foreign_array_on_another_card_is_refused(device, cards):
    with pytest.raises(ValueError, match="not in the memory of GPU 0"):
        device.adopt(Foreign(on_card(cards[1], ramp(4))), copy=True)


@pytest.mark.parametrize(
    "copy, read_only, shares", [(False, False, True), (True, False, False), (False, True, False)]
)
def test_adopted_memory_is_written_only_if_borrowed_and_writable(device, copy, read_only, shares):
    original = on_card(device, ramp(4))
    total = Cell(device.adopt(Foreign(original, read_only=read_only), copy))
    assert isinstance(total.slot[0], GpuArray)
    accumulator(device, total)(ramp(4))
    assert_array_equal(total.read(), 2 * ramp(4))
    assert_array_equal(original.to_host(), ramp(4) * (2 if shares else 1))


@pytest.mark.parametrize("disguise", [Foreign, lambda array: array])
def test_an_overwritten_input_is_parted_from_its_alias(device, disguise):
    total = Cell(on_card(device, ramp(8)))
    f = function(device, [VECTOR], [total], plan([accumulation(), accumulation()], overwrites=[1]))
    f(disguise(total.slot[0]))
    assert_array_equal(total.read(), 3 * ramp(8))


@standin.only
@pytest.mark.parametrize("names_its_stream", [True, False])
def test_a_producers_queued_work_comes_first(device, names_its_stream):
    array, stream, driver = on_card(device, ramp(4)), ctypes.c_void_p(), ctypes.CDLL("libcuda.so.1")
    with device.memory as memory:
        memory.wait()
        assert driver.cuStreamCreate(ctypes.byref(stream), 1) == 0
        assert driver.cuMemsetD8Async(ctypes.c_uint64(array.pointer), 0, ctypes.c_size_t(16), stream) == 0
    foreign = Foreign(array, stream=stream.value)
    if not names_its_stream:
        del foreign.__cuda_array_interface__["stream"]
        foreign.__cuda_array_interface__["version"] = 2
    assert_array_equal(function(device, [VECTOR], [], scaling(2))(foreign)[0], 0)


def read_as_pytorch_does(interface):
    """It waits for no stream. The stand-in's memory is the host's."""
    return np.ctypeslib.as_array((ctypes.c_float * interface["shape"][0]).from_address(interface["data"][0]))


@standin.only
def test_an_exported_array_shows_every_update_that_has_been_called(device):
    total = Cell(ramp(4))
    update = accumulator(device, total)
    update(ramp(4))
    view = read_as_pytorch_does(total.slot[0].__cuda_array_interface__)
    assert_array_equal(view, 2 * ramp(4))
    update(ramp(4))
    assert_array_equal(view, 3 * ramp(4))


@standin.only
@pytest.mark.parametrize("is_dropped", [False, True])
def test_a_consumers_queued_work_comes_first(device, is_dropped):
    total, stream, driver = Cell(on_card(device, ramp(1000))), ctypes.c_void_p(), ctypes.CDLL("libcuda.so.1")
    address = total.slot[0].__cuda_array_interface__["data"][0]
    with device.memory:
        assert driver.cuStreamCreate(ctypes.byref(stream), 1) == 0
        assert driver.cuMemsetD8Async(ctypes.c_uint64(address), 0, ctypes.c_size_t(4000), stream) == 0
    if is_dropped:
        del total
        arrays = [on_card(device, ramp(1000)) for _ in range(20)]
        [total] = [Cell(array) for array in arrays if array.pointer == address]
    else:
        accumulator(device, total)(ramp(1000))
    assert_array_equal(total.read(), ramp(1000))
    with device.memory:
        device.driver.wait_for(None)
    assert_array_equal(total.read(), ramp(1000))


@standin.only
def test_a_call_waits_only_for_what_it_returns(device):
    update, double = accumulator(device, Cell(ramp(4))), function(device, [VECTOR], [], scaling(2))
    update(ramp(4)), double(ramp(4))
    before = standin.counter("waits")
    update(ramp(4))
    assert standin.counter("waits") == before
    double(ramp(4))
    assert standin.counter("waits") == before + 1


def test_threads_share_a_device(device):
    total = Cell(np.zeros(100, np.float32))
    update, double = accumulator(device, total), function(device, [VECTOR], [], scaling(2))

    def work(number):
        update(np.ones(100, np.float32))
        assert_array_equal(double(ramp(number))[0], 2 * ramp(number))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(200)))
    assert_array_equal(total.read(), 200)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_is_refused_even_while_a_thread_holds_the_device(device):
    f = function(device, [VECTOR], [], scaling(2))
    statuses = []

    def fork():
        if not (child := os.fork()):
            try:
                f(ramp(4))
            except DeviceUnavailable as error:
                os._exit(0 if "spawn" in str(error) else 1)
            finally:
                os._exit(2)
        statuses.append(os.waitpid(child, 0)[1])

    with device.memory:
        thread = threading.Thread(target=fork)
        thread.start()
        thread.join()
    assert statuses == [0]
    assert_array_equal(f(ramp(4))[0], 2 * ramp(4))
