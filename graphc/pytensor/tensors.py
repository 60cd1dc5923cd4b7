"""The rows for PyTensor's shapes, indexing, reductions and products."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.scalar.basic as ps
from pytensor.compile.ops import DeepCopyOp, TypeCastingOp
from pytensor.tensor import basic, extra_ops, subtensor
from pytensor.tensor.blas.batched import BatchedDot
from pytensor.tensor.elemwise import CAReduce, DimShuffle
from pytensor.tensor.linalg.constructors import BlockDiagonal
from pytensor.tensor.math import Argmax, Dot, MulWithoutZeros
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.signal.conv import Convolve1d
from pytensor.tensor.sort import ArgSortOp, SortOp
from pytensor.tensor.type_other import NoneTypeT

from .. import tensor as T
from ..core import FLOATS, Constant, Variable
from ..core.ops import scalar, windows
from ..core.ops.contraction import contract
from ..core.ops.elemwise import cast
from ..core.ops.reduction import Kind, reduce
from ..core.ops.vectors import elements
from ..core.ops.views import Dim, broadcast, dims, dimshuffle, rebroadcast, reshape
from ..tensor.arguments import as_size, as_sizes, product, require
from ..tensor.indexing import index
from .layouts import along_length, long_axis_last, restored, transposed
from .translation import NoRow, PassesObjects, Row, Use

# For each scalar operation, the reduction and the operation on two scalars.
_REDUCTIONS: dict[type, tuple[Kind, Any]] = {
    ps.Add: ("sum", scalar.ADD),
    ps.Mul: ("prod", scalar.MUL),
    MulWithoutZeros: ("prod", scalar.MUL),
    ps.Maximum: ("max", scalar.MAXIMUM),
    ps.Minimum: ("min", scalar.MINIMUM),
    ps.AND: ("all", scalar.MINIMUM),
    ps.OR: ("top", scalar.MAXIMUM),
}


def _reduce(use: Use, x: Variable) -> Variable:
    order = long_axis_last(use.node.inputs[0])
    axes = order if use.op.axis is None else [axis % x.ndim for axis in use.op.axis]
    kept = [axis for axis in order if axis not in axes]
    result = _reduce_axes(use, transposed(x, order), [order.index(axis) for axis in axes])
    return restored(result, [sorted(kept).index(axis) for axis in kept])


def _reduce_axes(use: Use, x: Variable, axes: Sequence[int]) -> Variable:
    op, source = use.op, use.node.inputs[0].owner
    is_bitwise = isinstance(op.scalar_op, ps.AND | ps.OR) and use.dtype != "bool"
    if is_bitwise or type(op.scalar_op) not in _REDUCTIONS:
        raise NoRow
    kind, both = _REDUCTIONS[type(op.scalar_op)]
    x = cast(x, use.dtype if x.dtype == use.dtype == "float32" else op.acc_dtype or use.dtype)
    if x.dtype == "bool" and kind in ("sum", "prod"):
        kind = "top" if kind == "sum" else "all"
    if isinstance(op.scalar_op, MulWithoutZeros):
        found = reduce("prod", scalar.SELECT(scalar.EQ(x, 0), np.ones((), x.dtype), x), axes)
        return scalar.SELECT(reduce("top", scalar.NE(x, 0), axes), found, np.zeros((), x.dtype))
    if getattr(op, "initial", False):
        return _extreme_or_nothing(kind, x, axes)
    if axes and source and isinstance(source.op, basic.MakeVector) and (parts := elements(x)):
        return functools.reduce(both, parts)  # Such as the conditions on a distribution's parameters.
    return reduce(kind, x, axes)


def _extreme_or_nothing(kind: Kind, x: Variable, axes: Sequence[int]) -> Variable:
    """Give the extreme, which is infinite along an empty axis."""
    if x.dtype not in FLOATS:
        raise NoRow
    return reduce("top", x, axes) if kind == "max" else -reduce("top", -x, axes)


def _shuffle(use: Use, x: Variable) -> Variable:
    order = use.op.new_order
    return dimshuffle(rebroadcast(x, [one or k not in order for k, one in enumerate(x.broadcastable)]), order)


def _specify_shape(use: Use, x: Variable, *sizes: Variable) -> Variable:
    given = [k for k, size in enumerate(use.node.inputs[1:]) if not isinstance(size.type, NoneTypeT)]
    equal = [scalar.EQ(Dim(k)(x), as_size(sizes[k])) for k in given]
    cause = f"SpecifyShape: the shape is not {use.node.outputs[0].type.shape}"
    return require(x, equal, cause, "give the tensor the shape that is specified", "assertion")


def _make_vector(use: Use, *parts: Variable) -> Variable:
    return T.stack([cast(x, use.dtype) for x in parts]) if parts else Constant(np.zeros(0, use.dtype))


def _join_dims(use: Use, x: Variable) -> Variable:
    sizes, start, stop = dims(x), use.op.start_axis, use.op.start_axis + use.op.n_axes
    return reshape(x, [*sizes[:start], product(sizes[start:stop]), *sizes[stop:]])


def _split_dims(use: Use, x: Variable, shape: Variable) -> Variable:
    sizes, axis = dims(x), use.op.axis
    parts = as_sizes(shape, use.node.outputs[0].ndim - x.ndim + 1)
    return reshape(x, [*sizes[:axis], *parts, *sizes[axis + 1 :]])


def _split(use: Use, x: Variable, lengths: Variable) -> list[Variable]:
    axis, sizes = use.op.axis, as_sizes(lengths, use.op.len_splits)
    ends = [as_size(0), *itertools.accumulate(sizes)]
    fix = "give sizes of 0 or more that add up to the length of the axis"
    x = require(x, [scalar.EQ(ends[-1], Dim(axis)(x))], "Split sizes sum to another length", fix, "value")
    x = require(x, [size >= 0 for size in sizes], "Split sizes cannot be negative", fix, "value")
    return [index(x, (*[slice(None)] * axis, slice(*pair))) for pair in itertools.pairwise(ends)]


def _key(use: Use, indices: Sequence[Variable]) -> tuple[Any, ...]:
    if any(x.dtype == "bool" and not x.ndim for x in indices):
        raise NoRow
    return tuple(subtensor.unflatten_index_variables(indices, use.op.idx_list))


def _take(use: Use, x: Variable, *indices: Variable) -> Variable:
    return index(x, _key(use, indices))


def _write(use: Use, x: Variable, y: Variable, *indices: Variable) -> Variable:
    part = index(x, _key(use, indices))
    if not use.op.set_instead_of_inc and getattr(use.op, "ignore_duplicates", False):
        return T.set_subtensor(part, part + y)
    return T.inc_subtensor(part, y, set_instead_of_inc=use.op.set_instead_of_inc)


def _dot(use: Use, a: Variable, b: Variable) -> Variable:
    if a.ndim == b.ndim == 2 and (a.broadcastable[0] or b.broadcastable[1]):
        return contract(*along_length(a, [0, 1]), *along_length(b, [1, 2]), [0, 2])
    return T.matmul(cast(a, use.dtype), cast(b, use.dtype))


def _convolve(use: Use, x: Variable, kernel: Variable, is_full: Variable) -> Variable:
    """Convolve as NumPy does, for which either operand may be the longer."""
    n, m = Dim(0)(x), Dim(0)(kernel)
    margin = as_size(scalar.SELECT(is_full, m - 1, scalar.MAXIMUM(m - n, 0)))
    padded = windows.pad(x, 0, [windows.Placing(before=margin, step=1, total=n + 2 * margin)])
    sliding = windows.Sliding(positions=n + 2 * margin - m + 1, stride=1, length=m, dilation=1)
    return contract(windows.windows(padded, 0, [sliding]), [0, 1], kernel[::-1], [1], [0])


def _block_diagonal(use: Use, *blocks: Variable) -> Variable:
    tops, lefts = ([as_size(0), *itertools.accumulate(map(Dim(axis), blocks))] for axis in (0, 1))
    whole = T.zeros([tops[-1], lefts[-1]], use.dtype)
    for k, block in enumerate(blocks):
        whole = T.set_subtensor(whole[tops[k] : tops[k + 1], lefts[k] : lefts[k + 1]], block)
    return whole


def _argmax(use: Use, x: Variable) -> Variable:
    return T.zeros_like(x, "int64") if use.op.axis == () or not x.ndim else T.argmax(x, use.op.axis)


def _unchanged(use: Use, x: Variable) -> Variable:
    return x


ROWS: dict[type, Row] = {
    TypeCastingOp: PassesObjects(_unchanged),
    **dict.fromkeys([DeepCopyOp, basic.TensorFromScalar, basic.ScalarFromTensor], _unchanged),
    extra_ops.CpuContiguous: _unchanged,
    DimShuffle: _shuffle,
    Shape: lambda use, x: T.shape(x),
    Shape_i: lambda use, x: Dim(use.op.i)(x),
    SpecifyShape: _specify_shape,
    Reshape: lambda use, x, shape: reshape(x, as_sizes(shape, use.op.ndim)),
    JoinDims: _join_dims,
    SplitDims: _split_dims,
    basic.Alloc: lambda use, x, *sizes: broadcast(x, [*map(as_size, sizes)]),
    basic.AllocEmpty: lambda use, *sizes: broadcast(np.zeros((), use.dtype), [*map(as_size, sizes)]),
    basic.MakeVector: _make_vector,
    basic.Join: lambda use, *parts: T.concatenate([cast(x, use.dtype) for x in parts], use.op.axis),
    basic.Split: _split,
    basic.ARange: lambda use, start, stop, step: T.arange(start, stop, step, use.dtype),
    basic.Eye: lambda use, n, m, k: T.eye(n, m, k, use.dtype),
    basic.ExtractDiag: lambda use, x: T.diagonal(x, use.op.offset, use.op.axis1, use.op.axis2),
    basic.Nonzero: lambda use, x: T.nonzero(x),
    basic.Choose: lambda use, picks, choices: T.choose(picks, choices, mode=use.op.mode),
    basic.PermuteRowElements: lambda use, x, y: T.permute_row_elements(x, y, use.op.inverse),
    subtensor.Subtensor: _take,
    subtensor.AdvancedSubtensor: _take,
    subtensor.IncSubtensor: _write,
    subtensor.AdvancedIncSubtensor: _write,
    CAReduce: _reduce,
    Argmax: _argmax,
    Dot: _dot,
    BatchedDot: _dot,
    Convolve1d: _convolve,
    BlockDiagonal: _block_diagonal,
    SortOp: lambda use, x: T.sort(x, use.op.axis),
    ArgSortOp: lambda use, x: T.argsort(x, use.op.axis),
    extra_ops.CumOp: lambda use, x: (T.cumsum if use.op.mode == "add" else T.cumprod)(x, use.op.axis),
    extra_ops.SearchsortedOp: lambda use, x, v, sorter=None: T.extra_ops.searchsorted(
        x, v, use.op.side, sorter
    ),
    extra_ops.Repeat: lambda use, x, counts: T.repeat(x, counts, use.op.axis),
    extra_ops.Bartlett: lambda use, length: T.bartlett(length),
    extra_ops.FillDiagonal: lambda use, *inputs: T.fill_diagonal(*inputs),
    extra_ops.FillDiagonalOffset: lambda use, *inputs: T.fill_diagonal_offset(*inputs),
    extra_ops.UnravelIndex: lambda use, x, shape: T.unravel_index(
        x, shape, use.op.order, len(use.node.outputs)
    ),
    extra_ops.RavelMultiIndex: lambda use, *x: T.ravel_multi_index(x[:-1], x[-1], use.op.mode, use.op.order),
}
