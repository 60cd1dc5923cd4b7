"""Joining tensors along an axis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import report
from ...runtime.extents import Extent, Shape
from ..op import Facts, Op, label, shape_error
from ..sites import user_site
from ..types import TensorType, upcast
from ..variable import Apply, Variable, as_variable
from .elemwise import cast
from .reduction import restore_axes, without
from .slicing import take_slice
from .views import Dim, Grads, as_size, rebroadcast


@dataclass(frozen=True)
class Concatenate(Op):
    """Of tensors of one dtype and rank."""

    axis: int

    def types(self, *inputs: Variable) -> list[TensorType]:
        pattern = list(map(any, zip(*(x.broadcastable for x in inputs), strict=True)))
        pattern[self.axis] &= len(inputs) == 1
        return [TensorType(inputs[0].dtype, pattern)]

    def shapes(
        self, node: Apply, shapes: Sequence[Shape], sizes: Sequence[Extent], facts: Facts
    ) -> list[Shape]:
        for k, shape in enumerate(shapes):
            if not all(map(facts.same, without(shape, [self.axis]), without(shapes[0], [self.axis]))):
                parts = (
                    f"{label(node.inputs[at], f'part {at + 1}')} is {facts.show(shapes[at])}" for at in (0, k)
                )
                raise shape_error(node, " and ".join(parts), f"make them agree on every axis but {self.axis}")
        result = [
            1 if one else extent for one, extent in zip(node.output.broadcastable, shapes[0], strict=True)
        ]
        result[self.axis] = sum(shape[self.axis] for shape in shapes)
        return [tuple(result)]

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        return [np.concatenate(values, self.axis)]

    def derivative(self, node: Apply, grads: Grads, wanted: Sequence[bool]) -> Grads:
        g, start, parts = as_variable(grads[0]), as_size(0), []
        for x in node.inputs:
            stop = start + Dim(self.axis)(x)
            part = take_slice(g, [slice(None)] * self.axis + [slice(start, stop)])
            parts.append(rebroadcast(part, x.broadcastable))
            start = stop
        return parts


def concatenate(parts: Sequence[Variable], axis: int) -> Variable:
    if len({part.ndim for part in parts}) != 1:
        cause = f"cannot join tensors of ranks {[part.ndim for part in parts]}"
        raise TypeError(report(user_site(), cause, "give one or more tensors with the same number of axes"))
    dtype = upcast(*(part.dtype for part in parts))
    return Concatenate(axis)(*(cast(part, dtype) for part in parts))


def stack(parts: Sequence[Variable], axis: int = 0) -> Variable:
    stacked = concatenate([restore_axes(part, [min(axis, part.ndim)]) for part in parts], axis)
    return (
        rebroadcast(stacked, [False]) if stacked.ndim == 1 else stacked
    )  # As in Theano, even for one scalar.
