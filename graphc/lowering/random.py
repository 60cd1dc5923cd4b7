"""The lowering rule for random bits. They are a formula like any other, and so fuse with what reads them."""

from __future__ import annotations

from ..codegen.ir.expressions import Index, Position, call, cast, const
from ..core.variable import Apply
from .formulas import Formula
from .walker import Lowering


def random_bits(low: Lowering, node: Apply) -> Formula:
    state, shape = low.reusable(low[node.inputs[0]]).expr, low.shape(node.output)
    key = cast(call("shift_right", state, const(32, "uint64")), "uint32")
    return Formula(shape, call("philox", Position("uint32", Index.dense(shape)), cast(state, "uint32"), key))
