"""Integer arithmetic by graphc's rules, where ONNX has others or leaves the result undefined."""

from __future__ import annotations

import numpy as np

from .arrays import size_of
from .values import OnnxValue, apply, constant, convert, equal, is_nan, only_element, where


def _is_signed(x: OnnxValue) -> bool:
    return np.dtype(x.dtype).kind == "i"


def _safe_divisor(x: OnnxValue, y: OnnxValue) -> OnnxValue:
    """Put 1 in place of -1, which traps with the lowest integer, and of a 0 that has nothing to divide."""
    if only_element(y) not in (None, 0, -1):
        return y
    is_idle = equal(size_of(x), 0)
    return where(is_idle | equal(y, -1) if _is_signed(y) else is_idle, 1, y)


def mod(x: OnnxValue, y: OnnxValue) -> OnnxValue:
    return apply("Mod", x, _safe_divisor(x, y))


def floordiv(x: OnnxValue, y: OnnxValue) -> OnnxValue:
    """Divide and round down. ONNX rounds towards zero."""
    if (known := only_element(y)) is not None and known > 0 and known.bit_count() == 1:
        return (x - mod(x, y)) / y  # The lowest integer is a multiple, so this cannot wrap.
    safe = _safe_divisor(x, y)
    quotient = x / safe
    if not _is_signed(x):
        return quotient
    quotient -= convert(~equal(quotient * safe, x) & ((x < 0) ^ (safe < 0)), x.dtype)
    return quotient if safe is y else where(equal(y, -1), -x, quotient)


def power(x: OnnxValue, y: OnnxValue) -> OnnxValue:
    """Raise to a power by repeated squaring.

    Engines take a power of floats, which rounds and does not wrap.
    """
    known = only_element(y)
    bits = np.iinfo(y.dtype).bits if known is None or known < 0 else max(known.bit_length(), 1)
    result, square = None, x
    for bit in range(bits):
        mask = constant(np.uint64(1 << bit), y.dtype)
        factor = where(equal(apply("BitwiseAnd", y, mask), 0), 1, square)
        result, square = factor if result is None else result * factor, square * square
    assert result is not None
    return where((y < 0) & ~equal(abs(x), 1), 0, result) if _is_signed(y) else result


def saturated(x: OnnxValue, dtype: str) -> OnnxValue:
    """Return a float as an integer: the nearest that there is beyond the range, and 0 for NaN."""
    x, limits = convert(x, "float32") if x.dtype == "float16" else x, np.iinfo(dtype)
    low, high = x <= float(limits.min), x >= float(limits.max + 1)
    inside = convert(where(low | high | is_nan(x), 0, x), dtype)
    return where(low, limits.min, where(high, limits.max, inside))


def in_signed_order(x: OnnxValue) -> OnnxValue:
    """Convert uint64 to int64 with the order kept, or back again. Few operators take uint64."""
    flipped = apply("BitwiseXor", convert(x, "int64"), np.iinfo("int64").min)
    return convert(flipped, "int64" if x.dtype == "uint64" else "uint64")
