"""The classes of operations in `theano.sparse`, and its tests of what a value is."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import sparse
from ..core import Variable
from ..sparse import primitives
from ..sparse.types import is_scipy, is_sparse
from .classes import operation, recognising, without_settings

sparse_formats, matrix_dtypes = ["csc", "csr"], sorted(sparse.SparseType.dtype_set)
matrix_float_dtypes = [dtype for dtype in matrix_dtypes if dtype.startswith("float")]

AddSS = without_settings("AddSS", sparse.add)
AddSD = without_settings("AddSD", sparse.add)
MulSS = without_settings("MulSS", sparse.mul)
MulSD = without_settings("MulSD", sparse.mul)
MulSV = without_settings("MulSV", sparse.mul_s_v)
StructuredAddSV = without_settings("StructuredAddSV", sparse.structured_add_s_v)
SparseNeg = without_settings("SparseNeg", sparse.neg)
Transpose = without_settings("Transpose", sparse.transpose, primitives.Transpose)
Diag = without_settings("Diag", sparse.diag)
SquareDiagonal = without_settings("SquareDiagonal", sparse.square_diagonal)
ColScaleCSC = without_settings("ColScaleCSC", sparse.col_scale)
RowScaleCSC = without_settings("RowScaleCSC", sparse.row_scale)
SparseDot = without_settings("SparseDot", sparse.dot)
StructuredDot = without_settings("StructuredDot", sparse.structured_dot)
SamplingDot = without_settings("SamplingDot", sparse.sampling_dot)
CSMProperties = without_settings("CSMProperties", sparse.csm_properties, primitives.Properties)
ConstructSparseFromList = without_settings("ConstructSparseFromList", sparse.construct_sparse_from_list)
GetItemList = without_settings("GetItemList", lambda x, index: x[index])
GetItem2Lists = without_settings("GetItem2Lists", lambda x, ind1, ind2: x[ind1, ind2])
GetItemScalar = without_settings("GetItemScalar", lambda x, index: x[tuple(index)])
GetItem2d = without_settings("GetItem2d", lambda x, index: x[tuple(index)])
Usmm = without_settings("Usmm", lambda alpha, x, y, z: alpha * sparse.dot(x, y) + z)


@operation
def SparseCast(x: Any, *, out_type: str) -> Variable:
    return sparse.cast(x, out_type)


@recognising(primitives.ToDense)
def DenseFromSparse(x: Any, *, structured: bool = True) -> Variable:
    return primitives.ToDense(structured)(sparse.as_sparse_variable(x))


@operation
def SparseFromDense(x: Any, *, format: str) -> Variable:
    return {"csr": sparse.csr_from_dense, "csc": sparse.csc_from_dense}[format](x)


@operation
def SpSum(x: Any, *, axis: int | None = None, sparse_grad: bool = True) -> Variable:
    return sparse.sp_sum(x, axis, sparse_grad)


@operation
def EnsureSortedIndices(x: Any, *, inplace: bool) -> Variable:
    return sparse.ensure_sorted_indices(x)


@operation
def Remove0(x: Any, *, inplace: bool = False) -> Variable:
    return sparse.remove0(x)


@operation
def HStack(*blocks: Any, format: str | None = None, dtype: str | None = None) -> Variable:
    return sparse.hstack(blocks, format, dtype)


@operation
def VStack(*blocks: Any, format: str | None = None, dtype: str | None = None) -> Variable:
    return sparse.vstack(blocks, format, dtype)


@operation
def TrueDot(x: Any, y: Any, *, grad_preserves_dense: bool = True) -> Variable:
    return sparse.true_dot(x, y, grad_preserves_dense)


def add_s_s_data(x: Any, y: Any) -> Variable:
    """Add two matrices that store the same elements."""
    return sparse.add(x, y)


def is_sparse_variable(x: Variable) -> bool:
    return is_sparse(x)


def is_dense_variable(x: Variable) -> bool:
    return not is_sparse(x)


def is_sparse_value(x: Any) -> bool:
    return is_scipy(x)


def is_dense_value(x: Any) -> bool:
    return isinstance(x, np.ndarray)
