"""Operations along axes: reductions, running totals, and the places of extremes and of sorted elements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np

import graphc

from ...runtime.extents import Extent, Shape, less
from ..op import Facts, Op, label, shape_error
from ..types import TensorType
from ..variable import Apply, Variable, as_variable
from .views import Grads, broadcast, dims, dimshuffle, rebroadcast

Item = TypeVar("Item")
Kind = Literal["sum", "prod", "max", "min", "top", "all"]


def without(items: Sequence[Item], axes: Sequence[int]) -> tuple[Item, ...]:
    return tuple(item for axis, item in enumerate(items) if axis not in axes)


def _require_elements(node: Apply, shape: Shape, axes: Sequence[int], facts: Facts) -> None:
    for axis in axes:
        if not facts.holds(less(0, shape[axis])):
            cause = (
                f"{label(node.inputs[0], 'the tensor')} is {facts.show(shape)}, so axis {axis} has no extreme"
            )
            raise shape_error(node, cause, "give it at least one element")


@dataclass(frozen=True)
class Reduce(Op):
    """Drops `axes`, which ascend, and keeps the dtype.

    "top" is a maximum of floats that accepts an empty axis, and `any` of booleans. "all" is for booleans.
    """

    kind: Kind
    axes: tuple[int, ...]

    @property
    def name(self) -> str:
        return self.kind

    def types(self, *inputs: Variable) -> list[TensorType]:
        return [TensorType(inputs[0].dtype, without(inputs[0].broadcastable, self.axes))]

    def shapes(
        self, node: Apply, shapes: Sequence[Shape], sizes: Sequence[Extent], facts: Facts
    ) -> list[Shape]:
        if self.kind in ("max", "min"):
            _require_elements(node, shapes[0], self.axes, facts)
        return [without(shapes[0], self.axes)]

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        [x] = values
        if self.kind == "top":
            return [x.max(self.axes, initial=-np.inf) if x.dtype.kind == "f" else x.any(self.axes)]
        return [getattr(np, self.kind)(x.astype("float64") if x.dtype.kind == "f" else x, self.axes)]

    def derivative(self, node: Apply, grads: Grads, wanted: Sequence[bool]) -> Grads:
        scalar, [x] = graphc.core.ops.scalar, node.inputs
        g = restore_axes(grads[0], self.axes)
        if self.kind == "sum":
            return [broadcast(g, dims(x))]
        if self.kind != "prod":  # Every tied extreme gets the whole gradient.
            return [scalar.SELECT(scalar.EQ(x, restore_axes(node.output, self.axes)), g, 0)]
        return [scalar.chain(g, graphc.core.ops.products.product_of_others(x, self.axes))]


@dataclass(frozen=True)
class Cumulative(Op):
    """The sum or product so far, along one axis."""

    kind: Literal["sum", "prod"]
    axis: int

    def types(self, *inputs: Variable) -> list[TensorType]:
        return [inputs[0].type]

    def shapes(
        self, node: Apply, shapes: Sequence[Shape], sizes: Sequence[Extent], facts: Facts
    ) -> list[Shape]:
        return [shapes[0]]

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        [x] = values
        return [getattr(np, "cum" + self.kind)(x, self.axis, "float64" if x.dtype.kind == "f" else x.dtype)]

    def derivative(self, node: Apply, grads: Grads, wanted: Sequence[bool]) -> Grads:
        products, g = graphc.core.ops.products, as_variable(grads[0])
        if self.kind == "sum":
            return [products.from_the_end("sum", g, self.axis)]
        return [products.running_product_gradient(node.inputs[0], node.output, g, self.axis)]


@dataclass(frozen=True)
class ArgExtreme(Op):
    """The place of the first maximum or minimum along an axis, or of the first NaN."""

    kind: Literal["max", "min"]
    axis: int

    @property
    def name(self) -> str:
        return "arg" + self.kind

    def types(self, *inputs: Variable) -> list[TensorType]:
        return [TensorType("int64", without(inputs[0].broadcastable, [self.axis]))]

    def shapes(
        self, node: Apply, shapes: Sequence[Shape], sizes: Sequence[Extent], facts: Facts
    ) -> list[Shape]:
        _require_elements(node, shapes[0], [self.axis], facts)
        return [without(shapes[0], [self.axis])]

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        return [getattr(np, self.name)(values[0], self.axis)]


@dataclass(frozen=True)
class ArgSort(Op):
    """The places that sort an axis: stably, with NaN last."""

    axis: int

    def types(self, *inputs: Variable) -> list[TensorType]:
        return [TensorType("int64", inputs[0].broadcastable)]

    def shapes(
        self, node: Apply, shapes: Sequence[Shape], sizes: Sequence[Extent], facts: Facts
    ) -> list[Shape]:
        return [shapes[0]]

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        return [np.argsort(values[0], self.axis, kind="stable")]


def restore_axes(reduced: Any, axes: Sequence[int]) -> Variable:
    """A reduction's result, with a broadcastable axis where each of `axes` was."""
    kept = iter(range(reduced.ndim))
    return dimshuffle(
        reduced, ["x" if axis in axes else next(kept) for axis in range(reduced.ndim + len(axes))]
    )


def reduce(kind: Kind, x: Variable, axes: Sequence[int], keepdims: bool = False) -> Variable:
    if not axes:
        return x
    result = Reduce(kind, tuple(sorted(axes)))(x)
    return restore_axes(result, axes) if keepdims else result


def sum_like(g: Any, x: Variable) -> Variable:
    """A gradient summed over the axes along which `x` was repeated."""
    spread = [axis for axis in range(x.ndim) if x.broadcastable[axis] and not g.broadcastable[axis]]
    return rebroadcast(reduce("sum", g, spread, keepdims=True), x.broadcastable)
