"""Sparse inputs, constants and shared variables, and their operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import sparse
from ..core import Constant, SharedVariable, Variable, as_variable, refuse
from ..core.ops.views import dims
from ..runtime.device import Cell
from .types import FORMATS, SparseType, is_scipy, is_sparse, type_of

__all__ = [
    "SparseVariable", "SparseConstant", "SparseSharedVariable", "matrix", "csr_matrix", "csc_matrix",
    "csr_fmatrix", "csr_dmatrix", "csc_fmatrix", "csc_dmatrix", "constant", "shared",
    "as_sparse_variable", "as_sparse", "as_sparse_or_tensor_variable",
]  # fmt: skip


def _method(function: str, reflected: bool = False) -> Callable[..., Any]:
    """Calls a function of `graphc.sparse`, which is built on this module."""

    def method(*args: Any, **kwargs: Any) -> Any:
        return getattr(sparse, function)(*(args[::-1] if reflected else args), **kwargs)

    return method


class SparseVariable(Variable):
    """A symbolic sparse matrix. Only the methods here apply to it, and `*` is elementwise."""

    __add__, __sub__, __mul__, __neg__ = map(_method, ["add", "sub", "mul", "neg"])
    __radd__, __rsub__, __rmul__ = (_method(name, reflected=True) for name in ("add", "sub", "mul"))
    __lt__, __le__, __gt__, __ge__ = map(_method, ["lt", "le", "gt", "ge"])
    astype, sum, dot, toarray = map(_method, ["cast", "sp_sum", "structured_dot", "dense_from_sparse"])
    T = property(_method("transpose"))

    @property
    def format(self) -> str:
        return type_of(self).format

    @property
    def size(self) -> Variable:
        """The number of stored elements, as in SciPy."""
        return sparse.csm_data(self).size

    def __getitem__(self, key: Any) -> Variable:
        return sparse.structure.index(self, key)

    def transpose(self, *axes: Any) -> Variable:
        if axes:
            refuse("the transpose of a sparse matrix takes no axes", "write x.T")
        return sparse.transpose(self)

    def zeros_like(self, dtype: Any = None) -> Variable:
        return SparseType(self.format, dtype or self.dtype).zeros(dims(self))


class SparseConstant(SparseVariable, Constant):
    """`.value` is the SciPy matrix."""

    def __init__(self, type: SparseType, packed: np.ndarray) -> None:
        Constant.__init__(self, packed)
        self.type = type

    @property
    def value(self) -> Any:
        return type_of(self).decode(self.data.copy())


class SparseSharedVariable(SparseVariable, SharedVariable):
    """`get_value` and `set_value` always copy."""

    def get_value(self, borrow: bool = False, return_internal_type: bool = False) -> Any:
        return type_of(self).decode(super().get_value())


def matrix(format: str, name: str | None = None, dtype: Any = None) -> Variable:
    """Make an input. Its dtype is `config.floatX` unless it is given."""
    return SparseType(format, dtype)(name)


def csr_matrix(name: str | None = None, dtype: Any = None) -> Variable:
    """Make an input that is a sparse matrix, compressed by rows."""
    return matrix("csr", name, dtype)


def csc_matrix(name: str | None = None, dtype: Any = None) -> Variable:
    """Make an input that is a sparse matrix, compressed by columns."""
    return matrix("csc", name, dtype)


csr_fmatrix, csr_dmatrix = SparseType("csr", "float32"), SparseType("csr", "float64")
csc_fmatrix, csc_dmatrix = SparseType("csc", "float32"), SparseType("csc", "float64")


def _type_for(value: Any) -> SparseType:
    if not is_scipy(value):
        given = f"{value}, which is dense," if isinstance(value, Variable) else f"a {type(value).__name__}"
        refuse(f"{given} is not a sparse matrix", "give a SciPy matrix, or convert it with csr_from_dense")
    return SparseType(value.format if value.format in FORMATS else "csr", value.dtype)


def constant(x: Any, name: str | None = None) -> Variable:
    """Make a constant from a SciPy matrix. Formats other than CSC become CSR."""
    result = _type_for(x).constant(x, "a sparse constant")
    result.name = name
    return result


def shared(
    value: Any,
    name: str | None = None,
    strict: bool = False,
    allow_downcast: bool | None = None,
    borrow: bool = False,
    format: str | None = None,
) -> SharedVariable:
    """Return what `graphc.shared` makes of a SciPy matrix."""
    own = _type_for(value)
    type = SparseType(format or own.format, own.dtype)
    cell = Cell(type.encode(value, "the value of a shared variable"))
    return SparseSharedVariable(type, cell, name, strict, allow_downcast)


def as_sparse_variable(x: Any, name: str | None = None) -> Variable:
    """Return a sparse variable as it is, and a SciPy matrix as a constant."""
    return x if isinstance(x, Variable) and is_sparse(x) else constant(x, name)


as_sparse = as_sparse_variable


def as_sparse_or_tensor_variable(x: Any, name: str | None = None) -> Variable:
    """Make a sparse constant of a SciPy matrix, and a dense tensor of any other value."""
    return constant(x, name) if is_scipy(x) else as_variable(x)
