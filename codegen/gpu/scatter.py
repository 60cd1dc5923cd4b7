"""Stores that may collide. One thread makes all those to one element, in order, so no atomics are needed.

With many rows, that is the row's thread. With few, the points are first sorted by their destination.
So are those of a long float32 sum, which is segmented: where many points meet, each whole stretch of 256
is added up by a thread of its own, and the destination's thread takes those totals.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from ...runtime.extents import Extent, Sizes, ceil_div, less
from ...runtime.target import GpuTarget
from ..ir.axes import dense_index, with_axes
from ..ir.expressions import Buffer, Expr, Fold, Index, Parameter, Position, load
from ..ir.kernel import Kernel, Schedule, Store
from ..ir.splitting import LONGEST_CHAIN, may_pile_up
from .folds import Accumulator
from .sorting import sort_pieces
from .writer import Point, Writer, busy_threads

_SHORT_ROW = 32  # So few stores in turn cost less than the launches of a sort.
_UNROLL = 8
_STRETCH, _STRETCH_NUMBER = 256, Parameter("int64", "stretch")


@dataclass(frozen=True)
class SortedScatter(Schedule):
    """`ranking` lists a row's points in the order of their `destinations`, which are the same in all rows."""

    destinations: Buffer
    ranking: Buffer
    stretches: Buffer | None  # The total of each stretch of each row, if the sums are compensated.
    is_first: bool = False  # This kernel stores those totals.

    @property
    def operands(self) -> list[Expr]:
        return [load(buffer, Index()) for buffer in self.reads]

    @property
    def reads(self) -> list[Buffer]:
        totals = [self.stretches] if self.stretches and not self.is_first else []
        return [self.destinations, self.ranking, *totals]


def is_long_scatter(kernel: Kernel) -> Extent:
    """Give the condition under which one element may get too many terms for a plain float32 sum."""
    return less(LONGEST_CHAIN, kernel.inner_points) if may_pile_up(kernel) else 0


def scatter_pieces(kernel: Kernel, target: GpuTarget, sizes: Sizes, compensated: bool) -> list[Kernel]:
    rows, length = kernel.outer_points, kernel.inner_points
    [store], inner, sites = kernel.stores, sorted(kernel.inner), kernel.sites
    strides = tuple(pair for pair in store.target.index.strides if pair[0] in inner)
    destination = Position("int64", Index(0, strides, store.target.index.lookups))
    is_short = isinstance(length, int) and length <= _SHORT_ROW
    own = sorted(destination.axes - kernel.inner)  # Rows with destinations of their own are sorted as one.
    is_busy = (64 if own else 4) * sizes(rows) >= busy_threads(target)
    if is_short or (is_busy and not compensated):
        return [kernel]
    if own:
        order = [*(axis for axis in range(kernel.outer) if axis not in own), *own, *inner]
        moves = {axis: Index.along(place) for place, axis in enumerate(order)}
        joined = with_axes(kernel, moves, [kernel.shape[axis] for axis in order], kernel.outer - len(own))
        return scatter_pieces(joined, target, sizes, compensated)
    destinations, ranking = (Buffer("int64", length, kernel.site) for _ in range(2))

    listed = Store(load(destinations, dense_index(inner, kernel.shape)), destination)
    axes = {axis: Index.along(axis - kernel.outer) for axis in inner}
    listing = Kernel(kernel.shape, kernel.outer, (listed,), sites=sites)
    listing = with_axes(listing, axes, kernel.shape[kernel.outer :], len(inner))

    ranks = Fold("int64", "argsort", (load(destinations, Index.along(0)),), frozenset([0]), True)
    sorting = Kernel((length,), 0, (Store(load(ranking, Index.along(0)), ranks),), sites=sites)
    size = ceil_div(length, _STRETCH) * rows
    stretches = Buffer(store.target.dtype, size, kernel.site) if compensated else None
    schedule = SortedScatter(destinations, ranking, stretches)
    storing = Kernel(kernel.shape, kernel.outer, (store,), "scatter", sites=sites, schedule=schedule)
    if stretches is None:
        return [listing, *sort_pieces(sorting), storing]
    totals = Store(load(stretches, Index(0, (), ((_STRETCH_NUMBER, 1),))), store.value)
    summing = replace(storing, stores=(totals,), schedule=replace(schedule, is_first=True))
    return [listing, *sort_pieces(sorting), summing, storing]


def write_scatter(writer: Writer) -> None:
    kernel = writer.kernel
    with writer.each_thread(kernel.outer_points) as item:
        row = Point(writer).at_item(item, range(kernel.outer))
        with writer.loop("0", writer.extent(kernel.inner_points), unroll=1) as place:
            row.at_item(place, sorted(kernel.inner)).store(kernel.stores)


def write_sorted_scatter(writer: Writer) -> None:
    """The last of the points that share a destination sets it. Or the first adds them all to it."""
    kernel, schedule = writer.kernel, writer.kernel.schedule
    assert isinstance(schedule, SortedScatter)
    [store], rows, length = kernel.stores, kernel.outer_points, kernel.inner_points
    destinations, ranking = map(writer.arguments.buffer, (schedule.destinations, schedule.ranking))
    count, end = length // _STRETCH if schedule.is_first else length, writer.extent(length)
    with writer.each_thread(count * rows) as item:
        rank, row_number = writer.split(item, [count, rows])
        rank = writer.integer(f"{rank} * {_STRETCH}") if schedule.is_first else rank
        row = Point(writer).at_item(row_number, range(kernel.outer))
        own = writer.variable("int64", f"{destinations}[{ranking}[{rank}]]", "own")

        def point_ranked(rank: str) -> Point:
            return row.at_item(writer.integer(f"{ranking}[{rank}]"), sorted(kernel.inner))

        def differs(rank: str) -> str:
            return f"{destinations}[{ranking}[{rank}]] != {own}"

        def stretch_total(rank: str) -> str:
            assert schedule.stretches
            totals = writer.arguments.buffer(schedule.stretches)
            return f"{totals}[{rank} / {_STRETCH} * {writer.extent(rows)} + {row_number}]"

        def add_points(total: Accumulator, start: str, stop: str) -> None:
            with writer.loop(start, stop, unroll=_UNROLL) as later:
                total.take(point_ranked(later).value(store.value))

        if schedule.is_first:
            with writer.when(f"!({differs(f'{rank} + {_STRETCH - 1}')})"):
                total = Accumulator(writer, "add", store.target.dtype)
                add_points(total, rank, f"{rank} + {_STRETCH}")
                writer.line(f"{stretch_total(rank)} = {total.total};")
        elif store.mode != "add":
            with writer.when(f"{rank} + 1 == {end} || {differs(f'{rank} + 1')}"):
                point_ranked(rank).store([store])
        else:
            with writer.when(f"{rank} == 0 || {differs(f'{rank} - 1')}"):
                element = point_ranked(rank).element(store.target)
                total = Accumulator(writer, "add", store.target.dtype, element, bool(schedule.stretches))
                rest, stop = rank, _end_of_run(writer, rank, end, differs)
                if schedule.stretches:
                    first = writer.least(
                        f"({rank} + {_STRETCH - 1}) / {_STRETCH} * {_STRETCH}", stop, "first"
                    )
                    rest = writer.integer(f"{stop} - ({stop} - {first}) % {_STRETCH}", "last")
                    add_points(total, rank, first)
                    with writer.loop(first, rest, str(_STRETCH), unroll=_UNROLL) as later:
                        total.take(stretch_total(later))
                add_points(total, rest, stop)
                writer.line(f"{element} = {total.total};")


def _end_of_run(writer: Writer, start: str, end: str, differs: Callable[[str], str]) -> str:
    """Gallop, and then bisect. With its end known, a run's loads need not wait for each other."""
    last, step = writer.integer(start, "last"), writer.integer("1", "step")
    is_within = f"{step} < {end} - {last} && !({differs(f'{last} + {step}')})"
    writer.line(f"while ({is_within}) {{ {last} += {step}; {step} *= 2; }}")
    writer.line(f"while (({step} /= 2) > 0) if ({is_within}) {last} += {step};")
    return writer.integer(f"{last} + 1", "stop")
