"""Generated kernels that do what a library call does. They run when it declines, and define it for tools."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ...runtime.extents import Extent, Shape, product
from ...runtime.plan import FILTERS, IMAGES, OUTPUT, Correlation, Formats, MatrixProduct, Operation
from ..ir.axes import dense_index
from ..ir.dtypes import NARROW_FLOATS
from ..ir.expressions import Buffer, Fold, Index, Load, cast, const, load
from ..ir.kernel import Kernel, Store
from ..ir.tasks import Extern, relocate


class Substitute(NamedTuple):
    """Kernels, of which the last is a product. Any buffer of theirs but these three is scratch."""

    kernels: list[Kernel]
    buffers: list[Buffer]  # Two operands, then the result.

    @property
    def scratch_bytes(self) -> Extent:
        return sum(buffer.nbytes for buffer in self.kernels[-1].reads if buffer not in self.buffers)


def substitute_for(operation: Operation, formats: Formats) -> Substitute:
    if isinstance(operation, MatrixProduct):
        return _matrix_product(operation, formats)
    return _correlation(operation, formats)


def spelt_out(call: Extern, operation: Operation | None = None) -> list[Kernel]:
    """Give the kernels on a call's own buffers. `operation` may hold its sizes as numbers."""
    kernels, buffers = substitute_for(operation or call.operation, call.formats)
    homes = {old: (new, 0) for old, new in zip(buffers, call.operands + call.results, strict=True)}
    moved = [relocate(replace(kernel, sites=call.sites), homes) for kernel in kernels]
    return [kernel for kernel in moved if isinstance(kernel, Kernel)]


def _product(shape: Shape, outer: int, left: Load, right: Load, result: Buffer) -> Kernel:
    dtype = "float32" if left.dtype in NARROW_FLOATS else left.dtype
    total = Fold(dtype, "dot", (left, right), frozenset(range(outer, len(shape))), False)
    target = load(result, dense_index(range(outer), shape))
    return Kernel(shape, outer, (Store(target, cast(total, result.dtype)),))


def _matrix_product(sizes: MatrixProduct, formats: Formats) -> Substitute:
    batch, row, column, term = map(Index.along, range(4))
    shape = sizes.batches, sizes.rows, sizes.columns, sizes.terms

    def matrix(step: Extent, down: Index, across: Index, pitch: Extent, transposed: Extent) -> Load:
        index = batch * step + (across * pitch + down if transposed else down * pitch + across)
        last = sum(stride * (shape[axis] - 1) for axis, stride in index.strides)
        return load(Buffer(formats.operands, last + 1), index)

    left = matrix(sizes.left_batch_stride, row, term, sizes.left_pitch, sizes.left_transposed)
    right = matrix(sizes.right_batch_stride, term, column, sizes.right_pitch, sizes.right_transposed)
    result = Buffer(formats.result, product(shape[:3]))
    return Substitute([_product(shape, 3, left, right, result)], [left.buffer, right.buffer, result])


def _row_major(coordinates: Sequence[Index], shape: Shape) -> Index:
    return sum((each * product(shape[axis + 1 :]) for axis, each in enumerate(coordinates)), Index())


def _among_zeros(
    source: Buffer, shape: Shape, space: Shape, starts: Shape, steps: Shape
) -> tuple[list[Kernel], Buffer, Shape]:
    """Spread a tensor's pixels over a larger `space` of zeros."""
    whole = (shape[0], *space, *shape[3:])
    if whole == shape and tuple(steps) == (1, 1):
        return [], source, shape
    spread, axes = Buffer(source.dtype, product(whole)), [Index.along(axis) for axis in range(5)]
    zeros = Store(load(spread, Index.along(0)), cast(const(0, "float32"), source.dtype))
    axes[1:3] = [at * step + Index(start) for at, start, step in zip(axes[1:3], starts, steps, strict=True)]
    copy = Store(load(spread, _row_major(axes, whole)), load(source, Index.dense(shape)), "set")
    return [Kernel((spread.size,), 1, (zeros,)), Kernel(shape, 5, (copy,))], spread, whole


def _correlation(sizes: Correlation, formats: Formats) -> Substitute:
    shapes, axes = sizes.shapes, [Index.along(axis) for axis in range(8)]
    buffers = [Buffer(formats.operands, product(shape)) for shape in shapes]
    pixels, taps = (sizes.height, sizes.width), (sizes.filter_height, sizes.filter_width)
    strides, padding = (sizes.row_stride, sizes.column_stride), (sizes.row_padding, sizes.column_padding)
    dilations = sizes.row_dilation, sizes.column_dilation

    def element(tensor: int, *coordinates: Index) -> Load:
        return load(buffers[tensor], _row_major(coordinates, shapes[tensor]))

    inner: Shape
    if sizes.computed == IMAGES:  # A correlation of the gradient, spread by the strides, with reversed taps.
        reach = [(length - 1) * dilation for length, dilation in zip(taps, dilations, strict=True)]
        space, starts = (
            tuple(a + sign * b for a, b in zip(reach, other, strict=True))
            for sign, other in ((1, pixels), (-1, padding))
        )
        kernels, spread, whole = _among_zeros(buffers[OUTPUT], shapes[OUTPUT], space, starts, strides)
        sample, y, x, group, channel, down, across, filter_ = axes
        y, x = y + Index(reach[0]) + down * -dilations[0], x + Index(reach[1]) + across * -dilations[1]
        inner, last = (*taps, sizes.filters), filter_
        other = element(FILTERS, group, filter_, down, across, channel)
    else:
        space = tuple(length + 2 * margin for length, margin in zip(pixels, padding, strict=True))
        kernels, spread, whole = _among_zeros(buffers[IMAGES], shapes[IMAGES], space, padding, (1, 1))
        if sizes.computed == FILTERS:
            group, filter_, down, across, last, sample, row, column = axes
            inner, other = shapes[OUTPUT][:3], element(OUTPUT, sample, row, column, group, filter_)
        else:
            sample, row, column, group, filter_, down, across, last = axes
            inner, other = shapes[FILTERS][2:], element(FILTERS, group, filter_, down, across, last)
        y, x = row * strides[0] + down * dilations[0], column * strides[1] + across * dilations[1]
    windows, result = load(spread, _row_major([sample, y, x, group, last], whole)), sizes.order[-1]
    kernels.append(_product((*shapes[result], *inner), 5, windows, other, buffers[result]))
    return Substitute(kernels, [buffers[tensor] for tensor in sizes.order])
