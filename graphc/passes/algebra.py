"""Cheaper scalar arithmetic. Each rule keeps NaN, infinities and rounding, unless it says otherwise."""

from __future__ import annotations

import math

import numpy as np

from ..core import FLOATS, Apply, Variable
from ..core.constants import is_zeros, scalar_value
from ..core.ops import scalar
from ..core.ops.elemwise import Cast, cast
from ..core.ops.scalar import like
from ..core.ops.views import filled_like
from ..core.types import INTEGERS


def _is_neutral(op: object, operand: Variable) -> bool:
    value = scalar_value(operand)
    if op in (scalar.MUL, scalar.DIV):
        return value == 1
    if value is None or value != 0:
        return False
    # -0.0 + 0.0 is 0.0, so each of addition and subtraction has one neutral zero.
    return operand.dtype not in FLOATS or math.copysign(1, value) == (-1 if op is scalar.ADD else 1)


def drop_neutral_operand(node: Apply) -> Variable | None:
    """x * 1, x / 1, x - 0 -> x."""
    x, y = node.inputs
    if _is_neutral(node.op, y):
        return x
    return y if node.op in (scalar.ADD, scalar.MUL) and _is_neutral(node.op, x) else None


def drop_zeros(node: Apply) -> Variable | None:
    """x + zeros -> x, which gradients are full of. A result of zero may change its sign."""
    x, y = node.inputs
    if is_zeros(y) and x.type == node.output.type:
        return x
    return y if node.op is scalar.ADD and is_zeros(x) and y.type == node.output.type else None


def absorb_negation(node: Apply) -> Variable | None:
    match node:
        case Apply(scalar.NEG, [Variable(Apply(scalar.NEG, [x]))]):
            return x
        case Apply(scalar.SUB, [x, Variable(Apply(scalar.NEG, [y]))]):
            return x + y
        case Apply(scalar.ADD, [x, Variable(Apply(scalar.NEG, [y]))]) | Apply(
            scalar.ADD, [Variable(Apply(scalar.NEG, [y])), x]
        ):
            return x - y
    return None


def _half_power(x: Variable) -> Variable:
    """Compute x ** 0.5. Unlike a square root, it is inf at -inf, and 0.0 at -0.0."""
    return scalar.SELECT(scalar.EQ(x, like(x, -math.inf)), like(x, math.inf), scalar.ABS(scalar.SQRT(x)))


def expand_power(node: Apply) -> Variable | None:
    """x ** 2 -> x * x, and its like.

    A general power costs a logarithm and an exponential. Powers 3, 4 and -0.5 round more than once.
    """
    x, exponent = node.inputs
    match scalar_value(exponent):
        case 0:
            return filled_like(x, 1)
        case 1:
            return x
        case 2:
            return x * x
        case 3:
            return x * x * x
        case 4:
            return (x * x) * (x * x)
        case -1 if x.dtype in FLOATS:
            return 1 / x
        case 0.5:
            return _half_power(x)
        case -0.5:
            return 1 / _half_power(x)
    return None


def multiply_by_reciprocal(node: Apply) -> Variable | None:
    """x / 8 -> x * 0.125. Only a power of two has an exact reciprocal."""
    x, divisor = node.inputs
    value, smallest = scalar_value(divisor), float(np.finfo(x.dtype).smallest_normal)
    if value is None or abs(math.frexp(value)[0]) != 0.5 or not smallest <= abs(value) <= 1 / smallest:
        return None
    return x * like(x, 1 / value)


def simplify_choice(node: Apply) -> Variable | None:
    test, x, y = node.inputs
    if test.owner and test.owner.op is scalar.INVERT:
        return scalar.SELECT(test.owner.inputs[0], y, x)
    value = scalar_value(test)
    chosen = x if value else y
    return chosen if value is not None and chosen.type == node.output.type else None


def _is_exact(source: str, target: str) -> bool:
    # NumPy calls int64 to float64 safe, though it rounds.
    return np.can_cast(source, target) and not (source in ("int64", "uint64") and target in FLOATS)


def skip_exact_cast(node: Apply) -> Variable | None:
    """Drop a cast that loses nothing, if another follows it."""
    match node.inputs[0]:
        case Variable(Apply(Cast(middle), [x])) if _is_exact(x.dtype, middle):
            target = node.output.dtype
            # Integers would wrap.
            saturates = x.dtype in INTEGERS and middle in FLOATS and target in INTEGERS
            if not saturates or _is_exact(x.dtype, target):
                return cast(x, target)
    return None
