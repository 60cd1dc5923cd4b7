"""Calls of a function that averages over ranks. Before the first, the ranks compare their models."""

from __future__ import annotations

import functools
import zlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..control.bodies import Run, averages, downstream, nodes_within
from ..control.inlining import inline
from ..control.pipeline import prepare
from ..errors import report
from ..graph.shared import SharedVariable
from ..graph.sites import user_site
from ..graph.variable import Constant, Variable
from ..graph.walk import leaves, toposort
from ..ops.averaging import MeanOverRanks, joined
from ..rehearsal import hooks
from ..runtime import job
from ..runtime.launchers import launcher
from .adapting import is_arithmetic

if TYPE_CHECKING:
    from ..compile.definition import Definition

_LISTED_FACTS = 8
_SAME_MODEL = "build the same model on every rank"
_SAME_VALUES = "seed the weights alike on every rank, or call distributed.broadcast on them before this step"


def require_alike(ranks: job.Job, facts: Mapping[str, str], activity: str, fix: str = _SAME_MODEL) -> None:
    """Raises on every rank, unless all have the same facts."""
    if len(set(ranks.gather(_digest(facts), activity))) == 1:
        return
    gathered, lines = ranks.gather(dict(facts), activity), []
    for subject in dict.fromkeys(subject for each in gathered for subject in each):
        holders: dict[str, list[int]] = defaultdict(list)
        for rank, each in enumerate(gathered):
            holders[each.get(subject, "none")].append(rank)
        if len(holders) > 1:
            sides = (f"{fact} on {job.ranks_text(who)}" for fact, who in holders.items())
            lines.append(f"\n  {subject}: {'; '.join(sides)}")
    more = f"\n  and {len(lines) - _LISTED_FACTS} more" * (len(lines) > _LISTED_FACTS)
    raise ValueError(
        report(user_site(), f"the ranks' models differ:{''.join(lines[:_LISTED_FACTS])}{more}", fix)
    )


def _digest(facts: Mapping[str, str]) -> str:
    return f"{zlib.crc32(ascii(sorted(facts.items())).encode()):08x}"


def _replicated(updates: Sequence[tuple[SharedVariable, Variable]]) -> list[SharedVariable]:
    """The variables that learn from data only through means, as weights and an optimiser's state do.

    Nothing would bring them together if they began apart.
    """
    values, updated = inline([value for _, value in updates]), {target.cell for target, _ in updates}

    means = {node.output for node in toposort(values) if isinstance(node.op, MeanOverRanks)}
    averaged = set(leaves(means))

    def is_data(x: Variable) -> bool:
        if isinstance(x, SharedVariable) and (x.cell in updated or x not in averaged):
            return False  # State, or something like a mask over the gradients.
        return x.owner is None and x.ndim > 0 and not isinstance(x, Constant)

    learnt = means & downstream(filter(is_data, leaves(values)), values)
    found = []
    for (target, _), value in zip(updates, values, strict=True):
        sources = leaves([value], means)
        if target in sources and learnt.intersection(sources) and not any(map(is_data, sources)):
            found.append(target)
    return found


def _operations(prepared: Sequence[Variable]) -> dict[str, str]:
    """Those that lead to a mean. Constants are not compared, since a rank may weigh its own share."""
    averaged = [x for node in toposort(prepared) if averages(node) for x in node.outputs]
    counts = Counter(node.op.name for node in nodes_within(toposort(averaged)) if is_arithmetic(node))
    return {f"{name} operations": str(count) for name, count in counts.items()}


class Lockstep:
    def __init__(
        self, ranks: job.Job, name: str, operations: dict[str, str], weights: Sequence[SharedVariable]
    ) -> None:
        self._job, self._name, self._operations = ranks, name, operations
        self._weights = {f"weight {k}" + f" ({x.name})" * bool(x.name): x for k, x in enumerate(weights, 1)}
        self._steps = 0
        self._model: str | None = None  # A digest, once the ranks have compared theirs.

    @staticmethod
    def of(definition: Definition, name: str | None) -> Lockstep | None:
        """None for a function that a rank can call by itself. One from a pickle may be what joins the job."""
        operations = _operations(prepare(definition.roots)) if launcher() else {}
        if not (operations and (ranks := joined())):
            return None
        if hooks.ACTIVE:
            fix = "rehearse it without mpiexec or srun, with the batch of one rank"
            raise RuntimeError(report(user_site(), "a rehearsal cannot run on several ranks", fix))
        return Lockstep(ranks, name or "a function", operations, _replicated(definition.updates))

    def around(self, run: Run) -> Run:
        return functools.partial(self._run, run)

    def _run(self, run: Run, arguments: Sequence[Any]) -> list[Any]:
        self._model = self._model or self._compare()
        with self._job.step(f"step {self._steps + 1} of {self._name} (model {self._model})"):
            results = run(arguments)
            self._steps += 1
        return results

    def _compare(self) -> str:
        activity = "is at the first step of a function"
        structure = {subject: f"{x.dtype} {x.cell.shape}" for subject, x in self._weights.items()}
        require_alike(self._job, structure | self._operations, activity)
        values = {
            subject: f"values with checksum {zlib.crc32(np.ascontiguousarray(x.cell.read()).data):08x}"
            for subject, x in self._weights.items()
        }
        require_alike(self._job, values, activity, _SAME_VALUES)
        return _digest(structure | self._operations)
