"""Cholesky factors and linear systems, and the rest of what Theano took from `scipy.linalg`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..core import Apply, Grads, Variable, as_variable, blame
from ..core.ops.linalg import Factor, Solution, Structure
from ..core.ops.markers import Identity
from ..core.ops.scalar import ISNAN, MAXIMUM, SELECT
from ..core.ops.views import Dim, broadcast, dims, dimshuffle, with_rank
from .creation import tril, zeros_like
from .joining import concatenate
from .lapack import (
    LapackOp,
    MatrixOp,
    as_matrix,
    check_on_error,
    folded,
    halved_diagonal,
    require_square,
    swapped,
    times,
    triangle,
)
from .nlinalg import eigh
from .products import outer

__all__ = [
    "cholesky", "solve", "solve_lower_triangular", "solve_upper_triangular", "solve_symmetric", "eigvalsh",
    "kron", "expm", "Cholesky", "Solve", "Expm",
]  # fmt: skip

_STRUCTURES = ("general", "symmetric", "lower_triangular", "upper_triangular")
_STRUCTURES_SOLVED_IN_GENERAL = ("hermitian", "banded", "diagonal", "toeplitz")
_TRIANGLES: dict[str, Structure] = {"lower_triangular": "lower", "upper_triangular": "upper"}
_TRANSPOSED = {"lower_triangular": "upper_triangular", "upper_triangular": "lower_triangular"}


@dataclass(frozen=True)
class Cholesky(MatrixOp, Factor):
    """The triangular factor of a positive definite matrix, of which only that triangle is read.

    For any other matrix it raises `LinAlgError`, or with `on_error="nan"` gives NaN.
    """

    lower: bool = True
    on_error: str = "raise"

    def __post_init__(self) -> None:
        check_on_error(self.on_error)

    def terms(self, node: Apply, grads: Grads) -> Grads:
        factor, g = (x if self.lower else swapped(x) for x in (node.output, as_variable(grads[0])))
        upper = swapped(factor)
        inner = halved_diagonal(tril(times(upper, tril(g))))
        term = solve_upper_triangular(upper, swapped(solve_upper_triangular(upper, swapped(inner))))
        gradient = folded(term, self.lower)
        return [SELECT(ISNAN(term), term, gradient) if self.on_error == "nan" else gradient]


@dataclass(frozen=True)
class Solve(MatrixOp, Solution):
    """`Solve(A_structure)(A, b)` is the x for which `dot(A, x)` is b, a vector or a matrix.

    Of a triangular A only that triangle is read. For a singular A it raises `LinAlgError`, or with
    `on_error="nan"` gives NaN. The other arguments have no effect.
    """

    A_structure: str = "general"
    lower: bool = False
    overwrite_A: bool = False
    overwrite_b: bool = False
    on_error: str = "raise"
    ranks = ((2,), (1, 2))

    def __post_init__(self) -> None:
        check_on_error(self.on_error)
        if self.A_structure not in _STRUCTURES + _STRUCTURES_SOLVED_IN_GENERAL:
            raise ValueError(blame(f"A_structure is {self.A_structure!r}", f"use one of {_STRUCTURES}"))

    @property
    def structure(self) -> Structure:
        return _TRIANGLES.get(self.A_structure, "general")

    def __call__(self, *inputs: Any) -> Any:
        """Broadcast the batches against each other, as NumPy does. Only a b of one axis is a vector."""
        operands = [as_variable(x) for x in inputs]
        if (
            len(operands) != 2
            or max(x.ndim for x in operands) <= 2
            or operands[0].ndim < 2
            or not operands[1].ndim
        ):
            return super().__call__(*inputs)
        a, b = operands
        if b.ndim == 1:
            return self(a, b[:, None])[..., 0]
        a, b = (with_rank(x, max(a.ndim, b.ndim)) for x in operands)
        batch = [
            (n if a.broadcastable[k] else m)
            for k, (m, n) in enumerate(zip(dims(a)[:-2], dims(b), strict=False))
        ]
        return super().__call__(*(broadcast(x, [*batch, *dims(x)[-2:]]) for x in (a, b)))

    def terms(self, node: Apply, grads: Grads) -> Grads:
        a, x = node.inputs[0], node.output
        for_b = Solve(_TRANSPOSED.get(self.A_structure, "general"), on_error=self.on_error)(
            swapped(a), grads[0]
        )
        for_a = -(outer(for_b, x) if x.ndim == 1 else times(for_b, swapped(x)))
        if self.A_structure in _TRANSPOSED:
            for_a = triangle(for_a, self.A_structure == "lower_triangular")
        return [for_a, for_b]


@dataclass(frozen=True)
class Expm(LapackOp):
    """The matrix exponential."""

    def call(self, node: Apply, *values: Any) -> Sequence[Any]:
        import scipy.linalg

        require_square(*values)
        return [scipy.linalg.expm(values[0])]

    def terms(self, node: Apply, grads: Grads) -> Grads:
        """Return the corner of the exponential of [[A', g], [0, A']]. A large g is scaled, for accuracy."""
        a, g = node.inputs[0].T, as_variable(grads[0])
        scale, n = Identity("disconnected")(MAXIMUM(abs(g).sum(), 1)), Dim(0)(a)
        block = concatenate([concatenate([a, g / scale], 1), concatenate([zeros_like(a), a], 1)])
        return [self(block)[:n, n:] * scale]


cholesky, expm = Cholesky(), Expm()
solve, solve_symmetric = Solve(), Solve("symmetric")
solve_lower_triangular, solve_upper_triangular = Solve("lower_triangular", True), Solve("upper_triangular")


def eigvalsh(a: Any, b: Any = None, lower: bool = True) -> Variable:
    """Return the rising w for which `a v = w b v`. One triangle of each is read. None is the identity."""
    a = as_matrix(a, "eigvalsh")
    if b is None:
        return eigh(a, "L" if lower else "U")[0]
    b = as_matrix(b, "eigvalsh")
    a, b = (a, b) if lower else (a.T, b.T)
    factor, whole = cholesky(b), tril(a) + tril(a, -1).T
    return eigh(solve_lower_triangular(factor, solve_lower_triangular(factor, whole).T))[0]


def kron(a: Any, b: Any) -> Variable:
    """Return the Kronecker product, as in NumPy."""
    a, b = as_variable(a), as_variable(b)
    ndim = max(a.ndim, b.ndim)
    a, b = with_rank(a, ndim), with_rank(b, ndim)
    coarse = dimshuffle(a, [place for axis in range(ndim) for place in (axis, "x")])
    fine = dimshuffle(b, [place for axis in range(ndim) for place in ("x", axis)])
    return (coarse * fine).reshape([m * n for m, n in zip(dims(a), dims(b), strict=True)])
