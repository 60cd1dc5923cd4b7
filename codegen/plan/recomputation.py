"""Orders of the same kernels that need less memory, because values are computed again instead of kept.

Values that lie idle when memory peaks are dropped, except those that cross from one segment of the plan to
the next. A dropped value's kernels run again, unchanged, just before it is next read:

    f1 f2 f3 f4 b4 b3 b2 b1    ->    f1 f2 | f3 f4 b4 b3 f1' b2 b1      (b2 and b1 read what f1 wrote)

Random draws are functions of a stored state, so they repeat like any other kernel.
"""

from __future__ import annotations

import bisect
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import networkx as nx
import numpy as np

from ...runtime.extents import Sizes
from ..ir.expressions import Buffer
from ..ir.tasks import Block, Collective, Task, copy_kernel, relocate

_ROUNDS = 6  # Each relieves one peak, and adds at most one run of the kernels before it.
_ALLOWANCES = 0.93 ** np.arange(1, 64)  # The shares of the idle bytes that a round tries to keep to.


class _Step(NamedTuple):
    """A task on other buffers. Most orders are only weighed, and renaming inside a kernel is slow."""

    original: Task
    reads: tuple[Buffer, ...]
    writes: tuple[Buffer, ...]

    @staticmethod
    def of(task: Task) -> _Step:
        return _Step(task, tuple(task.reads), tuple(task.writes))

    def renamed(self, names: Mapping[Buffer, Buffer]) -> _Step:
        reads, writes = (tuple(map(names.get, part, part)) for part in (self.reads, self.writes))
        return _Step(self.original, reads, writes)

    def task(self) -> Task:
        pairs = zip(self.original.reads + self.original.writes, self.reads + self.writes, strict=True)
        return relocate(self.original, {old: (new, 0) for old, new in pairs if old is not new})


class Order:
    """`weigh` gives the bytes that a buffer takes in the arena, and 0 for one that lives elsewhere."""

    def __init__(self, steps: Sequence[_Step], weigh: Callable[[Buffer], int]) -> None:
        self.steps, self.weigh = steps, weigh
        self.uses: dict[Buffer, list[int]] = defaultdict(list)
        for time, step in enumerate(steps):
            for buffer in step.reads + step.writes:
                self.uses[buffer].append(time)
        spans = [
            (times[0], times[-1] + 1, weigh(buffer))
            for buffer, times in self.uses.items()
            if times[0] < times[-1] or not isinstance(steps[times[0]].original, Block)
        ]
        self.live = _coverage(spans, len(steps) + 1)  # Less what is private to a loop or a branch.
        self.peak = int(self.live.max())

    @property
    def strain(self) -> float:
        """Give a figure near the peak, which also falls when one of several equal peaks does."""
        return float(np.linalg.norm(self.live, 16))

    def tasks(self) -> list[Task]:
        return [step.task() for step in self.steps]


def _coverage(spans: Sequence[tuple[int, int, int]], length: int) -> np.ndarray:
    """Add up, for each time, the weights of the spans (start, stop, weight) that hold it."""
    changes = [0.0] * (length + 1)
    for start, stop, weight in spans:
        changes[start] += weight
        changes[stop] -= weight
    return np.cumsum(changes[:length])


def _can_fail(task: Task) -> bool:
    """Say whether a task can fail, in which case it keeps its order and never runs again."""
    return task.can_fail or isinstance(task, Collective)


def _constraints(steps: Sequence[_Step], inputs: Container[Buffer]) -> nx.DiGraph[int]:
    """Make the graph of what each step must follow. An input is overwritten only after all that can fail."""
    graph: nx.DiGraph[int] = nx.DiGraph()
    graph.add_nodes_from(range(len(steps)))
    writer: dict[Buffer, int] = {}
    readers: dict[Buffer, list[int]] = defaultdict(list)
    last_to_fail: list[int] = []
    for time, step in enumerate(steps):
        earlier = [writer[buffer] for buffer in step.reads + step.writes if buffer in writer]
        earlier += [reader for buffer in step.writes for reader in readers.pop(buffer, ())]
        if _can_fail(step.original) or any(buffer in inputs for buffer in step.writes):
            earlier += last_to_fail
        graph.add_edges_from((first, time) for first in earlier)
        writer.update(dict.fromkeys(step.writes, time))
        for buffer in step.reads:
            readers[buffer].append(time)
        if _can_fail(step.original):
            last_to_fail = [time]
    return graph


def _shrinking_first(order: Order, inputs: Container[Buffer]) -> Order:
    """Run kernels that write less than they read as soon as they can, and those that write least first.

    So a weight's gradient, which frees an activation, comes before the next layer's.
    """

    def priority(time: int) -> tuple[float, int]:
        step = order.steps[time]
        written, read = (sum(map(order.weigh, part)) for part in (step.writes, step.reads))
        return written if written < read else np.inf, time

    times = nx.lexicographical_topological_sort(_constraints(order.steps, inputs), priority)
    return Order([order.steps[time] for time in times], order.weigh)


class Relief:
    """The ways to lower one order's highest peak."""

    def __init__(self, order: Order, inputs: Container[Buffer]) -> None:
        self.order, self.inputs = order, inputs
        self.time = int(order.live.argmax())
        self.writers: dict[Buffer, list[int]] = defaultdict(list)
        for time, step in enumerate(order.steps):
            for buffer in step.writes:
                self.writers[buffer].append(time)
        self.recipes = self._recipes()
        # From the first kernel that makes each value to its last use before the peak.
        self.spans: dict[Buffer, tuple[int, int]] = {}
        for buffer, recipe in self.recipes.items():
            times = order.uses[buffer]
            last = times[bisect.bisect_right(times, self.time) - 1]
            self.spans[buffer] = (recipe[0], max(last, recipe[-1]))
        idle = [(self.spans[b][0], self.time, order.weigh(b)) for b in self.spans if self._is_idle(b)]
        self.idle = _coverage(idle, self.time)  # Of what has been made up to each time.
        self.crossing = _coverage([(*span, order.weigh(b)) for b, span in self.spans.items()], self.time)

    def _is_idle(self, buffer: Buffer) -> bool:
        return self.spans[buffer][1] < self.time < self.order.uses[buffer][-1]

    def _recipes(self) -> dict[Buffer, list[int]]:
        """Find, for each value that can be made again, the steps that do so: those that share its buffers."""
        steps = self.order.steps
        flags = {flag for step in steps for flag in _flags_in(step.original)}

        def repeats(time: int) -> bool:
            step = steps[time]
            return not (
                time >= self.time
                or _can_fail(step.original)
                or any(b in self.inputs or b in flags for b in step.writes)
                or any(b not in self.inputs and max(self.writers[b], default=0) > time for b in step.reads)
            )

        groups = nx.utils.UnionFind(range(len(steps)))
        for times in self.writers.values():
            groups.union(*times)
        recipes = sorted(sorted(group) for group in groups.to_sets() if all(map(repeats, group)))
        return {
            b: recipe for recipe in recipes for t in recipe for b in steps[t].writes if self.order.weigh(b)
        }

    def cuts(self, allowance: float) -> tuple[int, ...]:
        """Choose each segment's last step. Later ones are shorter, since more is held while they rerun."""
        cuts: list[int] = []
        start, dropped, held = 0, 0.0, 0.0
        while start < self.time and held + self.idle[-1] - dropped > allowance:
            full = int(np.searchsorted(self.idle, dropped + allowance - held, "right"))
            enough = held + self.crossing[start:full] + self.idle[-1] - self.idle[start:full] <= allowance
            if enough.any():
                return (*cuts, start + int(enough.argmax()))
            if full <= start:
                break
            late = self.crossing[(start + full) // 2 : full][::-1]
            cut = full - 1 - int(late.argmin())
            cuts.append(cut)
            start, dropped, held = cut + 1, self.idle[cut], held + self.crossing[cut]
        return tuple(cuts)

    def orders(self) -> Iterator[Order]:
        """Yield the orders from the least work to the most."""
        if self.time:
            for cuts in dict.fromkeys(self.cuts(share * self.idle[-1]) for share in _ALLOWANCES):
                if cuts:
                    yield self.cut_at(cuts)

    def cut_at(self, cuts: Sequence[int]) -> Order:
        steps = self.order.steps
        absent = {
            buffer
            for buffer, (first, last) in self.spans.items()
            if bisect.bisect_left(cuts, first) == bisect.bisect_left(cuts, last) < len(cuts)
        }
        names: dict[Buffer, Buffer] = {}
        copies: dict[int, dict[Buffer, Buffer]] = defaultdict(dict)  # Of inputs, before a step updates them.
        runs = [[step] for step in steps[: self.time + 1]]
        for now in range(len(runs), len(steps)):
            run = []
            again = self._needed(steps[now].reads + steps[now].writes, absent)
            fresh = {buffer: replace(buffer) for time in again for buffer in steps[time].writes}
            names |= fresh
            for time in again:
                step = steps[time].renamed(names)
                for buffer in step.reads:
                    if buffer in self.inputs:
                        update = next((later for later in self.writers[buffer] if later > time), now)
                        if update < now:
                            step = step.renamed({buffer: copies[update].setdefault(buffer, replace(buffer))})
                run.append(step)
            for buffer in fresh:
                if buffer not in self.recipes:  # A result, which stays where it is.
                    del names[buffer]
            runs.append([*run, steps[now].renamed(names)])
        for time, saved in copies.items():
            runs[time][:0] = [_Step.of(copy_kernel(*pair)) for pair in saved.items()]
        return Order(list(itertools.chain.from_iterable(runs)), self.order.weigh)

    def _needed(self, wanted: Sequence[Buffer], absent: set[Buffer]) -> list[int]:
        """List the steps that must run again, in order. What they make is no longer `absent`."""
        pending, times = list(wanted), []
        while pending:
            if (buffer := pending.pop()) in absent:
                for time in self.recipes[buffer]:
                    times.append(time)
                    absent.difference_update(self.order.steps[time].writes)
                    pending += self.order.steps[time].reads
        return sorted(times)


def _flags_in(task: Task) -> Iterator[Buffer]:
    if isinstance(task, Block):
        yield from [task.flag] if task.flag else []
        for inner in task.body + task.otherwise:
            yield from _flags_in(inner)


def leaner_orders(
    tasks: Sequence[Task], inputs: Container[Buffer], results: Container[Buffer], sizes: Sizes
) -> Iterator[Order]:
    """Yield orders with the effect of `tasks`, which may update `inputs` in place, the cheapest first."""

    @functools.cache
    def weigh(buffer: Buffer) -> int:
        outside = buffer in inputs or buffer in results or buffer.constant is not None
        return 0 if outside else sizes(buffer.nbytes)

    given = Order([_Step.of(task) for task in tasks], weigh)
    best = _shrinking_first(given, inputs)  # Even at an equal peak: it holds less while kernels run again.
    if best.peak > 1.1 * given.peak:
        best = given
    yield best
    for _ in range(_ROUNDS):
        start = best
        for order in Relief(start, inputs).orders():
            if order.strain < 0.999 * best.strain:
                best = order
                yield order
        if best is start:
            return
