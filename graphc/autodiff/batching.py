"""The rule table of batching: an operation done on many values at once, which lie along a new leading axis.

A rule takes the operation, which of its inputs have that axis, and those inputs. It gives None for a mix of
inputs that it cannot batch. Loops use the table to do the work of all their steps at once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from ..core import Apply, Op, Variable
from ..core.ops.contraction import Contract, contract
from ..core.ops.elemwise import Cast, Elemwise
from ..core.ops.gathering import Gather
from ..core.ops.joining import Concatenate
from ..core.ops.reduction import ArgExtreme, Cumulative, Reduce
from ..core.ops.slicing import WHOLE, Slice
from ..core.ops.views import Dim, DimShuffle, Rebroadcast, Reshape, dimshuffle, rebroadcast, with_rank

BATCH = -1  # A label that no product uses.
Rule: TypeAlias = Callable[..., Variable | None]


def _elementwise(op: Op, mapped: Sequence[bool], *inputs: Variable) -> Variable:
    return op.make_node(*(with_rank(x, max(y.ndim for y in inputs)) for x in inputs)).output


def _contract(op: Contract, mapped: Sequence[bool], a: Variable, b: Variable) -> Variable:
    left, right = (BATCH,) * mapped[0] + op.left, (BATCH,) * mapped[1] + op.right
    return contract(a, left, b, right, (BATCH, *op.result), op.precision)


def _along_axis(op: Any, mapped: Sequence[bool], *inputs: Variable) -> Variable | None:
    return replace(op, axis=op.axis + 1)(*inputs) if all(mapped) else None


def _slice(op: Slice, mapped: Sequence[bool], *inputs: Variable) -> Variable | None:
    return None if any(mapped[1:]) else Slice((WHOLE, *op.layout))(*inputs)


def _reshape(op: Reshape, mapped: Sequence[bool], x: Variable, *sizes: Variable) -> Variable | None:
    return None if any(mapped[1:]) else Reshape((False, *op.pattern))(x, Dim(0)(x), *sizes)


def _gather(op: Gather, mapped: Sequence[bool], *inputs: Variable) -> Variable | None:
    return op(*inputs) if op.axis == 0 and not mapped[0] and all(mapped[1:]) else None


RULES: dict[type[Op], Rule] = {
    Elemwise: _elementwise,
    Cast: _elementwise,
    Contract: _contract,
    DimShuffle: lambda op, mapped, x: dimshuffle(x, [0, *(k if k == "x" else k + 1 for k in op.order)]),
    Rebroadcast: lambda op, mapped, x: x,
    Reduce: lambda op, mapped, x: Reduce(op.kind, tuple(axis + 1 for axis in op.axes))(x),
    ArgExtreme: _along_axis,
    Cumulative: _along_axis,
    Concatenate: _along_axis,
    Slice: _slice,
    Reshape: _reshape,
    Gather: _gather,
}


def batched(node: Apply, inputs: Sequence[Variable]) -> Variable | None:
    """Apply a node to inputs of which one or more have a batch axis. None if no rule can."""
    mapped = [new.ndim > old.ndim for new, old in zip(inputs, node.inputs, strict=True)]
    rule = RULES.get(type(node.op))
    result = rule(node.op, mapped, *inputs) if rule else None
    return None if result is None else rebroadcast(result, (False, *node.output.broadcastable))
