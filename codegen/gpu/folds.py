"""Reductions. A team makes one pass over its row for each round of folds, all in one kernel.

A large kernel moves vectors, and a short row stays in registers from one pass to the next.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from ...runtime.extents import Extent, Sizes, at_start, ceil_div, larger, less
from ...runtime.target import GpuTarget
from ..ir.expressions import Fold, cast, identity_of
from ..ir.kernel import Kernel, Store
from ..ir.splitting import split_passes, split_reduction
from ..maths.costs import total_cost
from .single_precision import narrowed
from .teams import (
    InBlock,
    Team,
    Total,
    WholeBlock,
    each_team,
    has_long_rows,
    leaves_card_idle,
    part_count,
    runs_for,
)
from .vectors import load_runs, store_runs
from .writer import Point, Writer, stored_value

_UNROLLED_COST = 120  # A cheaper pass is unrolled, so that a thread has several loads under way.
_UNROLL = 4
_HELD_POINTS, _HELD_COST = 32, 2400  # For each thread, of a row that stays in registers.


def one_pass_pieces(kernel: Kernel, target: GpuTarget, holds: Callable[[Extent], bool]) -> list[Kernel]:
    parts, cut, last = part_count(kernel, target), kernel.outer, len(kernel.shape) - 1
    if parts == 1:
        return [kernel]
    while cut < last and holds(at_start(less(0, kernel.shape[cut]) * less(2 * kernel.shape[cut] - 1, parts))):
        parts, cut = larger(parts // larger(kernel.shape[cut], 1), 1), cut + 1
    return split_reduction(kernel, larger(ceil_div(kernel.shape[cut], parts), 1), cut - kernel.outer)


def fold_pieces(kernel: Kernel, target: GpuTarget, holds: Callable[[Extent], bool]) -> list[Kernel]:
    """`holds` guards each choice that changes the order of a sum."""
    kernel = narrowed(kernel, target)
    if kernel.folds and kernel.passes == 1:
        return one_pass_pieces(kernel, target, holds)
    if target.vector_bytes or not kernel.folds:
        return [kernel]
    whole = replace(kernel, schedule=WholeBlock()) if holds(has_long_rows(kernel, target)) else kernel
    if not holds(leaves_card_idle(whole, target)):
        return [whole]
    return [piece for each in split_passes(kernel) for piece in fold_pieces(each, target, holds)]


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


def _held_runs(team: Team) -> list[list[Point]]:
    """Give all of a thread's points, if they are so few that their values can outlast a pass."""
    kernel, length = team.writer.kernel, team.writer.kernel.inner_points
    if team.along == 1 or kernel.passes < 2 or not isinstance(length, int) or not isinstance(team.size, int):
        return []
    points = length // team.size
    cost = total_cost(expr for expr in kernel.expressions if expr.axes & kernel.inner)
    is_few = points <= _HELD_POINTS and points * cost <= _HELD_COST
    if not is_few or length % (team.size * team.along) or kernel.works_in_place:
        return []
    return [team.run(f"({team.lane} + {turn * team.size})") for turn in range(points // team.along)]


def _visit(
    team: Team,
    run: list[Point],
    totals: Mapping[Fold, list[Accumulator]],
    stores: Sequence[Store],
    *when: str,
) -> None:
    terms = {fold: cast(fold.args[0], fold.dtype) for fold in totals}
    load_runs(run, team.runs.axis, [*terms.values(), *map(stored_value, stores)])
    for fold, term in terms.items():
        for point, total in zip(run, totals[fold], strict=True):
            total.take(point.value(term))
    store_runs(run, team.runs.axis, stores, *when)


def _visit_spread(team: Team, totals: Mapping[Fold, list[Accumulator]], stores: Sequence[Store]) -> None:
    terms = {fold: cast(fold.args[0], fold.dtype) for fold in totals}
    with team.each_spread() as points:
        for (point, _), root in itertools.product(points, [*terms.values(), *map(stored_value, stores)]):
            point.value(root)
        for number, (point, exists) in enumerate(points):
            with team.writer.when(exists):
                for fold, term in terms.items():
                    totals[fold][number].take(point.value(term))
                point.store(stores)


def _combine(team: Team, totals: Mapping[Fold, list[Accumulator]]) -> None:
    """Pair the lanes as a butterfly over all of them would: a thread's own first, unless they are spread."""

    def paired(fold: Fold, own: list[str], count: int) -> list[str]:
        while len(own) > count:
            pairs = zip(own[::2], own[1::2], strict=True)
            own = [
                team.writer.variable(fold.dtype, team.writer.apply(fold.op, fold.dtype, *x)) for x in pairs
            ]
        return own

    count = len(team.rows) * team.runs.spread
    shared = {fold: paired(fold, [each.total for each in own], count) for fold, own in totals.items()}
    team.combine([Total(fold.op, fold.dtype, total) for fold, own in shared.items() for total in own])
    for fold, own in shared.items():
        for row, total in zip(team.rows, paired(fold, own, len(team.rows)), strict=True):
            row.values[fold] = total


def write_folds(writer: Writer, sizes: Sizes) -> None:
    kernel, ready = writer.kernel, writer.kernel.ready_after
    runs = runs_for(kernel, writer.target, sizes)
    unroll = _UNROLL if runs.width * total_cost(kernel.expressions) <= _UNROLLED_COST else 1
    compensated = kernel.schedule != InBlock(is_product=True)

    def pass_of(store: Store) -> int:
        return max(ready[expr] for expr in (store.value, *store.target.operands))

    with each_team(writer, sizes, runs) as team:
        held = _held_runs(team)
        for number in range(kernel.passes + 1):
            # So every lane reads a row's old value before the first exchange, and one overwrites it after.
            for expr in kernel.expressions:
                if ready[expr] == number and expr.axes.isdisjoint(kernel.inner):
                    team.compute(expr)
            totals = {
                fold: [
                    Accumulator(writer, fold.op, fold.dtype, compensated=compensated)
                    for _ in range(runs.width * runs.spread)
                ]
                for fold in kernel.folds
                if ready[fold] == number + 1
            }
            stores = [store for store in kernel.point_stores if pass_of(store) == number]
            for run in held:
                for point in run:
                    point.values.update(team.row.values)
                _visit(team, run, totals, stores, team.active)
            if (totals or stores) and runs.spread > 1:
                _visit_spread(team, totals, stores)
            elif (totals or stores) and not held:
                with team.each_run(unroll) as run:
                    _visit(team, run, totals, stores)
            if totals:
                _combine(team, totals)
        if not kernel.folds and team.size != 1:
            writer.barrier()
        if kernel.outer_stores:
            with writer.when(team.active, f"{team.lane} == 0"):
                store_runs([row.at({}) for row in team.rows], runs.axis, kernel.outer_stores)
