"""The first two derivatives of a determinant, which is a polynomial and so has them at every matrix.

For a matrix `u diag(s) vt` they are sums of products that leave out one or two of the singular values. So
nothing is divided by a value that may be zero, as it is in `det(a) * inverse(a)`.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import tensor
from ..core import Apply, Grads, Variable, as_variable
from ..core.ops.linalg import SignedMinors
from ..loops.interface import map as mapped
from .lapack import LapackOp, MatrixOp, require_square
from .products import dot

_LARGEST_SAFE_INVERSE = 1e4  # Of a balanced matrix. Beyond it, the determinant and the inverse lose digits.


@dataclass(frozen=True)
class Cofactors(MatrixOp, SignedMinors):
    """The matrix of cofactors. It is compiled, and the singular values serve as its reference."""

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        return self._for_each(node, lambda a: _cofactors(a, node), *values)

    def terms(self, node: Apply, grads: Grads) -> Grads:
        return [_change(node.inputs[0], as_variable(grads[0]))]


@dataclass(frozen=True)
class CofactorChange(LapackOp):
    """The derivative of the first matrix's cofactors in the direction of the second matrix."""

    ranks = ((2,), (2,))

    def call(self, node: Apply, *values: Any) -> Sequence[Any]:
        require_square(values[0])
        if not np.isfinite(values[0]).all():
            return [np.full_like(values[0], np.nan)]
        if len(values[0]) < 2:
            return [np.zeros_like(values[0])]
        a, exponents, total = _balanced(values[0])
        u, s, vt = np.linalg.svd(a)
        direction = u.T @ np.ldexp(values[1].astype("float64"), -exponents) @ vt.T
        # The products that leave out two values, over the largest of them.
        pairs = np.triu(np.outer(_ratios(s, -2), _ratios(s, -1)), 1)
        pairs += pairs.T
        change = np.diag(pairs @ direction.diagonal()) - pairs * direction.T
        return [_scaled(_orientation(u, vt) * u @ change @ vt, _log_product(s[:-2]), total - exponents, node)]

    def terms(self, node: Apply, grads: Grads) -> Grads:
        """Return the third derivative, which goes through the inverse and so raises at a singular matrix."""
        (a, h), g, nlinalg = node.inputs, as_variable(grads[0]), tensor.nlinalg
        inverse = nlinalg.matrix_inverse(a)
        p, q = dot(inverse, h), dot(inverse, g)
        trace_p, trace_q, pq = nlinalg.trace(p), nlinalg.trace(q), dot(p, q)
        mixed = dot(pq + dot(q, p) - trace_q * p - trace_p * q, inverse)
        third = nlinalg.det(a) * ((trace_p * trace_q - nlinalg.trace(pq)) * inverse + mixed).T
        return [third, self(a, g)]


cofactors = Cofactors()


def _change(a: Variable, direction: Variable) -> Variable:
    """Give the change of the cofactors of each matrix of a batch."""
    return as_variable(CofactorChange()(a, direction) if a.ndim == 2 else mapped(_change, [a, direction])[0])


def _cofactors(matrix: np.ndarray, node: Apply) -> Any:
    if not matrix.size or not np.isfinite(matrix).all():
        return np.full_like(matrix, np.nan)
    a, exponents, total = _balanced(matrix)
    sign, log = np.linalg.slogdet(a)
    with contextlib.suppress(np.linalg.LinAlgError):
        if abs(inverse := np.linalg.inv(a)).max() < _LARGEST_SAFE_INVERSE:  # Several times quicker.
            return _scaled(sign * inverse.T, log, total - exponents, node)
    u, s, vt = np.linalg.svd(a)
    return _scaled(
        _orientation(u, vt) * (u * _ratios(s, -1)) @ vt, _log_product(s[:-1]), total - exponents, node
    )


def _balanced(a: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """Scale the rows, then the columns, by powers of two that bring their largest elements near 1.

    Return the matrix, the exponent that each element lost, and the exponent that the determinant lost.
    """
    a, lost = a.astype("float64"), []
    for axis in (1, 0):
        tops = abs(a).max(axis, keepdims=True)
        exponents = np.frexp(tops)[1]
        lost.append(np.where(tops == 0, exponents.min(), exponents))
        a = np.ldexp(a, -lost[-1])
    return a, lost[0] + lost[1], int(lost[0].sum() + lost[1].sum())


def _orientation(u: np.ndarray, vt: np.ndarray) -> Any:
    return np.sign(np.linalg.det(u) * np.linalg.det(vt))


def _ratios(s: np.ndarray, k: int) -> Any:
    """Divide `s[k]` by each of the falling values that is larger. The others give 1."""
    return np.divide(s[k], s, out=np.ones_like(s), where=s > s[k])


def _log_product(s: np.ndarray) -> float:
    return float(np.log(s).sum()) if s.all() else -np.inf


def _scaled(x: np.ndarray, log: float, exponents: np.ndarray, node: Apply) -> Any:
    """Compute `x * exp(log) * 2 ** exponents`, which may be in range where its factors are not."""
    if log == -np.inf:
        return np.zeros(x.shape, node.output.dtype)
    whole, fraction = divmod(log / np.log(2), 1)
    return np.ldexp(x * 2**fraction, exponents + int(whole)).astype(node.output.dtype)
