"""The gradient for a convolution's images, or transposed convolution. It multiplies no inserted zero.

With a stride of 2, the even pixels get only the even taps, and the odd pixels only the odd ones. So each
*phase* of the pixels is a correlation of the gradient with some of the taps. Phases with equally many taps
are computed together.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from ...codegen.ir.expressions import Index, const
from ...runtime.extents import Extent, ceil_div, larger, less, product
from ..builder import Builder
from ..formulas import Formula
from ..lookups import write_in_order
from .geometry import Axis, Domain, Geometry, pixels_of, with_border

CorrelateInto: TypeAlias = Callable[[Builder, Geometry, Formula, Formula, Formula], None]


class _Phases(NamedTuple):
    """Phase p has the taps `p + period * j`, which reach the padded pixels `p * dilation + stride * q`."""

    first: int
    number: int
    taps: int
    period: int
    gap: int  # From the position that one of those taps reads to that of the next.
    start: int  # The range of q that lies in the images.
    stop: Extent

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.gap


def _phases_of(low: Builder, axis: Axis) -> list[_Phases]:
    taps, common = low.fixed(axis.taps), math.gcd(axis.stride, axis.dilation)
    period, before, found = axis.stride // common, low.fixed(axis.before), []
    each, longer = divmod(taps, period)
    for first, count, length in ((0, longer, each + 1), (longer, period - longer, each)):
        if count and length:
            start = ceil_div(before - (first + count - 1) * axis.dilation, axis.stride)
            stop = ceil_div(before + axis.pixels - first * axis.dilation, axis.stride)
            found.append(_Phases(first, count, length, period, axis.dilation // common, start, stop))
    return found


def by_phases(
    low: Builder, shape: Geometry, filters: Formula, g: Formula, correlate: CorrelateInto
) -> Formula:
    phases = [_phases_of(low, axis) for axis in shape.axes]
    borders, spare, lengths = [], [], []
    for axis, kinds in zip(shape.axes, phases, strict=True):
        before = max(kind.reach - kind.start for kind in kinds)
        after = functools.reduce(larger, [kind.stop - axis.positions for kind in kinds])
        borders.append(axis._replace(pixels=axis.positions, before=before, after=after))
        # Phases that are computed together may overhang the images a little.
        lowest = min(k.first * axis.dilation + axis.stride * k.start for k in kinds)
        ends = [(k.first + k.number - 1) * axis.dilation + axis.stride * (k.stop - 1) + 1 for k in kinds]
        spare.append(max(low.fixed(axis.before) - lowest, 0))
        lengths.append(spare[-1] + functools.reduce(larger, [end - axis.before for end in ends], axis.pixels))
    g = with_border(low, g, borders)
    result = low.allocate(g.dtype, (shape.samples, *lengths, shape.groups, shape.inputs))
    is_covered = all(
        sum(k.number for k in kinds) == axis.stride for axis, kinds in zip(shape.axes, phases, strict=True)
    )
    if not is_covered:
        low.write(result, Formula(result.shape, const(0, g.dtype)))
    for kinds in map(list, itertools.product(*phases)):
        source, axes = g, []
        for k, (kind, border) in enumerate(zip(kinds, borders, strict=True), 1):
            skip, count = border.before - kind.reach + kind.start, kind.stop - kind.start
            source = source.along(k, skip, count + kind.reach)
            axes.append(Axis(count + kind.reach, count, kind.taps, 1, kind.gap, 0, 0))
        part = shape._replace(inputs=shape.outputs, outputs=shape.inputs, axes=tuple(axes))
        target = _pixels_of_phases(shape, kinds, result, spare)
        computed = target if is_covered else low.allocate(g.dtype, target.shape)
        correlate(low, part, computed, source, _taps_of_phases(low, shape, kinds, filters))
        if not is_covered:
            low.write(target, computed, "set")
    for k, (axis, skip) in enumerate(zip(shape.axes, spare, strict=True), 1):
        result = result.along(k, skip, axis.pixels)
    return result


def _pixels_of_phases(
    shape: Geometry, kinds: Sequence[_Phases], images: Formula, spare: Sequence[int]
) -> Formula:
    """View the images as (sample, *q, group, *phase, channel)."""
    at = Domain()
    sample, *steps, group = at.axes(shape.samples, *(kind.stop - kind.start for kind in kinds), shape.groups)
    *phases, channel = at.axes(*(kind.number for kind in kinds), shape.inputs)
    pixels = [
        (phase + Index(kind.first)) * axis.dilation
        + (step + Index(kind.start)) * axis.stride
        + Index(skip - axis.before)
        for axis, kind, phase, step, skip in zip(shape.axes, kinds, phases, steps, spare, strict=True)
    ]
    return at.view(images, sample, *pixels, group, channel)


def _taps_of_phases(low: Builder, shape: Geometry, kinds: Sequence[_Phases], filters: Formula) -> Formula:
    """Give filters (group, *phase, input channel, output channel, *tap), with the taps reversed."""
    at = Domain()
    group, *phases, channel, out = at.axes(
        shape.groups, *(k.number for k in kinds), shape.inputs, shape.outputs
    )
    steps = at.axes(*(kind.taps for kind in kinds))
    taps = [
        phase + Index(kind.first + kind.period * (kind.taps - 1)) + step * -kind.period
        for kind, phase, step in zip(kinds, phases, steps, strict=True)
    ]
    rank = shape.rank  # In memory the phases lie beside the channels, as they do in the images.
    layout = [0, *range(rank + 3, 2 * rank + 3), rank + 2, *range(1, rank + 2)]
    return low.copy(at.view(filters, group, out, channel, *taps), layout)


def mostly_meets_padding(shape: Geometry) -> Extent:
    """Give the condition under which a correlation of the padded gradient would mostly multiply zeros."""
    reached = product(axis.positions * axis.stride for axis in shape.axes)
    return less(3 * reached, product(axis.pixels for axis in shape.axes))


def by_overlap_add(low: Builder, shape: Geometry, filters: Formula, g: Formula) -> Formula:
    """Compute each window's gradient by a product, and add the windows up (col2im)."""
    at = Domain()
    sample, *positions, group = at.axes(shape.samples, *shape.positions, shape.groups)
    *taps, channel = at.axes(*shape.taps, shape.inputs)
    windows, rank = low.allocate(g.dtype, at.shape), shape.rank
    lengths = [axis.before + axis.pixels + axis.after for axis in shape.axes]
    result = low.copy(Formula((shape.samples, *lengths, shape.groups, shape.inputs), const(0, g.dtype)))
    places = at.view(result, sample, *pixels_of(shape.axes, positions, taps), group, channel)
    [out] = at.axes(shape.outputs)
    filters = low.copy(filters, [0, 1, *range(3, rank + 3), 2])
    left, right = (
        at.view(low.stored(g), sample, *positions, group, out),
        at.view(filters, group, out, channel, *taps),
    )
    low.product(windows, left, right, shape.precision)
    write_in_order(low, places, windows, [*range(1, rank + 1), *range(rank + 2, 2 * rank + 2)], add=True)
    for k, axis in enumerate(shape.axes, 1):
        result = result.along(k, axis.before, axis.pixels)
    return result
