"""Ties each of a GPU's pieces to the kernel of the program that it is a part of."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from ...codegen.emit.routine import Routine
from ...codegen.gpu.dialect import CUDA_C
from ...codegen.gpu.scheduler import GpuScheduler
from ...codegen.ir.expressions import Buffer, Load
from ...codegen.ir.kernel import Kernel
from ...codegen.ir.tasks import Extern, Nest, Piece, Task
from ...runtime.extents import Sizes
from ...runtime.plan import Address, LibraryCall, Substitution
from ...runtime.target import GpuTarget


@dataclass(frozen=True, eq=False)
class Unit:
    """One kernel of the program, and the pieces that the card runs in its place."""

    kernel: Kernel
    pieces: list[Piece]

    @property
    def is_cut(self) -> bool:
        """Whether it is anything but one generated kernel."""
        return len(self.pieces) > 1 or isinstance(self.pieces[0], Extern)


class Recorder(GpuScheduler):
    """Schedules as for the card, and notes what became of each kernel."""

    def __init__(self, target: GpuTarget, sizes: Sizes) -> None:
        super().__init__(target, sizes, CUDA_C)
        self.tasks: Sequence[Task] = ()  # The program's, once they are rewritten for the card.
        self.emitted: list[tuple[Kernel | Nest, Routine]] = []
        self.called: list[Extern] = []
        self._places: dict[Piece | Buffer, tuple[Unit, int]] = {}

    def rewritten(self, tasks: Sequence[Task], kept: Collection[Buffer]) -> Sequence[Task]:
        self.tasks = super().rewritten(tasks, kept)
        return self.tasks

    def pieces(self, kernel: Kernel, is_steady: Callable[[Load], bool] = lambda _: False) -> Sequence[Piece]:
        unit = Unit(kernel, list(super().pieces(kernel, is_steady)))
        self._places |= {_identity(piece): (unit, place) for place, piece in enumerate(unit.pieces)}
        return tuple(unit.pieces)

    def emit(self, kernel: Kernel | Nest, check_number: int) -> Routine:
        self.emitted.append((kernel, super().emit(kernel, check_number)))
        return self.emitted[-1][1]

    def library_call(
        self, task: Extern, buffers: tuple[Address, ...], substitute: Substitution
    ) -> LibraryCall:
        self.called.append(task)
        return super().library_call(task, buffers, substitute)

    def unit_of(self, piece: Piece) -> Unit | None:
        """Find the unit of a piece of the finished plan, which then lists the piece in that form."""
        if _identity(piece) not in self._places:
            return None
        unit, place = self._places[_identity(piece)]
        unit.pieces[place] = piece
        return unit


def _identity(piece: Piece) -> Piece | Buffer:
    """A copy is made anew when it is hoisted from a loop, but keeps its buffer."""
    return piece.writes[0] if isinstance(piece, Kernel) and piece.prepares else piece
