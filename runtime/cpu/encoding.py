"""Plans and signatures as int64 words, laid out as the structures in `replay.c` and `entry.c`."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ..device import ArraySpec, Cell
from ..extents import Extent
from ..plan import (
    Address,
    AllReduce,
    Branch,
    Complaint,
    Launch,
    Loop,
    Output,
    Plan,
    PoolSchedule,
    Step,
    launches_in,
)
from .exchange import Exchange, Located
from .loader import Loaded
from .registers import RegisterProgram

Words: TypeAlias = Sequence[int]

_ARENA_REGISTER, _STATUS_REGISTER, _FIRST_INPUT_REGISTER = range(3)
_LAUNCH, _LOOP, _BRANCH, _ALL_REDUCE = range(4)
_HEADER_WORDS = 17


class EncodedPlan(NamedTuple):
    """The driver reads the first three fields. The words point into the constants and the kernels."""

    words: np.ndarray
    checks: tuple[Complaint, ...]
    exchange: Exchange | None
    constants: list[np.ndarray]
    launches: list[Launch]
    kernels: Mapping[str, Loaded]


def encode_signature(
    specs: Sequence[ArraySpec], cells: Sequence[Cell], threads: int, profile: np.ndarray | None
) -> np.ndarray:
    """`specs` describes the arguments, then the cells. The caller keeps `cells` and `profile` alive."""
    argument_count = len(specs) - len(cells)
    slots = [0] * argument_count + [id(cell.slot) for cell in cells]
    words = [argument_count, len(specs), threads, 0 if profile is None else profile.ctypes.data]
    for position, (spec, slot) in enumerate(zip(specs, slots, strict=True)):
        words += [_dtype_pointer(spec.dtype), spec.ndim, slot, position]
    return np.array(words, np.int64)


def encode_plan(plan: Plan, input_count: int, kernels: Mapping[str, Loaded]) -> EncodedPlan:
    return _Encoder(plan, input_count, kernels).encode()


def _dtype_pointer(name: str) -> int:
    return id(np.dtype(np.dtype(name).type))  # NumPy keeps one such object for each type, for good.


def _schedule(launch: Launch) -> PoolSchedule:
    if not isinstance(launch.schedule, PoolSchedule):
        raise TypeError("This plan was made for a GPU, and cannot run on the CPU")
    return launch.schedule


def _can_fail(launch: Launch) -> bool:
    return any(buffer.space == "status" for buffer in launch.buffers)


def _precedes_overwrites(step: Step) -> bool:
    return isinstance(step, Loop | Branch) or (isinstance(step, Launch) and _can_fail(step))


class _Encoder:
    def __init__(self, plan: Plan, input_count: int, kernels: Mapping[str, Loaded]) -> None:
        self.plan, self.input_count, self.kernels = plan, input_count, kernels
        self.program = RegisterProgram(reserved=_FIRST_INPUT_REGISTER + input_count + len(plan.outputs))
        self.constants = [np.require(constant, requirements=["C", "A"]) for constant in plan.constants]
        self.launches: list[Launch] = []
        self.all_reduces: list[Located] = []
        self.words = [0] * _HEADER_WORDS

    def encode(self) -> EncodedPlan:
        plan, program = self.plan, self.program
        with program.block() as guards:
            for guard in plan.guards:
                condition = program.register(guard)
                program.emit("require", condition, condition)
        # Sizes have a block of their own, in which an overflow refuses the call instead of wrapping.
        with program.block() as sizes:
            arena_bytes, scratch_bytes = program.register(plan.arena_bytes), program.register(0)
            for extent in dict.fromkeys(_schedule(each).scratch_bytes for each in launches_in(plan.steps)):
                scratch_bytes = program.emit("max", scratch_bytes, program.register(extent))
            outputs = [self._output(output) for output in plan.outputs]
        with program.block() as extents:
            last = max((k for k, step in enumerate(plan.steps) if _precedes_overwrites(step)), default=-1)
            steps = [self._step(step, k <= last or not plan.overwrites) for k, step in enumerate(plan.steps)]
        overwritten = set(plan.overwrites)
        tables: list[Sequence[Words]] = [
            [[value] for value in program.first_values],
            guards.instructions,
            sizes.instructions,
            extents.instructions,
            steps,
            outputs,
            [[position in overwritten] for position in range(self.input_count if overwritten else 0)],
        ]
        spans = [word for table in tables for word in self._span(table)]
        returned = sum(output.replaces is None for output in plan.outputs)
        self.words[:_HEADER_WORDS] = [*spans, arena_bytes, scratch_bytes, returned]
        words = np.array(self.words, np.int64)
        exchange = Exchange(self.all_reduces) if self.all_reduces else None
        return EncodedPlan(words, tuple(plan.checks), exchange, self.constants, self.launches, self.kernels)

    def _span(self, items: Sequence[Words]) -> Words:
        start = len(self.words)
        self.words += itertools.chain.from_iterable(items)
        return start, len(items)

    def _registers(self, *extents: Extent) -> Words:
        return [self.program.register(extent) for extent in extents]

    def _output(self, output: Output) -> Words:
        shape = self._span([self._registers(extent) for extent in output.shape])
        return [_dtype_pointer(output.dtype), -1 if output.replaces is None else output.replaces, *shape]

    def _address(self, address: Address | None) -> Words:
        zero = self.program.register(0)
        match address:
            case None:
                return zero, zero
            case Address("arena", offset):
                return _ARENA_REGISTER, self.program.register(offset)
            case Address("status"):
                return _STATUS_REGISTER, zero
            case Address("input", int(position)):
                return _FIRST_INPUT_REGISTER + position, zero
            case Address("output", int(position)):
                return _FIRST_INPUT_REGISTER + self.input_count + position, zero
            case Address("constant", int(position)):
                return self.program.register(self.constants[position].ctypes.data), zero
        raise ValueError(f"{address} does not name a buffer")

    def _step(self, step: Step, can_stop: bool = True) -> Words:
        match step:
            case Launch():
                kind, fields = _LAUNCH, self._launch(step, can_stop)
            case AllReduce():
                kind, fields = _ALL_REDUCE, self._all_reduce(step)
            case Loop():
                kind, fields = _LOOP, self._loop(step)
            case Branch(condition, then, otherwise):
                sides = [*self._steps(then), *self._steps(otherwise)]
                kind, fields = _BRANCH, [*self._address(condition), *sides]
        return [kind, 2 + len(fields), *fields]

    def _steps(self, steps: Sequence[Step]) -> Words:
        return self._span([self._step(step) for step in steps])

    def _launch(self, launch: Launch, can_stop: bool) -> Words:
        schedule = _schedule(launch)
        self.launches.append(launch)
        return [
            self.kernels[launch.source.name].address,
            len(self.launches) - 1,
            _can_fail(launch),
            can_stop,
            *self._registers(schedule.tasks, schedule.work),
            len(launch.buffers),
            len(launch.scalars) + len(schedule.members),
            *(word for buffer in launch.buffers for word in self._address(buffer)),
            *self._registers(
                *launch.scalars, *(self.kernels[each.name].address for each in schedule.members)
            ),
        ]

    def _all_reduce(self, step: AllReduce) -> Words:
        shapes = [self._registers(*shape) for shape in step.bucket.shapes]
        nbytes = self.program.register(step.buffer.nbytes)
        self.all_reduces.append(Located(step, self._address(step.buffer), nbytes, shapes))
        return [len(self.all_reduces) - 1, 1 if step.phase == "start" else -1]

    def _loop(self, loop: Loop) -> Words:
        count = self.program.register(loop.count)
        with self.program.block(loop.counter) as extents:
            counter, stop = self.program.register(loop.counter), self._address(loop.stop)
            body = self._steps(loop.body)
        return [counter, count, *stop, *self._span(extents.instructions), *body]
