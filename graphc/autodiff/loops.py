"""The gradient of a loop is a loop in the other direction.

A copy of the forward loop stacks the carry, and the residuals that the backward step reads. The optimiser
joins that copy with the original.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ..core import FLOATS, Apply, Constant, Grads, Variable, is_encoded
from ..core.constants import is_zeros
from ..core.control.bodies import zeros_for
from ..core.control.loops import Carry, Loop, Scan, element_of
from ..core.ops import scalar
from ..core.ops.elemwise import cast
from ..core.ops.reduction import reduce
from ..core.ops.slicing import WHOLE, SetSlice, take_slice
from ..core.ops.views import Rebroadcast, Reshape, as_size, dims, zeros_like
from ..core.types import upcast
from ..core.walk import under
from .residuals import with_residuals


def _of_last_row(g: Variable) -> Variable | None:
    """Return the gradient for `x[-1]`, if that is all there is in a gradient for `x`."""
    match g:
        case Variable(Apply(SetSlice((None, *rest)), [zeros, row, Constant() as index])):
            if index.data == -1 and is_zeros(zeros) and all(part == WHOLE for part in rest):
                return row if row.broadcastable == g.broadcastable[1:] else None
    return None


def _of_rows_made(g: Variable) -> Variable:
    """Return the gradient for the rows that a loop made before its stop, without the zeros after them."""
    match under(g, Rebroadcast):
        case Variable(Apply(SetSlice([(False, True, False), *rest]), [zeros, rows, _])):
            if is_zeros(zeros) and all(part == WHOLE for part in rest) and rows.type == g.type:
                return rows
    return g


def _incoming(loop: Loop, grads: Grads) -> tuple[dict[Variable, Variable], list[tuple[Variable, Variable]]]:
    """Return the gradients for each carry's last value, and (step's result, gradients for its rows) pairs."""
    finals = {c.inner: g for c, g in zip(loop.carries, grads, strict=False) if g is not None}
    carried = {carry.following: carry.inner for carry in loop.carries}
    stacks = []
    for x, g in zip(loop.stacked, grads[len(loop.carries) :], strict=False):
        if g is None:
            continue
        row = _of_last_row(g) if x in carried and loop.stop is None and not loop.reverse else None
        if row is None:
            stacks.append((x, g if loop.stop is None else _of_rows_made(g)))
        else:
            finals[carried[x]] = finals[carried[x]] + row if carried[x] in finals else row
    return finals, stacks


def _backward_loop(
    node: Apply, grads: Grads, wanted: Sequence[bool]
) -> tuple[Loop, dict[Variable, Variable]]:
    """Give a loop that still uses the forward step's variables, and where it leaves each input's gradient."""
    from .backward import backpropagate  # The rule for a loop is the whole walk, over its step.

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
    starts = [finals.get(carry.inner, zeros_like(carry.initial, dtype)) for carry in active]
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
        following = zeros_like(inner, inner.dtype) if term is None else cast(term, inner.dtype)
        backward.carries.append(Carry(inner, start, following))
        holders[carry.inner] = inner
    for x, term in zip(others, terms[len(active) :], strict=True):
        # A scalar's terms are added afterwards, by a sum that keeps its digits over any number of steps.
        if term is not None and (x in loop.sequences or x.ndim == 0):
            backward.stacked.append(term)
            holders[x] = term
        elif term is not None:
            wide = cast(term, "float32") if term.dtype == "float16" and not is_encoded(term) else term
            total = wide.type()
            backward.carries.append(Carry(total, zeros_for(loop.constants[x], wide.type), total + wide))
            holders[x] = total
    return backward, holders


def _shifted_into(loop: Loop, x: Variable) -> list[Variable]:
    """Give the carries that hold the initial value of x after 0, 1, 2... steps, for an output's taps."""
    older = {c.following: c.inner for c in loop.carries if c.following not in loop.stacked}
    chain = [x]
    while chain[-1] in older and older[chain[-1]] not in chain:
        chain.append(older[chain[-1]])
    return chain


def loop_gradient(node: Apply, grads: Grads, wanted: Sequence[bool]) -> Grads:
    loop = Loop.of(node)
    unsaved, holders = _backward_loop(node, grads, wanted)
    backward, end = with_residuals(loop, unsaved)
    is_partial = loop.stop is not None or loop.gradient_steps is not None
    start = as_size(0) if loop.gradient_steps is None else scalar.MAXIMUM(end - loop.gradient_steps, 0)
    if is_partial:
        backward.steps = end - start
        backward.sequences = {x: take_slice(v, [slice(start, end)]) for x, v in backward.sequences.items()}
    outputs = backward.build()
    stacks = dict(zip(unsaved.stacked, outputs.all[len(backward.carries) :], strict=True))

    def for_carry(x: Variable) -> Variable:
        if loop.gradient_steps is None:
            return outputs.finals[holders[x]]
        chain = [
            (k, outputs.finals[holders[y]]) for k, y in enumerate(_shifted_into(loop, x)) if y in holders
        ]
        return functools.reduce(scalar.ADD, [scalar.SELECT(scalar.EQ(start, k), g, 0) for k, g in chain])

    def for_constant(x: Variable) -> Variable:
        if x.ndim == 0:
            return reduce("sum", stacks[holders[x]], [0])
        total = outputs.finals[holders[x]]
        return cast(total, "float16") if (x.dtype, total.dtype) == ("float16", "float32") else total

    def for_sequence(x: Variable) -> Variable:
        g, whole = stacks[holders[x]], loop.sequences[x]
        g = Reshape(g.broadcastable)(g, backward.steps, *dims(whole)[1:])  # No steps may leave it shapeless.
        if not is_partial:
            return g
        layout = ((True, True, False), *[WHOLE] * x.ndim)
        return SetSlice(layout, accumulate=True)(zeros_like(whole, g.dtype), g, start, end)

    assert isinstance(node.op, Scan)
    results: list[Variable | None] = []
    for x in node.op.inputs:
        if x not in holders:
            results.append(None)
        elif x in loop.constants:
            results.append(for_constant(x))
        else:
            results.append(for_sequence(x) if x in loop.sequences else for_carry(x))
    return results
