"""Generated kernels that do what a library call does, on the same buffers, for when the library declines."""

from __future__ import annotations

from collections.abc import Sequence

from ...runtime.extents import Extent, Shape, product
from ...runtime.plan import Correlation, MatrixProduct, Operation
from ..ir.axes import dense_index
from ..ir.expressions import Buffer, Fold, Index, Load, load
from ..ir.kernel import Kernel, Store


def product_kernel(operation: Operation, dtype: str) -> Kernel:
    """Write an operation as one product, with a new buffer for each operand and for the result."""
    shape, outer, *indices = (
        _matrix_product(operation) if isinstance(operation, MatrixProduct) else _correlation(operation)
    )

    def access(index: Index) -> Load:
        last = sum(stride * (shape[axis] - 1) for axis, stride in index.strides)
        return load(Buffer(dtype, last + 1), index)

    total = Fold(dtype, "dot", tuple(map(access, indices)), frozenset(range(outer, len(shape))), False)
    return Kernel(shape, outer, (Store(access(dense_index(range(outer), shape)), total),))


def _matrix_product(sizes: MatrixProduct) -> tuple[Shape, int, Index, Index]:
    batch, row, column, term = map(Index.along, range(4))

    def place(down: Index, across: Index, pitch: Extent, transposed: Extent) -> Index:
        return across * pitch + down if transposed else down * pitch + across

    left = batch * sizes.left_batch_stride + place(row, term, sizes.left_pitch, sizes.left_transposed)
    right = batch * sizes.right_batch_stride + place(term, column, sizes.right_pitch, sizes.right_transposed)
    return (sizes.batches, sizes.rows, sizes.columns, sizes.terms), 3, left, right


def _correlation(sizes: Correlation) -> tuple[Shape, int, Index, Index]:
    positions = sizes.samples, sizes.rows, sizes.columns
    maps, taps = (sizes.groups, sizes.filters), (sizes.filter_height, sizes.filter_width, sizes.channels)
    axes = [Index.along(axis) for axis in range(8)]
    if sizes.for_filters:
        shape = (*maps, *taps, *positions)
        group, filter_, down, across, channel, sample, row, column = axes
        other = _row_major([sample, row, column, group, filter_], (*positions, *maps))
    else:
        shape = (*positions, *maps, *taps)
        sample, row, column, group, filter_, down, across, channel = axes
        other = _row_major([group, filter_, down, across, channel], (*maps, *taps))
    y = row * sizes.row_stride + down * sizes.row_dilation
    x = column * sizes.column_stride + across * sizes.column_dilation
    image = sizes.samples, sizes.height, sizes.width, sizes.groups, sizes.channels
    return shape, 5, _row_major([sample, y, x, group, channel], image), other


def _row_major(coordinates: Sequence[Index], shape: Shape) -> Index:
    return sum((each * product(shape[axis + 1 :]) for axis, each in enumerate(coordinates)), Index())
