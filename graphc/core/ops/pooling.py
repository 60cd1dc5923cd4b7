"""Pooling over the last axes, and its first and second derivatives, as one operation with a role."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from ...runtime.extents import Shape, larger, less, smaller
from ..op import Extents, ShapeGuards, Shapes, label, shape_error
from ..traits import Trait
from ..types import TensorType
from ..variable import Apply, Variable
from .composite import Composite
from .convolution import channels_first, channels_last
from .elemwise import cast
from .reduction import reduce, restore_axes
from .scalar import EQ, MAXIMUM, MINIMUM, SELECT
from .slicing import take_slice
from .views import broadcast, dims, dimshuffle, iota
from .windows import Placing, Sliding, least_value, overlap_add, pad, windows

Mode: TypeAlias = Literal["max", "sum", "average_inc_pad", "average_exc_pad"]


class _Axis(NamedTuple):
    """One pooled axis, in any kind of integer."""

    length: Any
    window: Any
    stride: Any
    margin: Any


@dataclass(frozen=True)
class Pool(Composite):
    """The sizes are the windows' lengths, then their strides, then the padding on both sides of each axis.

    The role "output" takes x. The other two take x, its pooled y, and a tensor to which they apply the
    Jacobian: "spread" from y's shape to x's, and "collect" from x's to y's. Every tied maximum has slope 1.
    """

    role: Literal["output", "spread", "collect"]
    mode: Mode
    rank: int
    ignore_border: bool
    TRAITS = Trait.REDUCES

    @property
    def name(self) -> str:
        return f"pool_{self.rank}d"

    def size_inputs(self, node: Apply) -> list[Variable]:
        return node.inputs[-3 * self.rank :]

    def _axes(self, shape: Sequence[Any], sizes: Sequence[Any]) -> list[_Axis]:
        return [_Axis(length, *sizes[k :: self.rank]) for k, length in enumerate(shape[-self.rank :])]

    def _positions(self, axis: _Axis, most: Callable[..., Any], least: Callable[..., Any]) -> Any:
        length, window, stride, margin = axis
        if self.ignore_border:
            return most((length + 2 * margin - window) // stride + 1, 0)
        # A window starts inside the axis, and only if the one before it stopped short of the end.
        return least((length - 1) // stride, most((length - window + stride - 1) // stride, 0)) + 1

    def types(self, *inputs: Variable) -> list[TensorType]:
        dtype = inputs[0 if self.role == "output" else 2].dtype
        return [TensorType(dtype, [*inputs[0].broadcastable[: -self.rank], *[False] * self.rank])]

    def shapes(self, node: Apply, shapes: Shapes, sizes: Extents, guards: ShapeGuards) -> list[Shape]:
        axes = self._axes(shapes[0], sizes)
        for _, window, stride, margin in axes:
            widest = window - 1 if self.ignore_border else 0
            if any(
                guards.holds(less(*pair))
                for pair in ((window, 1), (stride, 1), (margin, 0), (widest, margin))
            ):
                _, lengths, strides, margins = map(guards.show, zip(*axes, strict=True))
                cause = f"cannot pool {label(node.inputs[0], 'a tensor')} of {guards.show(shapes[0])} "
                cause += f"with ws={lengths}, stride={strides} and pad={margins}"
                fix = "make ws and stride positive, and pad less than ws; padding needs ignore_border=True"
                raise shape_error(node, cause, fix)
        if self.role == "spread":
            return [shapes[0]]
        return [(*shapes[0][: -self.rank], *(self._positions(axis, larger, smaller) for axis in axes))]

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        x, *others = values[: -3 * self.rank]
        axes = self._axes(x.shape, [int(size) for size in values[-3 * self.rank :]])
        positions = [self._positions(axis, max, min) for axis in axes]
        source = others[1] if others else x
        source = source.astype("float64") if source.dtype.kind == "f" else source
        result = np.zeros(
            x.shape if self.role == "spread" else (*x.shape[: -self.rank], *positions), source.dtype
        )
        pooled, is_average = tuple(range(-self.rank, 0)), self.mode.startswith("average")
        for position in np.ndindex(*positions):
            block, divisor = [], 1
            for p, (length, window, stride, margin) in zip(position, axes, strict=True):
                start = p * stride - margin
                block.append(slice(max(start, 0), min(start + window, length)))
                with_padding = min(start + window, length + margin) - start
                divisor *= (
                    with_padding if self.mode == "average_inc_pad" else block[-1].stop - block[-1].start
                )
            inside: Any = (..., *block)
            here: Any = (..., *(slice(p, p + 1) for p in position))
            terms = source[here if self.role == "spread" else inside]
            if self.mode == "max" and others:
                terms = np.where(x[inside] == others[0][here], terms, 0)
            if self.role == "spread":
                result[inside] += terms / divisor if is_average else terms
            elif self.mode == "max" and not others:
                result[here] = terms.max(pooled, keepdims=True, initial=least_value(x.dtype.name))
            else:
                total = terms.sum(pooled, keepdims=True)
                result[here] = total / max(divisor, 1) if is_average else total
        return [result]

    def dissolve(self, node: Apply) -> Variable:
        tensors = node.inputs[: -3 * self.rank]
        axes, leading = self._axes(dims(tensors[0]), self.size_inputs(node)), node.output.ndim - self.rank
        if leading != 2:
            return self._over_windows(leading, axes, *tensors)
        # Images mostly come from a convolution, and a later sum over pixels should follow its layout.
        return channels_first(self._over_windows(1, axes, *map(channels_last, tensors)))

    def _over_windows(self, first: int, axes: Sequence[_Axis], x: Variable, *others: Variable) -> Variable:
        slides = [Sliding(self._positions(a, MAXIMUM, MINIMUM), a.window, a.stride, 1) for a in axes]
        reaches = [(slide.positions - 1) * slide.stride + slide.length for slide in slides]
        places = [
            Placing(a.margin, 1, MAXIMUM(a.margin + a.length, n)) for a, n in zip(axes, reaches, strict=True)
        ]
        offsets = range(first + 1, first + 2 * self.rank, 2)

        def patches(value: Variable, lowest: bool = False) -> Variable:
            return windows(pad(value, first, places, lowest), first, slides)

        def at_maxima(terms: Variable) -> Variable:
            if self.mode != "max":
                return terms
            return SELECT(EQ(patches(x, lowest=True), restore_axes(others[0], offsets)), terms, 0)

        def averaged(value: Variable) -> Variable:
            if not self.mode.startswith("average"):
                return value
            counts = [
                self._count(a, s, x.ndim, first + k)
                for k, (a, s) in enumerate(zip(axes, slides, strict=True))
            ]
            return value / cast(math.prod(counts), value.dtype)

        if self.role == "output" and self.mode == "max":
            return reduce("max", patches(x, lowest=True), offsets)
        if self.role != "spread":
            return averaged(reduce("sum", at_maxima(patches(others[1] if others else x)), offsets))
        terms = broadcast(
            at_maxima(restore_axes(averaged(others[1]), offsets)), dims(patches(x, lowest=True))
        )
        padded = overlap_add(terms, first, slides, [place.total for place in places])
        return take_slice(
            padded, [slice(None)] * first + [slice(a.margin, a.margin + a.length) for a in axes]
        )

    def _count(self, axis: _Axis, slide: Sliding[Any], ndim: int, at: int) -> Any:
        """Count along one axis the elements that each window's average is over."""
        if self.mode == "average_inc_pad" and self.ignore_border:
            return axis.window
        position = dimshuffle(iota(slide.positions), [0 if other == at else "x" for other in range(ndim)])
        start = position * axis.stride - axis.margin
        inside = MINIMUM(start + axis.window, axis.length) - MAXIMUM(start, 0)
        return MAXIMUM(inside, 1)  # The border of an empty image has windows too.
