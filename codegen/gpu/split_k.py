"""Split-K: a product with few results shares out its sums, so as to fill the card.

Within a block they are cut into *slices*, and across blocks into *parts*, which a second kernel adds up.
Both fix the order of a sum, so they follow from formulas, whether the sizes are known now or at the call.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ...runtime.extents import Extent, at_start, ceil_div, larger, less, product, round_up, smaller
from ...runtime.target import GpuTarget
from ..ir.axes import dense_index
from ..ir.expressions import Buffer, Fold, Index, load, move_axes
from ..ir.kernel import Kernel, Schedule, Store
from ..ir.splitting import LONGEST_CHAIN
from .writer import block_threads

_PART_GRANULE, _SHORTEST_PART = 32, 512
_BUSY_RESULTS = 2048  # For each multiprocessor. With fewer, long sums are cut into parts.
# There is one number of slices, since each threshold that changing sizes cross costs another plan.
_SLICES, _SLICED_RESULTS, _SLICED_TERMS = 8, 4096, 128  # The results are for each multiprocessor.


@dataclass(frozen=True)
class SplitK(Schedule):
    """The schedule of a product whose axis 0 counts parts, each of which sums `step` of the inner points."""

    step: Extent


def is_split(piece: object) -> bool:
    return isinstance(piece, Kernel) and isinstance(piece.schedule, SplitK)


def slices_for(kernel: Kernel, target: GpuTarget, holds: Callable[[Extent], bool]) -> int:
    """Slice s of n adds up the terms s, s + n, ... of a part. Those sums are then added in order."""
    results, terms = kernel.outer_points, kernel.inner_points
    terms = smaller(kernel.schedule.step, terms) if isinstance(kernel.schedule, SplitK) else terms
    suits = less(results, _SLICED_RESULTS * target.multiprocessors) * less(_SLICED_TERMS - 1, terms)
    return _SLICES if block_threads(target) >= 4 * _SLICES and holds(at_start(suits)) else 1


def product_pieces(kernel: Kernel, target: GpuTarget, is_long: bool) -> list[Kernel]:
    """A very long sum is cut whatever the number of results, to stay accurate."""
    dot, outer = kernel.dot, kernel.outer
    assert dot
    kept, length = kernel.shape[:outer], product(kernel.shape[outer:])
    room, possible = _BUSY_RESULTS * target.multiprocessors, length // _SHORTEST_PART
    is_busy = room // product(e for e in kept if isinstance(e, int)) in (0, 1)
    if not is_long and (possible in (0, 1) or is_busy):
        return [kernel]
    fewest = ceil_div(length, LONGEST_CHAIN) if is_long else 1
    wanted = larger(smaller(room // larger(product(kept), 1), possible), fewest)
    step = round_up(larger(ceil_div(length, wanted), 1), _PART_GRANULE)
    parts = larger(ceil_div(length, step), 1)
    partials = Buffer(dot.dtype, parts * product(kept), kernel.site)

    shape = (parts, *kernel.shape)
    moved = move_axes([dot], {axis: Index.along(axis + 1) for axis in range(len(kernel.shape))})[dot]
    stores = (Store(load(partials, dense_index(range(outer + 1), shape)), moved),)
    first = Kernel(shape, outer + 1, stores, sites=kernel.sites, schedule=SplitK(step))

    final = Kernel((*kept, parts), outer, kernel.stores, sites=kernel.sites)
    partial = load(partials, dense_index([outer, *range(outer)], final.shape))
    total = Fold(dot.dtype, "add", (partial,), final.inner, False)
    return [first, final.replacing(dot, total)]
