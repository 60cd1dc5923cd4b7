"""Convolution in any number of dimensions, and both of its gradients, as one operation with a role.

Images are (sample, channel, *space), filters (output channel, channel of the group, *offsets). It stays whole
until lowering, where the sizes and the target choose its algorithm.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from ...runtime.extents import Shape, less
from ..op import Extents, Op, ShapeGuards, Shapes, label, shape_error
from ..traits import Trait
from ..types import TensorType, upcast
from ..variable import Apply, Variable, as_variable
from .elemwise import cast
from .views import dimshuffle

Role: TypeAlias = Literal["output", "images", "filters"]
Border: TypeAlias = Literal["full", "half"] | tuple[tuple[int, int], ...]

# The two tensors from which each one is computed.
OPERANDS: dict[Role, tuple[Role, Role]] = {
    "output": ("images", "filters"),
    "images": ("filters", "output"),
    "filters": ("images", "output"),
}


@dataclass(frozen=True)
class Convolution(Op):
    """Computes the tensor that `role` names, or its gradient, from its `OPERANDS`, which have one dtype.

    A gradient also takes its own spatial lengths, as sizes. `border` is the zeros before and after each axis.
    """

    role: Role
    border: Border
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    groups: int
    flip: bool
    precision: str = "float32"  # As a product's.
    arrays = 2
    TRAITS = Trait.PRODUCT | Trait.NEVER_FAILS

    @property
    def rank(self) -> int:
        return len(self.strides)

    @property
    def name(self) -> str:
        return f"conv{self.rank}d" + ("" if self.role == "output" else f" gradient for the {self.role}")

    def __call__(self, *inputs: Any) -> Variable:
        a, b, *sizes = map(as_variable, inputs)
        dtype = upcast(a.dtype, b.dtype)
        return self.make_node(cast(a, dtype), cast(b, dtype), *sizes).output

    def spans(self, offsets: Sequence[Any]) -> list[Any]:
        """Return how far a filter reaches on each axis.

        Here and in `margins`, any kind of integer will do.
        """
        return [(length - 1) * dilation + 1 for length, dilation in zip(offsets, self.dilations, strict=True)]

    def margins(self, offsets: Sequence[Any]) -> Sequence[tuple[Any, Any]]:
        if isinstance(self.border, tuple):
            return self.border
        return [
            (span - 1,) * 2 if self.border == "full" else (span // 2,) * 2 for span in self.spans(offsets)
        ]

    def positions(self, space: Sequence[Any], offsets: Sequence[Any]) -> list[Any]:
        axes = zip(space, self.margins(offsets), self.spans(offsets), self.strides, strict=True)
        return [
            (length + before + after - span) // stride + 1 for length, (before, after), span, stride in axes
        ]

    def types(self, *inputs: Variable) -> list[TensorType]:
        a, b = (x.broadcastable for x in inputs[:2])
        leading = {
            "output": (a[0], b[0]),
            "images": (b[0], a[1] and self.groups == 1),
            "filters": (b[1], a[1]),
        }
        return [TensorType(inputs[0].dtype, [*leading[self.role], *[False] * self.rank])]

    def result_shape(self, a: Sequence[Any], b: Sequence[Any], sizes: Sequence[Any]) -> tuple[Any, ...]:
        if self.role == "output":
            return (a[0], b[0], *self.positions(a[2:], b[2:]))
        if self.role == "images":
            return (b[0], a[1] * self.groups, *sizes)
        return (b[1], a[1] // self.groups, *sizes)

    def shapes(self, node: Apply, shapes: Shapes, sizes: Extents, guards: ShapeGuards) -> list[Shape]:
        result = self.result_shape(shapes[0], shapes[1], sizes)
        known = {**dict(zip(OPERANDS[self.role], shapes, strict=False)), self.role: result}
        if fault := self._fault(known["images"], known["filters"], known["output"], guards):
            given = zip(node.inputs, OPERANDS[self.role], strict=False)
            operands = [
                f"{label(x, f'the {role} tensor')} is {guards.show(known[role])}" for x, role in given
            ]
            asked = [f"the size asked for is {guards.show(sizes)}"] if sizes else []
            raise shape_error(node, f"{fault[0]}: {', '.join(operands + asked)}", fault[1])
        return [result]

    def _fault(
        self, images: Shape, filters: Shape, output: Shape, guards: ShapeGuards
    ) -> tuple[str, str] | None:
        """Return the cause and the fix, if the three shapes do not belong together."""
        if not all(guards.same(channels % self.groups, 0) for channels in (images[1], filters[0])):
            fix = "give a num_groups that divides the numbers of channels and of filters"
            return f"the channels do not split into {self.groups} groups", fix
        if not guards.same(images[1], filters[1] * self.groups):
            fix = f"give axis 1 of the filters length {guards.value(images[1]) // self.groups}"
            return "the numbers of channels differ", fix
        if any(
            guards.holds(less(n, least)) for shape, least in ((images, 0), (filters, 1)) for n in shape[2:]
        ):
            return "a length is too small", "give filters of length 1 or more, and no negative length"
        expected = (images[0], filters[0], *self.positions(images[2:], filters[2:]))
        if any(guards.holds(less(count, 1)) for count in expected[2:]):
            cause = (
                f"a filter spans {guards.show(self.spans(filters[2:]))}, more than an image and its border"
            )
            return cause, "use smaller filters, or a wider border_mode"
        if not all(map(guards.same, output, expected)):
            cause = f"this convolution has an output of {guards.show(expected)}"
            return cause, "make the size, subsample and border_mode those of the forward convolution"
        return None

    def _taps(self, offsets: Sequence[int], positions: Sequence[int]) -> Iterator[tuple[Any, Any]]:
        """Yield for each element of a filter its index, and that of the padded pixels which it multiplies."""
        for tap in np.ndindex(*offsets):
            axes = zip(tap, self.dilations, self.strides, positions, strict=True)
            pixels = [
                slice(k * dilation, k * dilation + n * stride, stride) for k, dilation, stride, n in axes
            ]
            yield (..., *(-1 - k if self.flip else k for k in tap)), (..., *pixels)

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        a, b, *sizes = values
        shape = ShapeGuards().show(self.result_shape(a.shape, b.shape, [int(size) for size in sizes]))
        wide = np.dtype("float64") if a.dtype.kind == "f" else a.dtype
        given = dict(zip(OPERANDS[self.role], (a.astype(wide), b.astype(wide)), strict=True))
        given[self.role] = np.zeros(shape, wide)

        def grouped(x: np.ndarray, axis: int) -> np.ndarray:
            return x.reshape(*x.shape[:axis], self.groups, x.shape[axis] // self.groups, *x.shape[axis + 1 :])

        offsets, space = given["filters"].shape[2:], "xyz"[: self.rank]
        padded = np.pad(given["images"], [(0, 0), (0, 0), *self.margins(offsets)])
        x, w, y = grouped(padded, 1), grouped(given["filters"], 0), grouped(given["output"], 1)
        for tap, pixels in self._taps(offsets, y.shape[3:]):
            if self.role == "output":
                y += np.einsum(f"ngc{space},goc->ngo{space}", x[pixels], w[tap], optimize=True)
            elif self.role == "images":
                x[pixels] += np.einsum(f"ngo{space},goc->ngc{space}", y, w[tap], optimize=True)
            else:
                w[tap] = np.einsum(f"ngo{space},ngc{space}->goc", y, x[pixels], optimize=True)
        if self.role != "images":
            return [given[self.role]]
        inside = (
            slice(before, before + n) for (before, _), n in zip(self.margins(offsets), shape[2:], strict=True)
        )
        return [padded[(slice(None), slice(None), *inside)]]


def channels_last(x: Variable) -> Variable:
    return dimshuffle(x, [0, *range(2, x.ndim), 1])


def channels_first(x: Variable) -> Variable:
    return dimshuffle(x, [0, x.ndim - 1, *range(1, x.ndim - 1)])
