"""Measurements of what the rehearsal's estimates assume: overheads, rates of transfer, and memory."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable

import numpy as np
import peers
import workloads
from checkout import ROOT
from measuring import median_seconds

import graphc
import graphc.tensor as T
from graphc.compile.devices import configured_device
from graphc.runtime.plan import Source
from graphc.tools.rehearsal.cards import nearest

from .journal import Result, Verdict
from .machine import with_refusals
from .request import Request, last_line
from .values import libraries_take_all

_SECONDS = 0.2
_LAUNCHES = 200
_ELEMENTS = 1 << 26  # Several times any card's L2 cache.
_TINY = Source(
    "tiny", (), 'extern "C" __global__ void tiny(float *b0) { if (threadIdx.x == 0) b0[0] = 1; }\n'
)


def _tabulated(request: Request, figures: dict[str, float]) -> Result:
    table = [["Figure", "Measured"], *([name, f"{value:.5g}"] for name, value in figures.items())]
    summary = "; ".join(f"{name}: {value:.4g}" for name, value in list(figures.items())[:3])
    return with_refusals(request.result(Verdict.PASSED, summary, table=table, figures=figures))


def overheads(request: Request) -> Result:
    figures = _calls() | _rates(_ELEMENTS // request.shrink**2)
    with configured_device().memory as memory:
        driver, target = memory.driver, memory.empty((1,), np.dtype(np.float32))
        arguments = driver.load([_TINY])["tiny"], 1, 32, np.array([target.pointer]), np.array([target.nbytes])

        def launch(count: int) -> None:
            for _ in range(count):
                driver.launch(*arguments)

        def waited(work: Callable[[], None]) -> float:
            return 1e6 * median_seconds(lambda: (work(), driver.wait()), _SECONDS)

        figures["a launch and a wait, us"] = waited(lambda: launch(1))
        figures["each of many plain launches, us"] = waited(lambda: launch(_LAUNCHES)) / _LAUNCHES
        if "CUDA graphs" not in memory.refusals.told:
            short, long = driver.record(lambda: launch(2)), driver.record(lambda: launch(2 + _LAUNCHES))
            least = figures["a graph of two kernels and a wait, us"] = waited(lambda: driver.replay(short))
            figures["each further kernel in a graph, us"] = (
                waited(lambda: driver.replay(long)) - least
            ) / _LAUNCHES
    return _tabulated(request, figures)


def _calls() -> dict[str, float]:
    """Time calls of two tiny kernels, so that nearly all of the time is overhead."""
    rng, i, x = np.random.default_rng(0), T.lscalar(), T.fvector()
    data, total = graphc.shared(rng.random((4, 8), "float32")), graphc.shared(np.zeros(8, "float32"))

    def microseconds(variable, row, arguments: list, returns: bool) -> float:
        new = row.cumsum() + total[::-1] / 2
        f = graphc.function([variable], new.sum() if returns else [], updates={total: new})
        for argument in arguments * 3:
            f(argument)
        return (
            1e6 * median_seconds(lambda: [f(argument) for argument in arguments], _SECONDS) / len(arguments)
        )

    return {
        "a call that returns a number, us": microseconds(i, data[i], [0, 1, 2, 3], True),
        "a call that returns nothing, us": microseconds(i, data[i], [0, 1, 2, 3], False),
        "a call that also uploads a vector, us": microseconds(x, x, [np.ones(8, "float32")], True),
    }


def _rates(elements: int) -> dict[str, float]:
    values, memory = np.ones(elements, "float32"), configured_device().memory
    stored = graphc.shared(values)
    add = graphc.function([], updates={stored: stored + 1})

    def rate(nbytes: int, work: Callable[[], object]) -> float:
        def waited() -> None:
            work()
            with memory:
                memory.wait()

        waited()
        return nbytes / median_seconds(waited, _SECONDS) / 1e9

    def upload() -> None:
        with memory:
            memory.upload(values)

    return {
        "a map's reads and writes, GB/s": rate(2 * values.nbytes, add),
        "an upload, GB/s": rate(values.nbytes, upload),
        "a download, GB/s": rate(values.nbytes, stored.get_value),
    }


def _used_bytes() -> int:
    """Return what the driver counts as used, in all processes."""
    with configured_device().memory as memory:
        memory.wait()
        return memory.driver.card.memory_bytes - memory.driver.free_bytes()


def memory(request: Request) -> Result:
    device = configured_device()
    figures, counted = {"that CUDA offers, MiB": device.driver.card.memory_bytes / 2**20}, 0

    def record(what: str) -> None:
        nonlocal counted
        outside = _used_bytes() - device.memory.held_bytes
        figures[f"{what}, MiB"], counted = (outside - counted) / 2**20, outside

    record("the context")
    x, w = graphc.shared(np.ones((4, 16, 8, 8), "float32")), graphc.shared(np.ones((16, 16, 3, 3), "float32"))
    works = {"kernels and a graph": x.cumsum(0), "cuBLAS": x[0, 0].dot(x[1, 0]), "cuDNN": T.nnet.conv2d(x, w)}
    with libraries_take_all():
        for name, value in works.items():
            if name in device.target.libraries or not name.startswith("cu"):
                f = graphc.function([], [value, value.max()])
                f(), f(), f()
                record(f"more for {name}")
    return _tabulated(request, figures)


def rehearsed_memory(request: Request, name: str) -> Result:
    """Check that a rehearsal's figure covers all that the driver counts as used, the context included."""
    script = "import peers, workloads\n"
    script += (
        f"job = peers.Theano('graphc').build(workloads.ALL[{name!r}](workloads.Data(0, {request.shrink})))\n"
    )
    script += "job.step(), job.step(), job.step()\n"
    job = peers.Theano("graphc").build(workloads.ALL[name](workloads.Data(0, request.shrink)))
    job.step(), job.step(), job.step()
    card = configured_device().memory.driver.card
    used, row = _used_bytes(), nearest(card.target, card.memory_bytes)
    with tempfile.NamedTemporaryFile("w", suffix=".py") as file, tempfile.NamedTemporaryFile() as answer:
        print(script, file=file, flush=True)
        command = [sys.executable, "-m", "graphc", "rehearse", "--gpu", row, "--json", answer.name, file.name]
        done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        if done.returncode:
            return request.result(Verdict.FAILED, last_line(done.stdout), log=done.stdout)
        foretold = json.load(answer)["peak_bytes"]
    summary = f"{name} is given {foretold >> 20} MiB on the row {row}, and the driver counts {used >> 20} MiB"
    verdict = Verdict.PASSED if used <= foretold else Verdict.FAILED
    return request.result(verdict, summary, log=done.stdout, figures={"foretold": foretold, "used": used})
