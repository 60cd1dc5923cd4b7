"""Makes branches lazy, by moving into each what only it needs.

What several branches need is copied into each. An `ifelse` is not, since copies of copies would multiply. It
gets a branch of its own, which is taken if any of those is:

    y = ifelse(a, ...);  ifelse(b, f(y), 0) + ifelse(c, g(y), 0)    ->    if b | c: y = ifelse(a, ...)
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Sequence

from ..core import Apply, Constant, Variable, is_encoded, leaves, rebuild, toposort
from ..core.control.bodies import replace_together
from ..core.control.branches import IfElse, Path, always_needed, cond, paths_to, placeholder_for, side_of
from ..core.ops.scalar import INVERT, OR
from ..core.sites import on_behalf_of
from ..core.walk import with_inputs
from .callbacks import lift_callbacks


def _is_taken(path: Path) -> Variable:
    """Give whether a path is followed to its end. No condition is computed unless it is reached."""
    *way, (last, taken) = path
    found, never = last if taken else INVERT(last), Constant(False)
    for condition, taken in reversed(way):
        found = IfElse()(condition, *((found, never) if taken else (never, found)))
    return found


def _lift_shared_branchings(
    outputs: Sequence[Variable],
) -> tuple[list[Variable], list[Variable], set[Variable]]:
    """Give each `IfElse` that several branches need a branch of its own, from which they all read.

    The results are the outputs, the values of those branches, and what stands for them where none is needed.
    """
    depth: dict[Variable, int] = {}  # The most branchings on any way to a value.
    for node in toposort(outputs):
        below = max((depth.get(x, 0) for x in node.inputs), default=0)
        depth.update(dict.fromkeys(node.outputs, below + isinstance(node.op, IfElse)))
    detours: dict[Variable, Apply] = {}
    absent: set[Variable] = set()

    def joined(node: Apply, paths: list[Path]) -> list[Path]:
        deepest = max(depth.get(condition, 0) for path in paths for condition, _ in path)
        if deepest >= depth[node.outputs[0]] or any(map(is_encoded, node.outputs)):
            return paths  # A condition may follow from the node, and so cannot decide whether to run it.
        with on_behalf_of(node.site):
            is_needed, blanks = (
                functools.reduce(OR, map(_is_taken, paths)),
                list(map(placeholder_for, node.outputs)),
            )
            own = IfElse().make_node(is_needed, *node.op.make_node(*node.inputs).outputs, *blanks)
        depth[is_needed] = deepest
        detours.update(dict.fromkeys(node.outputs, own))
        absent.update(x for x in blanks if x.ndim)  # A scalar may be a size, so it must have a value.
        return [((is_needed, True),)]

    paths_to(outputs, joined)
    new: dict[Variable, Variable] = {}

    def current(x: Variable) -> Variable:
        return new.get(detours[x].outputs[x.index] if x in detours else x, x)

    for node in toposort(outputs, detours=detours) if detours else ():
        new.update(zip(node.outputs, with_inputs(node, list(map(current, node.inputs))).outputs, strict=True))
    return (
        list(map(current, outputs)),
        [new[x] for own in dict.fromkeys(detours.values()) for x in own.outputs if x in new],
        absent,
    )


def _enclosed(outputs: Sequence[Variable], absent: Container[Variable] = ()) -> list[Variable]:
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
        blanks = [k for k, x in enumerate(otherwise) if x in absent]
        return cond(
            current(nodes[0].inputs[0]), {inner[x]: current(x) for x in inner}, then, otherwise, blanks
        )

    return replace_together(outputs, condition_of, enclose)


def enclose_branches(outputs: Sequence[Variable]) -> list[Variable]:
    """Turn each `IfElse` into a `Cond`. A callback or an `IfElse` that several need stays outside them."""
    if not any(isinstance(node.op, IfElse) for node in toposort(outputs)):
        return list(outputs)
    outputs, shared, absent = _lift_shared_branchings(outputs)
    roots, callbacks = lift_callbacks([*outputs, *shared])
    return _enclosed([*roots, *callbacks], absent)[: len(outputs)]
