"""Fuses kernels with their producers, the most memory traffic first, and drops stores that nothing reads.

z = x . W;  h = tanh(z + b)               one product, with an epilogue; z is never stored
m = max(z);  e = exp(z - m);  s = sum(e)  one kernel, which passes twice over each row
"""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Container, Sequence
from dataclasses import dataclass, field, replace

from ...runtime.extents import Sizes
from ..ir.expressions import Buffer
from ..ir.kernel import Kernel
from ..ir.origins import join_sites
from ..ir.tasks import Task, dependencies
from .merging import MAX_BUFFERS, MAX_EXPRESSIONS, can_merge, merged

_SEARCH_LIMIT = 300  # Kernels visited in one search, before a fusion is given up. Keeps time linear.


@dataclass(eq=False)
class _Group:
    task: Task
    number: int
    depth: int = 0  # More than that of every group that it needs.
    needs: dict[_Group, None] = field(default_factory=dict)
    feeds: dict[_Group, None] = field(default_factory=dict)


def _depends_indirectly(consumer: _Group, producer: _Group) -> bool:
    pending = [group for group in consumer.needs if group.depth > producer.depth]
    seen = set(pending)
    while pending:
        group = pending.pop()
        if producer in group.needs or len(seen) > _SEARCH_LIMIT:
            return True
        deeper = [need for need in group.needs if need.depth > producer.depth and need not in seen]
        seen.update(deeper)
        pending += deeper
    return False


def _absorb(consumer: _Group, producer: _Group) -> None:
    del consumer.needs[producer], producer.feeds[consumer]
    for need in producer.needs:
        del need.feeds[producer]
        need.feeds[consumer] = consumer.needs[need] = None
    for fed in producer.feeds:
        del fed.needs[producer]
        fed.needs[consumer] = consumer.feeds[fed] = None
    consumer.depth = 1 + max((need.depth for need in consumer.needs), default=0)
    pending = [consumer]
    while pending:
        group = pending.pop()
        for fed in group.feeds:
            if fed.depth <= group.depth:
                fed.depth = group.depth + 1
                pending.append(fed)


def _in_order(groups: Collection[_Group]) -> list[Task]:
    waiting = {group: len(group.needs) for group in groups}
    ready = [(group.number, group) for group in groups if not group.needs]
    heapq.heapify(ready)
    tasks = []
    while ready:
        _, group = heapq.heappop(ready)
        tasks.append(group.task)
        for fed in group.feeds:
            waiting[fed] -= 1
            if not waiting[fed]:
                heapq.heappush(ready, (fed.number, fed))
    return tasks


def without_dead_stores(tasks: Sequence[Task], kept: Collection[Buffer]) -> list[Task]:
    read, result = set(kept), []
    for task in reversed(tasks):
        if isinstance(task, Kernel) and not task.check:
            stores = tuple(store for store in task.stores if store.buffer in read)
            if not stores:
                continue
            task = task if len(stores) == len(task.stores) else replace(task, stores=stores)
        read.update(task.reads)
        result.append(task)
    return result[::-1]


def fuse(
    tasks: Sequence[Task],
    kept: Collection[Buffer],
    sizes: Sizes,
    consumes: Callable[[Kernel], bool] = can_merge,
    join: Callable[[Kernel, Kernel, Container[Buffer], Sizes], Kernel | None] = merged,
) -> list[Task]:
    """Give the same effect on the `kept` buffers, with each kernel that `consumes` joined to producers."""
    tasks = without_dead_stores(tasks, kept)
    writers = Counter(buffer for task in tasks for buffer in task.writes)
    pieced = {buffer for buffer, count in writers.items() if count > 1}
    readers: dict[Buffer, int] = defaultdict(int, Counter(buffer for task in tasks for buffer in task.reads))
    groups = [_Group(task, number) for number, task in enumerate(tasks)]
    successor: dict[_Group, _Group] = {}

    def current(group: _Group) -> _Group:
        while group in successor:
            group = successor[group]
        return group

    def fuse_once(group: _Group, consumer: Kernel) -> Kernel | None:
        def traffic(need: _Group) -> int:
            return sum(sizes(buffer.nbytes) for buffer in need.task.writes if buffer in consumer.reads)

        for need in sorted(group.needs, key=lambda need: (-traffic(need), -need.depth)):
            producer = need.task
            if not isinstance(producer, Kernel) or not can_merge(producer):
                continue
            kernel = join(producer, consumer, pieced, sizes)
            if kernel is None or _depends_indirectly(group, need):
                continue
            for buffer in producer.reads + consumer.reads:
                readers[buffer] -= 1
            for buffer in kernel.reads:
                readers[buffer] += 1
            _absorb(group, need)
            successor[need] = group
            return replace(
                kernel, stores=tuple(s for s in kernel.stores if readers[s.buffer] or s.buffer in kept)
            )
        return None

    for group, needs in zip(groups, dependencies(tasks), strict=True):
        for number in sorted(needs):
            need = current(groups[number])
            group.needs[need] = need.feeds[group] = None
        group.depth = 1 + max((need.depth for need in group.needs), default=0)
        while (
            isinstance(group.task, Kernel)
            and consumes(group.task)
            and (kernel := fuse_once(group, group.task))
        ):
            group.task = kernel
    return without_dead_stores(_in_order([group for group in groups if group not in successor]), kept)


def _is_map(task: Task) -> bool:
    plain = isinstance(task, Kernel) and not (task.inner or task.check or task.order == "scatter")
    return plain and isinstance(task, Kernel) and all(store.mode == "fill" for store in task.stores)


def with_siblings_joined(tasks: Sequence[Task]) -> list[Task]:
    """Join independent maps of one shape, since a loop pays for every launch at every step."""
    joined: list[Task] = []
    places: list[int] = []
    for task, needs in zip(tasks, dependencies(tasks), strict=True):
        earliest = max([0, len(joined) - _SEARCH_LIMIT, *(places[need] + 1 for need in needs)])
        for place in range(earliest, len(joined)):
            host = joined[place]
            if not (isinstance(host, Kernel) and isinstance(task, Kernel) and host.shape == task.shape):
                continue
            both = replace(host, stores=host.stores + task.stores, sites=join_sites(host.sites, task.sites))
            fits = (
                len(both.expressions) <= MAX_EXPRESSIONS and len({*both.reads, *both.writes}) <= MAX_BUFFERS
            )
            if fits and _is_map(host) and _is_map(task):
                joined[place] = both
                places.append(place)
                break
        else:
            places.append(len(joined))
            joined.append(task)
    return joined
