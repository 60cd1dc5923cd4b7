"""Checks that the card computes what the CPU does."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from unittest import mock

import measuring
import numpy as np
import peers
import workloads
from checkout import ROOT
from workloads import Data, Workload

from graphc import config
from graphc.codegen.gpu import libraries
from graphc.compile.devices import configured_device
from graphc.runtime.plan import library_calls_in

from . import tracing
from .journal import Result, Verdict
from .machine import with_refusals
from .request import Request
from .rounding import excess, shaken

_SEEDS = range(1000, 1016)  # Not those of the tests.
_SANITIZER_SHRINK = 8


class Recording(peers.Theano):
    """Keeps the function that it compiles."""

    def compile(self, inputs, outputs, updates=None):
        self.function = super().compile(inputs, outputs, updates)
        return self.function


@contextlib.contextmanager
def libraries_take_all() -> Iterator[None]:
    """Lower the sizes from which work goes to cuBLAS and cuDNN."""
    names = ("_LEAST_WORK", "_LEAST_WORK_ON_TENSOR_CORES", "_LEAST_SIDE", "_LEAST_CHANNELS")
    with mock.patch.multiple(libraries, **dict.fromkeys(names, 2)):
        yield


def _map(d: Data) -> Workload:
    return Workload("eval", lambda ops, p, a, b: ops.tanh(a) * b, [d.normal(d.size(100_003)) for _ in "ab"])


def _rows(d: Data) -> Workload:
    return Workload(
        "eval", lambda ops, p, x: ops.softmax(x).max(axis=0), [d.normal(d.size(300), d.size(1000))]
    )


def _product(d: Data) -> Workload:
    n, width = d.size(200), d.size(300)
    return Workload(
        "sgd", lambda ops, p, x: (ops.dense(x, *p) ** 2).mean(), [d.normal(n, width)], d.dense(width, n)
    )


def _convolution(d: Data) -> Workload:
    def fn(ops, p, x):
        return (ops.conv(ops.conv(x, p[0], p[1], 1), p[2], p[3], 1, 2) ** 2).mean()

    n, c, side = d.size(16), d.size(32), 2 * d.size(16)
    return Workload("sgd", fn, [d.normal(n, c, side, side)], d.conv(c, c, 3) + d.conv(c, c, 3))


_KERNELS = {"map": _map, "rows": _rows, "product": _product, "cuBLAS": _product, "cuDNN": _convolution}


def kernel(request: Request, name: str) -> Result:
    workload = _KERNELS[name](Data(0, request.shrink))
    if not name.startswith("cu"):
        return _against_cpu(request, workload, "float32")[0]
    if name not in configured_device().target.libraries:
        return request.result(Verdict.SKIPPED, f"{name} is not in use: doctor/report says why")
    with libraries_take_all():
        result, function = _against_cpu(request, workload, "float32")
    if name not in {
        call.library for plan in function.program.stages[0].plans for call in library_calls_in(plan.steps)
    }:
        return request.result(Verdict.FAILED, f"the plan never calls {name}")
    return result


def steps(request: Request, name: str, precision: str) -> Result:
    return _against_cpu(request, workloads.ALL[name](Data(0, request.shrink)), precision)[0]


def _outcome(ops: peers.Theano, workload: Workload) -> list[np.ndarray]:
    job = ops.build(workload)
    for _ in range(workload.checked_steps):  # The second is recorded as a graph, and the third replays it.
        job.step()
    return measuring.outcome(workload, job)


def _against_cpu(request: Request, workload: Workload, precision: str) -> tuple[Result, Callable]:
    start, ops = time.perf_counter(), Recording("graphc", peers.Setting(request.device, precision))
    got = _outcome(ops, workload)
    seconds = time.perf_counter() - start

    def on_cpu(trial: int | None) -> list[np.ndarray]:
        changed = workload
        if trial is not None:
            inputs, params = ([shaken(x, trial) for x in xs] for xs in (workload.inputs, workload.params))
            changed = replace(workload, inputs=inputs, params=params)
        with config.change_flags(device="cpu", threads=min(len(os.sched_getaffinity(0)), 8)):
            return _outcome(peers.Theano("graphc"), changed)

    if wrong := excess(got, on_cpu, measuring.TOLERANCE[workload.task]):
        result = request.result(
            Verdict.WRONG,
            f"{'parameter' if workload.trains else 'result'} {wrong.array} {wrong.text(wrong.element)}",
        )
    else:
        result = request.result(Verdict.PASSED, f"agrees with the CPU; {seconds:.1f} s to compile and run")
    return with_refusals(result, [ops.function]), ops.function


def random_graphs(request: Request, count: int = len(_SEEDS)) -> Result:
    """Compare the tests' random programs with the interpreter. This needs no pytest."""
    sys.path.append(str(ROOT / "tests"))
    import backends
    from random_graphs import generate

    seeds = _SEEDS[: max(count // request.shrink, 1)]
    for seed in seeds:
        with config.change_flags(**backends.settings("interpreter")):
            program = generate(seed)
            expected = program.run()
        for results, wanted in zip(program.run(), expected, strict=True):
            for case in zip(results, wanted, program.tolerances, strict=True):
                try:
                    backends.assert_same(*case)
                except AssertionError as error:
                    return request.result(
                        Verdict.WRONG, f"the program of seed {seed}", log=f"{program}\n{error}"
                    )
    return with_refusals(request.result(Verdict.PASSED, f"{len(seeds)} agree with the interpreter"))


def for_sanitizer(request: Request) -> Result:
    """Launch kernels of every kind, at sizes that the sanitizer gets through quickly."""
    tracing.install(request, compare=False)  # For the source of any kernel that it names.
    result = random_graphs(request, 4)
    for name in ("lenet", "lstm", "gpt"):
        workload = workloads.ALL[name](Data(0, max(request.shrink, _SANITIZER_SHRINK)))
        peers.Theano("graphc").build(workload).step()
    return result if result.verdict.is_failure else request.result(Verdict.PASSED, "no errors")
