"""Mixed precision, as float32 arithmetic between roundings. Every back end gets the graph in this form.

    tanh(h) for a float16 h           float16(tanh(float32(h)))
    dot(x, W) at precision=bfloat16   round_bfloat16(dot(round_bfloat16(x), round_bfloat16(W)))

Each rounding is a node, which neither a rewrite nor fusion drops. So all back ends round at the same places.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..core import Apply, Op, Trait, Variable, rebuild
from ..core.control.bodies import ControlFlowOp
from ..core.control.loops import Scan
from ..core.op import label
from ..core.ops.contraction import Contract
from ..core.ops.elemwise import cast
from ..core.ops.gathering import Scatter
from ..core.ops.reduction import reduce
from ..core.ops.rounding import BINADE, ROUNDINGS
from ..core.ops.scalar import MAXIMUM, MINIMUM, like
from ..core.ops.slicing import SetSlice
from ..core.ops.views import DimShuffle, Rebroadcast, Reshape, rebroadcast
from ..core.walk import with_inputs

_TOP_BINADE = 2.0**14  # The last one in which nothing rounds up to float16's infinity.
_LEAST_UNIT = 2.0**-100  # So that its reciprocal, and a sum times it, stay well within float32's range.


def round_to_precision(outputs: Sequence[Variable], precision: str, in_loop: bool = False) -> list[Variable]:
    """Widen all arithmetic on float16, and round the operands of float32 products to `precision`."""

    def change(node: Apply) -> Sequence[Variable]:
        if isinstance(node.op, ControlFlowOp):
            inside = in_loop or isinstance(node.op, Scan)
            return node.op.with_bodies(node, lambda body, _: round_to_precision(body, precision, inside))
        computes = node.has(Trait.ARITHMETIC) or (
            isinstance(node.op, Scatter | SetSlice) and node.op.accumulate
        )
        if computes and any(x.dtype == "float16" for x in node.inputs):
            result = _widened(node)
        elif precision != "float32" and node.has(Trait.PRODUCT) and node.output.dtype == "float32":
            result = _reduced_product(node, precision)
            if precision == "bfloat16" and _has_narrow_result(node.op, in_loop):
                result = ROUNDINGS[precision](result)
        else:
            return node.outputs
        result = rebroadcast(result, node.output.broadcastable)
        result.name = node.output.name
        return [result]

    return rebuild(outputs, change=change)


def _has_narrow_result(product: Op, in_loop: bool) -> bool:
    """Say whether it is a convolution, or a product of two matrices.

    In a loop the latter stay wide, so that those of all steps can still become one product after it.
    """
    if not isinstance(product, Contract):
        return True
    left, right = set(product.left), set(product.right)
    return not in_loop and bool(left - right and right - left and left & right - set(product.result))


def _is_rounded(x: Variable, precision: str) -> bool:
    while x.owner and x.owner.has(Trait.SELECTS):
        x = x.owner.inputs[0]
    return x.owner is not None and x.owner.op is ROUNDINGS.get(precision)


def _narrowed(product: Any, precision: str) -> Op:
    narrowed: Op = replace(product, precision=precision)
    return narrowed


def _widened(node: Apply) -> Variable:
    """Compute a float16 node in float32.

    A whole softmax or convolution is one operation here, and so is rounded once.
    """
    op = _narrowed(node.op, "float16") if node.has(Trait.PRODUCT) else node.op
    inputs = [cast(x, "float32") if x.dtype == "float16" else x for x in node.inputs]
    return cast(op.make_node(*inputs).output, node.output.dtype)


def _reduced_product(node: Apply, precision: str) -> Variable:
    (a, a_unit), (b, b_unit) = (_operand(x, precision) for x in node.inputs[:2])
    result = _narrowed(node.op, precision).make_node(a, b, *node.inputs[2:]).output
    if a_unit is None or b_unit is None:
        return result
    return result * MINIMUM(a_unit, b_unit) * MAXIMUM(a_unit, b_unit)  # In this order none overflows early.


def _operand(x: Variable, precision: str) -> tuple[Variable, Variable | None]:
    """Return an operand rounded, and for float16 the power of two that it now counts in.

    It is rounded under its views, so that a product and its gradients share one copy.
    """
    if _is_rounded(x, precision):
        return x, None
    source, views = x, []
    while source.owner and isinstance(source.owner.op, DimShuffle | Rebroadcast | Reshape):
        views.append(source.owner)
        source = source.owner.inputs[0]
    if precision == "float16":
        top = reduce("top", BINADE(source), range(source.ndim))
        unit = MAXIMUM(top * like(top, 1 / _TOP_BINADE), like(top, _LEAST_UNIT))
        rounded = cast(cast(source * (1 / unit), "float16"), "float32")
    else:
        rounded, unit = ROUNDINGS[precision](source), None
    for view in reversed(views):
        rounded = with_inputs(view, [rounded, *view.inputs[1:]]).output
    rounded.name = label(x, "") or None  # For shape errors.
    return rounded, unit
