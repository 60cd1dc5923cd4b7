"""Checking and converting the values that users give to inputs and shared variables."""

from __future__ import annotations

import reprlib
from typing import Any, NoReturn

import numpy as np

from . import dlpack
from .configuration import config
from .encoded import EncodedType
from .sites import blame
from .types import TensorType
from .variable import holds_variables


def is_on_gpu(value: Any) -> bool:
    """Say whether this is another library's array, or the storage of one of our shared variables."""
    return _is_our_storage(value) or hasattr(value, "__cuda_array_interface__")  # That would export ours.


def _is_our_storage(value: Any) -> bool:
    return hasattr(value, "to_host") and hasattr(value, "memory")


def refuse(cause: str, fix: str) -> NoReturn:
    raise TypeError(blame(cause, fix))


def as_numbers(value: Any, what: str) -> np.ndarray:
    """Return `value` as a plain array of whatever dtype NumPy gives it. `what` names it in errors."""
    if hasattr(value, "mask") and isinstance(value, np.ma.MaskedArray):
        refuse(f"{what} is a masked array, whose mask would be lost", "pass its .filled(value)")
    if is_on_gpu(value):
        fix = "copy it to a NumPy array, or set GRAPHC_FLAGS=device=cuda and use the default mode"
        refuse(f"{what} is in a GPU's memory, but is needed on the CPU", fix)
    if hasattr(value, "tocsr"):
        refuse(f"{what} is a sparse matrix", "pass its .toarray(), or use a variable of graphc.sparse")
    if holds_variables(value):
        refuse(f"{what} is symbolic: {reprlib.repr(value)}", "pass numbers, such as its .eval()")
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        value = dlpack.imported(value, what)
    try:
        array = np.asarray(value)
    except ValueError:
        refuse(f"{what} is not rectangular: {reprlib.repr(value)}", "give every row the same length")
    if array.dtype.kind == "V" and array.dtype.name == "bfloat16":  # From ml_dtypes, as JAX gives it.
        return array.astype("float32")
    if array.dtype.kind not in "biuf":
        refuse(f"{what} is {reprlib.repr(value)}, of dtype {array.dtype}", "pass real numbers")
    return array


def convert(
    value: Any, type: TensorType, what: str, strict: bool = False, allow_downcast: bool | None = None
) -> np.ndarray:
    """Return `value` as an array of `type`, copied only if its dtype changes.

    An array may widen. Numbers and lists may also narrow where no value changes, and a Python float may
    round to `floatX` unless `allow_downcast` is False. If it is True, anything may narrow.
    """
    if isinstance(type, EncodedType):
        return type.encode(value, what, strict, allow_downcast)
    array = value if value.__class__ is np.ndarray else as_numbers(value, what)
    check_shape(array.shape, type, what)
    is_array = isinstance(value, np.ndarray)
    if array.dtype == type.dtype and (not strict or is_array or hasattr(value, "__dlpack__")):
        return array
    if strict:
        given = f"{array.dtype} array" if is_array else value.__class__.__name__
        refuse(f"{what} is strict, and is given a {given}", f"pass np.asarray(value, '{type.dtype}')")
    with np.errstate(all="ignore"):
        result = as_numbers(array, what).astype(type.dtype)
        if allow_downcast or (is_array and np.can_cast(array.dtype, type.dtype)):
            return result
        if allow_downcast is None and value.__class__ is float and type.dtype == config.floatX:
            return result
        if not is_array and _same_numbers(array, result):
            return result
    given = f"an array of {array.dtype}" if is_array else reprlib.repr(value)
    refuse(
        f"{what} must be {type.dtype}, but is {given}, which could lose precision",
        f"pass np.asarray(value, '{type.dtype}'), or declare the variable as {array.dtype.name}",
    )


def _same_numbers(before: np.ndarray, after: np.ndarray) -> bool:
    # Comparing finds a change of sign, and the way back finds digits that comparing as floats hides.
    return all(np.array_equal(before, x, equal_nan=True) for x in (after, after.astype(before.dtype)))


def check_shape(shape: tuple[int, ...], type: TensorType, what: str) -> None:
    if len(shape) != type.ndim:
        cause = f"{what} must be {type.ndim}-d, but is {len(shape)}-d, of shape {shape}"
        refuse(cause, f"reshape it, or declare the variable as {len(shape)}-d")
    for axis, spreads in enumerate(type.broadcastable):
        if spreads and shape[axis] != 1:
            cause = f"{what} has shape {shape}, but its axis {axis} is declared broadcastable"
            refuse(cause, "give that axis length 1, or do not declare it so")


def gpu_layout(value: Any) -> tuple[np.dtype[Any], tuple[int, ...]]:
    if _is_our_storage(value):
        return value.dtype, value.shape
    interface = value.__cuda_array_interface__
    return np.dtype(interface["typestr"]), tuple(interface["shape"])


def check_gpu_array(value: Any, type: TensorType, what: str) -> None:
    """Check an array on a GPU. These are never converted, so they must have the very dtype."""
    if isinstance(type, EncodedType):
        refuse(f"{what} must be {type}, but is a GPU array", "pass a value in the host's memory")
    dtype, shape = gpu_layout(value)
    check_shape(shape, type, what)
    if dtype != type.dtype:
        cause = f"{what} must be {type.dtype}, but is a GPU array of {dtype}"
        refuse(cause, f"convert it to {type.dtype} with the library that made it")


def require_choice(name: str, value: Any, *choices: str) -> None:
    """Raise unless the argument of this name has one of these values."""
    if value not in choices:
        fix = f"use one of {', '.join(map(repr, choices))}"
        raise ValueError(blame(f"{name} cannot be {value!r}", fix))
