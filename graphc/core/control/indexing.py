"""`W[i]`, for an integer that only a kernel can compute, becomes a gather.

As a slice, `i` would be a size, and a size that depends on data ends a plan.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import Any

from ..ops.gathering import Gather, Scatter
from ..ops.slicing import SetSlice, Slice, slice_key, take_slice, write_slice
from ..ops.views import dimshuffle, filled_like, rebroadcast
from ..shapes import follows_from, is_count
from ..variable import Apply, Constant, Variable
from ..walk import leaves, rebuild
from .bodies import ControlFlowOp


def _together(x: Variable, axes: Sequence[int]) -> tuple[Variable, list[int]]:
    """Make some axes neighbours, as those of a gather are. Also give the order that results."""
    others = [axis for axis in range(x.ndim) if axis not in axes]
    order = [*others[: axes[0]], *axes, *others[axes[0] :]]
    return dimshuffle(x, order), order


def _read(x: Variable, key: Sequence[Any], from_data: Sequence[bool]) -> Variable:
    rest = [slice(None) if looked_up else part for looked_up, part in zip(from_data, key, strict=True)]
    block = x if all(part == slice(None) for part in rest) else take_slice(x, rest)
    kept = [axis for axis, part in enumerate(rest) if isinstance(part, slice)]
    axes = [place for place, axis in enumerate(kept) if from_data[axis]]
    return Gather(axes[0])(_together(block, axes)[0], *(key[kept[place]] for place in axes))


def _written(
    x: Variable, value: Variable, key: Sequence[Any], from_data: Sequence[bool], add: bool
) -> Variable:
    """Write whole rows, so that x itself is amended, and not a copy of a block that is then put back."""
    axes = [axis for axis, looked_up in enumerate(from_data) if looked_up]
    (moved, order), indices = _together(x, axes), [key[axis] for axis in axes]
    rest = [part for looked_up, part in zip(from_data, key, strict=True) if not looked_up]
    if any(part != slice(None) for part in rest):
        rows = Gather(axes[0])(moved, *indices)
        rows = filled_like(rows, -0.0) if add else rows  # Adding this zero changes nothing, not even a sign.
        value = write_slice(rows, rest, value, accumulate=False)
    written = Scatter(axes[0], add)(moved, value, *indices)
    return dimshuffle(written, [order.index(axis) for axis in range(x.ndim)])


def _as_lookup(node: Apply, op: Slice | SetSlice, known: Container[Variable]) -> Variable:
    x, key = node.inputs[0], slice_key(node)
    from_data = [isinstance(part, Variable) and part not in known for part in key]
    if not any(from_data):
        return node.output
    if isinstance(op, Slice):
        return _read(x, key, from_data)
    return _written(x, node.inputs[1], key, from_data, op.accumulate)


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
