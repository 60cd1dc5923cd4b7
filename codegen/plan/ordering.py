"""The order in which tasks run, and which buffers may overwrite others: updates and copies, in place."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import networkx as nx

from ...runtime.extents import Sizes
from ..ir.expressions import Buffer
from ..ir.kernel import Kernel
from ..ir.tasks import Block, Nest, Task, dependencies, relocate
from .copies import copies_in, with_reads_apart

_SAFE = -1  # A node that follows every task that can fail.
_LEAST_COPY_BYTES = 16 << 10  # A smaller copy of a temporary costs less than the search for its readers.


def task_graph(tasks: Sequence[Task]) -> nx.DiGraph[int]:
    graph: nx.DiGraph[int] = nx.DiGraph()
    graph.add_nodes_from(range(len(tasks)))
    graph.add_edges_from((first, then) for then, needs in enumerate(dependencies(tasks)) for first in needs)
    return graph


def _reads_only_what_it_replaces(task: Task, old: Buffer, new: Buffer) -> bool:
    """Say whether each element of `old` is read just before that of `new` is written, or never."""
    if not isinstance(task, Kernel):
        return isinstance(task, Nest | Block) and old not in task.reads
    stores = [store for store in task.stores if store.buffer is new]
    reads = [load for load in task.loads if load.buffer is old]
    if not reads:
        return True
    if len(stores) > 1 or stores[0].mode != "fill" or (task.dot and set(reads) & set(task.dot.args)):
        return False
    if task.is_sort:
        return False
    in_step = task.passes <= 1 or not task.at_each_point(stores[0])
    return in_step and all(load.index == stores[0].target.index for load in reads)


def _without_idle_stores(task: Task) -> Task | None:
    if not isinstance(task, Kernel) or task.check:
        return task
    stores = tuple(store for store in task.stores if store.value is not store.target or store.mode == "add")
    return replace(task, stores=stores) if stores else None


class _Ordering:
    """What each task must follow. A task that overwrites a buffer follows all that read what was there."""

    def __init__(self, tasks: Sequence[Task], sizes: Sizes) -> None:
        self.tasks, self.sizes = list(tasks), sizes
        self.places = list(range(len(tasks)))  # Where each would run if nothing were overwritten.
        self.graph = task_graph(tasks)
        self.safe: set[int] = set()  # Once it is set, no overwriting may come before this.
        self.readers: dict[Buffer, set[int]] = defaultdict(set)
        self.writers: dict[Buffer, set[int]] = defaultdict(set)
        for number in range(len(tasks)):
            self._note(number)
        self.copies = {new: (old, n) for n, task in enumerate(tasks) for new, old in copies_in(task).items()}
        self.successors: dict[Buffer, Buffer] = {}  # Each temporary that lives on as its own copy.

    def _note(self, number: int) -> None:
        for buffer in self.tasks[number].reads:
            self.readers[buffer].add(number)
        for buffer in self.tasks[number].writes:
            self.writers[buffer].add(number)

    def _from(self, numbers: Collection[int]) -> set[int]:
        """Give the tasks, and all that must follow them."""
        return {n for layer in nx.bfs_layers(self.graph, list(numbers)) for n in layer}

    def _join(self, before: Collection[int], after: Collection[int]) -> None:
        gate = -2 - len(self.graph)  # Spares an edge from each reader to each writer.
        self.graph.add_edges_from([*((first, gate) for first in before), *((gate, then) for then in after)])

    def _read_early(self, old: Buffer, late: set[int]) -> bool:
        """Move the reads of `old` out of the `late` tasks, if all of them can be."""
        parts = {}
        for number in sorted(self.readers[old] & late):
            kernels = with_reads_apart(self.tasks[number], old, self.sizes)
            others = {buffer for kernel in (kernels or ())[:-1] for buffer in kernel.reads} - {old}
            if kernels is None or any(self.writers[buffer] & late for buffer in others):
                return False
            parts[number] = kernels
        for number, (*early, rest) in parts.items():
            self.tasks[number] = rest
            self.readers[old].remove(number)
            self._note(number)
            for kernel in early:
                new = len(self.tasks)
                self.tasks.append(kernel)
                self.places.append(self.places[number])
                self._note(new)
                needs = {n for b in kernel.reads for n in self.writers[b] if n not in late}
                self.graph.add_edges_from([(new, number), *((need, new) for need in needs)])
        return True

    def guard_against_failure(self) -> None:
        """From now on, overwrite only after every task that can fail."""
        self.safe = {_SAFE}
        self.graph.add_node(_SAFE)
        self.graph.add_edges_from((n, _SAFE) for n, task in enumerate(self.tasks) if task.can_fail)

    def overwrite(self, new: Buffer, old: Buffer) -> bool:
        """Order the tasks so that `new` can lie where `old` does, and say whether that is possible."""
        own, is_copy = self.writers[new], new in self.copies and self.copies[new][0] is old
        if is_copy:  # That store will be idle, so only the changes to the copy must wait.
            own = own - {self.copies[new][1]}
        late = self._from(own)
        if self.safe & late:
            return False
        if is_copy:
            if not self._read_early(old, late):
                return False
        else:
            # With several writers, only one that all the others amend may read the old value.
            first = sorted(own)[:1]
            if not self.readers[old] & late <= {*first}:
                return False
            if len(own) > 1 and self.readers[old] & own and not own <= self._from(first):
                return False
            if not all(_reads_only_what_it_replaces(self.tasks[n], old, new) for n in own):
                return False
        self._join((self.readers[old] - own) | self.safe, own)
        return True

    def reuse_temporaries(self, kept: Collection[Buffer]) -> None:
        """Amend a large temporary itself, in place of a copy, wherever its readers can all go first."""
        for new, (old, number) in reversed(self.copies.items()):
            is_small = isinstance(old.nbytes, int) and old.nbytes < _LEAST_COPY_BYTES
            if is_small or old in kept or old in self.successors or self.writers[new] == {number}:
                continue
            users = self.readers[old] | self.writers[old] | self.readers[new] | self.writers[new]
            can_move = all(isinstance(self.tasks[n], Kernel | Nest | Block) for n in users)
            if self.writers[old] and can_move and self.overwrite(new, old):
                self.successors[old] = new
                self.writers[old] |= self.writers[new] - {number}


def order_tasks(
    tasks: Sequence[Task],
    overwritable: Mapping[Buffer, Buffer],
    results: Collection[Buffer],
    sizes: Sizes,
    *,
    is_atomic: bool = True,
    reuses_temporaries: bool = True,
) -> tuple[list[Task], dict[Buffer, Buffer]]:
    """Give the tasks in running order, and those of the updates (new: old) that are now made in place.

    An old value is overwritten after its last reader. If `is_atomic`, that is also after everything that can
    fail or be interrupted.
    """
    ordering = _Ordering(tasks, sizes)
    if reuses_temporaries:
        ordering.reuse_temporaries(results)
    homes: dict[Buffer, Buffer] = {}
    for old, new in ordering.successors.items():
        homes[old] = homes.get(new, new)
    earliest = {new: old for old, new in homes.items()}
    if is_atomic:
        ordering.guard_against_failure()
    in_place = {
        new: old for new, old in overwritable.items() if ordering.overwrite(earliest.get(new, new), old)
    }

    def priority(number: int) -> tuple[bool, int]:
        if number < 0:
            return False, number
        # A task that makes only results frees memory and takes none, and its operands are in cache now.
        return not all(b in results for b in ordering.tasks[number].writes), ordering.places[number]

    moves = {old: (in_place.get(new, new), 0) for old, new in homes.items()}
    moves |= {new: (old, 0) for new, old in in_place.items()}
    order = nx.lexicographical_topological_sort(ordering.graph, priority)
    kept = (_without_idle_stores(relocate(ordering.tasks[n], moves)) for n in order if n >= 0)
    return [task for task in kept if task], in_place
