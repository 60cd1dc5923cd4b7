"""Special functions, from the formulas that compiled code uses."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from ..codegen.ir.expressions import Call, Const, Expr, in_order
from ..codegen.maths import definition
from .values import OnnxValue, constant, convert, where

NAMES = ("erfcx", "erfinv", "erfcinv", "psi", "tri_gamma", "j0", "j1", "i0", "i1")


def _sign_transfer(step: Call) -> tuple[Expr, Expr] | None:
    """Return the magnitude and the sign's source, where a formula joins them bit by bit.

    ONNX has no bit casts.
    """
    match step:
        case Call(op="bitcast", args=[Call(op="or", args=[magnitude, Call(op="and", args=[signed, _])])]):
            assert isinstance(magnitude, Call) and isinstance(signed, Call)
            return magnitude.args[0], signed.args[0]
    return None


def by_formula(name: str, x: OnnxValue, operations: Mapping[str, Callable[..., OnnxValue]]) -> OnnxValue:
    """Translate a function's formula, in float64 whatever the dtype.

    `operations` are those of floats, by name.
    """
    formula = definition(name, "float64", ("float64",))
    assert formula
    steps: dict[str, Callable[..., OnnxValue]] = {
        **operations,
        "fma": lambda a, b, c: a * b + c,
        "larger": lambda a, b: where(a > b, a, b),
        "smaller": lambda a, b: where(a < b, a, b),
        "select": where,
    }
    values: dict[Expr, OnnxValue] = {}
    for step in in_order([formula.result]):
        if not isinstance(step, Call):
            values[step] = (
                constant(step.value, step.dtype) if isinstance(step, Const) else convert(x, "float64")
            )
        elif transfer := _sign_transfer(step):
            size = abs(values[transfer[0]])
            values[step] = where(values[transfer[1]] < 0, -size, size)
        elif step.dtype in ("float64", "bool"):
            values[step] = steps[step.op](*(values[operand] for operand in step.args))
    return convert(values[formula.result], x.dtype)
