"""The rule table of batching: an operation done on many values at once, which lie along a new leading axis.

A rule takes the operation, which of its inputs have that axis, and those inputs. No size input has it. It
gives None for a mix of inputs that it cannot batch. `vmap` uses the table through `vectorising.py`, and loops
use it to do the work of all their steps at once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from ..core import Apply, Constant, Op, Variable
from ..core.ops.averaging import MeanOverRanks
from ..core.ops.composite import LogSoftmax, LogSumExp, Softmax
from ..core.ops.contraction import Contract, contract
from ..core.ops.convolution import Convolution
from ..core.ops.elemwise import Cast, Elemwise
from ..core.ops.gathering import Gather, Scatter
from ..core.ops.joining import Concatenate
from ..core.ops.linalg import OnSquareMatrices, Solution
from ..core.ops.markers import Ensure, Identity, Require
from ..core.ops.pooling import Pool
from ..core.ops.random import Sample
from ..core.ops.reduction import ArgExtreme, ArgSort, Cumulative, Reduce, restore_axes
from ..core.ops.searching import SearchSorted
from ..core.ops.slicing import WHOLE, SetSlice, Slice
from ..core.ops.special import SciPyFunction
from ..core.ops.views import (
    Broadcast,
    Dim,
    DimShuffle,
    Rebroadcast,
    Reshape,
    dims,
    dimshuffle,
    iota,
    rebroadcast,
    with_rank,
)
from ..core.ops.windows import OverlapAdd, Pad, Windows

BATCH = -1  # A label that no product uses.
Rule: TypeAlias = Callable[..., Variable | Sequence[Variable] | None]


def repeated(x: Variable, size: Variable) -> Variable:
    """Return a batch whose every member is `x`. It is a view."""
    return Broadcast((False, *x.broadcastable))(with_rank(x, x.ndim + 1), size, *dims(x))


def moved(x: Variable, source: int, destination: int) -> Variable:
    """Move one axis, and keep the order of the others."""
    order = [axis for axis in range(x.ndim) if axis != source]
    order.insert(destination, source)
    return dimshuffle(x, order)


def _all_batched(mapped: Sequence[bool], inputs: Sequence[Variable], count: int) -> list[Variable]:
    """Give the first `count` inputs, each with the batch axis."""
    size = Dim(0)(inputs[mapped.index(True)])
    return [x if has else repeated(x, size) for x, has in zip(inputs[:count], mapped, strict=False)]


def _aligned(inputs: Sequence[Variable]) -> list[Variable]:
    """Give a broadcastable batch axis to those that lack one. A constant stays one, for rewrites to see."""
    ndim = max(x.ndim for x in inputs)
    return [
        Constant(x.data[None], x.name, (True, *x.broadcastable))
        if isinstance(x, Constant) and x.ndim < ndim
        else with_rank(x, ndim)
        for x in inputs
    ]


def _elementwise(op: Op, mapped: Sequence[bool], *inputs: Variable) -> Variable:
    return op.make_node(*_aligned(inputs)).output


def _unchanged(op: Op, mapped: Sequence[bool], *inputs: Variable) -> Variable:
    return op(*inputs)


def _ensure(op: Ensure, mapped: Sequence[bool], x: Variable, *checked: Variable) -> Variable:
    if not any(mapped[1:]):
        return op(x, *checked)
    return op(x, *_aligned([*_all_batched(mapped[1:], checked, 1), *checked[1:]]))


def _contract(op: Contract, mapped: Sequence[bool], a: Variable, b: Variable) -> Variable:
    left, right = (BATCH,) * mapped[0] + op.left, (BATCH,) * mapped[1] + op.right
    return contract(a, left, b, right, (BATCH, *op.result), op.precision)


def _along_axis(op: Any, mapped: Sequence[bool], *inputs: Variable) -> Any:
    count = len(inputs) if op.arrays is None else op.arrays
    return replace(op, axis=op.axis + 1)(*_all_batched(mapped, inputs, count), *inputs[count:])


def _along_axes(op: Reduce | LogSumExp, mapped: Sequence[bool], x: Variable) -> Variable:
    return replace(op, axes=tuple(axis + 1 for axis in op.axes))(x)


def _from_first(op: Windows | OverlapAdd | Pad, mapped: Sequence[bool], *inputs: Variable) -> Variable:
    return replace(op, first=op.first + 1)(*inputs)


def _to_shape(op: Reshape | Broadcast, mapped: Sequence[bool], x: Variable, *sizes: Variable) -> Variable:
    return replace(op, pattern=(False, *op.pattern))(x, Dim(0)(x), *sizes)


def _set_slice(op: SetSlice, mapped: Sequence[bool], *inputs: Variable) -> Variable:
    [x], y = _all_batched(mapped, inputs, 1), inputs[1]
    return replace(op, layout=(WHOLE, *op.layout))(x, with_rank(y, y.ndim + (not mapped[1])), *inputs[2:])


def _with_members(indices: Sequence[Variable], x: Variable) -> list[Variable]:
    """Put each member's own number before its indices."""
    aligned = _aligned(indices)
    return [restore_axes(iota(Dim(0)(x)), range(1, aligned[0].ndim)), *aligned]


def _gather(op: Gather, mapped: Sequence[bool], x: Variable, *indices: Variable) -> Variable:
    if not any(mapped[1:]):
        return Gather(op.axis + 1)(x, *indices)
    found = op(moved(x, 0, op.axis), *_with_members(indices, x)) if mapped[0] else op(x, *_aligned(indices))
    return moved(found, op.axis, 0)


def _scatter(op: Scatter, mapped: Sequence[bool], *inputs: Variable) -> Variable:
    [x], y = _all_batched(mapped, inputs, 1), with_rank(inputs[1], inputs[1].ndim + (not mapped[1]))
    if not any(mapped[2:]):
        return replace(op, axis=op.axis + 1)(x, y, *inputs[2:])
    return moved(op(moved(x, 0, op.axis), moved(y, 0, op.axis), *_with_members(inputs[2:], x)), op.axis, 0)


def _as_samples(op: Op, mapped: Sequence[bool], *inputs: Variable) -> Variable:
    """Apply an operation on images, with the batch merged into their axis of samples."""
    model = inputs[mapped.index(True)]

    def merged(x: Variable) -> Variable:
        if model.broadcastable[1]:
            return dimshuffle(rebroadcast(x, (False, True, *x.broadcastable[2:])), [0, *range(2, x.ndim)])
        return Reshape((False, *x.broadcastable[2:]))(x, Dim(0)(x) * Dim(1)(x), *dims(x)[2:])

    result = op(*(merged(x) if has else x for x, has in zip(inputs, mapped, strict=True)))
    if model.broadcastable[1]:
        return restore_axes(result, [1])
    return Reshape((False, *result.broadcastable))(result, *dims(model)[:2], *dims(result)[1:])


def _convolution(op: Convolution, mapped: Sequence[bool], *inputs: Variable) -> Variable | None:
    """Batch a convolution whose filters all members share. Any other needs as many groups as members."""
    if op.role == "filters" or mapped[op.role == "output"]:
        return None
    return _as_samples(op, mapped, *inputs)


def _pool(op: Pool, mapped: Sequence[bool], *inputs: Variable) -> Variable:
    tensors, sizes = _all_batched(mapped, inputs, len(inputs) - 3 * op.rank), inputs[-3 * op.rank :]
    if tensors[0].ndim - op.rank != 3:
        return op(*tensors, *sizes)
    # This keeps the layout.
    return _as_samples(op, [True] * len(tensors) + [False] * len(sizes), *tensors, *sizes)


def _on_matrices(op: Op, mapped: Sequence[bool], *inputs: Variable) -> Sequence[Variable]:
    if not isinstance(op, Solution) or len(inputs) == 1:
        return op.make_node(*inputs).outputs
    a, b = inputs
    if not mapped[0] and a.ndim == 2:  # The members are more columns, so the matrix is factored once.
        columns = moved(b, 0, 1)
        flat = Reshape((False, False))(columns, Dim(1)(b), Dim(0)(b) * (Dim(2)(b) if b.ndim == 3 else 1))
        return [moved(Reshape(columns.broadcastable)(op(a, flat), *dims(columns)), 1, 0)]
    a, b = _all_batched(mapped, inputs, 2)
    if b.ndim == a.ndim:
        return op.make_node(a, b).outputs
    return [dimshuffle(op.make_node(a, restore_axes(b, [b.ndim])).output, range(b.ndim))]


def _search_sorted(op: SearchSorted, mapped: Sequence[bool], rows: Variable, values: Variable) -> Variable:
    if not mapped[1]:
        values = repeated(values, Dim(0)(rows))
    return op(with_rank(rows, values.ndim + 1), values)


RULES: dict[type[Op], Rule] = {
    Elemwise: _elementwise,
    Cast: _elementwise,
    SciPyFunction: _elementwise,
    Identity: _unchanged,
    Require: _unchanged,
    Sample: _unchanged,
    MeanOverRanks: _unchanged,
    Softmax: _unchanged,
    LogSoftmax: _unchanged,
    Ensure: _ensure,
    Dim: lambda op, mapped, x: Dim(op.axis + 1)(x),
    Contract: _contract,
    DimShuffle: lambda op, mapped, x: dimshuffle(x, [0, *(k if k == "x" else k + 1 for k in op.order)]),
    Rebroadcast: lambda op, mapped, x: x,
    Reduce: _along_axes,
    LogSumExp: _along_axes,
    ArgExtreme: _along_axis,
    ArgSort: _along_axis,
    SearchSorted: _search_sorted,
    Cumulative: _along_axis,
    Concatenate: _along_axis,
    Slice: lambda op, mapped, *inputs: Slice((WHOLE, *op.layout))(*inputs),
    SetSlice: _set_slice,
    Reshape: _to_shape,
    Broadcast: _to_shape,
    Gather: _gather,
    Scatter: _scatter,
    Convolution: _convolution,
    Pool: _pool,
    Windows: _from_first,
    OverlapAdd: _from_first,
    Pad: _from_first,
}


def batched_outputs(node: Apply, inputs: Sequence[Variable]) -> list[Variable] | None:
    """Apply a node to inputs of which one or more have a batch axis. None if no rule can.

    An output that is the same for all members, such as a length, may come without that axis.
    """
    mapped = [new.ndim > old.ndim for new, old in zip(inputs, node.inputs, strict=True)]
    rule = _on_matrices if isinstance(node.op, OnSquareMatrices) else RULES.get(type(node.op))
    if rule is None or any(mapped[len(mapped) - len(node.op.size_inputs(node)) :]):
        return None
    if (results := rule(node.op, mapped, *inputs)) is None:
        return None
    pairs = zip([results] if isinstance(results, Variable) else results, node.outputs, strict=True)
    return [rebroadcast(new, (False,) * (new.ndim - old.ndim) + old.broadcastable) for new, old in pairs]


_HOISTED = (Elemwise, Cast, Contract, DimShuffle, Rebroadcast, Reduce, ArgExtreme, Cumulative, Slice, Reshape)


def batched(node: Apply, inputs: Sequence[Variable]) -> Variable | None:
    """Apply a node of a loop's step to all the steps at once. None if that would not pay.

    It does not where every step would need its own copy of something that they share.
    """
    mapped = [new.ndim > old.ndim for new, old in zip(inputs, node.inputs, strict=True)]
    joins = isinstance(node.op, Concatenate) and all(mapped)
    looks_up = node.op == Gather(0) and not mapped[0] and all(mapped[1:])
    results = batched_outputs(node, inputs) if type(node.op) in _HOISTED or joins or looks_up else None
    return results[0] if results else None
