"""Chooses the kernels that run together tile by tile, as a `Nest`.

It starts from a buffer too large for the cache, takes the kernels that use it, and adds their other large
buffers for as long as that pays. So it finds attention, the three phases of Winograd's convolution and the
logits of a large vocabulary, and knows none of them by name.

A large buffer that is cheap to make, and is needed again much later, is made again there. That is how the
gradient of attention recomputes its scores, which then never reach memory.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...runtime.extents import Extent, Sizes, product
from ...runtime.target import CpuTarget
from ..ir.expressions import Buffer
from ..ir.kernel import Kernel
from ..ir.tasks import Block, Nest, Task, dependencies, relocate
from .fusion import without_dead_stores
from .skipping import without_masked_columns
from .tiling import Limits, Tiling, can_tile, tiled_kernels

_MOST_MEMBERS = 16
_NEST_REUSE, _LOOP_REUSE = 48, 256  # The second is for a plain loop, whose every launch the threads share.
_LOOP_CACHES = 16  # A tile of such a loop stays in the last level of the cache, which is this many L2s.
_TASKS_PER_CORE = 4
_SAVED_CYCLES = 0.25  # For each byte that is neither written to memory nor read back.
_FETCH_COST = 3  # In multiply-adds, of fetching a weight from beyond L2.
_HUGE_CACHES = 128  # A buffer of this many L2s is worth some time to be rid of.
_RECOMPUTED_CACHES, _RECOMPUTED_TERMS, _RECOMPUTED_RATIO = 8, 128, 4


class _Group(NamedTuple):
    """Kernels in their order, and how to tile them. The first `grid` levels run side by side."""

    tiling: Tiling
    private: frozenset[Buffer]
    grid: int
    saved_cycles: float

    @property
    def kernels(self) -> list[Kernel]:
        return [member.kernel for member in self.tiling.members]


class _Nester:
    def __init__(
        self,
        tasks: Sequence[Task],
        kept: Collection[Buffer],
        target: CpuTarget,
        sizes: Sizes,
        holds: Callable[[Extent], bool],
    ) -> None:
        self.kept, self.target, self.sizes, self.holds = kept, target, sizes, holds
        self._take(tasks)

    def _take(self, tasks: Iterable[Task]) -> None:
        self.tasks = list(tasks)
        self.places = {task: place for place, task in enumerate(self.tasks)}
        self.readers: dict[Buffer, list[Task]] = defaultdict(list)
        self.writers: dict[Buffer, list[Task]] = defaultdict(list)
        for task in self.tasks:
            for buffer in task.reads:
                self.readers[buffer].append(task)
            for buffer in task.writes:
                self.writers[buffer].append(task)

    def _bytes(self, buffer: Buffer) -> int:
        return self.sizes(buffer.nbytes)

    def large(self, buffers: Iterable[Buffer]) -> list[Buffer]:
        """Give those that could become private, and are worth it, the largest first."""
        passed = (
            b for b in dict.fromkeys(buffers) if self.writers[b] and self.readers[b] and b not in self.kept
        )
        return sorted(
            (b for b in passed if self._bytes(b) >= 2 * self.target.l2_bytes), key=lambda b: -self._bytes(b)
        )

    def _window(self, tasks: Collection[Task]) -> tuple[int, list[Task], set[Task], set[Task]]:
        """Give the stretch that holds the tasks, with what in it comes after one of them, and before one."""
        places = [self.places[task] for task in tasks]
        window = self.tasks[min(places) : max(places) + 1]
        needs, later, earlier = dependencies(window), set(tasks), set(tasks)
        for task, own in zip(window, needs, strict=True):
            later.update([task] if any(window[k] in later for k in own) else [])
        for task, own in zip(reversed(window), reversed(needs), strict=True):
            earlier.update([window[k] for k in own] if task in earlier else [])
        return min(places), window, later, earlier

    def group(self, tasks: Collection[Task], private: frozenset[Buffer]) -> _Group | None:
        """Tile the tasks, with all that lies on a path from one of them to another."""
        if not all(isinstance(task, Kernel) and can_tile(task) for task in tasks):
            return None
        _, window, later, earlier = self._window(tasks)
        between = [task for task in window if task in later and task in earlier]
        kernels = [task for task in between if isinstance(task, Kernel) and can_tile(task)]
        if len(kernels) < len(between) or len(kernels) > _MOST_MEMBERS:
            return None
        tiling = Tiling(kernels, Limits(self.target.l2_bytes * 5 // 8, _NEST_REUSE), self.sizes, self.holds)
        grid, count, cores = 0, 1, self.target.cores
        for level in tiling.levels:
            if level.is_sequential or count >= _TASKS_PER_CORE * cores:
                break
            grid, count = grid + 1, count * self.sizes(level.count)
        if not grid or (count % cores and count < 2 * cores):
            limits = Limits(_LOOP_CACHES * self.target.l2_bytes, _LOOP_REUSE)
            grid, tiling = 0, Tiling(kernels, limits, self.sizes, self.holds)
        if tiling.tiles < 4 or any(set(self.writers[b]) - set(kernels) for b in tiling.lengths):
            return None
        return _Group(tiling, private, grid, self._saved_cycles(tiling, private, grid))

    def _saved_cycles(self, tiling: Tiling, private: Collection[Buffer], grid: int) -> float:
        sizes = [self._bytes(buffer) for buffer in private]
        share = 1 if grid and tiling.tile_bytes <= 1.5 * self.target.l2_bytes else 0.5
        share /= 1 + tiling.tile_bytes // (2 * _LOOP_CACHES * self.target.l2_bytes)
        saved = sum(
            size * (share * _SAVED_CYCLES + (size >= _HUGE_CACHES * self.target.l2_bytes)) for size in sizes
        )
        for kernel, reuse in tiling.reuse.items():
            saved -= self.sizes(product(kernel.shape)) / reuse * _FETCH_COST / (self.target.vector_bytes / 2)
        return saved

    def _users(self, buffers: Iterable[Buffer]) -> set[Task]:
        return {task for buffer in buffers for task in self.writers[buffer] + self.readers[buffer]}

    def _spills_more(self, group: _Group, buffer: Buffer) -> bool:
        """Say whether the buffer's readers write a larger one, which a nest of its own might spare."""
        written = self.large(
            b for task in self.readers[buffer] for b in task.writes if b not in group.private
        )
        return any(self._bytes(b) > self._bytes(buffer) for b in written)

    def _improves(self, new: _Group, old: _Group, buffer: Buffer) -> bool:
        """Say whether the new group is better. Its tile may grow much only to be rid of a huge buffer."""
        room = max(self.target.l2_bytes * 5 // 4, old.tiling.tile_bytes * 9 // 4)
        is_huge = self._bytes(buffer) >= _HUGE_CACHES * self.target.l2_bytes
        fits = new.tiling.tile_bytes <= room or (is_huge and new.tiling.tile_bytes <= self._bytes(buffer))
        return fits and new.saved_cycles > old.saved_cycles

    def grown(self, seed: Buffer) -> _Group | None:
        best, tried = self.group(self._users([seed]), frozenset([seed])), {seed}
        if best and self._spills_more(best, seed):
            return None
        while best:
            touched = [b for kernel in best.kernels for b in kernel.writes + kernel.reads if b not in tried]
            if not (candidates := self.large(touched)):
                return best if best.saved_cycles > 0 else None
            tried.add(buffer := candidates[0])
            private = best.private | {buffer}
            other = self.group(self._users(private), private)
            if other and self._improves(other, best, buffer) and not self._spills_more(other, buffer):
                best = other
        return None

    def replace(self, group: _Group) -> None:
        members = set(group.kernels)
        first, window, later, _ = self._window(members)
        inside = {
            b for b in group.tiling.lengths if b not in self.kept and members.issuperset(self.readers[b])
        }
        before, after = (
            [t for t in window if t not in members and (t in later) == side] for side in (False, True)
        )
        nest = _as_tasks(group.tiling, inside, group.grid)
        self._take([*self.tasks[:first], *before, *nest, *after, *self.tasks[first + len(window) :]])

    def _recipe(self, buffer: Buffer) -> list[Kernel] | None:
        """Give the kernels that make a buffer from much smaller ones, if that is quick."""
        kernels: list[Kernel] = []
        pending, given = [buffer], set()
        while pending:
            match self.writers[pending.pop()]:
                case [Kernel() as kernel] if can_tile(kernel) and len(kernels) < _MOST_MEMBERS // 4:
                    large = [b for b in kernel.reads if b.size == buffer.size and self.writers[b]]
                    given.update(set(kernel.reads).difference(large))
                    pending += [] if kernel in kernels else large
                    kernels += [] if kernel in kernels else [kernel]
                case _:
                    return None
        terms = sum(self.sizes(product(kernel.shape)) for kernel in kernels if kernel.dot)
        first = min(self.places[kernel] for kernel in kernels)
        if terms > _RECOMPUTED_TERMS * self.sizes(buffer.size):
            return None
        if any(self.places[task] > first for b in given for task in self.writers[b] if b in task.amends):
            return None
        points = [
            _points_read(kernel, b, self.sizes) for kernel in kernels for b in kernel.reads if b in given
        ]
        is_small = _RECOMPUTED_RATIO * sum(points) <= self.sizes(buffer.size)
        return sorted(kernels, key=self.places.__getitem__) if is_small else None

    def recompute_for_late_readers(self, buffer: Buffer) -> None:
        if self._bytes(buffer) < _RECOMPUTED_CACHES * self.target.l2_bytes or not (
            recipe := self._recipe(buffer)
        ):
            return
        readers, early = self.readers[buffer], 0
        while early < len(readers) and self.group({*recipe, *readers[: early + 1]}, frozenset()):
            early += 1
        if not 0 < early < len(readers):
            return
        split = self.places[readers[early]]
        copies = {b: replace(b) for kernel in recipe for b in kernel.writes if b.size == buffer.size}
        homes = {old: (new, 0) for old, new in copies.items()}
        again = [replace(k, stores=tuple(s for s in k.stores if s.buffer in copies)) for k in recipe]
        self._take([*self.tasks[:split], *(relocate(task, homes) for task in again + self.tasks[split:])])


def _points_read(kernel: Kernel, buffer: Buffer, sizes: Sizes) -> int:
    reached = (math.prod(sizes(kernel.shape[a]) for a in x.axes) for x in kernel.loads if x.buffer is buffer)
    return min(sum(reached), sizes(buffer.size))


def _as_tasks(tiling: Tiling, private: Collection[Buffer], grid: int) -> list[Task]:
    """Give a nest, or with no `grid` a plain loop."""
    tiled = tiled_kernels(tiling, private)
    body: list[Task] = (
        without_masked_columns(tiled.members, tiled.private, tiling.holds) if grid else [*tiled.members]
    )
    for level, before, after in list(zip(tiling.levels, tiled.before, tiled.after, strict=True))[grid:][::-1]:
        body = [*before, Block(tuple(body), counter=level.counter, count=level.count), *after]
    if not grid:
        return body
    written = dict.fromkeys(b for member in tiling.members for b in member.kernel.writes if b not in private)
    return [Nest({level.counter: level.count for level in tiling.levels[:grid]}, tuple(body), tuple(written))]


def with_nests(
    tasks: Sequence[Task],
    kept: Collection[Buffer],
    target: CpuTarget,
    sizes: Sizes,
    holds: Callable[[Extent], bool],
) -> list[Task]:
    """Give the same effect on the `kept` buffers."""
    nester = _Nester(tasks, kept, target, sizes, holds)
    for buffer in nester.large(list(nester.writers)):
        nester.recompute_for_late_readers(buffer)
    if nester.tasks != tasks:
        nester = _Nester(without_dead_stores(nester.tasks, kept), kept, target, sizes, holds)
    for buffer in nester.large(list(nester.writers)):
        if nester.large([buffer]) and (group := nester.grown(buffer)):
            nester.replace(group)
    return nester.tasks
