"""Runs launches in the simulator: whole, or on a sample of their blocks where a call has too much work."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...codegen.ir.expressions import Buffer
from ...runtime.cache import Cache
from ...runtime.cuda.survey import LINE_BYTES, Journal, Surveyor
from ...runtime.extents import Sizes
from ...runtime.plan import GridSchedule, Launch
from ...runtime.toolchain import Compiler
from .agreement import Elements
from .drafts import Draft

# In operations. Blocks are sampled so that no kernel takes more than the one, nor a call more than the other.
_KERNEL_WORK, _CALL_WORK = 60_000_000, 600_000_000
_FEWEST_BLOCKS = 3


class Sample(NamedTuple):
    complaint: str | None  # Why the launch would fail on a GPU.
    journals: dict[Buffer, Journal]
    is_whole: bool


class Sampler:
    def __init__(self, draft: Draft, sizes: Sizes, compiler: Compiler, cache: Cache) -> None:
        self.covered: dict[str, float] = {}  # For each kernel that ran, the share of its blocks.
        self._draft, self._surveyor = draft, Surveyor(compiler, cache)
        self._kernels = self._surveyor.build.kernels(draft.sources)
        work: Counter[str] = Counter()
        for launch in draft.launches:
            work[launch.source.name] += self._operations(launch, sizes)
        self._shares, left = {}, float(_CALL_WORK)
        for place, (name, amount) in enumerate(
            reversed(work.most_common())
        ):  # What one spares, the next gets.
            allowed = min(amount, _KERNEL_WORK, left / (len(work) - place))
            self._shares[name], left = allowed / amount if amount else 1, left - allowed

    def run(self, launch: Launch, buffers: Sequence[np.ndarray], sizes: Sizes, in_full: bool) -> Sample:
        """Run a launch on the bytes of its buffers, and note its accesses in the draft."""
        assert isinstance(launch.schedule, GridSchedule)
        name, blocks = launch.source.name, sizes(launch.schedule.blocks)
        if not blocks:
            return Sample(None, {}, False)
        share = 1 if in_full else self._shares[name]
        visits = min(max(math.floor(blocks * share), _FEWEST_BLOCKS), blocks)
        words = np.array([*(buffer.ctypes.data for buffer in buffers), *map(sizes, launch.scalars)], np.int64)
        bounds = np.array([buffer.size for buffer in buffers], np.int64)
        grid = self._kernels[name], blocks, launch.schedule.threads
        complaint, counts, journals = self._surveyor.launch(*grid, words, bounds, visits)
        self.covered[name] = max(visits / blocks, self.covered.get(name, 0))
        if work := self._operations(launch, sizes):
            self._draft.accesses_per_operation[id(launch)] = counts.times(blocks / visits / work)
        by_buffer = dict(zip(self._draft.written(launch).addresses, journals, strict=True))
        return Sample(complaint, by_buffer, visits == blocks)

    def _operations(self, launch: Launch, sizes: Sizes) -> int:
        return sum(self._draft.operations(launch, sizes))


def undone(array: np.ndarray, journal: Journal) -> Elements:
    """Put back what a launch changed in an array, and give the values that it had left there."""
    per_line, bits = LINE_BYTES // array.itemsize, f"u{array.itemsize}"
    positions = np.add.outer(journal.lines * per_line, np.arange(per_line)).ravel()
    old, new = journal.before.view(array.dtype), array.take(positions, mode="clip")
    changed = (old.view(bits) != new.view(bits)) & (positions < array.size)
    changes = Elements(positions, new).where(changed)
    array[changes.positions] = old[changed]
    return changes
