"""Computes a cheap map again in each kernel that reads it, wherever that moves less memory than storing it.

    c = x - mean;  v = sum(c * c);  y = c * k + b   ->   v = sum((x - mean) ** 2);  y = (x - mean) * k + b

So normalisation stores neither its centred tensor nor its result before the rectifier. A value that a kernel
stores twice, plain and inside a border, is kept only once.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import replace

from ...runtime.extents import Extent, Sizes, product
from ..ir.axes import by_stride, dense_index, indices_in, regroup
from ..ir.expressions import Buffer, Expr, Fold, Load, in_order, move_axes, substituted
from ..ir.kernel import Kernel, Store
from ..ir.tasks import Task
from ..maths.costs import total_cost

_LEAST_BYTES = 256 << 10  # What is smaller stays in cache, where a load costs less than arithmetic.
_MOST_COST = 12  # In simple instructions, of the formula.
_INSTRUCTIONS_PER_READ = 12  # On vectors, in the time that it takes to read one from beyond L2.
_MOST_EXPRESSIONS = 120
_WRITE_COST = 2  # In reads: a line is fetched before it is written.


def _from_memory(kernel: Kernel, store: Store) -> Expr | None:
    """Give the store's value in terms of what the kernel reads, and of what else it stores."""
    others = {s.value: s.target for s in kernel.stores if s is not store and s.mode == "fill"}
    if store.value in others:
        return others[store.value]
    parts = in_order([store.value], others.__contains__)
    if any(isinstance(part, Fold) and part not in others for part in parts):
        return None
    value = substituted([store.value], others)[store.value]
    return value if _cost(value) <= _MOST_COST else None


def _cost(value: Expr) -> int:
    """Count the instructions for each element, beyond the one load that reading the value would take."""
    return total_cost(part for part in in_order([value]) if part.axes == value.axes) - 1


def _inlined(
    reader: Kernel, value: Expr, target: Load, shape: Sequence[Extent], sizes: Sizes
) -> Kernel | None:
    """Give the reader with the value in place of its loads, if it reads each element once."""
    loads = [x for x in reader.loads if x.buffer is target.buffer]
    if len(loads) != 1 or (reader.dot and loads[0] in reader.dot.args):
        return None
    [read], own = loads, by_stride(target.index, sizes)
    axes = by_stride(read.index, sizes)
    if (
        read.index != dense_index(axes, reader.shape)
        or product(reader.shape[a] for a in axes) != target.buffer.size
    ):
        return None
    if not read.axes.issuperset(range(reader.outer)):
        return None
    mapping = regroup(indices_in([value]), own, tuple(shape), axes, reader.shape)
    if mapping is None:
        return None
    moved = move_axes([value], mapping)[value]
    result = reader.replacing(read, moved)
    return result if len(result.expressions) <= _MOST_EXPRESSIONS else None


def _bytes_read(kernel: Kernel, least: int, sizes: Sizes) -> int:
    return sum(size for buffer in kernel.reads if (size := sizes(buffer.nbytes)) >= least)


def with_cheap_maps_inlined(tasks: Sequence[Task], kept: Container[Buffer], sizes: Sizes) -> list[Task]:
    """Give the same effect on the `kept` buffers. It may leave stores that nothing reads."""
    tasks = list(tasks)
    readers: dict[Buffer, set[int]] = defaultdict(set)
    writers: dict[Buffer, set[int]] = defaultdict(set)
    for place, task in enumerate(tasks):
        for buffer in task.reads:
            readers[buffer].add(place)
        for buffer in task.writes:
            writers[buffer].add(place)

    def inline(place: int, producer: Kernel, store: Store) -> None:
        buffer, size = store.buffer, sizes(store.buffer.nbytes)
        is_dense = store.target.index == dense_index(by_stride(store.target.index, sizes), producer.shape)
        if buffer in kept or size < _LEAST_BYTES or writers[buffer] != {place} or not is_dense:
            return
        value = (
            _from_memory(producer, store) if store.mode == "fill" and producer.order != "scatter" else None
        )
        sources = {x.buffer for x in in_order([value]) if isinstance(x, Load)} if value else set()
        if value is None or any(
            b in tasks[later].amends for b in sources for later in writers[b] if later > place
        ):
            return
        new = {}
        saved = _WRITE_COST * size - len(readers[buffer]) * size * _cost(value) // _INSTRUCTIONS_PER_READ
        for at in readers[buffer]:
            if not isinstance(old := tasks[at], Kernel):
                return
            if (found := _inlined(old, value, store.target, producer.shape, sizes)) is None:
                return
            new[at] = found
            saved += _bytes_read(old, size // 8, sizes) - _bytes_read(found, size // 8, sizes)
        if saved > 0:
            tasks[place] = replace(producer, stores=tuple(s for s in producer.stores if s is not store))
            for at, found in new.items():
                tasks[at] = found
                for source in sources:
                    readers[source].add(at)

    for place in range(len(tasks)):
        for buffer in tasks[place].writes:
            if isinstance(producer := tasks[place], Kernel):
                inline(place, producer, next(store for store in producer.stores if store.buffer is buffer))
    return tasks
