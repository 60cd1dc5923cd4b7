"""Counts the work in a launch: its operations, and the bytes of device memory that it reads and writes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...codegen.gpu.scatter import SortedScatter
from ...codegen.gpu.sorting import Merge
from ...codegen.gpu.split_k import is_split
from ...codegen.ir.dtypes import itemsize
from ...codegen.ir.expressions import Buffer, Load
from ...codegen.ir.kernel import Kernel
from ...codegen.maths.costs import total_cost
from ...runtime.extents import Sizes, product


class Footprint(NamedTuple):
    """By buffer, the bytes that a launch reads and those that it writes. An element counts once in each."""

    reads: dict[Buffer, int]
    writes: dict[Buffer, int]


class _Lattice(NamedTuple):
    """The elements that an access meets: from `start`, so many steps of each stride, the shortest first."""

    start: int
    steps: tuple[tuple[int, int], ...]

    @property
    def points(self) -> int:
        return math.prod(count for _, count in self.steps)

    def span(self, axes: int | None = None) -> int:
        return 1 + sum(stride * (count - 1) for stride, count in self.steps[:axes])

    @property
    def repeats(self) -> bool:
        return any(stride < self.span(axis) for axis, (stride, _) in enumerate(self.steps))


def operations(kernel: Kernel, sizes: Sizes) -> int:
    points = sizes(product(kernel.shape[is_split(kernel) :]))
    return points * (2 if kernel.dot else total_cost(kernel.expressions) + len(kernel.stores))


def footprint(kernels: Sequence[Kernel], sizes: Sizes) -> Footprint:
    """Count for the kernels of one launch. Indices that come from data are taken not to repeat."""
    reads = [(kernel, load) for kernel in kernels for load in kernel.loads]
    reads += [(kernel, store.target) for kernel in kernels for store in kernel.stores if store.mode == "add"]
    writes = [(kernel, store.target) for kernel in kernels for store in kernel.stores]
    found = Footprint(_bytes_met(reads, sizes), _bytes_met(writes, sizes))
    for kernel in kernels:
        if isinstance(schedule := kernel.schedule, SortedScatter):
            found.reads.update({buffer: sizes(buffer.nbytes) for buffer in schedule.reads})
    return found


def _bytes_met(accesses: Iterable[tuple[Kernel, Load]], sizes: Sizes) -> dict[Buffer, int]:
    lattices: dict[Buffer, set[_Lattice]] = defaultdict(set)
    looked_up: dict[Buffer, int] = defaultdict(int)
    for kernel, access in accesses:
        shape = [*map(sizes, kernel.shape)]
        if not all(shape[axis] for axis in {*range(kernel.outer), *access.axes}):
            continue
        if access.operands:
            is_ranked = isinstance(kernel.schedule, Merge)  # Each key has a rank.
            axes = range(len(shape)) if is_ranked else access.axes
            looked_up[access.buffer] += math.prod(shape[axis] for axis in axes)
        else:
            lattices[access.buffer].add(_lattice(kernel, access, shape, sizes))
    return {
        buffer: min(_union(lattices[buffer]) + looked_up[buffer], sizes(buffer.size)) * itemsize(buffer.dtype)
        for buffer in {*lattices, *looked_up}
    }


def _lattice(kernel: Kernel, access: Load, shape: Sequence[int], sizes: Sizes) -> _Lattice:
    axes = {axis: (sizes(stride), shape[axis]) for axis, stride in access.index.strides}
    if kernel.limit is not None and kernel.outer in axes:  # The last part is short.
        axes.pop(0, None)
        axes[kernel.outer] = axes[kernel.outer][0], sizes(kernel.limit)
    start = sizes(access.index.offset) + sum(min(stride * (count - 1), 0) for stride, count in axes.values())
    steps: list[tuple[int, int]] = []
    for stride, count in sorted((abs(stride), count) for stride, count in axes.values()):
        if steps and stride % steps[-1][0] == 0 and stride <= math.prod(steps[-1]):  # It leaves no gap.
            steps[-1] = steps[-1][0], steps[-1][1] + (count - 1) * stride // steps[-1][0]
        elif stride and count > 1:
            steps.append((stride, count))
    return _Lattice(start, tuple(steps))


def _union(lattices: set[_Lattice]) -> int:
    if not lattices:
        return 0
    first, end = min(each.start for each in lattices), max(each.start + each.span() for each in lattices)
    for each in lattices:
        if not each.repeats and (len(lattices) == 1 or each.points == end - first):
            return each.points
    is_met = np.zeros(end - first, bool)
    for start, steps in lattices:
        as_strided(
            is_met[start - first :], [count for _, count in steps], [stride for stride, _ in steps]
        ).fill(1)
    return int(np.count_nonzero(is_met))
