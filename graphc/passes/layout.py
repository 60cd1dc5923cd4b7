"""Rules that join views, or move them out of the way of the arithmetic."""

from __future__ import annotations

from ..core import Apply, Variable
from ..core.constants import scalar_value
from ..core.ops.contraction import Contract, contract
from ..core.ops.elemwise import divides_integers
from ..core.ops.slicing import WHOLE, Slice, key_of, take_slice
from ..core.ops.views import (
    Broadcast,
    Dim,
    DimShuffle,
    Rebroadcast,
    Reshape,
    are_dims_of,
    as_size,
    dimshuffle,
    rebroadcast,
)


def join_views(node: Apply) -> Variable | None:
    match node:
        case Apply(DimShuffle(outer), [Variable(Apply(DimShuffle(inner), [x]))]):
            return dimshuffle(x, [axis if axis == "x" else inner[axis] for axis in outer])
        case Apply(Rebroadcast(pattern), [Variable(Apply(Rebroadcast(), [x]))]):
            return rebroadcast(x, pattern)
        case Apply(Reshape(), [Variable(Apply(Reshape() | Rebroadcast(), [x, *_])), *sizes]):
            return node.op(x, *sizes)
    return None


def drop_idle_view(node: Apply) -> Variable | None:
    match node:
        case Apply(Slice(layout), [x]) if all(part == WHOLE for part in layout):
            return x
        case Apply(Reshape() | Broadcast(), [x, *sizes]) if are_dims_of(x, sizes):
            return x
    return None


def known_length(node: Apply) -> Variable | None:
    match node:
        case Apply(Dim(axis), [x]) if x.broadcastable[axis]:
            return as_size(1)
        case Apply(Dim(axis), [Variable(Apply(Broadcast(), [_, *sizes]))]):
            return sizes[axis]
    return None


def _before_broadcast(x: Variable) -> Variable:
    match x:
        case Variable(Apply(Broadcast(pattern), [small, *_])):
            return rebroadcast(small, [a or b for a, b in zip(pattern, small.broadcastable, strict=True)])
    return x


def compute_before_broadcast(node: Apply) -> Variable | None:
    """f(broadcast(x), y) -> f(x, y), broadcast afterwards along the axes that y does not supply."""
    operands = [_before_broadcast(x) for x in node.inputs]
    if operands == node.inputs:
        return None
    result, pattern = node.op.make_node(*operands).output, node.output.broadcastable
    if result.broadcastable == pattern:
        return result
    if divides_integers(node):
        return None  # Dividing by zero is no error if the broadcast is empty.
    sizes = [
        Dim(axis)(next((x for x in node.inputs if not x.broadcastable[axis]), node.inputs[0]))
        for axis in range(result.ndim)
    ]
    return Broadcast(pattern)(result, *sizes)


def shuffle_before_broadcast(node: Apply) -> Variable | None:
    """Shuffle before a broadcast, so that the operations which follow see the broadcast."""
    match node:
        case Apply(DimShuffle(order), [Variable(Apply(Broadcast(), [_, *sizes])) as spread]):
            small = dimshuffle(_before_broadcast(spread), order)
            moved = [as_size(1) if axis == "x" else sizes[axis] for axis in order]
            return Broadcast(node.output.broadcastable)(small, *moved) if moved else small
    return None


def _untransposed(x: Variable, labels: tuple[int, ...]) -> tuple[Variable, tuple[int, ...]]:
    match x:
        case Variable(Apply(DimShuffle(order), [source])) if "x" not in order and source.ndim == x.ndim:
            return source, tuple(labels[order.index(axis)] for axis in range(x.ndim))
    return x, labels


def transpose_by_labels(node: Apply) -> Variable | None:
    """dot(a.T, b) -> one product that reads a the other way round."""
    assert isinstance(node.op, Contract)
    a, left = _untransposed(node.inputs[0], node.op.left)
    b, right = _untransposed(node.inputs[1], node.op.right)
    return None if [a, b] == node.inputs else contract(a, left, b, right, node.op.result, node.op.precision)


def count_from_the_end(node: Apply) -> Variable | None:
    """x[::-1][k] -> x[-1 - k], and x[::-1][:1] -> x[-1:], which other passes know as the last rows."""
    match node.op, node.inputs[0].owner:
        case Slice(layout), Apply(Slice(inner_layout), [x, *numbers]):
            inner, outer = list(key_of(inner_layout, numbers)), list(key_of(layout, node.inputs[1:]))
        case _:
            return None
    for place, axis in enumerate(axis for axis, part in enumerate(inner_layout) if part is not None):
        if inner_layout[axis] != (False, False, True) or scalar_value(inner[axis].step) != -1:
            continue
        if layout[place] is None:
            outer[place] = -1 - outer[place]
        elif layout[place] == (False, True, False) and scalar_value(outer[place].stop) == 1:
            outer[place] = slice(-1, None)
        else:
            continue
        inner[axis] = slice(None)
        return rebroadcast(take_slice(take_slice(x, inner), outer), node.output.broadcastable)
    return None
