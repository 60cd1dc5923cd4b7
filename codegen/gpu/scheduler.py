"""Picks the schedule for each kind of kernel. None uses atomics, so every run gives the same bits."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from ...runtime.extents import Sizes
from ...runtime.plan import Address, LibraryCall, Substitution
from ...runtime.target import GpuTarget
from ..emit.routine import STATUS, Routine
from ..ir.arena import Life
from ..ir.axes import simplified
from ..ir.expressions import Buffer, Load
from ..ir.guards import Guarded
from ..ir.kernel import Kernel
from ..ir.splitting import is_long_product
from ..ir.tasks import Extern, Nest, Piece, Task, kernels_in
from .attention import write_chain
from .chains import Parts, with_chains
from .checks import check_pieces, write_check
from .core_products import CoreTile, core_tiles_for, write_core_product
from .dialect import GpuDialect
from .folds import fold_pieces, write_folds
from .libraries import Delegation, delegation
from .loops import Persistent, with_small_loops_fused, write_loop
from .maps import write_map
from .packing import Launched, Packer, members_of, packed_kernel
from .products import write_product
from .running import running_pieces, write_running
from .scatter import SortedScatter, is_long_scatter, scatter_pieces, write_scatter, write_sorted_scatter
from .single_precision import refuse_float64
from .sorting import Merge, sort_pieces, write_merge
from .split_k import product_pieces, slices_for
from .storage import with_narrow_buffers
from .substitutes import spelt_out
from .tiles import Tile, problem_of, tiles_for
from .writer import Writer

_TILES_TRIED = 4
_LINGERING_BYTES, _LINGERING_LAUNCHES = 256 << 10, 8  # The bytes are for each multiprocessor.


class GpuScheduler(Guarded):
    def __init__(self, target: GpuTarget, sizes: Sizes, dialect: GpuDialect) -> None:
        super().__init__(sizes)
        self.target, self.dialect = target, dialect
        # If set, it picks among the ways to compute a product. The first is the one that the rules give.
        self.choose: Callable[[list[list[Piece]]], int] | None = None
        self._inputs: frozenset[Buffer] = frozenset()
        self._can_fail = False
        self._tile_ranks: dict[Kernel, int] = {}

    def rewritten(self, tasks: Sequence[Task], kept: Collection[Buffer]) -> Sequence[Task]:
        """Give the same effect on the `kept` buffers, with less traffic to device memory."""
        if self.target.vector_bytes:
            return tasks
        return with_chains(with_narrow_buffers(tasks, kept), kept, self.target, self.sizes, self.holds)

    def prepare(self, tasks: Sequence[Task], inputs: Collection[Buffer]) -> None:
        """Looks at the whole program, before `pieces`."""
        self._inputs, self._can_fail = frozenset(inputs), any(kernel.check for kernel in kernels_in(tasks))

    def with_loops_fused(self, tasks: Sequence[Task]) -> Sequence[Task]:
        """Before `pieces`. On a CPU a launch is cheap, and a barrier is not."""
        if self.target.vector_bytes:
            return tasks
        return with_small_loops_fused(tasks, self.target, self.sizes, self.holds)

    def packed(self, tasks: Sequence[Task], keep_order: bool) -> tuple[Task, ...]:
        """After `pieces`."""

        def status(task: Launched) -> tuple[set[Buffer], set[Buffer]]:
            return {STATUS} if self._is_guarded(task) else set(), {STATUS} if task.can_fail else set()

        packer = Packer(self.target, self.sizes, keep_order, lambda kernel: self._written(kernel, 0), status)
        return packer.packed(tasks)

    def lingering(self, lives: Mapping[Buffer, Life]) -> dict[Buffer, Life]:
        """Keep small buffers a little longer: a kernel that reuses one must wait for its last reader."""
        most = _LINGERING_BYTES * self.target.multiprocessors * (self.target.language == "CUDA")
        return {
            buffer: Life(first, last + _LINGERING_LAUNCHES * (self.sizes(buffer.nbytes) < most))
            for buffer, (first, last) in lives.items()
        }

    def pieces(self, kernel: Kernel, is_steady: Callable[[Load], bool] = lambda _: False) -> Sequence[Piece]:
        return self._product_pieces(kernel) if kernel.dot else self._own_pieces(kernel)

    def pieces_of_call(self, call: Extern) -> Sequence[Piece]:
        """A convolution that lowering gave to cuDNN stays there, unless its substitute is quicker."""
        if self.choose is None:
            return [call]
        ways: list[list[Piece]] = [
            [call],
            [x for kernel in spelt_out(call) for x in self._own_pieces(kernel)],
        ]
        return ways[self.choose(ways)]

    def within_nest(self) -> GpuScheduler:
        return self

    def emit(self, kernel: Kernel | Nest, check_number: int) -> Routine:
        if isinstance(kernel, Nest):
            return self._written_nest(kernel).finish()
        return self._written(kernel, check_number).finish()

    def library_call(
        self, task: Extern, buffers: tuple[Address, ...], substitute: Substitution
    ) -> LibraryCall:
        return LibraryCall(
            task.operation, task.formats, buffers, task.workspace_bytes, substitute, task.sites
        )

    def _is_worthwhile(self, offer: Delegation) -> bool:
        """A library rounds in its own way, so the answer is guarded: equal sizes get it in every plan."""
        answer = self.holds(offer.worthwhile)
        self.guards += offer.guards if answer else ()
        return answer

    def _product_pieces(self, kernel: Kernel) -> list[Piece]:
        offer = delegation(kernel, self.target, self.sizes, self._inputs)
        first, *rest = self._own_pieces(kernel)
        ways: list[list[Piece]] = [[first, *rest]]
        for rank in range(1, min(_TILES_TRIED, len(self._tiles(first)))) if self.choose else ():
            self._tile_ranks[other := replace(first)] = rank
            ways.append([other, *rest])
        if offer:
            called = [
                piece
                for each in offer.pieces
                for piece in ([each] if isinstance(each, Extern) else self._own_pieces(each))
            ]
            ways.insert(0 if self._is_worthwhile(offer) else len(ways), called)
        chosen = ways[self.choose(ways) if self.choose else 0]
        if offer and chosen is called:
            self.guards += offer.guards
        return chosen

    def _tiles(self, kernel: Kernel) -> Sequence[Tile | CoreTile]:
        if self.target.vector_bytes:
            return core_tiles_for(kernel, self.target, self.sizes)
        slices = slices_for(kernel, self.target, self.holds)
        return tiles_for(problem_of(kernel, self.sizes), slices, self.target)

    def _own_pieces(self, kernel: Kernel) -> list[Kernel]:
        # A team counts a row's points straight through, so inner axes can merge whatever the order.
        plain = simplified(replace(kernel, order="sequential", divisible=False), self.sizes)
        kernel = replace(plain, order=kernel.order)
        if kernel.check:
            return check_pieces(kernel, self.target, self.sizes, self.holds)
        if not kernel.inner:
            return [kernel]
        if kernel.order == "scatter":
            return scatter_pieces(kernel, self.target, self.sizes, self.holds(is_long_scatter(kernel)))
        if kernel.dot:
            return product_pieces(kernel, self.target, self.holds(is_long_product(kernel)))
        if kernel.is_sort:
            return sort_pieces(kernel)
        if kernel.is_running:
            return running_pieces(kernel, self.target)
        return fold_pieces(kernel, self.target, self.holds)

    def _is_guarded(self, kernel: Launched) -> bool:
        """So that a failed call changes no shared variable, without a wait between its checks and updates."""
        return self._can_fail and not self._inputs.isdisjoint(kernel.writes)

    def _written(self, kernel: Kernel, check_number: int) -> Writer:
        members = members_of(kernel)
        writer = Writer(kernel, self.target, self.dialect, len(members))
        for member in members:
            with writer.member(member, self._is_guarded(member)):
                self._write(writer, check_number)
        return writer

    def _written_nest(self, nest: Nest) -> Writer:
        whole = packed_kernel(list(kernels_in(nest.body)))
        writer = Writer(whole, self.target, self.dialect, 1)
        with writer.member(next(kernels_in(nest.body)), self._is_guarded(nest)):
            if isinstance(nest.schedule, Persistent):
                write_loop(writer, nest, self.sizes)
            else:
                write_chain(writer, Parts.of(nest), self.sizes)
        return writer

    def _write(self, writer: Writer, check_number: int) -> None:
        kernel = writer.kernel
        if not self.target.has_float64:
            refuse_float64(kernel)
        if kernel.check:
            write_check(writer, self.sizes, check_number)
        elif isinstance(kernel.schedule, Merge):
            write_merge(writer)
        elif isinstance(kernel.schedule, SortedScatter):
            write_sorted_scatter(writer)
        elif not kernel.inner:
            write_map(writer, self.sizes)
        elif kernel.order == "scatter":
            write_scatter(writer)
        elif kernel.dot:
            tile = self._tiles(kernel)[self._tile_ranks.get(kernel, 0)]
            if isinstance(tile, CoreTile):
                write_core_product(writer, tile)
            else:
                write_product(writer, self.sizes, tile)
        elif kernel.is_running:
            write_running(writer, self.sizes)
        else:
            write_folds(writer, self.sizes)
