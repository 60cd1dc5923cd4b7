"""Basic indexing: reading and writing a block given by integers and slices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...errors import report
from ...runtime.extents import Extent, Shape, larger, less, select, smaller
from ..op import Extents, Op, ShapeGuards, Shapes, label, require_fit, shape_error
from ..traits import Trait
from ..types import TensorType
from ..variable import Apply, Constant, Variable
from .views import as_size

# For each axis: None for an integer, else which of a slice's start, stop and step are given.
# The numbers themselves are the node's size inputs, in the same order.
Layout: TypeAlias = tuple[tuple[bool, bool, bool] | None, ...]
WHOLE = (False, False, False)


class Span(NamedTuple):
    """The elements taken from one axis. `length` is None where an integer drops the axis."""

    start: Extent
    step: Extent
    length: Extent | None


def index_error(node: Apply, axis: int, index: int, length: int) -> IndexError:
    cause = f"index {index} is out of range for axis {axis} of {label(node.inputs[0], 'the tensor')}, "
    fix = f"use indices from {-length} to {length - 1}" if length else "do not index an empty axis"
    return IndexError(report(node.site, f"{cause}whose length is {length}", fix))


def _from_start(index: Extent, extent: Extent) -> Extent:
    return select(less(index, 0), index + extent, index)


def _span(start: Extent | None, stop: Extent | None, step: Extent, extent: Extent, forwards: bool) -> Span:
    low, high = (0, extent) if forwards else (-1, extent - 1)

    def clamped(bound: Extent | None, default: Extent) -> Extent:
        return default if bound is None else smaller(larger(_from_start(bound, extent), low), high)

    first, end = clamped(start, low if forwards else high), clamped(stop, high if forwards else low)
    distance, stride = (end - first, step) if forwards else (first - end, -step)
    length = (distance - 1) // stride + 1
    return Span(first, step, length if start is None and stop is None else larger(length, 0))


def spans(
    node: Apply, layout: Layout, shape: Shape, sizes: Sequence[Extent], guards: ShapeGuards
) -> list[Span]:
    numbers, result = iter(sizes), []
    for axis, (given, extent) in enumerate(zip(layout, shape, strict=True)):
        if given is None:
            index = next(numbers)
            if not guards.holds(less(index, extent)) or guards.holds(less(index, -extent)):
                raise index_error(node, axis, *guards.show((index, extent)))
            result.append(Span(_from_start(index, extent), 1, None))
            continue
        start, stop, step = (next(numbers) if present else None for present in given)
        step = 1 if step is None else step
        if guards.same(step, 0):
            raise shape_error(node, f"the step on axis {axis} is 0", "give a positive or a negative step")
        result.append(_span(start, stop, step, extent, guards.holds(less(0, step))))
    return result


def _block_shape(taken: Sequence[Span]) -> Shape:
    return tuple(span.length for span in taken if span.length is not None)


def key_of(layout: Layout, sizes: Sequence[Any]) -> tuple[Any, ...]:
    """Return the integers and slices that a layout and its numbers stand for."""
    numbers = iter(sizes)
    return tuple(
        next(numbers) if given is None else slice(*(next(numbers) if present else None for present in given))
        for given in layout
    )


@dataclass(frozen=True)
class Slice(Op):
    layout: Layout
    arrays = 1
    TRAITS = Trait.STRIDED | Trait.NEVER_FAILS | Trait.FOLDABLE

    def types(self, *inputs: Variable) -> list[TensorType]:
        def takes_all(part: slice) -> bool:
            bounds = (part.start, part.stop, part.step)
            if not all(bound is None or isinstance(bound, Constant) for bound in bounds):
                return False
            start, stop, step = (None if bound is None else int(bound.data) for bound in bounds)
            return step != 0 and bool([0][start:stop:step])

        parts = zip(inputs[0].broadcastable, key_of(self.layout, inputs[1:]), strict=True)
        return [
            TensorType(inputs[0].dtype, [one and takes_all(p) for one, p in parts if isinstance(p, slice)])
        ]

    def shapes(self, node: Apply, shapes: Shapes, sizes: Extents, guards: ShapeGuards) -> list[Shape]:
        return [_block_shape(spans(node, self.layout, shapes[0], sizes, guards))]

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        return [values[0][key_of(self.layout, [int(size) for size in values[1:]])]]


@dataclass(frozen=True)
class SetSlice(Op):
    """A copy of the first input, with the second written or added into a block. Both have one dtype."""

    layout: Layout
    accumulate: bool
    arrays = 2
    TRAITS = Trait.ASSEMBLES | Trait.NEVER_FAILS | Trait.FOLDABLE

    @property
    def name(self) -> str:
        return "inc_subtensor" if self.accumulate else "set_subtensor"

    def shapes(self, node: Apply, shapes: Shapes, sizes: Extents, guards: ShapeGuards) -> list[Shape]:
        block = _block_shape(spans(node, self.layout, shapes[0], sizes, guards))
        require_fit(node, node.inputs[1], shapes[1], block, guards)
        return [shapes[0]]

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        result, key = np.array(values[0]), key_of(self.layout, [int(size) for size in values[2:]])
        result[key] = result[key] + values[1] if self.accumulate else values[1]
        return [result]


def slice_key(node: Apply) -> tuple[Any, ...]:
    """Return the integers and slices by which a node reads or writes a block. Other nodes have none."""
    op = node.op
    return key_of(op.layout, op.size_inputs(node)) if isinstance(op, Slice | SetSlice) else ()


def slice_bounds(node: Apply) -> list[Variable]:
    """Return the starts, stops and steps in a node's key. Unlike its integers, they decide lengths."""
    parts = [part for part in slice_key(node) if isinstance(part, slice)]
    return [bound for part in parts for bound in (part.start, part.stop, part.step) if bound is not None]


def _layout_and_sizes(key: Sequence[Any], ndim: int) -> tuple[Layout, list[Variable]]:
    layout: list[tuple[bool, bool, bool] | None] = []
    sizes = []
    for part in key:
        if isinstance(part, slice):
            layout.append((part.start is not None, part.stop is not None, part.step is not None))
            sizes += [as_size(bound) for bound in (part.start, part.stop, part.step) if bound is not None]
        else:
            layout.append(None)
            sizes.append(as_size(part))
    return (*layout, *[WHOLE] * (ndim - len(layout))), sizes


def take_slice(x: Variable, key: Sequence[Any]) -> Variable:
    """Return `x[key]`, for integers and slices on the leading axes."""
    layout, sizes = _layout_and_sizes(key, x.ndim)
    return Slice(layout)(x, *sizes)


def write_slice(x: Variable, key: Sequence[Any], value: Variable, accumulate: bool) -> Variable:
    """Return a copy of x, with a value of the block's rank and dtype written or added at `x[key]`."""
    layout, sizes = _layout_and_sizes(key, x.ndim)
    return SetSlice(layout, accumulate)(x, value, *sizes)
