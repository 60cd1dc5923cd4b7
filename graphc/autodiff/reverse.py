"""The rule table of reverse mode: for each primitive, its vector-Jacobian product.

A rule takes the operation, the gradient `g` for its result, that result and its inputs. It gives a gradient
for each connected input, with that input's broadcast pattern, or None for zero. Scalar operations have theirs
in their rows of `core.ops.scalar`. A primitive whose result is an integer needs no rule.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from ..core import Apply, Grads, Op, Variable
from ..core.ops.averaging import MeanOverRanks
from ..core.ops.composite import LogSoftmax, LogSumExp, Softmax
from ..core.ops.contraction import Contract, contract
from ..core.ops.convolution import OPERANDS, Convolution
from ..core.ops.elemwise import Cast, Elemwise
from ..core.ops.gathering import Gather, Scatter
from ..core.ops.joining import Concatenate
from ..core.ops.markers import Ensure, Identity, Require
from ..core.ops.pooling import Pool
from ..core.ops.random import Sample
from ..core.ops.reduction import Cumulative, Reduce, reduce, restore_axes, sum_like
from ..core.ops.scalar import EQ, MAXIMUM, MINIMUM, SELECT, STRONG_DIV, chain, like
from ..core.ops.slicing import SetSlice, Slice, take_slice
from ..core.ops.views import (
    Broadcast,
    Dim,
    DimShuffle,
    Rebroadcast,
    Reshape,
    as_size,
    broadcast,
    dims,
    dimshuffle,
    filled_like,
    numbered,
    rebroadcast,
    with_rank,
)
from ..core.ops.windows import OverlapAdd, Pad, Windows, overlap_add, slidings
from ..errors import NullTypeGradError, report
from .draws import draw_error
from .products import from_the_end, product_of_others, running_product_gradient

Rule: TypeAlias = Callable[..., Grads]


def _elemwise(op: Elemwise, g: Variable, out: Variable, *inputs: Variable) -> Grads:
    terms = op.terms(g, out, *inputs) if op.terms else [None] * op.arity
    return [None if term is None else sum_like(term, x) for term, x in zip(terms, inputs, strict=True)]


def _identity(op: Identity, g: Variable, out: Variable, x: Variable) -> Grads:
    if op.rule == "undefined":
        fix = "pass this value in consider_constant, or wrap it in zero_grad"
        raise NullTypeGradError(report(out.site, "the gradient through this line is undefined", fix))
    if op.rule == "clip":
        return [MINIMUM(MAXIMUM(g, like(g, op.bounds[0])), like(g, op.bounds[1]))]
    return [g if op.rule == "pass" else None]


def _check(op: Require | Ensure, g: Variable, out: Variable, x: Variable, *conditions: Variable) -> Grads:
    return [op(g, *conditions)]  # A gradient alone may need no forward value.


def _sample(op: Sample, g: Variable, out: Variable, *inputs: Variable) -> Grads:
    raise draw_error(out.site)


def _dimshuffle(op: DimShuffle, g: Variable, out: Variable, x: Variable) -> Grads:
    return [dimshuffle(g, [op.order.index(axis) if axis in op.order else "x" for axis in range(x.ndim)])]


def _slice(op: Slice, g: Variable, out: Variable, x: Variable, *sizes: Variable) -> Grads:
    return [SetSlice(op.layout, accumulate=True)(filled_like(x, 0, g.dtype), g, *sizes)]


def _set_slice(op: SetSlice, g: Variable, out: Variable, x: Variable, y: Variable, *sizes: Variable) -> Grads:
    rest = g if op.accumulate else op(g, with_rank(np.zeros((), g.dtype), y.ndim), *sizes)
    return [rest, sum_like(Slice(op.layout)(g, *sizes), y)]


def _gather(op: Gather, g: Variable, out: Variable, x: Variable, *indices: Variable) -> Grads:
    return [Scatter(op.axis, accumulate=True)(filled_like(x, 0, g.dtype), g, *indices)]


def _scatter(op: Scatter, g: Variable, out: Variable, x: Variable, y: Variable, *indices: Variable) -> Grads:
    read = Gather(op.axis)
    block = read(g, *indices)
    if op.accumulate:
        return [g, _filling(block, y)]
    # Only the write that lasts has an effect. Number the writes, to see which one that is.
    numbers = numbered(block)
    lasted = EQ(read(op(filled_like(x, 0, "int64"), numbers, *indices), *indices), numbers)
    rest = op(g, with_rank(np.zeros((), g.dtype), y.ndim), *indices)
    return [rest, _filling(SELECT(lasted, block, 0), y)]


def _filling(block: Variable, y: Variable) -> Variable:
    """Return the gradient of a scatter's value. A call fails if an undeclared axis was repeated."""
    return Broadcast(y.broadcastable)(sum_like(block, y), *dims(y))


def _concatenate(op: Concatenate, g: Variable, out: Variable, *inputs: Variable) -> Grads:
    start, parts = as_size(0), []
    for x in inputs:
        stop = start + Dim(op.axis)(x)
        part = take_slice(g, [slice(None)] * op.axis + [slice(start, stop)])
        parts.append(rebroadcast(part, x.broadcastable))
        start = stop
    return parts


def _reduce(op: Reduce, g: Variable, out: Variable, x: Variable) -> Grads:
    g = restore_axes(g, op.axes)
    if op.kind == "sum":
        return [broadcast(g, dims(x))]
    if op.kind != "prod":  # Every tied extreme gets the whole gradient.
        return [SELECT(EQ(x, restore_axes(out, op.axes)), g, 0)]
    return [chain(g, product_of_others(x, op.axes))]


def _cumulative(op: Cumulative, g: Variable, out: Variable, x: Variable) -> Grads:
    if op.kind == "sum":
        return [from_the_end("sum", g, op.axis)]
    return [running_product_gradient(x, out, g, op.axis)]


def _softmax(op: Softmax, g: Variable, out: Variable, x: Variable) -> Grads:
    return [chain(g - reduce("sum", chain(g, out), [x.ndim - 1], keepdims=True), out)]


def _log_softmax(op: LogSoftmax, g: Variable, out: Variable, x: Variable) -> Grads:
    p = Softmax()(x)
    return [g - chain(reduce("sum", g, [x.ndim - 1], keepdims=True), p)]


def _log_sum_exp(op: LogSumExp, g: Variable, out: Variable, x: Variable) -> Grads:
    _, weights, total = op.shifted(x)  # Not `exp(x - out)`: far from zero, that has too few digits left.
    return [chain(restore_axes(STRONG_DIV(g, total), op.axes), weights)]


def _contract(op: Contract, g: Variable, out: Variable, a: Variable, b: Variable) -> Grads:
    return [
        rebroadcast(contract(g, op.result, b, op.right, op.left), a.broadcastable),
        rebroadcast(contract(a, op.left, g, op.result, op.right), b.broadcastable),
    ]


def _convolution(op: Convolution, g: Variable, out: Variable, *inputs: Variable) -> Grads:
    """Differentiate a convolution.

    The three roles are the partial derivatives of one sum, which is linear in each tensor.
    """
    known, terms = dict(zip(OPERANDS[op.role], inputs, strict=False)) | {op.role: g}, []
    for role in OPERANDS[op.role]:
        sizes = [] if role == "output" else dims(known[role])[2:]
        term = replace(op, role=role)(*(known[other] for other in OPERANDS[role]), *sizes)
        terms.append(rebroadcast(term, known[role].broadcastable))
    return terms


def _pool(op: Pool, g: Variable, out: Variable, x: Variable, *rest: Variable) -> Grads:
    if op.role == "output":
        return [replace(op, role="spread")(x, out, g, *rest)]
    adjoint = replace(op, role="collect" if op.role == "spread" else "spread")
    return [None, None, adjoint(x, rest[0], g, *rest[2:])]


def _windows(op: Windows, g: Variable, out: Variable, x: Variable, *sizes: Variable) -> Grads:
    axes = slidings(sizes)
    return [rebroadcast(overlap_add(g, op.first, axes, dims(x)[op.first :][: len(axes)]), x.broadcastable)]


def _overlap_add(op: OverlapAdd, g: Variable, out: Variable, x: Variable, *sizes: Variable) -> Grads:
    return [rebroadcast(Windows(op.first)(g, *sizes[op.rank :]), x.broadcastable)]


def _pad(op: Pad, g: Variable, out: Variable, x: Variable, *sizes: Variable) -> Grads:
    return [rebroadcast(take_slice(g, op.key(dims(x), sizes)), x.broadcastable)]


RULES: dict[type[Op], Rule] = {
    Elemwise: _elemwise,
    Cast: lambda op, g, out, x: [g],  # As in Theano, a gradient keeps the precision that it was computed in.
    Identity: _identity,
    Require: _check,
    Ensure: _check,
    Sample: _sample,
    DimShuffle: _dimshuffle,
    Rebroadcast: lambda op, g, out, x: [rebroadcast(g, x.broadcastable)],
    Reshape: lambda op, g, out, x, *sizes: [Reshape(x.broadcastable)(g, *dims(x))],
    Broadcast: lambda op, g, out, x, *sizes: [sum_like(g, x)],
    Slice: _slice,
    SetSlice: _set_slice,
    Gather: _gather,
    Scatter: _scatter,
    Concatenate: _concatenate,
    Reduce: _reduce,
    Cumulative: _cumulative,
    Softmax: _softmax,
    LogSoftmax: _log_softmax,
    LogSumExp: _log_sum_exp,
    Contract: _contract,
    Convolution: _convolution,
    Pool: _pool,
    Windows: _windows,
    OverlapAdd: _overlap_add,
    Pad: _pad,
    # Every rank's cost reads this rank's value, so this is the gradient of the sum of those costs.
    MeanOverRanks: lambda op, g, out, x: [op(g)],
}


def derivative(node: Apply, grads: Grads, wanted: Sequence[bool]) -> Grads:
    """Give the gradients for a node's inputs from its outputs'. The walk enters `ifelse` and loops."""
    if rule := RULES.get(type(node.op)):
        return rule(node.op, grads[0], node.output, *node.inputs)
    return node.op.derivative(node, grads, wanted)
