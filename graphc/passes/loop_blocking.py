"""Loop blocking (strip mining): runs a loop a block of steps at a time, to bound what is hoisted out of it.

    for t < n: f(dot(x[t], W))    ->    for each block: z = dot(x[block], W);  for t in block: f(z[t])

The last block, of 1 to `length` steps, is a loop of its own, so that every other has one shape.
"""

from __future__ import annotations

from dataclasses import replace

from ..core import Variable
from ..core.control.loops import Carry, Loop, element_of
from ..core.ops.joining import Concatenate
from ..core.ops.slicing import take_slice
from ..core.ops.views import Reshape, as_size, dims, rebroadcast


def _from(loop: Loop, initial: list[Variable]) -> Loop:
    return replace(loop, carries=[c._replace(initial=x) for c, x in zip(loop.carries, initial, strict=False)])


def _whole_blocks(loop: Loop, count: Variable, length: int) -> list[Variable]:
    """Give the outputs of the first `count` blocks."""
    outer = Loop(count, reverse=loop.reverse, batches=False)
    inner = replace(_from(loop, [c.inner.type() for c in loop.carries]), steps=as_size(length))
    inner.sequences, inner.constants = {}, {x: x.type(x.name) for x in loop.constants}
    outer.constants = {inner.constants[x]: value for x, value in loop.constants.items()}
    for x, rows in loop.sequences.items():
        head = take_slice(rows, [slice(count * length)])
        blocks = Reshape((False, False, *x.broadcastable))(head, count, as_size(length), *dims(rows)[1:])
        inner.sequences[x] = element_of(blocks, x.name)
        outer.sequences[inner.sequences[x]] = blocks
    results, carried = inner.build().all, len(loop.carries)
    pairs = zip(inner.carries, loop.carries, results, strict=False)
    outer.carries = [Carry(own.initial, given.initial, final) for own, given, final in pairs]
    outer.stacked = results[carried:]
    results = outer.build().all
    stacks = [Reshape(x.broadcastable[1:])(x, count * length, *dims(x)[2:]) for x in results[carried:]]
    return results[:carried] + stacks


def in_blocks(loop: Loop, length: int) -> list[Variable]:
    """Give the outputs of a loop of more than `length` steps, which cannot stop early."""
    if length == 1:
        return replace(loop, batches=False).build().all
    count, carried = (loop.steps - 1) // length, len(loop.carries)
    tail = {x: take_slice(rows, [slice(count * length, None)]) for x, rows in loop.sequences.items()}
    last = replace(loop, steps=loop.steps - count * length, sequences=tail)
    if loop.reverse:
        end = last.build().all
        finals = start = _whole_blocks(_from(loop, end), count, length)
    else:
        start = _whole_blocks(loop, count, length)
        finals = end = _from(last, start).build().all
    pairs = zip(start[carried:], end[carried:], strict=True)
    return finals[:carried] + [rebroadcast(Concatenate(0)(a, b), b.broadcastable) for a, b in pairs]
