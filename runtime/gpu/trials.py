"""Timing the candidates of `runtime/tuning.py` on a card."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from ..extents import Sizes
from ..plan import Plan
from .calls import Call
from .driver import Driver
from .footprint import STATUS_BYTES
from .memory import GpuArray, Memory
from .program import LoadedPlan, Loader
from .refusals import Refusal

_REPEATS = 8  # In one graph, so that the host's part in a launch is not timed.
_ROUNDS = 3


def time_plans(
    status: GpuArray, load: Loader, plans: Sequence[Plan], sizes: Sizes, uses_graphs: bool
) -> list[float]:
    """Seconds for each, on zeros. The plans have no inputs, so no shared variable is touched."""
    memory, driver = status.memory, status.memory.driver
    calls = [_call(memory, LoadedPlan(plan, load, 0), sizes) for plan in plans]
    graphs = []
    runs: list[Callable[[], None]] = []
    try:
        needs = itertools.zip_longest(*(call.arena.sizes for call in calls), fillvalue=0)
        scratch = [memory.empty((max(need) + 1,), np.dtype(np.uint8)) for need in needs]
        parts = [part.pointer for part in scratch]
        for pointer, nbytes in [(part.pointer, part.nbytes) for part in scratch]:
            driver.zero(pointer, nbytes)
        driver.zero(status.pointer, STATUS_BYTES)
        for call in calls:
            call.place(parts, status.pointer, [])
            call.queue_all()
            runs.append(functools.partial(_repeat, call))
            if uses_graphs and not isinstance(graph := memory.recordings.record(runs[-1]), Refusal):
                graphs.append(graph)
        rounds = None
        if len(graphs) == len(calls):  # All are timed as graphs, or else none.
            with contextlib.suppress(Refusal):
                rounds = _in_turns(driver, [functools.partial(driver.replay, graph) for graph in graphs])
        rounds = rounds or _in_turns(driver, runs)
        del scratch
    finally:
        for graph in graphs:
            driver.forget(graph)
    memory.free_unused()
    return [min(seconds) / _REPEATS for seconds in zip(*rounds, strict=True)]


def _call(memory: Memory, program: LoadedPlan, sizes: Sizes) -> Call:
    valued = program.valued_inputs
    signature = tuple(int(x) if k in valued else tuple(x.shape) for k, x in enumerate(sizes.inputs))
    return Call.unguarded(memory, program, signature)


def _in_turns(driver: Driver, runs: Sequence[Callable[[], None]]) -> list[list[float]]:
    """Time the runs in turns, so that a clock which is still rising favours none."""
    return [list(map(driver.seconds, runs)) for _ in range(_ROUNDS)]


def _repeat(call: Call) -> None:
    for _ in range(_REPEATS):
        call.queue_all()
