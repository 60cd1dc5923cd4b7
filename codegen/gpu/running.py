"""Running totals. A team scans its row a stretch at a time, and carries the total from each to the next."""

from __future__ import annotations

from dataclasses import replace

from ...runtime.extents import Sizes, ceil_div, larger, product
from ...runtime.target import GpuTarget
from ..ir.axes import dense_index, with_axes
from ..ir.expressions import (
    Buffer,
    Fold,
    Index,
    Position,
    call,
    cast,
    compare,
    const,
    identity_of,
    load,
)
from ..ir.kernel import Kernel, Store
from .folds import Accumulator
from .single_precision import narrowed
from .teams import each_team, part_count
from .writer import Writer


def running_pieces(kernel: Kernel, target: GpuTarget) -> list[Kernel]:
    """A few long rows take three kernels: the totals of parts, a scan of those, and a scan of each part."""
    kernel = narrowed(kernel, target)
    if (wanted := part_count(kernel, target)) == 1:
        return [kernel]
    *rows, length = kernel.shape
    step = larger(ceil_div(length, wanted), 1)
    last, parts = len(rows), larger(ceil_div(length, step), 1)
    mapping = {axis: Index.along(axis + 1) for axis in range(last + 1)}
    mapping[last] += Index.along(0) * step
    cut = replace(with_axes(kernel, mapping, (parts, *rows, step), last + 1), limit=length)
    [fold] = cut.folds

    # A part's total goes in the slot of the next part, and the first part ignores its own slot.
    totals = Buffer(fold.dtype, (parts + 1) * product(rows), kernel.site)
    slot, following = dense_index(range(last + 1), cut.shape), Index(product(rows))
    total = Fold(fold.dtype, fold.op, fold.args, cut.inner, False)
    summing = replace(cut, stores=(Store(load(totals, slot + following), total),))

    each = load(totals, Index.along(0) + Index.along(1) * product(rows) + following)
    so_far = Fold(fold.dtype, fold.op, (each,), frozenset([1]), True)
    scanning = Kernel((product(rows), parts), 1, (Store(each, so_far, "set"),), sites=kernel.sites)

    is_first = compare("eq", Position("int64", Index.along(0)), const(0, "int64"))
    before = call("select", is_first, identity_of(fold.op, fold.dtype), load(totals, slot))
    carried = call(fold.op, before, Fold(fold.dtype, fold.op, fold.args, cut.inner, True))
    return [summing, scanning, cut.replacing(fold, carried)]


def write_running(writer: Writer, sizes: Sizes) -> None:
    [fold] = writer.kernel.folds
    op, dtype = fold.op, fold.dtype
    identity = writer.scalars.literal(identity_of(op, dtype))
    with each_team(writer, sizes) as team:
        carry = Accumulator(writer, op, dtype)
        with writer.loop("0", team.length, team.lanes) as start:
            place = writer.integer(f"{start} + {team.lane}", "place")
            total = writer.variable(dtype, identity, "total")
            with writer.when(f"{place} < {team.count}"):
                writer.line(f"{total} = {team.point(place).value(cast(fold.args[0], dtype))};")
            prefix = writer.variable(dtype, total, "prefix")
            if team.size != 1:
                with team.butterfly(dtype, total) as (step, other):
                    writer.line(
                        f"if ({team.lane} & {step}) {prefix} = {writer.apply(op, dtype, other, prefix)};"
                    )
                    writer.line(f"{total} = {writer.apply(op, dtype, total, other)};")
            with writer.when(f"{place} < {team.count}"):
                point = team.point(place)
                point.values[fold] = writer.variable(dtype, writer.apply(op, dtype, carry.total, prefix))
                point.store(writer.kernel.stores)
            carry.take(total)
