"""How a bucket in a card's memory is summed over the ranks of a job."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol, TypeAlias

import numpy as np

from ..job import Job
from .memory import GpuArray, Memory

Wait: TypeAlias = Callable[[], None]  # After it, whatever is queued on the device's stream sees the sum.


class Route(Protocol):
    @property
    def detour(self) -> str | None:
        """Why NCCL is not in use, if it is not."""

    def start(self, ranks: Job, bucket: GpuArray, activity: str) -> Wait:
        """Follows what is queued, and holds up nothing that is queued later."""


class ThroughHost:
    """MPI sums a copy. It works for any card, and runs while the card goes on with the backward pass."""

    def __init__(self, memory: Memory, detour: str) -> None:
        self._memory, self.detour = memory, detour

    def start(self, ranks: Job, bucket: GpuArray, activity: str) -> Wait:
        copy: np.ndarray = self._memory.download(bucket.pointer, bucket.shape, bucket.dtype)
        ranks.finish_all()  # MPI would stand still while we wait for the card, which has work queued.
        self._memory.wait()
        started = ranks.start(copy, activity)

        def wait() -> None:
            ranks.finish(started)
            self._memory.write(bucket, copy)

        return wait
