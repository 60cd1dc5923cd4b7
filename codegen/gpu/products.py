"""Matrix products (matmul, GEMM), over any number of batch, row, column and summed axes.

A block computes a tile of the result. It multiplies one slab of each operand in shared memory, while it
fetches the next slabs into a second buffer. Each thread keeps a smaller tile in registers, applies the
epilogue to it, and stores it. Only `split_k.py` changes the order of a sum, so no result depends on the tile.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...runtime.extents import Sizes, ceil_div, product
from ..ir.dtypes import itemsize
from . import vectors
from .split_k import SplitK
from .tiles import Side, Tile, fetch_of, pitch_for, sides_of
from .writer import Point, Writer

_LONGEST_FETCH = 16  # Along the sum, by neighbouring threads. More would meet in the banks of shared memory.


class _Slab:
    """One operand's way from global memory, through registers and shared memory, to the multiply-adds.

    `edge` threads lie along this side of the tile, each with a `share` of it.
    """

    def __init__(self, writer: Writer, sizes: Sizes, side: Side, edge: int, share: int, depth: int) -> None:
        assert writer.kernel.dot
        self.writer, self.side, self.edge, self.share, self.depth = writer, side, edge, share, depth
        self.dtype = writer.kernel.dot.dtype  # A narrow operand is widened on its way to shared memory.
        self.span = edge * share
        self.pitch = pitch_for(self.span)
        self.run = min(share, vectors.widest(self.dtype))  # A thread's results come in runs of neighbours.
        self.along_sum, widest = fetch_of(writer.kernel, side, sizes)
        self.line = min(depth, _LONGEST_FETCH) if self.along_sum else self.span
        self.width = min(widest, self.line)
        self.fetches = self.span * depth // self.width
        self.turns = ceil_div(self.fetches, writer.threads)
        self._is_fetching = [f"thread < {self.fetches}"] * (self.fetches < writer.threads)

    def inside(self, place: str) -> list[str]:
        """Give the condition that a place of the tile is one of the side's, unless all are."""
        length = self.side.length
        return [] if vectors.divides(self.span, length) else [f"{place} < {self.writer.extent(length)}"]

    def _place(self, turn: str) -> tuple[str, str]:
        """Where this thread's fetch lies: across the slab, and along the sum."""
        item, count = f"((uint32_t)thread + {turn} * {self.writer.threads})", self.line // self.width
        fast, slow = f"{item} % {count} * {self.width}", f"{item} / {count}"
        places = (f"{slow} % {self.span}", f"{slow} / {self.span} * {self.line} + {fast}")
        across, along = places if self.along_sum else (fast, slow)
        return self.writer.variable("int32", across, "across"), self.writer.variable("int32", along, "along")

    def fetch(self, batch: Point, origin: str, start: str, end: str) -> str:
        """Into an array of registers, which is zero beyond the operand's edges."""
        writer, side = self.writer, self.side
        fetched = writer.array(side.operand.dtype, self.turns * self.width, "fetched")
        with writer.unrolled(self.turns) as turn:
            across, along = self._place(turn)
            own, term = writer.integer(f"{origin} + {across}"), writer.integer(f"{start} + {along}")
            with writer.when(*self._is_fetching, *self.inside(own), f"{term} < {end}"):
                point = batch.at_item(own, side.axes).at_item(term, sorted(writer.kernel.inner))
                into, address = vectors.elements(fetched, self.width, turn), point.address(side.operand)
                vectors.read(writer, writer.dialect.global_vector, side.operand.dtype, address, into)
        return fetched

    def publish(self, fetched: str, memory: str) -> None:
        writer = self.writer
        with writer.when(*self._is_fetching), writer.unrolled(self.turns) as turn:
            across, along = self._place(turn)
            held = vectors.elements(fetched, self.width, turn)
            values = [writer.cast(each, self.side.operand.dtype, self.dtype) for each in held]
            if self.along_sum:
                for lane, value in enumerate(values):
                    writer.line(f"({memory})[({along} + {lane}) * {self.pitch} + {across}] = {value};")
            else:
                address = f"{memory} + ({along} * {self.pitch} + {across})"
                vectors.write(writer, writer.dialect.shared_vector, self.dtype, address, values)

    def position(self, thread: str, number: str) -> str:
        """A thread's runs are spread over the tile, so that a warp reads shared memory without conflicts."""
        return f"(({number}) / {self.run} * {self.edge} + {thread}) * {self.run} + ({number}) % {self.run}"

    def factors(self, memory: str, thread: str, term: str) -> str:
        writer = self.writer
        factors = writer.array(self.dtype, self.share, "factors")
        with writer.unrolled(self.share // self.run) as number:
            address = (
                f"{memory} + ({term} * {self.pitch} + {self.position(thread, f'{number} * {self.run}')})"
            )
            into = vectors.elements(factors, self.run, number)
            vectors.read(writer, writer.dialect.shared_vector, self.dtype, address, into)
        return factors


def summed_range(batch: Point) -> tuple[str, str]:
    """The terms that a block adds up."""
    writer, kernel = batch.writer, batch.writer.kernel
    length = writer.extent(kernel.inner_points)
    if not isinstance(kernel.schedule, SplitK):
        return "0", length
    begin = writer.integer(f"{batch.coordinates[0]} * {writer.extent(kernel.schedule.step)}", "begin")
    return begin, writer.least(f"{begin} + {writer.extent(kernel.schedule.step)}", length)


def write_product(writer: Writer, sizes: Sizes, tile: Tile) -> None:
    batch_axes, rows, columns = sides_of(writer.kernel)
    writer.threads = tile.threads
    left = _Slab(writer, sizes, rows, tile.down, tile.rows, tile.depth)
    right = _Slab(writer, sizes, columns, tile.across, tile.columns, tile.depth)
    batches = product(writer.kernel.shape[axis] for axis in batch_axes)
    grid = [batches, ceil_div(rows.length, tile.height), ceil_div(columns.length, tile.width)]
    with writer.each_block(product(grid)) as number:
        batch, down, across = writer.split(number, grid)
        block = _ProductBlock(Point(writer).at_item(batch, batch_axes), tile, left, right, down, across)
        block.multiply()
        if tile.slices == 1:
            block.store_own_sums()
        else:
            block.store_sums_of_slices()


class _ProductBlock:
    def __init__(self, batch: Point, tile: Tile, left: _Slab, right: _Slab, down: str, across: str) -> None:
        writer = self.writer = batch.writer
        self.batch, self.tile, self.left, self.right, self.dtype = batch, tile, left, right, left.dtype
        self.top = writer.integer(f"{down} * {tile.height}", "top")
        self.near = writer.integer(f"{across} * {tile.width}", "near")
        self.x = writer.variable("int32", f"thread % {tile.across}", "x")
        self.y = writer.variable("int32", f"thread / {tile.across} % {tile.down}", "y")
        self.slice = f"thread / {tile.across * tile.down}" if tile.slices > 1 else "0"
        self.sums = writer.array(self.dtype, tile.rows * tile.columns, "sums")

    def multiply(self) -> None:
        writer, tile, left, right = self.writer, self.tile, self.left, self.right
        memory = writer.shared(self.dtype, 2 * tile.slab_elements, "slabs")
        begin, end = summed_range(self.batch)
        offset = writer.variable("int32", "0", "offset")
        places = f"{memory} + {offset}", f"{memory} + {offset} + {tile.depth * left.pitch}"
        with writer.loop(begin, f"{end} + {tile.depth}", str(tile.depth), unroll=1) as start:
            coming = (
                left.fetch(self.batch, self.top, start, end),
                right.fetch(self.batch, self.near, start, end),
            )
            with writer.when(f"{start} > {begin}"), writer.unrolled(tile.depth // tile.slices) as step:
                term = f"({step} * {tile.slices} + {self.slice})"
                a, b = left.factors(places[0], self.y, term), right.factors(places[1], self.x, term)
                with writer.unrolled(tile.rows) as row, writer.unrolled(tile.columns) as column:
                    total = f"{self.sums}[{row} * {tile.columns} + {column}]"
                    updated = writer.apply("fma", self.dtype, f"{a}[{row}]", f"{b}[{column}]", total)
                    writer.line(f"{total} = {updated};")
            writer.line(f"{offset} = {tile.slab_elements} - {offset};")
            left.publish(coming[0], places[0])
            right.publish(coming[1], places[1])
            writer.barrier(shared_only=True)

    def _stored_width(self) -> int:
        axes, run = self.right.side.axes, self.right.run
        return run if axes and vectors.divides(run, self.writer.kernel.shape[axes[-1]]) else 1

    def store_own_sums(self) -> None:
        writer, tile, width = self.writer, self.tile, self._stored_width()
        with writer.unrolled(tile.rows) as row, writer.unrolled(tile.columns // width) as turn:
            sums = vectors.elements(self.sums, width, f"({row} * {tile.columns // width} + {turn})")
            self._store(
                self.left.position(self.y, row), self.right.position(self.x, f"{turn} * {width}"), sums
            )

    def store_sums_of_slices(self) -> None:
        """The slices meet in shared memory, with as many of each thread's rows at a time as it holds."""
        writer, tile, space, run = self.writer, self.tile, self.writer.dialect.shared_vector, self.right.run
        room = max(2 * tile.slab_elements, writer.target.shared_bytes // itemsize(self.dtype) // 2)
        rows = min(tile.rows, 1 << max(room // (tile.threads * tile.columns), 1).bit_length() - 1)
        area = rows * tile.down * tile.width
        memory = writer.shared(self.dtype, tile.slices * area, "slabs")
        width = min(self._stored_width(), max(area // tile.threads, 1))
        with writer.unrolled(tile.rows // rows) as part:
            with writer.unrolled(rows) as row, writer.unrolled(tile.columns // run) as turn:
                sums = vectors.elements(
                    self.sums, run, f"(({part} * {rows} + {row}) * {tile.columns // run} + {turn})"
                )
                column = self.right.position(self.x, f"{turn} * {run}")
                place = f"({row} * {tile.down} + {self.y}) * {tile.width} + {column}"
                vectors.write(
                    writer, space, self.dtype, f"{memory} + ({self.slice} * {area} + {place})", sums
                )
            writer.barrier(shared_only=True)
            with writer.loop(f"thread * {width}", str(area), str(tile.threads * width), unroll=1) as item:
                totals = vectors.elements(writer.array(self.dtype, width, "totals"), width)
                with writer.unrolled(tile.slices) as each:
                    terms = vectors.elements(writer.array(self.dtype, width, "terms"), width)
                    vectors.read(writer, space, self.dtype, f"{memory} + ({each} * {area} + {item})", terms)
                    writer.line(
                        " ".join(f"{total} += {term};" for total, term in zip(totals, terms, strict=True))
                    )
                y = f"{item} / {tile.width} % {tile.down}"
                row = f"{part} * {rows} + {item} / {tile.width * tile.down}"
                self._store(self.left.position(y, row), f"{item} % {tile.width}", totals)
            writer.barrier(shared_only=True)

    def _store(self, down: str, across: str, sums: Sequence[str]) -> None:
        """Apply the epilogue to neighbouring sums, which start at this place in the tile."""
        writer, dot, axes = self.writer, self.writer.kernel.dot, self.right.side.axes
        assert dot
        row, column = writer.integer(f"{self.top} + {down}", "row"), writer.integer(f"{self.near} + {across}")
        with writer.when(*self.left.inside(row), *self.right.inside(column)):
            point = self.batch.at_item(row, self.left.side.axes).at_item(column, axes)
            if len(sums) == 1:
                point.values[dot] = sums[0]
                point.store(writer.kernel.stores)
                return
            held = writer.array(self.dtype, len(sums), "held")
            writer.line(" ".join(f"{held}[{k}] = {total};" for k, total in enumerate(sums)))
            vectors.store_run(point, axes[-1], len(sums), {dot: held})
