"""Theano's functions that graphc has in another form."""

from __future__ import annotations

import hashlib
import warnings
from typing import Any

import numpy as np

from .. import sparse, tensor
from ..core import Variable, types
from ..core.configuration import config
from ..printing import debugprint


def upcast(dtype: Any, *dtypes: Any) -> str:
    """Return the name of the narrowest dtype that holds all of these."""
    return types.upcast(*map(types.dtype_name, (dtype, *dtypes)))


def asarray(a: Any, dtype: Any, order: Any = None) -> np.ndarray:
    return np.asarray(a, config.floatX if isinstance(dtype, str) and dtype == "floatX" else dtype, order)


def dot(l: Any, r: Any) -> Variable:  # noqa: E741
    """Return `T.dot`, or `structured_dot` if an operand is a sparse variable."""
    if any(isinstance(operand, sparse.SparseVariable) for operand in (l, r)):
        return sparse.structured_dot(l, r)
    return tensor.dot(l, r)


def change_flags(args: Any = (), **values: Any) -> Any:
    """Do what `config.change_flags` does, and also take a dict, for keys with dots."""
    return config.change_flags(**dict(args), **values)


def debug_error_message(msg: str) -> None:
    """Reports a fault that test values have shown, as `config.compute_test_value` says."""
    if config.compute_test_value == "warn":
        warnings.warn(msg, stacklevel=2)
    else:
        raise ValueError(msg)


def debug_assert(condition: Any, msg: str | None = None) -> None:
    if not condition and config.compute_test_value == "warn":
        warnings.warn(msg or "debug_assert failed", stacklevel=2)
    elif not condition:
        raise AssertionError(msg or "debug_assert failed")


def min_informative_str(obj: Any) -> str:
    """Return the graph of a variable, down to those that have names."""
    return str(debugprint(obj, file="str", stop_on_name=True)) if isinstance(obj, Variable) else str(obj)


def hex_digest(x: np.ndarray) -> str:
    return hashlib.sha256(f"{x.dtype}{x.shape}".encode() + x.tobytes()).hexdigest()


def var_descriptor(obj: Any) -> str:
    """Return text that is the same in every run for the same graph or array."""
    if isinstance(obj, np.ndarray):
        return f"<ndarray:{hex_digest(obj)}>"
    return str(debugprint(obj, file="str")) if isinstance(obj, Variable) else str(obj)


def exc_message(e: BaseException) -> Any:
    message = e.args[0]
    return exc_message(message) if isinstance(message, Exception) else message
