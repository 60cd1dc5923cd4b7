"""Linear algebra. Inverses and determinants are compiled, and the rest calls NumPy."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import tensor
from ..autodiff.forward import push_forward
from ..core import FLOATS, Apply, Grads, TensorType, Variable, as_variable, blame
from ..core.control.branches import IfElse
from ..core.op import HasSignAndLog
from ..core.ops.elemwise import cast
from ..core.ops.linalg import Determinant, Solution
from ..core.ops.reduction import reduce
from ..core.ops.scalar import EQ, NE, SELECT, STRONG_DIV
from ..core.ops.views import Dim, dims
from ..errors import NullTypeGradError
from . import reductions
from .arguments import as_axes, as_int, product
from .cofactors import cofactors
from .creation import identity_like, tril, triu, zeros_like
from .indexing import diag as diag
from .indexing import diagonal
from .joining import concatenate
from .lapack import (
    LapackOp,
    MatrixOp,
    as_matrix,
    check_on_error,
    folded,
    of_ranks,
    require_square,
    swapped,
    times,
)
from .products import dot
from .shapes import shape_padright

__all__ = [
    "matrix_inverse", "pinv", "det", "slogdet", "eig", "eigh", "qr", "svd", "lstsq", "tensorinv",
    "tensorsolve", "matrix_dot", "matrix_power", "norm", "trace", "diag", "alloc_diag", "extract_diag",
    "MatrixInverse", "MatrixPinv", "Det", "SLogDet", "Eig", "Eigh", "SVD",
]  # fmt: skip

_ROUNDING = 2.0**-48  # LAPACK works in float64, whatever it is given.


def matrix_dot(*args: Any) -> Variable:
    """Return the product of all, from left to right."""
    return functools.reduce(dot, map(as_variable, args))


def _filled(node: Apply, grads: Grads) -> list[Variable]:
    return [zeros_like(x) if g is None else g for x, g in zip(node.outputs, grads, strict=True)]


def _gaps(values: Variable, sign: int = 1) -> Variable:
    """Return `values[j] - sign * values[i]`, or 0 where that is all rounding and has no right digit."""
    gaps = values[None, :] - sign * values[:, None]
    return SELECT(abs(gaps) < _ROUNDING * abs(values), 0, gaps)


def _off_diagonal(x: Variable) -> Variable:
    return SELECT(cast(identity_like(x), "bool"), 0, x)


def _outside(vectors: Variable, g: Variable, along: Variable) -> Variable:
    """Return the part of g that lies outside the space that the orthonormal vectors span."""
    has_room = Dim(0)(vectors) > Dim(1)(vectors)  # Otherwise the difference is rounding.
    return SELECT(has_room, g - dot(vectors, along), 0)


def _turning(along: Variable, values: Variable, for_values: Variable | None, sign: int = 1) -> Variable:
    """Return `(along - along.T) / (2 * gaps)`: the gradient through the rotation of orthonormal vectors.

    `along[i, j]` is the gradient of vector j along vector i. Any rotation of the vectors of equal values is
    as good as another. If that changes nothing, and the cost ignores those values, as with a projector or a
    polar factor, the pair adds nothing. Otherwise no gradient follows from first derivatives, and it is NaN.
    """
    gaps, sizes, epsilon = _gaps(values, sign), abs(along).sum(0), np.finfo(values.dtype).eps
    tied = abs(gaps) <= np.sqrt(epsilon) * reduce("top", abs(values), [0])
    cancels = abs(along - along.T) < 16 * epsilon * (sizes[None, :] + sizes[:, None])
    if for_values is not None:
        cancels &= EQ(for_values, 0)[None, :] & EQ(for_values, 0)[:, None]
    quotients = STRONG_DIV(_off_diagonal(SELECT(tied & cancels, 0, along)), gaps)
    return (quotients + sign * quotients.T) / 2


@dataclass(frozen=True)
class MatrixInverse(MatrixOp, Solution):
    """The inverse. For a singular matrix it raises `LinAlgError`, or with `on_error="nan"` gives NaN."""

    on_error: str = "raise"

    def __post_init__(self) -> None:
        check_on_error(self.on_error)

    def terms(self, node: Apply, grads: Grads) -> Grads:
        inverse = swapped(node.output)
        return [-times(times(inverse, as_variable(grads[0])), inverse)]


@dataclass(frozen=True)
class MatrixPinv(LapackOp):
    """The pseudo-inverse. Its gradient holds where the rank does not change."""

    def call(self, node: Apply, *values: Any) -> Sequence[Any]:
        return [np.linalg.pinv(*values)]

    def terms(self, node: Apply, grads: Grads) -> Grads:
        x, z, g = node.inputs[0], node.output, as_variable(grads[0])
        left, right = matrix_dot(g.T, z, z.T), matrix_dot(z.T, z, g.T)
        return [left - dot(x, dot(z, left)) + right - matrix_dot(right, z, x) - matrix_dot(z.T, g, z.T)]


@dataclass(frozen=True)
class Det(MatrixOp, Determinant, HasSignAndLog):
    """The determinant."""

    def types(self, *inputs: Variable) -> list[TensorType]:
        return [TensorType(inputs[0].dtype, inputs[0].broadcastable[:-2])]

    def terms(self, node: Apply, grads: Grads) -> Grads:
        return [shape_padright(grads[0], 2) * cofactors(node.inputs[0])]

    def sign_and_log(self, node: Apply) -> Sequence[Variable]:
        return SLogDet().make_node(*node.inputs).outputs


@dataclass(frozen=True)
class SLogDet(MatrixOp, Determinant):
    """The sign of the determinant and the log of its absolute value: 0 and -inf for a singular matrix."""

    def types(self, *inputs: Variable) -> list[TensorType]:
        return 2 * det.types(*inputs)

    def terms(self, node: Apply, grads: Grads) -> Grads:
        return [
            None
            if grads[1] is None
            else shape_padright(grads[1], 2) * swapped(MatrixInverse("nan")(node.inputs[0]))
        ]


@dataclass(frozen=True)
class Eig(LapackOp):
    """The eigenvalues, which must be real, and the eigenvectors as columns."""

    def types(self, *inputs: Variable) -> list[TensorType]:
        return of_ranks(inputs[0], 1, 2)

    def call(self, node: Apply, *values: Any) -> Sequence[Any]:
        require_square(*values)
        w, v = np.linalg.eig(*values)
        if w.imag.any():
            raise np.linalg.LinAlgError("the eigenvalues are complex, which no tensor can hold")
        return [w.real, v.real]

    def terms(self, node: Apply, grads: Grads) -> Grads:
        w, v = node.outputs
        inner = diag(_filled(node, grads)[0])
        if (g := grads[1]) is not None:  # Less its part along each vector, whose length is fixed.
            inner += STRONG_DIV(_off_diagonal(dot(v.T, g - v * (v * g).sum(0))), _gaps(w))
        return [matrix_dot(matrix_inverse(v).T, inner, v.T)]


@dataclass(frozen=True)
class Eigh(LapackOp):
    """`eig` in rising order, of the symmetric matrix that has this lower ("L") or upper ("U") triangle."""

    UPLO: str = "L"

    def __post_init__(self) -> None:
        if self.UPLO not in ("L", "U"):
            raise ValueError(blame(f"UPLO is {self.UPLO!r}", "use 'L' or 'U'"))

    def types(self, *inputs: Variable) -> list[TensorType]:
        return of_ranks(inputs[0], 1, 2)

    def call(self, node: Apply, *values: Any) -> Sequence[Any]:
        require_square(*values)
        return np.linalg.eigh(values[0], "L" if self.UPLO == "L" else "U")

    def terms(self, node: Apply, grads: Grads) -> Grads:
        w, v = node.outputs
        left = v * _filled(node, grads)[0]
        if grads[1] is not None:
            left += dot(v, _turning(dot(v.T, grads[1]), w, grads[0]))
        return [folded(dot(left, v.T), self.UPLO == "L")]


@dataclass(frozen=True)
class QR(LapackOp):
    mode: str

    def types(self, *inputs: Variable) -> list[TensorType]:
        return of_ranks(inputs[0], 2, 1 if self.mode == "raw" else 2)

    def call(self, node: Apply, *values: Any) -> Sequence[Any]:
        mode: Any = self.mode
        return list(np.linalg.qr(values[0], mode))

    def terms(self, node: Apply, grads: Grads) -> Grads:
        """Return the gradient with q held still, and that through q, which only the first k columns move."""
        if self.mode != "reduced":
            return super().terms(node, grads)
        (q, r), (for_q, for_r), k = node.outputs, _filled(node, grads), Dim(0)(node.outputs[1])
        along, direct = dot(q.T, for_q), dot(q, triu(for_r))
        inner = along - dot(triu(for_r), r.T)
        moving = dot(q, tril(inner - inner.T, -1)) + _outside(q, for_q, along)
        # A column that depends on those before it leaves a zero on the diagonal, which matters if it is used.
        dependent = cast(EQ(diagonal(r), 0), r.dtype)
        moving = tensor.slinalg.solve_upper_triangular(r[:, :k] + diag(dependent), moving.T).T
        return [concatenate([direct[:, :k] + STRONG_DIV(moving, 1 - dependent), direct[:, k:]], 1)]


def _at_zero_values(node: Apply, for_u: Variable, for_s: Variable, for_vt: Variable) -> Variable:
    """Return what the vectors of singular values that are exactly zero add to the gradient.

    In `(u * s).dot(vt)` their gradients vanish with s, and are then divided by it. L'Hôpital's rule gives the
    limit. Where the graph does not show how they follow from s, it is NaN if the cost has a slope at that s.
    """
    u, s, vt = node.outputs
    is_zero = EQ(s, 0)
    try:
        changes = push_forward([for_u, for_vt], {s: cast(is_zero, s.dtype)})
    except NullTypeGradError:
        changes = [None, None]
    if all(change is None for change in changes):
        unknown = SELECT(NE(for_s, 0), np.array(np.nan, s.dtype), 0)
        changes = [zeros_like(u) + unknown, zeros_like(vt) + unknown[:, None]]
    left, right = (zeros_like(x) if g is None else g for x, g in zip((u, vt), changes, strict=True))
    left, right = SELECT(is_zero, left, 0), SELECT(is_zero, right.T, 0)
    along_u, along_v = dot(u.T, left), dot(vt, right)
    inner = _off_diagonal(SELECT(is_zero & is_zero[:, None], along_u + along_v.T, 0)) / 2
    limit = dot(dot(u, inner) + _outside(u, left, along_u), vt) + dot(u, _outside(vt.T, right, along_v).T)
    return IfElse()(is_zero.any(), limit, zeros_like(limit))


@dataclass(frozen=True)
class SVD(LapackOp):
    """As `svd`."""

    full_matrices: bool = True
    compute_uv: bool = True

    def types(self, *inputs: Variable) -> list[TensorType]:
        return of_ranks(inputs[0], *((2, 1, 2) if self.compute_uv else (1,)))

    def call(self, node: Apply, *values: Any) -> Sequence[Any]:
        if self.compute_uv:
            return np.linalg.svd(values[0], self.full_matrices)
        return [np.linalg.svd(values[0], compute_uv=False)]

    def terms(self, node: Apply, grads: Grads) -> Grads:
        is_reduced = self.compute_uv and not self.full_matrices
        u, s, vt = node.outputs if is_reduced else SVD(False)(node.inputs[0])
        for_u, for_s, for_vt = grads if self.compute_uv else (None, grads[0], None)
        if not is_reduced and (for_u is not None or for_vt is not None):
            return super().terms(node, grads)
        if for_u is None and for_vt is None:
            return [dot(u * for_s, vt)]
        for_u, _, for_vt = _filled(node, grads)
        left, right = dot(u.T, for_u), dot(vt, for_vt.T)
        # The two sides' vectors turn together, or against each other.
        inner = _turning(left + right, s, for_s) + _turning(left - right, s, for_s, -1)
        if for_s is not None:
            inner += diag(for_s)
        term = dot(dot(u, inner) + STRONG_DIV(_outside(u, for_u, left), s), vt)
        if for_s is not None:
            term += _at_zero_values(node, for_u, for_s, for_vt)
        return [term + dot(u, STRONG_DIV(_outside(vt.T, for_vt.T, right), s).T)]


@dataclass(frozen=True)
class lstsq(LapackOp):
    """`lstsq()(x, y, rcond)` gives the solution, residuals, rank and singular values, with no gradient."""

    ranks = ((2,), (1, 2), (0,))
    shapes_follow_data = True

    def types(self, *inputs: Variable) -> list[TensorType]:
        solution, vector = of_ranks(inputs[0], inputs[1].ndim, 1)
        return [solution, vector, TensorType("int64", ()), vector]

    def call(self, node: Apply, *values: Any) -> Sequence[Any]:
        solution, residuals, rank, singular = np.linalg.lstsq(values[0], values[1], float(values[2]))
        return [solution, residuals, np.int64(rank), singular]


matrix_inverse, pinv, det, slogdet, eig = MatrixInverse(), MatrixPinv(), Det(), SLogDet(), Eig()


def eigh(a: Any, UPLO: str = "L") -> list[Variable]:
    """See `Eigh`."""
    return list(Eigh(UPLO)(a))


def qr(a: Any, mode: str = "reduced") -> Any:
    """Factor a matrix as NumPy's `qr` does.

    The modes "reduced" and "r" have gradients, where the leading columns are independent.
    """
    if mode not in ("reduced", "complete", "r", "raw"):
        raise ValueError(blame(f"qr: mode is {mode!r}", "use 'reduced', 'complete', 'r' or 'raw'"))
    return QR("reduced")(a)[1] if mode == "r" else QR(mode)(a)


def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True) -> Any:
    """Factor a matrix as NumPy's `svd` does. The vectors have gradients only without `full_matrices`."""
    return SVD(bool(full_matrices), bool(compute_uv))(a)


def alloc_diag(x: Any) -> Variable:
    """Return the square matrix that has a vector on its diagonal, and zeros elsewhere."""
    return diag(as_matrix(x, "alloc_diag", [1]))


def extract_diag(x: Any) -> Variable:
    """Return a matrix's diagonal, as a vector."""
    return diagonal(as_matrix(x, "extract_diag"))


def trace(X: Any) -> Variable:
    """Return the sum of a matrix's diagonal."""
    return extract_diag(X).sum()


def matrix_power(M: Any, n: int) -> Variable:
    """Raise a matrix to a power by repeated squaring. A negative power is one of the inverse."""
    square, n = as_matrix(M, "matrix_power"), as_int(n, "the power")
    square, factors = matrix_inverse(square) if n < 0 else square, []
    for bit in range(abs(n).bit_length()):
        square = dot(square, square) if bit else square
        factors += [square] * (abs(n) >> bit & 1)
    return matrix_dot(*factors) if factors else identity_like(square)


def norm(x: Any, ord: Any) -> Variable:
    """Return the norm of a vector or a matrix, as in NumPy.

    The infinities may be written "inf" and "-inf".
    """
    x = as_matrix(x, "norm", [1, 2])
    if ord is None or (ord == "fro" and x.ndim == 2):
        return reductions.norm(x, 2)
    order = float(ord) if ord in ("inf", "-inf") else ord
    if x.ndim == 2 and order == "nuc":
        return as_variable(svd(x, compute_uv=False)).sum()
    if isinstance(order, str) or (x.ndim == 2 and abs(order) not in (1, 2, np.inf)):
        raise ValueError(
            blame(f"norm: a {x.ndim}-d tensor has no norm of order {ord!r}", "give one of NumPy's")
        )
    if x.ndim == 1 and order == 0:
        return cast(NE(x, 0).sum(), x.dtype if x.dtype in FLOATS else "int64")
    if x.ndim == 1 and abs(order) != np.inf:
        return reductions.norm(x, order)
    sizes: Variable = abs(x)
    if x.ndim == 2:
        sizes = svd(x, compute_uv=False) if abs(order) == 2 else sizes.sum(0 if abs(order) == 1 else 1)
    return sizes.max() if order > 0 else sizes.min()


def tensorinv(a: Any, ind: int = 2) -> Variable:
    """Return the inverse for `tensordot(result, a, ind)`."""
    a, ind = as_variable(a), as_int(ind, "ind")
    if not 0 < ind <= a.ndim:
        raise ValueError(blame(f"tensorinv: ind is {ind}", f"give from 1 to {a.ndim}"))
    first, rest = dims(a)[:ind], dims(a)[ind:]
    return as_variable(matrix_inverse(a.reshape([product(first), product(rest)]))).reshape(rest + first)


def tensorsolve(a: Any, b: Any, axes: Any = None) -> Variable:
    """Give the x for which `tensordot(a, x, x.ndim)` is b, once `axes` of `a` have been moved to the end."""
    a, b = as_variable(a), as_variable(b)
    last = [] if axes is None else as_axes(axes, a.ndim)
    a = a.dimshuffle([axis for axis in range(a.ndim) if axis not in last] + last)
    first, rest = dims(a)[: b.ndim], dims(a)[b.ndim :]
    solution = tensor.slinalg.solve(a.reshape([product(first), product(rest)]), b.flatten())
    return as_variable(solution).reshape(rest)
