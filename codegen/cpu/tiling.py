"""Chooses a product's register tile, and the operand to vectorise, by a rough count of cycles.

The choice never changes a result, since each element is always one chain of multiply-adds in C order.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterator
from dataclasses import dataclass

import numpy as np

from ...runtime.extents import Extent, Sizes, ceil_div, product, round_up
from ...runtime.target import CpuTarget
from ..ir.expressions import Load
from ..ir.kernel import Kernel
from .margins import Bound, bounds_of

_MAX_ROWS = 8  # Each takes a general register for its pointer.
FAR_BYTES = 256  # Scalars this far apart from step to step are slow to fetch.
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


def _shapes(target: CpuTarget) -> list[tuple[int, int]]:
    """Besides its sums, a tile holds its shorter side in registers, and one value of the longer."""
    spare = 2 if target.isa in ("sse2", "portable") else 1  # An unfused product needs a register too.
    pairs = ((height, vectors) for vectors in range(1, 9) for height in range(1, _MAX_ROWS + 1))
    return [pair for pair in pairs if math.prod(pair) + min(pair) + spare <= target.registers]


def candidates(kernel: Kernel, target: CpuTarget) -> Iterator[Tile]:
    assert kernel.dot
    left, right = kernel.dot.args
    assert isinstance(left, Load) and isinstance(right, Load)
    lanes = target.vector_bytes // np.dtype(left.dtype).itemsize
    for scalars, panels in ((left, right), (right, left)):
        rows = tuple(axis for axis in range(kernel.outer) if axis not in panels.axes)
        own = [axis for axis in range(kernel.outer) if axis in panels.axes and axis not in scalars.axes]
        columns: list[int | None] = [*reversed(own)] or [None]
        bounds = bounds_of(scalars, kernel)
        can_cross = bool(bounds) and len(rows) > 1 and not any(rows[0] in b.place.axes for b in bounds)
        for axis in columns:
            for height, vectors in _shapes(target):
                for across in range(1 + can_cross):
                    yield Tile(scalars, panels, rows, axis, height, vectors, lanes, bounds, bool(across))


def _step_cycles(height: int, vectors: int) -> float:
    """Loads compete with multiply-adds even when they are fewer."""
    return max(height * vectors / 2, (height + vectors) / 2, _LATENCY + 0.5) + 0.15 * height + 0.15 * vectors


def estimated_cycles(tile: Tile, kernel: Kernel, sizes: Sizes, steady: Container[Load]) -> float:
    rows, columns = max(sizes(tile.rows(kernel)), 1), max(sizes(tile.columns(kernel)), 1)
    depth = sizes(product(kernel.shape[kernel.outer :]))
    batches = sizes(product(kernel.shape[axis] for axis in tile.batch_axes(kernel)))
    summed = depth * math.prod(
        bound.share(
            kernel, 1 if tile.across or tile.row_axes[-1:] != tuple(bound.place.axes) else tile.height
        )
        for bound in tile.bounds
    )
    whole, rest = divmod(ceil_div(columns, tile.lanes), tile.vectors)
    strip = sum(
        count * (summed * _step_cycles(tile.height, vectors) + tile.height * vectors + 20)
        for count, vectors in ((whole, tile.vectors), (rest > 0, rest))
    )
    transposable = tile.panels.index.stride(len(kernel.shape) - 1) == 1
    packing = 1.5 / tile.lanes if tile.column_stride == 1 else 6 / tile.lanes if transposable else 1.5
    packed = columns * depth * (0.1 if tile.panels in steady else 1)
    accesses = [store.target for store in kernel.stores]
    accesses += [load for load in kernel.loads if not load.axes & kernel.inner]
    strided = sum(access.index.stride(tile.column_axis or 0) not in (0, 1) for access in accesses)
    finding = 8.0 if tile.is_level(kernel) else 8.0 * len(tile.row_axes)
    last_stride = sizes(tile.scalars.index.stride(len(kernel.shape) - 1))
    if abs(last_stride) * np.dtype(tile.scalars.dtype).itemsize >= FAR_BYTES:
        finding += depth * 3 / tile.height
    each = (
        ceil_div(rows, tile.height) * strip + packed * packing + rows * columns * 2 * strided + finding * rows
    )
    return batches * each * (1.03 if tile.across else 1)


def choose_tile(kernel: Kernel, target: CpuTarget, sizes: Sizes, steady: Container[Load]) -> Tile:
    return min(candidates(kernel, target), key=lambda tile: estimated_cycles(tile, kernel, sizes, steady))
