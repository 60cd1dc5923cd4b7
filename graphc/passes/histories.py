"""Reads `history[-1]` from the carry that a loop ends with, so that nothing need keep the history."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..core import Apply, Constant, Variable, rebuild, toposort
from ..core.control.bodies import ControlFlowOp, nodes_within
from ..core.control.loops import Loop, Scan
from ..core.ops.slicing import WHOLE, Slice, key_of, take_slice
from ..core.ops.views import DimShuffle, Rebroadcast, dimshuffle, rebroadcast, with_rank
from ..core.sites import on_behalf_of
from ..core.walk import with_inputs


def _is_last(part: object) -> bool:
    if isinstance(part, slice):
        return part.stop is None and part.step is None and _is_last(part.start)
    return isinstance(part, Constant) and bool(part.data == -1)


def _last_row(x: Variable, axis: int, stops_early: bool) -> Variable | None:
    """Give a view of a history as if it had only its last row, or none, if `axis` is that of the steps."""
    match x.owner:
        case Apply(Rebroadcast(), [source]):
            row = _last_row(source, axis, stops_early)
            return None if row is None or x.broadcastable[axis] else rebroadcast(row, x.broadcastable)
        case Apply(DimShuffle(order), [source]) if isinstance(moved := order[axis], int):
            row = _last_row(source, moved, stops_early)
            return None if row is None else dimshuffle(row, order)
        case Apply(Slice(layout), [history, made]) if stops_early and layout == (
            (False, True, False),
            *[WHOLE] * (x.ndim - 1),
        ):
            loop = history.owner if history.owner and made is history.owner.outputs[-1] else None
        case _:
            history, loop = x, None if stops_early else x.owner
    if loop is None or not isinstance(op := loop.op, Scan) or op.reverse or stops_early == (op.stop is None):
        return None
    if axis or history.index < len(op.carry) or (row := op.results[history.index]) not in op.following:
        return None
    rows = with_rank(loop.outputs[op.following.index(row)], x.ndim)
    return rebroadcast(take_slice(rows, [slice(loop.inputs[-1])]), x.broadcastable)


def _from_final_carry(node: Apply, stops_early: bool) -> Sequence[Variable]:
    key = key_of(node.op.layout, node.inputs[1:]) if isinstance(node.op, Slice) else ()
    for axis, part in enumerate(key):
        if _is_last(part) and (row := _last_row(node.inputs[0], axis, stops_early)) is not None:
            return with_inputs(node, [row, *node.inputs[1:]]).outputs
    return node.outputs


def use_final_carries(outputs: Sequence[Variable]) -> list[Variable]:
    return rebuild(outputs, change=lambda node: _from_final_carry(node, stops_early=False))


def drop_histories_of_early_stops(outputs: Sequence[Variable]) -> list[Variable]:
    """Do the same for loops with an `until`, and drop what they stack for no reader.

    The length of such a history depends on data, so this comes before a graph is cut into stages.
    """
    if not any(
        isinstance(node.op, Scan) and node.op.stop is not None for node in nodes_within(toposort(outputs))
    ):
        return list(outputs)
    outputs = rebuild(outputs, change=lambda node: _from_final_carry(node, stops_early=True))
    nodes = toposort(outputs)
    read = {*outputs, *(x for node in nodes for x in node.inputs)}
    new: dict[Variable, Variable] = {}
    for node in nodes:
        current, old = with_inputs(node, [new.get(x, x) for x in node.inputs]), node.outputs
        with on_behalf_of(node.site):
            if isinstance(op := node.op, Scan) and op.stop is not None:
                unread = [x for x in old[len(op.carry) : -1] if x not in read]
                old = [x for x in old if x not in set(unread)]
                stacked = [op.results[x.index] for x in old[len(op.carry) : -1]]
                current = replace(Loop.of(current), stacked=stacked).build().steps_made.owner or current
            results: Sequence[Variable] = current.outputs
            if isinstance(current.op, ControlFlowOp):
                results = current.op.with_bodies(current, lambda body, _: drop_histories_of_early_stops(body))
        new.update(zip(old, results, strict=True))
    return [new.get(x, x) for x in outputs]
