"""Lowering rules for loops and branches. A body is lowered and fused alone, and becomes a `Block`."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from weakref import WeakKeyDictionary

from ..codegen.fuse import fused
from ..codegen.fuse.fusion import with_siblings_joined
from ..codegen.ir.expressions import Buffer, Index, Position, const
from ..codegen.ir.kernel import Check
from ..codegen.ir.tasks import Block, Task, relocate
from ..core.control.bodies import SIZE_ERRORS
from ..core.control.branches import Cond
from ..core.control.loops import Scan
from ..core.shapes import Inferred
from ..core.variable import Apply, Variable
from ..passes.pipeline import Optimised
from ..runtime.extents import Extent, Shape, new_counter, product
from .formulas import Formula
from .walker import Lowering

_optimised_branches: WeakKeyDictionary[Apply, dict[tuple[Variable, ...], Optimised]] = WeakKeyDictionary()


class _BlockLowering(Lowering):
    """Its inputs and results have buffers of their own while it is fused, and then move to their `homes`."""

    def __init__(self, outer: Lowering, known: Inferred) -> None:
        super().__init__(outer.rules, outer.facts, outer.target, known)
        self.site = outer.site
        self.homes: dict[Buffer, tuple[Buffer, Extent]] = {}

    def receive(self, shape: Shape, home: Buffer, offset: Extent) -> Formula:
        buffer = Buffer(home.dtype, product(shape), self.site)
        self.homes[buffer] = home, offset
        return Formula.stored(buffer, shape)

    def deliver(self, formula: Formula, home: Buffer, offset: Extent = 0) -> None:
        """A result that already fills a buffer of the body's own is computed in its home, and not copied."""
        buffer = formula.loads[0].buffer if formula.is_whole_buffer else None
        if buffer is None or buffer in self.homes or not any(buffer in task.writes for task in self.tasks):
            buffer = self.copy(formula).loads[0].buffer
        self.homes[buffer] = home, offset

    def finish(self) -> tuple[Task, ...]:
        tasks = fused(self.tasks, self.homes, self.target, self.facts.value, self.facts.holds)
        return tuple(relocate(task, self.homes) for task in with_siblings_joined(tasks))


def _computed(low: Lowering, x: Variable) -> Formula:
    """With any arithmetic done before the block."""
    formula = low[x]
    return low.stored(formula) if formula.calls else formula


def _row(rows: Formula, row: Extent) -> Formula:
    shape = rows.shape[1:]
    return rows.viewed(shape, [Index(row), *map(Index.along, range(len(shape)))])


def _rows_from(rows: Formula, first: Extent, count: Extent) -> Formula:
    axes = [Index.along(axis) + Index(0 if axis else first) for axis in range(len(rows.shape))]
    return rows.viewed((count, *rows.shape[1:]), axes)


def _buffer_of(whole: Formula) -> Buffer:
    return whole.loads[0].buffer


def _zeros(low: Lowering, x: Variable) -> Formula:
    """For an output that is empty, or that nothing reads."""
    return Formula(low.shape(x), const(0, x.dtype))


class _LoopLowering:
    """A carry lives in two slots that take turns, or in the rows of its history if that is read."""

    def __init__(self, low: Lowering, node: Apply, op: Scan, steps: Extent) -> None:
        self.low, self.op, self.steps = low, op, steps
        self.counter = new_counter()
        self.row = steps - 1 - self.counter if op.reverse else self.counter
        shapes = [low.shape(x) for x in node.inputs]
        self.body = _BlockLowering(low, op.infer_step(shapes, low.known.sizes(node), low.facts))
        self.inputs: dict[Variable, Formula] = {}
        self.finals: dict[Variable, Formula] = {}
        self.stacks: dict[Variable, Formula] = {}
        self.deliveries: list[tuple[Variable, Buffer, Extent]] = []

    def carry(self, x: Variable, following: Variable, initial: Formula, keeps_history: bool) -> None:
        steps, shape = self.steps, initial.shape
        slots = self.low.allocate(x.dtype, (steps + 1 if keeps_history else 2, *shape))
        first: Extent
        if keeps_history:
            behind, ahead = (1, 0) if self.op.reverse else (0, 1)
            first, last, old, new = steps * behind, steps * ahead, self.row + behind, self.row + ahead
            self.stacks[x] = _rows_from(slots, behind, steps)
            self.stacks[following] = _rows_from(slots, ahead, steps)
        else:
            first, last, old, new = 0, steps % 2, self.counter % 2, 1 - self.counter % 2
        self.low.write(_row(slots, first), initial)
        self.inputs[x] = self.body.receive(shape, _buffer_of(slots), old * product(shape))
        self.deliveries.append((following, _buffer_of(slots), new * product(shape)))
        self.finals[x] = _row(slots, last)

    def final_of_early_stop(self, x: Variable, following: Variable, initial: Formula) -> None:
        """Which slot was written last depends on data, so every step writes this buffer too."""
        self.finals[x] = self.low.copy(initial)
        self.deliveries.append((following, _buffer_of(self.finals[x]), 0))

    def stack(self, x: Variable) -> None:
        shape = self.body.shape(x)
        self.stacks[x] = self.low.allocate(x.dtype, (self.steps, *shape))
        self.deliveries.append((x, _buffer_of(self.stacks[x]), self.row * product(shape)))

    def finish(self) -> list[Formula]:
        """Adds the block. Gives the number of steps made, if the loop can stop early."""
        low, body, flag, extra = self.low, self.body, None, []
        if self.op.stop is not None:
            flag = Buffer("bool", 1, low.site)
            self.deliveries.append((self.op.stop, flag, 0))
            extra = [low.copy(Formula((), const(0, "int64")))]
            body.deliver(Formula((), Position("int64", Index(self.counter + 1))), _buffer_of(extra[0]))
        results = body.run(self.inputs, [x for x, _, _ in self.deliveries])
        for formula, (_, home, offset) in zip(results, self.deliveries, strict=True):
            body.deliver(formula, home, offset)
        low.tasks.append(Block(body.finish(), flag=flag, counter=self.counter, count=self.steps))
        return extra


def scan(low: Lowering, node: Apply) -> list[Formula]:
    """Only the outputs that are read are computed, so no history is kept that nobody reads."""
    op, steps = node.op, low.known.sizes(node)[-1]
    assert isinstance(op, Scan)
    read = {x.index for x in node.outputs if low.readers[x]}
    if low.facts.value(steps) == 0 and low.facts.same(steps, 0):
        carried = read.intersection(range(len(op.carry)))
        return [low[node.inputs[x.index]] if x.index in carried else _zeros(low, x) for x in node.outputs]

    live, outer = op.live(read), dict(zip(op.inputs, node.inputs, strict=False))
    stacked = [x for position, x in enumerate(op.stacked, len(op.carry)) if position in read]
    loop = _LoopLowering(low, node, op, steps)
    loop.inputs.update({x: _row(_computed(low, outer[x]), loop.row) for x in op.sequences if x in live})
    loop.inputs.update({x: _computed(low, outer[x]) for x in op.constants if x in live})
    for position, (x, following) in enumerate(zip(op.carry, op.following, strict=True)):
        if x in live:
            keeps_history = any(y in stacked and y not in loop.stacks for y in (x, following))
            loop.carry(x, following, low[outer[x]], keeps_history)
            if op.stop is not None and position in read:
                loop.final_of_early_stop(x, following, low[outer[x]])
    for x in stacked:
        if x not in loop.stacks:
            loop.stack(x)
    results = [*map(loop.finals.get, op.carry), *map(loop.stacks.get, op.stacked), *loop.finish()]
    return [formula or _zeros(low, x) for formula, x in zip(results, node.outputs, strict=True)]


def _branch(
    low: Lowering,
    node: Apply,
    branch: tuple[Variable, ...],
    inputs: Mapping[Variable, Formula],
    results: Mapping[int, Formula],
) -> tuple[Task, ...]:
    assert isinstance(node.op, Cond)
    cache = _optimised_branches.setdefault(node, {})
    if branch not in cache:
        cache[branch] = Optimised(branch)
    given = node.op.bind([low.shape(x) for x in node.inputs], low.known.sizes(node))
    try:
        outputs, known = cache[branch].for_sizes(*given, low.facts)
        body = _BlockLowering(low, known)
        formulas = body.run(inputs, [outputs[position] for position in results])
    except SIZE_ERRORS as raised:  # A mistake only in a call that takes this branch.
        error, zero = raised.with_traceback(None), const(0, "int64")
        body = _BlockLowering(low, low.known)
        body.check((), Check(const(False, "bool"), (zero, zero), lambda *_: copy.copy(error)))
        return body.finish()
    for formula, result in zip(formulas, results.values(), strict=True):
        body.deliver(formula, _buffer_of(result))
    return body.finish()


def cond(low: Lowering, node: Apply) -> list[Formula]:
    op = node.op
    assert isinstance(op, Cond)
    results = {x.index: low.allocate(x.dtype, low.shape(x)) for x in node.outputs if low.readers[x]}
    live = set(op.live_inputs(node, results))
    pairs = zip(op.inputs, node.inputs[1:], strict=True)
    inputs = {inner: _computed(low, outer) for inner, outer in pairs if outer in live}
    flag = _buffer_of(low.copy(low[node.inputs[0]]))
    then, otherwise = (_branch(low, node, side, inputs, results) for side in (op.then, op.otherwise))
    low.tasks.append(Block(then, otherwise, flag))
    return [results.get(x.index) or _zeros(low, x) for x in node.outputs]
