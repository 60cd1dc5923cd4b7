"""One call's walk through a program's steps, which queues them on the device's stream."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any, TypeAlias, cast

import numpy as np

from .. import job
from ..extents import round_up
from ..interrupts import signals
from .arena_parts import ArenaParts, cut_arena
from .driver import Prepared
from .footprint import STATUS_BYTES, WORKSPACE_ALIGNMENT
from .lanes import Access, Lanes
from .memory import GpuArray, Memory
from .program import (
    ARENA,
    STATUS,
    AllReduceStep,
    KernelStep,
    LibraryStep,
    LoadedPlan,
    LoopStep,
    Numbers,
    ReplayStep,
    Signature,
    Slots,
    Stretch,
    launch_count,
    sizes_of,
)
from .refusals import Refusal
from .routes import Route, Wait

_Counters: TypeAlias = tuple[tuple[int, int], ...]
Timings: TypeAlias = defaultdict[KernelStep | LibraryStep, float]


class Call:
    """Making one allocates all that it needs but its arrays and its arena, and launches nothing.

    With `timings`, each step runs alone and adds its seconds to them.
    """

    def __init__(
        self,
        memory: Memory,
        program: LoadedPlan,
        signature: Signature,
        numbers: Numbers,
        timings: Timings | None = None,
        route: Route | None = None,
    ) -> None:
        self._memory, self._driver, self._program = memory, memory.driver, program
        self._signature, self._numbers, self._table = signature, numbers, numbers.table
        self._timings, self._route = timings, route
        self._waits: dict[int, Wait] = {}  # By the first tensor of each bucket that is travelling.
        self._addresses: list[int] = []
        self._is_bound = False
        if program.constants is None:
            program.constants = [memory.upload(constant) for constant in program.plan.constants]
        if numbers.parameters != program.uploaded:
            values = np.frombuffer(numbers.parameters, np.uint8)
            program.parameters = program.parameters or memory.empty(values.shape, values.dtype)
            program.uploaded = b""  # In case of an interruption.
            memory.write(program.parameters, values)
            program.uploaded = numbers.parameters
        if program.prepared[0] != numbers.frozen:
            program.prepared = numbers.frozen, {step: self._prepare(step) for step in program.library_steps}
        self._prepared = program.prepared[1]
        needs = [each.workspace_bytes for each in self._prepared.values()]
        self._workspace_bytes, self._workspace_used = max([self._table[program.workspace_bytes], *needs]), 0
        self._lanes: Lanes | None = None
        self.arena = self._cut_arena()

    @staticmethod
    def unguarded(memory: Memory, program: LoadedPlan, signature: Signature) -> Call:
        """Make a call of a program whose plan fits any sizes."""
        numbers = program.numbers(signature)
        assert numbers is not None
        return Call(memory, program, signature, numbers)

    def place(self, parts: list[int], status: int, arrays: list[int]) -> None:
        """Takes addresses. The `parts` are those of `arena`, and the `arrays` the inputs and the outputs."""
        program, (arena, *further) = self._program, parts
        self._addresses = [0, arena, status, program.parameters.pointer if program.parameters else 0, *arrays]
        self._addresses += [constant.pointer for constant in program.constants or ()]
        self._is_bound = False
        if self.arena.places:
            self._addresses += further  # So that a recording's key holds them.
            self._table = self._table.copy()
            for slot, (part, offset) in self.arena.places.items():
                self._table[slot] = parts[part] + offset - arena

    def run(self) -> None:
        """Queue the steps, as graphs where they have come before."""
        key = self._numbers.frozen, *self._addresses
        for stretch in self._program.stretches:
            if stretch.straight and self._timings is None:
                queue = functools.partial(self._queue_in_lanes, stretch)
                count = functools.partial(launch_count, stretch.steps, self._table)
                if refusal := self._memory.recordings.run((stretch.identity, key), queue, count):
                    self._program.graph_refusal = refusal
            else:
                self._queue(stretch)

    @property
    def key(self) -> Hashable:
        """Give that of its first stretch among the recordings."""
        return self._program.stretches[0].identity, (self._numbers.frozen, *self._addresses)

    def queue_all(self) -> None:
        """As `run`, but it neither makes nor uses a recording."""
        for stretch in self._program.stretches:
            self._queue(stretch)

    def settle(self) -> None:
        """Wait for all that is queued, and raise the error of a check that failed."""
        memory, checks = self._memory, self._program.plan.checks
        if not checks:
            memory.wait()
            return
        status = memory.download(self._addresses[STATUS], (STATUS_BYTES // 8,), np.dtype(np.int64))
        memory.wait()
        failed, *details = status.tolist()
        if failed:
            raise checks[failed - 1](*details)

    def _cut_arena(self) -> ArenaParts:
        table, driver = self._table, self._driver
        nbytes = table[self._program.workspace] + self._workspace_bytes
        if nbytes <= self._memory.largest_part or driver.largest_allocation >= driver.card.memory_bytes:
            return ArenaParts([nbytes], {})
        spans = {slot: (table[slot], table[size]) for slot, size in self._program.arena_spans.items()}
        return cut_arena(spans, self._memory.largest_part)

    def _prepare(self, step: LibraryStep) -> Prepared:
        call, operation = step.origin, step.operation(self._table)
        if operation in step.refusals:
            return self._substitute(step)
        try:
            return self._driver.prepare(operation, call.formats, self._table[step.workspace_bytes])
        except Refusal as refusal:
            return self._accept(step, refusal)

    def _call_library(self, step: LibraryStep, *addresses: int) -> None:
        """Make good a refusal on the spot: earlier steps may have made updates, so none can run again."""
        try:
            self._prepared[step].queue(*addresses)
        except Refusal as refusal:
            if self._memory.recordings.is_recording:
                raise  # Nothing has run, and the library may take the same call outside a graph.
            self._prepared[step] = self._accept(step, refusal)
            self._prepared[step].queue(*addresses)

    def _accept(self, step: LibraryStep, refusal: Refusal) -> Prepared:
        self._driver.wait()  # A sticky error is no refusal, and this raises it.
        step.refusals[step.operation(self._table)] = self._memory.refusals.tell(refusal)
        return self._substitute(step)

    def _substitute(self, step: LibraryStep) -> Prepared:
        """Generated kernels in place of a library call. They allocate nothing, so a call can go on."""
        operation, workspace_bytes = step.operation(self._table), self._table[step.workspace_bytes]
        call = Call.unguarded(
            self._memory,
            self._program.substitute(step, operation, workspace_bytes),
            (cast("tuple[int, ...]", operation),),
        )

        def queue(left: int, right: int, result: int, workspace: int) -> None:
            call.place([workspace], 0, [left, right, result])
            call.queue_all()

        return Prepared(queue, workspace_bytes)

    def _queue_in_lanes(self, stretch: Stretch) -> None:
        self._lanes = Lanes(self._driver) if self._memory.recordings.is_recording else None
        try:
            self._queue(stretch)
        finally:
            self._lanes = None

    def _queue(self, stretch: Stretch) -> None:
        program = self._program
        if not self._is_bound:
            program.bind(self._table, self._addresses)
            self._is_bound = True
        if program.plan.checks and stretch is program.stretches[0]:
            clear = functools.partial(self._driver.zero, self._addresses[STATUS], STATUS_BYTES)
            if self._lanes:
                self._lanes.start([Access(self._addresses[STATUS], STATUS_BYTES, True)], clear)
            else:
                clear()
        self._walk(stretch.steps, ())

    def _walk(self, steps: list[ReplayStep], counters: _Counters) -> None:
        launch, table = self._driver.launch, self._table
        for step in steps:
            if isinstance(step, KernelStep):
                if blocks := table[step.blocks]:
                    self._start(step, launch, step.kernel, blocks, step.threads, step.words, step.bounds)
            elif isinstance(step, LibraryStep):
                workspace = self._workspace_for(step)
                self._start(step, self._call_library, step, *map(self._pointer, step.buffers), workspace)
            elif isinstance(step, AllReduceStep):
                self._all_reduce(step)
            elif isinstance(step, LoopStep):
                self._repeat(step, counters)
            else:
                self._walk(step.then if self._read_flag(step.condition) else step.otherwise, counters)

    def _workspace_for(self, step: LibraryStep) -> int:
        """In a graph the calls take turns round the workspace, so that they need not wait for each other."""
        need = self._prepared[step].workspace_bytes
        fits = self._lanes and self._workspace_used + need <= self._workspace_bytes
        offset = self._workspace_used if fits else 0
        self._workspace_used = offset + round_up(need, WORKSPACE_ALIGNMENT)
        return self._addresses[ARENA] + self._table[self._program.workspace] + offset

    def _start(self, step: KernelStep | LibraryStep, work: Callable[..., None], *arguments: Any) -> None:
        if self._lanes:
            if isinstance(step, KernelStep):
                accesses = map(Access, step.words.tolist(), step.bounds.tolist(), step.writes)
            else:
                nbytes = [*(self._table[slot] for slot in step.nbytes), self._prepared[step].workspace_bytes]
                accesses = map(Access, arguments[1:], nbytes, (False, False, True, True))
            self._lanes.start(accesses, functools.partial(work, *arguments))
        elif self._timings is None:
            work(*arguments)
        else:
            self._timings[step] += self._driver.seconds(functools.partial(work, *arguments))

    def _all_reduce(self, step: AllReduceStep) -> None:
        bucket, table, ranks = step.origin.bucket, self._table, job.current()
        if step.origin.phase == "wait":
            self._waits.pop(bucket.first)()
            return
        assert ranks and self._route
        dtype = np.dtype(bucket.dtype)
        shape = (table[step.nbytes] // dtype.itemsize,)
        array = GpuArray(self._memory, self._pointer(step.buffer), shape, dtype, owner=self.arena)
        activity = bucket.activity([tuple(table[slot] for slot in slots) for slots in step.shapes])
        self._waits[bucket.first] = self._route.start(ranks, array, activity)

    def _repeat(self, loop: LoopStep, outer: _Counters) -> None:
        program, passes = self._program, self._table[loop.count]
        if loop.varying_count is not None:
            passes = sizes_of(self._signature, dict(outer))(loop.varying_count)
        for count in range(passes):
            signals.deliver()  # No input is overwritten until every loop has ended.
            counters = (*outer, (loop.counter, count))
            if loop.scalars:
                program.words.put(loop.places, program.pass_scalars(loop, self._signature, counters))
            self._walk(loop.body, counters)
            if loop.stop is not None and self._read_flag(loop.stop):
                break

    def _pointer(self, slots: Slots) -> int:
        return self._addresses[slots.address] + self._table[slots.offset]

    def _read_flag(self, slots: Slots) -> bool:
        flag = self._memory.download(self._pointer(slots), (), np.dtype(np.uint8))
        self.settle()  # After a failed check the flag means nothing.
        return bool(flag)
