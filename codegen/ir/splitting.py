"""Cuts a long reduction into parts that run side by side, and a second kernel that combines them."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import replace

from ...runtime.extents import Extent, ceil_div, larger, less, product, smaller
from .axes import dense_index, with_axes
from .expressions import Buffer, Expr, Fold, Index, Load, load, move_axes
from .kernel import Kernel, Store

PART_POINTS = 32768  # A reduction of no more points than this is never cut.
MAX_PARTS = 64
LONGEST_CHAIN = 8192  # So many float32 additions in a row are off by about 1e-4 at most.
_LONG_PRODUCT = 8 * LONGEST_CHAIN  # Only a longer sum is cut for accuracy, which spares ordinary layers.


def is_long_product(kernel: Kernel) -> Extent:
    """Give the condition under which a product is cut into parts of at most `LONGEST_CHAIN` terms."""
    assert kernel.dot
    return less(_LONG_PRODUCT, kernel.inner_points) if kernel.dot.dtype == "float32" else 0


def may_pile_up(kernel: Kernel) -> bool:
    """Say whether it is a float32 scatter-add in which any number of points may meet in one element.

    Overlapping windows are a scatter too, but put only a window's worth in each.
    """
    if kernel.order != "scatter":
        return False
    [store] = kernel.stores
    unbounded = bool(store.target.index.lookups) or not kernel.inner <= store.target.axes
    return unbounded and (store.mode, store.target.dtype) == ("add", "float32")


def part_length(kernel: Kernel) -> Extent:
    """Give a part's length, by one formula of the sizes whether they are known now or at the call."""
    length, results = kernel.shape[kernel.outer], kernel.outer_points
    points = larger(product(kernel.shape[kernel.outer + 1 :]), 1)
    # A part must outweigh both its launch and its partial results.
    long_enough = ceil_div(larger(ceil_div(PART_POINTS, larger(results, 1)), smaller(results, 64)), points)
    return larger(ceil_div(length, MAX_PARTS), long_enough)


def split_reduction(kernel: Kernel, step: Extent, whole: int = 0) -> list[Kernel]:
    """Cut a divisible kernel into parts of `step` points of its first inner axis, and combine those.

    Or cut a later axis: each point of the `whole` axes before it is then in a part of its own too.
    """
    outer, cut = kernel.outer, kernel.outer + whole
    length, kept, apart = kernel.shape[cut], kernel.shape[:outer], kernel.shape[outer:cut]
    steps = larger(ceil_div(length, step), 1)
    if (parts := steps * product(apart)) == 1:
        return [kernel]
    partials = {f: Buffer(f.dtype, parts * product(kept), kernel.site) for f in kernel.folds}

    shape = (steps, *apart, *kept, step, *kernel.shape[cut + 1 :])
    order = [*range(outer, cut), *range(outer), *range(cut, len(kernel.shape))]
    mapping = {axis: Index.along(place) for place, axis in enumerate(order, 1)}
    mapping[cut] += Index.along(0) * step
    pointwise = replace(kernel, stores=kernel.point_stores)
    first = with_axes(pointwise, mapping, shape, cut + 1)
    stores = list(first.stores)
    for fold, buffer in partials.items():
        operand = move_axes(fold.args, mapping)[fold.args[0]]
        partial = Fold(fold.dtype, fold.op, (operand,), first.inner, False)
        stores.append(Store(load(buffer, dense_index(range(cut + 1), shape)), partial))
    first = replace(first, stores=tuple(stores), divisible=False, limit=length)

    final_shape = (*kept, parts)
    place = dense_index([outer, *range(outer)], final_shape)

    def from_partials(expr: Expr) -> Expr:
        if not isinstance(expr, Fold):
            return expr
        return Fold(expr.dtype, expr.op, (load(partials[expr], place),), frozenset([outer]), False)

    final = Kernel(final_shape, outer, kernel.outer_stores, sites=kernel.sites)
    return [first, final.rebuilt(from_partials)]


def split_passes(kernel: Kernel) -> list[Kernel]:
    """Give a kernel for each round of folds, and maps for the stores. Those for whole rows come last."""
    shape, outer, pieces = kernel.shape, kernel.outer, []
    while ready := [fold for fold in kernel.folds if kernel.ready_after[fold] == 1]:
        buffers = (Buffer(fold.dtype, product(shape[:outer]), kernel.site) for fold in ready)
        totals = {
            fold: load(b, dense_index(range(outer), shape)) for fold, b in zip(ready, buffers, strict=True)
        }
        pieces.append(replace(kernel, stores=tuple(Store(total, fold) for fold, total in totals.items())))
        kernel = kernel.rebuilt(functools.partial(_stored, totals))
    for own, stores in (shape, kernel.point_stores), (shape[:outer], kernel.outer_stores):
        pieces += [Kernel(own, len(own), stores, sites=kernel.sites)] if stores else []
    return pieces


def _stored(totals: Mapping[Fold, Load], expr: Expr) -> Expr:
    return totals.get(expr, expr) if isinstance(expr, Fold) else expr
