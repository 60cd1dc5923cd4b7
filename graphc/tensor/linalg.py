"""Linear algebra with NumPy's names. Matrices are the last two axes, and any others are a batch."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ..core import Variable, as_variable, blame
from ..core.ops.elemwise import cast
from ..core.ops.reduction import restore_axes
from ..mapping import vmap
from . import indexing, nlinalg, reductions, slinalg
from .arguments import as_axes, as_int, describe
from .creation import fill, identity_like
from .lapack import as_matrix
from .products import cross, matmul, outer, tensordot, vecdot
from .shapes import matrix_transpose
from .statistics import as_real, count_nonzero

__all__ = [
    "cholesky", "solve", "inv", "pinv", "det", "slogdet", "eigh", "eigvalsh", "qr", "svd", "svdvals", "norm",
    "vector_norm", "matrix_norm", "matrix_power", "diagonal", "trace", "cross", "matmul", "matrix_transpose",
    "outer", "tensordot", "vecdot",
]  # fmt: skip


class SlogdetResult(NamedTuple):
    sign: Variable
    logabsdet: Variable


class EighResult(NamedTuple):
    eigenvalues: Variable
    eigenvectors: Variable


class QRResult(NamedTuple):
    Q: Variable
    R: Variable


class SVDResult(NamedTuple):
    U: Variable
    S: Variable
    Vh: Variable


def _for_each(function: Callable[[Variable], Any], a: Any) -> Any:
    """Apply a function of one matrix to each of a batch."""
    x = as_variable(a)
    return vmap(functools.partial(_for_each, function))(x) if x.ndim > 2 else function(x)


def cholesky(a: Any, *, upper: bool = False) -> Variable:
    """Return the lower triangular L for which `L @ L.mT` is `a`, or with `upper` its transpose."""
    return as_variable(slinalg.Cholesky(lower=not upper)(a))


def solve(a: Any, b: Any) -> Variable:
    """Return the x for which `a @ x` is `b`."""
    return as_variable(slinalg.solve(a, b))


def inv(a: Any) -> Variable:
    """Return the inverse. To apply it, `solve` is quicker and more accurate."""
    return as_variable(nlinalg.matrix_inverse(a))


def pinv(a: Any) -> Variable:
    """Return the Moore-Penrose pseudo-inverse."""
    return as_variable(_for_each(nlinalg.pinv, a))


def det(a: Any) -> Variable:
    """Return the determinant."""
    return as_variable(nlinalg.det(a))


def slogdet(a: Any) -> SlogdetResult:
    """Return the sign of the determinant, and the logarithm of its absolute value."""
    return SlogdetResult(*nlinalg.slogdet(a))


def eigh(a: Any, UPLO: str = "L") -> EighResult:
    """Return a symmetric matrix's eigenvalues in rising order, and its eigenvectors as columns."""
    return EighResult(*_for_each(lambda x: nlinalg.eigh(x, UPLO), a))


def eigvalsh(a: Any, UPLO: str = "L") -> Variable:
    """Return a symmetric matrix's eigenvalues, in rising order."""
    return eigh(a, UPLO).eigenvalues


def qr(a: Any, mode: str = "reduced") -> Any:
    """Return an orthonormal Q and an upper triangular R whose product is `a`. The mode "r" gives only R."""
    factors = _for_each(lambda x: nlinalg.qr(x, mode), a)
    return factors if isinstance(factors, Variable) else QRResult(*factors)


def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    """Return the singular value decomposition U, S and Vh, or without `compute_uv` only S."""
    factors = _for_each(lambda x: nlinalg.svd(x, full_matrices, compute_uv), a)
    return SVDResult(*factors) if compute_uv else factors


def svdvals(x: Any) -> Variable:
    """Return the singular values, largest first."""
    return as_variable(svd(x, False, False))


def vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: float = 2) -> Variable:
    """Return the norm of the elements along `axis`, by default of all. Where it is 0, so is its gradient."""
    x = as_real(x)
    if ord == 0:
        return cast(count_nonzero(x, axis, keepdims=keepdims), x.dtype)
    if math.isinf(ord):
        return (reductions.max if ord > 0 else reductions.min)(abs(x), axis, keepdims)
    return cast(reductions.norm(x, ord, axis, keepdims), x.dtype)


def matrix_norm(x: Any, *, keepdims: bool = False, ord: Any = "fro") -> Variable:
    """Return each matrix's norm. `ord` is "fro", "nuc", or 1, 2 or infinity with either sign."""
    x = as_real(as_matrix(x, "matrix_norm", has_batch=True))
    if ord == "fro":
        result = vector_norm(x, axis=(-2, -1))
    elif ord == "nuc":
        result = svdvals(x).sum(-1)
    elif ord in (1, -1, 2, -2, math.inf, -math.inf):
        sizes = svdvals(x) if abs(ord) == 2 else abs(x).sum(-2 if abs(ord) == 1 else -1)
        result = sizes.max(-1) if ord > 0 else sizes.min(-1)
    else:
        raise ValueError(blame(f"a matrix has no norm of order {ord!r}", "use 'fro', 'nuc', 1, 2 or np.inf"))
    return restore_axes(result, [x.ndim - 2, x.ndim - 1]) if keepdims else result


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Variable:
    """Return `vector_norm` along one axis, or `matrix_norm` along two. By default, the 2-norm of all."""
    x = as_variable(x)
    axes = as_axes(axis, x.ndim)
    if ord is None or (len(axes) == 1 and not isinstance(ord, str)):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        cause = f"{len(axes)} axes of {describe(x)} have no norm of order {ord!r}"
        raise ValueError(blame(cause, "name one axis for a vector's norm, or two for a matrix's"))
    result = matrix_norm(x.dimshuffle(*(k for k in range(x.ndim) if k not in axes), *axes), ord=ord)
    return restore_axes(result, axes) if keepdims else result


def matrix_power(a: Any, n: int) -> Variable:
    """Multiply a square matrix by itself `n` times. A negative `n` takes its inverse."""
    x, count = as_matrix(a, "matrix_power", has_batch=True), as_int(n, "n")
    if count < 0:
        return matrix_power(inv(x), -count)
    if count < 2:
        return x if count else fill(x, identity_like(x))
    even = matrix_power(x @ x, count // 2)
    return even @ x if count % 2 else even


def diagonal(x: Any, *, offset: Any = 0) -> Variable:
    """Return each matrix's diagonal, or the one that lies `offset` above it."""
    return indexing.diagonal(x, offset, -2, -1)


def trace(x: Any, *, offset: Any = 0, dtype: Any = None) -> Variable:
    """Return the sum of each matrix's diagonal."""
    return indexing.trace(x, offset, -2, -1, dtype)
