"""Every matrix product (matmul, GEMM): `dot`, `batched_dot` and `tensordot` are one primitive."""

from __future__ import annotations

import math
import string
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from ...codegen.ir.splitting import LONGEST_CHAIN
from ...runtime.extents import Shape
from ..op import Extents, Op, ShapeGuards, Shapes, label, shape_error
from ..traits import Trait
from ..types import TensorType, upcast
from ..variable import Apply, Variable
from .elemwise import cast

Item = TypeVar("Item")


@dataclass(frozen=True)
class Contract(Op):
    """An einsum of two tensors of one dtype, with numbers for letters.

    Each label stands in two or all three of `left`, `right` and `result`, and at most once in each.
    `precision` is a narrower format that holds both operands exactly: see `graphc.passes.precision`.
    """

    left: tuple[int, ...]
    right: tuple[int, ...]
    result: tuple[int, ...]
    precision: str = "float32"
    TRAITS = Trait.PRODUCT | Trait.NEVER_FAILS | Trait.FOLDABLE

    @property
    def name(self) -> str:
        return "dot"

    def by_label(self, left: Sequence[Item], right: Sequence[Item]) -> dict[int, Item]:
        return dict(zip(self.right + self.left, (*right, *left), strict=True))

    def types(self, *inputs: Variable) -> list[TensorType]:
        spreads = self.by_label(*(x.broadcastable for x in inputs))
        return [TensorType(inputs[0].dtype, [spreads[axis] for axis in self.result])]

    def shapes(self, node: Apply, shapes: Shapes, sizes: Extents, guards: ShapeGuards) -> list[Shape]:
        extents = self.by_label(*shapes)
        for axis, (name, extent) in enumerate(zip(self.right, shapes[1], strict=True)):
            if not guards.same(extent, extents[name]):
                left, right = (
                    label(node.inputs[0], "the left operand"),
                    label(node.inputs[1], "the right operand"),
                )
                cause = f"{'batch' if name in self.result else 'inner'} sizes differ: "
                cause += f"{left} is {guards.show(shapes[0])}, {right} is {guards.show(shapes[1])}"
                fix = f"give axis {axis} of {right} length {guards.value(extents[name])}"
                if len(shapes[1]) == 2 and guards.value(shapes[1][1 - axis] - extents[name]) == 0:
                    fix += "; if it is transposed, use its .T"
                raise shape_error(node, cause, fix)
        return [tuple(extents[axis] for axis in self.result)]

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        a, b, out = (
            "".join(string.ascii_letters[k] for k in axes) for axes in (self.left, self.right, self.result)
        )
        terms = math.prod(
            n for name, n in zip(self.left, values[0].shape, strict=True) if name not in self.result
        )
        if values[0].dtype == "float32" and terms > LONGEST_CHAIN:  # A BLAS may add them up in one chain.
            values = tuple(x.astype("float64") for x in values)
        if all(np.isfinite(x).all() for x in values):
            return [np.einsum(f"{a},{b}->{out}", *values, optimize=True)]
        return [np.einsum(f"{a},{b}->{out}", *values)]  # A BLAS may skip zeros, and lose 0 * inf.


def contract(
    a: Variable,
    left: Sequence[int],
    b: Variable,
    right: Sequence[int],
    result: Sequence[int],
    precision: str = "float32",
) -> Variable:
    dtype = upcast(a.dtype, b.dtype)
    # Labels are numbered in order, so that equal products merge.
    numbers = {name: number for number, name in enumerate(dict.fromkeys([*left, *right]))}
    left, right, result = (tuple(numbers[name] for name in names) for names in (left, right, result))
    return Contract(left, right, result, precision)(cast(a, dtype), cast(b, dtype))
