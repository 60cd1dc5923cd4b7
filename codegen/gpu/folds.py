"""Reductions. A team makes one pass over its row for each round of folds, all in one kernel."""

from __future__ import annotations

from ...runtime.extents import Sizes
from ...runtime.target import GpuTarget
from ..ir.expressions import cast, identity_of
from ..ir.kernel import Kernel, Store
from ..ir.splitting import split_reduction
from ..maths.costs import total_cost
from .single_precision import narrowed
from .teams import each_team, part_length
from .writer import Writer

_UNROLLED_COST = 120  # A cheaper pass is unrolled, so that a thread has several loads under way.


def fold_stages(kernel: Kernel, target: GpuTarget) -> list[Kernel]:
    kernel = narrowed(kernel, target)
    step = part_length(kernel, target) if kernel.folds and kernel.passes == 1 else None
    return [kernel] if step is None else split_reduction(kernel, step)


class Accumulator:
    """One thread's running total. A float32 sum is Kahan's, so its error does not grow with its length."""

    def __init__(
        self, writer: Writer, op: str, dtype: str, start: str | None = None, compensated: bool = True
    ) -> None:
        self.writer, self.op, self.dtype = writer, op, dtype
        self.total = writer.variable(dtype, start or writer.scalars.literal(identity_of(op, dtype)), "total")
        compensated &= (op, dtype) == ("add", "float32")
        self.excess = writer.variable(dtype, "0", "excess") if compensated else None

    def take(self, value: str) -> None:
        writer, dtype, total = self.writer, self.dtype, self.total
        if self.excess is None:
            writer.line(f"{total} = {writer.apply(self.op, dtype, total, value)};")
            return
        term = writer.variable(dtype, f"{value} - {self.excess}")
        new = writer.variable(dtype, f"{total} + {term}")
        excess = writer.variable(dtype, f"({new} - {total}) - {term}")
        # An infinite total must stay infinite, and not turn into NaN.
        writer.line(f"{self.excess} = {excess} - {excess} == 0 ? {excess} : 0;")
        writer.line(f"{total} = {new};")


def write_folds(writer: Writer, sizes: Sizes) -> None:
    kernel, ready = writer.kernel, writer.kernel.ready_after
    unroll = 4 if total_cost(kernel.expressions) <= _UNROLLED_COST else 1

    def pass_of(store: Store) -> int:
        return max(ready[expr] for expr in (store.value, *store.target.operands))

    with each_team(writer, sizes) as team:
        for number in range(kernel.passes + 1):
            # So every lane reads a row's old value before the first exchange, and one overwrites it after.
            for expr in kernel.expressions:
                if ready[expr] == number and expr.axes.isdisjoint(kernel.inner):
                    team.compute(expr)
            accumulators = {
                f: Accumulator(writer, f.op, f.dtype) for f in kernel.folds if ready[f] == number + 1
            }
            stores = [
                store for store in kernel.stores if kernel.at_each_point(store) and pass_of(store) == number
            ]
            if accumulators or stores:
                with team.each_point(unroll) as (_, point):
                    for fold, each in accumulators.items():
                        each.take(point.value(cast(fold.args[0], fold.dtype)))
                    point.store(stores)
            for fold, each in accumulators.items():
                team.combine(fold.op, fold.dtype, each.total)
                team.row.values[fold] = each.total
        if not kernel.folds and team.size != 1:
            writer.barrier()
        if stores := [store for store in kernel.stores if not kernel.at_each_point(store)]:
            with writer.when(team.active, f"{team.lane} == 0"):
                team.row.store(stores)
