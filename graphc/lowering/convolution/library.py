"""Hands a convolution or one of its gradients to cuDNN, with its own padding and strides."""

from __future__ import annotations

from dataclasses import replace

from ...codegen.gpu.libraries import cudnn_workspace, operand_dtype, suits_cudnn
from ...codegen.ir.expressions import Buffer
from ...codegen.ir.origins import join_sites
from ...codegen.ir.tasks import Extern
from ...runtime.extents import equal, less
from ...runtime.plan import FILTERS, IMAGES, OUTPUT, Correlation
from ...runtime.target import GpuTarget
from ..builder import Builder
from ..formulas import Formula
from .geometry import Axis, Geometry, with_border

_UNIT_AXIS = Axis(1, 1, 1, 1, 1, 0, 0)


def _correlation(shape: Geometry, computed: int) -> Correlation:
    down, across = (_UNIT_AXIS, *shape.axes)[-2:]
    pairs = [each for pair in zip(down[:-1], across[:-1], strict=True) for each in pair]
    return Correlation(computed, shape.samples, shape.groups, shape.inputs, shape.outputs, *pairs)


def suits(low: Builder, shape: Geometry, dtype: str, computed: int) -> bool:
    """cuDNN's repeatable algorithms for the gradients need not take a dilation."""
    target = low.target
    if not isinstance(target, GpuTarget) or "cuDNN" not in target.libraries or dtype != "float32":
        return False
    if not 1 <= shape.rank <= 2 or (computed != OUTPUT and any(axis.dilation > 1 for axis in shape.axes)):
        return False
    if not low.guards.holds(suits_cudnn(_correlation(shape, computed), shape.precision)):
        return False
    return all(low.guards.holds(less(-1, axis.before) * less(-1, axis.after)) for axis in shape.axes)


def _pads_itself(low: Builder, axis: Axis) -> bool:
    """cuDNN pads both ends alike, and derives the number of positions from that."""
    positions = (axis.pixels + 2 * axis.before - axis.span) // axis.stride + 1
    return low.guards.holds(equal(positions, axis.positions) * less(axis.before, axis.span))


def _dense(low: Builder, x: Formula, dtype: str) -> Buffer:
    """Give a buffer that holds just x, in C order. A convolution and its gradients share it."""
    x = x.astype(dtype)
    if x.is_whole_buffer:
        return x.access.buffer
    return low.once(("dense", x.shape, x.expr), lambda: low.copy(x)).access.buffer


def computed_by_cudnn(low: Builder, shape: Geometry, computed: int, *operands: Formula) -> Formula:
    """The operands are the other two of the images, the filters and the output, in that order."""
    assert isinstance(low.target, GpuTarget)
    # Only under bfloat16 is the result rounded too, and cuDNN's three tensors have one dtype.
    is_narrow = shape.precision == "bfloat16"
    dtype = operand_dtype("float32", shape.precision, low.target) if is_narrow else "float32"
    given = dict(
        zip((tensor for tensor in (IMAGES, FILTERS, OUTPUT) if tensor != computed), operands, strict=True)
    )
    asked, rank = shape.axes, shape.rank
    if all(_pads_itself(low, axis) for axis in asked):
        shape = shape._replace(axes=tuple(axis._replace(before=low.fixed(axis.before)) for axis in asked))
    else:
        whole = [a._replace(pixels=a.before + a.pixels + a.after, before=0, after=0) for a in asked]
        shape = shape._replace(axes=tuple(whole))
        if IMAGES in given:
            given[IMAGES] = with_border(low, given[IMAGES], asked)
    channels_last = [0, 1, *range(3, rank + 3), 2]
    if FILTERS in given:
        given[FILTERS] = given[FILTERS].transposed(channels_last)
    images_shape = (shape.samples, *(axis.pixels for axis in shape.axes), shape.groups, shape.inputs)
    wanted = (images_shape, shape.filter_shape, shape.output_shape)[computed]
    result = low.allocate(dtype, wanted, channels_last if computed == FILTERS else None)
    operation, buffers = _correlation(shape, computed), tuple(_dense(low, x, dtype) for x in given.values())
    call = Extern(operation, buffers, (result.access.buffer,), 0, shape.precision, join_sites([low.site]))
    low.tasks.append(replace(call, workspace_bytes=cudnn_workspace(operation, call.formats)))
    for k, (old, new) in enumerate(zip(asked, shape.axes, strict=True), 1) if computed == IMAGES else ():
        result = result if old.pixels == new.pixels else result.along(k, old.before, old.pixels)
    return result.astype("float32")
