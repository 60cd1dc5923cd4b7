"""Makes branches lazy, by moving into each what only it needs.

What a few branches need is copied into each, unless it has branches of its own, whose copies would multiply.
Then it gets a branch to itself, which is taken if any of those is. So does a deeply nested `ifelse`.

    y = ifelse(a, ...);  ifelse(b, f(y), 0) + ifelse(c, g(y), 0)    ->    if b | c: y = ifelse(a, ...)
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Sequence

from ..core import Apply, Constant, Trait, Variable, is_encoded, leaves, rebuild, toposort
from ..core.control.bodies import replace_together
from ..core.control.branches import (
    IfElse,
    Path,
    always_needed,
    cond,
    paths_to,
    placeholder_for,
    shortest,
    side_of,
    where_needed,
)
from ..core.ops.scalar import INVERT, OR
from ..core.ops.views import Broadcast
from ..core.shapes import is_count
from ..core.sites import on_behalf_of
from ..core.walk import with_inputs
from .callbacks import lift_callbacks

_MOST_COPIES, _DEEPEST = 4, 8


def _is_taken(path: Path) -> Variable:
    """Give whether a path is followed to its end. No condition is computed unless it is reached."""
    *way, (last, taken) = path
    return where_needed([last if taken else INVERT(last)], [tuple(way)], [Constant(False)])[0]


def _is_worth_a_branch(node: Apply, paths: Sequence[Path], has_branches: bool) -> bool:
    if any(map(is_encoded, node.outputs)):
        return False
    if isinstance(node.op, IfElse):
        return len(paths) > 1 or len(paths[0]) >= _DEEPEST
    # A size that came out of a branch would end a plan, and a broadcast would be stored.
    is_free = any(map(is_count, node.outputs)) or node.has(Trait.SIZE) or isinstance(node.op, Broadcast)
    return not is_free and len(paths) > (1 if has_branches else _MOST_COPIES)


def _lift_shared_work(outputs: Sequence[Variable]) -> tuple[list[Variable], list[Variable], set[Variable]]:
    """Give the work that is not to be copied a branch of its own, from which all that need it read.

    The results are the outputs, further values that are to stay outside all branches, and what stands for
    lifted values where they are not needed.
    """
    nodes, certain = toposort(outputs), always_needed(outputs)
    deciding = set(toposort(node.inputs[0] for node in nodes if isinstance(node.op, IfElse)))
    depth: dict[Variable, int] = {}  # The most branchings that may not run, on any way to a value.
    nesting: set[Apply | None] = set()  # Those that would take such a branching with them into a branch.
    for node in nodes:
        is_branching = isinstance(node.op, IfElse) and node not in certain
        if is_branching or (node not in certain and any(x.owner in nesting for x in node.inputs)):
            nesting.add(node)
        below = max((depth.get(x, 0) for x in node.inputs), default=0)
        depth.update(dict.fromkeys(node.outputs, below + is_branching))
    detours: dict[Variable, Apply] = {}
    absent: set[Variable] = set()

    def joined(node: Apply, paths: list[Path]) -> list[Path]:
        if node in certain:
            return [()]
        if not _is_worth_a_branch(node, paths := shortest(paths), node in nesting):
            return paths
        deepest = max(depth.get(condition, 0) for path in paths for condition, _ in path)
        if node in deciding and deepest >= depth[node.outputs[0]]:
            return paths  # A condition may follow from the node, and so cannot decide whether to run it.
        with on_behalf_of(node.site):
            is_needed = functools.reduce(OR, map(_is_taken, paths))
            blanks = list(map(placeholder_for, node.outputs))
            copy = Apply(node.op, node.inputs, [x.type(x.name) for x in node.outputs])
            own = IfElse().make_node(is_needed, *copy.outputs, *blanks)
        depth[is_needed] = deepest
        detours.update(dict.fromkeys(node.outputs, own))
        absent.update(x for x in blanks if x.ndim)  # A scalar may be a size, so it must have a value.
        return [((is_needed, True),)]

    paths_to(outputs, joined)
    if not detours:
        return list(outputs), [], absent
    new: dict[Variable, Variable] = {}

    def current(x: Variable) -> Variable:
        return new.get(detours[x].outputs[x.index] if x in detours else x, x)

    for node in toposort(outputs, detours=detours):
        new.update(zip(node.outputs, with_inputs(node, list(map(current, node.inputs))).outputs, strict=True))
    outside = [x for node in nodes for x in node.outputs if node in certain or x in detours]
    return list(map(current, outputs)), list(map(current, outside)), absent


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
    """Turn each `IfElse` into a `Cond`. A callback that several need stays outside them."""
    if not any(isinstance(node.op, IfElse) for node in toposort(outputs)):
        return list(outputs)
    outputs, shared, absent = _lift_shared_work(outputs)
    roots, callbacks = lift_callbacks([*outputs, *shared])
    return _enclosed([*roots, *callbacks], absent)[: len(outputs)]
