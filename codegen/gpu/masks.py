"""Finds the conditions on positions, such as a causal mask, under which a tile adds nothing to a result.

A masked score is -inf, its exponential is zero, and so is whatever is multiplied by that.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..ir.expressions import Call, Const, Expr, Load, Position, in_order

_ORDERINGS = ("lt", "le", "gt", "ge")
_UNCHANGED = ("cast", "round_bfloat16", "round_tf32")


def _is_linear(expr: Expr, axes: frozenset[int]) -> bool:
    """Say whether an integer is a linear function of the positions along some axes."""
    if expr.axes.isdisjoint(axes):
        return True
    if isinstance(expr, Position):
        return not isinstance(expr, Load) and not expr.operands
    is_sum = isinstance(expr, Call) and expr.op in ("add", "sub", "neg") and expr.dtype == "int64"
    return is_sum and all(_is_linear(operand, axes) for operand in expr.operands)


def _value(expr: Call, operands: list[Any]) -> Any:
    """Give a truth value, zero or -inf if the known operands decide it, and else None."""
    match expr.op, operands:
        case "select", [bool(test), a, b]:
            return a if test else b
        case "select", [None, a, b] if a == b:
            return a
        case ("and", [False, _] | [_, False]) | ("or", [True, _] | [_, True]):
            return expr.op == "or"
        case "invert", [bool(test)]:
            return not test
        case "eq", [0.0, 0.0]:
            return True
    if expr.dtype not in ("float32", "bfloat16") or any(isinstance(x, bool) for x in operands):
        return None
    match expr.op, operands:
        case op, [a] if op in _UNCHANGED and a in (0, -math.inf):
            return a
        case "exp", [a] if a == -math.inf:
            return 0.0
        case ("mul", [0.0, _] | [_, 0.0]) | ("div", [0.0, _]) | ("add" | "sub", [0.0, 0.0]) | ("neg", [0.0]):
            return 0.0
        case "add" | "sub", [a, b] if -math.inf in (a, b if expr.op == "add" else None):
            return -math.inf
        case "mul", [float(a), float(b)] if min(a, b) == -math.inf and max(a, b) > 0:
            return -math.inf
    return None


def idle_conditions(terms: Sequence[tuple[Expr, float]], axes: frozenset[int]) -> list[tuple[Call, bool]]:
    """List comparisons, each with a truth value that gives every term the idle value beside it.

    Each is linear along the `axes`, so it has one value throughout a tile if it has that at the corners.
    """
    order, found = in_order(term for term, _ in terms), []
    for test in order:
        if not isinstance(test, Call) or test.op not in _ORDERINGS or test.axes.isdisjoint(axes):
            continue
        for truth in (False, True) if all(_is_linear(side, axes) for side in test.args) else ():
            known: dict[Expr, Any] = {test: truth}
            for expr in order:
                if isinstance(expr, Const) and expr.dtype in ("bool", "float32"):
                    known[expr] = expr.value.item()
                elif isinstance(expr, Call) and expr is not test:
                    known[expr] = _value(expr, [known.get(operand) for operand in expr.args])
            if all(known.get(term) == idle for term, idle in terms):
                found.append((test, truth))
    return found
