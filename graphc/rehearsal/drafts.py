"""A stage's plan for the card, with the kernel and the buffers behind each launch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ..codegen.emit.routine import Routine
from ..codegen.gpu.dialect import CUDA_C
from ..codegen.gpu.packing import Pack
from ..codegen.gpu.scheduler import GpuScheduler
from ..codegen.ir.expressions import Buffer
from ..codegen.ir.kernel import Kernel
from ..codegen.ir.tasks import Nest
from ..codegen.plan.planning import Program, build_plan
from ..runtime.extents import Extent, Sizes, atoms_in
from ..runtime.gpu.footprint import workspace_bytes
from ..runtime.plan import Address, Branch, Launch, Loop, Site, Source, Step, launches_in, work_in
from ..runtime.target import GpuTarget


class Shaped(NamedTuple):
    """Stands for an input where only sizes matter, and so keeps no array alive."""

    shape: tuple[int, ...]
    value: int = 0

    def __int__(self) -> int:
        return self.value


class Written(NamedTuple):
    members: tuple[Kernel, ...]  # Several, where small kernels share a launch.
    addresses: dict[Buffer, Address]


class _Recorder(GpuScheduler):
    def __init__(self, target: GpuTarget, sizes: Sizes) -> None:
        super().__init__(target, sizes, CUDA_C)
        self.emitted: list[tuple[Kernel, Routine]] = []

    def emit(self, kernel: Kernel | Nest, check_number: int) -> Routine:
        assert isinstance(kernel, Kernel)
        self.emitted.append((kernel, super().emit(kernel, check_number)))
        return self.emitted[-1][1]


class Draft:
    def __init__(self, program: Program, target: GpuTarget) -> None:
        recorder = _Recorder(target, program.sizes)
        self.program, self.plan = program, build_plan(program, target, recorder)
        self.launches = list(launches_in(self.plan.steps))
        self._written = {
            id(launch): Written(
                kernel.members if isinstance(kernel, Pack) else (kernel,),
                dict(zip(routine.buffers, launch.buffers, strict=True)),
            )
            for launch, (kernel, routine) in zip(self.launches, recorder.emitted, strict=True)
        }
        self.sources: list[Source] = list({step.source.name: step.source for step in self.launches}.values())
        self.loop_counts = list(_loop_counts(self.plan.steps))
        shapes = [extent for output in self.plan.outputs for extent in output.shape]
        # Calls that agree in these take the same memory, and about the same time.
        self.amounts = [self.plan.arena_bytes, workspace_bytes(self.plan), *shapes, *self.loop_counts]
        addresses = (address for step in work_in(self.plan.steps) for address in step.buffers)
        self.used_inputs: set[Any] = {address.position for address in addresses if address.space == "input"}
        pairs = (pair for written in self._written.values() for pair in written.addresses.items())
        self.temporaries = list({buffer: None for buffer, address in pairs if address.space == "arena"})

    def written(self, launch: Launch) -> Written:
        return self._written[id(launch)]

    def fits(self, sizes: Sizes) -> bool:
        return all(map(sizes, self.plan.guards))

    def valued_inputs(self) -> set[int]:
        """The integer inputs that decide whether it fits a call, or what that takes."""
        return {atom.args[0] for atom in atoms_in([*self.plan.guards, *self.amounts]) if atom.op == "value"}


def first_site(sites: Sequence[Site]) -> Site | None:
    return sites[0] if sites else None


def _loop_counts(steps: Sequence[Step]) -> Iterator[Extent]:
    for step in steps:
        if isinstance(step, Loop):
            yield step.count
            yield from _loop_counts(step.body)
        elif isinstance(step, Branch):
            yield from _loop_counts(step.then + step.otherwise)
