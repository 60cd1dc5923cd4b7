"""How long a call might take on a card. No constant here has been calibrated on a real one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..codegen.ir.kernel import Kernel
from ..runtime.extents import Sizes, product
from ..runtime.plan import Branch, Launch, LibraryCall, Loop, Step
from .cards import Card
from .drafts import Draft
from .simulating import operations

_LAUNCH_SECONDS = 3e-6
_WAIT_SECONDS = 20e-6  # For Python to start a call and see it end, or to read a flag in the middle.
_SHARE_OF_RATE, _SHARE_OF_BANDWIDTH = 0.5, 0.75
_STAGING_RATE = 10e9  # Bytes a second, for the host's copy to or from pinned memory.


class Cost(NamedTuple):
    seconds: float
    launches: int


def transfer_seconds(nbytes: float, card: Card) -> float:
    return nbytes / (1e9 * card.link) + nbytes / _STAGING_RATE


def call_cost(draft: Draft, sizes: Sizes, card: Card) -> Cost:
    """Without transfers. Each loop makes all its passes, and each branch takes its slower side."""

    def roofline(arithmetic: float, nbytes: int) -> Cost:
        traffic = nbytes / (1e9 * card.bandwidth * _SHARE_OF_BANDWIDTH)
        return Cost(_LAUNCH_SECONDS + max(arithmetic / _SHARE_OF_RATE, traffic), 1)

    def of_step(step: Step) -> Cost:
        if isinstance(step, Launch):
            members = draft.written(step).members
            arithmetic = sum(operations(kernel, sizes) / card.rate(_format(kernel)) for kernel in members)
            return roofline(arithmetic, sum(_traffic(kernel, sizes) for kernel in members))
        if isinstance(step, LibraryCall):
            rate = card.rate(step.precision if step.dtype == "float32" else step.dtype)
            return roofline(2 * sizes(step.multiply_adds) / rate, sum(sizes(b.nbytes) for b in step.buffers))
        if isinstance(step, Loop):
            body, count = of_steps(step.body), sizes(step.count)
            return Cost(count * (body.seconds + _WAIT_SECONDS * bool(step.stop)), count * body.launches)
        assert isinstance(step, Branch)  # A rehearsal has one rank, and so no all-reduce.
        slower = max(of_steps(step.then), of_steps(step.otherwise))
        return Cost(slower.seconds + _WAIT_SECONDS, slower.launches)

    def of_steps(steps: Sequence[Step]) -> Cost:
        costs = list(map(of_step, steps))
        return Cost(sum(cost.seconds for cost in costs), sum(cost.launches for cost in costs))

    seconds, launches = of_steps(draft.plan.steps)
    return Cost(seconds + _WAIT_SECONDS, launches)


def _format(kernel: Kernel) -> str:
    values = [kernel.dot] if kernel.dot else [*kernel.loads, *(store.target for store in kernel.stores)]
    return "float64" if any(value.dtype == "float64" for value in values) else "float32"


def _traffic(kernel: Kernel, sizes: Sizes) -> int:
    """As if caches were perfect: each element that it touches is read once, or written once."""
    total = 0
    for accesses in (kernel.loads, [store.target for store in kernel.stores]):
        for buffer in {access.buffer for access in accesses}:
            own = (access for access in accesses if access.buffer is buffer)
            touched = sum(sizes(product(kernel.shape[axis] for axis in access.axes)) for access in own)
            total += min(touched, sizes(buffer.size)) * np.dtype(buffer.dtype).itemsize
    return total
