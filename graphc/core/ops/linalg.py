"""The linear algebra that is compiled: Cholesky factors, solutions of linear systems, and determinants.

Matrices are the last two axes, and any others are a batch. `tensor.nlinalg` and `tensor.slinalg` derive the
public operations from these, and add their gradients.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np

from ...errors import report
from ...runtime.extents import Shape
from ..op import Extents, Op, ShapeGuards, Shapes, label, shape_error
from ..types import TensorType
from ..variable import Apply, Variable

Structure: TypeAlias = Literal["general", "lower", "upper"]


class OnSquareMatrices(Op):
    """With `on_error="nan"` a matrix that is `unfit` gives NaN, and otherwise it fails the call."""

    on_error: str = "raise"
    unfit, remedy = "singular", "give a matrix of full rank"

    def shapes(self, node: Apply, shapes: Shapes, sizes: Extents, guards: ShapeGuards) -> list[Shape]:
        if not guards.same(*shapes[0][-2:]):
            cause = f"{label(node.inputs[0], 'the matrix')} is {guards.show(shapes[0])}, which is not square"
            raise shape_error(node, cause, "give its last two axes one length")
        return [shapes[-1][: output.ndim] for output in node.outputs]

    def error(self, node: Apply) -> Exception:
        cause = f"{self.name}: {label(node.inputs[0], 'the matrix')} is {self.unfit}"
        return np.linalg.LinAlgError(report(node.site, cause, self.remedy))

    def _for_each(self, node: Apply, function: Callable[..., Any], *values: np.ndarray) -> list[Any]:
        result = np.full_like(values[-1], np.nan)
        for place in np.ndindex(values[0].shape[:-2]):
            try:
                result[place] = function(*(value[place] for value in values))
            except np.linalg.LinAlgError:
                if self.on_error == "raise":
                    raise self.error(node) from None
        return [result]


class Factor(OnSquareMatrices):
    """The Cholesky factor: `lower`, or else upper. Only that triangle is read."""

    lower: bool
    unfit, remedy = "not positive definite", "check it for NaN, or add a small multiple of the identity"

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        def factor(a: np.ndarray) -> np.ndarray:
            found = np.linalg.cholesky(a if self.lower else a.T)
            if not np.isfinite(found.diagonal()).all():
                raise np.linalg.LinAlgError
            return found if self.lower else found.T

        return self._for_each(node, factor, *values)


class Solution(OnSquareMatrices):
    """The x for which `a x = b`. Here b has a's batch, and is vectors or matrices. Without b, the inverse."""

    @property
    def structure(self) -> Structure:
        """Say which triangle of a is read, if only one is."""
        return "general"

    def types(self, *inputs: Variable) -> list[TensorType]:
        return [inputs[-1].type]

    def shapes(self, node: Apply, shapes: Shapes, sizes: Extents, guards: ShapeGuards) -> list[Shape]:
        found = super().shapes(node, shapes, sizes, guards)
        if not all(map(guards.same, shapes[0][:-1], shapes[-1])):
            cause = f"A is {guards.show(shapes[0])}, but b is {guards.show(shapes[1])}"
            raise shape_error(node, cause, "give b as many rows as A has")
        return found

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        if self.structure == "general":
            return self._for_each(node, np.linalg.solve if values[1:] else np.linalg.inv, *values)
        order = slice(None, None, 1 if self.structure == "lower" else -1)
        return self._for_each(node, lambda a, b: _substituted(a[order, order], b[order])[order], *values)


def _substituted(lower: np.ndarray, b: np.ndarray) -> np.ndarray:
    if not lower.diagonal().all():
        raise np.linalg.LinAlgError
    x = b.astype("float64")
    for row in range(len(x)):
        x[row] = (x[row] - lower[row, :row] @ x[:row]) / lower[row, row]
    return x


class Determinant(OnSquareMatrices):
    """The determinant. Or, as two outputs, its sign and the logarithm of its absolute value."""

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        return list(np.linalg.slogdet(*values)) if node.outputs[1:] else [np.linalg.det(*values)]


class SignedMinors(OnSquareMatrices):
    """The matrix of cofactors, which is the gradient of the determinant. A singular matrix has one too."""
