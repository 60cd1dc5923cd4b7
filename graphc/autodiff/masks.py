"""Which elements of a gradient are in use, followed back through each operation.

In `(x.dot(w) - y)[rows]` the other rows get a gradient of zero, which elementwise operations keep whatever
it meets. But `x.T.dot(g)` would add 0 * NaN for a row of x that is missing, and a product cannot afford to
test each term. So a gradient carries a mask of what is in use, and the product zeroes the rest of x first.
A mask that no product needs is never computed.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..core import Apply, Constant, Variable
from ..core.ops.composite import LogSumExp, Softmax
from ..core.ops.contraction import Contract
from ..core.ops.convolution import Convolution
from ..core.ops.elemwise import Cast, Elemwise, cast
from ..core.ops.gathering import Gather, Scatter
from ..core.ops.joining import Concatenate
from ..core.ops.markers import Ensure, Identity, Require
from ..core.ops.pooling import Pool
from ..core.ops.reduction import Cumulative, Reduce, reduce, restore_axes
from ..core.ops.scalar import AND, INVERT, ISINF, ISNAN, OR, SELECT
from ..core.ops.slicing import WHOLE, SetSlice, Slice, slice_key, take_slice, write_slice
from ..core.ops.views import (
    Dim,
    DimShuffle,
    Iota,
    Rebroadcast,
    Reshape,
    broadcast,
    dims,
    dimshuffle,
    rebroadcast,
    with_rank,
)
from .choices import Slices, SwitchSide, axes_cut, together


@dataclass(frozen=True)
class Mask:
    """`used` broadcasts to a gradient, which is zero wherever it is false. `origin` made the choice."""

    used: Variable
    origin: Hashable
    was_of_samples: bool = False  # Then it still is, though a transpose may have moved them to the last axis.

    @property
    def axes(self) -> set[int]:
        """The axes along which it varies."""
        return {axis for axis, spreads in enumerate(self.used.broadcastable) if not spreads}

    @property
    def is_of_samples(self) -> bool:
        """Whether it leaves out whole samples, and not some features of one, as a rectifier does."""
        return self.was_of_samples or self.used.ndim < 2 or self.used.broadcastable[-1]

    def moved(self, used: Variable) -> Mask:
        """Give the same choice, for an operand."""
        return Mask(used, self.origin, self.is_of_samples and bool(self.axes))

    def over(self, axes: Iterable[int]) -> Mask:
        """Keep a whole line along these axes if any of it is in use."""
        return replace(self, used=reduce("top", self.used, sorted(self.axes.intersection(axes)), True))

    def spread(self, x: Variable, axes: Collection[int]) -> Variable:
        """Give `used` with the lengths of x along some axes, and broadcastable along all others."""
        return OR(self.over(self.axes.difference(axes)).used, unused(x, axes))

    def either(self, other: Mask) -> Mask | None:
        """Give the mask for a sum of two gradients."""
        origin, are_of_samples = self.origin, self.is_of_samples and other.is_of_samples
        if origin != other.origin and not (are_of_samples and (origin := together(origin, other.origin))):
            return None
        used = self.used if self.used is other.used else OR(self.used, other.used)
        return Mask(used, origin, are_of_samples and (self.was_of_samples or other.was_of_samples))


def unused(x: Variable, axes: Collection[int]) -> Variable:
    """Give a mask that is false everywhere, and has the lengths of x along some axes."""
    nothing = broadcast(np.False_, [Dim(axis)(x) if axis in axes else 1 for axis in range(x.ndim)])
    return rebroadcast(nothing, [axis not in axes for axis in range(x.ndim)])


def _finds_gaps(test: Variable, depth: int = 4) -> bool:
    """Say whether a condition looks for NaN or infinities."""
    node = test.owner
    if node is None or not depth or node.op in (ISNAN, ISINF):
        return bool(node and depth)
    passes_on = node.op in (AND, OR, INVERT) or isinstance(node.op, Cast | DimShuffle | Rebroadcast)
    return passes_on and any(_finds_gaps(x, depth - 1) for x in node.inputs)


def chosen_by(test: Variable, position: int) -> Mask:
    """Give the mask for one side of a switch. One that looks for gaps may leave out whole samples."""
    return Mask(test if position == 1 else ~test, SwitchSide(test, position), _finds_gaps(test))


def _narrowed(mask: Mask | None, further: Mask | None) -> Mask | None:
    """Of two masks keep the first, unless the second fits in it. One that varies everywhere is of no use."""
    if mask is None or further is None:
        return mask or further
    last = mask.used.ndim - 1
    are_of_samples = further.is_of_samples and (not mask.axes or last not in mask.axes | further.axes)
    if not (further.axes <= mask.axes or are_of_samples):
        return mask
    return Mask(AND(mask.used, further.used), mask.origin, mask.was_of_samples or further.was_of_samples)


def _mixed(mask: Mask, axes: Iterable[int]) -> Mask | None:
    """Give the mask before an operation that mixes elements along some axes, if any choice is left."""
    found = mask.over(axes)
    return found if found.axes or not mask.axes else None


def _written(x: Variable, key: Sequence[Any], used: Variable, axes: Collection[int]) -> Variable:
    """Give a mask for x that is `used` in a block and false elsewhere. Only `axes` of the key count."""
    block = [part if axis in axes else slice(None) for axis, part in enumerate(key)]
    rank = sum(isinstance(part, slice) for part in block)
    return write_slice(unused(x, axes), block, with_rank(used, rank), accumulate=False)


def _sliced(node: Apply, axes: Iterable[int]) -> list[Variable]:
    """Give, for each of some axes that a slice cuts, the elements that it picks."""
    assert isinstance(node.op, Slice | SetSlice)
    key, layout = slice_key(node), node.op.layout
    return [_written(node.inputs[0], key, cast(True, "bool"), [k]) for k in axes if layout[k] != WHOLE]


def _indices_of(node: Apply) -> tuple[list[Variable], range]:
    """Give the index arrays of a gather or a scatter, and the axes that they index."""
    assert isinstance(node.op, Gather | Scatter)
    indices = node.inputs[1 if isinstance(node.op, Gather) else 2 :]
    return indices, range(node.op.axis, node.op.axis + len(indices))


def _indexed(node: Apply) -> Mask | None:
    """Give the elements of the node's first input that its index picks."""
    x = node.inputs[0]
    if isinstance(node.op, Slice | SetSlice):
        picked = _sliced(node, range(x.ndim))
        return Mask(functools.reduce(AND, picked), node) if picked else None
    indices, axes = _indices_of(node)
    true = with_rank(np.True_, x.ndim - len(axes) + indices[0].ndim)
    # Unlike slices, several gathers from one value seldom cover it, so they count as one choice.
    return Mask(Scatter(axes.start, False)(unused(x, axes), true, *indices), Gather)


def _counts(index: Variable, depth: int = 3) -> bool:
    """Say whether an index is an `arange`, or made from one."""
    if isinstance(index, Constant):
        return np.array_equal(index.data.ravel(), np.arange(index.data.size))
    node = index.owner if depth else None
    return bool(node and (node.op == Iota() or any(_counts(x, depth - 1) for x in node.inputs if x.ndim)))


def _read_by(node: Apply) -> Mask | None:
    """Give what a slice or a gather reads. Where it picks both samples and features, only samples count."""
    x = node.inputs[0]
    if isinstance(node.op, Slice):
        picked = _sliced(node, axes_cut(node))
        return Mask(functools.reduce(AND, picked), Slices(x, (node,))) if picked else None
    indices, axes = _indices_of(node)
    if len(axes) > 1 and axes.stop == x.ndim and not _counts(indices[0]):
        return _indexed(Gather(axes.start).make_node(x, *indices[:-1]))
    return _indexed(node)


def _before_slice(node: Apply, mask: Mask) -> Mask:
    assert isinstance(node.op, Slice)
    x, layout = node.inputs[0], node.op.layout
    placed = mask.moved(restore_axes(mask.used, [axis for axis, part in enumerate(layout) if part is None]))
    used, axes = placed.used, placed.axes
    if any(layout[axis] != WHOLE for axis in axes):
        used = _written(x, slice_key(node), used, axes)
    others = (axis for axis in range(max(1, x.ndim - 1)) if axis not in axes)
    return replace(placed, used=functools.reduce(AND, _sliced(node, others), used))


def _before_gather(node: Apply, mask: Mask) -> Mask:
    x, (indices, axes) = node.inputs[0], _indices_of(node)
    block = range(axes.start, axes.start + indices[0].ndim)
    kept = {k if k < block.start else k - len(block) + len(axes) for k in mask.axes if k not in block}
    if mask.axes.isdisjoint(block) and axes.stop == x.ndim > 1:  # It picks among the features.
        return mask.moved(dimshuffle(mask.used, [*range(axes.start), *["x"] * len(axes)]))
    zeros = cast(unused(x, {*kept, *axes}), "int32")  # To count in, since an index may be repeated.
    found = mask.moved(Scatter(axes.start, True)(zeros, cast(mask.used, "int32"), *indices) > 0)
    return found.over([x.ndim - 1] if len(axes) > 1 and axes.stop == x.ndim else [])


def _takes_each_row(node: Apply) -> bool:
    """Say whether this is `x[arange(n), labels]`, which leaves no sample out."""
    rows = node.inputs[1]
    return node.op == Gather(0) and len(node.inputs) > 2 and bool(rows.owner and rows.owner.op == Iota())


def _before_labels(node: Apply, mask: Mask) -> Mask:
    x, chosen = node.inputs[0], mask.over(range(1, mask.used.ndim))
    used = Scatter(0, False)(broadcast(np.False_, [Dim(0)(x)]), dimshuffle(chosen.used, [0]), node.inputs[1])
    return mask.moved(restore_axes(used, range(1, x.ndim)))  # There may be fewer labels than rows.


def _in_block(node: Apply, mask: Mask) -> Mask:
    """Give the mask for what a `set_subtensor` or an `inc_subtensor` writes."""
    if isinstance(node.op, SetSlice):
        parts = enumerate(slice_key(node))
        key = [p if axis in mask.axes else slice(None) if isinstance(p, slice) else 0 for axis, p in parts]
        return mask.moved(take_slice(mask.used, key))
    indices, axes = _indices_of(node)
    if mask.axes.isdisjoint(axes):
        order = [*range(axes.start), *["x"] * indices[0].ndim, *range(axes.stop, mask.used.ndim)]
        return mask.moved(dimshuffle(mask.used, order))
    return mask.moved(Gather(axes.start)(OR(mask.used, unused(node.inputs[0], axes)), *indices))


def _in_part(node: Apply, mask: Mask, position: int, axis: int) -> Mask:
    """Give the mask for one part of a concatenation."""
    if axis not in mask.axes:
        return mask
    start = sum(map(Dim(axis), node.inputs[:position]))
    part = slice(start, start + Dim(axis)(node.inputs[position]))
    return mask.moved(take_slice(mask.used, [slice(None)] * axis + [part]))


def _before_reshape(node: Apply, mask: Mask) -> Mask:
    x = node.inputs[0]
    if not mask.axes:
        return mask.moved(with_rank(mask.used, x.ndim))
    used = Reshape(x.broadcastable)(broadcast(mask.used, dims(node.output)), *dims(x))
    if min(x.ndim, node.output.ndim) > 1 and mask.is_of_samples and min(mask.axes) < mask.used.ndim - 1:
        return mask.moved(used).over([x.ndim - 1])
    return Mask(used, mask.origin)


def _before_product(mask: Mask, labels: Sequence[int], result: Sequence[int]) -> Mask | None:
    """The samples lie along the mask's first axis, so an operand without that one is the weights."""
    if mask.axes and result[min(mask.axes)] not in labels:
        return None
    mask = mask.over(axis for axis, name in enumerate(result) if name not in labels)
    return mask.moved(dimshuffle(mask.used, [result.index(n) if n in result else "x" for n in labels]))


def _mask_before(node: Apply, mask: Mask | None, position: int) -> Mask | None:
    """Give the mask for one of a node's inputs, if it costs little to tell."""
    x, samples = node.inputs[position], mask if mask and mask.is_of_samples else None
    match node.op:
        case Elemwise() if node.op is SELECT:
            return _narrowed(mask, chosen_by(node.inputs[0], position))
        case Gather() if _takes_each_row(node):
            return samples and _before_labels(node, samples)
        case Gather():
            return _before_gather(node, samples) if samples else _read_by(node)
        case Slice():
            return _before_slice(node, samples) if samples else _read_by(node)
        case Scatter(_, False) | SetSlice(_, False) if position == 0:
            written = _indexed(node)
            return _narrowed(mask, written and Mask(~written.used, node))
    if mask is None:
        return None
    match node.op:
        case Elemwise() | Cast() | Identity() | Rebroadcast() | Require() | Ensure():
            return mask
        case Scatter() | SetSlice():
            return _in_block(node, mask) if position else mask
        case Concatenate(axis):
            return _in_part(node, mask, position, axis)
        case Reduce(_, axes) | LogSumExp(axes):
            return mask.moved(restore_axes(mask.used, axes))
        case DimShuffle(order):
            return mask.moved(
                dimshuffle(mask.used, [order.index(k) if k in order else "x" for k in range(x.ndim)])
            )
        case Reshape():
            return _before_reshape(node, mask)
        case Softmax() if samples:
            return _mixed(mask, [x.ndim - 1])
        case Cumulative(_, axis) if samples:
            return _mixed(mask, [axis])
        case Pool() | Convolution("output") if samples and position == 0:
            return _mixed(mask, range(1, x.ndim))
        case Contract(left, right, result) if samples:
            return _before_product(mask, (left, right)[position], result)
    return None


def mask_for(node: Apply, mask: Mask | None, position: int) -> Mask | None:
    """From the mask of a result, give that of an input. A repeated element is in use if any copy is."""
    found, x = _mask_before(node, mask, position), node.inputs[position]
    return found and found.over([axis for axis in range(x.ndim) if x.broadcastable[axis]])
