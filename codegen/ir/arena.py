"""Places the temporary buffers in one arena, so that those whose lives do not overlap share memory."""

from __future__ import annotations

import bisect
import itertools
import math
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from ...runtime.extents import Extent, Sizes, ceil_div, exact_quotient, round_up, terms_of
from ...runtime.plan import ALIGNMENT
from .expressions import Buffer
from .tasks import Block, Task

# Placing the largest first packs tightly, but takes quadratic time. So only this many are placed that way.
_CAREFUL_COUNT = 1000


class Life(NamedTuple):
    """The first and the last kernel that need a buffer, counted through the whole plan."""

    first: int
    last: int


def lifetimes(tasks: Sequence[Task], external: Container[Buffer]) -> dict[Buffer, Life]:
    lives: dict[Buffer, Life] = {}
    loops: list[Life] = []

    def use(buffers: Sequence[Buffer], time: int) -> None:
        for buffer in buffers:
            if buffer not in external:
                lives[buffer] = Life(lives[buffer].first if buffer in lives else time, time)

    def visit(tasks: Sequence[Task], time: int) -> int:
        for task in tasks:
            start = time = time + 1
            if not isinstance(task, Block):
                use(task.reads + task.writes, time)
                continue
            time = visit(task.body + task.otherwise, time)
            if task.counter is not None:
                loops.append(Life(start, time))
            use([task.flag] if task.flag else [], time)
        return time

    visit(tasks, 0)
    around: dict[int, list[Life]] = defaultdict(list)
    for loop in loops:
        for time in range(loop.first, loop.last + 1):
            around[time].append(loop)
    for buffer, (first, last) in lives.items():  # What enters or leaves a loop must last through all passes.
        crossed = {*around.get(first, ())} ^ {*around.get(last, ())}
        lives[buffer] = Life(
            min([first, *(x.first for x in crossed)]), max([last, *(x.last for x in crossed)])
        )
    return lives


def peak_live_bytes(lives: Mapping[Buffer, Life], sizes: Sizes) -> int:
    changes = [(life.first, sizes(buffer.nbytes)) for buffer, life in lives.items()]
    changes += [(life.last + 1, -sizes(buffer.nbytes)) for buffer, life in lives.items()]
    return max(itertools.accumulate(change for _, change in sorted(changes)), default=0)


def _largest_first(sizes: Mapping[Buffer, int], lives: Mapping[Buffer, Life]) -> dict[Buffer, int]:
    offsets = {}
    placed: list[tuple[int, int, Life]] = []
    for buffer in sorted(sizes, key=lambda buffer: -sizes[buffer]):
        offset, life = 0, lives[buffer]
        for start, end, other in placed:
            if other.first <= life.last and life.first <= other.last:
                if start - offset >= sizes[buffer]:
                    break
                offset = max(offset, end)
        offsets[buffer] = offset
        bisect.insort(placed, (offset, offset + sizes[buffer], life))
    return offsets


def _recycled(sizes: Mapping[Buffer, int], lives: Mapping[Buffer, Life]) -> dict[Buffer, int]:
    """Give each buffer, in order of time, the place of a dead one of its own size."""
    offsets: dict[Buffer, int] = {}
    free: dict[int, list[int]] = defaultdict(list)
    top = 0
    events = [(lives[b][dies], dies, b) for b in sizes for dies in (0, 1)]
    for _, dies, buffer in sorted(events, key=lambda event: event[:2]):
        if dies:
            free[sizes[buffer]].append(offsets[buffer])
        elif free[sizes[buffer]]:
            offsets[buffer] = free[sizes[buffer]].pop()
        else:
            offsets[buffer], top = top, top + sizes[buffer]
    return offsets


def _in_units(nbytes: Extent) -> tuple[Extent, int]:
    """Give a unit and a count whose product is aligned and holds `nbytes`. The unit has all the symbols."""
    count = math.gcd(*terms_of(nbytes).values())
    unit = exact_quotient(nbytes, count)
    if isinstance(nbytes, int) or unit is None:
        return ALIGNMENT, ceil_div(count, ALIGNMENT)
    if count >= 16 * ALIGNMENT:
        return unit * ALIGNMENT, ceil_div(count, ALIGNMENT)
    return round_up(unit, ALIGNMENT), count


def plan_arena(lives: Mapping[Buffer, Life]) -> tuple[dict[Buffer, Extent], Extent]:
    """Give each buffer's offset, and the arena's size.

    Buffers whose sizes are multiples of one symbolic unit share a region, laid out once for every call.
    """
    regions: dict[Extent, dict[Buffer, int]] = defaultdict(dict)
    for buffer in lives:
        unit, count = _in_units(buffer.nbytes)
        regions[unit][buffer] = count
    offsets: dict[Buffer, Extent] = {}
    total: Extent = 0
    for unit, counts in regions.items():
        ranked = sorted(counts.items(), key=lambda pair: -pair[1])
        for place, part in ((_largest_first, ranked[:_CAREFUL_COUNT]), (_recycled, ranked[_CAREFUL_COUNT:])):
            placed = place(dict(part), lives)
            offsets.update({buffer: total + unit * offset for buffer, offset in placed.items()})
            total += unit * max((offset + counts[buffer] for buffer, offset in placed.items()), default=0)
    return offsets, total
