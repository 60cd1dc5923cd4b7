"""Building sparse matrices, taking them apart, converting, indexing and joining them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..core import Variable, as_variable, blame, refuse
from ..core.ops.scalar import EQ
from ..core.ops.views import Dim, dims, filled_like, iota, with_rank
from ..core.public import Public, refuse_own_methods
from ..core.types import INTEGERS, dtype_name, upcast
from ..tensor.arguments import describe, require
from .patterns import is_full
from .primitives import (
    Assemble,
    Convert,
    Elements,
    Place,
    Properties,
    Stack,
    Take,
    ToDense,
    Transpose,
    distinct,
    stored,
    with_data,
)
from .types import is_sparse, type_of
from .variables import as_sparse_variable

__all__ = [
    "CSM", "CSR", "CSC", "csm_properties", "csm_data", "csm_indices", "csm_indptr", "csm_shape",
    "dense_from_sparse", "csr_from_dense", "csc_from_dense", "cast", "transpose", "sp_ones_like",
    "sp_zeros_like", "remove0", "ensure_sorted_indices", "clean", "diag", "square_diagonal",
    "construct_sparse_from_list", "hstack", "vstack",
]  # fmt: skip


def dense_operand(value: Any, ndim: int, what: str, integers: bool = False) -> Variable:
    x = as_variable(value)
    if is_sparse(x) or x.ndim != ndim or (integers and x.dtype not in INTEGERS):
        found = x.type if is_sparse(x) else describe(x)
        refuse(f"{what} is {found}", f"give a dense {ndim}-d tensor" + " of integers" * integers)
    return x


class CSM(metaclass=Public):
    """`CSM(format)(data, indices, indptr, shape)` is the matrix that SciPy would make of those vectors."""

    def __init__(self, format: str, kmap: None = None) -> None:
        if kmap is not None:
            refuse("CSM takes no kmap", "index the data with it first")
        self.format = format

    def __call__(self, data: Any, indices: Any, indptr: Any, shape: Any) -> Variable:
        refuse_own_methods(self)
        named = {"indices": indices, "indptr": indptr, "shape": shape}
        structure = [dense_operand(value, 1, name, integers=True) for name, value in named.items()]
        return Assemble(self.format)(dense_operand(data, 1, "data"), *structure)


def CSR(data: Any, indices: Any, indptr: Any, shape: Any) -> Variable:
    """Build a matrix that is compressed by rows, from its three arrays and its shape."""
    return CSM("csr")(data, indices, indptr, shape)


def CSC(data: Any, indices: Any, indptr: Any, shape: Any) -> Variable:
    """Build a matrix that is compressed by columns, from its three arrays and its shape."""
    return CSM("csc")(data, indices, indptr, shape)


def csm_properties(csm: Any) -> list[Variable]:
    """Return `data`, `indices`, `indptr` and the shape, as vectors."""
    return list(Properties().make_node(as_sparse_variable(csm)).outputs)


def csm_data(csm: Any) -> Variable:
    """Return the stored elements, as a vector."""
    return csm_properties(csm)[0]


def csm_indices(csm: Any) -> Variable:
    """Return each stored element's column, or in a CSC matrix its row."""
    return csm_properties(csm)[1]


def csm_indptr(csm: Any) -> Variable:
    """Return where each row starts among the stored elements, or in a CSC matrix each column."""
    return csm_properties(csm)[2]


def csm_shape(csm: Any) -> Variable:
    """Return the numbers of rows and of columns, as a vector."""
    return csm_properties(csm)[3]


def dense_from_sparse(x: Any) -> Variable:
    """Convert to a dense matrix. Its gradient is structured."""
    x = as_sparse_variable(x)
    return ToDense(structured=not is_full(x))(x)


def _from_dense(value: Any, format: str) -> Variable:
    x = as_variable(value)
    x = dense_operand(with_rank(x, max(x.ndim, 2)), 2, f"the argument of {format}_from_dense")
    return Convert(format, x.dtype)(x)


def csr_from_dense(x: Any) -> Variable:
    """Convert a dense matrix to one that is compressed by rows."""
    return _from_dense(x, "csr")


def csc_from_dense(x: Any) -> Variable:
    """Convert a dense matrix to one that is compressed by columns."""
    return _from_dense(x, "csc")


def cast(variable: Any, dtype: Any) -> Variable:
    """Convert the stored elements to another dtype."""
    x, name = as_sparse_variable(variable), dtype_name(dtype)
    return x if x.dtype == name else Convert(type_of(x).format, name)(x)


def transpose(x: Any) -> Variable:
    """Transpose. CSR becomes CSC, and the other way round."""
    return Transpose()(as_sparse_variable(x))


def sp_ones_like(x: Any) -> Variable:
    """Return ones wherever x stores an element."""
    x = distinct(as_sparse_variable(x))
    return with_data(x, filled_like(stored(x), 1))


def sp_zeros_like(x: Any) -> Variable:
    """Return a sparse matrix of zeros, with the same shape and format."""
    return as_sparse_variable(x).zeros_like()


def _tidied(value: Any, sort: bool, prune: bool) -> Variable:
    x = as_sparse_variable(value)
    return Convert(type_of(x).format, x.dtype, sort, prune)(x)


def remove0(x: Any) -> Variable:
    """Return x without its stored zeros."""
    return _tidied(x, sort=False, prune=True)


def ensure_sorted_indices(x: Any) -> Variable:
    """Return the same matrix, with the indices of each row or column in order."""
    return _tidied(x, sort=True, prune=False)


def clean(x: Any) -> Variable:
    """Return x with sorted indices, and no stored zeros."""
    return _tidied(x, sort=True, prune=True)


def diag(x: Any) -> Variable:
    """Return the diagonal of a square matrix, as a dense vector."""
    x = as_sparse_variable(x)
    rows, columns = dims(x)
    places = require(iota(rows), [EQ(rows, columns)], "diag: the matrix is not square", "slice it", "value")
    return Elements()(x, places, places)


def square_diagonal(diag: Any) -> Variable:
    """Return the CSC matrix with this vector on its diagonal."""
    values = dense_operand(diag, 1, "the diagonal")
    length = Dim(0)(values)
    return Place("csc")(values, iota(length), iota(length), length, length)


def construct_sparse_from_list(x: Any, values: Any, ilist: Any) -> Variable:
    """Return a CSC matrix of the shape of `x`, to whose rows `ilist` the rows of `values` are added."""
    values, rows = dense_operand(values, 2, "values"), dense_operand(ilist, 1, "ilist", integers=True)
    height, width = dims(dense_operand(x, 2, "x"))
    flat = iota(Dim(0)(rows) * width)
    return Place("csc")(values.flatten(), rows[flat // width], flat % width, height, width)


def _stacked(blocks: Sequence[Any], axis: int, format: str | None, dtype: Any) -> Variable:
    if not (parts := list(map(as_sparse_variable, blocks))):
        raise ValueError(blame("there are no matrices to join", "give at least one"))
    name = upcast(*(x.dtype for x in parts)) if dtype is None else dtype_name(dtype)
    return Stack(axis, format or "csc", name)(*parts)


def hstack(blocks: Sequence[Any], format: str | None = None, dtype: Any = None) -> Variable:
    """Join side by side. The result is CSC unless `format` says otherwise."""
    return _stacked(blocks, 1, format, dtype)


def vstack(blocks: Sequence[Any], format: str | None = None, dtype: Any = None) -> Variable:
    """Join one above the other. The result is CSC unless `format` says otherwise."""
    return _stacked(blocks, 0, format, dtype)


def index(x: Variable, key: Any) -> Variable:
    """Index a sparse matrix.

    Slices and one vector give a sparse matrix. Two vectors or two integers give dense elements.
    """
    given = key if isinstance(key, tuple) else (key,)
    parts = [part if isinstance(part, slice) else as_variable(part) for part in given]
    ranks = [part.ndim for part in parts if isinstance(part, Variable)]
    integers = all(part.dtype in INTEGERS for part in parts if isinstance(part, Variable))
    if len(parts) > 2 or not integers or ranks not in ([], [1], [0, 0], [1, 1]):
        fix = "give slices, integer vectors, or two integers; for one row, write x[i : i + 1]"
        raise IndexError(blame(f"a sparse matrix cannot be indexed by {key!r}", fix))
    if len(ranks) == 2:
        found = Elements()(x, *(with_rank(part, 1) for part in parts))
        return found if ranks[0] else found[0]
    for axis, part in enumerate(parts):
        if part != slice(None):
            x = Take(axis)(x, iota(Dim(axis)(x))[part] if isinstance(part, slice) else part)
    return x
