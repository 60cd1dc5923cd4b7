"""The gradient through one node, and the mask that keeps unused samples out of a product's gradient.

In `(x.dot(w) - y)[rows]` the other rows get a gradient of zero, which elementwise operations keep whatever
it meets. But `x.T.dot(g)` would add 0 * NaN for a row of x that is missing, and a product cannot afford to
test each term. So a gradient carries a mask of what is in use, and the product zeroes the rest of x first.
A mask that no product needs is never computed.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from ..core.encoded import as_tensor, is_encoded
from ..core.ops.composite import LogSumExp, Softmax
from ..core.ops.contraction import Contract
from ..core.ops.convolution import Convolution
from ..core.ops.elemwise import Cast, Elemwise, cast
from ..core.ops.gathering import Gather, Scatter
from ..core.ops.markers import Ensure, Identity, Require
from ..core.ops.pooling import Pool
from ..core.ops.reduction import Reduce, reduce, restore_axes
from ..core.ops.scalar import ADD, AND, OR, SELECT
from ..core.ops.slicing import WHOLE, SetSlice, Slice, key_of, take_slice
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
from ..core.traits import Trait
from ..core.variable import Apply, Variable
from ..core.walk import with_inputs
from .reverse import derivative


class Mask(NamedTuple):
    """`used` broadcasts to a gradient, which is zero wherever it is false. `origin` made the choice."""

    used: Variable
    origin: Hashable

    @property
    def axes(self) -> set[int]:
        """The axes along which it varies."""
        return {axis for axis, spreads in enumerate(self.used.broadcastable) if not spreads}

    @property
    def cuts_rows(self) -> bool:
        """Whether it leaves out some features of a sample, as a rectifier does, and not whole samples."""
        return self.used.ndim > 1 and not self.used.broadcastable[-1]

    def over(self, axes: Sequence[int]) -> Mask:
        """Keep a whole line along these axes if any of it is in use."""
        return Mask(
            reduce("top", self.used, sorted(self.axes.intersection(axes)), keepdims=True), self.origin
        )


class Flow(NamedTuple):
    """A gradient, and what is known of the elements that are in use."""

    value: Variable
    mask: Mask | None = None

    def plus(self, other: Flow) -> Flow:
        a, b = self.value, other.value
        total = a + b if is_encoded(a) and is_encoded(b) else _sum(as_tensor(a), as_tensor(b))
        # Two choices mostly use everything between them, as the sides of a switch and an LSTM's gates do.
        if self.mask is None or other.mask is None or self.mask.origin != other.mask.origin:
            return Flow(total)
        first, second = self.mask.used, other.mask.used
        return Flow(total, Mask(first if first is second else OR(first, second), self.mask.origin))


def _sum(total: Variable, term: Variable) -> Variable:
    """Add a term to a gradient. A float16 one is rounded once, and not after each of thousands of terms."""
    if (total.dtype, term.dtype) != ("float16", "float16"):
        return total + term
    match total:
        case Variable(Apply(Cast(), [Variable(Apply(op)) as wide])) if op is ADD:
            return cast(wide + term, "float16")
    return cast(cast(total, "float32") + term, "float16")


def _narrowed(mask: Mask | None, further: Mask | None) -> Mask | None:
    """Of two masks keep the first, unless the second fits in it. One that varies everywhere is of no use."""
    if mask is None or further is None:
        return mask or further
    return Mask(AND(mask.used, further.used), mask.origin) if further.axes <= mask.axes else mask


def _placed(used: Variable, first: int, ndim: int) -> Variable:
    return dimshuffle(used, [axis - first if 0 <= axis - first < used.ndim else "x" for axis in range(ndim)])


def _indexed(node: Apply) -> Mask | None:
    """Give the elements of the node's first input that its index picks."""
    x, op, picked = node.inputs[0], node.op, []
    if isinstance(op, Gather | Scatter):
        indices = node.inputs[1 if isinstance(op, Gather) else 2 :]
        nothing = broadcast(np.False_, dims(x)[op.axis :][: len(indices)])
        used = Scatter(0, False)(nothing, with_rank(np.True_, indices[0].ndim), *indices)
        return Mask(_placed(used, op.axis, x.ndim), node)
    assert isinstance(op, Slice | SetSlice)
    for axis, part in enumerate(key_of(op.layout, op.size_inputs(node))):
        if op.layout[axis] != WHOLE:
            nothing = broadcast(np.False_, [Dim(axis)(x)])
            block = take_slice(nothing, [part]).owner
            assert block
            true = with_rank(np.True_, block.output.ndim)
            picked.append(
                _placed(SetSlice((op.layout[axis],), False)(nothing, true, *block.inputs[1:]), axis, x.ndim)
            )
    return Mask(functools.reduce(AND, picked), node) if picked else None


def _takes_each_row(node: Apply) -> bool:
    """Say whether this is `x[arange(n), labels]`, which leaves no sample out."""
    rows = node.inputs[1]
    return node.op == Gather(0) and len(node.inputs) > 2 and bool(rows.owner and rows.owner.op == Iota())


def _mask_before(node: Apply, mask: Mask | None, position: int) -> Mask | None:
    """Give the mask for one of a node's inputs, if it costs little to tell."""
    x = node.inputs[position]
    match node.op:
        case Elemwise() if node.op is SELECT:
            return _narrowed(
                mask, Mask(node.inputs[0] if position == 1 else ~node.inputs[0], (node, position))
            )
        case Gather() if _takes_each_row(node):
            rows = Dim(0)(x)  # There may be fewer labels than rows.
            used = mask and Scatter(0, False)(broadcast(np.False_, [rows]), mask.used, node.inputs[1])
            return Mask(_placed(used, 0, x.ndim), mask.origin) if mask and used is not None else None
        case Gather() | Slice():
            return _indexed(node)
        case Scatter(_, False) | SetSlice(_, False) if position == 0:
            written = _indexed(node)
            return _narrowed(mask, written and Mask(~written.used, node))
    if mask is None:
        return None
    match node.op:
        case Elemwise() | Cast() | Identity() | Rebroadcast() | Require() | Ensure():
            return mask
        case Softmax() if not mask.cuts_rows:
            return mask
        case Pool() | Convolution("output") if position == 0 and not mask.cuts_rows:
            return mask.over(range(1, x.ndim)) if 0 in mask.axes or not mask.axes else None
        case Reduce(_, axes) | LogSumExp(axes):
            return Mask(restore_axes(mask.used, axes), mask.origin)
        case DimShuffle(order):
            back = [order.index(axis) if axis in order else "x" for axis in range(x.ndim)]
            return Mask(dimshuffle(mask.used, back), mask.origin)
        case Reshape() if not mask.axes:
            return Mask(with_rank(mask.used, x.ndim), mask.origin)
        case Reshape():
            used = Reshape(x.broadcastable)(broadcast(mask.used, dims(node.output)), *dims(x))
            is_of_rows = min(x.ndim, node.output.ndim) > 1 and not mask.cuts_rows
            return Mask(used, mask.origin).over([x.ndim - 1] if is_of_rows else [])
        case Contract(left, right, result) if not mask.cuts_rows:
            labels = (left, right)[position]
            if all(result[axis] in labels for axis in mask.axes):
                places = [result.index(name) if name in result else "x" for name in labels]
                return Mask(dimshuffle(mask.used, places), mask.origin)
    return None


def _mask_for(node: Apply, mask: Mask | None, position: int) -> Mask | None:
    """An element that was repeated is in use if any of its copies is."""
    found, x = _mask_before(node, mask, position), node.inputs[position]
    return found and found.over([axis for axis in range(x.ndim) if x.broadcastable[axis]])


def _without_unused(node: Apply, mask: Mask) -> Apply:
    """Give the same product, of operands that are zero wherever they reach nothing that is in use."""
    inputs = list(node.inputs)
    for position, x in enumerate(inputs[:2]):
        own = _mask_for(node, mask, position)
        if own and (own.axes or x.owner):  # Not worth a copy of the weights.
            inputs[position] = rebroadcast(SELECT(own.used, x, 0), x.broadcastable)
    return with_inputs(node, inputs)


def through(node: Apply, flows: Sequence[Flow | None], wanted: Sequence[bool]) -> list[Flow | None]:
    """From the gradients of a node's outputs, those of its leading inputs. None means zero."""
    mask = flows[0].mask if flows[0] else None
    guarded = _without_unused(node, mask) if mask and node.has(Trait.PRODUCT) else node
    terms = derivative(guarded, [flow.value if flow else None for flow in flows], wanted)
    return [
        Flow(term, _mask_for(node, mask, k) if wanted[k] else None) if term is not None else None
        for k, term in enumerate(terms)
    ]
