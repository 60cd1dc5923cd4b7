"""A nest as one routine, whose tasks are its tiles. It calls each member's own routine on the whole tile.

Those are compiled apart and passed by address, so that nests share them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from ...runtime.extents import Atom, Extent, Symbol, at_start, atoms_in, larger, product, terms_of
from ...runtime.plan import PoolSchedule, Source
from ...runtime.target import CpuTarget
from ..emit.routine import Routine
from ..ir.arena import lifetimes, plan_arena
from ..ir.expressions import Buffer
from ..ir.kernel import Kernel
from ..ir.tasks import Bind, Block, Nest, Task
from .body import KernelBody

_FLOOR_DIVISION = """\
static inline int64_t floor_quotient(int64_t a, int64_t b) {
    return b ? a / b - (a % b != 0 && (a < 0) != (b < 0)) : 0;
}
static inline int64_t floor_remainder(int64_t a, int64_t b) {
    return b ? a - floor_quotient(a, b) * b : 0;
}"""
_OPERATIONS = {
    "floordiv": "floor_quotient({}, {})",
    "mod": "floor_remainder({}, {})",
    "min": "lesser({}, {})",
    "max": "(-lesser(-{}, -{}))",
    "less": "({} < {})",
    "equal": "({} == {})",
}


class NestWriter:
    def __init__(self, nest: Nest, target: CpuTarget, emit: Callable[[Kernel], Routine]) -> None:
        self.nest, self.emit, self.body = nest, emit, KernelBody(target, 1, None)
        self.body.helpers.add(_FLOOR_DIVISION)
        self.body.helpers.add("typedef void Member(void **, const int64_t *, int64_t, int64_t, char *);")
        self.offsets, self.private_bytes = plan_arena(lifetimes(nest.body, {*nest.reads, *nest.writes}))
        self.members: dict[Source, int] = {}
        self.counters: dict[Atom, str] = {}
        self.scratch_bytes: list[Extent] = [0]

    def _declared(self, counter: Symbol) -> str:
        [atom] = atoms_in([counter])
        return self.counters.setdefault(atom, f"c{len(self.counters)}")

    def _text(self, extent: Extent) -> str:
        """Write an extent in C. What follows from no counter of the nest is passed in."""
        if self.counters.keys().isdisjoint(atoms_in([extent])):
            return self.body.extent(extent)
        terms = (
            [self.body.extent(factor), *map(self._atom, atoms)] for atoms, factor in terms_of(extent).items()
        )
        return f"({' + '.join(' * '.join(term) for term in terms)})"

    def _atom(self, atom: Atom) -> str:
        whole = Symbol({(atom,): 1})
        if atom in self.counters or self.counters.keys().isdisjoint(atoms_in([whole])):
            return self.counters.get(atom) or self.body.extent(whole)
        return _OPERATIONS[atom.op].format(*(f"(int64_t){self._text(operand)}" for operand in atom.args))

    def _pointer(self, buffer: Buffer) -> str:
        if buffer in self.offsets:
            return f"(scratch + {self._text(self.offsets[buffer])})"
        return self.body.arguments.buffer(buffer)

    def _call(self, kernel: Kernel) -> Extent:
        routine, body = self.emit(kernel), self.body
        source, schedule = routine.source, routine.schedule
        assert isinstance(schedule, PoolSchedule)
        name = f"member{self.members.setdefault(source, len(self.members))}"
        buffers = ", ".join(map(self._pointer, routine.buffers))
        scalars = ", ".join(map(self._text, routine.scalars))
        arguments = (
            f"(void *[]){{{buffers}}}, (const int64_t[]){{{scalars or 0}}}, 0, {self._text(schedule.tasks)}"
        )
        # With no tasks, what a kernel reads before its loops need not be there.
        guard = "" if isinstance(schedule.tasks, int) else f"if ({self._text(schedule.tasks)} > 0) "
        body.line(f"{guard}{name}({arguments}, scratch + {self._text(self.private_bytes)});")
        self.scratch_bytes.append(at_start(schedule.scratch_bytes))
        return at_start(schedule.work)

    def _write(self, tasks: Sequence[Task]) -> Extent:
        """Write the tasks in order, and give their work."""
        work: Extent = 0
        for task in tasks:
            if isinstance(task, Kernel):
                work += self._call(task)
            elif isinstance(task, Bind):
                self.body.line(
                    f"const int64_t {self._declared(task.symbol)} = *(int64_t *){self._pointer(task.source)};"
                )
            else:
                assert isinstance(task, Block) and task.counter is not None
                with self.body.loop(self._declared(task.counter), self._text(task.count)):
                    work += task.count * self._write(task.body)
        return work

    def routine(self) -> Routine:
        grid = self.nest.grid
        with self.body.tasks():
            self.body.unravel("task", {self._declared(counter): count for counter, count in grid.items()})
            work = self._write(self.nest.body)
        tasks = product(grid.values())
        return self.finished(tasks, tasks * work)

    def finished(self, tasks: Extent, work: Extent) -> Routine:
        scratch = self.private_bytes + functools.reduce(larger, set(self.scratch_bytes))
        first, lines = len(self.body.arguments.scalars), self.body.take_lines()
        for number in self.members.values():
            self.body.line(f"Member *const member{number} = (Member *)scalars[{first + number}];")
        for line in lines:
            self.body.line(line)
        return self.body.routine(PoolSchedule(tasks, work, scratch, tuple(self.members)))
