"""Keeps a plan within `memory_budget`, with as little recomputation as that takes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...runtime.extents import Extent, Sizes, less
from ..emit.routine import STATUS
from ..ir.arena import lifetimes, plan_arena
from ..ir.expressions import Buffer
from ..ir.tasks import Task, kernels_in
from .recomputation import leaner_orders


class OverBudget(MemoryError):
    """`least` is the smallest budget that can be met. `fixed` bytes of it are not temporary."""

    def __init__(self, budget: int, least: int, fixed: int) -> None:
        super().__init__(budget, least, fixed)
        self.budget, self.least, self.fixed = budget, least, fixed


class Fitted(NamedTuple):
    tasks: Sequence[Task]
    guards: tuple[Extent, ...]  # A larger call may be over the budget, and then needs a plan of its own.


def within_budget(
    tasks: Sequence[Task],
    scheduled: Callable[[Sequence[Task]], Sequence[Task]],
    inputs: Sequence[Buffer],
    results: Sequence[Buffer],
    sizes: Sizes,
    budget: int | None,
) -> Fitted:
    """Schedule the ordered `tasks` to fit the budget. `results` are those that overwrite no input."""
    if budget is None:
        return Fitted(scheduled(tasks), ())
    constants = {b for kernel in kernels_in(tasks) for b in kernel.reads if b.constant is not None}
    outside = {*inputs, *results, *constants}
    fixed: Extent = sum(buffer.nbytes for buffer in outside)

    def measured(tasks: Sequence[Task]) -> tuple[int, Fitted]:
        tasks = scheduled(tasks)
        total = fixed + plan_arena(lifetimes(tasks, outside | {STATUS}))[1]
        return sizes(total), Fitted(tasks, () if isinstance(total, int) else (less(total, budget + 1),))

    best = measured(tasks)
    if best[0] <= budget:
        return best[1]
    # An order's peak leaves out what scheduling adds and the gaps in the arena, but is far quicker to find.
    unpromising = []
    for order in leaner_orders(tasks, set(inputs), set(results), sizes):
        if sizes(fixed) + order.peak > budget:
            unpromising.append(order)
            continue
        best = min(best, measured(order.tasks()), key=lambda pair: pair[0])
        if best[0] <= budget:
            return best[1]
    for order in sorted(unpromising, key=lambda order: order.peak):
        if sizes(fixed) + order.peak < best[0]:
            best = min(best, measured(order.tasks()), key=lambda pair: pair[0])
    if best[0] > budget:
        raise OverBudget(budget, best[0], sizes(fixed))
    return best[1]
