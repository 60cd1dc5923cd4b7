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
    def count(extent: Extent, if_unknown: int) -> int:
        return extent if isinstance(extent, int) else max(sizes(extent), if_unknown)

    size, last = target.vector_bytes // tile.lanes, len(kernel.shape) - 1
    row_tiles = ceil_div(count(tile.rows(kernel), 64), tile.height)
    panels = ceil_div(count(tile.columns(kernel), 64), tile.width)
    steps = count(kernel.shape[kernel.outer], 256)
    step_points = count(product(kernel.shape[kernel.outer + 1 :]), 1)
    batches = count(product(kernel.shape[axis] for axis in tile.batch_axes(kernel)), 1)
    step_bytes = step_points * tile.width * size
    tile_cycles = steps * step_points * tile.height * tile.vectors // 2
    tasks = max(batches * row_tiles * panels * tile_cycles // _TASK_CYCLES, 2) if is_shared else 1
    strip_panels = target.l1_bytes // (4 * tile.height * tile.width * size)  # Whose sums stay in L1.

    scalar_bytes = abs(sizes(tile.scalars.index.stride(last))) * size
    can_pack_scalars = (
        len(kernel.inner) == 1 and not tile.bounds and scalar_bytes >= FAR_BYTES and panels >= 3
    )
    single, updates = not tile.batch_axes(kernel), bool(set(kernel.reads) & set(kernel.writes))
    reused = tile.panels in steady or (row_tiles >= 32 and not (updates and panels > 2))
    if (single or tile.panels in steady) and reused and steps * step_bytes * panels <= panel_budget(target):
        block_tiles = _even_share(row_tiles, ceil_div(row_tiles, min(tasks, _ENOUGH_TASKS**2)), 2)
        columns = _even_share(panels, strip_panels) * tile.width
        is_dense = tile.scalars.index.strides == (
            *((axis, kernel.shape[last]) for axis in tile.row_axes),
            (last, 1),
        )
        is_large = row_tiles * tile.height * steps * size > target.l2_bytes
        streams = is_dense and is_large and panels <= 2 and tile.height * size >= _LEAST_PREFETCH_BYTES
        packs_scalars: Literal["task", ""] = "task" if can_pack_scalars else ""
        return Blocks(
            block_tiles * tile.height,
            columns,
            steps,
            "ahead",
            packs_scalars,
            True,
            "scalars" if streams else "",
        )

    contiguous = tile.column_stride == 1 and len(kernel.inner) == 1
    is_large = steps * step_bytes * panels > _STREAMED_CACHES * target.l2_bytes and tile.panels not in steady
    if contiguous and is_large and row_tiles * tile.height <= _MOST_STREAMING_ROWS and not can_pack_scalars:
        columns = _even_share(panels, _STREAMED_RUN_BYTES // step_bytes, 2) * tile.width
        return Blocks(
            row_tiles * tile.height, columns, min(steps, _STREAMED_STEPS), "edge", "", False, "panels"
        )

    budget = target.l2_bytes // 2  # For the packed panels. The other operand streams through the rest.
    depth = _even_share(steps, budget // (step_bytes * min(panels, 2)))
    if tile.column_stride != 1 and len(contiguous_axes(tile.panels, kernel)) > 1:  # Each block reads it all.
        depth = _even_share(steps, panel_budget(target) // step_bytes)
    if scalar_bytes >= 32 and not can_pack_scalars and row_tiles > 2:
        depth = min(depth, _even_share(steps, _SCATTERED_POINTS // step_points))
    # Cut until the threads have enough to share: columns first, as that packs nothing twice.
    wanted = ceil_div(min(tasks, _ENOUGH_TASKS), batches)
    scalars_fit = row_tiles * tile.height * depth * step_points * size <= 2 * target.l2_bytes
    share = max(panels // wanted, 1 if scalars_fit else 2)  # Each block of columns reads all the scalars.
    most_panels = min(budget // (step_bytes * depth), strip_panels, share)
    block_panels = _even_share(panels, most_panels, 2)
    wanted = ceil_div(wanted, ceil_div(panels, block_panels))
    most_tiles = max(ceil_div(row_tiles, wanted), 24)
    if depth < steps:  # The block's sums wait in L2.
        most_tiles = min(most_tiles, budget // (2 * tile.height * block_panels * tile.width * size))
    block_tiles = _even_share(row_tiles, min(most_tiles, 2048 // tile.height), 2)

    pitch = sizes(tile.panels.index.stride(last))
    few = 2 if pitch * size % _CONFLICT_BYTES == 0 else 5
    edge = contiguous and (pitch <= 2 * tile.width or block_tiles <= few)
    often = single and panels > block_panels
    return Blocks(
        rows=block_tiles * tile.height,
        columns=block_panels * tile.width,
        depth=depth,
        packing="ahead" if tile.panels in steady else "edge" if edge else "task",
        packs_scalars="" if not can_pack_scalars else "ahead" if often else "task",
        rows_first=False,
    )
