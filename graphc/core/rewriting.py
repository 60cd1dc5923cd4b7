"""Applies rules until none fits, merging equal nodes on the way. Each node is visited once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias

from .op import Op
from .ops.elemwise import Elemwise
from .ops.views import rebroadcast
from .sites import on_behalf_of
from .variable import Apply, Constant, Variable
from .walk import with_inputs

# What to compute in place of a node's outputs, with the same shapes and dtypes, or None if it does not fit.
Rule: TypeAlias = Callable[[Apply], Variable | Sequence[Variable] | None]
# A row of the scalar table, or a class of operations.
Target: TypeAlias = Elemwise | type[Op]

_applied: ContextVar[list[tuple[str, Apply]] | None] = ContextVar("applied", default=None)


@contextmanager
def recording() -> Iterator[list[tuple[str, Apply]]]:
    """List the name of each rule that is applied inside, with the node that it replaced."""
    applied: list[tuple[str, Apply]] = []
    token = _applied.set(applied)
    try:
        yield applied
    finally:
        _applied.reset(token)


def note_applied(rule: Callable[..., object], node: Apply) -> None:
    if (applied := _applied.get()) is not None:
        applied.append((rule.__name__, node))


class Rules:
    """Rules, each with the operations that it is tried on. The first one that fits wins."""

    def __init__(self, *rows: tuple[Rule, Sequence[Target]]) -> None:
        self.rows = rows
        self._by_target: dict[Target, list[Rule]] = {}

    def _rules_for(self, op: Op) -> list[Rule]:
        target = op if isinstance(op, Elemwise) else type(op)
        if target not in self._by_target:
            names = {target, *type(op).__mro__}
            self._by_target[target] = [rule for rule, targets in self.rows if names.intersection(targets)]
        return self._by_target[target]

    def replacement(self, node: Apply) -> list[Variable] | None:
        with on_behalf_of(node.site):
            for rule in self._rules_for(node.op):
                result = rule(node)
                if result is not None:
                    note_applied(rule, node)
                    pairs = zip(
                        [result] if isinstance(result, Variable) else result, node.outputs, strict=True
                    )
                    return [rebroadcast(new, old.broadcastable) for new, old in pairs]
        return None


def rewrite(outputs: Sequence[Variable], rules: Rules) -> list[Variable]:
    """Rewrite a graph.

    A rule sees a node whose inputs are final already. What it builds is rewritten in turn.
    """
    final: dict[Variable, Variable] = {}
    constants: dict[Hashable, Variable] = {}
    stand_ins: dict[Hashable, list[Variable]] = {}

    def finish(variable: Variable) -> list[Variable]:
        """Records a variable's final form, or else returns those that must be finished first."""
        node = variable.owner
        if isinstance(variable, Constant):
            final[variable] = constants.setdefault(variable.signature(), variable)
            return []
        if node is None:
            final[variable] = variable
            return []
        if waiting := [source for source in node.inputs if source not in final]:
            return waiting
        inputs = [final[source] for source in node.inputs]
        key = (node.op, *inputs, *(output.type for output in node.outputs))
        results = stand_ins.get(key)
        if results is None:
            node = with_inputs(node, inputs)
            results = stand_ins[key] = rules.replacement(node) or node.outputs
            if results is node.outputs:
                final.update(zip(results, results, strict=True))
        result = results[variable.index]
        if result not in final:
            return [result]
        final[variable] = final[result]
        return []

    pending = list(reversed(outputs))
    while pending:
        if pending[-1] in final:
            pending.pop()
        else:
            pending += reversed(finish(pending[-1]))
    return [final[output] for output in outputs]
