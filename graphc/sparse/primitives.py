"""What SciPy computes. Everything else is built from these, and from dense operations on the stored elements.

The gradient for a sparse matrix may be sparse, in either format, or dense. Each derivative takes all three.
Arithmetic keeps the zeros that it computes, where SciPy's would drop them: `patterns.py` says why.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import sparse
from ..core import Apply, Grads, TensorType, Variable, as_variable
from ..core.encoded import as_tensor
from ..core.ops.host import HostOp
from ..core.ops.reduction import sum_like
from ..core.ops.views import Dim, dims, filled_like, iota
from ..core.types import INTEGERS, upcast
from ..errors import ShapeError
from ..tensor.arguments import require
from .types import SparseType, is_scipy, is_sparse, matrix_class, type_of

_LONG_SUM = 4096  # SciPy adds terms in turn, so in float32 a longer sum would lose over half its digits.


def _vector(dtype: str) -> TensorType:
    return TensorType(dtype, [False])


def _require_same_shape(a: Any, b: Any) -> None:
    if a.shape != b.shape:
        raise ShapeError(f"the shapes differ: {a.shape} and {b.shape}")


def _added(x: Any, y: Any) -> Any:
    """Add two SciPy matrices into one that stores every place that either does."""
    y = y.asformat(x.format)
    if np.array_equal(x.indptr, y.indptr) and np.array_equal(x.indices, y.indices):
        return type(x)((x.data + y.data, x.indices, x.indptr), shape=x.shape)
    a, b = x.tocoo(), y.tocoo()
    data, rows, columns = map(np.concatenate, [(a.data, b.data), (a.row, b.row), (a.col, b.col)])
    return type(x)((data, (rows, columns)), shape=x.shape)


def _multiplied(multiply: Callable[[Any, Any], Any], x: Any, y: Any) -> Any:
    """Multiply two SciPy matrices into one that stores every place that has a term."""
    result = multiply(x, y)
    places = multiply(*(type(m)((np.ones(m.nnz, bool), m.indices, m.indptr), shape=m.shape) for m in (x, y)))
    if places.nnz == result.nnz and not np.isnan(result.data).any():  # Infinity times an absent 0 is stored.
        return result
    places.data = np.zeros(places.nnz, result.dtype)
    return _added(result, places)


def _is_long(x: Any, axis: int) -> bool:
    """Tell whether a sum along `axis` of a dense or a SciPy matrix has many terms."""
    return bool(
        min(x.size, x.shape[axis]) > _LONG_SUM and (not is_scipy(x) or x.getnnz(axis).max() > _LONG_SUM)
    )


class SparseOp(HostOp):
    """Its operands are read-only, and some of SciPy's methods sort in place, so those are given copies."""

    is_pure = True

    @property
    def name(self) -> str:
        return f"sparse.{super().name}"

    def call(self, node: Apply, *values: Any) -> Sequence[Any]:
        results = self.run(*values)
        pairs = zip(results if len(node.outputs) > 1 else [results], node.outputs, strict=True)
        return [
            type_of(x).converted(result) if is_sparse(x) else np.asarray(result, x.dtype)
            for result, x in pairs
        ]

    def run(self, *values: Any) -> Any:
        """Return the result, or all of them, in any format and dtype."""
        raise NotImplementedError


class _Structural(SparseOp):
    def connected(self, node: Apply, output: int) -> Sequence[int]:
        return ()


@dataclass(frozen=True)
class Lengths(_Structural):
    def types(self, *inputs: Variable) -> list[TensorType]:
        return [TensorType("int64", ())] * 2

    def run(self, *values: Any) -> Any:
        return values[0].shape


@dataclass(frozen=True)
class Coordinates(_Structural):
    """The row and the column of each stored element."""

    def types(self, *inputs: Variable) -> list[TensorType]:
        return [_vector("int64")] * 2

    def run(self, *values: Any) -> Any:
        [x] = values
        lines = np.repeat(np.arange(len(x.indptr) - 1), np.diff(x.indptr))
        return (lines, x.indices) if x.format == "csr" else (x.indices, lines)


@dataclass(frozen=True)
class Properties(SparseOp):
    """`data`, `indices`, `indptr` and the shape."""

    def types(self, *inputs: Variable) -> list[TensorType]:
        return [_vector(inputs[0].dtype), *[_vector("int32")] * 3]

    def connected(self, node: Apply, output: int) -> Sequence[int]:
        return () if output else [0]

    def run(self, *values: Any) -> Any:
        [x] = values
        if max(x.nnz, *x.shape) >= 2**31:
            raise OverflowError("the indices do not fit in int32")
        return x.data, x.indices, x.indptr, x.shape

    def derivative(self, node: Apply, grads: Grads, wanted: Sequence[bool]) -> Grads:
        """Differentiate `data`.

        Elements at one place share its gradient, which is a matrix's only if they agree on it.
        """
        x, g = node.inputs[0], as_variable(grads[0])
        if x.owner and isinstance(x.owner.op, SumDuplicates):
            return [with_data(x, g)]
        places = coordinates(x)
        shares = g / elements(with_data(x, filled_like(g, 1)), *places)
        result = distinct(with_data(x, shares))
        mean, rounding = elements(result, *places), np.sqrt(np.finfo(g.dtype).eps)
        cause = "the matrix stores several elements at one place, and their gradients differ"
        fix = "call sum_duplicates() on the SciPy matrix, or give CSR or CSC each place once"
        data = require(stored(result), [~(abs(mean - g) > rounding * abs(g))], cause, fix, "value")
        return [with_data(result, data)]


class _FromData(SparseOp):
    format: str

    def types(self, *inputs: Variable) -> list[TensorType]:
        return [SparseType(self.format, inputs[0].dtype)]

    def connected(self, node: Apply, output: int) -> Sequence[int]:
        return [0]


@dataclass(frozen=True)
class Assemble(_FromData):
    """The inverse of `Properties`."""

    format: str

    def run(self, *values: Any) -> Any:
        *parts, shape = values
        result = matrix_class(self.format)(tuple(parts), shape=tuple(shape), copy=True)
        result.check_format()  # SciPy's kernels would follow an index that is out of range.
        if result.nnz != len(parts[0]) or (np.diff(result.indptr) < 0).any():
            raise ValueError(f"indptr does not rise to the length of data, which is {len(parts[0])}")
        return result

    def derivative(self, node: Apply, grads: Grads, wanted: Sequence[bool]) -> Grads:
        return [elements(grads[0], *coordinates(node.output))]


@dataclass(frozen=True)
class Place(_FromData):
    """From values, their rows, their columns and two lengths. Values at one place add up."""

    format: str

    def run(self, *values: Any) -> Any:
        data, *places = values[:3]
        shape = tuple(map(int, values[3:]))
        rows, columns = (np.where(at < 0, at + n, at) for at, n in zip(places, shape, strict=True))
        data = data.astype("float64") if data.dtype == "float32" else data  # Many may add up.
        return matrix_class(self.format)((data, (rows, columns)), shape=shape)

    def derivative(self, node: Apply, grads: Grads, wanted: Sequence[bool]) -> Grads:
        return [elements(grads[0], *node.inputs[1:3])]


@dataclass(frozen=True)
class Elements(SparseOp):
    """`x[rows, columns]`, for two vectors."""

    def types(self, *inputs: Variable) -> list[TensorType]:
        return [_vector(inputs[0].dtype)]

    def connected(self, node: Apply, output: int) -> Sequence[int]:
        return [0]

    def run(self, *values: Any) -> Any:
        x, rows, columns = values
        _require_same_shape(rows, columns)
        return np.asarray(x[rows.copy(), columns.copy()]).ravel() if len(rows) else []

    def derivative(self, node: Apply, grads: Grads, wanted: Sequence[bool]) -> Grads:
        x, rows, columns = node.inputs
        return [Place(type_of(x).format)(grads[0], rows, columns, *dims(x))]


@dataclass(frozen=True)
class Take(SparseOp):
    """The rows or the columns that a vector names."""

    axis: int

    def types(self, *inputs: Variable) -> list[TensorType]:
        return [inputs[0].type]

    def connected(self, node: Apply, output: int) -> Sequence[int]:
        return [0]

    def run(self, *values: Any) -> Any:
        x, positions = values
        return x[:, positions.copy()] if self.axis else x[positions.copy()]

    def derivative(self, node: Apply, grads: Grads, wanted: Sequence[bool]) -> Grads:
        x, positions = node.inputs
        g, count = as_variable(grads[0]), Dim(0)(positions)
        ones = filled_like(positions, 1, g.dtype)
        picking = Place("csr")(ones, iota(count), positions, count, Dim(self.axis)(x))
        product = Dot(type_of(x).format, structured=False)
        return [product(g, picking) if self.axis else product(picking.T, g)]


@dataclass(frozen=True)
class Convert(SparseOp):
    """From a dense or a sparse matrix. It may also sort the indices, and drop the stored zeros."""

    format: str
    dtype: str
    sort: bool = False
    prune: bool = False

    def types(self, *inputs: Variable) -> list[TensorType]:
        return [SparseType(self.format, self.dtype)]

    def run(self, *values: Any) -> Any:
        result = matrix_class(self.format)(values[0], copy=True)
        if result.dtype.kind == "f" and self.dtype in INTEGERS:
            result.sum_duplicates()  # It is their sum that is rounded.
        if self.sort:
            result.sort_indices()
        if self.prune:
            result.eliminate_zeros()
        return result

    def derivative(self, node: Apply, grads: Grads, wanted: Sequence[bool]) -> Grads:
        x, g = node.inputs[0], as_variable(grads[0])
        return [in_format(g, type_of(x).format) if is_sparse(x) else sum_like(as_tensor(g), x)]


@dataclass(frozen=True)
class ToDense(SparseOp):
    """A `structured` gradient is kept only on the matrix's support."""

    structured: bool = True

    def types(self, *inputs: Variable) -> list[TensorType]:
        return [TensorType(inputs[0].dtype, (False, False))]

    def run(self, *values: Any) -> Any:
        return values[0].toarray()

    def derivative(self, node: Apply, grads: Grads, wanted: Sequence[bool]) -> Grads:
        x, g = node.inputs[0], grads[0]
        if not self.structured:
            return [in_format(g, type_of(x).format)]
        pattern = sparse.patterns.pattern(x)
        return [with_data(pattern, elements(g, *coordinates(pattern)))]


@dataclass(frozen=True)
class SumDuplicates(SparseOp):
    """The same matrix, with at most one element stored for each place. If it had no more, in their order."""

    def types(self, *inputs: Variable) -> list[TensorType]:
        return [inputs[0].type]

    def run(self, *values: Any) -> Any:
        result = values[0].copy()
        result.sum_duplicates()
        return values[0] if result.nnz == values[0].nnz else result

    def derivative(self, node: Apply, grads: Grads, wanted: Sequence[bool]) -> Grads:
        return grads


@dataclass(frozen=True)
class Transpose(SparseOp):
    def types(self, *inputs: Variable) -> list[TensorType]:
        return [SparseType("csc" if type_of(inputs[0]).format == "csr" else "csr", inputs[0].dtype)]

    def run(self, *values: Any) -> Any:
        return values[0].T

    def derivative(self, node: Apply, grads: Grads, wanted: Sequence[bool]) -> Grads:
        return [as_variable(grads[0]).T]


@dataclass(frozen=True)
class Combine(SparseOp):
    """`kind` is "add", "mul", or a comparison of the `operator` module. The first operand is sparse.

    The second may be dense, except for "add".
    """

    kind: str

    def types(self, *inputs: Variable) -> list[TensorType]:
        x, y = inputs
        if self.kind in ("add", "mul"):
            return [SparseType(type_of(x).format, upcast(x.dtype, y.dtype))]
        return [SparseType(type_of(x).format, "uint8") if is_sparse(y) else TensorType("uint8", [False] * 2)]

    def run(self, *values: Any) -> Any:
        x, y = values
        _require_same_shape(x, y)
        if self.kind == "add":
            return _added(x, y)
        x, y = x.copy(), y.copy() if is_scipy(y) else y
        if self.kind == "mul":
            return _multiplied(type(x).multiply, x, y) if is_scipy(y) else x.multiply(y)
        if is_scipy(y) and self.kind not in ("eq", "le", "ge"):
            return getattr(operator, self.kind)(x, y)
        return getattr(operator, self.kind)(x.toarray(), y.toarray() if is_scipy(y) else y)

    def derivative(self, node: Apply, grads: Grads, wanted: Sequence[bool]) -> Grads:
        x, y = node.inputs
        g = in_format(grads[0], type_of(x).format)
        if self.kind == "add":
            return [g, in_format(g, type_of(y).format)]
        for_y = self(g, x)
        return [self(g, y), in_format(for_y, type_of(y).format) if is_sparse(y) else as_tensor(for_y)]


@dataclass(frozen=True)
class Dot(SparseOp):
    """The product of two matrices, of which at least one is sparse. It is dense unless it has a `format`.

    A `structured` gradient for a sparse operand is kept only on its support.
    """

    format: str | None
    structured: bool

    def types(self, *inputs: Variable) -> list[TensorType]:
        x, y = inputs
        dtype, pattern = upcast(x.dtype, y.dtype), (x.broadcastable[0], y.broadcastable[1])
        return [SparseType(self.format, dtype) if self.format else TensorType(dtype, pattern)]

    def run(self, *values: Any) -> Any:
        x, y = values
        if x.shape[1] != y.shape[0]:
            raise ShapeError(f"inner sizes differ: {x.shape} and {y.shape}")
        if np.result_type(x.dtype, y.dtype) == "float32" and _is_long(x, 1) and _is_long(y, 0):
            x, y = x.astype("float64"), y.astype("float64")
        if is_scipy(x) and is_scipy(y):
            return _multiplied(operator.matmul, x, y) if self.format else (x @ y).toarray()
        return x @ y

    def derivative(self, node: Apply, grads: Grads, wanted: Sequence[bool]) -> Grads:
        (x, y), g = node.inputs, as_variable(grads[0])
        return [
            self._term(x, g, y.T) if wanted[0] else None,
            self._term(y, x.T, g) if wanted[1] else None,
        ]

    def _term(self, operand: Variable, a: Variable, b: Variable) -> Variable:
        """Return the product of `a` and `b`, as the gradient for `operand`."""
        if is_sparse(operand) and self.structured and not sparse.patterns.is_full(operand):
            pattern = sparse.patterns.pattern(operand)
            return with_data(pattern, sampled_product(a, b, pattern))
        format = type_of(operand).format if is_sparse(operand) and (self.format or self.structured) else None
        if is_sparse(a) or is_sparse(b):
            return Dot(format, self.structured and not format)(a, b)
        return in_format(a.dot(b), format) if format else a.dot(b)


@dataclass(frozen=True)
class Stack(SparseOp):
    axis: int
    format: str
    dtype: str

    def types(self, *inputs: Variable) -> list[TensorType]:
        return [SparseType(self.format, self.dtype)]

    def run(self, *values: Any) -> Any:
        import scipy.sparse

        if len({x.shape[1 - self.axis] for x in values}) > 1:
            raise ShapeError(f"cannot join {', '.join(str(x.shape) for x in values)} on axis {self.axis}")
        join = scipy.sparse.hstack if self.axis else scipy.sparse.vstack
        return join([x.copy() for x in values], format=self.format)

    def derivative(self, node: Apply, grads: Grads, wanted: Sequence[bool]) -> Grads:
        g, lengths = in_format(grads[0], self.format), list(map(Dim(self.axis), node.inputs))
        return [
            in_format(Take(self.axis)(g, end - length + iota(length)), type_of(x).format)
            for x, length, end in zip(node.inputs, lengths, itertools.accumulate(lengths), strict=True)
        ]


def coordinates(x: Variable) -> list[Variable]:
    return list(Coordinates().make_node(x).outputs)


def stored(x: Variable) -> Variable:
    return Properties().make_node(x).outputs[0]


def with_data(x: Variable, data: Variable) -> Variable:
    """Return a matrix that stores `data` where `x` stores its elements."""
    return Assemble(type_of(x).format)(data, *Properties().make_node(x).outputs[1:])


def distinct(x: Variable) -> Variable:
    return SumDuplicates()(x)


def elements(x: Any, rows: Variable, columns: Variable) -> Variable:
    x = as_variable(x)
    return Elements()(x, rows, columns) if is_sparse(x) else x[rows, columns]


def sampled_product(a: Variable, b: Variable, pattern: Variable) -> Variable:
    """Return the elements of the product of `a` and `b`, at the places that `pattern` stores."""
    rows, columns = coordinates(pattern)
    if is_sparse(a) and is_sparse(b):
        return elements(Dot("csr", False)(a, b), rows, columns)
    return (as_tensor(a)[rows] * as_tensor(b).T[columns]).sum(1)


def in_format(x: Any, format: str) -> Variable:
    x = as_variable(x)
    return x if is_sparse(x) and type_of(x).format == format else Convert(format, x.dtype)(x)
