"""A seeded slice of `make fuzz`, and proof that it finds faults."""

import functools
import os
import re
import shutil
import sys
from unittest import mock

import backends
import numpy as np
import pytest

import graphc
import graphc.tensor as T
from fuzzing.batching import run_together
from fuzzing.devices import OTHER_CPUS, cpu_device
from fuzzing.faults import FAULTS
from fuzzing.kinds import KINDS, first_failure
from fuzzing.workers import Case, Worker
from graphc.compile import functions
from graphc.runtime import system
from graphc.runtime.cache import Cache
from graphc.runtime.cpu.device import CpuDevice
from graphc.runtime.toolchain import Compiler, find_compiler

# Where each fault shows. If a change hides it there, the test goes on to the seeds after that one.
FOUND_BY = {
    "power-is-root": ("graphs", 123, "rewrites"),
    "cast-skipped": ("graphs", 13, "rewrites"),
    "increment-sign": ("graphs", 194, "interpreter"),
    "fused-across-pieces": ("graphs", 37, "cpu"),
    "fused-store-dropped": ("gaps", 2, "cpu"),
    "freed-too-soon": ("graphs", 4, "cpu"),
    "freed-inside-a-loop": ("models", 7, "cpu"),
    "overwritten-too-soon": ("graphs", 74, "cpu"),
    "product-made-twice": ("models", 7, "cpu"),
    "callback-run-again": ("models", 21, "interpreter"),
    "ties-added-up": ("models", 36, "interpreter"),
    "exponents-not-cancelled": ("formulas", 38, "interpreter"),
    "shares-from-their-logarithm": ("formulas", 134, "interpreter"),
    "zero-times-nan": ("gaps", 2, "interpreter"),
    "unused-samples-multiplied": ("gaps", 4, "interpreter"),
}


@pytest.fixture(scope="module")
def running_worker():
    worker = Worker(graphc.config.base_compiledir, "unoptimised")
    yield worker
    worker.stop()


@pytest.fixture
def worker(running_worker):
    running_worker.fault = None
    return running_worker


@pytest.mark.parametrize("kind", KINDS)
def test_the_interpreter_and_the_rewrites(kind):
    for seed in range(100, 108):
        program = KINDS[kind].generate(seed)
        failure = first_failure(kind, program, ["interpreter", "rewrites"])
        assert failure is None, f"{program}\n{failure.backend}: {failure.message}"


@pytest.mark.parametrize("name", [*backends.compiled(), "other-cpu"])
def test_compiled_code(name, worker):
    start = 20 + sum(name.encode())
    assert not list(worker.examine([Case(kind, start + k, (name,)) for kind in KINDS for k in range(2)]))


def test_a_batch_shares_its_runs_of_the_compiler(tmp_path, monkeypatch):
    device = CpuDevice(find_compiler(), Cache(tmp_path))
    monkeypatch.setattr(functions, "open_device", lambda _: device)
    monkeypatch.setattr(system, "usable_cores", lambda: 1)
    x = T.dvector()
    first, *others = (functools.partial(graphc.function([x], x + k), [1.0]) for k in range(1, 6))
    first()  # The driver is built too.
    with mock.patch.object(Compiler, "build", autospec=True, side_effect=Compiler.build) as build:
        assert np.ravel(run_together(others)).tolist() == [3, 4, 5, 6]
    assert build.call_count == 1


@pytest.mark.parametrize("target", list(filter(system.can_run, OTHER_CPUS)), ids=lambda target: target.isa)
def test_a_comparison_that_the_c_compiler_may_move(target, monkeypatch):
    monkeypatch.setattr(functions, "open_device", lambda _: cpu_device(target))
    x, i = T.lmatrix(), T.lvector()
    f = graphc.function([x, i], [x[:, i], T.floor(x[:, i]) > 0])
    values = np.arange(-9, 9).reshape(2, 9)[:, ::-1].copy()
    for index in np.arange(9), np.arange(-4, 3):
        np.testing.assert_array_equal(f(values - 3, index)[1], values[:, index] > 3)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_found(fault, worker):
    kind, start, name = FOUND_BY[fault]
    worker.fault = fault
    for seed in range(start, start + 300):
        if failure := worker.judge(kind, program := KINDS[kind].generate(seed), [name]):
            break
    print(f"Seed {seed}: {failure}")
    assert failure and failure.backend == name
    if fault.startswith("freed"):  # The fault may have spoilt the worker's memory.
        worker.stop()
    worker.fault = None
    assert not worker.judge(kind, program, [name])


@pytest.mark.parametrize(("fault", "line"), [("power-is-root", r"0\.5"), ("callback-run-again", "callback")])
def test_a_failure_is_shrunk_to_a_short_line(fault, line, worker):
    kind, seed, name = FOUND_BY[fault]
    worker.fault = fault
    [report] = worker.examine([Case(kind, seed, (name,)), Case("gaps", 0, (name,))])
    [found] = re.findall(r"^v\d+ = (?!T.TensorType).*", report, re.MULTILINE)
    assert re.search(line, found) and len(found) < 110 and report.count("# Call") == 1


def test_a_crash_is_a_failure(worker):
    assert "died" in worker.call("cpu", os._exit, 9).message
    assert worker.call("cpu", abs, -1) == 1


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("gcc"), reason="needs gcc's sanitisers")
def test_under_sanitisers(tmp_path):
    worker = Worker(tmp_path, "sanitised")
    try:
        assert not list(worker.examine([Case("graphs", 20, ("cpu",)), Case("models", 7, ("cpu",))]))
    finally:
        worker.stop()
    libraries = [path.read_bytes() for path in tmp_path.glob("*/*.bin")]
    assert libraries and all(b"__asan_" in library for library in libraries)
