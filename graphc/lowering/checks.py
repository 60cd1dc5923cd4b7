"""The lowering rule for a condition on data: a check kernel, inside the plan."""

from __future__ import annotations

import numpy as np

from ..codegen.ir.expressions import Call, Expr, cast, const
from ..codegen.ir.kernel import Check
from ..core.ops.markers import Ensure
from ..core.types import FLOATS
from ..core.variable import Apply, Constant
from .formulas import Formula
from .walker import Lowering


def _as_detail(value: Expr) -> Expr:
    """Make the int64 that carries a value to the message. For a float, it holds the bits."""
    if value.dtype in FLOATS:
        value = cast(value, "float32") if value.dtype == "float16" else value
        value = Call(value.dtype.replace("float", "int"), "bitcast", (value,))
    return cast(value, "int64")


def _from_detail(detail: int, dtype: str) -> np.generic:
    number = np.array([detail], "int64")
    if dtype in FLOATS:
        number = number.view("float64") if dtype == "float64" else number.astype("int32").view("float32")
    value: np.generic = number.astype(dtype)[0]
    return value


def ensure(low: Lowering, node: Apply) -> Formula:
    op, [x, ok, *shown] = node.op, node.inputs
    assert isinstance(op, Ensure)
    if not (isinstance(ok, Constant) and ok.data.all()):
        shape, zero = low.shape(ok), const(0, "int64")
        values = [low.spread(value, shape).expr for value in shown]
        first, second, *_ = *map(_as_detail, values), zero, zero

        def complaint(*details: int) -> Exception:
            return op.error(node, *map(_from_detail, details, (value.dtype for value in shown)))

        low.check(shape, Check(low[ok].expr, (first, second), complaint))
        if op.kind == "index":
            low.in_range.add((shape, values[0], values[1]))
    return low[x]
