"""Where cuBLAS and cuDNN overtake the generated kernels, for the thresholds in codegen/gpu/libraries.py.

Both ways are timed as `autotune` times them: on the card, with the copies and the epilogue that each needs.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

import graphc
import graphc.tensor as T
from graphc.compile.devices import configured_device
from graphc.runtime.plan import library_calls_in

from .journal import Result, Verdict
from .machine import with_refusals
from .request import Request
from .values import libraries_take_all


class Case(NamedTuple):
    series: str  # What grows from one case to the next.
    shapes: tuple[tuple[int, ...], ...]


class Timing(NamedTuple):
    sizes: str
    multiply_adds: int
    ours: float
    library: float


def _products(size: Callable[[int], int]) -> Iterator[Case]:
    for n in map(size, (64, 128, 256, 384, 512, 1024, 2048)):
        yield Case("the side", ((n, n), (n, n)))
    for rows in map(size, (8, 16, 32, 64)):
        yield Case("the rows", ((rows, size(2048)), (size(2048), size(2048))))


def _convolutions(size: Callable[[int], int]) -> Iterator[Case]:
    c, side = size(32), 2 + size(16)
    for batch in map(size, (2, 8, 32, 128, 512)):
        yield Case("the batch", ((batch, c, side, side), (c, c, 3, 3)))
    for c in map(size, (4, 8, 16, 64)):
        yield Case("the channels", ((size(256), c, side, side), (c, c, 3, 3)))


def _run(library: str, shapes: tuple[tuple[int, ...], ...]) -> None:
    x, w = (graphc.shared(np.zeros(shape, "float32")) for shape in shapes)
    y = T.maximum(x.dot(w) if library == "cuBLAS" else T.nnet.conv2d(x, w, filter_flip=False), 0)
    outputs = [y] if library == "cuBLAS" else [y, T.grad(T.sqr(y).sum(), w)]
    graphc.function([], outputs)()


def _overtaking(timings: list[Timing]) -> str:
    ahead = list(itertools.takewhile(lambda each: each.library < each.ours, reversed(timings)))
    if not ahead:
        return "behind at the largest size"
    where = f"{ahead[-1].sizes}, 2^{math.log2(ahead[-1].multiply_adds):.1f} multiply-adds"
    return f"ahead from {where}" + ", the smallest tried" * (len(ahead) == len(timings))


def sweep(request: Request, library: str, precision: str) -> Result:
    device, series = configured_device(), defaultdict(list)
    if library not in device.target.libraries:
        return request.result(Verdict.SKIPPED, f"{library} is not in use: doctor/report says why")

    def judge(case: Case, way: int, plans, sizes) -> int:
        """Time the first two plans: the library's, if there is one, and that of the usual tile."""
        if request.traced:
            return min(way, len(plans) - 1)
        for call in library_calls_in(plans[0].steps):
            theirs, ours = device._time(plans[:2], sizes)
            shown = " by ".join("x".join(map(str, shape)) for shape in case.shapes)
            timing = Timing(shown, sizes(call.multiply_adds), ours, theirs)
            series[f"{call.name}, growing {case.series}"].append(timing)
        return 0

    graphc.config.autotune, graphc.config.precision = True, precision
    cases = (_products if library == "cuBLAS" else _convolutions)(lambda n: max(n // request.shrink, 2))
    with libraries_take_all():
        # Trials are not traced, so then each way runs in a call of its own.
        for case, way in itertools.product(dict.fromkeys(cases), range(1 + request.traced)):
            device.judge = functools.partial(judge, case, way)
            _run(library, case.shapes)
    if request.traced:
        return request.result(Verdict.PASSED, "both ways ran")
    if not series:
        return request.result(Verdict.FAILED, f"no plan calls {library}")
    table = [["Work", "Sizes", "Multiply-adds", "Generated, us", f"{library}, us", "TFLOP/s of the quicker"]]
    for name, timings in series.items():
        for sizes, work, ours, theirs in timings:
            rate = 2 * work / min(ours, theirs) / 1e12
            table.append(
                [
                    name,
                    sizes,
                    f"2^{math.log2(work):.1f}",
                    f"{1e6 * ours:.1f}",
                    f"{1e6 * theirs:.1f}",
                    f"{rate:.3g}",
                ]
            )
    summary = "; ".join(f"{name}: {_overtaking(timings)}" for name, timings in series.items())
    figures = {name: [timing._asdict() for timing in timings] for name, timings in series.items()}
    return with_refusals(request.result(Verdict.PASSED, summary, table=table, figures=figures))
