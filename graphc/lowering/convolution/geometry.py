"""The sizes of a convolution, and its tensors in the form that every algorithm takes.

Images and outputs are channels-last: (sample, *space, group, channel). Filters are (group, output channel,
input channel, *taps), and are already flipped if they are to be, so that what is left is a correlation.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...codegen.ir.expressions import Index, const
from ...runtime.extents import Extent, Shape, larger, less, product
from ..builder import Builder
from ..formulas import Formula
from ..windows import padded


class Axis(NamedTuple):
    """One axis of space. Tap t of position p reads pixel `p * stride + t * dilation - before`."""

    pixels: Extent
    positions: Extent
    taps: Extent
    stride: int
    dilation: int
    before: Extent
    after: Extent

    @property
    def span(self) -> Extent:
        return (self.taps - 1) * self.dilation + 1

    def transposed(self) -> Axis:
        """Give the correlation that takes a gradient from the positions to the pixels, for a stride of 1."""
        before, after = self.span - 1 - self.before, self.span - 1 - self.after
        return Axis(self.positions, self.pixels, self.taps, 1, self.dilation, before, after)


class Geometry(NamedTuple):
    """Channels are counted in one group."""

    samples: Extent
    groups: int
    inputs: Extent
    outputs: Extent
    axes: tuple[Axis, ...]
    precision: str

    @property
    def rank(self) -> int:
        return len(self.axes)

    @property
    def positions(self) -> Shape:
        return tuple(axis.positions for axis in self.axes)

    @property
    def taps(self) -> Shape:
        return tuple(axis.taps for axis in self.axes)

    @property
    def output_shape(self) -> Shape:
        return (self.samples, *self.positions, self.groups, self.outputs)

    @property
    def filter_shape(self) -> Shape:
        return (self.groups, self.outputs, self.inputs, *self.taps)

    @property
    def multiply_adds(self) -> Extent:
        return product([*self.output_shape, self.inputs, *self.taps])

    def transposed(self) -> Geometry:
        axes = tuple(axis.transposed() for axis in self.axes)
        return self._replace(inputs=self.outputs, outputs=self.inputs, axes=axes)


def reversed_taps(filters: Formula) -> Formula:
    return filters.reversed(*range(3, len(filters.shape)))


def with_border(
    low: Builder,
    images: Formula,
    axes: Sequence[Axis],
    least: Sequence[Extent] = (),
    channels_last: bool = False,
) -> Formula:
    """Give the images in memory, with zeros around them. No axis of space is shorter than `least`."""
    starts, totals, skipped = [], [], []
    for k, axis in enumerate(axes):
        skip = -axis.before if low.guards.holds(less(axis.before, 0)) else 0
        after = axis.after if low.guards.holds(less(0, axis.after)) else 0
        total = axis.before + skip + axis.pixels + after
        starts.append(axis.before + skip)
        totals.append(larger(total, least[k] + skip) if least else total)
        skipped.append(skip)
    shape = (images.shape[0], *totals, *images.shape[-2:])

    def bordered() -> Formula:
        last = max(images.expr.axes, default=None)
        is_whole = shape == images.shape and last is not None
        if is_whole and (not channels_last or low.layout_of(images)[last or 0] == last):
            return low.stored(images)
        return padded(low, images, [0, *starts, 0, 0], shape, None, const(0, images.dtype))

    key = (images.expr, images.shape, shape, *starts, channels_last and shape == images.shape)
    result = low.once(key, bordered)
    for k, skip in enumerate(skipped, 1):
        result = result.along(k, skip, shape[k] - skip)
    return result


class Domain:
    """Names the axes of a kernel, so that an index can be written as a sum of those."""

    def __init__(self) -> None:
        self.shape: Shape = ()

    def axes(self, *lengths: Extent) -> list[Index]:
        first, self.shape = len(self.shape), (*self.shape, *lengths)
        return [Index.along(axis) for axis in range(first, len(self.shape))]

    def view(self, x: Formula, *indices: Index) -> Formula:
        return x.viewed(self.shape, indices)


def pixels_of(axes: Sequence[Axis], positions: Sequence[Index], taps: Sequence[Index]) -> list[Index]:
    """Give the place in the padded images that a tap reads at a position."""
    return [p * axis.stride + t * axis.dilation for axis, p, t in zip(axes, positions, taps, strict=True)]
