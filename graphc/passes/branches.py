"""Makes branches lazy, by moving into each what only it needs."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..core import Apply, Constant, Variable, leaves, rebuild, toposort
from ..core.control.bodies import replace_together
from ..core.control.branches import IfElse, always_needed, cond, side_of
from .callbacks import lift_callbacks


def _enclosed(outputs: Sequence[Variable]) -> list[Variable]:
    """Turn each `IfElse` into a `Cond`. Those with one condition are joined, so that they share work."""
    if not any(isinstance(node.op, IfElse) for node in toposort(outputs)):
        return list(outputs)
    certain = always_needed(outputs)
    outside = {x for node in certain for x in node.outputs}

    def condition_of(node: Apply) -> Variable | None:
        return node.inputs[0] if isinstance(node.op, IfElse) and node in certain else None

    def enclose(nodes: list[Apply], current: Callable[[Variable], Variable]) -> list[Variable]:
        sides = [[x for node in nodes for x in side_of(node, taken)] for taken in (True, False)]
        inner = {
            x: x.type(x.name) for x in leaves(sides[0] + sides[1], outside) if not isinstance(x, Constant)
        }
        then, otherwise = (_enclosed(rebuild(side, inner)) for side in sides)
        return cond(current(nodes[0].inputs[0]), {inner[x]: current(x) for x in inner}, then, otherwise)

    return replace_together(outputs, condition_of, enclose)


def enclose_branches(outputs: Sequence[Variable]) -> list[Variable]:
    """Turn each `IfElse` into a `Cond`. A host callback that several need stays outside them."""
    outputs, lifted = lift_callbacks(outputs)
    return _enclosed([*outputs, *lifted])[: len(outputs)]
