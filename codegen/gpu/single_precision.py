"""Keeps float32 work out of float64, which most cards run slowly, and some not at all."""

from __future__ import annotations

from ...runtime.plan import Site
from ...runtime.target import GpuTarget
from ..ir.expressions import Call, Expr, Fold, cast
from ..ir.kernel import Kernel
from ..maths.special import FORMULAS


class NeedsFloat64(Exception):
    """`function` names one that is computed in float64, if no value of the user's is at fault."""

    def __init__(self, sites: tuple[Site, ...], function: str | None) -> None:
        self.sites, self.function = sites, function


def narrowed(kernel: Kernel, target: GpuTarget) -> Kernel:
    """A float32 sum is compensated, and so stays accurate. Other totals are kept wide where they can be."""

    def narrow(expr: Expr) -> Expr:
        match expr:
            case Fold("float64", op, [operand]) if operand.dtype == "float32":
                if not target.has_float64 or (op == "add" and not expr.running):
                    return cast(Fold("float32", op, expr.args, expr.over, expr.running), "float64")
            case Call("float32", "cast", [Call("float64", "cast", [inner])]) if inner.dtype == "float32":
                return inner
        return expr

    return kernel.rebuilt(narrow)


def refuse_float64(kernel: Kernel) -> None:
    for expr in kernel.expressions:
        if expr.dtype == "float64":
            raise NeedsFloat64(kernel.sites, None)
        if isinstance(expr, Call) and expr.op in FORMULAS:
            raise NeedsFloat64(kernel.sites, expr.op)
