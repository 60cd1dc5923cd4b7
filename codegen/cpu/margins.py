"""Finds where a product reads the zeros around a padded image, so that its tiles can skip them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...runtime.extents import Sizes
from ..ir.expressions import Index, Load, Margin
from ..ir.kernel import Kernel


@dataclass(frozen=True)
class Bound:
    """An operand is zero unless `low <= place + (the index on the inner axis) < high`."""

    axis: int
    place: Index  # Over outer axes.
    low: int
    high: int

    def share(self, kernel: Kernel, together: int) -> float:
        """Of the inner axis, what is left to sum when rows at this many neighbouring places share a tile."""
        places, number = np.zeros(1, int), Sizes(())  # A bound is found only where sizes are known.
        places += number(self.place.offset)
        for axis, stride in self.place.strides:
            places = np.add.outer(places, np.arange(number(kernel.shape[axis])) * number(stride)).ravel()
        length, starts = number(kernel.shape[self.axis]), np.arange(0, len(places), together)
        first = np.maximum(self.low - np.maximum.reduceat(places, starts), 0)
        stop = np.minimum(self.high - np.minimum.reduceat(places, starts), length)
        return float(np.maximum(stop - first, 0).mean() / length)


def _bound(load: Load, margin: Margin, kernel: Kernel) -> Bound | None:
    """Only if the index moves along the padded axis in whole steps, and never carries in or out."""
    span, offset = margin.stride * margin.length, load.index.offset
    if not isinstance(offset, int):
        return None
    reach, lower_reach, own = offset % span, offset % margin.stride, {}
    for axis, stride in load.index.strides:
        extent = kernel.shape[axis]
        if not isinstance(stride, int) or stride < 0:
            return None
        if stride % span == 0:
            continue
        if not isinstance(extent, int):
            return None
        reach += stride * (extent - 1)
        if stride % margin.stride == 0:
            own[axis] = stride // margin.stride
        else:
            lower_reach += stride * (extent - 1)
    inner = [axis for axis in own if axis in kernel.inner]
    if reach >= span or lower_reach >= margin.stride or len(inner) != 1 or own.pop(inner[0]) != 1:
        return None
    return Bound(inner[0], Index(offset % span // margin.stride, tuple(own.items())), margin.low, margin.high)


def bounds_of(load: Load, kernel: Kernel) -> tuple[Bound, ...]:
    found = (_bound(load, margin, kernel) for margin in load.buffer.margins)
    return tuple({bound.axis: bound for bound in found if bound}.values())
