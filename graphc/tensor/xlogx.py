"""The terms of entropies, which are 0 where the plain formula is 0 * -inf."""

from __future__ import annotations

from typing import Any

from ..core import Variable
from ..core.ops.scalar import EQ, LOG, SELECT
from .elementwise import as_float

__all__ = ["xlogx", "xlogy0"]


def xlogx(x: Any) -> Variable:
    """Return x * log(x). At 0 it is 0, and so is its gradient."""
    return xlogy0(x, x)


def xlogy0(x: Any, y: Any) -> Variable:
    """Return x * log(y), but 0 where x is 0 and the logarithm is not finite."""
    weight, value = as_float(x), as_float(y)
    return weight * LOG(SELECT(EQ(weight, 0) & ~((value > 0) & (value < float("inf"))), 1, value))
