"""Depthwise convolution, and groups of a few channels: vectors run along the groups, taps are unrolled.

A product would find nothing to put in a vector, since no two groups share an operand.
"""

from __future__ import annotations

import itertools
import math

from ...codegen.ir.expressions import Expr, Fold, Index, Load, call
from ...codegen.ir.kernel import Kernel, Store
from ...core.types import FLOATS
from ...runtime.extents import less, product
from ..builder import Builder
from ..formulas import Formula
from .direct import sample_parts, sum_of_parts
from .geometry import Domain, Geometry, pixels_of, with_border

_LEAST_GROUPS, _MOST_CHANNELS, _MOST_TERMS = 8, 4, 100
_MOST_SUMS = 9  # That one kernel keeps at once.


def suits(low: Builder, shape: Geometry, dtype: str) -> bool:
    if shape.groups < _LEAST_GROUPS or dtype not in FLOATS:
        return False
    small = [less(n, _MOST_CHANNELS + 1) for n in (shape.inputs, shape.outputs)]
    few = less(
        product([max(shape.inputs, shape.outputs, key=low.guards.value), *shape.taps]), _MOST_TERMS + 1
    )
    return all(map(low.guards.holds, [*small, few]))


def _groups_last(low: Builder, x: Formula, axis: int) -> Formula:
    """Give x in memory, with its groups side by side."""
    if isinstance(x.expr, Load) and x.is_strided and x.expr.index.stride(axis) == 1:
        return x
    return low.copy(x, [*(other for other in range(len(x.shape)) if other != axis), axis])


def correlate_into(low: Builder, shape: Geometry, target: Formula, images: Formula, filters: Formula) -> None:
    """Correlate padded images, as `direct.correlate_into` does."""
    images, filters = _groups_last(low, images, shape.rank + 1), _groups_last(low, filters, 0)
    at = Domain()
    sample, *positions, group = at.axes(*target.shape[: shape.rank + 2])
    outputs = at.axes(*target.shape[shape.rank + 2 :])
    total: Expr | None = None
    for *taps, channel in itertools.product(
        *(map(Index, range(low.fixed(n))) for n in (*shape.taps, shape.inputs))
    ):
        pixel = at.view(images, sample, *pixels_of(shape.axes, positions, taps), group, channel).expr
        weight = at.view(filters, group, *outputs, channel, *taps).expr
        total = call("mul", pixel, weight) if total is None else call("fma", pixel, weight, total)
    assert total
    result = Formula(target.shape, total)
    is_strided = isinstance(target.expr, Load) and target.expr.index.stride(shape.rank + 1) != 1
    low.write(target, _groups_last(low, result, shape.rank + 1) if is_strided else result)


def output(low: Builder, shape: Geometry, images: Formula, filters: Formula) -> Formula:
    target = low.allocate(images.dtype, shape.output_shape)
    correlate_into(low, shape, target, with_border(low, images, shape.axes, channels_last=True), filters)
    return target


def filters_gradient(low: Builder, shape: Geometry, images: Formula, g: Formula) -> Formula:
    """Sum each part in the tensors' own dtype, as a product would, with a few taps at a time."""
    rank, partials = shape.rank, []
    images = _groups_last(low, with_border(low, images, shape.axes, channels_last=True), rank + 1)
    g, counts = _groups_last(low, g, rank + 1), [low.fixed(n) for n in shape.taps]
    looped = next(k for k in range(rank + 1) if math.prod(counts[k:]) <= _MOST_SUMS)
    for first, parts, length in sample_parts(
        low, shape, product(shape.positions), product(shape.filter_shape)
    ):
        partials.append(low.allocate(g.dtype, (parts, shape.outputs, shape.inputs, *counts, shape.groups)))
        at = Domain()
        part, out, channel, *some, group = at.axes(
            parts, shape.outputs, shape.inputs, *counts[:looped], shape.groups
        )
        outer, (own, *positions) = len(at.shape), at.axes(length, *shape.positions)
        sample, stores = part * length + own + Index(first), []
        summed = frozenset(axis for axis in range(outer, len(at.shape)))
        for rest in itertools.product(*(map(Index, range(n)) for n in counts[looped:])):
            pixel = at.view(images, sample, *pixels_of(shape.axes, positions, [*some, *rest]), group, channel)
            term = call("mul", pixel.expr, at.view(g, sample, *positions, group, out).expr)
            place = at.view(partials[-1], part, out, channel, *some, *rest, group).access
            is_single = all(extent == 1 for extent in at.shape[outer:])
            stores.append(Store(place, term if is_single else Fold(g.dtype, "add", (term,), summed, False)))
        low.add(Kernel(at.shape, outer, tuple(stores)))
    return sum_of_parts(low, partials).transposed([rank + 2, *range(rank + 2)])
