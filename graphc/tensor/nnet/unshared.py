"""Convolution in which each output pixel has filters of its own."""

from __future__ import annotations

from ...core import Variable
from ...core.ops.contraction import contract
from ...core.ops.convolution import Convolution
from ...core.ops.scalar import EQ, like
from ...core.ops.views import Broadcast, dims, rebroadcast, reshape, with_rank
from ...core.ops.windows import Placing, Sliding, pad, split_axis, windows
from ...gradient import grad
from ..arguments import require

_SAMPLE, _GROUP, _READ, _WRITTEN, _ROW, _COLUMN, _DOWN, _ACROSS = range(8)


def _forward(op: Convolution, images: Variable, filters: Variable) -> Variable:
    (samples, channels, *space), (outputs, *places, read) = dims(images), dims(filters)[:4]
    offsets = dims(filters)[4:]
    fits = [*map(EQ, places, op.positions(space, offsets)), *(n > 0 for n in (*places, *offsets))]
    fits += [EQ(channels, read * op.groups), EQ(outputs % op.groups, 0)]
    fix = "give (outputs, output rows, output columns, channels / num_groups, rows, columns)"
    filters = require(filters, fits, "conv2d: the unshared filters do not fit the images", fix)
    axes = zip(space, op.margins(dims(filters)[4:]), strict=True)
    padded = pad(images, 2, [Placing(before, 1, n + before + after) for n, (before, after) in axes])
    slides = list(map(Sliding, dims(filters)[1:3], dims(filters)[4:], op.strides, op.dilations))
    result = contract(
        windows(split_axis(padded, 1, op.groups, dims(filters)[3]), 3, slides),
        [_SAMPLE, _GROUP, _READ, _ROW, _DOWN, _COLUMN, _ACROSS],
        split_axis(filters[..., ::-1, ::-1] if op.flip else filters, 0, op.groups, outputs // op.groups),
        [_GROUP, _WRITTEN, _ROW, _COLUMN, _READ, _DOWN, _ACROSS],
        [_SAMPLE, _GROUP, _WRITTEN, _ROW, _COLUMN],
    )
    return rebroadcast(reshape(result, [samples, outputs, *places]), [False] * 4)


def convolve(op: Convolution, a: Variable, b: Variable, *sizes: Variable) -> Variable:
    """Return what `op(a, b, *sizes)` would be, for filters with two more axes."""
    if op.role == "output":
        return _forward(op, a, b)
    if op.role == "images":
        shape = [dims(b)[0], dims(a)[3] * op.groups, *sizes]
    else:
        shape = [*dims(b)[1:], dims(a)[1] // op.groups, *sizes]
    # The forward pass is linear, so its gradient is the same at any point.
    point = Broadcast((False,) * len(shape))(with_rank(like(b, 0), len(shape)), *shape)
    output = _forward(op, point, a) if op.role == "images" else _forward(op, a, point)
    fix = "make the size, subsample and border_mode those of the forward convolution"
    given = require(b, map(EQ, dims(b), dims(output)), "conv2d: the gradient does not fit the output", fix)
    result: Variable = grad(None, point, known_grads={output: rebroadcast(given, [False] * 4)})
    return result
