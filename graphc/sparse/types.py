"""The type of a sparse matrix, and how one is packed into an array for compiled code to carry.

The array has one row. Its bytes, which pickles hold too, are four int64 (rows, columns, stored elements,
bytes in an index), then `data`, `indices` and `indptr`, each padded to a multiple of eight bytes.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .. import sparse
from ..core import Variable, blame, refuse
from ..core.encoded import EncodedType
from ..core.types import INTEGERS

FORMATS = ("csc", "csr")


def is_scipy(value: Any) -> bool:
    return hasattr(value, "tocsr")


def matrix_class(format: str) -> Any:
    import scipy.sparse

    return getattr(scipy.sparse, f"{format}_matrix")


def _padded(size: int) -> int:
    return -(-size // 8) * 8


@dataclass(frozen=True, init=False, repr=False)
class SparseType(EncodedType):
    """Calling it makes a new input, whose values are SciPy matrices. `format` is "csr" or "csc"."""

    format: str
    dtype_set: ClassVar[frozenset[str]] = frozenset([*INTEGERS, "float32", "float64"])

    def __init__(self, format: str, dtype: Any) -> None:
        if format not in FORMATS:
            cause = f"the sparse format {format!r} is not supported"
            raise NotImplementedError(blame(cause, "use 'csr' or 'csc'"))
        super().__init__(dtype, (False, False))
        vars(self)["format"] = format
        if self.dtype not in self.dtype_set:
            refuse(f"a sparse matrix cannot be {self.dtype}", "use integers, float32 or float64")

    def __call__(self, name: str | None = None) -> Variable:
        return sparse.SparseVariable(self, name=name)

    def __repr__(self) -> str:
        return f"SparseType({self.format}, {self.dtype})"

    def encode(
        self, value: Any, what: str, strict: bool = False, allow_downcast: bool | None = None
    ) -> np.ndarray:
        matrix = self._accepted(value, what, strict, allow_downcast)
        count, width = int(matrix.indptr[-1]), 4 if max(matrix.nnz, *matrix.shape) < 2**31 else 8
        parts = [np.array([*matrix.shape, count, width], "int64"), matrix.data[:count]]
        parts += [part.astype(f"i{width}", copy=False) for part in (matrix.indices[:count], matrix.indptr)]
        packed, start = np.zeros(sum(_padded(part.nbytes) for part in parts), "uint8"), 0
        for part in parts:
            packed[start : start + part.nbytes].view(part.dtype)[:] = part
            start += _padded(part.nbytes)
        return packed.view(self.dtype)[None]

    def _accepted(self, value: Any, what: str, strict: bool, allow_downcast: bool | None) -> Any:
        if not is_scipy(value) and (strict or not isinstance(value, np.ndarray | list)):
            refuse(f"{what} is a {type(value).__name__}", f"pass a scipy.sparse.{self.format}_matrix")
        if np.ndim(value) != 2:
            refuse(f"{what} must be 2-d, but is {np.ndim(value)}-d", "pass a matrix")
        if strict and (value.format, value.dtype) != (self.format, self.dtype):
            cause = f"{what} must be exactly {self}, but is {value.format} of {value.dtype}"
            refuse(cause, f"convert it with .to{self.format}().astype('{self.dtype}')")
        matrix = matrix_class(self.format)(value)
        if not allow_downcast and not np.can_cast(matrix.dtype, self.dtype):
            cause = f"{what} must be {self.dtype}, but is {matrix.dtype}, which could lose precision"
            refuse(cause, f"pass value.astype('{self.dtype}'), or declare the variable as {matrix.dtype}")
        return self.converted(matrix)

    def converted(self, value: Any) -> Any:
        """Convert any matrix to a SciPy one of this type."""
        matrix = matrix_class(self.format)(value)
        matrix.data = matrix.data.astype(self.dtype, copy=False)  # SciPy's `astype` would reorder it.
        return matrix

    def decode(self, array: np.ndarray) -> Any:
        # Views of a plain buffer, since SciPy copies an array that is a small part of another.
        packed = np.ascontiguousarray(array).data.cast("B")
        rows, columns, count, width = np.frombuffer(packed, "int64", 4).tolist()
        lines, index = rows if self.format == "csr" else columns, f"i{width}"
        parts, start = [], 32
        for dtype, length in [(self.dtype, count), (index, count), (index, lines + 1)]:
            parts.append(np.frombuffer(packed, dtype, length, start))
            start += _padded(parts[-1].nbytes)
        return matrix_class(self.format)(tuple(parts), shape=(rows, columns))

    @staticmethod
    def values_eq(a: Any, b: Any, force_same_dtype: bool = True) -> bool:
        return EncodedType.values_eq(a.toarray(), b.toarray(), force_same_dtype)

    @staticmethod
    def values_eq_approx(a: Any, b: Any, *, rtol: float | None = None, atol: float | None = None) -> bool:
        return EncodedType.values_eq_approx(a.toarray(), b.toarray(), rtol=rtol, atol=atol)

    def constant(self, value: Any, what: str) -> Variable:
        return sparse.SparseConstant(self, self.encode(value, what))

    def lengths(self, variable: Variable) -> list[Variable]:
        return sparse.primitives.Lengths().make_node(variable).outputs

    def as_tensor(self, variable: Variable) -> Variable:
        return sparse.primitives.ToDense(structured=False)(variable)

    def zeros(self, lengths: list[Variable]) -> Variable:
        nowhere = np.zeros(0, "int64")
        return sparse.primitives.Place(self.format)(np.zeros(0, self.dtype), nowhere, nowhere, *lengths)

    def parts(self, variable: Variable) -> list[Variable]:
        return sparse.primitives.Properties().make_node(variable).outputs

    def assembled(self, parts: list[Variable]) -> Variable:
        return sparse.primitives.Assemble(self.format)(*parts)


def type_of(x: Variable) -> SparseType:
    assert isinstance(x.type, SparseType)
    return x.type


def is_sparse(x: Variable) -> bool:
    return isinstance(x.type, SparseType)
