"""Split-K for accuracy: a very long float32 product becomes short ones, whose results add up in float64.

    y[i, j] = f(sum over k < 3,000,000 of a[i, k] b[k, j])

becomes 366 parts of 8,192 terms side by side, a part for the rest, and a reduction that applies f.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ...runtime.extents import Extent, Sizes, larger, less, product
from ..ir.axes import dense_index, simplified
from ..ir.expressions import Buffer, Fold, Index, cast, load, move_axes
from ..ir.kernel import Kernel, Store
from ..ir.splitting import LONGEST_CHAIN


def split_product(kernel: Kernel, sizes: Sizes, holds: Callable[[Extent], bool]) -> list[Kernel]:
    """Cut the last inner axis from which on there are too many terms. Earlier inner axes count parts.

    The inner axes must be as they were lowered, since which ones can merge differs from plan to plan.
    """
    kernel = replace(simplified(replace(kernel, divisible=True), sizes), divisible=False)
    dot, outer, shape = kernel.dot, kernel.outer, kernel.shape
    assert dot
    cut = next(a for a in sorted(kernel.inner)[::-1] if holds(less(LONGEST_CHAIN, product(shape[a:]))))
    kept, earlier, later = shape[:outer], shape[outer:cut], shape[cut + 1 :]
    step = LONGEST_CHAIN // larger(product(later), 1)
    whole, rest = shape[cut] // step, shape[cut] % step
    final_shape = (*kept, *earlier, whole if rest == 0 else whole + 1)
    partials = Buffer(dot.dtype, product(final_shape), kernel.site)
    place = dense_index([*range(outer, cut + 1), *range(outer)], final_shape)

    def parts(first: Extent, count: Extent, length: Extent) -> Kernel:
        """Axis `cut` counts the parts, and the summed axes move up by one."""
        axes = {axis: Index.along(axis + (axis >= cut)) for axis in range(len(shape))}
        axes[cut] += (Index.along(cut) + Index(first)) * step
        moved, summed = move_axes(dot.args, axes), frozenset(range(cut + 1, len(shape) + 1))
        total = Fold(dot.dtype, "dot", tuple(moved[operand] for operand in dot.args), summed, False)
        store = Store(load(partials, place + Index(first * place.stride(cut))), total)
        return replace(kernel, shape=(*shape[:cut], count, length, *later), outer=cut + 1, stores=(store,))

    final = Kernel(final_shape, outer, kernel.stores, sites=kernel.sites)
    total = cast(Fold("float64", "add", (load(partials, place),), final.inner, False), dot.dtype)
    final = final.replacing(dot, total)
    return [parts(0, whole, step), *([] if rest == 0 else [parts(whole, 1, rest)]), final]
