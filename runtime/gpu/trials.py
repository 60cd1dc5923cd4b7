"""Timing the candidates of `runtime/tuning.py` on a card."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..extents import Sizes
from ..plan import Plan
from .calls import Call
from .footprint import STATUS_BYTES
from .memory import GpuArray, Memory
from .program import Program

_REPEATS = 8  # In one graph, so that the host's part in a launch is not timed.
_ROUNDS = 3


def time_plans(
    status: GpuArray, kernels: Mapping[str, Any], plans: Sequence[Plan], sizes: Sizes
) -> list[float]:
    """Seconds for each, on zeros. The plans have no inputs, so no shared variable is touched."""
    memory, driver = status.memory, status.memory.driver
    calls = [_call(memory, Program(plan, kernels, 0), sizes) for plan in plans]
    graphs = []
    try:
        needs = itertools.zip_longest(*(call.arena.sizes for call in calls), fillvalue=0)
        scratch = [memory.empty((max(need) + 1,), np.dtype(np.uint8)) for need in needs]
        pieces = [piece.pointer for piece in scratch]
        for pointer, nbytes in [(piece.pointer, piece.nbytes) for piece in scratch]:
            driver.zero(pointer, nbytes)
        driver.zero(status.pointer, STATUS_BYTES)
        for call in calls:
            call.place(pieces, status.pointer, [])
            call.queue_all()
            graphs.append(driver.record(functools.partial(_repeat, call)))
        # In turns, so that a clock which is still rising favours none.
        rounds = [
            [driver.seconds(functools.partial(driver.replay, g)) for g in graphs] for _ in range(_ROUNDS)
        ]
        del scratch
    finally:
        for graph in graphs:
            driver.forget(graph)
    memory.free_unused()
    return [min(seconds) / _REPEATS for seconds in zip(*rounds, strict=True)]


def _call(memory: Memory, program: Program, sizes: Sizes) -> Call:
    valued = program.valued_inputs
    signature = tuple(int(x) if k in valued else tuple(x.shape) for k, x in enumerate(sizes.inputs))
    numbers = program.numbers(signature)
    assert numbers is not None, "a trial has no guards"
    return Call(memory, program, signature, numbers)


def _repeat(call: Call) -> None:
    for _ in range(_REPEATS):
        call.queue_all()
