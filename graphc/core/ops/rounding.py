"""Scalar operations on float32 for reduced precision. Only compilation adds them, so none is ever stored."""

from __future__ import annotations

import numpy as np

from ...codegen.maths.narrow import FRACTION_BITS
from .elemwise import Elemwise
from .scalar import common


def _rounding(precision: str) -> Elemwise:
    """Make the operation that rounds to the nearest number of the format, and at a tie to the even one."""
    single = np.finfo("float32")

    def reference(x: np.ndarray) -> np.ndarray:
        exponent = np.maximum(np.frexp(x)[1] - 1, single.minexp)
        step = np.ldexp(1.0, exponent - FRACTION_BITS[precision])
        return np.asarray(np.rint(x.astype("float64") / step) * step)

    return Elemwise(f"round_{precision}", 1, common, reference)


def _binade(x: np.ndarray) -> np.ndarray:
    is_normal = np.isfinite(x) & (abs(x) >= np.finfo(x.dtype).smallest_normal)
    return np.where(is_normal, np.ldexp(0.5, np.frexp(x)[1]), 0)


ROUNDINGS = {precision: _rounding(precision) for precision in FRACTION_BITS}
# The greatest power of two that is at most |x|. It is 0 unless x is a normal number.
BINADE = Elemwise("binade", 1, common, _binade)
