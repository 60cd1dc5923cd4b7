"""The gradient of a loop is a loop in the other direction.

A copy of the forward loop stacks the carry, and whatever else the backward step would be slow to recompute.
The optimiser joins that copy with the original.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..gradient.backward import backpropagate
from ..graph.encoded import is_encoded
from ..graph.types import FLOATS, upcast
from ..graph.variable import Apply, Constant, Variable
from ..graph.walk import leaves, rebuild, toposort
from ..ops import scalar
from ..ops.elemwise import Cast, cast
from ..ops.gathering import Gather, Scatter
from ..ops.host import HostOp
from ..ops.joining import Concatenate
from ..ops.markers import Ensure, Identity
from ..ops.slicing import WHOLE, SetSlice, Slice, key_of, take_slice
from ..ops.views import (
    Broadcast,
    Dim,
    DimShuffle,
    Grads,
    Iota,
    Rebroadcast,
    Reshape,
    as_size,
    dims,
    filled_like,
    rebroadcast,
)
from ..rewrite.constants import is_zeros
from .bodies import read_under, zeros_for
from .branches import IfElse, always_needed
from .inlining import Inlined
from .loops import Carry, Loop, Scan, element_of

_MOVES = (Broadcast, Cast, Concatenate, Dim, DimShuffle, Ensure, Gather, Identity, Iota, Rebroadcast, Reshape)
_CHEAP_ARITHMETIC = {
    *(scalar.ADD, scalar.SUB, scalar.MUL, scalar.DIV, scalar.NEG, scalar.ABS, scalar.SIGN),
    *(scalar.MAXIMUM, scalar.MINIMUM, scalar.SELECT, scalar.AND, scalar.OR, scalar.INVERT),
    *(scalar.EQ, scalar.NE, scalar.LT, scalar.LE, scalar.GT, scalar.GE),
}


def _lengths_given(node: Apply) -> list[Variable]:
    """The size inputs, less the integer indices, whose values never change a shape."""
    sizes = node.op.size_inputs(node)
    if not isinstance(node.op, Slice | SetSlice):
        return sizes
    parts = [part for part in key_of(node.op.layout, sizes) if isinstance(part, slice)]
    return [bound for part in parts for bound in (part.start, part.stop, part.step) if bound is not None]


def _worth_saving(loop: Loop) -> set[Variable]:
    """The costly values that every step computes afresh, with a shape that is sure to stay the same."""
    varying = {*(carry.inner for carry in loop.carries), *loop.sequences}
    ragged: set[Variable] = set()
    certain, costly = always_needed(loop.results), set()
    for node in toposort(loop.results):
        if (ragged if isinstance(node.op, Dim) else varying).isdisjoint(node.inputs):
            continue
        varying.update(node.outputs)
        follows_data = isinstance(node.op, IfElse | Inlined | Scan) or not varying.isdisjoint(
            _lengths_given(node)
        )
        follows_data |= isinstance(node.op, HostOp) and node.op.shapes_follow_data
        if follows_data or not ragged.isdisjoint(node.inputs):
            ragged.update(node.outputs)
        elif node in certain and not isinstance(node.op, (*_MOVES, Scatter, SetSlice, Slice)):
            costly.update([] if node.op in _CHEAP_ARITHMETIC else node.outputs)
    return {x for x in costly if not is_encoded(x)}


def _of_last_row(g: Variable) -> Variable | None:
    """The gradient for `x[-1]`, if that is all there is in a gradient for `x`."""
    match g:
        case Variable(Apply(SetSlice((None, *rest)), [zeros, row, Constant() as index])):
            if index.data == -1 and is_zeros(zeros) and all(part == WHOLE for part in rest):
                return row if row.broadcastable == g.broadcastable[1:] else None
    return None


def _zeros(x: Variable, dtype: str) -> Variable:
    return rebroadcast(filled_like(x, 0, dtype), x.broadcastable)


def _incoming(loop: Loop, grads: Grads) -> tuple[dict[Variable, Variable], list[tuple[Variable, Variable]]]:
    """The gradients for each carry's last value, and (step's result, gradients for its rows) pairs."""
    finals = {c.inner: g for c, g in zip(loop.carries, grads, strict=False) if g is not None}
    carried = {carry.following: carry.inner for carry in loop.carries}
    stacks = []
    for x, g in zip(loop.stacked, grads[len(loop.carries) :], strict=False):
        if g is None:
            continue
        row = _of_last_row(g) if x in carried and loop.stop is None and not loop.reverse else None
        if row is None:
            stacks.append((x, g))
        else:
            finals[carried[x]] = finals[carried[x]] + row if carried[x] in finals else row
    return finals, stacks


def _backward_loop(
    node: Apply, grads: Grads, wanted: Sequence[bool]
) -> tuple[Loop, dict[Variable, Variable]]:
    """A loop that still uses the forward step's variables, and where it leaves each input's gradient."""
    op, loop = node.op, Loop.of(node)
    assert isinstance(op, Scan)
    finals, stacks = _incoming(loop, grads)
    dtype = upcast(*(g.dtype for g in grads if g is not None))
    reached = {k for output, g in enumerate(grads) if g is not None for k in op.connected(node, output)}
    # A gradient for a last row enters by the carry, even if no step reads that.
    reached.update(k for k, carry in enumerate(loop.carries) if carry.inner in finals)
    active = [
        carry
        for k, carry in enumerate(loop.carries)
        if k in reached and carry.inner.dtype in FLOATS and any(wanted[j] for j in op.connected(node, k))
    ]
    starts = [finals.get(carry.inner, _zeros(carry.initial, dtype)) for carry in active]
    starts = [cast(g, upcast(g.dtype, c.inner.dtype)) for g, c in zip(starts, active, strict=True)]
    flowing = [g.type() for g in starts]
    rows = [element_of(g) for _, g in stacks]
    seeds = zip([c.following for c in active] + [x for x, _ in stacks], flowing + rows, strict=True)
    others = [x for x, want in zip(op.inputs, wanted, strict=False) if want and x not in op.carry]
    terms = backpropagate(seeds, [carry.inner for carry in active] + others)

    backward = Loop(loop.steps, constants=dict(loop.constants), reverse=not loop.reverse)
    backward.sequences = loop.sequences | {row: g for row, (_, g) in zip(rows, stacks, strict=True)}
    holders = {}
    for carry, start, inner, term in zip(active, starts, flowing, terms, strict=False):
        following = _zeros(inner, inner.dtype) if term is None else cast(term, inner.dtype)
        backward.carries.append(Carry(inner, start, following))
        holders[carry.inner] = inner
    for x, term in zip(others, terms[len(active) :], strict=True):
        if term is not None and x in loop.sequences:
            backward.stacked.append(term)
            holders[x] = term
        elif term is not None:
            total = holders[x] = term.type()
            backward.carries.append(Carry(total, zeros_for(loop.constants[x], term.type), total + term))
    return backward, holders


def _saving(loop: Loop, backward: Loop) -> tuple[Loop, Variable]:
    """The backward loop with the forward step's values as sequences, and how many steps were made."""
    available = _worth_saving(loop) | {c.following for c in loop.carries if c.following.owner}
    kept = available & read_under(backward.results, available)
    saved = [carry.inner for carry in loop.carries] + [x for x in leaves(backward.results, kept) if x in kept]
    forward = replace(loop, stacked=loop.stacked + saved).build()
    rows = {x: x.type(x.name) for x in saved}
    backward = backward.with_results(rebuild(backward.results, rows))
    backward.sequences = backward.sequences | {rows[x]: forward.stacks[x] for x in saved}
    return backward, forward.steps_made


def loop_gradient(node: Apply, grads: Grads, wanted: Sequence[bool]) -> Grads:
    loop = Loop.of(node)
    unsaved, holders = _backward_loop(node, grads, wanted)
    backward, end = _saving(loop, unsaved)
    is_partial = loop.stop is not None or loop.gradient_steps is not None
    start = as_size(0) if loop.gradient_steps is None else scalar.MAXIMUM(end - loop.gradient_steps, 0)
    if is_partial:
        backward.steps = end - start
        backward.sequences = {x: take_slice(v, [slice(start, end)]) for x, v in backward.sequences.items()}
    outputs = backward.build()
    stacks = dict(zip(unsaved.stacked, outputs.all[len(backward.carries) :], strict=True))

    def for_carry(x: Variable) -> Variable:
        g = outputs.finals[holders[x]]
        return g if loop.gradient_steps is None else scalar.SELECT(scalar.EQ(start, 0), g, 0)

    def for_sequence(x: Variable) -> Variable:
        g, whole = stacks[holders[x]], loop.sequences[x]
        g = Reshape(g.broadcastable)(g, backward.steps, *dims(whole)[1:])  # No steps may leave it shapeless.
        if not is_partial:
            return g
        layout = ((True, True, False), *[WHOLE] * x.ndim)
        return SetSlice(layout, accumulate=True)(_zeros(whole, g.dtype), g, start, end)

    assert isinstance(node.op, Scan)
    results: list[Variable | None] = []
    for x in node.op.inputs:
        if x not in holders:
            results.append(None)
        elif x in loop.constants:
            results.append(outputs.finals[holders[x]])
        else:
            results.append(for_sequence(x) if x in loop.sequences else for_carry(x))
    return results
