"""Basic indexing: reading and writing a block given by integers and slices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...errors import report
from ...runtime.extents import Extent, Shape, larger, less, select, smaller
from ..op import Facts, Op, label, require_fit, shape_error
from ..types import TensorType
from ..variable import Apply, Constant, Variable
from .reduction import sum_like
from .views import Grads, as_size, filled_like, with_rank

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


def spans(node: Apply, layout: Layout, shape: Shape, sizes: Sequence[Extent], facts: Facts) -> list[Span]:
    numbers, result = iter(sizes), []
    for axis, (given, extent) in enumerate(zip(layout, shape, strict=True)):
        if given is None:
            index = next(numbers)
            if not facts.holds(less(index, extent)) or facts.holds(less(index, -extent)):
                raise index_error(node, axis, *facts.show((index, extent)))
            result.append(Span(_from_start(index, extent), 1, None))
            continue
        start, stop, step = (next(numbers) if present else None for present in given)
        step = 1 if step is None else step
        if facts.same(step, 0):
            raise shape_error(node, f"the step on axis {axis} is 0", "give a positive or a negative step")
        result.append(_span(start, stop, step, extent, facts.holds(less(0, step))))
    return result


def _block_shape(taken: Sequence[Span]) -> Shape:
    return tuple(span.length for span in taken if span.length is not None)


def key_of(layout: Layout, sizes: Sequence[Any]) -> tuple[Any, ...]:
    """The integers and slices that a layout and its numbers stand for."""
    numbers = iter(sizes)
    return tuple(
        next(numbers) if given is None else slice(*(next(numbers) if present else None for present in given))
        for given in layout
    )


@dataclass(frozen=True)
class Slice(Op):
    layout: Layout
    arrays = 1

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

    def shapes(
        self, node: Apply, shapes: Sequence[Shape], sizes: Sequence[Extent], facts: Facts
    ) -> list[Shape]:
        return [_block_shape(spans(node, self.layout, shapes[0], sizes, facts))]

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        return [values[0][key_of(self.layout, [int(size) for size in values[1:]])]]

    def derivative(self, node: Apply, grads: Grads, wanted: Sequence[bool]) -> Grads:
        [g], [x, *sizes] = grads, node.inputs
        assert g is not None
        return [SetSlice(self.layout, accumulate=True)(filled_like(x, 0, g.dtype), g, *sizes)]


@dataclass(frozen=True)
class SetSlice(Op):
    """A copy of the first input, with the second written or added into a block. Both have one dtype."""

    layout: Layout
    accumulate: bool
    arrays = 2

    @property
    def name(self) -> str:
        return "inc_subtensor" if self.accumulate else "set_subtensor"

    def types(self, *inputs: Variable) -> list[TensorType]:
        return [inputs[0].type]

    def shapes(
        self, node: Apply, shapes: Sequence[Shape], sizes: Sequence[Extent], facts: Facts
    ) -> list[Shape]:
        block = _block_shape(spans(node, self.layout, shapes[0], sizes, facts))
        require_fit(node, node.inputs[1], shapes[1], block, facts)
        return [shapes[0]]

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        result, key = np.array(values[0]), key_of(self.layout, [int(size) for size in values[2:]])
        result[key] = result[key] + values[1] if self.accumulate else values[1]
        return [result]

    def derivative(self, node: Apply, grads: Grads, wanted: Sequence[bool]) -> Grads:
        [g], [_, value, *sizes] = grads, node.inputs
        assert g is not None
        rest = g if self.accumulate else self(g, with_rank(np.zeros((), g.dtype), value.ndim), *sizes)
        return [rest, sum_like(Slice(self.layout)(g, *sizes), value)]


def take_slice(x: Variable, key: Sequence[Any]) -> Variable:
    """`x[key]`, for integers and slices on the leading axes."""
    layout: list[tuple[bool, bool, bool] | None] = []
    sizes = []
    for part in key:
        if isinstance(part, slice):
            layout.append((part.start is not None, part.stop is not None, part.step is not None))
            sizes += [as_size(bound) for bound in (part.start, part.stop, part.step) if bound is not None]
        else:
            layout.append(None)
            sizes.append(as_size(part))
    return Slice((*layout, *[WHOLE] * (x.ndim - len(layout))))(x, *sizes)
