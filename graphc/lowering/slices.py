"""Lowering rules for slices and concatenation, which read and write rectangular blocks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ..codegen.ir.expressions import Index, Position, const
from ..codegen.ir.kernel import Kernel
from ..codegen.ir.tasks import Task
from ..core.ops.joining import Concatenate
from ..core.ops.reduction import ArgSort
from ..core.ops.slicing import SetSlice, Slice, Span, spans
from ..core.ops.views import Rebroadcast
from ..core.variable import Apply
from ..runtime.extents import Extent, less, product, smaller
from .formulas import Formula
from .ordering import partial_argsort
from .walker import Lowering

_MAX_BLOCKS = 64  # Each new block is compared with all the others.
_MAX_VIEWS = 6  # Between a sort and a slice of it.


def _block(low: Lowering, node: Apply) -> list[Span]:
    assert isinstance(node.op, Slice | SetSlice)
    return spans(node, node.op.layout, low.shape(node.inputs[0]), low.known.sizes(node), low.guards)


def _view(formula: Formula, block: Sequence[Span], shape: tuple[Extent, ...]) -> Formula:
    kept = iter(range(len(shape)))
    axes = [
        Index(s.start) + (Index() if s.length is None else Index.along(next(kept)) * s.step) for s in block
    ]
    return formula.viewed(shape, axes)


def _end_of_sort(low: Lowering, node: Apply) -> Formula | None:
    """Give a slice of an `argsort`, perhaps by way of other slices, if it spares sorting the rest."""
    chain = [node]
    while (source := chain[0].inputs[0].owner) and isinstance(source.op, Slice | Rebroadcast):
        chain.insert(0, source)
        if len(chain) > _MAX_VIEWS:
            return None
    if source is None or not isinstance(source.op, ArgSort):
        return None
    views = [(_block(low, link), low.shape(link.output)) for link in chain if isinstance(link.op, Slice)]
    shape = low.shape(source.output)
    ranks = Formula(shape, Position("int64", Index.along(source.op.axis)))
    for block, part in views:
        ranks = _view(ranks, block, part)
    assert isinstance(ranks.expr, Position)
    index = ranks.expr.index
    if any(low.guards.same(extent, 0) for extent in ranks.shape):
        return None
    first = last = index.offset
    for axis, stride in index.strides:
        reach = stride * (ranks.shape[axis] - 1)
        first, last = (first, last + reach) if low.guards.holds(less(0, stride)) else (first + reach, last)
    if order := partial_argsort(low, source, first, last + 1):
        for block, part in views:
            order = _view(order, block, part)
    return order


def take_slice(low: Lowering, node: Apply) -> Formula:
    return _end_of_sort(low, node) or _view(low[node.inputs[0]], _block(low, node), low.shape(node.output))


def concatenate(low: Lowering, node: Apply) -> Formula:
    assert isinstance(node.op, Concatenate)
    parts = [low[x] for x in node.inputs]
    result = low.allocate(node.output.dtype, low.shape(node.output), low.layout_of(parts[0]))
    start: Extent = 0
    for part in parts:
        axes = [
            Index.along(axis) + Index(start if axis == node.op.axis else 0) for axis in range(len(part.shape))
        ]
        low.write(result.viewed(part.shape, axes), part)
        start += part.shape[node.op.axis]
    if len(parts) > _MAX_BLOCKS:
        # A store that changes nothing. Readers then follow one kernel, and not every part.
        first = result.viewed(
            tuple(smaller(extent, 1) for extent in result.shape), [Index()] * len(result.shape)
        )
        low.write(first, first, "set")
    return result


def writable(low: Lowering, node: Apply, layout: Sequence[int] | None = None) -> Formula:
    """Give a buffer that holds the node's first input, and that nothing else will read."""
    x = node.inputs[0]
    if x in low.amendable and low.readers[x] == 1 and node.inputs.count(x) == 1:
        return low[x]
    return low.copy(low[x], layout)


def apart_from(low: Lowering, node: Apply, formula: Formula) -> Formula:
    """Store the formula if it reads what the node amends, which can then be amended in place."""
    amended = {load.buffer for load in low[node.inputs[0]].loads}
    return low.copy(formula) if any(load.buffer in amended for load in formula.loads) else formula


@dataclass
class Canvas:
    """A buffer filled with zeros, in which blocks have been written that do not overlap."""

    zeroing: Kernel
    blocks: list[Sequence[Span]] = field(default_factory=list)
    writes: list[Kernel] = field(default_factory=list)


def _length(span: Span) -> Extent:
    return 1 if span.length is None else span.length


def _disjoint(a: Sequence[Span], b: Sequence[Span]) -> bool:
    def ends_before(first: Span, second: Span) -> bool:
        return first.step == second.step == 1 and less(second.start, first.start + _length(first)) == 0

    return any(ends_before(p, q) or ends_before(q, p) for p, q in zip(a, b, strict=True))


def set_slice(low: Lowering, node: Apply) -> Formula:
    """Write into a slice. Blocks that tile zeros, as the gradients of slices do, become a concatenation."""
    assert isinstance(node.op, SetSlice)
    x, y = node.inputs[:2]
    block = _block(low, node)
    lengths = [span.length for span in block if span.length is not None]
    shape = tuple(
        e if not one else n for e, one, n in zip(low.shape(y), y.broadcastable, lengths, strict=True)
    )
    value = apart_from(low, node, low.spread(y, shape))
    result = writable(low, node, low.layout_of(value) if y.ndim == x.ndim and not low[x].loads else None)
    canvas = low.amendable.get(x) if result.expr is low[x].expr else None
    if low[x].expr is const(0, x.dtype) and 0 not in result.shape:
        assert isinstance(low.tasks[-1], Kernel)
        canvas = Canvas(low.tasks[-1])
    if canvas and (len(canvas.blocks) >= _MAX_BLOCKS or not all(_disjoint(block, b) for b in canvas.blocks)):
        canvas = None
    write = low.write(
        _view(result, block, shape), value, "add" if node.op.accumulate and not canvas else "set"
    )
    if canvas and 0 not in shape:
        canvas.blocks.append(block)
        canvas.writes.append(write)
        if sum(product(map(_length, b)) for b in canvas.blocks) == product(result.shape):
            filling: dict[Task, Task] = {
                kernel: replace(kernel, stores=(replace(kernel.stores[0], mode="fill"),))
                for kernel in canvas.writes
            }
            start = next(k for k in reversed(range(len(low.tasks))) if low.tasks[k] is canvas.zeroing)
            low.tasks[start:] = [filling.get(task, task) for task in low.tasks[start + 1 :]]
            canvas = None
    low.amendable[node.output] = canvas
    return result
