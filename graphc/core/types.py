"""A tensor's type: a dtype, and for each axis whether it is declared to have length 1."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from .configuration.pinning import default_float
from .public import Public
from .sites import blame

if TYPE_CHECKING:
    from .variable import Constant, Variable

SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
INTEGERS = SIGNED + UNSIGNED
FLOATS = ("float16", "float32", "float64")
DTYPES = ("bool", *INTEGERS, *FLOATS)
MAX_RANK = 64


def dtype_name(dtype: Any) -> str:
    """Return the name of anything that NumPy takes as a dtype. None and "floatX" mean `config.floatX`."""
    if dtype is None or (isinstance(dtype, str) and dtype in ("floatX", *DTYPES)):
        return str(dtype if dtype in DTYPES else default_float())
    try:
        name = np.dtype(dtype).name
    except TypeError:
        name = repr(dtype)
    if name not in DTYPES:
        raise TypeError(blame(f"{name} is not a supported dtype", f"use {', '.join(DTYPES)}"))
    return str(name)


def upcast(*dtypes: str) -> str:
    """Return the narrowest dtype that holds all of these."""
    return dtypes[0] if len(set(dtypes)) == 1 else np.result_type(*dtypes).name


def float_for(*dtypes: str) -> str:
    """Return what a function such as `exp` computes in: integers and booleans count as float32 at least."""
    return upcast(*(dtype if dtype in FLOATS else upcast("float32", dtype) for dtype in dtypes))


def literal_dtype(number: int | float) -> str:
    """Return the narrowest dtype that holds a Python number, so that it rarely widens what it meets."""
    if isinstance(number, int):
        fitting = (name for name in (*SIGNED, "uint64") if np.iinfo(name).min <= number <= np.iinfo(name).max)
        return next(fitting, "float64")
    if default_float() == "float16":
        return "float16"
    with np.errstate(over="ignore"):
        exact = float(np.float32(number)) == number or number != number
    return "float32" if exact else dtype_name(None)


@dataclass(frozen=True, init=False)
class TensorType(metaclass=Public):
    """A dtype and a broadcast pattern. Calling a type makes a new input variable of it."""

    dtype: str
    broadcastable: tuple[bool, ...]
    name: str | None = field(compare=False)

    def __init__(self, dtype: Any, broadcastable: Iterable[Any], name: str | None = None) -> None:
        self.__dict__.update(
            dtype=dtype_name(dtype), broadcastable=tuple(map(bool, broadcastable)), name=name
        )
        if len(self.broadcastable) > MAX_RANK:
            cause = f"a tensor would have {self.ndim} axes, and NumPy allows {MAX_RANK}"
            raise ValueError(blame(cause, "merge some axes with reshape"))

    @property
    def ndim(self) -> int:
        return len(self.broadcastable)

    def __call__(self, name: str | None = None) -> Variable:
        from .variable import Variable

        return Variable(self, name=name)

    def __repr__(self) -> str:
        return f"TensorType({self.dtype}, {self.broadcastable})"

    # The rest is for programs that use a type as Theano documents it.

    numpy_dtype = property(lambda self: np.dtype(self.dtype))

    def make_variable(self, name: str | None = None) -> Variable:
        return self(name)

    def clone(self, dtype: Any = None, broadcastable: Any = None) -> TensorType:
        pattern = self.broadcastable if broadcastable is None else broadcastable
        return TensorType(self.dtype if dtype is None else dtype, pattern, self.name)

    def filter(self, data: Any, strict: bool = False, allow_downcast: bool | None = None) -> np.ndarray:
        from .values import convert

        return convert(data, self, "the value", strict, allow_downcast)

    def filter_variable(self, other: Any, allow_convert: bool = True) -> Variable:
        from .bindings import filter_variable

        return filter_variable(self, other, allow_convert)

    def make_constant(self, value: Any, name: str | None = None) -> Constant:
        from .variable import Constant

        return Constant(self.filter(value), name, self.broadcastable)

    def is_valid_value(self, a: Any) -> bool:
        try:
            self.filter(a, strict=True)
        except TypeError:
            return False
        return True

    def value_zeros(self, shape: Any) -> np.ndarray:
        return np.zeros(shape, self.dtype)

    @staticmethod
    def values_eq(a: Any, b: Any, force_same_dtype: bool = True) -> bool:
        return (a.dtype == b.dtype or not force_same_dtype) and np.array_equal(a, b, equal_nan=True)

    @staticmethod
    def values_eq_approx(a: Any, b: Any, *, rtol: float | None = None, atol: float | None = None) -> bool:
        if (a.shape, a.dtype) != (b.shape, b.dtype) or a.dtype.name not in FLOATS:
            return TensorType.values_eq(a, b)
        usual_atol = 1e-8 if a.dtype == "float64" else 1e-5
        return np.allclose(a, b, 1e-5 if rtol is None else rtol, usual_atol if atol is None else atol, True)
