"""Loop fusion: joins loops that can run as one, so that a cost and its gradients share a forward loop."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from ..core import Apply, Constant, Variable, leaves, rebuild
from ..core.control.bodies import replace_together
from ..core.control.loops import Carry, Loop, Scan
from ..core.rewriting import Rules, rewrite
from ..core.walk import with_inputs


def group_of(node: Apply) -> Hashable | None:
    if not isinstance(op := node.op, Scan):
        return None
    if op.stop is None:
        return node.inputs[-1], op.reverse, op.batches
    # Loops that stop early can join only if they are sure to stop together.
    following, given = (
        dict(zip(op.carry, op.following, strict=True)),
        zip(op.inputs, node.inputs, strict=False),
    )
    deciding = {op.stop}
    while more := {following[x] for x in leaves(deciding) if x in following} - deciding:
        deciding |= more
    read = set(leaves(deciding))
    return op.stop, node.inputs[-1], *((x, outer, following.get(x)) for x, outer in given if x in read)


def _side_by_side(loops: Sequence[Loop]) -> Loop:
    """Make one loop with the results of all. Equal sequences and constants become one input."""
    sequences: dict[Variable, Variable] = {}
    constants: dict[Variable, Variable] = {}
    whole = Loop(loops[0].steps, reverse=loops[0].reverse, batches=loops[0].batches)
    for loop in loops:
        new = {carry.inner: carry.inner.type(carry.inner.name) for carry in loop.carries}
        for own, shared in ((loop.sequences, sequences), (loop.constants, constants)):
            new |= {x: shared.setdefault(outer, x.type(x.name)) for x, outer in own.items()}
        new |= {x: outer for x, outer in loop.constants.items() if isinstance(outer, Constant)}
        loop = loop.substituted(new)
        whole.carries += [carry._replace(inner=new[carry.inner]) for carry in loop.carries]
        whole.stacked += loop.stacked
        whole.stop = loop.stop
    whole.sequences = {x: outer for outer, x in sequences.items()}
    whole.constants = {x: outer for outer, x in constants.items()}
    return whole


def _equal_carries(carries: Sequence[Carry]) -> dict[Variable, Variable]:
    """Return, for each carry, the first that always has its value.

    Those that start equal are taken to stay so, and are parted until a step bears that out.
    """
    marks: list[Hashable] = [carry.initial for carry in carries]
    while True:
        first: dict[Hashable, Variable] = {}
        same = {c.inner: first.setdefault(mark, c.inner) for c, mark in zip(carries, marks, strict=True)}
        following = rewrite(rebuild([carry.following for carry in carries], same), Rules())
        marks = list(zip(same.values(), following, strict=True))
        if len(set(marks)) == len(first):
            return same


def _joined(nodes: list[Apply], current: Callable[[Variable], Variable]) -> list[Variable]:
    loops = [Loop.of(with_inputs(node, list(map(current, node.inputs)))) for node in nodes]
    whole = _side_by_side(loops)
    same = _equal_carries(whole.carries)
    distinct = replace(whole, carries=[c for c in whole.carries if same[c.inner] is c.inner]).substituted(
        same
    )
    distinct = distinct.with_results(rewrite(distinct.results, Rules()))  # Equal rows become one stack.
    built = replace(distinct, stacked=list(dict.fromkeys(distinct.stacked))).build()
    finals = (built.finals[same[carry.inner]] for carry in whole.carries)
    stacks = (built.stacks[x] for x in distinct.stacked)
    outputs = []
    for loop in loops:
        outputs += [next(finals) for _ in loop.carries] + [next(stacks) for _ in loop.stacked]
        outputs += [] if loop.stop is None else [built.steps_made]
    return outputs


def merge_loops(
    outputs: Sequence[Variable], group: Callable[[Apply], Hashable | None] = group_of
) -> list[Variable]:
    return replace_together(outputs, group, _joined)
