"""The all-reduces of a plan on the CPU. MPI sums each bucket where it lies in the arena."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .. import job
from ..interrupts import signals
from ..plan import AllReduce

_BETWEEN_LAUNCHES, _CAN_STOP = -1, -2


class Located(NamedTuple):
    """A step, and the registers that hold its numbers."""

    step: AllReduce
    address: Sequence[int]  # They add up to it.
    nbytes: int
    shapes: Sequence[Sequence[int]]


class Exchange:
    """The driver calls it at each such step, and between launches, so that MPI can move on.

    That runs Python between two updates, so signals are held. They get their turn where a call can stop.
    """

    def __init__(self, steps: list[Located]) -> None:
        joined = job.current()
        assert joined
        self._job, self._steps = joined, steps
        self._started: dict[int, job.Sum] = {}

    def __call__(self, number: int, first_register: int) -> None:
        if number == _CAN_STOP:
            signals.deliver()
            return
        if number == _BETWEEN_LAUNCHES:
            self._job.advance()
            return
        step, address, nbytes, shapes = self._steps[number]
        if step.phase == "wait":
            self._job.finish(self._started.pop(step.bucket.first))
            return
        values = ctypes.cast(first_register, ctypes.POINTER(ctypes.c_int64))
        memory = (ctypes.c_char * values[nbytes]).from_address(sum(values[k] for k in address))
        activity = step.bucket.activity([tuple(values[k] for k in shape) for shape in shapes])
        self._started[step.bucket.first] = self._job.start(np.frombuffer(memory, step.bucket.dtype), activity)
