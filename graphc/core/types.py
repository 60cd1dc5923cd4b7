"""A tensor's type: a dtype, and for each axis whether it is declared to have length 1."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import report
from .configuration.pinning import default_float
from .sites import user_site

if TYPE_CHECKING:
    from .variable import Variable

SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
INTEGERS = SIGNED + UNSIGNED
FLOATS = ("float16", "float32", "float64")
DTYPES = ("bool", *INTEGERS, *FLOATS)
MAX_RANK = 64


def dtype_name(dtype: Any) -> str:
    """The name of anything that NumPy takes as a dtype. None and "floatX" mean `config.floatX`."""
    if dtype is None or (isinstance(dtype, str) and dtype in ("floatX", *DTYPES)):
        return str(dtype if dtype in DTYPES else default_float())
    try:
        name = np.dtype(dtype).name
    except TypeError:
        name = repr(dtype)
    if name not in DTYPES:
        raise TypeError(report(user_site(), f"{name} is not a supported dtype", f"use {', '.join(DTYPES)}"))
    return str(name)


def upcast(*dtypes: str) -> str:
    """The narrowest dtype that holds all of these."""
    return dtypes[0] if len(set(dtypes)) == 1 else np.result_type(*dtypes).name


def float_for(*dtypes: str) -> str:
    """What a function such as `exp` computes in: integers and booleans count as float32 at least."""
    return upcast(*(dtype if dtype in FLOATS else upcast("float32", dtype) for dtype in dtypes))


def literal_dtype(number: int | float) -> str:
    """A Python number gets the narrowest dtype that holds it, so that it rarely widens what it meets."""
    if isinstance(number, int):
        fitting = (name for name in (*SIGNED, "uint64") if np.iinfo(name).min <= number <= np.iinfo(name).max)
        return next(fitting, "float64")
    if default_float() == "float16":
        return "float16"
    with np.errstate(over="ignore"):
        exact = float(np.float32(number)) == number or number != number
    return "float32" if exact else dtype_name(None)


@dataclass(frozen=True, init=False)
class TensorType:
    """Calling a type makes a new input variable of it."""

    dtype: str
    broadcastable: tuple[bool, ...]
    name: str | None = field(compare=False)

    def __init__(self, dtype: Any, broadcastable: Iterable[Any], name: str | None = None) -> None:
        self.__dict__.update(
            dtype=dtype_name(dtype), broadcastable=tuple(map(bool, broadcastable)), name=name
        )
        if len(self.broadcastable) > MAX_RANK:
            cause = f"a tensor would have {self.ndim} axes, and NumPy allows {MAX_RANK}"
            raise ValueError(report(user_site(), cause, "merge some axes with reshape"))

    @property
    def ndim(self) -> int:
        return len(self.broadcastable)

    def __call__(self, name: str | None = None) -> Variable:
        from .variable import Variable

        return Variable(self, name=name)

    def __repr__(self) -> str:
        return f"TensorType({self.dtype}, {self.broadcastable})"
