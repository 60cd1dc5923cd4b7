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


def _as(x: Formula, dtype: str) -> Formula:
    return Formula(x.shape, cast(x.expr, dtype), x.sites)


def _matrices(low: Lowering, node: Apply) -> Formula:
    """Give the first operand. A matrix that is repeated along the batch is factored only once."""
    a = low[node.inputs[0]]
    batch = (extent if axis in a.expr.axes else 1 for axis, extent in enumerate(a.shape[:-2]))
    return Formula((*batch, *a.shape[-2:]), a.expr, a.sites)


def _factors(low: Lowering, node: Apply) -> Factors:
    """Work in float64, as NumPy does, unless the device has none. A solution and a determinant share this."""
    a = _matrices(low, node)
    a = _as(a, "float64") if isinstance(low.target, CpuTarget) or low.target.has_float64 else a
    if (key := ("lu", a.shape, a.expr)) not in low.shared:
        low.shared[key] = factored(low, a)
    found: Factors = low.shared[key]
    return found


def _over_diagonal(low: Lowering, op: Combiner, x: Formula, term: Callable[[Expr], Expr]) -> Formula:
    last = len(x.shape) - 2
    diagonal = x.viewed(x.shape[:-1], [*map(Index.along, range(last + 1)), Index.along(last)])
    return low.fold(
        op, Formula(diagonal.shape, term(diagonal.expr)), [last], interleaved=False, divisible=False
    )


def _if_fit(low: Lowering, node: Apply, result: Formula, is_fit: Formula) -> Formula:
    op, zero = node.op, const(0, "int64")
    assert isinstance(op, OnSquareMatrices)
    if op.on_error == "nan":
        return Formula(result.shape, call("select", is_fit.expr, result.expr, const(np.nan, result.dtype)))
    low.check(is_fit.shape, Check(is_fit.expr, (zero, zero), lambda *_: op.error(node)))
    return result


def _reversed(x: Formula, *axes: int) -> Formula:
    for axis in axes:
        x = x.along(axis % len(x.shape), x.shape[axis] - 1, x.shape[axis], -1)
    return x


def _solved_upwards(low: Lowering, upper: Formula, b: Formula) -> Formula:
    return _reversed(solved(low, _reversed(upper, -2, -1), _reversed(b, -2)), -2)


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
        row, column = (Position("int64", Index.along(rank - k)) for k in (2, 1))
        b = Formula(b.shape, cast(compare("eq", row, column), b.dtype)).placed(b.shape, range(rank))
    is_vector = len(b.shape) < rank or low.facts.same(b.shape[-1], 1)
    b = b.placed((*b.shape[: rank - 1], 1), range(len(b.shape))) if is_vector else b
    if node.op.structure == "general":
        lower, a, order = _factors(low, node)
        permuted = swapped(picked_columns(swapped(low.reusable(_as(b, a.dtype))), order))
        x = _solved_upwards(low, a, solved(low, lower, permuted, is_unit=True))
    else:
        a = low.stored(a)
        x = (solved if node.op.structure == "lower" else _solved_upwards)(low, a, b)
    is_fit = _over_diagonal(low, "minimum", a, lambda d: compare("ne", d, const(0, d.dtype)))
    x = _if_fit(low, node, _as(x, node.output.dtype), is_fit)
    return Formula(low.shape(node.output), x.expr)


def determinant(low: Lowering, node: Apply) -> list[Formula]:
    _, upper, order = _factors(low, node)
    shape, dtype, rank = upper.shape, upper.dtype, len(upper.shape)
    i, j = (Index() if shape[-1] == 1 else Index.along(rank - k) for k in (2, 1))
    is_before = compare("lt", Position("int64", i), Position("int64", j))
    is_inverted = call(
        "and", is_before, compare("gt", element(order, Index(), i), element(order, Index(), j))
    )
    inversions = low.fold(
        "add",
        Formula(shape, cast(is_inverted, "int64")),
        [rank - 2, rank - 1],
        interleaved=True,
        divisible=False,
    ).expr
    is_odd = cast(call("and", inversions, const(1, "int64")), "bool")
    sign = _over_diagonal(low, "mul", upper, lambda d: call("sign", d)).expr
    sign = call("select", is_odd, call("sub", const(0, dtype), sign), sign)
    log = _over_diagonal(low, "add", upper, lambda d: call("log", call("abs", d))).expr
    results = [sign, log] if node.outputs[1:] else [call("mul", sign, call("exp", log))]
    return [Formula(low.shape(y), cast(x, y.dtype)) for x, y in zip(results, node.outputs, strict=True)]
