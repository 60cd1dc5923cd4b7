"""Hands large products to cuBLAS, and those over overlapping windows to cuDNN.

A product becomes up to four stages: a copy of each operand that the library cannot read where it lies, the
call, and a map for the epilogue. A call starts at the start of its buffers, so that a batch sliced from a
data set is copied to a fixed address. Everything is read from the strides; which Op made them is unknown.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Container, Sequence
from typing import NamedTuple, TypeAlias

from ...runtime.extents import Extent, Sizes, atoms_in, equal, exact_quotient, less, product
from ...runtime.plan import Correlation, MatrixProduct
from ...runtime.target import GpuTarget
from ..ir.axes import dense_index
from ..ir.expressions import Buffer, Index, Load, load, rebuild
from ..ir.kernel import Kernel, Store
from ..ir.tasks import Extern, Stage

# Below these, a fused epilogue and one launch should beat a library's better inner loop.
_LEAST_WORK, _LEAST_WORK_ON_TENSOR_CORES = 1 << 26, 1 << 24
_LEAST_SIDE, _LEAST_CHANNELS = 32, 16
_INT_LIMIT = 2**31
_CUBLAS_BYTES, _CUDNN_SPARE_BYTES = 4 << 20, 32 << 20

Layout: TypeAlias = list[tuple[Extent, Extent]]  # Each axis's extent and stride, the slowest first.


class Delegation(NamedTuple):
    stages: list[Stage]
    guards: list[Extent]  # What the stages assume.
    worthwhile: Extent  # The fixed rule, as a condition on the sizes.


class _Window(NamedTuple):
    """Two axes that slide over one of the images. The default is an axis of length 1."""

    position: list[int]
    tap: list[int]
    unit: Extent = 0  # The images' own stride.
    stride: int = 1
    dilation: int = 1


def delegation(
    kernel: Kernel, target: GpuTarget, sizes: Sizes, inputs: Container[Buffer]
) -> Delegation | None:
    """None if none of the target's libraries can compute this kernel's product."""
    dot = kernel.dot
    if not target.libraries or not dot or dot.dtype not in ("float32", "float64"):
        return None
    if any(arg.operands or arg.dtype != dot.dtype for arg in dot.args):
        return None
    return _Matcher(kernel, target, sizes, inputs).match()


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
        self.stages: list[Stage] = []
        self.guards: list[Extent] = []
        stored = kernel.stores[0].target.index
        real = [axis for axis, extent in enumerate(kernel.shape) if extent != 1]
        self.summed = [axis for axis in real if axis >= kernel.outer]
        self.outer = sorted(real[: len(real) - len(self.summed)], key=lambda a: -abs(sizes(stored.stride(a))))
        self.least_work = _LEAST_WORK if kernel.precision == "float32" else _LEAST_WORK_ON_TENSOR_CORES

    def match(self) -> Delegation | None:
        a, b = self.dot.args
        assert isinstance(a, Load) and isinstance(b, Load)
        sliding = [any(len(axes) > 1 for axes in self._overlapping(operand)) for operand in (a, b)]
        if not any(sliding):
            worthwhile = self._matrix_product(a, b) if "cuBLAS" in self.target.libraries else None
        elif not all(sliding) and "cuDNN" in self.target.libraries and self.dot.dtype == "float32":
            worthwhile = self._correlation(a, b) if sliding[0] else self._correlation(b, a)
        else:
            return None
        return None if worthwhile is None else Delegation(self.stages, self.guards, worthwhile)

    def _holds(self, condition: Extent) -> bool:
        if any(atom.op == "counter" for atom in atoms_in([condition])):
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

    def _dense(self, operand: Load, layout: Layout) -> Buffer:
        """A buffer that starts with these elements of an operand, in this order."""
        if operand.index.offset == 0 and _common_stride(layout) == 1:
            return operand.buffer
        layout = [(extent, stride) for extent, stride in layout if extent != 1]
        shape, sites = tuple(extent for extent, _ in layout), self.kernel.sites
        index = Index(operand.index.offset)
        index = sum((Index.along(axis) * stride for axis, (_, stride) in enumerate(layout)), index)
        copy = Buffer(operand.dtype, product(shape), (*sites, None)[0])
        store = Store(load(copy, Index.dense(shape)), load(operand.buffer, index))
        self.stages.append(Kernel(shape, len(shape), (store,), prepares=True, sites=sites))
        return copy

    def _call(
        self, operation: MatrixProduct | Correlation, a: Buffer, b: Buffer, axes: list[int], workspace: Extent
    ) -> None:
        """`axes` are the result's, in the order in which the library writes them."""
        kernel, index = self.kernel, dense_index(axes, self.kernel.shape)
        result = kernel.stores[0].buffer
        is_direct = kernel.stores == (Store(load(result, index), self.dot),) and result not in self.inputs
        if not is_direct:
            result = Buffer(self.dot.dtype, self._count(axes), (*kernel.sites, None)[0])
        self.stages.append(Extern(operation, (a, b), (result,), workspace, kernel.precision, kernel.sites))
        if not is_direct:
            rest = Kernel(kernel.shape[: kernel.outer], kernel.outer, kernel.stores, sites=kernel.sites)
            new = rebuild(rest.all_roots, lambda expr: load(result, index) if expr is self.dot else expr)
            self.stages.append(rest.rewritten(new))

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
        workspace = _CUBLAS_BYTES * (8 if self.target.architecture >= 90 else 1)  # As NVIDIA recommends.
        self._call(operation, a, b, batch + rows + columns, workspace)
        return less(self.least_work - 1, operation.multiply_adds) * _within(_LEAST_SIDE, sides)

    def _matrix(
        self, operand: Load, batch: list[int], rows: list[int], columns: list[int]
    ) -> tuple[Buffer, Extent, Extent, Extent]:
        """The buffer, the pitch, the stride between batches, and whether it is transposed."""
        step, down, across = (_common_stride(self._layout(operand, axes)) for axes in (batch, rows, columns))
        if operand.index.offset == 0 and step is not None:
            for transposed, (pitch, unit, run) in enumerate([(down, across, columns), (across, down, rows)]):
                if unit == 1 and pitch is not None:
                    fits = less(self._count(run) - 1, pitch) * less(pitch, _INT_LIMIT) * less(0, step)
                    if self._holds(fits):
                        return operand.buffer, pitch, step, transposed
        dense = self._dense(operand, self._layout(operand, batch + rows + columns))
        return dense, self._count(columns), self._count(rows + columns), 0

    def _overlapping(self, operand: Load) -> list[list[int]]:
        """An operand's axes, the slowest first, with those whose elements interleave in one list."""
        groups: list[list[int]] = []
        reach = 0
        steps = [(abs(self.sizes(stride)), axis) for axis, stride in operand.index.strides]
        for step, axis in sorted(steps):
            if (length := self.sizes(self.kernel.shape[axis])) > 1:
                if step > reach or not groups:
                    groups.append([])
                groups[-1].append(axis)
                reach += step * (length - 1)
        return groups[::-1]

    def _window(self, images: Load, position: int, tap: int) -> _Window | None:
        steps = images.index.stride(position), images.index.stride(tap)
        known = [self.sizes(step) for step in steps]
        if min(known) < 1:
            return None
        stride, dilation = (step // math.gcd(*known) for step in known)
        unit = exact_quotient(steps[0], stride)
        if unit is None or unit * dilation != steps[1]:
            return None
        return _Window([position], [tap], unit, stride, dilation)

    def _correlation(self, images: Load, other: Load) -> Extent | None:
        groups, own, filters = self._outer_axes(images, other)
        pairs = [sorted(axes) for axes in self._overlapping(images) if len(axes) > 1]
        if len(pairs) > 2 or not all(len(p) == 2 and p[0] in own and p[1] in self.summed for p in pairs):
            return None
        # The two passes differ only in which axis of each pair is summed. A filter is the smaller.
        kept, summed = (self._count(axes) for axes in zip(*pairs, strict=True))
        for_filters = self._holds(less(kept, summed))
        windows = [self._window(images, *(pair[::-1] if for_filters else pair)) for pair in pairs]
        down, across = [_Window([], []), *windows][-2:]
        if down is None or across is None or (for_filters and down.dilation * across.dilation > 1):
            return None  # The one repeatable algorithm for a filter's gradient need not take a dilation.
        positions, taps = down.position + across.position, down.tap + across.tap
        samples, channels = (
            sorted(
                set(axes) - {*positions, *taps}, key=lambda a: (-abs(self.sizes(images.index.stride(a))), a)
            )
            for axes in ((self.summed, own) if for_filters else (own, self.summed))
        )
        space = [
            ((self._count(w.position) - 1) * w.stride + (self._count(w.tap) - 1) * w.dilation + 1, w.unit)
            for w in (down, across)
        ]
        layout = self._layout(images, samples) + space + self._layout(images, groups + channels)
        output_axes, filter_axes = samples + positions + groups + filters, groups + filters + taps + channels
        counts = [product(extent for extent, _ in layout), self._count(output_axes), self._count(filter_axes)]
        if not self._holds(_within(1, counts)):
            return None
        operation = Correlation._make(
            [
                int(for_filters),
                *map(self._count, (samples, groups, channels, filters)),
                *(length for length, _ in space),
                *map(self._count, (down.position, across.position, down.tap, across.tap)),
                *(down.stride, across.stride, down.dilation, across.dilation),
            ]
        )
        read, written = (output_axes, filter_axes) if for_filters else (filter_axes, output_axes)
        operands = self._dense(images, layout), self._dense(other, self._layout(other, read))
        # Room for cuDNN to put all three tensors in another layout.
        self._call(operation, *operands, written, 4 * sum(counts) + _CUDNN_SPARE_BYTES)
        wide = _within(_LEAST_CHANNELS, [operation.channels, operation.filters])
        return less(self.least_work - 1, operation.multiply_adds) * wide
