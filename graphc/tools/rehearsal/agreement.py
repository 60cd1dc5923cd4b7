"""Judges the elements in which a kernel differs from the CPU, by what its own rounding could explain.

No tolerance can tell: a sum that cancels, a saturated softmax or a rounding to bfloat16 magnifies the last
bit without limit, while a missing rounding moves a result only a little. So the kernel's expressions are
bounded on the very inputs that it got, and an element is wrong if it lies outside its bounds.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...codegen.gpu.scatter import SortedScatter
from ...codegen.gpu.writer import stored_value
from ...codegen.ir.dtypes import as_numbers
from ...codegen.ir.expressions import Buffer, Position
from ...codegen.ir.kernel import Kernel, Store
from ...runtime.device import aligned_copy
from ...runtime.extents import Sizes
from .folds import COMPENSATED_DEPTH, summed
from .intervals import Interval, exactly
from .points import batches, outer_shape, rows_at

_FAR, _FAR_IF_NARROW, _FEW = 2.0**-12, 2.0**-5, 0.02


class Elements(NamedTuple):
    """Some of a buffer's elements, as a kernel left them. Positions of None stand for all."""

    positions: Any
    values: np.ndarray

    def where(self, mask: np.ndarray) -> Elements:
        places = np.flatnonzero(mask)
        return Elements(places if self.positions is None else self.positions[places], self.values[places])

    def in_order(self) -> Elements:
        order = np.argsort(self.positions, kind="stable")
        return Elements(self.positions[order], self.values[order])

    def unlike(self, buffer: np.ndarray, dtype: str) -> Elements:
        """Keep those that differ from a buffer's. All NaNs are alike, and so are both zeros."""
        wanted = buffer if self.positions is None else buffer[self.positions]
        found = self.where(self.values != wanted)
        got, wanted = as_numbers(found.values, dtype), as_numbers(buffer[found.positions], dtype)
        return found.where((got != wanted) & ((got == got) | (wanted == wanted)))


def described(wrong: Elements, wanted: np.ndarray, dtype: str) -> str:
    wrong, wanted = wrong._replace(values=as_numbers(wrong.values, dtype)), as_numbers(wanted, dtype)
    count, position = wrong.positions.size, wrong.positions[0]
    amount = "1 element differs" if count == 1 else f"{count:,} elements differ"
    return (
        f"{amount}: element {position:,} of {wanted.size:,} is {wrong.values[0]!s}, not {wanted[position]!s}"
    )


def far_from(found: Elements, wanted: np.ndarray, dtype: str, is_narrow: bool) -> Elements:
    """Keep the elements that are off by many steps of their format, unless they are few.

    A score that rounds the other way moves a few results of fused attention far, and a fault moves many.
    """
    got, right = as_numbers(found.values, dtype), as_numbers(wanted[found.positions], dtype)
    got, right, far = got.astype(float), right.astype(float), _FAR_IF_NARROW if is_narrow else _FAR
    is_finite = np.isfinite(right)
    usual = np.abs(right[is_finite]).mean() if is_finite.any() else 0
    with np.errstate(all="ignore"):
        is_far = is_finite & ~(np.abs(got - right) <= far * (np.abs(right) + usual))
    return found.where(is_far & (is_far.sum() > _FEW * is_far.size))


def shaken(array: np.ndarray) -> np.ndarray:
    """Give a copy in which each float is moved by a few units in its last place."""
    if array.dtype not in ("float32", "float64"):
        return aligned_copy(array)
    steps = np.random.default_rng(0).integers(-4, 5, array.size).astype(array.dtype)
    with np.errstate(all="ignore"):
        return aligned_copy(array * (1 + steps * np.finfo(array.dtype).eps))


def unexplained(
    kernel: Kernel,
    inputs: Mapping[Buffer, np.ndarray],
    suspects: Mapping[Buffer, Elements],
    sizes: Sizes,
    is_reference: bool = False,
) -> dict[Buffer, Elements]:
    """Drop the suspects that the kernel could soundly have stored. `is_reference` is as in `folded`."""
    left = {buffer: found for buffer, found in suspects.items() if found.positions.size}
    stores = [store for store in kernel.stores if store.buffer in left]
    with np.errstate(all="ignore"):
        if kernel.order == "scatter" or any(store.target.operands for store in stores):
            for store in stores:
                found = left[store.buffer]
                bounds = _scattered(kernel, store, inputs, sizes).each(lambda end: end[found.positions])  # noqa: B023
                left[store.buffer] = found.where(~bounds.holds(as_numbers(found.values, store.target.dtype)))
        elif stores:
            left |= _outside_bounds(kernel, stores, inputs, left, sizes, is_reference)
    return {buffer: found for buffer, found in left.items() if found.positions.size}


def _outside_bounds(
    kernel: Kernel,
    stores: list[Store],
    inputs: Mapping[Buffer, np.ndarray],
    suspects: Mapping[Buffer, Elements],
    sizes: Sizes,
    is_reference: bool,
) -> dict[Buffer, Elements]:
    ranked = {buffer: suspects[buffer].in_order() for buffer in {store.buffer for store in stores}}
    is_wrong = {buffer: np.ones(found.positions.size, bool) for buffer, found in ranked.items()}
    rows = [rows_at(kernel, store.target.index, ranked[store.buffer].positions, sizes) for store in stores]
    for points in batches(kernel, np.unique(np.concatenate(rows)) if rows[1:] else rows[0], sizes):
        found = points.bounds([*map(stored_value, stores)], inputs, is_reference)
        for store, bounds in zip(stores, found, strict=True):
            (positions, values), place = ranked[store.buffer], points.place(store.target.index)
            at = np.minimum(np.searchsorted(positions, place), positions.size - 1)
            is_within = bounds.holds(as_numbers(values[at], store.target.dtype))
            at, is_sound = np.broadcast_arrays(at, (positions[at] == place) & is_within)
            is_wrong[store.buffer][at[is_sound]] = False
    return {buffer: found.where(is_wrong[buffer]) for buffer, found in ranked.items()}


def _scattered(kernel: Kernel, store: Store, inputs: Mapping[Buffer, np.ndarray], sizes: Sizes) -> Interval:
    """Bound a whole buffer after stores that may collide. They are made in C order, unless compensated."""
    start = as_numbers(inputs[store.buffer], store.target.dtype)
    roots = [Position("int64", store.target.index), store.value]
    pieces = []
    for points in batches(kernel, np.arange(np.prod(outer_shape(kernel, sizes), dtype=int)), sizes):
        place, value = points.bounds(roots, inputs, False)
        if place.is_wide().any():
            return exactly(start).unknown_where(np.ones(start.size, bool))
        pieces.append([np.broadcast_to(each, points.shape).ravel() for each in (place.low, *value)])
    if not pieces:
        return exactly(start)
    places, *ends = map(np.concatenate, zip(*pieces, strict=True))
    if isinstance(kernel.schedule, SortedScatter) and kernel.schedule.stretches:
        # A term passes through two compensated sums.
        places = np.concatenate([np.arange(start.size), places])
        terms, unit = Interval(*(np.concatenate([start, end]) for end in ends)), np.finfo(start.dtype).eps / 2

        def add(values: np.ndarray) -> Any:
            return np.bincount(places, values, start.size)

        return summed(
            terms, add, (2 * COMPENSATED_DEPTH + np.bincount(places) * unit) * unit, store.target.dtype
        )
    low, high = start.copy(), start.copy()
    for total, values in zip((low, high), ends, strict=True):
        if store.mode == "add":
            np.add.at(total, places, values)
        else:
            total[places] = values
    return Interval(low, high).unknown_where((low != low) != (high != high))
