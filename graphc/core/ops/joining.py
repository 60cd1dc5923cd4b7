"""Joining tensors along an axis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...runtime.extents import Shape
from ..op import Extents, Op, ShapeGuards, Shapes, label, shape_error
from ..sites import blame
from ..traits import Trait
from ..types import TensorType, upcast
from ..variable import Apply, Variable
from .elemwise import cast
from .reduction import restore_axes, without
from .views import rebroadcast


@dataclass(frozen=True)
class Concatenate(Op):
    """Joins tensors of one dtype and rank."""

    axis: int
    TRAITS = Trait.ASSEMBLES | Trait.NEVER_FAILS | Trait.FOLDABLE

    def types(self, *inputs: Variable) -> list[TensorType]:
        pattern = list(map(any, zip(*(x.broadcastable for x in inputs), strict=True)))
        pattern[self.axis] &= len(inputs) == 1
        return [TensorType(inputs[0].dtype, pattern)]

    def shapes(self, node: Apply, shapes: Shapes, sizes: Extents, guards: ShapeGuards) -> list[Shape]:
        for k, shape in enumerate(shapes):
            if not all(map(guards.same, without(shape, [self.axis]), without(shapes[0], [self.axis]))):
                parts = (
                    f"{label(node.inputs[at], f'part {at + 1}')} is {guards.show(shapes[at])}"
                    for at in (0, k)
                )
                raise shape_error(node, " and ".join(parts), f"make them agree on every axis but {self.axis}")
        result = [
            1 if one else extent for one, extent in zip(node.output.broadcastable, shapes[0], strict=True)
        ]
        result[self.axis] = sum(shape[self.axis] for shape in shapes)
        return [tuple(result)]

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        return [np.concatenate(values, self.axis)]


def concatenate(parts: Sequence[Variable], axis: int) -> Variable:
    if len({part.ndim for part in parts}) != 1:
        cause = f"cannot join tensors of ranks {[part.ndim for part in parts]}"
        raise TypeError(blame(cause, "give one or more tensors with the same number of axes"))
    dtype = upcast(*(part.dtype for part in parts))
    return Concatenate(axis)(*(cast(part, dtype) for part in parts))


def stack(parts: Sequence[Variable], axis: int = 0) -> Variable:
    stacked = concatenate([restore_axes(part, [min(axis, part.ndim)]) for part in parts], axis)
    # As in Theano, even for one scalar.
    return rebroadcast(stacked, [False]) if stacked.ndim == 1 else stacked
