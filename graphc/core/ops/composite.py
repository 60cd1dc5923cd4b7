"""Operations that stay whole until stabilisation has seen them, and then dissolve into primitives."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...runtime.extents import Shape
from ..op import Extents, Op, ShapeGuards, Shapes
from ..traits import Trait
from ..types import TensorType
from ..variable import Apply, Variable
from .reduction import Reduce, reduce, restore_axes, without
from .scalar import EXP, ISINF, LOG, SELECT


class Composite(Op):
    """An operation that the optimiser replaces by others, so that it needs no lowering rule."""

    def dissolve(self, node: Apply) -> Variable:
        """Build the node's result from other primitives."""
        raise NotImplementedError


class Marker(Composite):
    """An operation whose result is its first input."""

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        return [values[0]]

    def dissolve(self, node: Apply) -> Variable:
        return node.inputs[0]


def _top(x: Variable, axes: tuple[int, ...]) -> Variable:
    return restore_axes(Reduce("top", axes)(x), axes)


@dataclass(frozen=True)
class Softmax(Composite):
    """The softmax along the last axis."""

    TRAITS = Trait.REDUCES

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        weights = np.exp(values[0] - values[0].max(-1, keepdims=True, initial=-np.inf))
        return [weights / weights.sum(-1, keepdims=True, dtype="float64")]

    def dissolve(self, node: Apply) -> Variable:
        [x], last = node.inputs, (node.output.ndim - 1,)
        weights = EXP(x - _top(x, last))
        return weights * (1 / reduce("sum", weights, last, keepdims=True))


@dataclass(frozen=True)
class LogSoftmax(Softmax):
    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        shifted = values[0] - values[0].max(-1, keepdims=True, initial=-np.inf)
        return [shifted - np.log(np.exp(shifted).sum(-1, keepdims=True, dtype="float64"))]

    def dissolve(self, node: Apply) -> Variable:
        [x], last = node.inputs, (node.output.ndim - 1,)
        shifted = x - _top(x, last)
        return shifted - LOG(reduce("sum", EXP(shifted), last, keepdims=True))


@dataclass(frozen=True)
class LogSumExp(Composite):
    axes: tuple[int, ...]
    TRAITS = Trait.REDUCES

    def types(self, *inputs: Variable) -> list[TensorType]:
        return [TensorType(inputs[0].dtype, without(inputs[0].broadcastable, self.axes))]

    def shapes(self, node: Apply, shapes: Shapes, sizes: Extents, guards: ShapeGuards) -> list[Shape]:
        return [without(shapes[0], self.axes)]

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        top = values[0].max(self.axes, keepdims=True, initial=-np.inf)
        shift = np.where(np.isinf(top), 0, top)
        return [np.log(np.exp(values[0] - shift).sum(self.axes, dtype="float64")) + shift.squeeze(self.axes)]

    def dissolve(self, node: Apply) -> Variable:
        shift, _, total = self.shifted(node.inputs[0])
        return LOG(total) + shift

    def shifted(self, x: Variable) -> tuple[Variable, Variable, Variable]:
        """Give a shift at which no exponential overflows, those exponentials, and their sum."""
        top = Reduce("top", self.axes)(x)
        shift = SELECT(ISINF(top), 0, top)
        weights = EXP(x - restore_axes(shift, self.axes))
        return shift, weights, reduce("sum", weights, self.axes)
