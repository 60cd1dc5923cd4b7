"""The dtypes of buffers: NumPy's, and bfloat16, which NumPy lacks.

A bfloat16 is the upper half of a float32. Kernels only move it or cast it, so it is held as a uint16.
"""

from __future__ import annotations

import numpy as np

NARROW_FLOATS = ("bfloat16", "float16")


def held_as(dtype: str) -> str:
    """Give the NumPy dtype that holds the same bits."""
    return "uint16" if dtype == "bfloat16" else dtype


def itemsize(dtype: str) -> int:
    return np.dtype(held_as(dtype)).itemsize


def as_numbers(held: np.ndarray, dtype: str) -> np.ndarray:
    """Give the values of an array that is `held_as` its dtype."""
    return (held.astype("uint32") << 16).view("float32") if dtype == "bfloat16" else held


def as_held(values: np.ndarray, dtype: str) -> np.ndarray:
    """Round numbers to a dtype, and give them as it is held."""
    if dtype != "bfloat16":
        return values.astype(dtype)
    bits = np.where(np.isnan(values), np.nan, values).astype("float32").view("uint32")
    return np.asarray((bits + 0x7FFF + (bits >> 16 & 1)) >> 16, "uint16")
