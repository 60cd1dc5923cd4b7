"""The rows for PyTensor's linear algebra. Each takes batch axes too. As in PyTensor, failure gives NaN."""

from __future__ import annotations

from pytensor.tensor.linalg.decomposition.cholesky import Cholesky
from pytensor.tensor.linalg.inverse import MatrixInverse
from pytensor.tensor.linalg.solvers.general import Solve
from pytensor.tensor.linalg.solvers.psd import CholeskySolve
from pytensor.tensor.linalg.solvers.triangular import SolveTriangular
from pytensor.tensor.linalg.summary import Det, SLogDet

from ..core import Variable
from ..core.ops.elemwise import cast
from ..core.ops.scalar import EQ, SELECT, like
from ..core.ops.views import positions_along
from ..tensor import nlinalg, slinalg
from ..tensor.lapack import swapped
from .translation import NoRow, Row, Use


def _triangular(a: Variable, b: Variable, lower: bool) -> Variable:
    return slinalg.Solve("lower_triangular" if lower else "upper_triangular", on_error="nan")(a, b)  # type: ignore[no-any-return]


def _by_factor(factor: Variable, b: Variable, lower: bool) -> Variable:
    factor = factor if lower else swapped(factor)
    return _triangular(swapped(factor), _triangular(factor, b, lower=True), lower=False)


def _solve(use: Use, a: Variable, b: Variable) -> Variable:
    op, a, b = use.op, cast(a, use.dtype), cast(b, use.dtype)
    b = b[..., None] if op.b_ndim == 1 else b
    rows, columns = (positions_along(a, a.ndim - k) for k in (2, 1))
    if isinstance(op, SolveTriangular):
        x = _triangular(SELECT(EQ(rows, columns), like(a, 1), a) if op.unit_diagonal else a, b, op.lower)
    elif isinstance(op, CholeskySolve):
        x = _by_factor(a, b, op.lower)
    elif op.assume_a == "pos":
        x = _by_factor(slinalg.Cholesky(op.lower, "nan")(a), b, op.lower)
    elif op.assume_a in ("gen", "sym", "her"):
        is_read = rows >= columns if op.lower else rows <= columns
        x = slinalg.Solve(on_error="nan")(a if op.assume_a == "gen" else SELECT(is_read, a, swapped(a)), b)
    else:
        raise NoRow  # LAPACK solves a banded system in linear time.
    return x[..., 0] if op.b_ndim == 1 else x


ROWS: dict[type, Row] = {
    Cholesky: lambda use, a: slinalg.Cholesky(use.op.lower, "nan")(cast(a, use.dtype)),
    MatrixInverse: lambda use, a: nlinalg.matrix_inverse(cast(a, use.dtype)),
    Det: lambda use, a: nlinalg.det(cast(a, use.dtype)),
    SLogDet: lambda use, a: nlinalg.slogdet(cast(a, use.dtype)),
    Solve: _solve,
    SolveTriangular: _solve,
    CholeskySolve: _solve,
}
