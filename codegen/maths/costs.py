"""Rough costs of scalar operations, in simple instructions. They guide fusion and threading."""

from __future__ import annotations

from collections.abc import Iterable

from ..ir.dtypes import NARROW_FLOATS
from ..ir.expressions import Call, Expr
from .narrow import OF_FLOAT32

_SIMPLE = {
    *("add", "sub", "mul", "neg", "abs", "sign", "fma", "maximum", "minimum", "select", "cast", "bitcast"),
    *("eq", "ne", "lt", "le", "gt", "ge", "isnan", "isinf", "floor", "ceil", "trunc", "rint"),
    *("and", "or", "xor", "invert", "shift_left", "shift_right"),
}
_ROUNDING = 4
COSTLY = 8


def cost(expr: Expr) -> int:
    if isinstance(expr, Call) and (
        expr.op in OF_FLOAT32 or (expr.op == "cast" and expr.dtype in NARROW_FLOATS)
    ):
        return _ROUNDING
    if not isinstance(expr, Call) or expr.op in _SIMPLE:
        return 1
    return COSTLY if expr.op in ("div", "sqrt") else 3 * COSTLY


def total_cost(exprs: Iterable[Expr]) -> int:
    return sum(map(cost, exprs))
