"""An operation of a loop's step, done for all steps at once, on tensors with a leading axis for time."""

from __future__ import annotations

from collections.abc import Sequence

from ..core.ops.contraction import Contract, contract
from ..core.ops.elemwise import Cast, Elemwise
from ..core.ops.gathering import Gather
from ..core.ops.joining import Concatenate
from ..core.ops.reduction import ArgExtreme, Cumulative, Reduce
from ..core.ops.slicing import WHOLE, Slice
from ..core.ops.views import Dim, DimShuffle, Rebroadcast, Reshape, dimshuffle, rebroadcast, with_rank
from ..core.variable import Apply, Variable

TIME = -1  # A label that no product uses.


def for_all_steps(node: Apply, inputs: Sequence[Variable]) -> Variable | None:
    """`inputs` that change from step to step have one more axis than the node's own. At least one does."""
    timed = [new.ndim > old.ndim for new, old in zip(inputs, node.inputs, strict=True)]
    result = _batched(node, inputs, timed)
    return None if result is None else rebroadcast(result, (False, *node.output.broadcastable))


def _batched(node: Apply, inputs: Sequence[Variable], timed: Sequence[bool]) -> Variable | None:
    x, only_first = inputs[0], not any(timed[1:])
    match op := node.op:
        case Elemwise() | Cast():
            return op.make_node(*(with_rank(operand, node.output.ndim + 1) for operand in inputs)).output
        case Contract(left, right, result, precision):
            left, right = (TIME,) * timed[0] + left, (TIME,) * timed[1] + right
            return contract(x, left, inputs[1], right, (TIME, *result), precision)
        case DimShuffle(order):
            return dimshuffle(x, [0, *(axis if axis == "x" else axis + 1 for axis in order)])
        case Rebroadcast():
            return x
        case Reduce(kind, axes):
            return Reduce(kind, tuple(axis + 1 for axis in axes))(x)
        case ArgExtreme(extreme, axis):
            return ArgExtreme(extreme, axis + 1)(x)
        case Cumulative(total, axis):
            return Cumulative(total, axis + 1)(x)
        case Concatenate(axis) if all(timed):
            return Concatenate(axis + 1)(*inputs)
        case Slice(layout) if only_first:
            return Slice((WHOLE, *layout))(*inputs)
        case Reshape(pattern) if only_first:
            return Reshape((False, *pattern))(x, Dim(0)(x), *inputs[1:])
        case Gather(0) if not timed[0] and all(timed[1:]):
            return op(*inputs)
    return None
