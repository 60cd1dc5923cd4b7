"""Gathers the tensors that ranks average into a few buckets, each of which is one all-reduce.

    dW3 dW2 | start A | dW1 | start B | wait A | W3 W2 | wait B | W1

A tensor is computed straight into its bucket, and is read from there. Ranks may have batches of other sizes,
and so other kernels. So the buckets, their order and their layout follow from the graph and from the shapes
of their own members alone.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..codegen.ir.axes import dense_index
from ..codegen.ir.expressions import Buffer, Index, call, const, load
from ..codegen.ir.tasks import Collective, Task
from ..core.control.bodies import read_under
from ..core.op import ShapeGuards
from ..core.ops.averaging import MeanOverRanks
from ..core.shapes import Inferred
from ..core.variable import Apply, Variable
from ..core.walk import toposort
from ..runtime.extents import Extent, less, product, round_up
from ..runtime.plan import ALIGNMENT, Bucket
from .formulas import Formula

if TYPE_CHECKING:
    from .walker import Lowering

_LEAST_BYTES = 1 << 20  # Below this, a message's time is mostly latency.
_MOST_BUCKETS = 8  # Only the last has nothing to overlap with.


@dataclass
class Place:
    view: Formula
    start: Collective | None  # For the member that completes its bucket.


def _turn(node: Apply) -> int:
    assert isinstance(node.op, MeanOverRanks)
    return node.op.turn


def _independent_groups(outputs: Sequence[Variable]) -> list[list[Apply]]:
    """Group the means over ranks, so that a group has one dtype and needs only earlier groups' results."""
    nodes = toposort(outputs)
    if not any(isinstance(node.op, MeanOverRanks) for node in nodes):
        return []
    read = read_under(outputs)
    behind: dict[Variable, int] = defaultdict(int)  # The most means on a path to each variable.
    groups: dict[tuple[int, str], list[Apply]] = defaultdict(list)
    for node in nodes:
        level = max((behind[x] for x in node.inputs), default=0)
        if isinstance(node.op, MeanOverRanks) and node.output in read:
            level += 1
            groups[level, node.output.dtype].append(node)
        behind.update(dict.fromkeys(node.outputs, level))
    return [sorted(groups[key], key=_turn) for key in sorted(groups)]


def _cut(group: Sequence[Apply], known: Inferred, guards: ShapeGuards) -> Iterator[list[Apply]]:
    sizes = [product(known.shapes[node.output]) * np.dtype(node.output.dtype).itemsize for node in group]
    total, members = sum(sizes), []
    filled: Extent = 0
    for node, nbytes in zip(group, sizes, strict=True):
        members.append(node)
        filled += nbytes
        if not (
            guards.holds(less(filled, _LEAST_BYTES)) or guards.holds(less(filled * _MOST_BUCKETS, total))
        ):
            yield members
            members, filled = [], 0
    if members:
        yield members


def places_in_buckets(
    outputs: Sequence[Variable], known: Inferred, guards: ShapeGuards
) -> dict[Variable, Place]:
    """Give the result of each mean its place, in the order in which they are to be computed."""
    places = {}
    for members in (part for group in _independent_groups(outputs) for part in _cut(group, known, guards)):
        dtype, shapes = members[0].output.dtype, tuple(known.shapes[node.output] for node in members)
        line = ALIGNMENT // np.dtype(dtype).itemsize
        offsets = [0, *itertools.accumulate(round_up(product(shape), line) for shape in shapes)]
        buffer = Buffer(dtype, offsets[-1], members[0].site)
        sites = tuple(dict.fromkeys(node.site for node in members if node.site))
        start = Collective("start", Bucket(dtype, _turn(members[0]), shapes), buffer, sites)
        for node, shape, offset in zip(members, shapes, offsets, strict=False):
            view = Formula(shape, load(buffer, dense_index(range(len(shape)), shape) + Index(offset)))
            places[node.output] = Place(view, start if node is members[-1] else None)
    return places


def mean_over_ranks(low: Lowering, node: Apply) -> Formula:
    assert isinstance(node.op, MeanOverRanks) and node.op.job
    x, place, ranks = low[node.inputs[0]], low.places[node.output], node.op.job
    low.write(place.view, Formula(x.shape, call("mul", x.expr, const(1 / ranks.size, x.dtype)), x.sites))
    low.tasks += [place.start] if place.start else []
    return place.view


def with_waits(tasks: Sequence[Task]) -> list[Task]:
    """Add the wait for each all-reduce, as late as it can be.

    A bucket that this rank never reads is waited for too, since the others need it.
    """
    result: list[Task] = []
    waits: dict[Buffer, Collective] = {}
    for task in tasks:
        result += [waits.pop(buffer) for buffer in task.reads if buffer in waits] if waits else []
        result.append(task)
        if isinstance(task, Collective):
            waits[task.buffer] = Collective("wait", task.bucket, task.buffer, task.sites)
    return [*result, *waits.values()]
