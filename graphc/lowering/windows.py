"""Lowering rules for sliding windows, their adjoint, and padding."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

from ..codegen.ir.expressions import Expr, Index, Margin, Position, call, confined, const, is_below
from ..codegen.maths.costs import total_cost
from ..core.ops.windows import OverlapAdd, Pad, Sliding, Windows, placings, slidings
from ..core.variable import Apply
from ..runtime.extents import Extent, Shape, ceil_div, less, product
from ..runtime.target import GpuTarget
from .builder import Builder
from .formulas import Formula
from .lookups import write_in_order
from .walker import Lowering

_MOST_GATHERED, _MOST_GATHERED_COST = 64, 160  # Terms for each element, and their arithmetic.


def _windows_of(formula: Formula, first: int, axes: Sequence[Sliding[Extent]], shape: Shape) -> Formula:
    along = [Index.along(axis) for axis in range(len(shape))]
    end = first + 2 * len(axes)
    triples = zip(axes, along[first:end:2], along[first + 1 : end : 2], strict=True)
    inside = [position * axis.stride + offset * axis.dilation for axis, position, offset in triples]
    return formula.viewed(shape, along[:first] + inside + along[end:])


def windows(low: Lowering, node: Apply) -> Formula:
    """View the operand as windows. Where they overlap it is stored, or each would compute its own copy."""
    assert isinstance(node.op, Windows)
    x, axes = node.inputs[0], slidings(low.known.sizes(node))
    apart = all(less(axis.stride, axis.length * axis.dilation) == 0 for axis in axes)
    source = low.reusable(low[x]) if apart else low.stored(low[x])
    return _windows_of(source, node.op.first, axes, low.shape(node.output))


def _block(formula: Formula, starts: Sequence[Extent], steps: Sequence[Extent], shape: Shape) -> Formula:
    pairs = enumerate(zip(starts, steps, strict=True))
    return formula.viewed(shape, [Index(start) + Index.along(axis) * step for axis, (start, step) in pairs])


def _fill_around(low: Builder, result: Formula, starts: Sequence[Extent], block: Shape, filler: Expr) -> None:
    """Write everything outside a block, and nothing inside it, so that the buffer is passed over once."""
    rank = len(block)
    for axis in range(rank):
        before, end = starts[axis], starts[axis] + block[axis]
        after = result.shape[axis] - end
        # Start, thickness and number of strips. Two of one thickness share a kernel, on an extra last axis.
        for start, thickness, copies in (
            [(0, before, 2)] if before == after else [(0, before, 1), (end, after, 1)]
        ):
            shape = (*block[:axis], thickness, *result.shape[axis + 1 :], copies)
            corner = [*starts[:axis], start, *[0] * (rank - axis - 1)]
            indices = [Index(offset) + Index.along(other) for other, offset in enumerate(corner)]
            indices[axis] += Index.along(rank) * end
            low.write(result.viewed(shape, indices), Formula(shape, filler))


def _note_margins(result: Formula, starts: Sequence[Extent], block: Shape) -> None:
    for access in result.loads:
        for axis, stride in access.index.strides:
            numbers = (stride, result.shape[axis], starts[axis], starts[axis] + block[axis])
            known = [number for number in numbers if isinstance(number, int)]
            if len(known) == len(numbers) and block[axis] != result.shape[axis]:
                access.buffer.margins += (Margin(*known),)


def padded(
    low: Builder,
    x: Formula,
    starts: Sequence[Extent],
    shape: Shape,
    layout: Sequence[int] | None,
    filler: Expr,
) -> Formula:
    """Copy x into a larger buffer, at `starts`."""
    result = low.allocate(x.dtype, shape, layout)
    _fill_around(low, result, starts, x.shape, filler)
    if filler is const(0, x.dtype):
        _note_margins(result, starts, x.shape)
    low.write(_block(result, starts, [1] * len(shape), x.shape), x)
    return result


def pad(low: Lowering, node: Apply) -> Formula:
    assert isinstance(node.op, Pad)
    x, shape = low[node.inputs[0]], low.shape(node.output)
    if x.shape == shape:
        return x
    starts: list[Extent] = [0] * len(shape)
    steps: list[Extent] = [1] * len(shape)
    for axis, place in enumerate(placings(low.known.sizes(node)), node.op.first):
        starts[axis], steps[axis] = place.before, place.step
    layout, filler = None if node.op.c_order else low.layout_of(x), const(node.op.filler(x.dtype), x.dtype)
    if all(step == 1 for step in steps):
        return padded(low, x, starts, shape, layout, filler)
    result = low.copy(Formula(shape, filler), layout)
    low.write(_block(result, starts, steps, x.shape), x, "set")
    return result


def _overlaps(axes: Sequence[Sliding[Extent]]) -> list[int] | None:
    """Count along each axis the windows that may hold one element, if they overlap but are few."""
    counts = [ceil_div(axis.length, axis.stride) for axis in axes if axis.dilation == 1]
    known = [count for count in counts if isinstance(count, int)]
    return known if len(known) == len(axes) and 1 < math.prod(known) <= _MOST_GATHERED else None


def _gathered(
    low: Builder,
    value: Formula,
    first: int,
    axes: Sequence[Sliding[Extent]],
    overlaps: Sequence[int],
    shape: Shape,
    layout: Sequence[int],
) -> Formula:
    """Let each element add up the windows that hold it, in their order. A GPU would have to sort a scatter.

    Element `stride * q + r` lies in window `q - back`, at the offset `r + stride * back`.
    """
    if math.prod(overlaps) * total_cost(value.calls) > _MOST_GATHERED_COST:
        value = low.stored(value)
    domain, whole = list(value.shape), list(shape)
    for k, axis in enumerate(axes):
        count = ceil_div(shape[first + k], axis.stride)
        domain[first + 2 * k : first + 2 * k + 2], whole[first + k] = (
            (count, axis.stride),
            count * axis.stride,
        )
    total: Expr = const(0, value.dtype)
    both = functools.partial(call, "and")
    for backs in itertools.product(*(reversed(range(count)) for count in overlaps)):
        indices, exists = [Index.along(axis) for axis in range(len(domain))], []
        shifts = [
            shift for back, axis in zip(backs, axes, strict=True) for shift in (-back, back * axis.stride)
        ]
        for at, shift in enumerate(shifts, first):
            indices[at] += Index(shift)
            if less(-1, shift) * less(domain[at] + shift - 1, value.shape[at]) != 1:
                place = Position("int64", indices[at])
                exists.append(is_below(place, value.shape[at]))
                indices[at] = Index(0, (), ((confined(place, value.shape[at]), 1),))
        more: Expr = call("add", total, value.viewed(tuple(domain), indices).expr)
        total = call("select", functools.reduce(both, exists), more, total) if exists else more
    result = low.allocate(value.dtype, tuple(whole), layout)
    sums = Formula(tuple(domain), total, value.sites)
    low.write(_windows_of(result, first, axes, sums.shape), sums)
    return _block(result, [0] * len(shape), [1] * len(shape), shape)


def overlap_add(low: Lowering, node: Apply) -> Formula:
    """Add windows into their places. Those that tile a block are one plain write, which fuses like a map."""
    assert isinstance(node.op, OverlapAdd)
    value, shape = low[node.inputs[0]], low.shape(node.output)
    first, rank, zero = node.op.first, node.op.rank, const(0, value.dtype)
    if 0 in value.shape:
        return Formula(shape, zero)
    axes = slidings(low.known.sizes(node)[rank:])
    merged = [*range(first), *(first + k // 2 for k in range(2 * rank)), *range(first + rank, len(shape))]
    layout = list(dict.fromkeys(merged[axis] for axis in low.layout_of(value)))
    if isinstance(low.target, GpuTarget) and (overlaps := _overlaps(axes)):
        if not low.guards.holds(less(0, product(value.shape))):
            return Formula(shape, zero)
        return _gathered(low, value, first, axes, overlaps, shape, layout)
    result = low.allocate(value.dtype, shape, layout)
    target = _windows_of(result, first, axes, value.shape)

    if all(axis.dilation == 1 and axis.length == axis.stride for axis in axes):
        covered = (value.shape[first + 2 * k] * axis.length for k, axis in enumerate(axes))
        _fill_around(low, result, [0] * len(shape), (*shape[:first], *covered, *shape[first + rank :]), zero)
        low.write(target, value)
        return result
    low.write(result, Formula(shape, zero))
    if all(low.guards.holds(less((axis.length - 1) * axis.dilation, axis.stride)) for axis in axes):
        low.write(target, value, "set")
    else:
        write_in_order(low, target, value, range(first, first + 2 * rank), add=True)
    return result
