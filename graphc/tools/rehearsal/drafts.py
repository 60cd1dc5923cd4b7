"""A stage's plan for the card, with the kernel and the buffers behind each launch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ...codegen.gpu.loops import passes_of
from ...codegen.gpu.packing import members_of
from ...codegen.gpu.substitutes import spelt_out
from ...codegen.ir.dtypes import itemsize
from ...codegen.ir.expressions import Buffer
from ...codegen.ir.kernel import Kernel
from ...codegen.ir.tasks import Extern, Nest, Piece, kernels_in
from ...codegen.plan.planning import LoweredFunction, build_plan
from ...runtime.cuda.survey import AccessCounts
from ...runtime.extents import Extent, Sizes, atoms_in
from ...runtime.gpu.footprint import workspace_bytes
from ...runtime.plan import (
    Address,
    Branch,
    Launch,
    LibraryCall,
    Loop,
    Site,
    Source,
    Step,
    launches_in,
    library_calls_in,
    work_in,
)
from ...runtime.target import GpuTarget
from .traffic import footprint, operations
from .units import Recorder


class Shaped(NamedTuple):
    """Stands for an input where only sizes matter, and so keeps no array alive."""

    shape: tuple[int, ...]
    value: int = 0

    def __int__(self) -> int:
        return self.value


class Written(NamedTuple):
    members: tuple[Piece, ...]  # Several, where small kernels share a launch.
    addresses: dict[Buffer, Address]


class Draft:
    def __init__(self, program: LoweredFunction, target: GpuTarget) -> None:
        recorder = Recorder(target, program.sizes)
        self.program, self.plan = program, build_plan(program, target, recorder)
        self.tasks = recorder.tasks
        self.launches = list(launches_in(self.plan.steps))
        self._written = {
            id(launch): Written(
                () if isinstance(kernel, Nest) else members_of(kernel),
                dict(zip(routine.buffers, launch.buffers, strict=True)),
            )
            for launch, (kernel, routine) in zip(self.launches, recorder.emitted, strict=True)
        }
        self.work = list(work_in(self.plan.steps))
        externs = iter(recorder.called)
        for call in library_calls_in(self.plan.steps):
            piece = next(externs)
            buffers = zip(piece.operands + piece.results, call.buffers, strict=True)
            self._written[id(call)] = Written((piece,), dict(buffers))
        members = [member for written in self._written.values() for member in written.members]
        self.units = {member: unit for member in members if (unit := recorder.unit_of(member))}
        # The library calls that are no piece of a kernel, with the kernels that do the same.
        self.definitions = {m: spelt_out(m) for m in members if isinstance(m, Extern) and m not in self.units}
        # Each distinct kernel and library call, with the line of its first use.
        self.names: dict[str, Site | None] = {}
        for step in self.work:
            self.names.setdefault(name_of(step), first_site(step.sites))
        self.accesses_per_operation: dict[int, AccessCounts] = {}  # By the id of a simulated launch.
        self.sources: list[Source] = list({step.source.name: step.source for step in self.launches}.values())
        self.loop_counts = list(_loop_counts(self.plan.steps))
        shapes = [extent for output in self.plan.outputs for extent in output.shape]
        # Calls that agree in these take the same memory, and about the same time.
        self.amounts = [self.plan.arena_bytes, workspace_bytes(self.plan), *shapes, *self.loop_counts]
        addresses = (address for step in self.work for address in step.buffers)
        self.used_inputs: set[Any] = {address.position for address in addresses if address.space == "input"}
        pairs = (pair for written in self._written.values() for pair in written.addresses.items())
        self.temporaries = list({buffer: None for buffer, address in pairs if address.space == "arena"})

    def written(self, step: Launch | LibraryCall) -> Written:
        return self._written[id(step)]

    def kernels_of(self, step: Launch | LibraryCall, sizes: Sizes) -> list[Kernel]:
        if isinstance(step, Launch) and isinstance(step.kernel, Nest):
            return list(kernels_in(step.kernel.body))
        return [as_kernel(member, sizes) for member in self.written(step).members]

    def passes_of(self, launch: Launch, sizes: Sizes) -> list[int]:
        """Say how often each of its kernels runs at most, which is once unless the launch is a loop."""
        tasks = launch.kernel.body if isinstance(launch.kernel, Nest) else self.written(launch).members
        return [sizes(passes) for _, passes in passes_of(tasks)]

    def operations(self, launch: Launch, sizes: Sizes) -> list[int]:
        pairs = zip(self.kernels_of(launch, sizes), self.passes_of(launch, sizes), strict=True)
        return [passes * operations(kernel, sizes) for kernel, passes in pairs]

    def moved_bytes(self, step: Launch | LibraryCall, sizes: Sizes) -> int:
        if isinstance(step, LibraryCall):
            left, right, result = map(sizes, step.operation.elements)
            read = max(left, right) if step.buffers[0] is step.buffers[1] else left + right
            return read * itemsize(step.formats.operands) + result * itemsize(step.formats.result)
        passed = self.written(step).addresses  # A nest's own buffers are not among these.
        parts, passes = footprint(self.kernels_of(step, sizes), sizes), max(self.passes_of(step, sizes))
        met = [(buffer, nbytes) for part in parts for buffer, nbytes in part.items() if buffer in passed]
        return sum(min(passes * nbytes, sizes(buffer.nbytes)) for buffer, nbytes in met)

    def fits(self, sizes: Sizes) -> bool:
        return all(map(sizes, self.plan.guards))

    def valued_inputs(self) -> set[int]:
        """The integer inputs that decide whether it fits a call, or what that takes."""
        return {atom.args[0] for atom in atoms_in([*self.plan.guards, *self.amounts]) if atom.op == "value"}


def name_of(step: Launch | LibraryCall) -> str:
    return step.source.name if isinstance(step, Launch) else step.name


def as_kernel(piece: Piece, sizes: Sizes) -> Kernel:
    """Give a piece with its expressions. A library call becomes the product that it computes."""
    if not isinstance(piece, Extern):
        return piece
    return spelt_out(piece, type(piece.operation)(*map(sizes, piece.operation)))[-1]


def first_site(sites: Sequence[Site]) -> Site | None:
    return sites[0] if sites else None


def _loop_counts(steps: Sequence[Step]) -> Iterator[Extent]:
    for step in steps:
        if isinstance(step, Loop):
            yield step.count
            yield from _loop_counts(step.body)
        elif isinstance(step, Branch):
            yield from _loop_counts(step.then + step.otherwise)
