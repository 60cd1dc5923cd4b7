"""What convolution and pooling dissolve into: a view of sliding windows, its adjoint, and padding.

Each acts on neighbouring axes, from `first` on. Their callers see to it that every index is in range.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from ...runtime.extents import Shape
from ..op import Extents, Op, ShapeGuards, Shapes
from ..traits import Trait
from ..types import FLOATS, TensorType
from ..variable import Apply, Variable
from .views import as_size

Size = TypeVar("Size")


class Sliding(NamedTuple, Generic[Size]):
    """Windows along one axis. Element k of window p is at `p * stride + k * dilation`."""

    positions: Size
    length: Size
    stride: Size
    dilation: Size


class Placing(NamedTuple, Generic[Size]):
    """One axis inside a longer one. Element i is at `before + i * step`."""

    before: Size
    step: Size
    total: Size


def slidings(sizes: Sequence[Size]) -> list[Sliding[Size]]:
    return [Sliding(*sizes[at : at + 4]) for at in range(0, len(sizes), 4)]


def placings(sizes: Sequence[Size]) -> list[Placing[Size]]:
    return [Placing(*sizes[at : at + 3]) for at in range(0, len(sizes), 3)]


def least_value(dtype: str) -> Any:
    if dtype == "bool":
        return False
    return -np.inf if dtype in FLOATS else np.iinfo(dtype).min


def _replaced(items: Sequence[Size], first: int, count: int, new: Sequence[Size]) -> tuple[Size, ...]:
    return (*items[:first], *new, *items[first + count :])


def _window_key(first: int, sizes: Sequence[np.ndarray]) -> tuple[Any, ...]:
    axes = slidings([int(size) for size in sizes])
    grid = np.ix_(*(range(n) for axis in axes for n in (axis.positions, axis.length)))
    places = (grid[2 * k] * axis.stride + grid[2 * k + 1] * axis.dilation for k, axis in enumerate(axes))
    return (*[slice(None)] * first, *places)


@dataclass(frozen=True)
class Windows(Op):
    """Each chosen axis becomes two, position and offset. The sizes are a `Sliding` for each."""

    first: int
    arrays = 1
    TRAITS = Trait.REGROUPS

    def types(self, *inputs: Variable) -> list[TensorType]:
        x, rank = inputs[0], len(slidings(inputs[1:]))
        return [TensorType(x.dtype, _replaced(x.broadcastable, self.first, rank, [False] * 2 * rank))]

    def shapes(self, node: Apply, shapes: Shapes, sizes: Extents, guards: ShapeGuards) -> list[Shape]:
        axes = slidings(sizes)
        pairs = [extent for axis in axes for extent in (axis.positions, axis.length)]
        return [_replaced(shapes[0], self.first, len(axes), pairs)]

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        return [values[0][_window_key(self.first, values[1:])]]


@dataclass(frozen=True)
class OverlapAdd(Op):
    """Adds windows into zeros, where `Windows` reads them. The sizes are `rank` lengths, then its sizes."""

    first: int
    rank: int
    arrays = 1
    TRAITS = Trait.COMPUTES

    def types(self, *inputs: Variable) -> list[TensorType]:
        pattern = _replaced(inputs[0].broadcastable, self.first, 2 * self.rank, [False] * self.rank)
        return [TensorType(inputs[0].dtype, pattern)]

    def shapes(self, node: Apply, shapes: Shapes, sizes: Extents, guards: ShapeGuards) -> list[Shape]:
        return [_replaced(shapes[0], self.first, 2 * self.rank, sizes[: self.rank])]

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        x, *sizes = values
        shape = _replaced(x.shape, self.first, 2 * self.rank, [int(size) for size in sizes[: self.rank]])
        result = np.zeros(shape, x.dtype)
        np.add.at(result, _window_key(self.first, sizes[self.rank :]), x)
        return [result]


@dataclass(frozen=True)
class Pad(Op):
    """Puts zeros around and between the elements. The sizes are a `Placing` for each chosen axis.

    With `lowest`, it puts the dtype's least value. With `c_order`, a copy lies in memory in the order of
    its axes, and not in that of its operand.
    """

    first: int
    lowest: bool
    c_order: bool
    arrays = 1
    TRAITS = Trait.ASSEMBLES

    def filler(self, dtype: str) -> Any:
        return least_value(dtype) if self.lowest else 0

    def key(self, lengths: Sequence[Any], sizes: Sequence[Any]) -> tuple[slice, ...]:
        pairs = zip(placings(sizes), lengths[self.first :], strict=False)
        block = (slice(axis.before, axis.before + length * axis.step, axis.step) for axis, length in pairs)
        return (*[slice(None)] * self.first, *block)

    def types(self, *inputs: Variable) -> list[TensorType]:
        x, rank = inputs[0], len(placings(inputs[1:]))
        return [TensorType(x.dtype, _replaced(x.broadcastable, self.first, rank, [False] * rank))]

    def shapes(self, node: Apply, shapes: Shapes, sizes: Extents, guards: ShapeGuards) -> list[Shape]:
        totals = [axis.total for axis in placings(sizes)]
        return [_replaced(shapes[0], self.first, len(totals), totals)]

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        x, sizes = values[0], [int(size) for size in values[1:]]
        totals = [axis.total for axis in placings(sizes)]
        result = np.full(
            _replaced(x.shape, self.first, len(totals), totals), self.filler(x.dtype.name), x.dtype
        )
        result[self.key(x.shape, sizes)] = x
        return [result]


def windows(x: Variable, first: int, axes: Sequence[Sliding[Any]]) -> Variable:
    return Windows(first)(x, *map(as_size, itertools.chain(*axes)))


def overlap_add(x: Variable, first: int, axes: Sequence[Sliding[Any]], totals: Sequence[Any]) -> Variable:
    return OverlapAdd(first, len(axes))(x, *map(as_size, itertools.chain(totals, *axes)))


def pad(x: Variable, first: int, axes: Sequence[Placing[Any]], lowest: bool = False) -> Variable:
    return Pad(first, lowest, c_order=False)(x, *map(as_size, itertools.chain(*axes)))


def split_axis(x: Variable, axis: int, parts: Any, length: Any) -> Variable:
    """Return the first `parts * length` elements of an axis, as two axes.

    Unlike a reshape, it never copies.
    """
    return windows(x, axis, [Sliding(parts, length, length, 1)])
