"""The order in which tasks run, and which updates may overwrite their shared variable."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import networkx as nx

from ..ir.expressions import Buffer
from ..ir.kernel import Kernel
from ..ir.tasks import Nest, Task, dependencies, relocate


def task_graph(tasks: Sequence[Task]) -> nx.DiGraph[int]:
    graph: nx.DiGraph[int] = nx.DiGraph()
    graph.add_nodes_from(range(len(tasks)))
    graph.add_edges_from((first, then) for then, needs in enumerate(dependencies(tasks)) for first in needs)
    return graph


def _reads_only_what_it_replaces(task: Task, old: Buffer, new: Buffer) -> bool:
    """Whether each element of `old` is read just before the same element of `new` is written, or never."""
    if not isinstance(task, Kernel):
        return isinstance(task, Nest) and old not in task.reads
    stores = [store for store in task.stores if store.buffer is new]
    reads = [load for load in task.loads if load.buffer is old]
    if not reads:
        return True
    if len(stores) > 1 or stores[0].mode != "fill" or (task.dot and set(reads) & set(task.dot.args)):
        return False
    if any(fold.op == "argsort" for fold in task.folds):
        return False
    in_step = task.passes <= 1 or not task.at_each_point(stores[0])
    return in_step and all(load.index == stores[0].target.index for load in reads)


def _without_idle_stores(task: Task) -> Task | None:
    if not isinstance(task, Kernel) or task.check:
        return task
    stores = tuple(store for store in task.stores if store.value is not store.target or store.mode == "add")
    return replace(task, stores=stores) if stores else None


def order_tasks(
    tasks: Sequence[Task], overwritable: Mapping[Buffer, Buffer], results: Collection[Buffer]
) -> tuple[list[Task], dict[Buffer, Buffer]]:
    """The tasks in running order, and those of the updates (new: old) that are now made in place.

    An old value is overwritten after its last reader, and after everything that can fail or be interrupted.
    """
    graph = task_graph(tasks)
    readers: dict[Buffer, set[int]] = defaultdict(set)
    writers: dict[Buffer, set[int]] = defaultdict(set)
    for number, task in enumerate(tasks):
        for buffer in task.reads:
            readers[buffer].add(number)
        for buffer in task.writes:
            writers[buffer].add(number)
    safe = -1  # A node that follows every task that can fail.
    graph.add_node(safe)
    graph.add_edges_from((n, safe) for n, task in enumerate(tasks) if task.can_fail)

    in_place: dict[Buffer, Buffer] = {}
    for new, old in overwritable.items():
        own = writers[new]
        # With several writers, only one that all the others amend may read the old value.
        followers = own - {min(own, default=0)}
        amend_first = followers <= nx.descendants(graph, min(own)) if readers[old] & own else True
        if readers[old] & followers or not amend_first:
            continue
        if not all(_reads_only_what_it_replaces(tasks[n], old, new) for n in own):
            continue
        before = (readers[old] - own) | {safe}
        if not any(n in before for layer in nx.bfs_layers(graph, list(own)) for n in layer):
            gate = safe - 1 - len(in_place)  # Spares an edge from each reader to each writer.
            graph.add_edges_from([*((first, gate) for first in before), *((gate, then) for then in own)])
            in_place[new] = old

    def priority(number: int) -> tuple[bool, int]:
        # A task that makes only results frees memory and takes none, and its operands are in cache now.
        return number > safe and not all(buffer in results for buffer in tasks[number].writes), number

    homes = {new: (old, 0) for new, old in in_place.items()}
    order = nx.lexicographical_topological_sort(graph, priority)
    kept = (_without_idle_stores(relocate(tasks[n], homes)) for n in order if n > safe)
    return [task for task in kept if task], in_place
