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
_COUNTED_SHARE = 0.5  # Above this, a sample and then an unsurveyed run take longer than a survey of all.


class Sample(NamedTuple):
    complaint: str | None  # Why the launch would fail on a GPU.
    journals: dict[Buffer, Journal]
    is_whole: bool
    originals: dict[Buffer, np.ndarray]  # The bytes of what it wrote, where no journal was kept.

    def taken_back(self, buffer: Buffer, array: np.ndarray) -> Elements:
        """Put back what the launch changed in a buffer's array, and give the elements to judge."""
        if not self.is_whole:
            return undone(array, self.journals[buffer])
        found = Elements(None, array.copy())
        if buffer in self.originals:
            array.view(np.uint8)[:] = self.originals.pop(buffer)
        else:
            _restore(array, self.journals[buffer])
        return found


class Sampler:
    def __init__(self, draft: Draft, sizes: Sizes, compiler: Compiler, cache: Cache) -> None:
        self.covered: dict[str, float] = {}  # For each kernel that ran, the share of its blocks.
        self._draft, self._surveyor = draft, Surveyor(compiler, cache)
        self._kernels = self._surveyor.build.kernels(draft.sources)
        work: Counter[str] = Counter()
        for launch in draft.launches:
            work[launch.source.name] += self._operations(launch, sizes)
        self._shares, left = {}, float(_CALL_WORK)
        # What one spares, the next gets.
        for place, (name, amount) in enumerate(reversed(work.most_common())):
            allowed = min(amount, _KERNEL_WORK, left / (len(work) - place))
            self._shares[name], left = allowed / amount if amount else 1, left - allowed

    def run(self, launch: Launch, buffers: Sequence[np.ndarray], sizes: Sizes, in_full: bool) -> Sample:
        """Run a launch on the bytes of its buffers, and note its accesses in the draft."""
        assert isinstance(launch.schedule, GridSchedule)
        name, blocks = launch.source.name, sizes(launch.schedule.blocks)
        if not blocks:
            return Sample(None, {}, False, {})
        visits = min(max(math.floor(blocks * self._shares[name]), _FEWEST_BLOCKS), blocks)
        if in_full and visits > blocks * _COUNTED_SHARE:
            visits = blocks
        words = np.array([*(buffer.ctypes.data for buffer in buffers), *map(sizes, launch.scalars)], np.int64)
        bounds = np.array([buffer.size for buffer in buffers], np.int64)
        grid = self._kernels[name], blocks, launch.schedule.threads
        complaint, counts, journals = self._surveyor.launch(*grid, words, bounds, visits)
        self.covered[name] = max(1 if in_full else visits / blocks, self.covered.get(name, 0))
        if work := self._operations(launch, sizes):
            self._draft.accesses_per_operation[id(launch)] = counts.times(blocks / visits / work)
        members, addresses = self._draft.written(launch)
        by_buffer = dict(zip(addresses, journals, strict=True))
        if complaint or not in_full or visits == blocks:
            return Sample(complaint, by_buffer, visits == blocks, {})
        # Counting costs more than the kernel itself, so the counts are those of the sample.
        for data, journal in zip(buffers, journals, strict=True):
            _restore(data, journal)
        written = {buffer for member in members for buffer in member.writes}
        originals = {b: data.copy() for b, data in zip(addresses, buffers, strict=True) if b in written}
        return Sample(self._surveyor.launch_unsurveyed(*grid, words, bounds), by_buffer, True, originals)

    def _operations(self, launch: Launch, sizes: Sizes) -> int:
        return sum(self._draft.operations(launch, sizes))


def _restore(array: np.ndarray, journal: Journal) -> np.ndarray:
    """Put back the lines that a launch may have changed in an array, and give them as it had left them."""
    data, line = array.view(np.uint8), f"V{LINE_BYTES}"
    count, rest = divmod(data.size, LINE_BYTES)
    lines, old, new = data[: count * LINE_BYTES].view(line), journal.before.view(line), journal.before.copy()
    is_short = journal.lines == count  # The array may end within its last line.
    whole = ~is_short if is_short.any() else slice(None)
    new.view(line)[whole] = lines[journal.lines[whole]]
    lines[journal.lines[whole]] = old[whole]
    for start in np.flatnonzero(is_short) * LINE_BYTES:
        new[start : start + rest] = data[-rest:]
        data[-rest:] = journal.before[start : start + rest]
    return new


def undone(array: np.ndarray, journal: Journal) -> Elements:
    """Put back what a launch changed in an array, and give the values that it had left there."""
    per_line, bits, new = LINE_BYTES // array.itemsize, f"u{array.itemsize}", _restore(array, journal)
    found = Elements(
        np.add.outer(journal.lines * per_line, np.arange(per_line)).ravel(), new.view(array.dtype)
    )
    changed = journal.before.view(bits) != new.view(bits)
    return found if changed.all() else found.where(changed)
