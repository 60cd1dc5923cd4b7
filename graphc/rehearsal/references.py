"""What the CPU makes of one step of a card's plan, on that plan's own buffers."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..codegen.cpu.scheduler import CpuScheduler
from ..codegen.emit.routine import Routine
from ..codegen.gpu.products import PartialProduct
from ..codegen.gpu.scatter import SortedScatter
from ..codegen.ir.expressions import Buffer, Expr, Fold, Load, cast, rebuild
from ..codegen.ir.kernel import Kernel
from ..runtime import system
from ..runtime.cache import Cache
from ..runtime.cpu.loader import Loader
from ..runtime.device import aligned_copy
from ..runtime.extents import Sizes
from ..runtime.plan import Correlation, LibraryCall, MatrixProduct, PoolSchedule
from ..runtime.toolchain import Compiler

_POINTER, _INTEGER = ctypes.c_void_p, ctypes.c_int64
_CPU_KERNEL = ctypes.CFUNCTYPE(None, _POINTER, _POINTER, _INTEGER, _INTEGER, _POINTER)  # See `PoolSchedule`.


def unwritten(nbytes: int) -> np.ndarray:
    """Aligned bytes in which every float reads as NaN."""
    return aligned_copy(np.broadcast_to(np.uint8(0xFF), (nbytes,)))


def has_reference(kernel: Kernel) -> bool:
    """A pass of a sort, for one, means something only to a GPU."""
    if isinstance(kernel, PartialProduct):
        return not any(operand.operands for operand in kernel.folds[0].args)
    return type(kernel) in (Kernel, SortedScatter)


class References:
    """C for each kernel, from the CPU's own scheduler. Checks are left out: they passed in the real call."""

    def __init__(self, kernels: Iterable[Kernel], sizes: Sizes, compiler: Compiler, cache: Cache) -> None:
        target = system.host_target()
        scheduler = CpuScheduler(target, sizes)
        self._routines: dict[Kernel, list[Routine]] = {}
        for kernel in filter(has_reference, kernels):
            stages = []
            if kernel.stores and not isinstance(kernel, PartialProduct):
                plain = _plain(kernel)
                # One that is already cut into parts must keep its axes.
                stages = scheduler.stages(plain, lambda _: False) if plain.limit is None else [plain]
            self._routines[kernel] = [scheduler.emit(stage, 0) for stage in stages]
        sources = (routine.source for routines in self._routines.values() for routine in routines)
        self._kernels = Loader(compiler, cache, target).load(sources)

    def run(self, kernel: Kernel, arrays: Mapping[Buffer, np.ndarray], sizes: Sizes) -> None:
        if isinstance(kernel, PartialProduct):
            _partial_product(kernel, arrays, sizes)
        own = dict(arrays)
        for routine in self._routines[kernel]:
            assert isinstance(routine.schedule, PoolSchedule)
            own |= {b: unwritten(sizes(b.nbytes)) for b in routine.buffers if b not in own}
            pointers = np.array([own[buffer].ctypes.data for buffer in routine.buffers], np.uint64)
            scalars = np.array([*map(sizes, routine.scalars), 0], np.int64)
            scratch = unwritten(sizes(routine.schedule.scratch_bytes))
            if tasks := sizes(routine.schedule.tasks):
                function = _CPU_KERNEL(self._kernels[routine.source.name].address)
                function(pointers.ctypes.data, scalars.ctypes.data, 0, tasks, scratch.ctypes.data)


def _plain(kernel: Kernel) -> Kernel:
    def widened(expr: Expr) -> Expr:  # A GPU compensates a float32 sum, and a CPU takes it in float64.
        if isinstance(expr, Fold) and (expr.op, expr.dtype, expr.running) == ("add", "float32", False):
            return cast(Fold("float64", "add", expr.args, expr.over, False), "float32")
        return expr

    plain = Kernel(kernel.shape, kernel.outer, kernel.stores, kernel.order, limit=kernel.limit)
    return replace(plain.rewritten(rebuild(plain.all_roots, widened)), precision=kernel.precision)


def _partial_product(kernel: PartialProduct, arrays: Mapping[Buffer, np.ndarray], sizes: Sizes) -> None:
    shape, step, summed = [*map(sizes, kernel.shape)], sizes(kernel.step), kernel.outer
    kept = list(range(1, summed))

    def offsets(operand: Load, axes: Sequence[int]) -> np.ndarray:
        strides = (np.arange(shape[axis]) * sizes(operand.index.stride(axis)) for axis in axes)
        return sum(np.ix_(*strides), np.zeros((), np.int64))

    sides = []
    for operand in kernel.folds[0].args:
        assert isinstance(operand, Load)
        own = [axis for axis in kept if axis in operand.axes]
        starts = offsets(operand, own)[..., None] + sizes(operand.index.offset)
        sides.append((arrays[operand.buffer], own, starts, offsets(operand, sorted(kernel.inner)).ravel()))
    varying = sorted({axis for _, own, _, _ in sides for axis in own})
    for part, result in enumerate(arrays[kernel.writes[0]].reshape(shape[0], 1, *shape[1:summed])):
        window, operands = slice(part * step, (part + 1) * step), list[object]()
        for array, own, starts, terms in sides:
            operands += [array[starts + terms[window]].astype(result.dtype, copy=False), [*own, summed]]
        total = np.einsum(*operands, varying, optimize=True)  # type: ignore[call-overload]
        result[...] = total.reshape([shape[axis] if axis in varying else 1 for axis in kept])


def run_library_call(call: LibraryCall, arrays: Sequence[np.ndarray], sizes: Sizes) -> None:
    """In NumPy, so that the kernels after it have data."""
    if isinstance(call.operation, MatrixProduct):
        _multiply(list(map(sizes, call.operation)), *arrays)
    else:
        _correlate(Correlation._make(map(sizes, call.operation)), *arrays)


def _multiply(numbers: list[int], left: np.ndarray, right: np.ndarray, result: np.ndarray) -> None:
    batches, rows, columns, terms, *layouts = numbers

    def matrices(array: np.ndarray, height: int, width: int, layout: list[int]) -> np.ndarray:
        pitch, step, transposed = layout
        strides = (step, 1, pitch) if transposed else (step, pitch, 1)
        return as_strided(array, (batches, height, width), [array.itemsize * stride for stride in strides])

    total = matrices(left, rows, terms, layouts[:3]) @ matrices(right, terms, columns, layouts[3:])
    result[: total.size] = total.ravel()


def _correlate(operation: Correlation, first: np.ndarray, second: np.ndarray, result: np.ndarray) -> None:
    n = {name: int(value) for name, value in operation._asdict().items()}

    def shaped(array: np.ndarray, *names: str) -> np.ndarray:
        shape = [n[name] for name in names]
        return array[: np.prod(shape)].reshape(shape)

    flat_outputs, flat_filters = (second, result) if n["for_filters"] else (result, second)
    images = shaped(first, "samples", "height", "width", "groups", "channels")
    outputs = shaped(flat_outputs, "samples", "rows", "columns", "groups", "filters")
    filters = shaped(flat_filters, "groups", "filters", "filter_height", "filter_width", "channels")
    if not n["for_filters"]:
        outputs[...] = 0
    for group, i, j in itertools.product(*(range(n[k]) for k in ("groups", "filter_height", "filter_width"))):
        met = images[
            :, i * n["row_dilation"] :: n["row_stride"], j * n["column_dilation"] :: n["column_stride"]
        ]
        met = met[:, : n["rows"], : n["columns"], group]
        if n["for_filters"]:
            filters[group, :, i, j] = np.tensordot(outputs[:, :, :, group], met, ([0, 1, 2], [0, 1, 2]))
        else:
            outputs[:, :, :, group] += np.tensordot(met, filters[group, :, i, j], (3, 1))
