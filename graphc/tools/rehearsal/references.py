"""What the CPU makes of a kernel, on the buffers of a card's plan."""

from __future__ import annotations

import ctypes
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from ...codegen.cpu.scheduler import CpuScheduler
from ...codegen.emit.routine import Routine
from ...codegen.gpu.scatter import SortedScatter
from ...codegen.gpu.sorting import Merge
from ...codegen.gpu.split_k import SplitK, is_split
from ...codegen.ir.dtypes import as_held, held_as
from ...codegen.ir.expressions import Buffer, Expr, Fold, cast
from ...codegen.ir.kernel import Kernel
from ...codegen.ir.tasks import Block, Piece, Task, kernels_in
from ...runtime import system
from ...runtime.cache import Cache
from ...runtime.cpu.loader import Loader
from ...runtime.extents import Sizes, atoms_in
from ...runtime.plan import ALIGNMENT, PoolSchedule
from ...runtime.toolchain import Compiler
from .points import batches, outer_shape
from .widening import widened

_POINTER, _INTEGER = ctypes.c_void_p, ctypes.c_int64
_CPU_KERNEL = ctypes.CFUNCTYPE(None, _POINTER, _POINTER, _INTEGER, _INTEGER, _POINTER)  # See `PoolSchedule`.
_THREADED_CYCLES = 2_000_000
_SAMPLED_TERMS, _FEWEST_RESULTS = 1 << 19, 16
_FILLER_PERIOD = 65521  # A prime, so that no stride meets the same values again.


def aligned_bytes(nbytes: int) -> np.ndarray:
    block = np.empty(nbytes + ALIGNMENT, np.uint8)
    return block[-block.ctypes.data % ALIGNMENT :][:nbytes]


def _widen(held: np.ndarray, wide: np.ndarray) -> None:
    if held.dtype == held_as("bfloat16"):
        np.left_shift(held, 16, out=wide.view("uint32"), dtype="uint32")
    else:
        wide[:] = held


def _narrow(wide: np.ndarray, held: np.ndarray) -> None:
    """Move back the values of a twin, which its kernel has already rounded."""
    if held.dtype == held_as("bfloat16"):
        np.right_shift(wide.view("uint32"), 16, out=held, casting="unsafe")
    else:
        held[:] = wide


def piece_on_cpu(piece: Piece) -> Kernel | None:
    """Restate one of a GPU's pieces for the CPU. A pass of a sort, for one, means something only to a GPU."""

    def in_float64(expr: Expr) -> Expr:  # A GPU compensates a float32 sum, and a CPU takes it in float64.
        if isinstance(expr, Fold) and (expr.op, expr.dtype, expr.running) == ("add", "float32", False):
            return cast(Fold("float64", "add", expr.args, expr.over, False), "float32")
        return expr

    if not isinstance(piece, Kernel) or isinstance(piece.schedule, Merge | SplitK):
        return None
    if isinstance(piece.schedule, SortedScatter) and piece.schedule.is_first:
        return None
    plain = Kernel(piece.shape, piece.outer, piece.stores, piece.order, limit=piece.limit)
    return plain.rebuilt(in_float64)


class References:
    """C for kernels, from the CPU's own scheduler. Checks are left out: they passed in the real call."""

    def __init__(self, kernels: Iterable[Kernel], sizes: Sizes, threads: Executor) -> None:
        self._target, self._threads = system.host_target(), threads
        self._cores = system.usable_cores()
        scheduler = CpuScheduler(self._target, sizes)
        self._routines: dict[Kernel, list[Routine]] = {}
        self._twins: dict[Kernel, dict[Buffer, Buffer]] = {}
        self._spare: list[np.ndarray] = []
        for kernel in kernels:
            twins = self._twins[kernel] = {}
            pieces = [widened(replace(kernel, check=None), twins)] if kernel.stores else []
            if pieces and kernel.limit is None:  # One that is already cut into parts must keep its axes.
                pieces = scheduler.pieces(pieces[0], lambda _: False)
            self._routines[kernel] = [scheduler.emit(piece, 0) for piece in pieces]

    def compile(self, compiler: Compiler, cache: Cache) -> None:
        sources = (routine.source for routines in self._routines.values() for routine in routines)
        self._kernels = Loader(compiler, cache, self._target).load(sources)

    def run(self, kernels: Sequence[Kernel], arrays: Mapping[Buffer, np.ndarray], sizes: Sizes) -> None:
        """Buffers that `arrays` lacks are scratch."""
        last_uses = {b: place for place, kernel in enumerate(kernels) for b in kernel.reads + kernel.writes}
        lent: dict[Buffer, np.ndarray] = {}

        def array_for(buffer: Buffer, owner: Buffer | None = None) -> np.ndarray:
            if buffer in arrays:
                return arrays[buffer]
            owner, nbytes = owner or buffer, sizes(buffer.nbytes)
            if owner not in lent:
                lent[owner] = self._borrow(nbytes)
            return lent[owner][:nbytes].view(held_as(buffer.dtype))

        for place, kernel in enumerate(kernels):
            twins = self._twins[kernel]
            # No kernel uses bfloat16 itself, so scratch of that dtype stays wide from one to the next.
            owners = {wide: b for b, wide in twins.items() if b.dtype == "bfloat16" and b not in arrays}
            pairs = {b: (array_for(b), array_for(wide)) for b, wide in twins.items() if wide not in owners}
            for narrow, wide in pairs.values():
                _widen(narrow, wide)
            for routine in self._routines[kernel]:
                self._run(routine, [array_for(b, owners.get(b)) for b in routine.buffers], sizes)
            for narrow, wide in (pairs[b] for b in pairs.keys() & kernel.writes):
                _narrow(wide, narrow)
            self._spare += [lent.pop(b) for b in list(lent) if last_uses.get(b, place) == place]

    def release_scratch(self) -> None:
        self._spare.clear()

    def _borrow(self, nbytes: int) -> np.ndarray:
        """Reuse a block, since the page faults of a new one cost more than most kernels."""
        self._spare.sort(key=len)
        for place, block in enumerate(self._spare):
            if block.size >= nbytes:
                return self._spare.pop(place)
        return aligned_bytes(nbytes)

    def run_tasks(self, tasks: Sequence[Task], arrays: Mapping[Buffer, np.ndarray], sizes: Sizes) -> None:
        """Run a nest's body: kernels, and loops of known length around them."""
        for is_loop, group in itertools.groupby(tasks, lambda task: isinstance(task, Block)):
            if not is_loop:
                self.run(list(kernels_in(list(group))), arrays, sizes)
                continue
            for loop in group:
                assert isinstance(loop, Block)
                [atom] = atoms_in(loop.counters)
                for number in range(sizes(loop.count)):
                    self.run_tasks(
                        loop.body, arrays, Sizes(sizes.inputs, sizes.counters | {atom.args[0]: number})
                    )

    def _run(self, routine: Routine, arrays: Sequence[np.ndarray], sizes: Sizes) -> None:
        assert isinstance(routine.schedule, PoolSchedule)
        pointers = np.array([array.ctypes.data for array in arrays], np.uint64)
        scalars = np.array([*map(sizes, routine.scalars), 0], np.int64)
        function = _CPU_KERNEL(self._kernels[routine.source.name].address)
        tasks, scratch_bytes = sizes(routine.schedule.tasks), sizes(routine.schedule.scratch_bytes)

        def run_tasks(span: tuple[int, int]) -> None:
            scratch = aligned_bytes(scratch_bytes)
            function(pointers.ctypes.data, scalars.ctypes.data, *span, scratch.ctypes.data)

        shares = min(tasks, self._cores, 1 + sizes(routine.schedule.work) // _THREADED_CYCLES)
        if shares > 1:
            ends = (tasks * share // shares for share in range(shares + 1))
            list(self._threads.map(run_tasks, itertools.pairwise(ends)))
        elif tasks:
            run_tasks((0, tasks))


def compute_product(
    kernel: Kernel, rows: np.ndarray, arrays: Mapping[Buffer, np.ndarray], sizes: Sizes
) -> np.ndarray:
    """Store some results of a bare product, which are added up in float64, and give their positions."""
    assert kernel.dot
    [store], positions = kernel.stores, [rows[:0]]
    with np.errstate(all="ignore"):
        for points in batches(kernel, rows, sizes):
            a, b = (
                np.broadcast_to(x.low, points.shape) for x in points.bounds(kernel.dot.args, arrays, True)
            )
            positions.append(points.place(store.target.index).ravel())
            totals = np.multiply(a, b, dtype="float64").sum(-1)
            arrays[store.buffer][positions[-1]] = as_held(totals, store.buffer.dtype)
    return np.concatenate(positions)


def sample_product(kernel: Kernel, arrays: Mapping[Buffer, np.ndarray], sizes: Sizes) -> np.ndarray:
    """Compute a sample of a bare product's results, in all their parts, and give its positions.

    The other results are drawn from these, so that the next piece has likely values to read.
    """
    shape, random = outer_shape(kernel, sizes), np.random.default_rng(0)
    parts = shape[0] if is_split(kernel) else 1
    results, terms = math.prod(shape) // parts, math.prod(map(sizes, kernel.shape[kernel.outer :]))
    count = max(_SAMPLED_TERMS // max(terms, 1), _FEWEST_RESULTS)
    if count >= results:
        return compute_product(kernel, np.arange(parts * results), arrays, sizes)
    rows = np.union1d([0, results - 1], random.integers(results, size=count))
    positions = compute_product(kernel, np.add.outer(np.arange(parts) * results, rows).ravel(), arrays, sizes)
    result = arrays[kernel.writes[0]][: parts * results]
    known, whole = result[positions], result.size - result.size % _FILLER_PERIOD
    filler = random.choice(known, _FILLER_PERIOD)
    result[:whole].reshape(-1, _FILLER_PERIOD)[...] = filler
    result[whole:] = filler[: result.size - whole]
    result[positions] = known
    return positions
