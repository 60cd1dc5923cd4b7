"""Binary search in sorted rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ...runtime.extents import Shape
from ..op import Extents, Op, ShapeGuards, Shapes, require_fit
from ..traits import Trait
from ..types import TensorType
from ..variable import Apply, Variable


@dataclass(frozen=True)
class SearchSorted(Op):
    """For each value, how many elements of a sorted row lie before it. NaN is the largest.

    The first input holds the rows, on a last axis. Its other axes broadcast to the values, which have its
    dtype. With the side "right", the elements that equal a value count too.
    """

    side: Literal["left", "right"]
    TRAITS = Trait.NEVER_FAILS | Trait.FOLDABLE

    def types(self, *inputs: Variable) -> list[TensorType]:
        return [TensorType("int64", inputs[1].broadcastable)]

    def shapes(self, node: Apply, shapes: Shapes, sizes: Extents, guards: ShapeGuards) -> list[Shape]:
        require_fit(node, node.inputs[0], shapes[0], (*shapes[1], shapes[0][-1]), guards)
        return [shapes[1]]

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        rows, wanted = values[0], values[1][..., None]
        length, found = rows.shape[-1], np.zeros(wanted.shape, "int64")
        for bit in reversed(range(length.bit_length())):  # As compiled code does, even if a row is unsorted.
            further = found + 2**bit
            element = np.take_along_axis(rows, np.minimum(further, length) - 1, -1)
            passes = ~_precedes(wanted, element) if self.side == "right" else _precedes(element, wanted)
            found = np.where((further <= length) & passes, further, found)
        return [found[..., 0]]


def _precedes(a: np.ndarray, b: np.ndarray) -> Any:
    return (a < b) | ((b != b) & (a == a))
