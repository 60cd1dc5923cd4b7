"""Integers that lie in the order in which values sort, so that their bits can be compared directly."""

from __future__ import annotations

import numpy as np

from .expressions import Call, Expr, call, cast, compare, const


def sort_key(value: Expr) -> Expr:
    """Give an int32 or an int64. The two zeros have one key, and every NaN has the largest."""
    kind, size = np.dtype(value.dtype).kind, np.dtype(value.dtype).itemsize
    dtype = "int64" if size == 8 else "int32"
    least, most = (const(end, dtype) for end in (np.iinfo(dtype).min, np.iinfo(dtype).max))
    if kind != "f":
        return call("xor", cast(value, dtype), least) if kind == "u" and size >= 4 else cast(value, dtype)
    value = cast(value, dtype.replace("int", "float"))
    bits, zero = Call(dtype, "bitcast", (value,)), const(0, dtype)
    magnitude = call("and", bits, most)
    signed = call("select", compare("lt", bits, zero), call("sub", zero, magnitude), magnitude)
    return call("select", compare("isnan", value), most, signed)
