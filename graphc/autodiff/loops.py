"""The gradient of a loop is a loop in the other direction.

A copy of the forward loop stacks the carry, and the residuals that the backward step reads. The optimiser
joins that copy with the original.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from ..core import FLOATS, Apply, Constant, Variable, is_encoded
from ..core.constants import is_zeros
from ..core.control.bodies import downstream, zeros_for
from ..core.control.loops import Carry, Loop, Scan, element_of
from ..core.ops import scalar
from ..core.ops.elemwise import cast
from ..core.ops.reduction import reduce
from ..core.ops.slicing import WHOLE, SetSlice, take_slice, write_slice
from ..core.ops.views import Rebroadcast, Reshape, as_size, broadcast, dims, rebroadcast, zeros_like
from ..core.types import upcast
from ..core.walk import under
from ..errors import report
from .choices import SEVERAL, Slices
from .flow import Flow
from .loop_masks import StepMasks, entering, last_row
from .masks import Mask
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


def _incoming(
    loop: Loop, flows: Sequence[Flow | None]
) -> tuple[dict[Variable, Flow], list[tuple[Variable, Flow]]]:
    """Return the gradients for each carry's last value, and (step's result, gradients for its rows) pairs."""
    finals = {
        carry.inner: flow if flow.mask and flow.mask.is_of_samples else Flow(flow.value)
        for carry, flow in zip(loop.carries, flows, strict=False)
        if flow
    }
    carried = {carry.following: carry.inner for carry in loop.carries}
    stacks = []
    for x, flow in zip(loop.stacked, flows[len(loop.carries) :], strict=False):
        if flow is None:
            continue
        g, mask = flow.value, entering(flow.mask, flow.value, bool(carried))
        row = _of_last_row(g) if x in carried and loop.stop is None and not loop.reverse else None
        if row is not None:
            last = Flow(row, last_row(mask))
            finals[carried[x]] = finals[carried[x]].plus(last) if carried[x] in finals else last
        elif loop.stop is None:
            stacks.append((x, Flow(g, mask)))
        else:  # The slice that ends at the stop is the loop's own, and no choice.
            is_chosen = flow.mask and not (
                isinstance(own := flow.mask.origin, Slices) and _is_history(own, loop)
            )
            stacks.append((x, Flow(_of_rows_made(g), mask if is_chosen else None)))
    return finals, stacks


def _is_history(slices: Slices, loop: Loop) -> bool:
    node = slices.source.owner
    return bool(node and isinstance(node.op, Scan) and node.op.stop is loop.stop)


class _Reversed(NamedTuple):
    """A backward loop. For inputs of the forward step, it has the places of their gradients and masks."""

    loop: Loop
    holders: dict[Variable, int]  # Among the loop's outputs.
    in_use: dict[Variable, int]
    known_in_use: dict[Variable, Variable]  # Masks that are computed outside it.


def _backward_loop(node: Apply, flows: Sequence[Flow | None], wanted: Sequence[bool]) -> _Reversed:
    """Give a loop that still uses the forward step's variables."""
    from .backward import Backward  # The rule for a loop is the whole walk, over its step.

    op, loop = node.op, Loop.of(node)
    assert isinstance(op, Scan)
    finals, stacks = _incoming(loop, flows)
    dtype = upcast(*(flow.value.dtype for flow in flows if flow))
    reached = {k for output, flow in enumerate(flows) if flow for k in op.connected(node, output)}
    # A gradient for a last row enters by the carry, even if no step reads that.
    reached.update(k for k, carry in enumerate(loop.carries) if carry.inner in finals)
    active = {
        carry.inner: carry
        for k, carry in enumerate(loop.carries)
        if k in reached and carry.inner.dtype in FLOATS and any(wanted[j] for j in op.connected(node, k))
    }
    starts = {x: finals[x].value if x in finals else zeros_like(c.initial, dtype) for x, c in active.items()}
    starts = {x: cast(g, upcast(g.dtype, x.dtype)) for x, g in starts.items()}
    flowing = {x: g.type() for x, g in starts.items()}
    rows = [element_of(flow.value) for _, flow in stacks]
    masks = StepMasks(loop, starts, {x: finals[x].mask for x in finals}, [flow.mask for _, flow in stacks])
    others = [x for x, want in zip(op.inputs, wanted, strict=False) if want and x not in op.carry]
    changing = downstream([*op.carry, *op.sequences], loop.results)
    while True:
        seeds = [(carry.following, Flow(flowing[x], masks.carried.get(x))) for x, carry in active.items()]
        seeds += [(x, Flow(row, mask)) for (x, _), row, mask in zip(stacks, rows, masks.rows, strict=True)]
        walk = Backward(seeds, [*active, *others], changing=changing)
        terms = {x: flow for x in (*active, *others) if (flow := walk.flow(x))}
        if not masks.revise([x for x, flow in terms.items() if not flow.mask]):
            break

    backward = Loop(loop.steps, constants=dict(loop.constants), reverse=not loop.reverse)
    backward.sequences = loop.sequences | masks.sequences
    backward.sequences |= {row: flow.value for row, (_, flow) in zip(rows, stacks, strict=True)}
    holders, in_use = dict(flowing), {}
    mask_carries = {
        x: masks.carry(x, flowing[x], terms[x].mask if x in terms else None) for x in masks.carried
    }
    for x, inner in flowing.items():
        following = cast(terms[x].value, inner.dtype) if x in terms else zeros_like(inner, inner.dtype)
        backward.carries.append(Carry(inner, starts[x], following))
    for x in filter(terms.__contains__, others):
        term, mask = terms[x]
        # A scalar's terms are added afterwards, by a sum that keeps its digits over any number of steps.
        if x in loop.sequences or x.ndim == 0:
            backward.stacked.append(term)
            holders[x] = term
        else:
            wide = cast(term, "float32") if term.dtype == "float16" and not is_encoded(term) else term
            total = wide.type()
            backward.carries.append(Carry(total, zeros_for(loop.constants[x], wide.type), total + wide))
            holders[x] = total
        if mask and x in loop.sequences and masks.leaves(x, mask):
            in_use[x] = mask.spread(x, mask.axes)
            backward.stacked.append(in_use[x])
        elif mask and mask.axes and masks.leaves(x, mask):
            backward.carries.append(masks.total(x, mask))
            in_use[x] = backward.carries[-1].inner
    stacked = list(backward.stacked)
    backward, last = masks.added_to(backward, list(mask_carries.values()))
    places = {x: k for k, x in enumerate(carry.inner for carry in backward.carries)}
    # A carry's own variable may be stacked too, as the gradient for a sequence that is added to it.
    rows_at = {x: len(backward.carries) + k for k, x in enumerate(stacked)}
    of_starts = {x: mask.used for x, mask in masks.carried.items() if mask.axes}

    def placed(found: dict[Variable, Variable]) -> dict[Variable, int]:
        are_stacked = {x for x in others if x in loop.sequences or x.ndim == 0}
        return {x: (rows_at if x in are_stacked else places)[inner] for x, inner in found.items()}

    if last is None:
        return _Reversed(backward, placed(holders), placed(in_use | of_starts), {})
    return _Reversed(backward, placed(holders), placed(in_use), dict.fromkeys(of_starts, last))


def _shifted_into(loop: Loop, x: Variable) -> list[Variable]:
    """Give the carries that hold the initial value of x after 0, 1, 2... steps, for an output's taps."""
    older = {c.following: c.inner for c in loop.carries if c.following not in loop.stacked}
    chain = [x]
    while chain[-1] in older and older[chain[-1]] not in chain:
        chain.append(older[chain[-1]])
    return chain


def through_loop(node: Apply, flows: Sequence[Flow | None], wanted: Sequence[bool]) -> list[Flow | None]:
    """From the gradients of a loop's outputs, give those of its inputs. None means zero."""
    loop = Loop.of(node)
    for x in filter(is_encoded, (carry.inner for carry in loop.carries)):
        cause = f"this loop has no gradient, since one of its states is {x.type}"
        raise TypeError(report(node.site, cause, "keep the state dense, and convert it inside the step"))
    unsaved, holders, in_use, known_in_use = _backward_loop(node, flows, wanted)
    backward, end = with_residuals(loop, unsaved)
    is_partial = loop.stop is not None or loop.gradient_steps is not None
    start = as_size(0) if loop.gradient_steps is None else scalar.MAXIMUM(end - loop.gradient_steps, 0)
    if is_partial:
        backward.steps = end - start
        backward.sequences = {x: take_slice(v, [slice(start, end)]) for x, v in backward.sequences.items()}
    outputs = backward.build().all

    def for_carry(x: Variable) -> Variable:
        if loop.gradient_steps is None:
            return outputs[holders[x]]
        chain = [(k, outputs[holders[y]]) for k, y in enumerate(_shifted_into(loop, x)) if y in holders]
        return functools.reduce(scalar.ADD, [scalar.SELECT(scalar.EQ(start, k), g, 0) for k, g in chain])

    def for_constant(x: Variable) -> Variable:
        if x.ndim == 0:
            return reduce("sum", outputs[holders[x]], [0])
        total = outputs[holders[x]]
        return cast(total, "float16") if (x.dtype, total.dtype) == ("float16", "float32") else total

    def in_rows_of(whole: Variable, rows: Variable) -> Variable:
        lengths = [as_size(1) if one else n for one, n in zip(rows.broadcastable, dims(whole), strict=True)]
        # No steps may leave it shapeless.
        rows = Reshape(rows.broadcastable)(rows, backward.steps, *lengths[1:])
        if not is_partial:
            return rows
        zeros = rebroadcast(broadcast(cast(0, rows.dtype), lengths), rows.broadcastable)
        return write_slice(zeros, [slice(start, end)], rows, accumulate=rows.dtype != "bool")

    def mask_of(x: Variable) -> Variable | None:
        return outputs[in_use[x]] if x in in_use else known_in_use.get(x)

    def for_input(x: Variable) -> Flow:
        # Where the gradient is cut short, a start gets that of whichever carry then holds it.
        is_cut = loop.gradient_steps is not None and x not in loop.sequences and x not in loop.constants
        found = [mask_of(y) for y in (_shifted_into(loop, x) if is_cut else [x]) if y in holders]
        masks = [used for used in found if used is not None]
        used = functools.reduce(scalar.OR, masks) if len(masks) == len(found) else None
        if x in loop.sequences:
            g = in_rows_of(loop.sequences[x], outputs[holders[x]])
            used = None if used is None else in_rows_of(loop.sequences[x], used)
        else:
            g = for_constant(x) if x in loop.constants else for_carry(x)
        # As in Theano, where sequences and initial values reach a loop as slices, which narrow a gradient.
        if x not in loop.constants and (x.dtype, g.dtype) == ("float32", "float64") and not is_encoded(g):
            g = cast(g, x.dtype)
        return Flow(g, None if used is None else Mask(used, SEVERAL, True))

    assert isinstance(node.op, Scan)
    return [for_input(x) if x in holders else None for x in node.op.inputs]
