"""A gradient that is zero outside one row goes through a node as that row alone.

    inc_subtensor(zeros[t], g).dot(W.T)  ->  inc_subtensor(zeros[t], g.dot(W.T))

So the gradient of `tanh(x.dot(W))[t]` costs as little as its value. A row is what an integer picks.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..core import Apply, Grads, Variable, is_encoded
from ..core.constants import is_zeros
from ..core.ops.composite import LogSoftmax, LogSumExp, Softmax
from ..core.ops.contraction import Contract
from ..core.ops.elemwise import Cast, Elemwise
from ..core.ops.markers import Require
from ..core.ops.reduction import ArgExtreme, Reduce, restore_axes, without
from ..core.ops.slicing import SetSlice, key_of, take_slice, write_slice
from ..core.ops.views import DimShuffle, Rebroadcast, dimshuffle, rebroadcast, zeros_like
from ..core.walk import under
from .placeholders import NullType
from .reverse import RULES


def along_result(x: Variable) -> list[int | None]:
    """Give the axes of an elementwise result that run along those of an operand."""
    return [None if spreads else axis for axis, spreads in enumerate(x.broadcastable)]


def axes_left(ndim: int, dropped: Sequence[int]) -> list[int | None]:
    """Give the place of each axis once some are dropped."""
    kept = without(range(ndim), dropped)
    return [kept.index(axis) if axis in kept else None for axis in range(ndim)]


def axes_kept(node: Apply) -> list[Sequence[int | None]] | None:
    """Give, for each axis of each array that a node reads, the axis of the result that runs along it."""
    match node.op:
        case Elemwise() | Cast():
            return list(map(along_result, node.inputs))
        case Contract(left, right, result):
            return [[result.index(k) if k in result else None for k in labels] for labels in (left, right)]
        case Reduce(_, axes) | LogSumExp(axes):
            return [axes_left(node.inputs[0].ndim, axes)]
        case ArgExtreme(_, axis):
            return [axes_left(node.inputs[0].ndim, [axis])]
        case Softmax() | LogSoftmax():
            return [[*range(node.output.ndim - 1), None]]
        case DimShuffle(order):
            return [[order.index(axis) if axis in order else None for axis in range(node.inputs[0].ndim)]]
        case Rebroadcast() | Require():
            return [range(node.output.ndim)]
    return None


class SliceGradient(NamedTuple):
    """A gradient that is `value` at `key`, and zero elsewhere."""

    value: Variable
    key: tuple[Any, ...]

    def within(self, x: Variable) -> Variable:
        """Give the whole gradient, in the shape of x."""
        return write_slice(zeros_like(x, self.value.dtype), self.key, self.value, accumulate=True)

    @property
    def rows(self) -> dict[int, Variable]:
        return {axis: part for axis, part in enumerate(self.key) if not isinstance(part, slice)}

    def has_place_of(self, other: SliceGradient) -> bool:
        def numbers(part: Any) -> tuple[Any, ...]:
            return (part.start, part.stop, part.step) if isinstance(part, slice) else (part,)

        return [[*map(id, numbers(p))] for p in self.key] == [[*map(id, numbers(p))] for p in other.key]


def as_row(g: Variable) -> SliceGradient | None:
    """Give the block that is all there is in a gradient, if it lies in one row."""
    match under(g, Rebroadcast).owner:
        case Apply(SetSlice(layout, True), [zeros, value, *numbers]):
            if None in layout and is_zeros(under(zeros, Rebroadcast)):
                return SliceGradient(value, key_of(layout, numbers))
    return None


def _key(x: Variable, rows: Mapping[int, Variable]) -> tuple[Any, ...]:
    return tuple(rows.get(axis, slice(None)) for axis in range(x.ndim))


def _row(x: Variable, rows: Mapping[int, Variable]) -> Variable:
    """Take the rows, and keep their axes with a length of 1."""
    return restore_axes(take_slice(x, _key(x, rows)), sorted(rows)) if rows else x


def derivative_of_row(node: Apply, g: Variable) -> Grads | None:
    """Give the gradients for a node's inputs, or None unless `g` lies in a row that the node keeps apart."""
    if (block := as_row(g)) is None or (kept := axes_kept(node)) is None:
        return None
    if type(node.op) not in RULES or any(map(is_encoded, (g, *node.inputs))):
        return None
    out, free = node.output, {axis for axes in kept for axis in axes}
    rows = {axis: k for axis, k in block.rows.items() if axis in free and not out.broadcastable[axis]}
    if not rows:
        return None
    own, rest = take_slice(out, _key(out, rows)), without(block.key, [*rows])
    is_filled = all(isinstance(part, slice) and part == slice(None) for part in rest)
    is_filled &= block.value.broadcastable == own.broadcastable
    g = block.value if is_filled else SliceGradient(block.value, rest).within(own)
    taken = [{k: rows[axis] for k, axis in enumerate(axes) if axis in rows} for axes in kept]
    inputs = [*map(_row, node.inputs, taken), *node.inputs[len(taken) :]]
    terms = RULES[type(node.op)](node.op, *(restore_axes(x, sorted(rows)) for x in (g, own)), *inputs)

    def placed(term: Variable | None, x: Variable, row: Variable, at: Mapping[int, Variable]) -> Any:
        if term is None or isinstance(term.type, NullType) or not at:
            return term
        term = dimshuffle(rebroadcast(term, row.broadcastable), without(range(x.ndim), [*at]))
        return SliceGradient(term, _key(x, at)).within(x)

    return list(map(placed, terms, node.inputs, inputs, taken))
