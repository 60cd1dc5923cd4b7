"""Matrix products (matmul, GEMM) on a device that is a CPU, where a block is one core's turn.

Shared memory is only cache there, and a barrier spills every register. So a block has one thread, which keeps
its tile in vector registers and reads the operands where they lie. Each sum runs in C order, as in
`products`. Only OpenCL has such devices, so the vectors are OpenCL C's.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

from ...runtime.extents import Sizes, ceil_div, product
from ...runtime.target import GpuTarget
from ..ir.dtypes import itemsize
from ..ir.expressions import Index
from ..ir.kernel import Kernel
from .products import summed_range
from .tiles import Side, sides_of
from .writer import Point, Writer

_ROWS, _VECTORS = (1, 2, 3, 4, 6, 8, 12), (1, 2, 4)
_SUMS_IN_FLIGHT = 8  # With fewer, each multiply-add waits for the one before it.


class CoreTile(NamedTuple):
    """Each of its rows is some vectors of `lanes` results."""

    rows: int
    vectors: int
    lanes: int
    transposed: bool  # The vectors run along the result's rows.


def _sides(kernel: Kernel, transposed: bool) -> tuple[list[int], Side, Side]:
    batch_axes, rows, columns = sides_of(kernel)
    return (batch_axes, columns, rows) if transposed else (batch_axes, rows, columns)


def _is_contiguous(side: Side) -> bool:
    return bool(side.axes) and side.operand.index.stride(side.axes[-1]) == 1


def core_tiles_for(kernel: Kernel, target: GpuTarget, sizes: Sizes) -> list[CoreTile]:
    """Those that fit in the registers, from the one that should be quickest."""
    assert kernel.dot
    lanes = target.vector_bytes // itemsize(kernel.dot.dtype)
    registers = 32 if target.vector_bytes >= 64 else 16  # OpenCL does not say, but x86 has so many.

    def time(tile: CoreTile) -> float:
        """Tiles, times a step's multiply-adds, loads and fixed costs."""
        _, rows, columns = _sides(kernel, tile.transposed)
        tiles = ceil_div(sizes(rows.length), tile.rows)
        tiles *= ceil_div(sizes(columns.length), tile.vectors * tile.lanes)
        is_whole = _is_contiguous(columns) and sizes(kernel.shape[columns.axes[-1]]) >= tile.lanes
        loads = tile.vectors * (2 if is_whole else 2 * tile.lanes) + tile.rows / 2
        return tiles * (max(tile.rows * tile.vectors, _SUMS_IN_FLIGHT) + loads + 2)

    tiles = [
        CoreTile(rows, vectors, width, transposed)
        for transposed, rows, vectors in itertools.product((False, True), _ROWS, _VECTORS)
        for width in (16, 8, 4, 2)
        if width <= lanes and (rows + 1) * vectors < registers
    ]
    return sorted(tiles, key=time)


def _offsets(batch: Point, side: Side, first: str, count: int) -> str:
    """An array of where `count` lines of an operand start. Those beyond its edge repeat the last."""
    writer = batch.writer
    offsets = writer.array("int64", count, "offsets")
    start = batch.at(dict.fromkeys(writer.kernel.inner, "0"))
    with writer.loop("0", str(count)) as line:
        own = writer.least(f"{first} + {line}", writer.extent(side.length - 1), "own")
        writer.line(f"{offsets}[{line}] = {start.at_item(own, side.axes).index(side.operand.index)};")
    return offsets


def _term_of(point: Point, side: Side) -> str:
    """A pointer from which an operand's offsets reach the point's term of the sum."""
    strides = tuple(pair for pair in side.operand.index.strides if pair[0] in point.writer.kernel.inner)
    step = point.writer.variable("int64", point.index(Index(0, strides)), "term")
    return f"{point.writer.arguments.buffer(side.operand.buffer)}[{step} + {{}}]"


def write_core_product(writer: Writer, tile: CoreTile) -> None:
    kernel, dot = writer.kernel, writer.kernel.dot
    assert dot
    batch_axes, rows, columns = _sides(kernel, tile.transposed)
    span, vector = tile.vectors * tile.lanes, f"{writer.dialect.vector_elements[dot.dtype]}{tile.lanes}"
    # Neighbouring blocks share their columns, whose operand therefore stays in the cache.
    batches = product(kernel.shape[axis] for axis in batch_axes)
    grid = [batches, ceil_div(columns.length, span), ceil_div(rows.length, tile.rows)]
    writer.threads = 1

    with writer.each_block(product(grid)) as block:
        batch_number, across, down = writer.split(block, grid)
        batch = Point(writer).at_item(batch_number, batch_axes)
        top = writer.integer(f"{down} * {tile.rows}", "top")
        near = writer.integer(f"{across} * {span}", "near")
        left, right = _offsets(batch, rows, top, tile.rows), _offsets(batch, columns, near, span)
        begin, end = summed_range(batch)
        sums = [[writer.name("sum") for _ in range(tile.vectors)] for _ in range(tile.rows)]
        writer.line(f"{vector} {', '.join(f'{name} = 0' for row in sums for name in row)};")

        def add_terms(whole_vectors: bool) -> None:
            with writer.loop(begin, end, unroll=1) as term:
                point = batch.at_item(term, sorted(kernel.inner))
                a, b = _term_of(point, rows), _term_of(point, columns)
                factors = [writer.name("factors") for _ in range(tile.vectors)]
                for number, name in enumerate(factors):
                    lanes = [b.format(f"{right}[{number * tile.lanes + k}]") for k in range(tile.lanes)]
                    value = f"vload{tile.lanes}(0, &{lanes[0]})"
                    value = value if whole_vectors else f"({vector})({', '.join(lanes)})"
                    writer.line(f"{vector} {name} = {value};")
                for row, totals in enumerate(sums):
                    factor = writer.variable(dot.dtype, a.format(f"{left}[{row}]"))
                    for total, name in zip(totals, factors, strict=True):
                        writer.line(f"{total} = fma(({vector}){factor}, {name}, {total});")

        if _is_contiguous(columns):
            whole = writer.variable("bool", "1", "whole")
            with writer.loop("0", str(span)) as k:
                writer.line(
                    f"{whole} &= {right}[{k}] == {right}[{k} - {k} % {tile.lanes}] + {k} % {tile.lanes};"
                )
            with writer.when(whole):
                add_terms(True)
            with writer.scope("else"):
                add_terms(False)
        else:
            add_terms(False)

        results = writer.array(dot.dtype, tile.rows * span, "results")
        for number, total in enumerate(itertools.chain.from_iterable(sums)):
            writer.line(f"vstore{tile.lanes}({total}, {number}, {results});")
        with writer.loop(top, writer.least(f"{top} + {tile.rows}", writer.extent(rows.length))) as row:
            line = batch.at_item(row, rows.axes)
            with writer.loop(near, writer.least(f"{near} + {span}", writer.extent(columns.length))) as column:
                point = line.at_item(column, columns.axes)
                point.values[dot] = f"{results}[({row} - {top}) * {span} + {column} - {near}]"
                point.store(kernel.stores)
