"""Runs a stage on the CPU again, away from the script's shared variables."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...codegen.plan.planning import build_plan
from ...compile.native.stage import Stage
from ...runtime.device import ArraySpec, Cell, Device
from ...runtime.plan import Plan
from .drafts import Draft
from .widening import for_the_cpu


def outcome(stage: Stage, results: Sequence[np.ndarray], cells: Sequence[Cell]) -> list[np.ndarray]:
    """A call's results and then its updates, in the order of the stage's graph."""
    first = stage.argument_count
    return [*results, *(cells[position - first].slot[0] for position in stage.replaces.values())]


class Rerun:
    """`plans` stand in for the stage's own, if they are given."""

    def __init__(self, stage: Stage, device: Device, plans: Sequence[Plan] = ()) -> None:
        self._stage, self._count = stage, stage.argument_count
        self._cells = [Cell(cell.slot[0], cell.serial) for cell in stage.cells]
        specs = [ArraySpec(x.dtype, x.ndim) for x in stage.inputs[: self._count]]
        self._runner = device.runner(specs, self._cells)
        for plan in plans or stage.plans:
            self._runner.add(plan)

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray] | None:
        """The `outcome` from these arguments and stored values, which stay as they are."""
        updated = set(self._stage.replaces.values())
        for position, cell in enumerate(self._cells, self._count):
            cell.slot[0] = inputs[position].copy() if position in updated else inputs[position]
        results = self._runner.run(inputs[: self._count])
        return None if results is None else outcome(self._stage, results, self._cells)


def as_for_the_card(
    stage: Stage, draft: Draft, inputs: Sequence[np.ndarray], device: Device
) -> list[np.ndarray]:
    """Give a call's `outcome` on the CPU, by the algorithms that were chosen for the card."""
    tasks = for_the_cpu(draft.tasks)
    plan = build_plan(replace(draft.program, tasks=tasks, budget=None), device.target)
    values = Rerun(stage, device, [plan])(inputs)
    assert values is not None
    return values
