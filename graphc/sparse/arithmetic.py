"""Sums, products, comparisons and functions of sparse matrices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import tensor
from ..core import Variable, refuse
from ..core.ops.views import Dim
from ..core.types import upcast
from ..tensor.arguments import as_axis
from .elementwise import OnStored
from .patterns import is_full
from .primitives import Combine, Convert, Dot, stored
from .structure import dense_from_sparse, dense_operand
from .types import is_sparse, type_of
from .variables import as_sparse_or_tensor_variable, as_sparse_variable

__all__ = [
    "add", "sub", "mul", "neg", "row_scale", "col_scale", "mul_s_v", "structured_add_s_v", "sp_sum",
    "eq", "neq", "lt", "le", "gt", "ge", "dot", "structured_dot", "true_dot", "sampling_dot",
    "structured_sigmoid", "structured_exp", "structured_log", "structured_pow", "structured_minimum",
    "structured_maximum", "structured_add", "sin", "tan", "arcsin", "arctan", "sinh", "arcsinh", "tanh",
    "arctanh", "rint", "sgn", "ceil", "floor", "trunc", "log1p", "expm1", "deg2rad", "rad2deg", "sqr", "sqrt",
    "conj",
]  # fmt: skip


def _operands(x: Any, y: Any, name: str) -> tuple[Variable, Variable]:
    a, b = as_sparse_or_tensor_variable(x), as_sparse_or_tensor_variable(y)
    if not is_sparse(a) and not is_sparse(b):
        refuse(f"sparse.{name} is given no sparse matrix", f"use T.{name} for dense operands")
    return a, b


def _sparse_first(x: Any, y: Any, name: str) -> tuple[Variable, Variable]:
    a, b = _operands(x, y, name)
    return (a, b) if is_sparse(a) else (b, a)


def _on_stored(name: str) -> Callable[..., Variable]:
    def apply(x: Any, *others: Any) -> Variable:
        """Applies to the stored elements, and leaves the others at zero."""
        return OnStored(name)(as_sparse_variable(x), *(dense_operand(y, 0, "y") for y in others))

    return apply


sin, tan, arcsin, arctan = map(_on_stored, ["sin", "tan", "arcsin", "arctan"])
sinh, arcsinh, tanh, arctanh = map(_on_stored, ["sinh", "arcsinh", "tanh", "arctanh"])
rint, sgn, ceil, floor, trunc = map(_on_stored, ["round", "sgn", "ceil", "floor", "trunc"])
log1p, expm1, deg2rad, rad2deg = map(_on_stored, ["log1p", "expm1", "deg2rad", "rad2deg"])
sqr, sqrt, conj, neg = map(_on_stored, ["sqr", "sqrt", "conj", "neg"])
structured_exp, structured_log, structured_pow = map(_on_stored, ["exp", "log", "pow"])
structured_minimum, structured_maximum, structured_add = map(_on_stored, ["minimum", "maximum", "add"])
structured_sigmoid = _on_stored("sigmoid")


def add(x: Any, y: Any) -> Variable:
    """Add. The sum is sparse if both are. Beside a dense operand, the sparse one's gradient is structured."""
    a, b = _sparse_first(x, y, "add")
    return Combine("add")(a, b) if is_sparse(b) else dense_from_sparse(a) + b


def sub(x: Any, y: Any) -> Variable:
    """Return `x - y`, where at least one of the two is sparse."""
    a, b = _operands(x, y, "sub")
    return add(a, -b.astype(upcast(a.dtype, b.dtype)))  # In its own dtype, the negative could wrap.


def mul(x: Any, y: Any) -> Variable:
    """Multiply elementwise into a sparse matrix. One operand may be a scalar, or a dense matrix."""
    a, b = _sparse_first(x, y, "mul")
    if b.ndim == 0:
        return OnStored("mul")(a, b)
    return Combine("mul")(a, b if is_sparse(b) else dense_operand(b, 2, "the other factor"))


def row_scale(x: Any, s: Any) -> Variable:
    """Multiply row i by `s[i]`."""
    return OnStored("scale_rows")(as_sparse_variable(x), dense_operand(s, 1, "the vector"))


def col_scale(x: Any, s: Any) -> Variable:
    """Multiply column j by `s[j]`."""
    return OnStored("scale_columns")(as_sparse_variable(x), dense_operand(s, 1, "the vector"))


mul_s_v = col_scale


def structured_add_s_v(x: Any, y: Any) -> Variable:
    """Adds `y[j]` to the stored elements of column j."""
    return OnStored("add_to_columns")(as_sparse_variable(x), dense_operand(y, 1, "the vector"))


def _copy(x: Variable, dtype: str) -> Variable:
    """Copy a matrix, so that its gradient is sparse even if the copy's is dense."""
    return Convert(type_of(x).format, dtype)(x)


def sp_sum(x: Any, axis: int | None = None, sparse_grad: bool = False) -> Variable:
    """Sum into a dense result, with the dtype that `T.sum` gives.

    With `sparse_grad` its gradient is structured.
    """
    x = as_sparse_variable(x)
    rows = x if axis is None or as_axis(axis, 2) == 1 else x.T
    dtype = stored(x).sum().dtype
    product = structured_dot if sparse_grad else dot
    sums = product(_copy(rows, dtype), tensor.ones((Dim(1)(rows),), dtype))
    return sums.sum() if axis is None else sums


def _comparison(name: str, kind: str, mirrored: str) -> Callable[[Any, Any], Variable]:
    def compare(x: Any, y: Any) -> Variable:
        """Compare, giving uint8. The result is sparse if both operands are."""
        a, b = _operands(x, y, name)
        for operand in (a, b):
            if not is_sparse(operand):
                dense_operand(operand, 2, "what a sparse matrix is compared with")
        return Combine(kind)(a, b) if is_sparse(a) else Combine(mirrored)(b, a)

    return compare


eq, neq = _comparison("eq", "eq", "eq"), _comparison("neq", "ne", "ne")
lt, le = _comparison("lt", "lt", "gt"), _comparison("le", "le", "ge")
gt, ge = _comparison("gt", "gt", "lt"), _comparison("ge", "ge", "le")


def _product(op: Dot, a: Variable, b: Variable) -> Variable:
    """Multiply. A dense vector stands for a row on the left, and a column on the right."""
    if a.ndim not in (1, 2) or b.ndim not in (1, 2):
        refuse(f"a sparse product is given {a.ndim}-d and {b.ndim}-d operands", "give matrices or vectors")
    result = op(a[None, :] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b)
    return result if op.format or a.ndim == b.ndim else result.flatten()


def dot(x: Any, y: Any) -> Variable:
    """Return the matrix product, dense. So is the gradient for a sparse operand."""
    return _product(Dot(None, structured=False), *_operands(x, y, "dot"))


def structured_dot(x: Any, y: Any) -> Variable:
    """Return the matrix product, sparse if both operands are, with structured gradients."""
    a, b = _operands(x, y, "dot")
    format = type_of(a).format if is_sparse(a) and is_sparse(b) else None
    if all(is_full(m) for m in (a, b) if is_sparse(m)):
        a, b = (_copy(m, m.dtype) if is_sparse(m) else m for m in (a, b))
        return _product(Dot(format, structured=False), a, b)
    return _product(Dot(format, structured=True), a, b)


def true_dot(x: Any, y: Any, grad_preserves_dense: bool = True) -> Variable:
    """Return the matrix product, sparse. A dense operand's gradient is always dense."""
    if not grad_preserves_dense:
        refuse("the gradient for a dense operand cannot be sparse", "leave grad_preserves_dense out")
    a, b = _operands(x, y, "dot")
    return _product(Dot(type_of(a if is_sparse(a) else b).format, structured=False), a, b)


def sampling_dot(x: Any, y: Any, p: Any) -> Variable:
    """Return `p * dot(x, y.T)`, computed only where `p` stores an element."""
    return OnStored("sampling_dot")(as_sparse_variable(p), dense_operand(x, 2, "x"), dense_operand(y, 2, "y"))
