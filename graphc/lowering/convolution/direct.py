"""Direct convolution: an implicit GEMM over a view of overlapping windows, with no im2col copy."""

from __future__ import annotations

from ...codegen.ir.expressions import call
from ...runtime.extents import Extent, larger, product, smaller
from ...runtime.target import CpuTarget
from ..builder import Builder
from ..formulas import Formula
from .geometry import Domain, Geometry, pixels_of, with_border

# The filters' gradient is a long sum with a small result, so it is cut into parts that run side by side.
_MOST_PARTS, _SHORTEST_PART, _MOST_PARTIAL_ELEMENTS = 32, 1024, 1 << 19


def correlate_into(low: Builder, shape: Geometry, target: Formula, images: Formula, filters: Formula) -> None:
    """Correlate padded images. The filters may have several axes of outputs, which then end the target."""
    at = Domain()
    sample, *positions, group = at.axes(*target.shape[: shape.rank + 2])
    outputs = at.axes(*target.shape[shape.rank + 2 :])
    *taps, channel = at.axes(*shape.taps, shape.inputs)
    patches = at.view(images, sample, *pixels_of(shape.axes, positions, taps), group, channel)
    low.product(target, patches, at.view(filters, group, *outputs, channel, *taps), shape.precision)


def output(low: Builder, shape: Geometry, images: Formula, filters: Formula) -> Formula:
    target = low.allocate(images.dtype, shape.output_shape)
    correlate_into(low, shape, target, with_border(low, images, shape.axes), low.stored(filters))
    return target


def sample_parts(
    low: Builder, shape: Geometry, terms: Extent, results: Extent
) -> list[tuple[Extent, Extent, Extent]]:
    """Cut the samples for a split-K sum: (first sample, parts, samples in each) for the most, and the rest.

    It is one formula of the sizes, so that every plan rounds alike. A GPU's scheduler cuts a sum itself.
    """
    if not isinstance(low.target, CpuTarget):
        return [(0, 1, shape.samples)]
    most = smaller(shape.samples * terms // _SHORTEST_PART, _MOST_PARTIAL_ELEMENTS // larger(results, 1))
    length = larger(shape.samples // larger(smaller(most, _MOST_PARTS), 1), 1)
    rest = shape.samples % length
    return [(0, shape.samples // length, length), *([] if rest == 0 else [(shape.samples - rest, 1, rest)])]


def sum_of_parts(low: Builder, partials: list[Formula]) -> Formula:
    """Add up partial sums, each along its first axis."""
    total, *rest = (low.fold("add", x, [0]) for x in partials)
    return Formula(total.shape, call("add", total.expr, rest[0].expr)) if rest else total


def filters_gradient(low: Builder, shape: Geometry, images: Formula, g: Formula) -> Formula:
    images, g, partials = with_border(low, images, shape.axes), low.stored(g), []
    cuts = sample_parts(low, shape, product(shape.positions), product(shape.filter_shape))
    for first, parts, length in cuts:
        at = Domain()
        part, group, *taps, channel, out = at.axes(
            parts, shape.groups, *shape.taps, shape.inputs, shape.outputs
        )
        partials.append(low.allocate(g.dtype, at.shape))
        own, *positions = at.axes(length, *shape.positions)
        x, y = (each.along(0, first, parts * length) for each in (images, g))
        sample = part * length + own
        patches = at.view(x, sample, *pixels_of(shape.axes, positions, taps), group, channel)
        low.product(partials[-1], patches, at.view(y, sample, *positions, group, out), shape.precision)
    total = sum_of_parts(low, partials)
    return total.transposed([0, shape.rank + 2, shape.rank + 1, *range(1, shape.rank + 1)])
