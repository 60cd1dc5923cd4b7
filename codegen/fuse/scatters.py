"""Joins a scatter to the long sum that computes its values, so that gather, formula and scatter are one loop.

    r = y - a[g];  s = sum(r * r);  da[g] += r        r is never stored

A CPU then makes each vector's stores lane by lane, on one thread, so the order of additions is the same.
"""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace

from ...runtime.extents import Sizes
from ..ir.expressions import Buffer
from ..ir.kernel import Kernel
from ..ir.splitting import PART_POINTS, may_pile_up
from ..maths.costs import total_cost
from .merging import merged

_MOST_COST = 100  # For each point. A costlier formula gains more from threads than from one pass.


def is_scatter(kernel: Kernel) -> bool:
    """Say whether it is a scatter of single elements, which needs no spills."""
    is_flat = kernel.order == "scatter" and (kernel.outer, len(kernel.shape)) == (0, 1)
    return (
        is_flat
        and not may_pile_up(kernel)
        and all(s.target.operands and s.target.axes for s in kernel.stores)
    )


def with_scatter(producer: Kernel, scatter: Kernel, pieced: Container[Buffer], sizes: Sizes) -> Kernel | None:
    if (producer.order, producer.outer, producer.shape) != ("interleaved", 0, scatter.shape):
        return None
    points = sizes(scatter.shape[0])
    # A kernel that reads a table cannot also update it in place, and to copy a large one would cost more.
    if any(sizes(buffer.size) > points for buffer in scatter.writes):
        return None
    if points > PART_POINTS and total_cost(x for x in producer.expressions if x.axes) > _MOST_COST:
        return None
    both = merged(
        producer, replace(scatter, order="interleaved", divisible=producer.divisible), pieced, sizes
    )
    return both if both and both.passes == 1 else None
