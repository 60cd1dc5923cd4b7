"""Chooses a product's register tile, and the operand to vectorise, by a rough count of cycles.

The choice never changes a result, since each element is always one chain of multiply-adds in C order.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace

from ...runtime.extents import Extent, Sizes, ceil_div, product, round_up
from ...runtime.target import CpuTarget
from ..ir.dtypes import itemsize
from ..ir.expressions import Load
from ..ir.kernel import Kernel
from .margins import Bound, bounds_of

_MAX_ROWS = 8  # Each takes a general register for its pointer.
FAR_BYTES = 256  # Scalars this far apart from step to step are slow to fetch.
_FETCH_CYCLES = 0.5  # For each element that is packed from memory, since no arithmetic hides that wait.
_LATENCY = 4  # Cycles from one multiply-add to the next on the same sum. Two can start in each.


@dataclass(frozen=True)
class Tile:
    """Sums `height` rows of scalars times `vectors` vectors, over the inner axes."""

    scalars: Load
    panels: Load  # The operand that is read as vectors, along `column_axis`.
    row_axes: tuple[int, ...]
    column_axis: int | None
    height: int
    vectors: int
    lanes: int
    bounds: tuple[Bound, ...] = ()
    across: bool = False  # A tile's rows differ only on the first row axis, and so have equal bounds.

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def column_stride(self) -> Extent:
        return 0 if self.column_axis is None else self.panels.index.stride(self.column_axis)

    def rows(self, kernel: Kernel) -> Extent:
        extents = [kernel.shape[axis] for axis in self.row_axes]
        return product([round_up(extents[0], self.height), *extents[1:]] if self.across else extents)

    def is_level(self, kernel: Kernel) -> bool:
        """Whether each tile's rows all exist, and differ only on the last row axis."""
        return bool(self.row_axes) and not self.across and kernel.shape[self.row_axes[-1]] % self.height == 0

    def columns(self, kernel: Kernel) -> Extent:
        return 1 if self.column_axis is None else kernel.shape[self.column_axis]

    def batch_axes(self, kernel: Kernel) -> list[int]:
        return [axis for axis in range(kernel.outer) if axis not in (*self.row_axes, self.column_axis)]


def contiguous_axes(operand: Load, kernel: Kernel) -> list[int]:
    """Give the inner axes along which an operand is one run in memory, the slowest first.

    That is the last one, or else all of them in another order, as a filter's channels and taps are.
    """
    inner, stride = sorted(kernel.inner), operand.index.stride
    if stride(inner[-1]) == 1:
        return inner[-1:]
    found: list[int] = []
    length: Extent = 1
    while axes := [axis for axis in inner if axis not in found and stride(axis) in (length, -length)]:
        found.insert(0, axes[0])
        length *= kernel.shape[axes[0]]
    return found if len(found) == len(inner) > 1 and isinstance(length, int) else []


def panel_budget(target: CpuTarget) -> int:
    """Give the most bytes of panels that stay in L2 while the other operand streams through it."""
    return target.l2_bytes * 5 // 8


def _shapes(target: CpuTarget) -> list[tuple[int, int]]:
    """Besides its sums, a tile holds its shorter side in registers, and one value of the longer."""
    spare = 2 if target.isa in ("sse2", "portable") else 1  # An unfused product needs a register too.
    pairs = ((height, vectors) for vectors in range(1, 9) for height in range(1, _MAX_ROWS + 1))
    return [pair for pair in pairs if math.prod(pair) + min(pair) + spare <= target.registers]


def _orientations(kernel: Kernel, target: CpuTarget) -> Iterator[Tile]:
    """Give a tile of one vector for each choice of the operand and the axis to vectorise."""
    assert kernel.dot
    left, right = kernel.dot.args
    assert isinstance(left, Load) and isinstance(right, Load)
    lanes = target.vector_bytes // itemsize(left.dtype)
    for scalars, panels in ((left, right), (right, left)):
        rows = tuple(axis for axis in range(kernel.outer) if axis not in panels.axes)
        own = [axis for axis in range(kernel.outer) if axis in panels.axes and axis not in scalars.axes]
        columns: list[int | None] = [*reversed(own)] or [None]
        bounds = bounds_of(scalars, kernel)
        can_cross = bool(bounds) and len(rows) > 1 and not any(rows[0] in b.place.axes for b in bounds)
        for axis in columns:
            for across in range(1 + can_cross):
                yield Tile(scalars, panels, rows, axis, 1, 1, lanes, bounds, bool(across))


def _step_cycles(height: int, vectors: int) -> float:
    """Loads compete with multiply-adds even when they are fewer."""
    return max(height * vectors / 2, (height + vectors) / 2, _LATENCY + 0.5) + 0.15 * height + 0.15 * vectors


class _Estimate:
    """Counts the cycles that a product takes with each shape of tile, in one orientation."""

    def __init__(self, tile: Tile, kernel: Kernel, target: CpuTarget, sizes: Sizes, is_steady: bool) -> None:
        self.tile, self.kernel, self.sizes = tile, kernel, sizes
        self.columns = max(sizes(tile.columns(kernel)), 1)
        self.depth = sizes(kernel.inner_points)
        self.batches = sizes(product(kernel.shape[axis] for axis in tile.batch_axes(kernel)))
        run = contiguous_axes(tile.panels, kernel)
        each = 1.5 / tile.lanes if tile.column_stride == 1 else 6 / tile.lanes if run else 1.5
        each += _FETCH_CYCLES * (
            self.columns * self.depth * target.vector_bytes > 2 * target.l2_bytes * tile.lanes
        )
        self.packing = self.columns * self.depth * (0.1 if is_steady else 1) * each
        # A run of several axes is transposed whole for each block of the depth that fits the cache.
        is_interleaved = len(run) > 1 and tile.column_stride != 1
        self.blocks_per_vector = is_interleaved * self.depth * target.vector_bytes / panel_budget(target)
        accesses = kernel.targets + [load for load in kernel.loads if not load.axes & kernel.inner]
        self.strided = sum(access.index.stride(tile.column_axis or 0) not in (0, 1) for access in accesses)
        last_stride = sizes(tile.scalars.index.stride(len(kernel.shape) - 1))
        self.is_far = abs(last_stride) * itemsize(tile.scalars.dtype) >= FAR_BYTES
        self._by_height = functools.cache(self._rows)

    def _rows(self, height: int) -> tuple[int, float, float]:
        """Give the strips, the steps that each sums, and the cycles that go to finding and storing rows."""
        tile, kernel = replace(self.tile, height=height), self.kernel
        rows, summed = max(self.sizes(tile.rows(kernel)), 1), float(self.depth)
        for bound in tile.bounds:
            is_along = not tile.across and tile.row_axes[-1:] == tuple(bound.place.axes)
            summed *= bound.share(kernel, height if is_along else 1)
        finding = 8.0 if tile.is_level(kernel) else 8.0 * len(tile.row_axes)
        finding += self.is_far * self.depth * 3 / height
        return ceil_div(rows, height), summed, rows * (finding + self.columns * 2 * self.strided)

    def cycles(self, height: int, vectors: int) -> float:
        strips, summed, around = self._by_height(height)
        whole, rest = divmod(ceil_div(self.columns, self.tile.lanes), vectors)
        strip = sum(
            count * (summed * _step_cycles(height, width) + height * width + 20)
            for count, width in ((whole, vectors), (rest > 0, rest))
        )
        packing = self.packing * max(math.ceil(self.blocks_per_vector * vectors), 1)
        return self.batches * (strips * strip + packing + around) * (1.03 if self.tile.across else 1)


def choose_tile(kernel: Kernel, target: CpuTarget, sizes: Sizes, steady: Container[Load]) -> Tile:
    estimates = [
        _Estimate(tile, kernel, target, sizes, tile.panels in steady)
        for tile in _orientations(kernel, target)
    ]
    choices = itertools.product(estimates, _shapes(target))
    best, (height, vectors) = min(choices, key=lambda choice: choice[0].cycles(*choice[1]))
    return replace(best.tile, height=height, vectors=vectors)
