"""A loop whose passes are too small for threads, as one C function that makes a run of them.

The driver spends more on a launch than a scalar recurrence spends on a step. Here kernels of one point are
written in place, with their states in registers, and the others are called by address, as in a nest.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...runtime.extents import (
    Extent,
    Symbol,
    at_start,
    atoms_in,
    ceil_div,
    new_counter,
    smaller,
    terms_of,
)
from ...runtime.plan import PoolSchedule
from ...runtime.target import CpuTarget
from ..emit.routine import STATUS, Routine
from ..ir.expressions import Call, Const, Expr, Index, Load, Position
from ..ir.kernel import Kernel
from ..ir.tasks import Block, Nest, Task, kernels_in
from .nests import NestWriter

_PARALLEL_CYCLES = 12000  # As in `pool.c`: a launch of less work stays on one thread anyway.
_RUN_CYCLES = 4_000_000  # Between runs, the driver looks for Ctrl-C.
_CALL_CYCLES = 10


@dataclass(frozen=True)
class Runs:
    """Calling the routine for each value of `counter` below `count` makes all the passes of a loop."""

    counter: Symbol
    count: Extent
    routine: Routine


def _work(tasks: Sequence[Task], emit: Callable[[Kernel], Routine]) -> int | None:
    """Give the cycles of one pass, if they are known now and no kernel would gain from threads."""
    total = 0
    for task in tasks:
        work: Extent | None = None
        if isinstance(task, Kernel) and isinstance(schedule := emit(task).schedule, PoolSchedule):
            work = at_start(schedule.work)
            if not isinstance(work, int) or (work >= _PARALLEL_CYCLES and schedule.tasks != 1):
                return None
        elif isinstance(task, Block) and (inside := _work(task.body + task.otherwise, emit)) is not None:
            work = at_start(task.count) * inside
        if not isinstance(work, int):
            return None
        total += work + _CALL_CYCLES
    return total


def _on_next_pass(offset: Extent, counter: Symbol) -> Extent | None:
    """Give an offset as it is one pass later, if it follows the counter or its parity in a straight line."""
    [own], later = atoms_in([counter]), offset
    for atoms, factor in terms_of(offset).items():
        term = Symbol({atoms: 1}) if atoms else 1
        if term == counter:
            later += factor
        elif term == counter % 2:
            later += factor * (1 - 2 * term)
        elif own in atoms_in([term]):
            return None
    return later


def _is_scalar(task: Task) -> bool:
    return isinstance(task, Kernel) and not task.shape and not task.check


def _states(loop: Block) -> dict[Load, Load]:
    """Find the loads that read what a store wrote on the pass before, and give each with that target."""
    assert loop.counter is not None
    writers = Counter(store.buffer for kernel in kernels_in(loop.body) for store in kernel.stores)
    kernels = [task for task in loop.body if isinstance(task, Kernel) and _is_scalar(task)]
    found: dict[Load, Load] = {}
    for place, kernel in enumerate(kernels):
        for target in (store.target for store in kernel.stores if store.mode != "add"):
            loads = [{x for x in k.loads if x.buffer is target.buffer} for k in kernels]
            if writers[target.buffer] > 1 or target.operands:
                continue
            for load in set().union(*loads[: place + 1]).difference(*loads[place + 1 :]):
                if (
                    not load.operands
                    and _on_next_pass(load.index.offset, loop.counter) == target.index.offset
                ):
                    found[load] = target
    return {load: found[load] for kernel in kernels for load in kernel.loads if load in found}


class _LoopWriter(NestWriter):
    def __init__(self, loop: Block, target: CpuTarget, emit: Callable[[Kernel], Routine]) -> None:
        super().__init__(Nest({}, (), ()), target, emit)
        self.loop, self.states = loop, _states(loop)

    def _element(self, access: Load, texts: dict[Expr, str]) -> str:
        return f"{self._pointer(access.buffer)}[{self._place(access.index, texts)}]"

    def _place(self, index: Index, texts: dict[Expr, str]) -> str:
        lookups = (f"{texts[value]} * {self._text(stride)}" for value, stride in index.lookups)
        return " + ".join([self._text(index.offset), *lookups])

    def _in_place(self, kernel: Kernel, registers: dict[Load, str]) -> None:
        body, texts = self.body, dict[Expr, str]()
        for expr in kernel.expressions:
            if isinstance(expr, Const):
                text = body.scalars.literal(expr)
            elif isinstance(expr, Call):
                text = body.scalars.call(expr, [texts[operand] for operand in expr.args])
            elif isinstance(expr, Load):
                text = registers.get(expr) or self._element(expr, texts)
            else:
                assert isinstance(expr, Position)
                text = self._place(expr.index, texts)
            texts[expr] = body.declare(body.scalars.type(expr.dtype), text)
        for store in kernel.stores:
            element, value = self._element(store.target, texts), texts[store.value]
            if store.mode == "add":
                value = body.apply("add", store.target, element, value, is_vector=False)
            held = [name for load, name in registers.items() if self.states[load] is store.target]
            body.line(f"{' = '.join([*held, element])} = {value};")

    def _tasks(self, tasks: Sequence[Task], registers: dict[Load, str]) -> None:
        for task in tasks:
            if isinstance(task, Block):
                self._block(task)
            elif isinstance(task, Kernel) and _is_scalar(task):
                self._in_place(task, registers)
            else:
                assert isinstance(task, Kernel)
                self._call(task)
                if task.check:
                    self.body.line(f"if ({self._pointer(STATUS)}[0]) return;")

    def _block(self, block: Block) -> None:
        if block.counter is not None:
            with self.body.loop(self._declared(block.counter), self._text(block.count)):
                self._pass(block, {})
            return
        assert block.flag
        for header, side in ((f"if (*{self._pointer(block.flag)})", block.body), ("else", block.otherwise)):
            with self.body.block(header):
                self._tasks(side, {})

    def _pass(self, loop: Block, registers: dict[Load, str]) -> None:
        self._tasks(loop.body, registers)
        if loop.flag:
            self.body.line(f"if (*{self._pointer(loop.flag)}) break;")

    def run(self, first: Extent, length: Extent, work: Extent) -> Routine:
        assert self.loop.counter is not None
        body, counter = self.body, self._declared(self.loop.counter)
        body.line(f"int64_t {counter} = {body.extent(first)};")
        registers: dict[Load, str] = {
            x: body.declare(body.scalars.type(x.dtype), self._element(x, {})) for x in self.states
        }
        with body.block(f"for (; {counter} < {body.extent(first + length)}; {counter}++)"):
            self._pass(self.loop, registers)
        return self.finished(1, work)


def emit_runs(loop: Block, target: CpuTarget, emit: Callable[[Kernel], Routine]) -> Runs | None:
    """Give the loop as runs of passes, if they are small. `emit` gives the routine of each of its kernels."""
    work = _work(loop.body, emit)
    if not work or work > _RUN_CYCLES:
        return None
    counter, passes = new_counter(), _RUN_CYCLES // work
    first = counter * passes
    length = smaller(loop.count - first, passes)
    routine = _LoopWriter(loop, target, emit).run(first, length, length * work)
    return Runs(counter, ceil_div(loop.count, passes), routine)
