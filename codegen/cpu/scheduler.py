"""Picks the loop nest for each kernel on a CPU."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace

from ...runtime.extents import Sizes, at_start, product
from ...runtime.target import CpuTarget
from ..emit.routine import Routine
from ..ir.axes import simplified
from ..ir.checks import split_check
from ..ir.expressions import Buffer, Load
from ..ir.guards import Guarded
from ..ir.kernel import Kernel
from ..ir.splitting import is_long_product, part_length, split_reduction
from ..ir.tasks import Nest
from .epilogues import has_costly_epilogue, with_epilogue_apart
from .long_sums import split_product
from .loops import emit_loops
from .nests import NestWriter
from .packing import emit_packing
from .products import emit_product
from .rows import emit_rows
from .short_rows import has_short_rows, unrolled
from .tiled import Tiled, tiled_pieces

_LONG_CHECK = 8192  # Points. A check runs one at a time, so more are first searched in vectors.


class CpuScheduler(Guarded):
    def __init__(self, target: CpuTarget, sizes: Sizes, is_shared: bool = True) -> None:
        """`is_shared` says that several threads run each kernel."""
        super().__init__(sizes)
        self.target, self.is_shared = target, is_shared
        self._written: dict[Hashable, tuple[Routine, list[Buffer]]] = {}

    def pieces(self, kernel: Kernel, is_steady: Callable[[Load], bool]) -> list[Kernel]:
        is_long = kernel.dot is not None and self.holds(at_start(is_long_product(kernel)))
        parts = split_product(kernel, self.sizes, self.holds) if is_long else [kernel]
        return [piece for part in parts for piece in self._pieces(simplified(part, self.sizes), is_steady)]

    def _pieces(self, kernel: Kernel, is_steady: Callable[[Load], bool]) -> list[Kernel]:
        if kernel.dot:
            return tiled_pieces(
                kernel, self.target, self.sizes, set(filter(is_steady, kernel.loads)), self.is_shared
            )
        if has_short_rows(kernel, self.sizes):
            return [simplified(unrolled(kernel, self.target), self.sizes)]
        if has_costly_epilogue(kernel, self.target, self.sizes):
            rows, rest = with_epilogue_apart(kernel)
            return [*self._pieces(rows, is_steady), simplified(rest, self.sizes)]
        if kernel.check and self.sizes(product(kernel.shape)) > _LONG_CHECK:
            search, check = split_check(kernel)
            return [*split_reduction(search, part_length(search)), check]
        return split_reduction(kernel, part_length(kernel)) if kernel.divisible else [kernel]

    def within_nest(self) -> CpuScheduler:
        inner = CpuScheduler(self.target, self.sizes, is_shared=False)
        inner.guards = self.guards
        return inner

    def emit(self, kernel: Kernel | Nest, check_number: int) -> Routine:
        if isinstance(kernel, Nest):
            return NestWriter(kernel, self.target, lambda member: self.emit(member, 0)).routine()
        if isinstance(kernel.schedule, Tiled):
            return (emit_packing if kernel.prepares else emit_product)(kernel, self.target)
        if kernel.check or kernel.schedule:
            return self._emit_loops(kernel, check_number)
        form, buffers = kernel.form()  # Layers of one shape differ only in their buffers.
        if form not in self._written:
            self._written[form] = self._emit_loops(kernel, check_number), buffers
        routine, first = self._written[form]
        return replace(routine, buffers=tuple(buffers[first.index(buffer)] for buffer in routine.buffers))

    def _emit_loops(self, kernel: Kernel, check_number: int) -> Routine:
        if kernel.order == "interleaved":
            return emit_rows(kernel, self.target)
        return emit_loops(kernel, self.target, check_number)
