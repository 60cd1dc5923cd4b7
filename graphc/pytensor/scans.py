"""The row for PyTensor's `Scan`, whose states lie in buffers that a step reads and writes at fixed offsets.

Here the rows of a buffer that the next step can still reach are carries. So a step moves a window along it:
one row comes in as an element of a sequence, and one goes out to a stack.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .. import tensor as T
from ..core import Apply, Constant, Variable
from ..core.control.loops import Carry, Loop, Outputs, element_of
from ..core.ops.scalar import MAXIMUM
from ..core.ops.slicing import SetSlice
from ..core.ops.views import Dim, Rebroadcast, dims, rebroadcast
from ..core.walk import under
from ..tensor.arguments import as_size, is_literal
from .translation import NoRow, Use
from .values import is_object


def _first_rows(buffer: Variable, count: int) -> list[Variable]:
    """Read a state's first values, if possible from where PyTensor has put them into an empty buffer."""
    match under(buffer, Rebroadcast).owner:
        case Apply(SetSlice(((False, True, False), *rest), False), [_, rows, stop]):
            is_whole = (
                rest == [(False, False, False)] * len(rest)
                and rows.broadcastable[1:] == buffer.broadcastable[1:]
            )
            if is_whole and is_literal(stop, count) and (count == 1 or not rows.broadcastable[0]):
                return [rows[k] for k in range(count)]
    return [buffer[k] for k in range(count)]


def _joined(*parts: Variable) -> Variable:
    return T.concatenate([rebroadcast(x, [False] * x.ndim) for x in parts])


def _last_rows(history: Variable, length: Variable, unmade: Any) -> Variable:
    """Give what a circular buffer of this length holds in the end. A loop that stops early shortens it."""
    spare = length - Dim(0)(history)
    blank = T.zeros([MAXIMUM(spare - unmade, 0), *dims(history)[1:]], history.dtype)
    return _joined(history[MAXIMUM(-spare, 0) :], blank)


class _Window:
    """The rows of one buffer that a step sees. All but the last are carries."""

    def __init__(self, buffer: Variable, depth: int) -> None:
        self.buffer, self.first = buffer, _first_rows(buffer, depth)
        self.rows = [element_of(buffer) for _ in range(depth + 1)]

    def slide(self, loop: Loop, written: dict[int, Variable]) -> list[Variable]:
        """Add the carries, and give the rows as they are after the step."""
        after = [rebroadcast(written.get(k, row), row.broadcastable) for k, row in enumerate(self.rows)]
        for row, first, following in zip(self.rows, self.first, after[1:], strict=False):
            loop.carries.append(Carry(row, rebroadcast(first, row.broadcastable), following))
        return after

    def finals(self, outputs: Outputs) -> list[Variable]:
        return [outputs.finals[row][None] for row in self.rows[:-1]]


def _invariant(loop: Loop, value: Variable) -> Variable:
    if isinstance(value, Constant):
        return value
    loop.constants[inner := value.type(value.name)] = value
    return inner


def scan(use: Use, *inputs: Variable) -> list[Variable]:
    op, info, outer = use.op, use.op.info, list(inputs)
    traced = len(use.node.outputs) - info.n_untraced_sit_sot
    if any(map(is_object, [*op.outer_seqs(use.node.inputs), *use.node.outputs[:traced]])):
        raise NoRow
    loop = Loop(steps := as_size(inputs[0]))
    loop.sequences = {element_of(x): x[:steps] for x in op.outer_seqs(outer)}
    reads, writes = info.normalized_mit_mot_in_slices, info.normalized_mit_mot_out_slices
    amended = [
        _Window(x, max(*a, *b, 0)) for x, a, b in zip(op.outer_mitmot(outer), reads, writes, strict=True)
    ]
    taps: Sequence[Sequence[int]] = info.mit_sot_in_slices + info.sit_sot_in_slices
    buffers = [*op.outer_mitsot(outer), *op.outer_sitsot(outer)]
    recurrent = [_Window(x, -min(back)) for x, back in zip(buffers, taps, strict=True)]
    untraced = {x.type(): x for x in op.outer_untraced_sit_sot(outer)}

    results = use.translator.graph(
        op.fgraph,
        [
            *loop.sequences,
            *(window.rows[k] for window, places in zip(amended, reads, strict=True) for k in places),
            *(window.rows[k - 1] for window, back in zip(recurrent, taps, strict=True) for k in back),
            *untraced,
            *(_invariant(loop, x) for x in op.outer_non_seqs(outer)),
        ],
    )
    pending = iter(results)
    for window, places in zip(amended, writes, strict=True):
        depth = len(window.first)
        loop.sequences[window.rows[-1]] = window.buffer[depth : depth + steps]
        loop.stacked.append(window.slide(loop, {k: next(pending) for k in places})[0])
    for window in recurrent:
        loop.stacked.append(window.slide(loop, {len(window.first): next(pending)})[-1])
    loop.stacked += [next(pending) for _ in range(info.n_nit_sot)]
    loop.carries += [
        Carry(x, first, rebroadcast(next(pending), x.broadcastable)) for x, first in untraced.items()
    ]
    loop.stop = T.cast(next(pending), "bool") if info.as_while else None

    outputs = loop.build()
    made, found = outputs.steps_made, []
    stacks = iter(outputs.stacks[x][:made] if info.as_while else outputs.stacks[x] for x in loop.stacked)
    for window in amended:
        found.append(
            _joined(next(stacks), *window.finals(outputs), window.buffer[len(window.first) + made :])
        )
    for window in recurrent:
        history = _joined(*(row[None] for row in window.first), next(stacks))
        found.append(_last_rows(history, Dim(0)(window.buffer), steps - made))
    found += [_last_rows(next(stacks), as_size(length), steps - made) for length in op.outer_nitsot(outer)]
    return found + [outputs.finals[x] for x in untraced]
