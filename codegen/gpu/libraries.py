"""Hands large matrix products (matmul, GEMM) to cuBLAS, and says which convolutions go to cuDNN.

A product becomes up to four pieces: a copy of each operand that the library cannot read where it lies, the
call, and a map for the epilogue. A call starts at the start of its buffers, so that a batch sliced from a
data set is copied to a fixed address. A convolution is handed over whole, by `graphc.lowering.convolution`.
"""

from __future__ import annotations

import itertools
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from ...runtime.extents import Extent, Sizes, equal, follows_counter, larger, less, product
from ...runtime.plan import Correlation, Formats, MatrixProduct
from ...runtime.target import GpuTarget, Target
from ..ir.axes import dense_index
from ..ir.dtypes import itemsize
from ..ir.expressions import Buffer, Expr, Index, Load, cast, load
from ..ir.kernel import Kernel, Schedule, Store
from ..ir.tasks import Extern, Piece
from .substitutes import substitute_for

# Below these, a fused epilogue and one launch should beat a library's better inner loop.
_LEAST_WORK, _LEAST_WORK_ON_TENSOR_CORES = 1 << 26, 1 << 24
_LEAST_SIDE, _LEAST_CHANNELS = 32, 16
_INT_LIMIT = 2**31
_CUBLAS_BYTES, _CUDNN_SPARE_BYTES = 4 << 20, 32 << 20
_ARENA_GAPS = 64 << 10
_FIRST_ARCHITECTURES = {"float16": 70, "bfloat16": 80}  # Whose tensor cores take each dtype.

Layout: TypeAlias = list[tuple[Extent, Extent]]  # Each axis's extent and stride, the slowest first.


@dataclass(frozen=True)
class Bare(Schedule):
    """The schedule of a product for cuBLAS. Fusion gives it no epilogue, which can then join its readers."""


class Delegation(NamedTuple):
    pieces: list[Piece]
    guards: list[Extent]  # What the pieces assume.
    worthwhile: Extent  # The fixed rule, as a condition on the sizes.


def delegation(
    kernel: Kernel, target: GpuTarget, sizes: Sizes, inputs: Container[Buffer]
) -> Delegation | None:
    """Give None if cuBLAS cannot compute this kernel's product, as it cannot over overlapping windows."""
    dot = kernel.dot
    if "cuBLAS" not in target.libraries or not dot or dot.dtype not in ("float32", "float64"):
        return None
    if any(arg.operands or not isinstance(arg, Load) or _overlaps(arg, kernel, sizes) for arg in dot.args):
        return None
    return _Matcher(kernel, target, sizes, inputs).match()


def suits_cublas(kernel: Kernel, target: Target, sizes: Sizes) -> bool:
    offer = delegation(kernel, target, sizes, ()) if isinstance(target, GpuTarget) else None
    return offer is not None and bool(sizes(offer.worthwhile))


def operand_dtype(dtype: str, precision: str, target: GpuTarget) -> str:
    """Give the dtype in which tensor cores take operands that are rounded to `precision`."""
    is_narrow = precision in _FIRST_ARCHITECTURES and target.architecture >= _FIRST_ARCHITECTURES[precision]
    return precision if is_narrow else dtype


def suits_cudnn(sizes: Correlation, precision: str) -> Extent:
    """Give the fixed rule for a convolution, as a condition on its sizes."""
    wide = _within(_LEAST_CHANNELS, [sizes.channels, sizes.filters])
    return less(_least_work(precision) - 1, sizes.multiply_adds) * wide * _within(1, sizes.elements)


def cudnn_workspace(sizes: Correlation, formats: Formats) -> Extent:
    """Leave room for cuDNN to put all three tensors in another layout, or for the substitute's padding."""
    scratch = substitute_for(sizes, formats).scratch_bytes
    usual = itemsize(formats.operands) * sum(sizes.elements) + _CUDNN_SPARE_BYTES
    return larger(usual, scratch + scratch // 8 + _ARENA_GAPS)


def _least_work(precision: str) -> int:
    return _LEAST_WORK if precision == "float32" else _LEAST_WORK_ON_TENSOR_CORES


def _overlaps(operand: Load, kernel: Kernel, sizes: Sizes) -> bool:
    reach = 0
    for step, length in sorted((abs(sizes(s)), sizes(kernel.shape[a])) for a, s in operand.index.strides):
        if length > 1 and step <= reach:
            return True
        reach += step * (length - 1)
    return False


def _within(least: int, extents: Sequence[Extent]) -> Extent:
    return product(less(least - 1, extent) * less(extent, _INT_LIMIT) for extent in extents)


def _common_stride(layout: Layout) -> Extent | None:
    """That of the one axis which these make up, if they do."""
    layout = [(extent, stride) for extent, stride in layout if extent != 1]
    pairs = itertools.pairwise(layout)
    if any(slow != extent * fast for (_, slow), (extent, fast) in pairs):
        return None
    return layout[-1][1] if layout else 1


class _Matcher:
    def __init__(self, kernel: Kernel, target: GpuTarget, sizes: Sizes, inputs: Container[Buffer]) -> None:
        assert kernel.dot
        self.kernel, self.dot = kernel, kernel.dot
        self.target, self.sizes, self.inputs = target, sizes, inputs
        self.pieces: list[Piece] = []
        self.guards: list[Extent] = []
        stored = kernel.stores[0].target.index
        real = [axis for axis, extent in enumerate(kernel.shape) if extent != 1]
        self.summed = [axis for axis in real if axis >= kernel.outer]
        self.outer = sorted(real[: len(real) - len(self.summed)], key=lambda a: -abs(sizes(stored.stride(a))))
        self.dtype = operand_dtype(self.dot.dtype, kernel.precision, target)

    def match(self) -> Delegation | None:
        a, b = self.dot.args
        assert isinstance(a, Load) and isinstance(b, Load)
        worthwhile = self._matrix_product(a, b)
        return None if worthwhile is None else Delegation(self.pieces, self.guards, worthwhile)

    def _holds(self, condition: Extent) -> bool:
        if follows_counter(condition):
            return False
        self.guards.append(equal(condition, self.sizes(condition)))
        return bool(self.sizes(condition))

    def _count(self, axes: Sequence[int]) -> Extent:
        return product(self.kernel.shape[axis] for axis in axes)

    def _layout(self, access: Load, axes: Sequence[int]) -> Layout:
        return [(self.kernel.shape[axis], access.index.stride(axis)) for axis in axes]

    def _outer_axes(self, left: Load, right: Load) -> tuple[list[int], list[int], list[int]]:
        """Those of both operands, those that the right one lacks, and the rest."""
        return (
            [axis for axis in self.outer if axis in left.axes & right.axes],
            [axis for axis in self.outer if axis not in right.axes],
            [axis for axis in self.outer if axis in right.axes - left.axes],
        )

    def _is_at_hand(self, operand: Load) -> bool:
        return operand.index.offset == 0 and operand.dtype == self.dtype

    def _dense(self, operand: Load, layout: Layout) -> Buffer:
        """A buffer that starts with these elements of an operand, in this order."""
        if self._is_at_hand(operand) and _common_stride(layout) == 1:
            return operand.buffer
        layout = [(extent, stride) for extent, stride in layout if extent != 1]
        shape, sites = tuple(extent for extent, _ in layout), self.kernel.sites
        index = Index(operand.index.offset)
        index = sum((Index.along(axis) * stride for axis, (_, stride) in enumerate(layout)), index)
        copy = Buffer(self.dtype, product(shape), self.kernel.site)
        value: Expr = load(operand.buffer, index)
        value = value if value.dtype == self.dtype else cast(cast(value, self.dot.dtype), self.dtype)
        store = Store(load(copy, Index.dense(shape)), value)
        self.pieces.append(Kernel(shape, len(shape), (store,), prepares=True, sites=sites))
        return copy

    def _call(self, operation: MatrixProduct, a: Buffer, b: Buffer, axes: list[int]) -> None:
        """`axes` are the result's, in the order in which the library writes them."""
        kernel, index = self.kernel, dense_index(axes, self.kernel.shape)
        result = kernel.stores[0].buffer
        is_direct = (
            kernel.stores == (Store(load(result, index), cast(self.dot, result.dtype)),)
            and result.dtype in (self.dtype, self.dot.dtype)
            and result not in self.inputs
        )
        if not is_direct:
            result = Buffer(self.dot.dtype, self._count(axes), kernel.site)
        workspace = _CUBLAS_BYTES * (8 if self.target.architecture >= 90 else 1)  # As NVIDIA recommends.
        self.pieces.append(Extern(operation, (a, b), (result,), workspace, kernel.precision, kernel.sites))
        if not is_direct:
            rest = Kernel(kernel.shape[: kernel.outer], kernel.outer, kernel.stores, sites=kernel.sites)
            self.pieces.append(rest.replacing(self.dot, load(result, index)))

    def _matrix_product(self, left: Load, right: Load) -> Extent | None:
        if self.outer and self.outer[-1] in left.axes - right.axes:
            left, right = right, left
        batch, rows, columns = self._outer_axes(left, right)
        batches, *sides = map(self._count, (batch, rows, columns, self.summed))
        if not self._holds(_within(1, [batches, *sides])):
            return None
        a, *a_layout = self._matrix(left, batch, rows, self.summed)
        b, *b_layout = self._matrix(right, batch, self.summed, columns)
        operation = MatrixProduct._make([batches, *sides, *a_layout, *b_layout])
        self._call(operation, a, b, batch + rows + columns)
        return less(_least_work(self.kernel.precision) - 1, operation.multiply_adds) * _within(
            _LEAST_SIDE, sides
        )

    def _matrix(
        self, operand: Load, batch: list[int], rows: list[int], columns: list[int]
    ) -> tuple[Buffer, Extent, Extent, Extent]:
        """The buffer, the pitch, the stride between batches, and whether it is transposed."""
        step, down, across = (_common_stride(self._layout(operand, axes)) for axes in (batch, rows, columns))
        if self._is_at_hand(operand) and step is not None:
            for transposed, (pitch, unit, run) in enumerate([(down, across, columns), (across, down, rows)]):
                if unit == 1 and pitch is not None:
                    fits = less(self._count(run) - 1, pitch) * less(pitch, _INT_LIMIT) * less(0, step)
                    if self._holds(fits):
                        return operand.buffer, pitch, step, transposed
        dense = self._dense(operand, self._layout(operand, batch + rows + columns))
        return dense, self._count(columns), self._count(rows + columns), 0
