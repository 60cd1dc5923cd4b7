"""Running launch by launch, to find the kernel or the library call that is to blame for a failure.

The supervisor hears of each launch before it starts, so it knows which one faulted, crashed or hung. Then
the CPU does the same work on the same buffers, and the first launch that differs ends the process.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable

import numpy as np

from graphc.codegen.gpu.scheduler import GpuScheduler
from graphc.codegen.ir.expressions import Buffer
from graphc.codegen.ir.kernel import Kernel
from graphc.printing.kernels import describe
from graphc.printing.text import places
from graphc.runtime.extents import Sizes
from graphc.runtime.gpu import replay
from graphc.runtime.gpu.calls import Call
from graphc.runtime.gpu.program import KernelStep, LibraryStep, sizes_of
from graphc.runtime.plan import Launch, LibraryCall, launches_in, unit_text
from graphc.runtime.toolchain import CompilerError

from .oracle import Oracle, members
from .request import Request

_PASSES_COMPARED = 2  # Of a loop. The first often reads only zeros.


def install(request: Request, compare: bool) -> None:
    """Trace every call that this process makes on a card from now on."""
    buffers: dict[Kernel, tuple[Buffer, ...]] = {}
    emit, load = GpuScheduler.emit, replay.GpuDevice.load

    def remembering(self, kernel, check_number):
        routine = emit(self, kernel, check_number)
        buffers[kernel] = routine.buffers
        return routine

    def loading(self, *plans):
        try:
            return load(self, *plans)
        except CompilerError:
            for launch in (launch for plan in plans for launch in launches_in(plan.steps)):
                title = _title(launch)
                request.note(launch=title, launches={title: unit_text([launch.source])})
                self.driver.load([launch.source])
            request.note(launch=None)
            raise

    GpuScheduler.emit, replay.GpuDevice.load = remembering, loading
    replay.Call = functools.partial(TracedCall, request, Oracle(buffers) if compare else None)


def _title(step: Launch | LibraryCall) -> str:
    return step.name if isinstance(step, LibraryCall) else f"kernel {step.source.name}"


def _description(step: Launch | LibraryCall, sizes: Sizes) -> str:
    lines = [f"{_title(step)}: {describe(step)}  {places(step.sites)}"]
    lines.append(f"bytes of its buffers: {[sizes(buffer.nbytes) for buffer in step.buffers]}")
    if isinstance(step, LibraryCall):
        operation = type(step.operation)(*map(sizes, step.operation))
        return "\n".join([*lines, f"{step.formats}: {operation}"])
    lines.append(f"loops: {', '.join(str(tuple(map(sizes, kernel.shape))) for kernel in members(step))}")
    grid = f"{sizes(step.schedule.blocks)} blocks of {step.schedule.threads} threads"
    lines.append(f"{grid}, with the scalars {list(map(sizes, step.scalars))}")
    return "\n".join([*(f"// {line}" for line in lines), unit_text([step.source])])


class TracedCall(Call):
    def __init__(self, request: Request, oracle: Oracle | None, *arguments) -> None:
        super().__init__(*arguments)
        self._request, self._oracle = request, oracle

    def run(self) -> None:
        self.queue_all()

    def _walk(self, steps, counters) -> None:
        for step in steps:
            work = functools.partial(super()._walk, [step], counters)
            if not isinstance(step, KernelStep | LibraryStep):
                work()
            elif isinstance(step, LibraryStep) or self._table[step.blocks]:
                self._trace(step, work, dict(counters))

    def _trace(
        self, step: KernelStep | LibraryStep, work: Callable[[], None], counters: dict[int, int]
    ) -> None:
        sizes, title = sizes_of(self._signature, counters), _title(step.origin)
        is_early = all(count < _PASSES_COMPARED for count in counters.values())
        self._memory.wait()
        before = self._download(step, sizes) if is_early and self._oracle else None
        self._request.note(
            launch=title, launches={title: _description(step.origin, sizes)} if is_early else {}
        )
        work()
        self._memory.wait()
        self._request.note(launch=None)
        if before is None:
            return
        if wrong := self._oracle.difference(
            self._program.plan, step.origin, before, self._download(step, sizes), sizes
        ):
            self._request.note(launch=title, blame=f"differs from the CPU: its buffer {wrong}")
            os._exit(0)

    def _download(self, step: KernelStep | LibraryStep, sizes: Sizes) -> list[np.ndarray]:
        pointers = step.words.tolist() if isinstance(step, KernelStep) else map(self._pointer, step.buffers)
        arrays = [
            self._memory.download(pointer, (sizes(address.nbytes),), np.dtype(np.uint8))
            for address, pointer in zip(step.origin.buffers, pointers, strict=False)
        ]
        self._memory.wait()
        return arrays
