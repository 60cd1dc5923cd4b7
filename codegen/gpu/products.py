"""Matrix products (matmul, GEMM), over any number of batch, row, column and summed axes.

A block computes a tile of the result. It stages a slab of each operand in shared memory, and fetches the next
slabs into registers while it multiplies. Each thread keeps a smaller tile in registers, applies the epilogue
to it, and stores it. Every sum runs in C order whatever the tile, so the choice of tile changes no result.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...runtime.extents import Extent, Sizes, ceil_div, larger, product, round_up, smaller
from ...runtime.target import GpuTarget
from ..ir.axes import dense_index
from ..ir.expressions import Buffer, Expr, Fold, Index, Load, load, move_axes, rebuild
from ..ir.kernel import Kernel, Store
from ..ir.splitting import LONGEST_CHAIN
from ..maths.costs import total_cost
from . import vectors
from .writer import Point, Writer, block_threads, busy_threads

_DEEPEST_SLAB = 32
_SHORTEST_PART = 256
_BUSY_RESULTS = 4  # For each of the threads that keep a card busy. With fewer results, long sums are cut.
_ACCUMULATOR_BYTES = 256  # For each thread: 64 registers.
_EPILOGUE_COST = 2500  # For each thread. The epilogue is unrolled, so this bounds the time to compile it.
_PADDING = 4  # After each line of a slab, so that writing down a column meets different banks.


@dataclass(frozen=True)
class SplitK:
    """The schedule of a product whose axis 0 counts parts, each of which sums `step` of the inner points."""

    step: Extent

    @property
    def operands(self) -> list[Expr]:
        return []


def is_split(piece: object) -> bool:
    return isinstance(piece, Kernel) and isinstance(piece.schedule, SplitK)


def product_pieces(kernel: Kernel, target: GpuTarget, is_long: bool) -> list[Kernel]:
    """Split-K: sums into few results are cut to fill the card, and very long ones to stay accurate.

    One formula decides, whether the sizes are known now or at the call.
    """
    dot, outer = kernel.dot, kernel.outer
    assert dot
    kept, length = kernel.shape[:outer], product(kernel.shape[outer:])
    room, possible = _BUSY_RESULTS * busy_threads(target), length // _SHORTEST_PART
    is_busy = room // product(e for e in kept if isinstance(e, int)) in (0, 1)
    if not is_long and (possible in (0, 1) or is_busy):
        return [kernel]
    fewest = ceil_div(length, LONGEST_CHAIN) if is_long else 1
    wanted = larger(smaller(room // larger(product(kept), 1), possible), fewest)
    step = round_up(larger(ceil_div(length, wanted), 1), _DEEPEST_SLAB)
    parts = larger(ceil_div(length, step), 1)
    partials = Buffer(dot.dtype, parts * product(kept), (*kernel.sites, None)[0])

    shape = (parts, *kernel.shape)
    moved = move_axes([dot], {axis: Index.along(axis + 1) for axis in range(len(kernel.shape))})[dot]
    stores = (Store(load(partials, dense_index(range(outer + 1), shape)), moved),)
    first = Kernel(shape, outer + 1, stores, sites=kernel.sites, schedule=SplitK(step))

    final = Kernel((*kept, parts), outer, kernel.stores, sites=kernel.sites)
    partial = load(partials, dense_index([outer, *range(outer)], final.shape))
    total = Fold(dot.dtype, "add", (partial,), final.inner, False)
    return [first, final.rewritten(rebuild(final.all_roots, lambda expr: total if expr is dot else expr))]


class Side(NamedTuple):
    """An operand, the outer axes that are its alone, and the number of their points."""

    operand: Load
    axes: list[int]
    length: Extent


class Tile(NamedTuple):
    """A block is a square of `edge` threads, each with `rows` by `columns` results."""

    edge: int
    rows: int
    columns: int
    depth: int  # Of a slab.


def sides_of(kernel: Kernel) -> tuple[list[int], Side, Side]:
    """The batch axes, then rows and columns. Columns have the result's last axis, so that stores coalesce."""
    assert kernel.dot
    left, right = kernel.dot.args
    assert isinstance(left, Load) and isinstance(right, Load)
    if kernel.outer - 1 in left.axes - right.axes:
        left, right = right, left
    outer = range(is_split(kernel), kernel.outer)
    rows = [axis for axis in outer if axis not in right.axes]
    columns = [axis for axis in outer if axis in right.axes - left.axes]
    batch = [axis for axis in range(kernel.outer) if axis not in rows + columns]
    heights, widths = (product(kernel.shape[axis] for axis in axes) for axes in (rows, columns))
    return batch, Side(left, rows, heights), Side(right, columns, widths)


def tiles_for(kernel: Kernel, target: GpuTarget, sizes: Sizes) -> list[Tile]:
    """Those that fit, from the one that should be quickest."""
    assert kernel.dot
    batch_axes, *sides = sides_of(kernel)
    batches = sizes(product(kernel.shape[axis] for axis in batch_axes))
    height, width = (sizes(side.length) for side in sides)
    itemsize, edge = np.dtype(kernel.dot.dtype).itemsize, 1 << (block_threads(target).bit_length() - 1) // 2
    most = min(_ACCUMULATOR_BYTES // itemsize, max(4, _EPILOGUE_COST // total_cost(kernel.expressions)))
    tiles = []
    for rows, columns in itertools.product([n for n in (1, 2, 4, 8) if n <= edge], repeat=2):
        depth = min(edge * edge, 8 if rows == columns == 8 else _DEEPEST_SLAB if rows + columns <= 4 else 16)
        line_bytes = (edge * (rows + columns) + 2 * _PADDING) * itemsize
        while depth * line_bytes > target.shared_bytes:
            depth //= 2
        if (
            rows * columns <= most and depth * min(rows, columns) >= edge
        ):  # Each thread has something to fetch.
            tiles.append(Tile(edge, rows, columns, depth))

    def time(tile: Tile) -> int:
        """Rounds of blocks, times a step's multiply-adds, loads and fixed costs."""
        blocks = batches * -(-height // (edge * tile.rows)) * -(-width // (edge * tile.columns))
        rounds = max(1, -(-blocks // target.multiprocessors))
        return rounds * (tile.rows * tile.columns + 2 * (tile.rows + tile.columns) + 2)

    return sorted(tiles, key=time)


class _Slab:
    """One operand's way from global memory, through registers and shared memory, to the multiply-adds."""

    def __init__(self, writer: Writer, sizes: Sizes, side: Side, tile: Tile, share: int, name: str) -> None:
        kernel, operand = writer.kernel, side.operand
        assert kernel.dot
        self.writer, self.side, self.tile, self.share = writer, side, tile, share
        self.dtype = kernel.dot.dtype  # A narrow operand is widened on its way to shared memory.
        self.span = tile.edge * share
        self.pitch = self.span + _PADDING
        self.memory = writer.shared(self.dtype, tile.depth * self.pitch, name)
        self.run = min(share, vectors.widest(self.dtype))  # A thread's results come in runs of neighbours.

        def gap(axes: list[int]) -> float:
            return abs(sizes(operand.index.stride(axes[-1]))) or np.inf if axes else np.inf

        # Neighbouring threads fetch along whichever way is nearer to contiguous.
        self.along_sum = gap(sorted(kernel.inner)) <= gap(side.axes)
        axis = max(kernel.inner if self.along_sum else side.axes)
        self.count = self.span * tile.depth // writer.threads
        self.width = min(self.count, vectors.widest(self.dtype))
        if not (
            vectors.is_aligned_run(operand, axis, self.width)
            and vectors.divides(self.width, kernel.shape[axis])
        ):
            self.width = 1

    def _place(self, turn: str) -> tuple[str, str]:
        """Where this thread's fetch lies: across the slab, and along the sum."""
        line = self.tile.depth if self.along_sum else self.span
        fast = f"(thread % {line // self.width} * {self.width})"
        slow = f"(thread / {line // self.width} + {turn} * {self.writer.threads * self.width // line})"
        return (slow, fast) if self.along_sum else (fast, slow)

    def fetch(self, batch: Point, origin: str, start: str, end: str) -> str:
        """Into an array of registers, which is zero beyond the operand's edges."""
        writer, side = self.writer, self.side
        fetched = writer.array(side.operand.dtype, self.count, "fetched")
        with writer.unrolled(self.count // self.width) as turn:
            across, along = self._place(turn)
            own, term = writer.integer(f"{origin} + {across}"), writer.integer(f"{start} + {along}")
            with writer.when(f"{own} < {writer.extent(side.length)}", f"{term} < {end}"):
                point = batch.at_item(own, side.axes).at_item(term, sorted(writer.kernel.inner))
                into = vectors.elements(fetched, self.width, turn)
                vectors.read(
                    writer,
                    writer.dialect.global_vector,
                    side.operand.dtype,
                    point.address(side.operand),
                    into,
                )
        return fetched

    def publish(self, fetched: str) -> None:
        writer = self.writer
        with writer.unrolled(self.count // self.width) as turn:
            across, along = self._place(turn)
            held = vectors.elements(fetched, self.width, turn)
            values = [writer.cast(each, self.side.operand.dtype, self.dtype) for each in held]
            if self.along_sum:
                for lane, value in enumerate(values):
                    writer.line(f"{self.memory}[({along} + {lane}) * {self.pitch} + {across}] = {value};")
            else:
                address = f"{self.memory} + ({along} * {self.pitch} + {across})"
                vectors.write(writer, writer.dialect.shared_vector, self.dtype, address, values)

    def start_of_run(self, thread: str, number: str) -> str:
        """A thread's runs are spread over the tile, so that a warp reads shared memory without conflicts."""
        return f"({number} * {self.tile.edge} + {thread}) * {self.run}"

    def factors(self, thread: str, term: str) -> str:
        writer = self.writer
        factors = writer.array(self.dtype, self.share, "factors")
        with writer.unrolled(self.share // self.run) as number:
            address = f"{self.memory} + ({term} * {self.pitch} + {self.start_of_run(thread, number)})"
            into = vectors.elements(factors, self.run, number)
            vectors.read(writer, writer.dialect.shared_vector, self.dtype, address, into)
        return factors


def summed_range(batch: Point) -> tuple[str, str]:
    """The terms that a block adds up."""
    writer, kernel = batch.writer, batch.writer.kernel
    length = writer.extent(product(kernel.shape[kernel.outer :]))
    if not isinstance(kernel.schedule, SplitK):
        return "0", length
    begin = writer.integer(f"{batch.coordinates[0]} * {writer.extent(kernel.schedule.step)}", "begin")
    return begin, writer.least(f"{begin} + {writer.extent(kernel.schedule.step)}", length)


def write_product(writer: Writer, sizes: Sizes, tile: Tile) -> None:
    kernel, dot = writer.kernel, writer.kernel.dot
    assert dot
    batch_axes, rows, columns = sides_of(kernel)
    batches = product(kernel.shape[axis] for axis in batch_axes)
    writer.threads = tile.edge**2
    left = _Slab(writer, sizes, rows, tile, tile.rows, "left")
    right = _Slab(writer, sizes, columns, tile, tile.columns, "right")
    grid = [batches, ceil_div(rows.length, left.span), ceil_div(columns.length, right.span)]

    with writer.each_block(product(grid)) as block:
        batch_number, down, across = writer.split(block, grid)
        batch = Point(writer).at_item(batch_number, batch_axes)
        top, near = (
            writer.integer(f"{down} * {left.span}", "top"),
            writer.integer(f"{across} * {right.span}", "near"),
        )
        y, x = (writer.variable("int32", f"thread {op} {tile.edge}", name) for op, name in ("/y", "%x"))
        begin, end = summed_range(batch)
        sums = writer.array(dot.dtype, tile.rows * tile.columns, "sums")

        with writer.loop(begin, f"{end} + {tile.depth}", str(tile.depth), unroll=1) as start:
            coming = left.fetch(batch, top, start, end), right.fetch(batch, near, start, end)
            with writer.when(f"{start} > {begin}"), writer.unrolled(tile.depth) as term:
                a, b = left.factors(y, term), right.factors(x, term)
                with writer.unrolled(tile.rows) as row, writer.unrolled(tile.columns) as column:
                    total = f"{sums}[{row} * {tile.columns} + {column}]"
                    writer.line(
                        f"{total} = {writer.apply('fma', dot.dtype, f'{a}[{row}]', f'{b}[{column}]', total)};"
                    )
            writer.line(f"if ({start} >= {end}) break;")
            writer.barrier(shared_only=True)
            left.publish(coming[0])
            right.publish(coming[1])
            writer.barrier(shared_only=True)

        with writer.unrolled(tile.rows) as row:
            own = writer.integer(
                f"{top} + {left.start_of_run(y, f'{row} / {left.run}')} + {row} % {left.run}", "row"
            )
            with writer.when(f"{own} < {writer.extent(rows.length)}"):
                _store_row(
                    batch.at_item(own, rows.axes), right, near, x, f"{sums}[{row} * {tile.columns} + {{}}]"
                )


def _store_row(row: Point, right: _Slab, near: str, x: str, total: str) -> None:
    """The epilogue for one of a thread's rows. `total` is a format string for the sum in a column."""
    writer, kernel, columns = row.writer, row.writer.kernel, right.side
    assert kernel.dot
    whole_runs = bool(columns.axes) and vectors.divides(right.run, kernel.shape[columns.axes[-1]])
    width = right.run if whole_runs else 1
    with writer.unrolled(right.share // width) as turn:
        first = f"{turn} * {width}"
        own = writer.integer(
            f"{near} + {right.start_of_run(x, f'{first} / {right.run}')} + {first} % {right.run}"
        )
        with writer.when(f"{own} < {writer.extent(columns.length)}"):
            point = row.at_item(own, columns.axes)
            if width == 1:
                point.values[kernel.dot] = total.format(first)
                point.store(kernel.stores)
            else:
                held = writer.array(right.dtype, width, "held")
                writer.line(
                    " ".join(f"{held}[{k}] = {total.format(f'{first} + {k}')};" for k in range(width))
                )
                vectors.store_run(point, columns.axes[-1], width, {kernel.dot: held})
