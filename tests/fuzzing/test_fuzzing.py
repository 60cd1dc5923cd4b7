"""A seeded slice of `make fuzz`, and proof that it finds faults."""

import os
import re
import shutil
import sys

import backends
import numpy as np
import pytest

import graphc
import graphc.tensor as T
from fuzzing import wild_graphs
from fuzzing.faults import FAULTS
from fuzzing.judging import JUDGES, OTHER_CPUS, cpu_device, first_failure
from fuzzing.workers import Worker, examine
from graphc.compile import functions
from graphc.runtime import system

# The first seed that shows each fault. If the generator changes, `--plant NAME --start 0` finds the new one.
FOUND_BY = {
    "power-is-root": (240, "rewrites"),
    "cast-skipped": (13, "rewrites"),
    "increment-sign": (55, "rewrites"),
    "fused-across-pieces": (96, "cpu"),
    "fused-store-dropped": (0, "cpu"),
    "freed-too-soon": (4, "cpu"),
    "freed-inside-a-loop": (92, "cpu"),
    "overwritten-too-soon": (8, "cpu"),
}


def check(seed, judges):
    program = wild_graphs.generate(seed)
    failure = first_failure(program, judges)
    assert failure is None, f"{program}\n{failure.judge}: {failure.message}"


@pytest.mark.parametrize("start", range(100, 200, 25))
def test_the_interpreter_and_the_rewrites(start):
    for seed in range(start, start + 25):
        check(seed, JUDGES)


@pytest.mark.parametrize("judge", [*backends.compiled(), "other-cpu"])
@pytest.mark.parametrize("seed", range(20, 28))
def test_compiled_code(seed, judge):
    check(seed, [judge])


@pytest.mark.parametrize("target", list(filter(system.can_run, OTHER_CPUS)), ids=lambda target: target.isa)
def test_a_comparison_that_the_c_compiler_may_move(target, monkeypatch):
    monkeypatch.setattr(functions, "open_device", lambda _: cpu_device(target))
    x, i = T.lmatrix(), T.lvector()
    f = graphc.function([x, i], [x[:, i], T.floor(x[:, i]) > 0])
    values = np.arange(-9, 9).reshape(2, 9)[:, ::-1].copy()
    for index in np.arange(9), np.arange(-4, 3):
        np.testing.assert_array_equal(f(values - 3, index)[1], values[:, index] > 3)


@pytest.fixture
def start_worker(tmp_path):
    workers = []
    yield lambda **options: workers.append(Worker(tmp_path, **options)) or workers[-1]
    for worker in workers:
        worker.stop()


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_found(fault, start_worker):
    seed, judge = FOUND_BY[fault]
    check(seed, [judge])
    assert start_worker(fault=fault).judge(wild_graphs.generate(seed), [judge])


def test_a_failure_is_shrunk(start_worker):
    report = examine(start_worker(fault="power-is-root"), FOUND_BY["power-is-root"][0], ["rewrites"])
    [line] = re.findall(r"^v\d+ = (?!T.TensorType).*", report, re.MULTILINE)
    assert "0.5" in line and report.count("# Call") == 1


def test_a_crash_is_a_failure(start_worker):
    worker = start_worker()
    assert "died" in worker.call("cpu", os._exit, 9).message
    assert worker.call("cpu", abs, -1) == 1


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("gcc"), reason="needs gcc's sanitisers")
def test_under_sanitisers(start_worker, tmp_path):
    worker = start_worker(sanitised=True)
    assert [examine(worker, seed, ["cpu"]) for seed in (20, 21)] == [None, None]
    libraries = [path.read_bytes() for path in tmp_path.glob("*/*.bin")]
    assert libraries and all(b"__asan_" in library for library in libraries)
