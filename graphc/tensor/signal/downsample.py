"""`pool_2d` under the name that it had before Theano 0.8."""

from __future__ import annotations

from typing import Any

from ...core import Variable
from .pool import pool_2d

__all__ = ["max_pool_2d"]


def max_pool_2d(
    input: Any,
    ds: Any,
    ignore_border: bool | None = None,
    st: Any = None,
    padding: Any = (0, 0),
    mode: str = "max",
) -> Variable:
    """Pool as `pool_2d` does."""
    return pool_2d(input, ds, ignore_border, st, padding, mode)
