"""Operations along axes: reductions, running totals, and the places of extremes and of sorted elements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np

from ...runtime.extents import Shape, less
from ..op import Extents, Op, ShapeGuards, Shapes, label, shape_error
from ..traits import Trait
from ..types import TensorType
from ..variable import Apply, Variable
from .views import dimshuffle, rebroadcast

Item = TypeVar("Item")
Kind = Literal["sum", "prod", "max", "min", "top", "all"]


def without(items: Sequence[Item], axes: Sequence[int]) -> tuple[Item, ...]:
    return tuple(item for axis, item in enumerate(items) if axis not in axes)


def _require_elements(node: Apply, shape: Shape, axes: Sequence[int], guards: ShapeGuards) -> None:
    for axis in axes:
        if not guards.holds(less(0, shape[axis])):
            found = f"{label(node.inputs[0], 'the tensor')} is {guards.show(shape)}"
            raise shape_error(node, f"{found}, so axis {axis} has no extreme", "give it at least one element")


@dataclass(frozen=True)
class Reduce(Op):
    """Drops `axes`, which ascend, and keeps the dtype.

    "top" is a maximum of floats that accepts an empty axis, and `any` of booleans. "all" is for booleans.
    """

    kind: Kind
    axes: tuple[int, ...]
    TRAITS = Trait.REDUCES | Trait.NEVER_FAILS | Trait.FOLDABLE

    @property
    def name(self) -> str:
        return self.kind

    def types(self, *inputs: Variable) -> list[TensorType]:
        return [TensorType(inputs[0].dtype, without(inputs[0].broadcastable, self.axes))]

    def shapes(self, node: Apply, shapes: Shapes, sizes: Extents, guards: ShapeGuards) -> list[Shape]:
        if self.kind in ("max", "min"):
            _require_elements(node, shapes[0], self.axes, guards)
        return [without(shapes[0], self.axes)]

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        [x] = values
        if self.kind == "top":
            return [x.max(self.axes, initial=-np.inf) if x.dtype.kind == "f" else x.any(self.axes)]
        return [getattr(np, self.kind)(x.astype("float64") if x.dtype.kind == "f" else x, self.axes)]


@dataclass(frozen=True)
class Cumulative(Op):
    """The sum or product so far, along one axis."""

    kind: Literal["sum", "prod"]
    axis: int
    TRAITS = Trait.REDUCES | Trait.NEVER_FAILS | Trait.FOLDABLE

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        [x] = values
        return [getattr(np, "cum" + self.kind)(x, self.axis, "float64" if x.dtype.kind == "f" else x.dtype)]


@dataclass(frozen=True)
class ArgExtreme(Op):
    """The place of the first maximum or minimum along an axis, or of the first NaN."""

    kind: Literal["max", "min"]
    axis: int
    TRAITS = Trait.REDUCES | Trait.NEVER_FAILS | Trait.FOLDABLE

    @property
    def name(self) -> str:
        return "arg" + self.kind

    def types(self, *inputs: Variable) -> list[TensorType]:
        return [TensorType("int64", without(inputs[0].broadcastable, [self.axis]))]

    def shapes(self, node: Apply, shapes: Shapes, sizes: Extents, guards: ShapeGuards) -> list[Shape]:
        _require_elements(node, shapes[0], [self.axis], guards)
        return [without(shapes[0], [self.axis])]

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        return [getattr(np, self.name)(values[0], self.axis)]


@dataclass(frozen=True)
class ArgSort(Op):
    """The places that sort an axis: stably, with NaN last."""

    axis: int
    TRAITS = Trait.REDUCES | Trait.NEVER_FAILS | Trait.FOLDABLE

    def types(self, *inputs: Variable) -> list[TensorType]:
        return [TensorType("int64", inputs[0].broadcastable)]

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        return [np.argsort(values[0], self.axis, kind="stable")]


def restoring_order(ndim: int, axes: Sequence[int]) -> tuple[Any, ...]:
    """Return the `DimShuffle` order that puts these axes back, to make `ndim` in all."""
    kept = iter(range(ndim))
    return tuple("x" if axis in axes else next(kept) for axis in range(ndim))


def restore_axes(reduced: Any, axes: Sequence[int]) -> Variable:
    """Return a reduction's result, with a broadcastable axis where each of `axes` was."""
    return dimshuffle(reduced, restoring_order(reduced.ndim + len(axes), axes))


def reduce(kind: Kind, x: Variable, axes: Sequence[int], keepdims: bool = False) -> Variable:
    if not axes:
        return x
    result = Reduce(kind, tuple(sorted(axes)))(x)
    return restore_axes(result, axes) if keepdims else result


def sum_like(g: Any, x: Variable) -> Variable:
    """Return a gradient summed over the axes along which `x` was repeated."""
    spread = [axis for axis in range(x.ndim) if x.broadcastable[axis] and not g.broadcastable[axis]]
    return rebroadcast(reduce("sum", g, spread, keepdims=True), x.broadcastable)
