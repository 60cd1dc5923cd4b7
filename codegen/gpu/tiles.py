"""The tiles in which a block can compute a matrix product, and a model of the time that each takes."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from ...runtime.extents import Extent, Sizes, ceil_div, product
from ...runtime.target import GpuTarget
from ..ir.dtypes import itemsize
from ..ir.expressions import Load
from ..ir.kernel import Kernel
from ..maths.costs import total_cost
from . import vectors
from .split_k import SplitK, is_split
from .writer import block_threads

_PADDING = 4  # After each line of a slab, so that writing down a column meets different banks.
_SECTOR_BYTES = 32
_L2_BYTES = 40  # That a multiprocessor can read in a cycle.
_LATENCY = 600  # Of a load, in cycles.
_LEAST_CHANGING = 256  # The least that a size which changes is taken to be.
_ACCUMULATOR_BYTES = 256  # For each thread: 64 registers.
_FETCHED_BYTES = 128  # For each thread, of the coming slabs.
_EPILOGUE_COST = 2500  # For each thread. The epilogue is unrolled, so this bounds the time to compile it.


class Side(NamedTuple):
    """An operand, the outer axes that are its alone, and the number of their points."""

    operand: Load
    axes: list[int]
    length: Extent


def pitch_for(span: int) -> int:
    """Give the length of a slab's line, which starts on a vector's boundary."""
    return max(span, _PADDING) + _PADDING


class Tile(NamedTuple):
    """Each slice of a block is `down` by `across` threads, and each thread has `rows` by `columns` sums."""

    slices: int
    down: int
    across: int
    rows: int
    columns: int
    depth: int  # Of a slab.

    @property
    def height(self) -> int:
        return self.down * self.rows

    @property
    def width(self) -> int:
        return self.across * self.columns

    @property
    def threads(self) -> int:
        return self.slices * self.down * self.across

    @property
    def slab_elements(self) -> int:
        """Count the elements in a slab of both operands."""
        return self.depth * (pitch_for(self.height) + pitch_for(self.width))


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


class Fetch(NamedTuple):
    """Neighbouring threads read an operand along whichever way is nearer to contiguous."""

    along_sum: bool
    width: int  # Of the widest vectors that can be read.


def fetch_of(kernel: Kernel, side: Side, sizes: Sizes) -> Fetch:
    assert kernel.dot

    def gap(axes: list[int]) -> float:
        return abs(sizes(side.operand.index.stride(axes[-1]))) or math.inf if axes else math.inf

    along_sum = gap(sorted(kernel.inner)) <= gap(side.axes)
    axis = max(kernel.inner if along_sum else side.axes)
    for width in range(vectors.widest(kernel.dot.dtype), 1, -2):
        if vectors.is_aligned_run(side.operand, axis, width) and vectors.divides(width, kernel.shape[axis]):
            return Fetch(along_sum, width)
    return Fetch(along_sum, 1)


class Problem(NamedTuple):
    """All that the model knows of a product."""

    batches: int
    height: int
    width: int
    terms: int
    summed_axes: int
    left: Fetch
    right: Fetch
    element_bytes: int
    most_sums: int  # For each thread.


def problem_of(kernel: Kernel, sizes: Sizes) -> Problem:
    assert kernel.dot
    batch_axes, *sides = sides_of(kernel)
    terms = kernel.schedule.step if isinstance(kernel.schedule, SplitK) else kernel.inner_points
    size = itemsize(kernel.dot.dtype)

    def expected(extent: Extent) -> int:
        """A size that changes may grow, and a tile for a tiny product is very slow on a large one."""
        return extent if isinstance(extent, int) else max(sizes(extent), _LEAST_CHANGING)

    return Problem(
        sizes(product(kernel.shape[axis] for axis in batch_axes)),
        expected(sides[0].length),
        expected(sides[1].length),
        expected(terms),
        len(kernel.inner),
        fetch_of(kernel, sides[0], sizes),
        fetch_of(kernel, sides[1], sizes),
        size,
        max(4, _EPILOGUE_COST // total_cost(kernel.expressions)),
    )


def _powers(most: int) -> list[int]:
    return [1 << power for power in range(most.bit_length())]


def _fitting(problem: Problem, slices: int, target: GpuTarget) -> Iterator[Tile]:
    threads, size = block_threads(target), problem.element_bytes
    for across, rows, columns in itertools.product(_powers(threads // slices), _powers(8), _powers(8)):
        sums = rows * columns
        if sums * size > _ACCUMULATOR_BYTES or (slices == 1 and sums > problem.most_sums):
            continue
        if slices > 1 and threads * columns * size > target.shared_bytes:
            continue
        for terms in _powers(32):  # For each thread, in each slab.
            tile = Tile(slices, threads // slices // across, across, rows, columns, slices * terms)
            fits = 2 * tile.slab_elements * size <= target.shared_bytes
            if fits and tile.depth * (tile.height + tile.width) * size <= _FETCHED_BYTES * threads:
                yield tile


def _slab_cycles(problem: Problem, tile: Tile) -> float:
    """Of a multiprocessor's time. Issue, shared memory and the L2 cache overlap, though not perfectly."""
    steps, words = tile.depth // tile.slices, problem.element_bytes // 4
    reads = ceil_div(tile.rows * words, 4) + ceil_div(tile.columns * words, 4)
    instructions, fetched_bytes = steps * (tile.rows * tile.columns * words + reads) + 20, 0
    for span, way in (tile.height, problem.left), (tile.width, problem.right):
        run = tile.depth if way.along_sum else span
        turns = ceil_div(span * tile.depth, min(way.width, run) * tile.threads)
        # Threads that fetch along the sum keep to the same terms, and so find their addresses once.
        instructions += 14 * turns + 10 * (problem.summed_axes - 1) * (1 if way.along_sum else turns)
        fetched_bytes += span * tile.depth // run * max(run * problem.element_bytes, _SECTOR_BYTES)
    shared = steps * (reads + (tile.rows + tile.columns) * words / 4)
    limits = tile.threads / 128 * instructions, tile.threads / 32 * shared, fetched_bytes / _L2_BYTES
    return max(limits) + 0.2 * sum(limits)


def cycles(problem: Problem, multiprocessors: int, tile: Tile) -> float:
    """A multiprocessor is held up either by its blocks' work, or by their waits for memory."""
    blocks = problem.batches * ceil_div(problem.height, tile.height) * ceil_div(problem.width, tile.width)
    slabs, turns = ceil_div(problem.terms, tile.depth), ceil_div(blocks, multiprocessors)
    sums, slab = tile.rows * tile.columns, _slab_cycles(problem, tile)
    stored_bytes = tile.height * max(tile.width * problem.element_bytes, 2 * _SECTOR_BYTES)
    end = 100 + sums * (8 if tile.slices == 1 else 24) + stored_bytes / _L2_BYTES
    waves = ceil_div(turns, 2 if sums * problem.element_bytes >= 128 else 4)
    waiting = waves * (_LATENCY + slabs * max(slab, _LATENCY) + end)
    working = _LATENCY + turns * (slabs * slab + end)
    return max(working, waiting) + 0.1 * min(working, waiting)


@functools.lru_cache(1024)
def tiles_for(problem: Problem, slices: int, target: GpuTarget) -> list[Tile]:
    """Those that fit, from the one that should be quickest. Each has its best depth."""
    time = functools.partial(cycles, problem, target.multiprocessors)
    quickest: dict[Tile, Tile] = {}
    for tile in sorted(_fitting(problem, slices, target), key=time):
        quickest.setdefault(tile._replace(depth=0), tile)
    return list(quickest.values())
