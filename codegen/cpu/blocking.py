"""Cuts a product into tasks, and into blocks that fit the caches. It never changes a result.

Moving data between cores can cost more than computing it, so a thread keeps to its own part of whatever is
written at every step: the rows of activations, where the weights are small, and else the weights' columns.
"""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass
from typing import Literal

from ...runtime.extents import Extent, Sizes, ceil_div, product
from ...runtime.target import CpuTarget
from ..ir.expressions import Load
from ..ir.kernel import Kernel
from .tiling import FAR_BYTES, Tile, contiguous_axes, panel_budget

_ENOUGH_TASKS = 16
_TASK_CYCLES = 30_000  # A task of less work is not worth its own packing.
_CONFLICT_BYTES = 512  # Rows this far apart crowd into a few of a cache's sets.
_LEAST_PREFETCH_BYTES = 16  # A step that takes fewer would fetch each line too often.
_MOST_STREAMING_ROWS = 56  # Panels stream only if so few rows use them,
_STREAMED_CACHES = 4  # and if they fill this many L2s.
_STREAMED_STEPS, _STREAMED_RUN_BYTES = 32, 1536  # The block of them that is prefetched at a time.
_SCATTERED_POINTS = 128  # Scalars that each have a cache line to themselves stay in L1 for this many steps.


@dataclass(frozen=True)
class Blocks:
    """A task computes `rows` x `columns` results, `depth` steps of the first inner axis at a time.

    Panels are packed "ahead" by a kernel of their own, by each "task", or only at a partial "edge".
    Scalars that lie far apart are packed too. A large operand that is used only a few times `streams` from
    memory unpacked, and the tile prefetches it as it computes.
    """

    rows: int
    columns: int
    depth: int
    packing: Literal["ahead", "task", "edge"]
    packs_scalars: Literal["ahead", "task", ""]
    rows_first: bool  # Whether threads share out the rows, or the columns.
    streams: Literal["scalars", "panels", ""] = ""


def _even_share(count: int, most: int, multiple: int = 1) -> int:
    """The size of the fewest equal pieces of at most `most`, in a number that `multiple` divides."""
    pieces = ceil_div(count, max(most, 1))
    return ceil_div(count, pieces if pieces == 1 else ceil_div(pieces, multiple) * multiple)


def choose_blocks(
    kernel: Kernel, tile: Tile, target: CpuTarget, sizes: Sizes, steady: Container[Load], is_shared: bool
) -> Blocks:
    """Take the first of three strategies that suits the product."""
    work = _Blocking(kernel, tile, target, sizes, tile.panels in steady, is_shared)
    return work.with_resident_panels() or work.with_streamed_panels() or work.with_blocked_panels()


class _Blocking:
    """A product's size in tiles and bytes, and the ways to cut it."""

    def __init__(
        self, kernel: Kernel, tile: Tile, target: CpuTarget, sizes: Sizes, is_steady: bool, is_shared: bool
    ) -> None:
        def count(extent: Extent, if_unknown: int) -> int:
            return extent if isinstance(extent, int) else max(sizes(extent), if_unknown)

        self.kernel, self.tile, self.target, self.sizes = kernel, tile, target, sizes
        self.is_steady = is_steady
        self.itemsize, self.last = target.vector_bytes // tile.lanes, len(kernel.shape) - 1
        self.row_tiles = ceil_div(count(tile.rows(kernel), 64), tile.height)
        self.panels = ceil_div(count(tile.columns(kernel), 64), tile.width)
        self.steps = count(kernel.shape[kernel.outer], 256)
        self.step_points = count(product(kernel.shape[kernel.outer + 1 :]), 1)
        self.batches = count(product(kernel.shape[axis] for axis in tile.batch_axes(kernel)), 1)
        self.step_bytes = self.step_points * tile.width * self.itemsize
        self.panels_bytes = self.steps * self.step_bytes * self.panels
        self.sums_bytes = tile.height * tile.width * self.itemsize  # Of one tile.
        self.strip_panels = target.l1_bytes // (4 * self.sums_bytes)  # Whose sums stay in L1.
        tile_cycles = self.steps * self.step_points * tile.height * tile.vectors // 2
        cycles = self.batches * self.row_tiles * self.panels * tile_cycles
        self.tasks = max(cycles // _TASK_CYCLES, 2) if is_shared else 1
        self.is_contiguous = tile.column_stride == 1 and len(kernel.inner) == 1
        self.scalar_bytes = abs(sizes(tile.scalars.index.stride(self.last))) * self.itemsize
        is_far = self.scalar_bytes >= FAR_BYTES
        self.can_pack_scalars = len(kernel.inner) == 1 and not tile.bounds and is_far and self.panels >= 3

    def with_resident_panels(self) -> Blocks | None:
        """Pack all panels ahead and share out the rows, if the panels stay in a cache and are used often."""
        kernel, tile, row_tiles = self.kernel, self.tile, self.row_tiles
        is_wide_update = kernel.works_in_place and self.panels > 2
        is_reused = not tile.batch_axes(kernel) and row_tiles >= 32 and not is_wide_update
        if not (self.is_steady or is_reused) or self.panels_bytes > panel_budget(self.target):
            return None
        block_tiles = _even_share(row_tiles, ceil_div(row_tiles, min(self.tasks, _ENOUGH_TASKS**2)), 2)
        dense = (*((axis, kernel.shape[self.last]) for axis in tile.row_axes), (self.last, 1))
        step_bytes = tile.height * self.itemsize
        is_large = row_tiles * self.steps * step_bytes > self.target.l2_bytes
        can_stream = tile.scalars.index.strides == dense and step_bytes >= _LEAST_PREFETCH_BYTES
        return Blocks(
            rows=block_tiles * tile.height,
            columns=_even_share(self.panels, self.strip_panels) * tile.width,
            depth=self.steps,
            packing="ahead",
            packs_scalars="task" if self.can_pack_scalars else "",
            rows_first=True,
            streams="scalars" if can_stream and is_large and self.panels <= 2 else "",
        )

    def with_streamed_panels(self) -> Blocks | None:
        """Read large panels from memory unpacked, if only a few rows use them."""
        rows = self.row_tiles * self.tile.height
        is_large = self.panels_bytes > _STREAMED_CACHES * self.target.l2_bytes and not self.is_steady
        if not (self.is_contiguous and is_large) or rows > _MOST_STREAMING_ROWS or self.can_pack_scalars:
            return None
        columns = _even_share(self.panels, _STREAMED_RUN_BYTES // self.step_bytes, 2) * self.tile.width
        return Blocks(rows, columns, min(self.steps, _STREAMED_STEPS), "edge", "", False, "panels")

    def with_blocked_panels(self) -> Blocks:
        """Share out the columns, and work through the panels in blocks that fit L2."""
        tile, panels, row_tiles = self.tile, self.panels, self.row_tiles
        budget = self.target.l2_bytes // 2  # For packed panels. The other operand streams through the rest.
        depth = self._depth(budget)
        # Cut until the threads have enough to share: columns first, as that packs nothing twice.
        wanted = ceil_div(min(self.tasks, _ENOUGH_TASKS), self.batches)
        scalars_bytes = row_tiles * tile.height * depth * self.step_points * self.itemsize
        # Each block of columns reads all the scalars.
        share = max(panels // wanted, 1 if scalars_bytes <= 2 * self.target.l2_bytes else 2)
        most_panels = min(budget // (self.step_bytes * depth), self.strip_panels, share)
        block_panels = _even_share(panels, most_panels, 2)
        wanted = ceil_div(wanted, ceil_div(panels, block_panels))
        most_tiles = max(ceil_div(row_tiles, wanted), 24)
        if depth < self.steps:  # The block's sums wait in L2.
            most_tiles = min(most_tiles, budget // (2 * block_panels * self.sums_bytes))
        block_tiles = _even_share(row_tiles, min(most_tiles, 2048 // tile.height), 2)

        pitch = self.sizes(tile.panels.index.stride(self.last))
        few = 2 if pitch * self.itemsize % _CONFLICT_BYTES == 0 else 5
        edge = self.is_contiguous and (pitch <= 2 * tile.width or block_tiles <= few)
        often = not tile.batch_axes(self.kernel) and panels > block_panels
        return Blocks(
            rows=block_tiles * tile.height,
            columns=block_panels * tile.width,
            depth=depth,
            packing="ahead" if self.is_steady else "edge" if edge else "task",
            packs_scalars="" if not self.can_pack_scalars else "ahead" if often else "task",
            rows_first=False,
        )

    def _depth(self, budget: int) -> int:
        depth = _even_share(self.steps, budget // (self.step_bytes * min(self.panels, 2)))
        if self.tile.column_stride != 1 and len(contiguous_axes(self.tile.panels, self.kernel)) > 1:
            # Each block reads it all.
            depth = _even_share(self.steps, panel_budget(self.target) // self.step_bytes)
        if self.scalar_bytes >= 32 and not self.can_pack_scalars and self.row_tiles > 2:
            depth = min(depth, _even_share(self.steps, _SCATTERED_POINTS // self.step_points))
        return depth
