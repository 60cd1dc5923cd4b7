"""A team is the threads that share one row, that is, one point of a kernel's outer axes.

Its size is a power of two, from one lane to four for each of a block's threads. That size fixes the order of
a sum, so it comes from one formula whether the extents are known now or at the call. To move vectors, a
thread may stand for four neighbouring lanes, or for one lane of four neighbouring rows. The order stays.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from ...runtime.extents import Extent, Sizes, at_start, ceil_div, larger, less, product, select, smaller
from ...runtime.target import GpuTarget
from ..ir.expressions import Expr, Load
from ..ir.kernel import Kernel, Schedule
from ..ir.splitting import PART_POINTS
from .vectors import divides, is_aligned_run, load_runs, widest
from .writer import Point, Writer, block_threads, busy_threads

_LANE_POINTS = 4  # A team grows until its threads have no more points than this each.
_PART_LANE_LOADS = 16  # A row is not cut into parts that leave a thread fewer.
_WINDOW_POINTS = 16  # One thread takes a row as short as this, if there are enough rows.
_IDLE_LANE_POINTS = 32
_UNCUT_LENGTH = 1024  # A row no longer than this is not worth a second launch.
_SECTOR_COLUMNS = 8  # Neighbouring float32s that memory delivers at once.
_WIDEST_RUN = 4
_MOST_WARPS, _BOARD_BYTES = 8, 16 << 10  # For a team's warps to meet in one exchange.


@dataclass(frozen=True)
class InBlock(Schedule):
    """The schedule of a kernel that one block runs whole. A product's sums are not compensated."""

    is_product: bool


@dataclass(frozen=True)
class WholeBlock(Schedule):
    """The schedule of a kernel with long rows. Each has a block, whose threads stand for four lanes each."""


def _largest_access(kernel: Kernel, sizes: Sizes) -> Load | None:
    """Give the access that covers most of the kernel."""
    return max(kernel.accesses, key=lambda x: sizes(product(kernel.shape[a] for a in x.axes)), default=None)


def team_size(kernel: Kernel, target: GpuTarget) -> Extent:
    if target.vector_bytes:  # A core runs a block's threads in turn, so a team would only add barriers.
        return 1
    threads = block_threads(target)
    if isinstance(kernel.schedule, WholeBlock):
        return _WIDEST_RUN * threads
    rows, length = kernel.outer_points, kernel.inner_points
    is_in_block = isinstance(kernel.schedule, InBlock)
    rows, length = (at_start(rows), at_start(length)) if is_in_block else (rows, length)
    size: Extent = 1
    for half in (1 << power for power in range(threads.bit_length() - 1)):
        grows = less(half * _LANE_POINTS, length)
        teams = threads // (2 * half)
        if is_in_block:  # A team grows to fill the block, or until its accesses along a row coalesce.
            is_coalesced = kernel.order != "interleaved" or half >= _SECTOR_COLUMNS * _WIDEST_RUN
            grows *= less(rows * half, threads * _WIDEST_RUN) if is_coalesced else 1
        # Where rows lie side by side in memory, a block needs many of them for its accesses to coalesce.
        elif kernel.order != "interleaved" and teams < 4 * _SECTOR_COLUMNS:
            if teams >= _SECTOR_COLUMNS:
                grows *= less(rows, _WIDEST_RUN * busy_threads(target) // half)
            else:  # So few points take as long as a thread's chain of loads, however those coalesce.
                grows *= larger(less(rows, teams + 1), less(rows * length, busy_threads(target)))
        elif half * _LANE_POINTS < _WINDOW_POINTS:
            grows *= larger(less(_WINDOW_POINTS, length), less(rows, busy_threads(target)))
        size += half * grows
    return size


def part_count(kernel: Kernel, target: GpuTarget) -> Extent:
    """Into how many parts to cut each row, since the rows may be too few to keep the card busy."""
    rows, length = kernel.outer_points, kernel.inner_points
    size = team_size(kernel, target)
    threads = busy_threads(target) * (
        1 if kernel.order == "interleaved" or target.vector_bytes else _WIDEST_RUN
    )
    wanted = threads // larger(rows * size, 1)
    loads = sum(not x.axes.isdisjoint(kernel.inner) for x in kernel.loads)
    possible = length // (max(_PART_LANE_LOADS // max(loads, 2), 1) * size)
    if wanted in (0, 1) or possible in (0, 1):
        return 1
    is_long = less(PART_POINTS, rows * length) * less(_UNCUT_LENGTH, length)
    return select(is_long, larger(smaller(wanted, possible), 1), 1)


def has_long_rows(kernel: Kernel, target: GpuTarget) -> Extent:
    """Give the condition for `WholeBlock`. Fewer rows are then under way, so that they stay in cache.

    With few points, a plan for fixed sizes may fuse passes that others keep apart. All must round alike.
    """
    rows, length = at_start(kernel.outer_points), at_start(kernel.inner_points)
    is_long = less(2 * _WIDEST_RUN * block_threads(target) - 1, length) * less(PART_POINTS, rows * length)
    return is_long * (kernel.order == "interleaved")


def leaves_card_idle(kernel: Kernel, target: GpuTarget) -> Extent:
    """Give the condition that its teams are few, and would each take longer than further launches."""
    rows, length = at_start(kernel.outer_points), at_start(kernel.inner_points)
    size = at_start(team_size(kernel, target))
    return less(rows * size, busy_threads(target)) * less(_IDLE_LANE_POINTS * size, length)


class Runs(NamedTuple):
    """A thread takes `width` neighbouring points along `axis` at once. Or `spread` points, a block apart."""

    axis: int = 0
    width: int = 1
    spread: int = 1


def runs_for(kernel: Kernel, target: GpuTarget, sizes: Sizes) -> Runs:
    runs = _vector_runs(kernel, target, sizes)
    if isinstance(kernel.schedule, WholeBlock) and (runs.axis < kernel.outer or runs.width < _WIDEST_RUN):
        return Runs(spread=_WIDEST_RUN)
    return runs


def _vector_runs(kernel: Kernel, target: GpuTarget, sizes: Sizes) -> Runs:
    """Give the widest runs in which the kernel's largest access is a vector. A small kernel needs none."""
    main = _largest_access(kernel, sizes)
    threads = block_threads(target) if isinstance(kernel.schedule, InBlock) else busy_threads(target)
    is_small = sizes(product(kernel.shape)) < 4 * threads and not isinstance(kernel.schedule, WholeBlock)
    if main is None or target.vector_bytes or is_small:
        return Runs()
    width, last = widest(main.dtype), len(kernel.shape) - 1
    if is_aligned_run(main, last, width):
        ends = [kernel.shape[last], team_size(kernel, target)]
        ends += [kernel.limit] if kernel.limit is not None and last == kernel.outer else []
        return Runs(last, width) if all(divides(width, end) for end in ends) else Runs()
    last = kernel.outer - 1
    is_across = last >= (kernel.limit is not None) and is_aligned_run(main, last, width)
    return Runs(last, width) if is_across and divides(width, kernel.shape[last]) else Runs()


def _rows_are_contiguous(kernel: Kernel, sizes: Sizes) -> bool:
    """Whether the access that covers most of the kernel moves least along an inner axis."""
    main = _largest_access(kernel, sizes)
    if main is None or not main.index.strides:
        return True
    return min(main.index.strides, key=lambda pair: abs(sizes(pair[1])))[0] in kernel.inner


class Total(NamedTuple):
    op: str
    dtype: str
    variable: str


class Team:
    """The text's names for a thread's place in its team.

    A team beyond the last row repeats that row with a `count` of 0, since it must still reach every barrier.
    """

    def __init__(self, writer: Writer, block: str, size: Extent, adjacent: bool, runs: Runs) -> None:
        kernel, self.writer = writer.kernel, writer
        rows, length = kernel.outer_points, kernel.inner_points
        self.size, self.runs = size, runs
        across = runs.width if runs.axis < kernel.outer else 1
        self.along = runs.width // across
        self.lanes = writer.variable("int32", writer.extent(size), "lanes")
        teams = writer.variable("int32", f"{writer.threads} / {self.lanes}", "teams")
        self.spacing = "1" if adjacent else teams  # Between the numbers of neighbouring lanes' threads.
        self.lane = writer.variable("int32", f"thread / {self.spacing} % {self.lanes}", "lane")
        team = f"thread / {self.lanes}" if adjacent else f"thread % {teams}"
        row = writer.integer(f"({block} * {teams} + {team}) * {across}", "row")
        self.active = writer.variable("bool", f"{row} < {writer.extent(rows)}", "active")
        self.row = Point(writer).at_item(
            writer.least(row, writer.extent(rows - across), "row"), range(kernel.outer)
        )
        self.rows = self._neighbours(self.row, across)
        self.length = count = writer.extent(length)
        if kernel.limit is not None:
            whole = writer.extent(kernel.limit * product(kernel.shape[kernel.outer + 1 :]))
            count = writer.least(count, f"{whole} - {self.row.coordinates[0]} * {self.length}")
        self.count = writer.integer(f"{self.active} ? {count} : 0", "count")

    def compute(self, expr: Expr) -> None:
        """One of the row's own values. An idle team must not read what the row's real team overwrites."""
        if isinstance(expr, Load) and is_aligned_run(expr, self.runs.axis, len(self.rows)):
            is_written = expr.buffer in self.writer.kernel.writes
            return load_runs(self.rows, self.runs.axis, [expr], *[self.active] * is_written)
        for row in self.rows:
            if isinstance(expr, Load) and expr.buffer in self.writer.kernel.writes:
                row.values[expr] = self.writer.variable(
                    expr.dtype, f"{self.active} ? {row.element(expr)} : 0"
                )
            else:
                row.value(expr)

    def _neighbours(self, first: Point, count: int) -> list[Point]:
        axis = self.runs.axis
        return [first, *(first.at({axis: f"({first.coordinates[axis]} + {k})"}) for k in range(1, count))]

    def run(self, place: str) -> list[Point]:
        """Give a thread's points at one place, counted in runs."""
        if self.along > 1:
            return self._neighbours(self.point(self.writer.integer(f"{place} * {self.along}")), self.along)
        first = self.point(place)
        inner = {axis: first.coordinates[axis] for axis in self.writer.kernel.inner}
        return [first, *(row.at(inner) for row in self.rows[1:])]

    @contextmanager
    def each_run(self, unroll: int) -> Iterator[list[Point]]:
        end = self.count if self.along == 1 else f"{self.count} / {self.along}"
        with self.writer.loop(self.lane, end, self.lanes, unroll) as place:
            yield self.run(place)

    @contextmanager
    def each_spread(self) -> Iterator[list[tuple[Point, str]]]:
        """Give points with the condition that each exists. One that does not repeats the row's last."""
        writer = self.writer
        with writer.loop(self.lane, self.count, str(self.runs.spread * writer.threads), unroll=1) as first:
            places = [f"{first} + {k * writer.threads}" for k in range(self.runs.spread)]
            yield [
                (self.point(writer.least(at, f"{self.count} - 1")), f"{at} < {self.count}") for at in places
            ]

    def point(self, place: str) -> Point:
        return self.row.at_item(place, sorted(self.writer.kernel.inner))

    @contextmanager
    def each_point(self, unroll: int) -> Iterator[tuple[str, Point]]:
        with self.writer.loop(self.lane, self.count, self.lanes, unroll) as place:
            yield place, self.point(place)

    @contextmanager
    def butterfly(self, dtype: str, value: str) -> Iterator[tuple[str, str]]:
        """Pairs each lane with those 1, 2, 4, ... away. Gives that step, and the partner's `value`."""
        writer = self.writer
        step, warp = writer.name("step"), writer.target.warp_size
        with writer.scope(f"for (int32_t {step} = 1; {step} < {self.lanes}; {step} *= 2)"):
            distance = writer.variable("int32", f"{step} * {self.spacing}", "distance")
            other = writer.variable(dtype, value, "other")
            if warp > 1:
                shuffled = writer.dialect.shuffle_xor.format(value=value, distance=distance)
                writer.line(f"if ({distance} < {warp}) {other} = {shuffled};")
            if self.spacing != "1" or less(warp, self.size) != 0:
                board = writer.shared(dtype, writer.threads, "board")
                with writer.when(*[f"{distance} >= {warp}"] * (warp > 1)):
                    writer.line(f"{board}[thread] = {value};")
                    writer.barrier()
                    writer.line(f"{other} = {board}[thread ^ {distance}];")
                    writer.barrier()
            yield step, other

    def combine(self, totals: Sequence[Total]) -> None:
        """Leave the whole team's result in each lane's variables, in the order of a butterfly."""
        writer, warp = self.writer, self.writer.target.warp_size
        if self.size == 1:
            return
        if warp * _MOST_WARPS < writer.threads:
            for op, dtype, value in totals:
                with self.butterfly(dtype, value) as (_, other):
                    writer.line(f"{value} = {writer.apply(op, dtype, value, other)};")
            return
        for distance in (1 << power for power in range(min(warp, writer.threads).bit_length() - 1)):
            with writer.when(self._pairs_at(distance)):
                for op, dtype, value in totals:
                    other = writer.variable(
                        dtype, writer.dialect.shuffle_xor.format(value=value, distance=distance)
                    )
                    writer.line(f"{value} = {writer.apply(op, dtype, value, other)};")
        if self.spacing != "1" or less(warp, self.size) != 0:
            count = max(min(writer.target.shared_bytes // 4, _BOARD_BYTES) // (8 * writer.threads), 1)
            for start in range(0, len(totals), count):
                with writer.when(f"{self.lanes} > 1", f"{self.spacing} * {self.lanes} > {warp}"):
                    self._combine_warps(totals[start : start + count])

    def _pairs_at(self, distance: int) -> str:
        """Give the condition that threads whose numbers differ in this bit are of one team."""
        return f"{self.spacing} <= {distance} && {distance} < {self.spacing} * {self.lanes}"

    def _combine_warps(self, totals: Sequence[Total]) -> None:
        """Each thread reads its counterpart in every warp, so that two barriers do for all the steps."""
        writer, warp = self.writer, self.writer.target.warp_size
        boards = [writer.shared(total.dtype, writer.threads, f"board{k}") for k, total in enumerate(totals)]
        for board, total in zip(boards, totals, strict=True):
            writer.line(f"{board}[thread] = {total.variable};")
        writer.barrier()

        def gathered(total: Total, board: str, first: int, count: int) -> str:
            if count == warp:
                return writer.variable(total.dtype, f"{board}[thread ^ {first}]")
            value = gathered(total, board, first, count // 2)
            with writer.when(self._pairs_at(count // 2)):
                other = gathered(total, board, first + count // 2, count // 2)
                writer.line(f"{value} = {writer.apply(total.op, total.dtype, value, other)};")
            return value

        for board, total in zip(boards, totals, strict=True):
            writer.line(f"{total.variable} = {gathered(total, board, 0, max(writer.threads, warp))};")
        writer.barrier()


@contextmanager
def each_team(writer: Writer, sizes: Sizes, runs: Runs | None = None) -> Iterator[Team]:
    runs, size = runs or Runs(), team_size(writer.kernel, writer.target)
    size //= runs.spread
    threads = writer.kernel.outer_points * size // runs.width
    size = size // runs.width if runs.axis >= writer.kernel.outer else size
    with writer.each_block(ceil_div(threads, writer.threads)) as block:
        yield Team(writer, block, size, size == 1 or _rows_are_contiguous(writer.kernel, sizes), runs)
