"""Indexing by integer arrays: reading, writing, and the places of a mask's true elements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...codegen.ir.splitting import LONGEST_CHAIN
from ...errors import report
from ...runtime.extents import Shape
from ..op import Extents, Op, ShapeGuards, Shapes, require_fit
from ..traits import Trait
from ..types import TensorType
from ..variable import Apply, Variable
from .elemwise import cast
from .reduction import reduce
from .slicing import index_error
from .views import rebroadcast


def index_shape(node: Apply, shapes: Sequence[Shape], guards: ShapeGuards) -> Shape:
    """Return the shape that index arrays of one rank broadcast to. As in NumPy, any length of 1 does."""
    result = []
    for extents in zip(*shapes, strict=True):
        joint = extents[0]
        for extent in extents[1:]:
            if extent == 1 or guards.same(joint, extent) or guards.same(extent, 1):
                continue
            if not guards.same(joint, 1):
                cause = (
                    f"index arrays of shapes {' and '.join(str(guards.show(s)) for s in shapes)} do not match"
                )
                raise IndexError(report(node.site, cause, "give them one shape"))
            joint = extent
        result.append(joint)
    return tuple(result)


def _block_shape(
    node: Apply, axis: int, shape: Shape, indices: Sequence[Shape], guards: ShapeGuards
) -> Shape:
    return shape[:axis] + index_shape(node, indices, guards) + shape[axis + len(indices) :]


def _checked_key(node: Apply, axis: int, x: np.ndarray, indices: Sequence[np.ndarray]) -> tuple[Any, ...]:
    for at, index in enumerate(np.broadcast_arrays(*indices), axis):
        outside = index[(index < -x.shape[at]) | (index >= x.shape[at])]
        if outside.size:
            raise index_error(node, at, int(outside[0]), x.shape[at])
    return (slice(None),) * axis + tuple(index.astype("int64") for index in indices)


@dataclass(frozen=True)
class Gather(Op):
    """`x[:, ..., i, j, ...]`: integer tensors of one rank index neighbouring axes, the first being `axis`."""

    axis: int
    TRAITS = Trait.LOOKUP | Trait.FOLDABLE

    def types(self, *inputs: Variable) -> list[TensorType]:
        x, *indices = inputs
        middle = map(all, zip(*(index.broadcastable for index in indices), strict=True))
        pattern = (*x.broadcastable[: self.axis], *middle, *x.broadcastable[self.axis + len(indices) :])
        return [TensorType(x.dtype, pattern)]

    def connected(self, node: Apply, output: int) -> Sequence[int]:
        return [0]

    def shapes(self, node: Apply, shapes: Shapes, sizes: Extents, guards: ShapeGuards) -> list[Shape]:
        return [_block_shape(node, self.axis, shapes[0], shapes[1:], guards)]

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        return [values[0][_checked_key(node, self.axis, values[0], values[1:])]]


@dataclass(frozen=True)
class Scatter(Op):
    """A copy of the first input, with the second written or added where `Gather` would read.

    Both have one dtype. Repeated indices add up; when written, the last one wins. Like an index array, the
    value is repeated along an axis whose length turns out to be 1.
    """

    axis: int
    accumulate: bool
    TRAITS = Trait.ASSEMBLES | Trait.FOLDABLE

    @property
    def name(self) -> str:
        return "inc_subtensor" if self.accumulate else "set_subtensor"

    def connected(self, node: Apply, output: int) -> Sequence[int]:
        return [0, 1]

    def shapes(self, node: Apply, shapes: Shapes, sizes: Extents, guards: ShapeGuards) -> list[Shape]:
        block = list(_block_shape(node, self.axis, shapes[0], shapes[2:], guards))
        for axis, have in enumerate(shapes[1]):
            if have == 1 or (not guards.same(have, block[axis]) and guards.same(have, 1)):
                block[axis] = have
        require_fit(node, node.inputs[1], shapes[1], tuple(block), guards)
        return [shapes[0]]

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        result = values[0]
        key = _checked_key(node, self.axis, result, values[2:])
        # Flat and dense, because NumPy visits strided indices in an order of its own choosing.
        places = np.arange(result.size).reshape(result.shape)[key]
        new = np.broadcast_to(values[1], places.shape).flatten()
        is_long = self.accumulate and np.broadcast(*values[2:]).size > LONGEST_CHAIN
        flat = result.astype("float64" if is_long and result.dtype.kind == "f" else result.dtype, "C").ravel()
        (np.add.at if self.accumulate else np.put)(flat, places.flatten(), new.astype(flat.dtype, copy=False))
        return [flat.reshape(result.shape)]


@dataclass(frozen=True)
class Nonzero(Op):
    """The places of the true elements of a boolean vector, given their count as the size input."""

    arrays = 1
    TRAITS = Trait.FOLDABLE

    def types(self, *inputs: Variable) -> list[TensorType]:
        return [TensorType("int64", (False,))]

    def shapes(self, node: Apply, shapes: Shapes, sizes: Extents, guards: ShapeGuards) -> list[Shape]:
        return [(sizes[0],)]

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        return [np.flatnonzero(values[0])]


def flat_nonzero(vector: Variable) -> Variable:
    mask = rebroadcast(cast(vector, "bool"), [False])
    return Nonzero()(mask, reduce("sum", cast(mask, "int64"), [0]))
