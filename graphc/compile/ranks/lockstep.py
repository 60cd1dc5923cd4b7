"""Calls of a function that averages over ranks. The ranks compare their models now and again."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakSet

from ...core import SharedVariable, Variable, blame, is_encoded, toposort
from ...core.control.bodies import Run, averages, nodes_within
from ...passes.pipeline import prepare
from ...passes.ranks import is_arithmetic
from ...runtime import job
from ...runtime.device import Cell
from ...runtime.launchers import launcher
from ..definition import Definition
from ..observer import Observer
from ..options import Options
from .comparing import digest, joined, require_alike, require_equal
from .weights import PER_RANK, Weights, weights_of

# Weights are compared after steps 1, 2, 4 and so on, and then this often. A comparison reads them all.
_STEPS_BETWEEN_CHECKS = 1024
_QUIET_STEPS = 16  # A program that sets its weights at every step has them compared this often.
_UNLESS_MEANT = "If they are meant to differ, give them to distributed.per_rank"
_START_ALIKE = (
    "seed the weights alike on every rank, or call distributed.broadcast on them before this step. "
    + _UNLESS_MEANT
)
_STAY_ALIKE = (
    "update them from distributed.mean(T.grad(cost, weights)) and from nothing that a rank has for itself, "
    f"such as noise or a rate of its own, and set or load them on every rank alike. {_UNLESS_MEANT}"
)


def _operations(prepared: Sequence[Variable]) -> dict[str, str]:
    """Count those that lead to a mean. Constants are not compared, since a rank may weigh its own share."""
    averaged = [x for node in toposort(prepared) if averages(node) for x in node.outputs]
    counts = Counter(node.op.name for node in nodes_within(toposort(averaged)) if is_arithmetic(node))
    return {f"{name} operations": str(count) for name, count in counts.items()}


class Lockstep(Observer):
    """Makes each call a step of the job, and compares the ranks' weights now and again."""

    def __init__(self, ranks: job.Job, name: str, operations: dict[str, str], weights: Weights) -> None:
        self._job, self._name, self._operations, self._weights = ranks, name, operations, weights
        variables = dict.fromkeys([*weights.at_start, *weights.after_steps])
        self._subjects = {
            x: f"weight {k}" + f" ({x.name})" * bool(x.name) for k, x in enumerate(variables, 1)
        }
        self._steps = self._quiet_until = 0
        # `Cell.assignments`, when the weights were last known not to have been set, and at the last step.
        self._unset_at = self._stepped_at = -1
        self._model: str | None = None  # A digest, once the ranks have compared theirs.
        _locksteps.add(self)

    @staticmethod
    def of(definition: Definition, name: str | None, options: Options) -> Lockstep | None:
        """Return None for a function that a rank can call by itself.

        One from a pickle may be what joins the job.
        """
        operations = _operations(prepare(definition.roots)) if launcher() else {}
        if not (operations and (ranks := joined())):
            return None
        if options.rehearsed:
            fix = "rehearse it without mpiexec or srun, with the batch of one rank"
            raise RuntimeError(blame("a rehearsal cannot run on several ranks", fix))
        return Lockstep(ranks, name or "a function", operations, weights_of(definition))

    def wrap_call(self, run: Run) -> Run:
        return functools.partial(self._run, run)

    def _run(self, run: Run, arguments: Sequence[Any]) -> list[Any]:
        self._model = self._model or self._compare_models()
        asks = Cell.assignments != self._unset_at and self._steps >= self._quiet_until and self._were_set()
        with self._job.step(f"step {self._steps + 1} of {self._name} (model {self._model})", asks):
            results = run(arguments)
            steps = self._steps = self._steps + 1
            is_asked, self._stepped_at = self._job.is_asked, Cell.assignments
        if is_asked or not steps & (steps - 1) or not steps % _STEPS_BETWEEN_CHECKS:
            self._compare_weights(is_asked)
        return results

    def _were_set(self) -> bool:
        if any(x.cell.assigned > self._unset_at for x in self._compared(self._weights.after_steps).values()):
            return True
        self._unset_at = Cell.assignments
        return False

    def _compared(self, weights: Sequence[SharedVariable]) -> dict[str, SharedVariable]:
        return {self._subjects[x]: x for x in weights if x.cell not in PER_RANK}

    def _compare_models(self) -> str:
        activity, weights = "is at the first step of a function", self._compared(self._weights.at_start)
        facts = {subject: layout_of(x) for subject, x in self._compared([*self._subjects]).items()}
        require_alike(self._job, facts | self._operations, activity)
        require_equal(self._job, weights, activity, "the ranks' weights differ", _START_ALIKE)
        self._unset_at = Cell.assignments
        return digest(facts | self._operations)

    def _compare_weights(self, is_asked: bool) -> None:
        if not self._weights.after_steps:
            return
        step, weights = f"step {self._steps} of {self._name}", self._compared(self._weights.after_steps)
        cause = f"the ranks' weights have come apart by {step}, which has been applied"
        require_equal(self._job, weights, f"is comparing weights after {step}", cause, _STAY_ALIKE)
        self._unset_at = Cell.assignments
        if is_asked:
            self._quiet_until = self._steps + _QUIET_STEPS

    def trained(self) -> list[Cell]:
        """Give the weights that are still as its last step left them."""
        weights = self._compared(self._weights.after_steps).values()
        return [x.cell for x in weights if x.cell.assigned <= self._stepped_at]


_locksteps: WeakSet[Lockstep] = WeakSet()


def layout_of(x: SharedVariable) -> str:
    return f"{x.type}" if is_encoded(x) else f"{x.dtype} {x.cell.shape}"


def require_saved_alike(ranks: job.Job, variables: Mapping[str, SharedVariable]) -> None:
    """Raise on every rank, if steps since the last comparison have pulled any of these apart."""
    trained = {cell for lockstep in list(_locksteps) for cell in lockstep.trained()}
    weights = {repr(key): x for key, x in variables.items() if x.cell in trained}
    cause = "the checkpoint has been saved, but the ranks' weights have come apart"
    require_equal(ranks, weights, "is comparing the weights that it has saved", cause, _STAY_ALIKE)
