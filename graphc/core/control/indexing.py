"""`W[i]`, for an integer that only a kernel can compute, becomes a gather.

As a slice, `i` would be a size, and a size that depends on data ends a plan.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence

from ..ops.gathering import Gather, Scatter
from ..ops.slicing import SetSlice, Slice, key_of, take_slice
from ..ops.views import dimshuffle, rebroadcast
from ..shapes import follows_from, is_count
from ..variable import Apply, Constant, Variable
from ..walk import leaves, rebuild
from .bodies import ControlFlowOp


def _as_lookup(node: Apply, op: Slice | SetSlice, known: Container[Variable]) -> Variable:
    x, key = node.inputs[0], key_of(op.layout, op.size_inputs(node))
    from_data = [isinstance(part, Variable) and part not in known for part in key]
    if not any(from_data):
        return node.output
    rest = [slice(None) if looked_up else part for looked_up, part in zip(from_data, key, strict=True)]
    block = x if all(part == slice(None) for part in rest) else take_slice(x, rest)
    kept = [axis for axis, part in enumerate(rest) if isinstance(part, slice)]
    axes = [place for place, axis in enumerate(kept) if from_data[axis]]
    others = [place for place in range(block.ndim) if place not in axes]
    order = others[: axes[0]] + axes + others[axes[0] :]  # A gather's axes are neighbours.
    moved, indices = dimshuffle(block, order), [key[kept[place]] for place in axes]
    if isinstance(op, Slice):
        return Gather(axes[0])(moved, *indices)
    written = Scatter(axes[0], op.accumulate)(moved, node.inputs[1], *indices)
    written = dimshuffle(written, [order.index(axis) for axis in range(block.ndim)])
    if block is x:
        return written
    assert block.owner and isinstance(block.owner.op, Slice)
    return SetSlice(block.owner.op.layout, accumulate=False)(x, written, *block.owner.inputs[1:])


def index_by_data(outputs: Sequence[Variable], given: Container[Variable] | None = None) -> list[Variable]:
    """Make those gathers. A plan knows the integers in `given`, by default all inputs, before it runs."""
    known = {
        x for x in leaves(outputs) if is_count(x) and (given is None or x in given or isinstance(x, Constant))
    }

    def in_body(results: Sequence[Variable], fixed: Mapping[Variable, Variable]) -> list[Variable]:
        return index_by_data(results, {inner for inner, outer in fixed.items() if outer in known})

    def change(node: Apply) -> Sequence[Variable]:
        if isinstance(node.op, ControlFlowOp):
            return node.op.with_bodies(node, in_body)
        if isinstance(node.op, Slice | SetSlice):
            return [rebroadcast(_as_lookup(node, node.op, known), node.output.broadcastable)]
        if follows_from(node, known):
            known.add(node.output)
        return node.outputs

    return rebuild(outputs, change=change)
