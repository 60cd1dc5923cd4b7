"""Chooses an algorithm. Each choice is guarded, so that equal sizes round alike in every plan."""

from __future__ import annotations

from dataclasses import replace

from ...codegen.ir.expressions import const
from ...core.ops.convolution import OPERANDS, Convolution, Role
from ...core.variable import Apply
from ...runtime.extents import Shape
from ...runtime.plan import FILTERS, IMAGES, OUTPUT
from ..builder import Builder
from ..formulas import Formula
from ..walker import Lowering
from . import depthwise, direct, library, transposed, winograd
from .geometry import Axis, Geometry, reversed_taps


def _output(low: Builder, shape: Geometry, images: Formula, filters: Formula) -> Formula:
    if library.suits(low, shape, images.dtype, OUTPUT):
        return library.computed_by_cudnn(low, shape, OUTPUT, images, filters)
    if depthwise.suits(low, shape, images.dtype):
        return depthwise.output(low, shape, images, filters)
    if transforms := winograd.transforms_for(low, shape, images.dtype):
        return winograd.output(low, shape, images, filters, transforms)
    return direct.output(low, shape, images, filters)


def _images_gradient(low: Builder, shape: Geometry, filters: Formula, g: Formula) -> Formula:
    if library.suits(low, shape, g.dtype, IMAGES):
        return library.computed_by_cudnn(low, shape, IMAGES, filters, g)
    if low.guards.holds(transposed.mostly_meets_padding(shape)):
        return transposed.by_overlap_add(low, shape, filters, g)
    if all(axis.stride == 1 for axis in shape.axes):
        swapped = filters.transposed([0, 2, 1, *range(3, shape.rank + 3)])
        return _output(low, shape.transposed(), g, reversed_taps(swapped))
    algorithm = depthwise if depthwise.suits(low, shape, g.dtype) else direct
    return transposed.by_phases(low, shape, filters, g, algorithm.correlate_into)


def _filters_gradient(low: Builder, shape: Geometry, images: Formula, g: Formula) -> Formula:
    if library.suits(low, shape, g.dtype, FILTERS):
        return library.computed_by_cudnn(low, shape, FILTERS, images, g)
    if depthwise.suits(low, shape, g.dtype):
        return depthwise.filters_gradient(low, shape, images, g)
    if transforms := winograd.transforms_for(low, shape, g.dtype):
        return winograd.filters_gradient(low, shape, images, g, transforms)
    return direct.filters_gradient(low, shape, images, g)


def _geometry(op: Convolution, images: Shape, filters: Shape, output: Shape) -> Geometry:
    sizes = zip(images[2:], output[2:], filters[2:], op.strides, op.dilations, strict=True)
    axes = tuple(Axis(*own, *margins) for own, margins in zip(sizes, op.margins(filters[2:]), strict=True))
    return Geometry(images[0], op.groups, filters[1], filters[0] // op.groups, axes, op.precision)


def _merged(low: Builder, x: Formula, axis: int, shape: Shape) -> Formula:
    """Make the groups on `axis` and their channels one axis again."""
    own = (*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :])
    merged = x.reshaped(own) or low.copy(x).reshaped(own)
    assert merged
    return replace(merged, shape=shape)  # One may have a number where the other has an equal symbol.


def convolve(low: Lowering, node: Apply) -> Formula:
    op = node.op
    assert isinstance(op, Convolution)
    given = dict(zip(OPERANDS[op.role], (low[x] for x in node.inputs), strict=False))
    result = low.shape(node.output)
    shapes = {role: x.shape for role, x in given.items()} | {op.role: result}
    shape, rank = _geometry(op, shapes["images"], shapes["filters"], shapes["output"]), op.rank
    if any(low.guards.same(n, 0) for n in (shape.multiply_adds, *shapes["images"][2:])):
        return Formula(result, const(0, node.output.dtype))

    def operand(role: Role) -> Formula:
        x = given[role]
        if role == "filters":
            x = x.split(0, op.groups, shape.outputs)
            return reversed_taps(x) if op.flip else x
        channels = shape.inputs if role == "images" else shape.outputs
        return x.transposed([0, *range(2, rank + 2), 1]).split(rank + 1, op.groups, channels)

    rule = {"output": _output, "images": _images_gradient, "filters": _filters_gradient}[op.role]
    found = rule(low, shape, *map(operand, OPERANDS[op.role]))
    if op.role == "filters":
        return _merged(low, reversed_taps(found) if op.flip else found, 0, result)
    return _merged(low, found, rank + 1, (result[0], *result[2:], result[1])).transposed(
        [0, rank + 1, *range(1, rank + 1)]
    )
