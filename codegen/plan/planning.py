"""From fused kernels to a plan for one target: order them, schedule each, and place their buffers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import NamedTuple, Protocol

from ...runtime.extents import Extent, Shape, Sizes, at_start, atoms_in, input_dim
from ...runtime.plan import (
    Address,
    AllReduce,
    Branch,
    Complaint,
    Formats,
    Judge,
    Launch,
    Loop,
    Operation,
    Output,
    Plan,
    Site,
    Step,
)
from ...runtime.target import CpuTarget, GpuTarget, Target
from ..cpu.scheduler import CpuScheduler
from ..cpu.small_loops import emit_runs
from ..emit.routine import PARAMETERS, STATUS, Routine
from ..gpu.dialect import DIALECTS
from ..gpu.scheduler import GpuScheduler
from ..gpu.substitutes import substitute_for
from ..ir.arena import Life, lifetimes, peak_live_bytes, plan_arena
from ..ir.expressions import Buffer, Load
from ..ir.kernel import Kernel
from ..ir.tasks import Block, Collective, Extern, Nest, Piece, Task
from .budget import within_budget
from .ordering import order_tasks


class Result(NamedTuple):
    """A dense buffer that the call returns, or that becomes the value of the input that it `replaces`."""

    buffer: Buffer
    shape: Shape
    replaces: int | None = None
    same_shape: bool = False  # As that input, which it may therefore overwrite.


@dataclass(frozen=True)
class LoweredFunction:
    """One function at the sizes that `guards` admit, in kernels that suit any target."""

    inputs: Sequence[Buffer]
    tasks: Sequence[Task]
    results: Sequence[Result]
    guards: Sequence[Extent]
    sizes: Sizes  # Those of one such call. They guide choices of speed, and never change a result.
    budget: int | None = None  # The most bytes that a call may use: see `budget`.


class Scheduler(Protocol):
    guards: list[Extent]  # What the choices made so far assume.

    def pieces(self, kernel: Kernel, is_steady: Callable[[Load], bool]) -> Sequence[Piece]:
        """Give the kernel in the form that suits the target: one piece, or several with buffers between.

        A steady load is the same on every pass of the loop around the kernel.
        """

    def within_nest(self) -> Scheduler:
        """Give the scheduler for a nest's members, each of which has one tile to itself."""

    def emit(self, kernel: Kernel | Nest, check_number: int) -> Routine:
        """Write a kernel's source. If it has a check and that fails, it writes `check_number` to STATUS."""


def scheduler_for(target: Target, sizes: Sizes) -> Scheduler:
    if isinstance(target, CpuTarget):
        return CpuScheduler(target, sizes)
    return GpuScheduler(target, sizes, DIALECTS[target.language])


def _is_steady(load: Load, loop: Block | Nest | None) -> bool:
    counters = loop.counters if loop else []
    if loop is None or not counters or load.operands or any(load.buffer in task.writes for task in loop.body):
        return False
    return set(atoms_in(counters)).isdisjoint(atoms_in([load.index.offset]))


def _scheduled(
    tasks: Sequence[Task], scheduler: Scheduler, around: Block | Nest | None, hoisted: list[Task]
) -> tuple[Task, ...]:
    """Cut each task into its pieces. A copy that is the same on every pass of the loop goes to `hoisted`."""
    result: list[Task] = []
    is_steady = functools.partial(_is_steady, loop=around)
    for task in tasks:
        pieces: list[Task] = []
        if isinstance(task, Kernel):
            pieces += scheduler.pieces(task, is_steady)
        elif isinstance(task, Extern) and isinstance(scheduler, GpuScheduler):
            pieces += scheduler.pieces_of_call(task)
        elif isinstance(task, Block):
            inside = functools.partial(_scheduled, scheduler=scheduler, around=task, hoisted=pieces)
            pieces.append(task.with_sides(inside))
        elif isinstance(task, Nest) and task.schedule is None:
            body = _scheduled(task.body, scheduler.within_nest(), task, pieces)
            pieces.append(replace(task, body=body))
        else:
            pieces.append(task)
        for piece in pieces:
            if isinstance(piece, Kernel) and piece.prepares and all(map(is_steady, piece.loads)):
                hoisted.append(replace(piece, shape=tuple(map(at_start, piece.shape))))
            else:
                result.append(piece)
    return tuple(result)


class _Steps:
    """Writes scheduled tasks as steps, and gathers the checks and the parameters that they need."""

    def __init__(self, scheduler: Scheduler, addresses: Mapping[Buffer, Address]) -> None:
        self._scheduler, self._addresses = scheduler, addresses
        self.checks: list[Complaint] = []
        self.parameters: list[Extent] = []
        self._routines: dict[Task, Routine] = {}
        self._blocks: dict[tuple[Extent, ...], Address] = {}

    def of(self, tasks: Sequence[Task]) -> tuple[Step, ...]:
        return tuple(map(self._step, tasks))

    def _step(self, task: Task) -> Step:
        addresses = self._addresses
        if isinstance(task, Collective):
            return AllReduce(task.phase, task.bucket, addresses[task.buffer], task.sites)
        if isinstance(task, Extern):
            buffers = tuple(addresses[buffer] for buffer in task.operands + task.results)
            assert isinstance(self._scheduler, GpuScheduler)
            substitute = functools.partial(_substitute, task.operation, task.formats, self._scheduler.target)
            return self._scheduler.library_call(task, buffers, substitute)
        if isinstance(task, Kernel | Nest):
            self.checks += [task.check.complaint] if isinstance(task, Kernel) and task.check else []
            self._routines[task] = self._scheduler.emit(task, len(self.checks))
            return self._launch(self._routines[task], task.sites, task)
        assert isinstance(task, Block)
        if task.counter is not None:
            body, stop = self.of(task.body), addresses[task.flag] if task.flag else None
            return Loop(task.counter, task.count, body, stop, self._in_runs(task, stop))
        assert task.flag
        return Branch(addresses[task.flag], self.of(task.body), self.of(task.otherwise))

    def _launch(self, routine: Routine, sites: tuple[Site, ...], task: Task) -> Launch:
        buffers = tuple(
            self._block(routine.parameters) if buffer is PARAMETERS else self._addresses[buffer]
            for buffer in routine.buffers
        )
        return Launch(routine.source, buffers, routine.scalars, routine.schedule, sites, task)

    def _in_runs(self, loop: Block, stop: Address | None) -> Loop | None:
        if not isinstance(self._scheduler, CpuScheduler):
            return None
        runs = emit_runs(loop, self._scheduler.target, self._routines.__getitem__)
        return Loop(runs.counter, runs.count, (self._launch(runs.routine, (), loop),), stop) if runs else None

    def _block(self, parameters: tuple[Extent, ...]) -> Address:
        if parameters not in self._blocks:
            self._blocks[parameters] = Address("parameters", 8 * len(self.parameters), 8 * len(parameters))
            self.parameters += parameters
        return self._blocks[parameters]


def _alone(pieces: Sequence[Piece], scheduler: Scheduler, placed: Mapping[Buffer, Address]) -> Plan:
    """Plan some pieces by themselves, with every buffer that is not yet `placed` in the arena."""
    buffers = (b for piece in pieces for b in piece.reads + piece.writes if b not in placed)
    offsets, arena_bytes = plan_arena(dict.fromkeys(buffers, Life(0, 0)))
    addresses = {b: Address("arena", offset, b.nbytes) for b, offset in offsets.items()}
    steps = _Steps(scheduler, {**addresses, **placed, STATUS: Address("status", 0, STATUS.nbytes)})
    return Plan((), steps.of(pieces), (), (), arena_bytes, (), (), parameters=tuple(steps.parameters))


def _substitute(
    planned: Operation, formats: Formats, target: GpuTarget, actual: Operation, workspace_bytes: int
) -> Plan:
    """Do as `LibraryCall.substitute` says. What is symbolic in the plan stays so, and so compiles once."""
    operation = type(planned)(*(e if isinstance(e, int) else input_dim(0, k) for k, e in enumerate(planned)))
    sizes, (kernels, buffers) = Sizes([SimpleNamespace(shape=actual)]), substitute_for(operation, formats)
    placed = {b: Address("input", k, b.nbytes) for k, b in enumerate(buffers[:-1])}
    placed[buffers[-1]] = Address("output", 0, buffers[-1].nbytes)
    scheduler = GpuScheduler(replace(target, libraries=()), sizes, DIALECTS[target.language])
    plan = _alone([piece for kernel in kernels for piece in scheduler.pieces(kernel)], scheduler, placed)
    return plan if sizes(plan.arena_bytes) <= workspace_bytes else _alone(kernels, scheduler, placed)


def _stays_in_bounds(kernel: Kernel, sizes: Sizes) -> bool:
    """Say whether all accesses are in bounds. They need not be, in a loop or a branch that is not entered."""
    for access in kernel.accesses:
        spans = [sizes(stride * (kernel.shape[axis] - 1)) for axis, stride in access.index.strides]
        low, high = (sizes(access.index.offset) + sum(end(span, 0) for span in spans) for end in (min, max))
        if not 0 <= low <= high < sizes(access.buffer.size):
            return False
    return True


def _timed_choice(judge: Judge, scheduler: Scheduler, sizes: Sizes, ways: list[list[Piece]]) -> int:
    if len(ways) == 1 or not all(
        _stays_in_bounds(piece, sizes) for way in ways for piece in way if isinstance(piece, Kernel)
    ):
        return 0
    return judge([_alone(way, scheduler, {}) for way in ways], sizes)


def build_plan(
    program: LoweredFunction, target: Target, scheduler: Scheduler | None = None, judge: Judge | None = None
) -> Plan:
    """Order, schedule and place the tasks. With a `judge`, a GPU's products are scheduled by timing."""
    scheduler = scheduler or scheduler_for(target, program.sizes)
    gpu = scheduler if isinstance(scheduler, GpuScheduler) else None
    overwritable = {
        result.buffer: program.inputs[result.replaces]
        for result in program.results
        if result.replaces is not None and result.same_shape
    }
    results = {result.buffer for result in program.results}
    given = gpu.rewritten(program.tasks, {*program.inputs, *results}) if gpu else program.tasks
    ordered, in_place = order_tasks(  # Recomputation needs each temporary to keep its value.
        given, overwritable, results, program.sizes, reuses_temporaries=program.budget is None
    )
    if gpu:
        gpu.prepare(ordered, program.inputs)
        gpu.choose = judge and functools.partial(_timed_choice, judge, gpu, program.sizes)

    def scheduled(tasks: Sequence[Task]) -> tuple[Task, ...]:
        pieces = _scheduled(gpu.with_loops_fused(tasks) if gpu else tasks, scheduler, None, [])
        return gpu.packed(pieces, keep_order=program.budget is not None) if gpu else pieces

    fresh = [result for result in program.results if result.buffer not in in_place]
    tasks, budget_guards = within_budget(
        ordered, scheduled, program.inputs, [result.buffer for result in fresh], program.sizes, program.budget
    )

    constants = {b: b.constant for task in tasks for b in task.reads if b.constant is not None}
    addresses = {STATUS: Address("status", 0, STATUS.nbytes)}
    addresses.update({b: Address("input", k, b.nbytes) for k, b in enumerate(program.inputs)})
    addresses.update({r.buffer: Address("output", k, r.buffer.nbytes) for k, r in enumerate(fresh)})
    addresses.update({b: Address("constant", k, b.nbytes) for k, b in enumerate(constants)})
    lives = lifetimes(tasks, addresses)
    offsets, arena_bytes = plan_arena(gpu.lingering(lives) if gpu and program.budget is None else lives)
    addresses.update({b: Address("arena", offset, b.nbytes) for b, offset in offsets.items()})

    steps = _Steps(scheduler, addresses)
    written = steps.of(tasks)
    assumed = [guard for guard in dict.fromkeys(scheduler.guards) if guard != 1]
    return Plan(
        guards=(*program.guards, *budget_guards, *assumed),
        steps=written,
        outputs=tuple(Output(result.buffer.dtype, result.shape, result.replaces) for result in fresh),
        constants=tuple(constants.values()),
        arena_bytes=arena_bytes,
        overwrites=tuple(
            r.replaces for r in program.results if r.replaces is not None and r.buffer in in_place
        ),
        checks=tuple(steps.checks),
        live_bytes=peak_live_bytes(lives, program.sizes),
        parameters=tuple(steps.parameters),
    )
