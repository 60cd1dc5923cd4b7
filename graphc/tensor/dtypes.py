"""NumPy's questions about dtypes, asked of variables too."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core import Variable
from ..core.ops.elemwise import cast
from ..core.types import dtype_name, literal_dtype, upcast

__all__ = ["astype", "result_type", "can_cast", "isdtype", "finfo", "iinfo"]


def _dtype_of(value: Any) -> str:
    if isinstance(value, Variable | np.ndarray | np.generic):
        return dtype_name(value.dtype)
    if isinstance(value, int | float):
        return "bool" if isinstance(value, bool) else literal_dtype(value)
    return dtype_name(value)


def astype(x: Any, dtype: Any, *, copy: bool = True) -> Variable:
    """Convert to a dtype, as `cast` does. No tensor is ever changed, so `copy` makes no difference."""
    return cast(x, dtype)


def result_type(*arrays_and_dtypes: Any) -> str:
    """Return the dtype that arithmetic on these variables, arrays, numbers or dtypes has in a graph."""
    return upcast(*map(_dtype_of, arrays_and_dtypes))


def can_cast(from_: Any, to: Any, casting: Any = "safe") -> bool:
    """Say whether a variable or a dtype converts to another dtype with no loss."""
    return np.can_cast(_dtype_of(from_), dtype_name(to), casting)


def isdtype(dtype: Any, kind: Any) -> bool:
    """Say whether a dtype is of a kind, such as "real floating" or "integral", or of one in a tuple."""
    kinds = kind if isinstance(kind, tuple) else (kind,)
    known = (np.dtype(k) if isinstance(k, str) and k[-1:].isdigit() else k for k in kinds)
    return np.isdtype(np.dtype(_dtype_of(dtype)), tuple(known))


def finfo(dtype: Any) -> Any:
    """Give the limits of a floating-point dtype or variable, such as `.eps` and `.min`."""
    return np.finfo(_dtype_of(dtype))


def iinfo(dtype: Any) -> Any:
    """Give the limits of an integer dtype or variable: `.min`, `.max` and `.bits`."""
    return np.iinfo(_dtype_of(dtype))
