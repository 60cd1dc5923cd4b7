"""The lowering rules of linear algebra."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...codegen.ir.expressions import Combiner, Expr, Index, Position, call, cast, compare, const
from ...codegen.ir.kernel import Check
from ...core.ops.linalg import Factor, OnSquareMatrices, Solution
from ...core.variable import Apply
from ...runtime.target import CpuTarget
from ..formulas import Formula
from ..walker import Lowering
from .elimination import element, solved, swapped, upper_factor
from .pivoting import Factors, factored, picked_columns


def _matrices(low: Lowering, node: Apply) -> Formula:
    """Give the first operand. A matrix that is repeated along the batch is factored only once."""
    a = low[node.inputs[0]]
    batch = (extent if axis in a.expr.axes else 1 for axis, extent in enumerate(a.shape[:-2]))
    return Formula((*batch, *a.shape[-2:]), a.expr, a.sites)


def _factors(low: Lowering, node: Apply) -> Factors:
    """Work in float64, as NumPy does, unless the device has none. A solution and a determinant share this."""
    a = _matrices(low, node)
    a = a.astype("float64") if isinstance(low.target, CpuTarget) or low.target.has_float64 else a
    return low.once(("lu", a.shape, a.expr), lambda: factored(low, a))


def _over_diagonal(low: Lowering, op: Combiner, x: Formula, term: Callable[[Expr], Expr]) -> Formula:
    last = len(x.shape) - 2
    diagonal = x.viewed(x.shape[:-1], [*map(Index.along, range(last + 1)), Index.along(last)])
    return low.fold(op, Formula(diagonal.shape, term(diagonal.expr)), [last])


def _if_fit(low: Lowering, node: Apply, result: Formula, is_fit: Formula) -> Formula:
    op, zero = node.op, const(0, "int64")
    assert isinstance(op, OnSquareMatrices)
    if op.on_error == "nan":
        return Formula(result.shape, call("select", is_fit.expr, result.expr, const(np.nan, result.dtype)))
    low.check(is_fit.shape, Check(is_fit.expr, (zero, zero), lambda *_: op.error(node)))
    return result


def _identity_like(x: Formula) -> Formula:
    row, column = (Position("int64", Index.along(len(x.shape) - k)) for k in (2, 1))
    return Formula(x.shape, cast(compare("eq", row, column), x.dtype)).placed(x.shape, range(len(x.shape)))


def _solved_upwards(low: Lowering, upper: Formula, b: Formula) -> Formula:
    return solved(low, upper.reversed(-2, -1), b.reversed(-2)).reversed(-2)


def factor(low: Lowering, node: Apply) -> Formula:
    assert isinstance(node.op, Factor)
    a = _matrices(low, node)
    upper = upper_factor(low, swapped(a) if node.op.lower else a)
    is_fit = _over_diagonal(low, "minimum", upper, lambda d: compare("gt", d, const(0, d.dtype)))
    return _if_fit(low, node, swapped(upper) if node.op.lower else upper, is_fit)


def solution(low: Lowering, node: Apply) -> Formula:
    assert isinstance(node.op, Solution)
    a, b, rank = _matrices(low, node), low[node.inputs[-1]], node.inputs[0].ndim
    if not node.inputs[1:]:
        b = _identity_like(b)
    is_vector = len(b.shape) < rank or low.guards.same(b.shape[-1], 1)
    b = b.placed((*b.shape[: rank - 1], 1), range(len(b.shape))) if is_vector else b
    if node.op.structure == "general":
        lower, a, order = _factors(low, node)
        permuted = swapped(picked_columns(swapped(low.reusable(b.astype(a.dtype))), order))
        x = _solved_upwards(low, a, solved(low, lower, permuted, is_unit=True))
    else:
        a = low.stored(a)
        x = (solved if node.op.structure == "lower" else _solved_upwards)(low, a, b)
    is_fit = _over_diagonal(low, "minimum", a, lambda d: compare("ne", d, const(0, d.dtype)))
    x = _if_fit(low, node, x.astype(node.output.dtype), is_fit)
    return Formula(low.shape(node.output), x.expr)


def _sign_and_log(low: Lowering, upper: Formula, order: Formula) -> tuple[Expr, Expr]:
    """Give the sign of a factored matrix's determinant, and the logarithm of its absolute value."""
    shape, dtype, rank = upper.shape, upper.dtype, len(upper.shape)
    i, j = (Index() if shape[-1] == 1 else Index.along(rank - k) for k in (2, 1))
    is_before = compare("lt", Position("int64", i), Position("int64", j))
    is_inverted = call(
        "and", is_before, compare("gt", element(order, Index(), i), element(order, Index(), j))
    )
    counted = Formula(shape, cast(is_inverted, "int64"))
    inversions = low.fold("add", counted, [rank - 2, rank - 1], interleaved=True).expr
    is_odd = cast(call("and", inversions, const(1, "int64")), "bool")
    sign = _over_diagonal(low, "mul", upper, lambda d: call("sign", d)).expr
    sign = call("select", is_odd, call("sub", const(0, dtype), sign), sign)
    return sign, _over_diagonal(low, "add", upper, lambda d: call("log", call("abs", d))).expr


def determinant(low: Lowering, node: Apply) -> list[Formula]:
    sign, log = _sign_and_log(low, *_factors(low, node)[1:])
    results = [sign, log] if node.outputs[1:] else [call("mul", sign, call("exp", log))]
    return [Formula(low.shape(y), cast(x, y.dtype)) for x, y in zip(results, node.outputs, strict=True)]


def cofactors(low: Lowering, node: Apply) -> Formula:
    """Give det(a) times the transposed inverse, from the same factors, and with 1 for each pivot that is 0.

    If there are such pivots, let y be the inverse of the mended upper factor. The adjugate then has rank 1 at
    most. It is y's column at the first such pivot, times the inverse's row at the last, times the elements of
    y that link each to the next.
    """
    lower, upper, order = _factors(low, node)
    shape, last, identity = upper.shape, len(upper.shape) - 1, _identity_like(upper)
    batch, zero, one = range(last - 1), const(0, upper.dtype), const(1, upper.dtype)

    def over(op: Combiner, value: Expr, *axes: int) -> Expr:
        folded = low.fold(op, Formula(shape, value), axes)
        return folded.placed(shape, [axis for axis in range(last + 1) if axis not in axes]).expr

    is_missing = call("and", cast(identity.expr, "bool"), compare("eq", upper.expr, zero))
    mended = low.copy(Formula(shape, call("select", is_missing, one, upper.expr)))
    permuted = swapped(picked_columns(swapped(low.copy(identity)), order))
    inverse = _solved_upwards(low, mended, solved(low, lower, permuted, is_unit=True)).expr
    y = _solved_upwards(low, mended, identity).expr

    # Each missing pivot has its number among them, from 1. The others have 0.
    missing = low.fold("add", Formula(shape, cast(is_missing, "int64")), [last])
    numbers = Formula(
        missing.shape, call("mul", missing.expr, low.running("add", missing, last - 1, "int64").expr)
    )
    of_row, of_column = (numbers.placed(shape, [*batch, axis]).expr for axis in (last - 1, last))
    count, none, first = over("maximum", of_row, last - 1, last), const(0, "int64"), const(1, "int64")
    is_link = call("and", compare("gt", of_row, none), compare("eq", of_column, call("add", of_row, first)))
    links = over("mul", call("select", is_link, y, one), last - 1, last)
    column = over("add", call("select", compare("eq", of_column, first), y, zero), last)
    row = over("add", call("select", compare("eq", of_row, count), inverse, zero), last - 1)
    value = call("select", compare("eq", count, none), inverse, call("mul", call("mul", column, links), row))

    sign, log = _sign_and_log(low, mended, order)
    half = call("exp", call("mul", log, const(0.5, upper.dtype)))  # The whole may be out of range.
    value = call("select", compare("eq", value, zero), zero, call("mul", call("mul", value, half), half))
    adjugate = Formula(shape, cast(call("mul", sign, value), node.output.dtype))
    return Formula(low.shape(node.output), swapped(adjugate).expr)
