"""Ties each of a GPU's stages to the kernel of the program that it is a part of."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from ...codegen.emit.routine import Routine
from ...codegen.gpu.dialect import CUDA_C
from ...codegen.gpu.scheduler import GpuScheduler
from ...codegen.ir.expressions import Buffer, Load
from ...codegen.ir.kernel import Kernel
from ...codegen.ir.tasks import Extern, Nest, Stage, Task
from ...runtime.extents import Sizes
from ...runtime.plan import Address, LibraryCall, Substitution
from ...runtime.target import GpuTarget


@dataclass(frozen=True, eq=False)
class Unit:
    """One kernel of the program, and the stages that the card runs in its place."""

    kernel: Kernel
    stages: list[Stage]

    @property
    def is_staged(self) -> bool:
        """Whether it is anything but one generated kernel."""
        return len(self.stages) > 1 or isinstance(self.stages[0], Extern)


class Recorder(GpuScheduler):
    """Schedules as for the card, and notes what became of each kernel."""

    def __init__(self, target: GpuTarget, sizes: Sizes) -> None:
        super().__init__(target, sizes, CUDA_C)
        self.tasks: Sequence[Task] = ()  # The program's, once they are rewritten for the card.
        self.emitted: list[tuple[Kernel | Nest, Routine]] = []
        self.called: list[Extern] = []
        self._places: dict[Stage | Buffer, tuple[Unit, int]] = {}

    def rewritten(self, tasks: Sequence[Task], kept: Collection[Buffer]) -> Sequence[Task]:
        self.tasks = super().rewritten(tasks, kept)
        return self.tasks

    def stages(self, kernel: Kernel, is_steady: Callable[[Load], bool] = lambda _: False) -> Sequence[Stage]:
        unit = Unit(kernel, list(super().stages(kernel, is_steady)))
        self._places |= {_identity(stage): (unit, place) for place, stage in enumerate(unit.stages)}
        return tuple(unit.stages)

    def emit(self, kernel: Kernel | Nest, check_number: int) -> Routine:
        self.emitted.append((kernel, super().emit(kernel, check_number)))
        return self.emitted[-1][1]

    def library_call(
        self, task: Extern, buffers: tuple[Address, ...], substitute: Substitution
    ) -> LibraryCall:
        self.called.append(task)
        return super().library_call(task, buffers, substitute)

    def unit_of(self, stage: Stage) -> Unit | None:
        """Find the unit of a stage of the finished plan, which then lists the stage in that form."""
        if _identity(stage) not in self._places:
            return None
        unit, place = self._places[_identity(stage)]
        unit.stages[place] = stage
        return unit


def _identity(stage: Stage) -> Stage | Buffer:
    """A copy is made anew when it is hoisted from a loop, but keeps its buffer."""
    return stage.writes[0] if isinstance(stage, Kernel) and stage.prepares else stage
