"""Functions that keep a matrix's pattern, and compute its new elements from the vector of the old ones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from .. import sparse, tensor
from ..autodiff.backward import backpropagate
from ..core import Apply, Grads, TensorType, Variable
from ..core.control.inlining import Inlined
from ..core.ops.markers import Identity
from ..core.ops.views import Dim, dims
from ..tensor.arguments import with_length
from .primitives import coordinates, distinct, elements, sampled_product, stored, with_data
from .types import SparseType, type_of

# Those that are not the same function of the dense matrix, or like `sqrt` have no slope at 0.
_STRUCTURED = {"exp", "log", "pow", "minimum", "maximum", "add", "sigmoid", "add_to_columns", "sqrt"}


@dataclass(frozen=True)
class OnStored(Inlined):
    """Takes a sparse matrix and dense operands. `function` is a case of `_data`, or a name in `tensor`."""

    function: str
    is_full: bool = False  # The result needs its whole gradient: see `patterns.is_full`.

    def __call__(self, *inputs: Any) -> Variable:
        is_full = self.is_dense_formula and sparse.patterns.is_full(inputs[0])
        return replace(self, is_full=is_full).make_node(*inputs).output

    @property
    def is_dense_formula(self) -> bool:
        return self.function not in _STRUCTURED

    def _data(self, x: Variable, data: Variable, *others: Variable) -> Variable:
        match self.function:
            case "scale_rows":
                return data * _along(x, 0, *others)
            case "scale_columns":
                return data * _along(x, 1, *others)
            case "add_to_columns":
                return data + _along(x, 1, *others)
            case "sampling_dot":
                left, right = (with_length(y, 0, n) for y, n in zip(others, dims(x), strict=True))
                return data * sampled_product(left, right.T, x)
        module = tensor.nnet if self.function == "sigmoid" else tensor
        result: Variable = getattr(module, self.function)(data, *others)
        return result

    def types(self, *inputs: Variable) -> list[TensorType]:
        x, *others = inputs
        return [SparseType(type_of(x).format, self._data(x, stored(x), *others).dtype)]

    def inlined(self, node: Apply) -> Sequence[Variable]:
        x = distinct(node.inputs[0])
        return [with_data(x, self._data(x, stored(x), *node.inputs[1:]))]

    def derivative(self, node: Apply, grads: Grads, wanted: Sequence[bool]) -> Grads:
        x, patterns = node.inputs[0], sparse.patterns
        if self.is_dense_formula and wanted[0]:
            x = patterns.widened(x, None if self.is_full else patterns.support(x))
        x = distinct(x)
        operands = [Identity()(y) for y in (stored(x), *node.inputs[1:])]  # One may be given twice.
        g, data = elements(grads[0], *coordinates(x)), self._data(x, *operands)
        first, *others = backpropagate([(data, g)], operands, [x, *operands])
        return [None if first is None else with_data(x, first), *others]


def _along(x: Variable, axis: int, vector: Variable) -> Variable:
    """Return for each stored element the vector's element for its row or column."""
    return with_length(vector, 0, Dim(axis)(x))[coordinates(x)[axis]]
