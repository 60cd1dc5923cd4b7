"""The CPU runtime, on plans and kernels written by hand."""

import gc
import hashlib
import itertools
import os
import shutil
import signal
import sys
import time
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from graphc.runtime import extents
from graphc.runtime.cache import Cache
from graphc.runtime.cpu import encoding
from graphc.runtime.cpu.device import CpuDevice
from graphc.runtime.cpu.loader import driver_text
from graphc.runtime.device import ArraySpec, Cell
from graphc.runtime.extents import Sizes, equal, input_dim, input_value, less, loop_counter
from graphc.runtime.plan import Address, Branch, Launch, Loop, Output, Plan, PoolSchedule, Source
from graphc.runtime.toolchain import Compiler, find_compiler

VECTOR, INDEX = ArraySpec("float64", 1), ArraySpec("int64", 0)
N = input_dim(0, 0)
STATUS = Address("status", 0, 24)
HEAVY = 10**7
ZIG = f"{sys.executable} -m ziglang cc"


def kernel(statement):
    """Runs `statement` for each task `i`, with buffers as doubles D(k), int64s I(k) or bytes B(k)."""
    name = "k" + hashlib.sha256(statement.encode()).hexdigest()[:16]
    helpers = (
        "#include <stdint.h>",
        "#define D(k) ((double *)b[k])\n#define I(k) ((int64_t *)b[k])\n#define B(k) ((char *)b[k])",
        "static double twice(double x) { return 2 * x; }",
    )
    parameters = "void **b, const int64_t *s, int64_t begin, int64_t end, char *scratch"
    loop = f"for (int64_t i = begin; i < end; i++) {{ {statement}; }}"
    return Source(name, helpers, f"void {name}({parameters}) {{ {loop} }}")


def launch(statement, buffers, scalars=(), tasks=1, work=1, scratch=0):
    return Launch(kernel(statement), tuple(buffers), tuple(scalars), PoolSchedule(tasks, work, scratch))


def given(position):
    return Address("input", position, 0)


def result(position):
    return Address("output", position, 0)


def arena(offset):
    return Address("arena", offset, 0)


def plan(steps, outputs=(), guards=(), constants=(), arena_bytes=0, overwrites=(), checks=()):
    return Plan(tuple(guards), tuple(steps), tuple(outputs), constants, arena_bytes, overwrites, checks)


def doubling(guards=()):
    """Goes through the arena, and is shared between threads when the vector is long."""
    steps = [
        launch("D(1)[i] = twice(D(0)[i])", [given(0), arena(64)], tasks=N, work=100 * N),
        launch("D(1)[i] = D(0)[s[0] - i]", [arena(64), result(0)], [N - 1], tasks=N, work=100 * N),
    ]
    return plan(steps, [Output("float64", (N,))], guards, arena_bytes=64 + 8 * N)


def add_in_place(cell, source):
    size = input_dim(cell, 0)
    return launch("D(0)[i] += D(1)[s[0] - i]", [given(cell), given(source)], [size - 1], size, HEAVY)


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return Cache(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module")
def build(cache):
    device = CpuDevice(find_compiler(), cache, threads=3)

    def build(arguments, *plans, cells=()):
        runner = device.runner(arguments, cells)
        for each in plans:
            runner.add(each)
        return runner

    return build


@pytest.mark.parametrize("command", ["gcc", "clang", ZIG], ids=["gcc", "clang", "zig"])
def test_each_compiler(command, cache):
    if command == ZIG:
        pytest.importorskip("ziglang")
    elif not shutil.which(command):
        pytest.skip(f"{command} is not installed")
    runner = CpuDevice(find_compiler(command), cache, threads=2).runner([VECTOR], [])
    runner.add(doubling())
    assert isinstance(runner.try_run, types.BuiltinFunctionType)
    for size in (0, 1, 5, 400_000):
        x = np.arange(float(size))
        assert_array_equal(runner.try_run(x), [2 * x[::-1]])


def test_driver_cross_compiles_for_macos():
    pytest.importorskip("ziglang")
    compiler = Compiler((sys.executable, "-m", "ziglang", "cc", "-target", "aarch64-macos"), "")
    library = compiler.build(driver_text(), ["-O2", "-pthread", "-Wl,-undefined,dynamic_lookup"])
    assert library[:8] == bytes.fromhex("cffaedfe0c000001")  # Mach-O, arm64.


def test_kernels_are_found_again_one_by_one(build, cache):
    build([VECTOR], doubling())
    broken = Compiler(("false",), find_compiler().identity)
    runner = CpuDevice(broken, Cache(cache.folder)).runner([VECTOR], [])
    first = doubling().steps[0]
    step = Launch(first.source, (given(0), result(0)), (), first.schedule)
    runner.add(plan([step], [Output("float64", (N,))]))
    assert_array_equal(runner.try_run(np.ones(2)), [[2, 2]])


def test_fast_path_declines_what_run_converts(build):
    runner = build([VECTOR], doubling())
    x = np.arange(6.0)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), offset=1)
    for odd in (x[::-2], unaligned, x.astype(">f8"), x.view(np.recarray), list(x)):
        assert runner.try_run(odd) is None
        assert_array_equal(runner.run([odd]), [2 * np.asarray(odd)[::-1]])
    for wrong in (x.astype("float32"), x.astype("int64"), x[None], 1.0, None):
        assert runner.try_run(wrong) is None
        with pytest.raises(TypeError, match="Expected float64 of rank 1"):
            runner.run([wrong])
    assert runner.try_run() is None and runner.try_run(x, x) is None


@pytest.mark.parametrize(
    ("dtype", "accepted", "declined"),
    [
        ("int8", [-128, 127, np.int8(-3), np.array(-4, "int8")], [128, -129, 1.0, np.int16(1), True]),
        ("uint16", [0, 65535, np.uint16(40000)], [-1, 65536]),
        ("uint64", [2**63 - 1, np.uint64(7)], [-1, 2**64]),
        ("int64", [-(2**63), np.int64(-5), np.array(3, np.longlong)], [2**63, np.float64(1)]),
        ("bool", [np.True_, np.array(False)], [2]),
        ("float64", [0.1, np.float64(-2.5)], [1, np.float32(1)]),
        ("float32", [np.float32(0.1)], [0.1]),
    ],
)
def test_scalar_arguments(build, dtype, accepted, declined):
    is_float = dtype.startswith("float")
    steps = [
        launch("B(1)[i] = B(0)[i]", [given(0), result(0)], tasks=np.dtype(dtype).itemsize),
        launch("I(0)[s[0]] = s[1]", [result(1)], [0, 0 if is_float else input_value(0)]),
    ]
    runner = build([ArraySpec(dtype, 0)], plan(steps, [Output(dtype, ()), Output("int64", ())]))
    for value in accepted:
        copy, extent = runner.try_run(value)
        assert (copy.dtype, copy.shape, copy) == (dtype, (), value)
        assert is_float or extent == value
    assert [runner.try_run(value) for value in declined] == [None] * len(declined)


def test_extents_agree_with_python(build):
    a, b = input_value(0), input_value(1)
    symbols = [a // b, a % b, extents.smaller(a, b), extents.larger(a, b), less(a, b), equal(a, b)]
    symbols += [3 * a * a * b - b + 7, extents.round_up(a, 8) % (b // 2)]
    steps = [launch("I(0)[s[0]] = s[1]", [result(0)], pair) for pair in enumerate(symbols)]
    runner = build([INDEX, INDEX], plan(steps, [Output("int64", (len(symbols),))]))
    for values in itertools.product([-9, -4, -1, 0, 1, 4, 9], repeat=2):
        assert runner.try_run(*values)[0].tolist() == list(map(Sizes(values), symbols))
    assert runner.try_run(-(2**63), -1)[0][:2].tolist() == [-(2**63), 0]


def test_earliest_plan_that_fits(build):
    def marked(mark, *guards):
        return plan([launch("I(0)[s[0]] = s[1]", [result(0)], [0, mark])], [Output("int64", ())], guards)

    runner = build([VECTOR])
    assert runner.run([np.ones(3)]) is None and runner.try_run(np.ones(3)) is None
    for each in (marked(0, 0), marked(1, 1, equal(N, 3)), marked(2, less(N, 5), N)):
        runner.add(each)
    assert [runner.run([np.ones(size)]) for size in (3, 4, 5, 0)] == [[1], [2], None, None]


def test_nested_loops_stop_and_branch(build):
    row, column, count = loop_counter(0), loop_counter(1), input_value(0)
    store = launch("I(0)[s[0]] = s[1]", [result(0)], [row * 3 + column, (row + 1) * count + column // 2])
    body = (
        launch("B(0)[0] = s[0]", [arena(0)], [row % 2]),
        Branch(arena(0), (), (Loop(column, 3, (store,)),)),
        launch("B(0)[0] = s[0]", [arena(64)], [equal(row, 4)]),
    )
    clear = launch("I(0)[i] = -1", [result(0)], tasks=3 * count)
    steps = [clear, Loop(row, count, body, stop=arena(64))]
    runner = build([INDEX], plan(steps, [Output("int64", (count, 3))], arena_bytes=128))
    for rows in (0, 1, 4, 9):
        want = np.full((rows, 3), -1)
        for at in range(0, min(rows, 5), 2):
            want[at] = (at + 1) * rows + np.arange(3) // 2
        assert_array_equal(runner.try_run(rows)[0], want)


def test_counter_outside_its_loop_is_refused(build):
    with pytest.raises(ValueError, match="outside its loop"):
        build([], plan([], arena_bytes=loop_counter(0)))


def test_failed_check_changes_nothing(build):
    replaced, overwritten = Cell(np.zeros(2)), Cell(np.zeros(2))
    steps = [
        launch("D(1)[i] = twice(D(0)[i])", [given(0), result(0)], tasks=2),
        launch("if (D(0)[0] < 0) I(1)[0] = 2, I(1)[1] = D(0)[0], I(1)[2] = 7", [given(0), STATUS]),
        add_in_place(2, 0),
    ]
    checks = (lambda *_: KeyError(), lambda index, size: IndexError(f"{index} of {size}"))
    step = plan(steps, [Output("float64", (2,), replaces=1)], overwrites=(2,), checks=checks)
    runner = build([VECTOR], step, cells=[replaced, overwritten])
    storage = overwritten.read()
    with pytest.raises(IndexError, match="-3 of 7"):
        runner.try_run(np.array([-3.0, 1]))
    assert not replaced.read().any() and not overwritten.read().any()
    assert runner.try_run(np.array([3.0, 1])) == []
    assert_array_equal([replaced.read(), storage], [[6, 2], [1, 3]])


@pytest.mark.parametrize("start", range(9))
def test_overwritten_cell_is_separated_from_other_inputs(build, start):
    memory = np.arange(12.0)
    cell, argument = Cell(memory[4:8]), memory[start : start + 4]
    want, before = cell.read() + argument[::-1], argument.copy()
    build([VECTOR], plan([add_in_place(1, 0)], overwrites=(1,)), cells=[cell]).run([argument])
    assert_array_equal([cell.read(), argument], [want, before])
    assert np.shares_memory(cell.read(), memory) == (start in (0, 8))


def test_awkward_cells(build):
    class Remote:
        shape = (2,)

        def to_host(self):
            return np.ones(2)

    twin, frozen = np.ones(2), np.frombuffer(np.ones(2).tobytes())
    cells = [Cell(value) for value in (twin, twin, frozen, np.ones(4)[::2], Remote())]
    positions = tuple(range(1, 6))
    runner = build([VECTOR], plan([add_in_place(k, 0) for k in positions], overwrites=positions), cells=cells)
    assert runner.try_run(np.ones(2)) is None
    runner.run([np.ones(2)])
    runner.try_run(np.ones(2))
    assert_array_equal([cell.slot[0] for cell in cells], np.full((5, 2), 3))
    assert_array_equal(frozen, 1)


def test_each_task_runs_once_with_private_scratch(build):
    tasks, work = input_value(0), input_value(1)
    visit = (
        "volatile int64_t *own = (int64_t *)scratch; for (int k = 0; k < 99; k++) own[k] = i;"
        "for (int k = 0; k < 99; k++) I(0)[i] += own[k] == i && (uintptr_t)scratch % 64 == 0"
    )
    steps = [
        launch("I(0)[i] = -1", [result(0)], tasks=tasks, work=work // 2),
        Loop(loop_counter(0), 20, (launch(visit, [result(0)], tasks=tasks, work=work, scratch=800),)),
    ]
    runner = build([INDEX, INDEX], plan(steps, [Output("int64", (tasks,))]))
    for case in itertools.product([0, 1, 2, 3, 7, 13, 1000], [0, 12_000, 50_000, 10**12]):
        assert_array_equal(runner.try_run(*case)[0], np.full(case[0], 20 * 99 - 1))


def test_long_plan_with_many_inputs_and_a_constant(build):
    cells = [Cell(np.full(1, float(k))) for k in range(300)]
    steps = [launch("D(1)[i] = twice(D(0)[i])", [Address("constant", 0, 16), result(0)], tasks=2)]
    steps += [launch("D(0)[1] += D(1)[0]", [result(0), given(k % 300)]) for k in range(12_000)]
    constants = (np.arange(4.0)[::-2],)
    runner = build([], plan(steps, [Output("float64", (2,))], constants=constants), cells=cells)
    assert_array_equal(runner.try_run(), [[6, 2 + 40 * sum(range(300))]])


def test_impossible_memory_is_refused(build):
    side = input_value(0)
    for each in (plan([], arena_bytes=side * side), plan([], [Output("int8", (side * side,))])):
        runner = build([INDEX], each)
        for huge in (2**25, 2**30, 2**32):
            with pytest.raises(MemoryError):
                runner.try_run(huge)
        assert runner.try_run(3) is not None


def test_threads_get_their_own_answers_and_lose_no_update(build):
    count = Cell(np.zeros(()))
    bump = launch("D(1)[0] = D(0)[0] + 1", [given(0), result(0)], work=HEAVY)
    counter = build([], plan([bump], [Output("float64", (), replaces=0)]), cells=[count])
    doubler = build([VECTOR], doubling())

    def work(k):
        x = np.full(10**k, float(k))
        for _ in range(200):
            assert_array_equal(doubler.try_run(x)[0], 2 * x)
            counter.run([])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(1, 5)))
    assert count.read() == 800


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fork_while_another_thread_runs(build):
    cell, x = Cell(np.zeros(50_000)), np.ones(50_000)
    runner = build([VECTOR], plan([add_in_place(1, 0)] * 5, overwrites=(1,)), cells=[cell])
    with ThreadPoolExecutor(1) as pool:
        calls = [pool.submit(runner.try_run, x) for _ in range(300)]
        calls[3].result()
        if (child := os.fork()) == 0:
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(100)
                runner.try_run(x)
                os._exit(int(np.ptp(cell.read()) != 0 or cell.read()[0] % 5 != 0))
            finally:
                os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert_array_equal(cell.read(), 1500)


def test_signal_stops_a_loop_and_its_handler_may_call(build):
    cell, doubler, seen = Cell(np.zeros(1)), build([VECTOR], doubling()), []
    endless = Loop(loop_counter(0), 2**34, (launch("D(0)[1] += D(1)[0]", [arena(0), given(1)]),))
    runner = build(
        [VECTOR], plan([endless, add_in_place(1, 0)], arena_bytes=64, overwrites=(1,)), cells=[cell]
    )

    def handler(*_):
        seen.append(doubler.try_run(np.ones(10**6))[0].sum())
        if len(seen) == 2:
            raise KeyboardInterrupt
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)

    previous = signal.signal(signal.SIGVTALRM, handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
        with pytest.raises(KeyboardInterrupt):
            runner.try_run(np.ones(1))
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    assert seen == [2e6, 2e6] and cell.read() == 0


def test_nothing_is_leaked(build, monkeypatch):
    dtype = np.dtype("float64", metadata={"of": "this test"})  # NumPy's own is counted by the whole process.
    monkeypatch.setattr(encoding, "_dtype_pointer", lambda name: id(dtype))
    cell, x = Cell(np.zeros(3)), np.ones(3, dtype)
    frozen = np.ones(3, dtype)  # The driver must copy it before it overwrites it.
    frozen.flags.writeable = False
    overwritten = Cell(frozen)
    outputs = [Output("float64", (3,)), Output("float64", (3,), replaces=1)]
    fail = launch("I(0)[s[0]] = s[1]", [STATUS], [0, equal(N, 2)])
    steps = plan([fail], outputs, [N], overwrites=(2,), checks=(ValueError,))
    runner = build([VECTOR], steps, cells=[cell, overwritten])
    assert runner.try_run(x)[0].dtype is dtype

    def exercise():
        for _ in range(500):
            overwritten.slot[0] = frozen
            with pytest.raises(ValueError, match="0, 0"):
                runner.try_run(x[:2])
            runner.try_run(x[:0])
            runner.try_run(x)
        gc.collect()
        return sys.getrefcount(x), sys.getrefcount(frozen), sys.getrefcount(dtype), sys.getallocatedblocks()

    before, after = exercise(), exercise()
    assert after[:3] == before[:3] and after[3] - before[3] < 100
    storage = weakref.ref(cell.read())
    runner = cell = None
    assert storage() is None


def test_profile_makes_one_real_call(build):
    cell, step = Cell(np.zeros(10_000)), add_in_place(1, 0)
    skipped = launch("I(0)[i] = -1", [arena(0)], tasks=0)
    looped = plan([skipped, Loop(loop_counter(0), 3, (step,))], guards=[N])
    runner = build([VECTOR], doubling([0]), looped, cells=[cell])
    start = time.monotonic()
    _, [(first, idle), (second, busy)] = runner.profile([np.ones(10_000)])
    assert (first, second) == (skipped, step) and idle == 0 < busy <= time.monotonic() - start
    assert_array_equal(cell.read(), 3)
    assert runner.profile([np.ones(0)]) is None
