"""Lowering rules for loops and branches. A body is lowered and fused alone, and becomes a `Block`."""

from __future__ import annotations

import copy
from collections.abc import Collection, Mapping, Sequence
from typing import TypeAlias
from weakref import WeakKeyDictionary

from ..codegen.fuse import fused
from ..codegen.fuse.fusion import with_siblings_joined
from ..codegen.ir.expressions import Buffer, Index, Position, const
from ..codegen.ir.kernel import Check
from ..codegen.ir.tasks import Block, Task, relocate
from ..codegen.plan.copies import copies_in
from ..codegen.plan.ordering import order_tasks
from ..core.control.bodies import SIZE_ERRORS
from ..core.control.branches import Cond
from ..core.control.loops import Scan
from ..core.shapes import Inferred
from ..core.variable import Apply, Variable
from ..passes.pipeline import Optimised
from ..runtime.extents import Extent, new_counter, product
from .formulas import Formula
from .walker import Lowering

_Home: TypeAlias = tuple[Buffer, Extent]  # A buffer, and an offset in it.
_optimised_branches: WeakKeyDictionary[Apply, dict[tuple[Variable, ...], Optimised]] = WeakKeyDictionary()


class _BlockLowering(Lowering):
    """Its inputs and results have buffers of their own while it is fused, and then move to their `homes`."""

    def __init__(self, outer: Lowering, known: Inferred) -> None:
        super().__init__(outer.rules, outer.guards, outer.target, known)
        self.site = outer.site
        self.results: set[Buffer] = set()
        self.homes: dict[Buffer, _Home] = {}

    def own(self, formula: Formula) -> Buffer:
        """Give a result a buffer. One that already fills a buffer of the body's own is not copied."""
        buffer = _buffer_of(formula) if formula.is_whole_buffer else None
        if buffer is None or buffer in self.results or not any(buffer in task.writes for task in self.tasks):
            buffer = _buffer_of(self.copy(formula))
        self.results.add(buffer)
        return buffer

    def deliver(self, formula: Formula, home: Buffer, offset: Extent = 0) -> None:
        self.homes[self.own(formula)] = home, offset

    def settle(self, states: Mapping[Buffer, Buffer], all_in_place: bool = False) -> Collection[Buffer]:
        """Fuse the tasks. Give the new `states` (new: old) that overwrite the old ones.

        Those are the ones that start as a copy of the old, and with `all_in_place` any others that can.
        """
        tasks = fused(self.tasks, self.results, self.target, self.guards.value, self.guards.holds)
        self.tasks = with_siblings_joined(tasks)
        copies = {new: old for task in self.tasks for new, old in copies_in(task).items()}

        def origin(buffer: Buffer) -> Buffer:
            while buffer in copies:
                buffer = copies[buffer]
            return buffer

        wanted = {new: old for new, old in states.items() if all_in_place or origin(new) is old}
        if not wanted and not any(buffer in copies for task in self.tasks for buffer in task.amends):
            return ()
        self.tasks, in_place = order_tasks(
            self.tasks, wanted, self.results, self.guards.value, is_atomic=False
        )
        return in_place

    def at_home(self) -> tuple[Task, ...]:
        return tuple(relocate(task, self.homes) for task in self.tasks)

    def finish(self) -> tuple[Task, ...]:
        self.settle({})
        return self.at_home()


def _computed(low: Lowering, x: Variable) -> Formula:
    """Give a variable's formula, with any arithmetic done before the block."""
    formula = low[x]
    return low.stored(formula) if formula.calls else formula


def _row(rows: Formula, row: Extent) -> Formula:
    shape = rows.shape[1:]
    return rows.viewed(shape, [Index(row), *map(Index.along, range(len(shape)))])


def _buffer_of(whole: Formula) -> Buffer:
    return whole.loads[0].buffer


def _zeros(low: Lowering, x: Variable) -> Formula:
    """Stand in for an output that is empty, or that nothing reads."""
    return Formula(low.shape(x), const(0, x.dtype))


class _LoopLowering:
    """A carry lives in two slots that take turns, or in the rows of its history if that is read.

    One that a step only amends has a single slot, and is amended in place. So has each carry of a loop that
    can stop early, since which of two slots was written last would depend on data.
    """

    def __init__(self, low: Lowering, node: Apply, op: Scan, steps: Extent) -> None:
        self.low, self.op, self.steps = low, op, steps
        self.counter = new_counter()
        self.row = steps - 1 - self.counter if op.reverse else self.counter
        shapes = [low.shape(x) for x in node.inputs]
        self.body = _BlockLowering(low, op.infer_step(shapes, low.known.sizes(node), low.guards))
        self.finals: dict[Variable, Formula] = {}
        self.stacks: dict[Variable, Formula] = {}

    def _in_history(self, x: Variable, following: Variable, initial: Formula) -> tuple[_Home, _Home]:
        steps, size = self.steps, product(initial.shape)
        rows = self.low.allocate(x.dtype, (steps + 1, *initial.shape))
        behind, ahead = (1, 0) if self.op.reverse else (0, 1)
        self.stacks[x] = rows.along(0, behind, steps)
        self.stacks[following] = rows.along(0, ahead, steps)
        self.low.write(_row(rows, steps * behind), initial)
        self.finals[x] = _row(rows, steps * ahead)
        return (_buffer_of(rows), (self.row + behind) * size), (_buffer_of(rows), (self.row + ahead) * size)

    def _in_two_slots(self, x: Variable, initial: Formula) -> tuple[_Home, _Home]:
        slots, size = self.low.allocate(x.dtype, (2, *initial.shape)), product(initial.shape)
        self.low.write(_row(slots, 0), initial)
        self.finals[x], turn = _row(slots, self.steps % 2), self.counter % 2
        return (_buffer_of(slots), turn * size), (_buffer_of(slots), (1 - turn) * size)

    def run(
        self,
        inputs: Mapping[Variable, Formula],
        initial: Mapping[Variable, Formula],
        stacked: Sequence[Variable],
    ) -> list[Formula]:
        """Add the block. Give the number of steps made, if the loop can stop early."""
        low, body, stop = self.low, self.body, self.op.stop
        following = {x: new for x, new in zip(self.op.carry, self.op.following, strict=True) if x in initial}
        old = {x: body.allocate(x.dtype, initial[x].shape) for x in following}
        homes: dict[Variable, tuple[_Home, _Home]] = {}
        for x, new in following.items():
            if stop is None and any(y in stacked and y not in self.stacks for y in (x, new)):
                homes[x] = self._in_history(x, new, initial[x])
        stacked = [x for x in dict.fromkeys(stacked) if x not in self.stacks]
        body.run({**inputs, **old}, [*following.values(), *stacked, *([] if stop is None else [stop])])
        fresh = {x: body.own(body[new]) for x, new in following.items()}
        for x in stacked:
            self.stacks[x] = low.allocate(x.dtype, (self.steps, *body.shape(x)))
            body.deliver(body[x], _buffer_of(self.stacks[x]), self.row * product(body.shape(x)))
        flag, extra = None, []
        if stop is not None:
            flag, extra = Buffer("bool", 1, low.site), [low.copy(Formula((), const(0, "int64")))]
            body.deliver(body[stop], flag)
            body.deliver(Formula((), Position("int64", Index(self.counter + 1))), _buffer_of(extra[0]))

        states = {fresh[x]: _buffer_of(old[x]) for x in following if x not in homes}
        in_place = body.settle(states, all_in_place=stop is not None)
        for x in following:
            if x not in homes and (stop is not None or fresh[x] in in_place):
                self.finals[x] = low.copy(initial[x])
                body.homes[_buffer_of(old[x])] = _buffer_of(self.finals[x]), 0
                if fresh[x] not in in_place:
                    body.write(old[x], Formula.stored(fresh[x], old[x].shape))
            else:
                before, after = homes.get(x) or self._in_two_slots(x, initial[x])
                body.homes.update({_buffer_of(old[x]): before, fresh[x]: after})
        low.tasks.append(Block(body.at_home(), flag=flag, counter=self.counter, count=self.steps))
        return extra


def scan(low: Lowering, node: Apply) -> list[Formula]:
    """Lower a loop. Only the outputs that are read are computed, so no unread history is kept."""
    op, steps = node.op, low.known.sizes(node)[-1]
    assert isinstance(op, Scan)
    read = {x.index for x in node.outputs if low.readers[x]}
    if low.guards.value(steps) == 0 and low.guards.same(steps, 0):
        carried = read.intersection(range(len(op.carry)))
        return [low[node.inputs[x.index]] if x.index in carried else _zeros(low, x) for x in node.outputs]

    live, outer = op.live(read), dict(zip(op.inputs, node.inputs, strict=False))
    stacked = [x for position, x in enumerate(op.stacked, len(op.carry)) if position in read]
    loop = _LoopLowering(low, node, op, steps)
    inputs = {x: _row(_computed(low, outer[x]), loop.row) for x in op.sequences if x in live}
    inputs |= {x: _computed(low, outer[x]) for x in op.constants if x in live}
    made = loop.run(inputs, {x: low[outer[x]] for x in op.carry if x in live}, stacked)
    results = [*map(loop.finals.get, op.carry), *map(loop.stacks.get, op.stacked), *made]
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
        outputs, known = cache[branch].for_sizes(*given, low.guards)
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
    then = _branch(low, node, op.then, inputs, results)
    otherwise = _branch(
        low, node, op.otherwise, inputs, {k: x for k, x in results.items() if k not in op.absent}
    )
    low.tasks.append(Block(then, otherwise, flag))
    return [results.get(x.index) or _zeros(low, x) for x in node.outputs]
