"""Lowering rules for elementwise operations and views. They build formulas, and rarely a kernel."""

from __future__ import annotations

from ..codegen.ir.expressions import Call, Const, Index, Position, compare, const, number
from ..codegen.ir.kernel import Check
from ..codegen.ir.origins import join_sites
from ..core.ops.elemwise import Elemwise, divides_integers, division_error
from ..core.ops.views import Dim, DimShuffle
from ..core.variable import Apply
from .formulas import Formula
from .rounding import rounded_at_source
from .walker import Lowering


def elemwise(low: Lowering, node: Apply) -> Formula:
    assert isinstance(node.op, Elemwise)
    shape = low.shape(node.output)
    operands = [low.spread(x, shape) for x in node.inputs]
    if divides_integers(node):
        divisor = operands[1].expr
        if divisor is const(0, divisor.dtype) or not isinstance(divisor, Const):
            ok, zero = compare("ne", divisor, const(0, divisor.dtype)), const(0, "int64")
            low.check(shape, Check(ok, (zero, zero), lambda *_: division_error(node)))
    if node.op.name == "round_bfloat16" and rounded_at_source(low, node.inputs[0]):
        return operands[0]
    expr = Call(node.output.dtype, node.op.name, tuple(operand.expr for operand in operands))
    return Formula(shape, expr, join_sites(*(operand.sites for operand in operands)))


def convert(low: Lowering, node: Apply) -> Formula:
    return low[node.inputs[0]].astype(node.output.dtype)


def dim(low: Lowering, node: Apply) -> Formula:
    assert isinstance(node.op, Dim)
    return Formula((), number(low.shape(node.inputs[0])[node.op.axis]))


def iota(low: Lowering, node: Apply) -> Formula:
    return Formula(low.shape(node.output), Position("int64", Index.along(0)))


def dimshuffle(low: Lowering, node: Apply) -> Formula:
    assert isinstance(node.op, DimShuffle)
    axes = {axis: Index.along(position) for position, axis in enumerate(node.op.order) if axis != "x"}
    return low[node.inputs[0]].viewed(low.shape(node.output), axes)


def rebroadcast(low: Lowering, node: Apply) -> Formula:
    return low[node.inputs[0]]


def broadcast(low: Lowering, node: Apply) -> Formula:
    return low.spread(node.inputs[0], low.shape(node.output))


def reshape(low: Lowering, node: Apply) -> Formula:
    x, shape = low[node.inputs[0]], low.shape(node.output)
    if 0 in shape or not x.expr.axes:
        return Formula(shape, x.expr, x.sites)
    return x.reshaped(shape) or Formula.stored(
        (x if x.is_whole_buffer else low.copy(x)).loads[0].buffer, shape
    )
