"""Formats narrower than float32, in integer arithmetic that any dialect has.

A float16 or a bfloat16 is only ever moved or cast: a dialect holds its bits in a uint16. Rounding to tf32 or
to bfloat16 gives a float32 whose last bits are zero.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np

from ..ir.dtypes import NARROW_FLOATS
from ..ir.expressions import Call, Parameter
from . import PARAMETER_NAMES, Definition
from .values import Value, apply, bit_width, select

FRACTION_BITS = {"tf32": 10, "bfloat16": 7}
EXPONENT_MASK = 0x7F800000  # Of a float32.

_HALF_FRACTION, _HALF_BIAS, _HALF_SIGN, _HALF_INFINITY, _HALF_NAN = 10, 15, 0x8000, 0x7C00, 0x7E00
_HALF_LEAST_NORMAL, _HALF_STEP = 2.0**-14, 2.0**-24
_HALF_OVERFLOW = 65520  # The least number that rounds to infinity.


def _rounded_off(bits: Value, count: int) -> Value:
    """Shifted right, to the nearest, and at a tie to the even one."""
    return (bits + ((1 << count - 1) - 1) + (bits >> count & 1)) >> count


def _distance_to_half(dtype: str) -> tuple[int, int]:
    """How many more bits of fraction a dtype has, and the difference of the exponents' biases in place."""
    info = np.finfo(dtype)
    return int(info.nmant) - _HALF_FRACTION, (int(info.maxexp) - 1 - _HALF_BIAS) << int(info.nmant)


def to_half(x: Value) -> Value:
    """From a float64 too it rounds only once."""
    size, (extra, rebias) = abs(x), _distance_to_half(x.dtype)
    # The last place of this number is float16's least step, so adding it rounds to a multiple of that.
    anchor = x.like(_HALF_STEP / float(np.finfo(x.dtype).eps))
    subnormal, normal = (size + anchor).bits - anchor.bits, _rounded_off(size.bits - rebias, extra)
    finite = select(size < _HALF_LEAST_NORMAL, subnormal, normal)
    bits = select(size < _HALF_OVERFLOW, finite, select(x.eq(x), finite.like(_HALF_INFINITY), _HALF_NAN))
    return (bits | x.bits >> bit_width(x.dtype) - 16 & _HALF_SIGN).convert("uint16").view("float16")


def from_half(x: Value) -> Value:
    """No subnormal float32 comes up, since arithmetic on those is slow."""
    bits, (extra, rebias) = x.bits.convert("uint32"), _distance_to_half("float32")
    size = bits & _HALF_SIGN - 1
    subnormal = (size.view("int32").convert("float32") * _HALF_STEP).bits
    finite = select(size < 1 << _HALF_FRACTION, subnormal, (size << extra) + rebias)
    wide = select(size < _HALF_INFINITY, finite, size << extra | EXPONENT_MASK)
    return (wide | (bits & _HALF_SIGN) << 16).view("float32")


def _cast(x: Value, dtype: str) -> Value:
    """float32 holds every integer that float16 does not overflow on."""
    if (x.dtype, dtype) == ("float16", "float32"):
        return from_half(x)
    if (x.dtype, dtype) == ("bfloat16", "float32"):
        return (x.bits.convert("uint32") << 16).view(dtype)
    if (x.dtype, dtype) == ("float32", "bfloat16"):
        return (_rounding(dtype)(x).bits >> 16).convert("uint16").view(dtype)
    if x.dtype in ("float32", "float64"):
        return to_half(x)
    return apply("cast", apply("cast", x, dtype="float32"), dtype=dtype)


def _rounding(precision: str) -> Callable[[Value], Value]:
    dropped = int(np.finfo("float32").nmant) - FRACTION_BITS[precision]
    return lambda x: select(x.eq(x), (_rounded_off(x.bits, dropped) << dropped).view(x.dtype), np.nan)


def binade(x: Value) -> Value:
    """The greatest power of two that is at most |x|. It is 0 unless x is a normal number."""
    exponent = x.bits & EXPONENT_MASK
    return select(exponent.eq(EXPONENT_MASK), 0, exponent).view(x.dtype)


OF_FLOAT32 = {"binade": binade, **{f"round_{name}": _rounding(name) for name in FRACTION_BITS}}


def narrow_definition(expr: Call) -> Definition | None:
    """None for an operation that has nothing to do with these formats, or that only moves bits."""
    source = expr.args[-1].dtype
    is_half = not {source, expr.dtype}.isdisjoint(NARROW_FLOATS) and expr.op not in ("bitcast", "select")
    return _definition(expr.op, expr.dtype, source) if is_half or expr.op in OF_FLOAT32 else None


@cache
def _definition(op: str, dtype: str, source: str) -> Definition:
    x = Value(Parameter(source, PARAMETER_NAMES[0]))
    if op == "cast":
        return Definition(_cast(x, dtype).expr)
    if source != "float32":
        raise NotImplementedError(f"{op} is not defined for {source} operands.")
    return Definition(OF_FLOAT32[op](x).expr)
