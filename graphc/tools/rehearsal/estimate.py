"""How long a call might take on a card. No constant here has been calibrated on a real one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...codegen.gpu.chains import Chain
from ...codegen.gpu.loops import Persistent
from ...codegen.ir.kernel import Kernel
from ...codegen.ir.tasks import Nest
from ...runtime.cuda.survey import AccessCounts
from ...runtime.extents import Sizes
from ...runtime.plan import Branch, GridSchedule, Launch, LibraryCall, Loop, Step
from .cards import Card
from .drafts import Draft, name_of
from .records import WORK_COLUMNS

_LAUNCH_SECONDS, _BARRIER_SECONDS = 3e-6, 1e-6
_WAIT_SECONDS = 20e-6  # For Python to start a call and see it end, or to read a flag in the middle.
_SHARE_OF_RATE, _SHARE_OF_BANDWIDTH = 0.5, 0.75
_WASTED_SECTOR = 0.5  # Of a needed one's time, since another warp has often brought it into the cache.
_SHARED_PASSES = 1.5e9  # A second, on each multiprocessor: one in each cycle.
_STAGING_RATE = 10e9  # Bytes a second, for the host's copy to or from pinned memory.


class Cost(NamedTuple):
    seconds: float
    work: np.ndarray  # A row for each of the draft's `names`, in `WORK_COLUMNS`.


def transfer_seconds(nbytes: float, card: Card) -> float:
    return nbytes / (1e9 * card.link) + nbytes / _STAGING_RATE


def call_cost(draft: Draft, sizes: Sizes, card: Card) -> Cost:
    """Without transfers. Each loop makes all its passes, and each branch takes its slower side."""
    rows = {name: row for row, name in enumerate(draft.names)}

    def of_steps(steps: Sequence[Step]) -> Cost:
        seconds, work = 0.0, np.zeros((len(rows), len(WORK_COLUMNS)))
        for step in steps:
            if isinstance(step, Loop):
                body, count = of_steps(step.body), sizes(step.count)
                seconds += count * (body.seconds + _WAIT_SECONDS * bool(step.stop))
                work += count * body.work
            elif isinstance(step, Branch):
                slower = max(of_steps(step.then), of_steps(step.otherwise), key=lambda cost: cost.seconds)
                seconds += slower.seconds + _WAIT_SECONDS
                work += slower.work
            else:
                assert isinstance(step, Launch | LibraryCall)  # A rehearsal has one rank, so no all-reduce.
                own_seconds, moved_bytes, counts = _launch_cost(step, draft, sizes, card)
                seconds += own_seconds
                work[rows[name_of(step)]] += [1, moved_bytes, *counts]
        return Cost(seconds, work)

    seconds, work = of_steps(draft.plan.steps)
    return Cost(seconds + _WAIT_SECONDS, work)


def _launch_cost(
    step: Launch | LibraryCall, draft: Draft, sizes: Sizes, card: Card
) -> tuple[float, int, AccessCounts]:
    """A roofline: the slowest of arithmetic, device memory and shared memory sets the time."""
    if isinstance(step, LibraryCall):
        amounts, formats = [2 * sizes(step.multiply_adds)], [_library_format(step)]
    else:
        kernels = draft.kernels_of(step, sizes)
        amounts, formats = draft.operations(step, sizes), [*map(_format, kernels)]
        if isinstance(step.kernel, Nest) and isinstance(step.kernel.schedule, Chain):
            formats = [kernel.precision if kernel.dot else "float32" for kernel in kernels]
    moved_bytes = draft.moved_bytes(step, sizes)
    counts = draft.accesses_per_operation.get(id(step), AccessCounts()).times(sum(amounts))
    arithmetic = sum(amount / card.rate(format) for amount, format in zip(amounts, formats, strict=True))
    waste = counts.sectors / counts.least_sectors - 1 if counts.least_sectors else 0
    limits = (
        arithmetic / _SHARE_OF_RATE,
        moved_bytes * (1 + _WASTED_SECTOR * waste) / (1e9 * card.bandwidth * _SHARE_OF_BANDWIDTH),
        (counts.shared_accesses + counts.bank_conflicts) / (_SHARED_PASSES * card.multiprocessors),
    )
    in_turn = _loop_seconds(step, draft, sizes, card) if isinstance(step, Launch) else 0
    return _LAUNCH_SECONDS + max(*limits, in_turn), moved_bytes, counts


def _loop_seconds(launch: Launch, draft: Draft, sizes: Sizes, card: Card) -> float:
    """A loop that is one kernel waits at a barrier for each of its parts, and has only its blocks' rate."""
    if not isinstance(launch.kernel, Nest) or not isinstance(launch.kernel.schedule, Persistent):
        return 0
    assert isinstance(launch.schedule, GridSchedule)
    share = min(max(sizes(launch.schedule.blocks), 1) / card.multiprocessors, 1)
    arithmetic = sum(draft.operations(launch, sizes)) / (card.rate("float32") * _SHARE_OF_RATE * share)
    return _BARRIER_SECONDS * sum(draft.passes_of(launch, sizes)) + arithmetic


def _library_format(call: LibraryCall) -> str:
    """With operands that are stored as float32, tensor cores reach TF32's rate at best."""
    dtype, _, precision = call.formats
    return "tf32" if dtype == "float32" and precision != "float32" else dtype


def _format(kernel: Kernel) -> str:
    """Of graphc's own kernels, only fused attention uses tensor cores."""
    values = [kernel.dot] if kernel.dot else [*kernel.loads, *(store.target for store in kernel.stores)]
    return "float64" if any(value.dtype == "float64" for value in values) else "float32"
