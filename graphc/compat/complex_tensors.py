"""Complex tensors, each as a pair of real ones. No graph holds a complex number, so they run on any device.

`complex_maths.py` gives `theano.tensor` its rules for them, and `complex_calls.py` takes them through calls.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from .. import tensor as T
from ..core import SharedVariable, TensorType, Variable, as_variable, blame, refuse
from ..core.identity import IdentityTest
from ..core.public import Public
from ..core.values import check_shape, convert

PART_DTYPES = {"complex64": "float32", "complex128": "float64"}


class ComplexError(TypeError, NotImplementedError, metaclass=Public):
    """An operation has no rule for complex numbers."""


def refuse_complex(what: str) -> NoReturn:
    raise ComplexError(blame(f"{what} takes no complex numbers", "apply it to T.real(z) and T.imag(z)"))


def complex_dtype(dtype: Any) -> str | None:
    """Return the name of a complex dtype, or None for anything else."""
    name = np.dtype(dtype).name if isinstance(dtype, type | np.dtype) else dtype
    return name if isinstance(name, str) and name in PART_DTYPES else None


def is_complex(x: Any) -> bool:
    if isinstance(x, np.ndarray | np.generic):
        return x.dtype.kind == "c"
    return isinstance(x, ComplexVariable | complex)


def joined(real: Any, imag: Any) -> np.ndarray:
    """Make a complex array. `real + 1j * imag` would lose infinities and the sign of zero."""
    result = np.array(real, np.result_type(real.dtype, "complex64"))
    result.imag = imag
    return result


@dataclass(frozen=True)
class ComplexType(metaclass=Public):
    """What `TensorType` gives for a complex dtype."""

    dtype: str
    broadcastable: tuple[bool, ...]

    ndim = property(lambda self: len(self.broadcastable))
    values_eq = staticmethod(TensorType.values_eq)

    @property
    def part(self) -> TensorType:
        return TensorType(PART_DTYPES[self.dtype], self.broadcastable)

    def __call__(self, name: str | None = None) -> ComplexVariable:
        real, imag = (self.part(name and f"{name}.{part}") for part in ("real", "imag"))
        return ComplexVariable(real, imag, name)

    def split(self, value: Any, what: str, allow_downcast: bool | None = None) -> list[np.ndarray]:
        """Check a value as that of a real variable is checked, and return its two parts."""
        array = np.asarray(value)
        check_shape(array.shape, self.part, what)
        parts = [np.asarray(array.real), np.asarray(array.imag)]
        given = parts if isinstance(value, np.ndarray) else [part.tolist() for part in parts]
        return [convert(part, self.part, what, False, allow_downcast) for part in given]

    @staticmethod
    def values_eq_approx(a: Any, b: Any, **tolerances: Any) -> bool:
        return all(TensorType.values_eq_approx(f(a), f(b), **tolerances) for f in (np.real, np.imag))


def _method(function: str, reflected: bool = False) -> Callable[..., Any]:
    return lambda *args, **named: getattr(T, function)(*(args[::-1] if reflected else args), **named)


def _on_each_part(method: str) -> Callable[..., Any]:
    return lambda self, *args, **named: pair(*(getattr(x, method)(*args, **named) for x in self.parts))


class ComplexVariable(metaclass=Public):
    """Two real tensors of one type and shape. It is no `Variable`, so what has no rule for it refuses it."""

    __array_ufunc__, __hash__ = None, object.__hash__

    def __init__(self, real: Variable, imag: Variable, name: str | None = None) -> None:
        self.real, self.imag, self.name, self.tag = real, imag, name, SimpleNamespace()
        self.type = ComplexType(np.result_type(real.dtype, "complex64").name, real.broadcastable)

    parts = property(lambda self: (self.real, self.imag))
    dtype, ndim = property(lambda self: self.type.dtype), property(lambda self: self.type.ndim)
    broadcastable = property(lambda self: self.type.broadcastable)
    shape, size = property(lambda self: self.real.shape), property(lambda self: self.real.size)
    T = property(lambda self: self.transpose())

    _OPERATORS = ("add", "sub", "mul", "true_div", "pow", "mod", "dot")
    __add__, __sub__, __mul__, __truediv__, __pow__, __mod__, dot = map(_method, _OPERATORS)
    __radd__, __rsub__, __rmul__, __rtruediv__, __rpow__ = (_method(name, True) for name in _OPERATORS[:5])
    __neg__, __abs__, conj, conjugate = map(_method, ["neg", "abs_", "conj", "conj"])
    __lt__, __le__, __gt__, __ge__ = map(_method, ["lt", "le", "gt", "ge"])
    astype, sum, mean, cumsum = map(_method, ["cast", "sum", "mean", "cumsum"])
    __getitem__, dimshuffle, transpose, reshape, flatten, ravel, copy = map(
        _on_each_part, ["__getitem__", "dimshuffle", "transpose", "reshape", "flatten", "ravel", "copy"]
    )

    def __eq__(self, other: object) -> Any:
        return IdentityTest(self is other)

    def __ne__(self, other: object) -> Any:
        return IdentityTest(self is not other)

    @property
    def owner(self) -> Any:
        """A computed variable reads as `T.complex` of its parts."""
        return self.real.owner and SimpleNamespace(op=pair, inputs=list(self.parts), outputs=[self])

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse_complex("this operation")

    __iter__ = __array__

    def __repr__(self) -> str:
        return self.name or f"<{self.ndim}-d {self.dtype}>"

    def eval(self, inputs_to_values: Any = None) -> np.ndarray:
        return joined(*(part.eval(inputs_to_values) for part in self.parts))


class ComplexSharedVariable(ComplexVariable):
    """Its parts are shared variables. `get_value` and `set_value` always copy."""

    real: SharedVariable
    imag: SharedVariable

    @property
    def default_update(self) -> ComplexVariable | None:
        real, imag = (getattr(part, "default_update", None) for part in self.parts)
        return None if real is None or imag is None else ComplexVariable(real, imag)

    @default_update.setter
    def default_update(self, value: Any) -> None:
        new = (None, None) if value is None else as_complex([value])[0].parts
        for part, update in zip(self.parts, new, strict=True):
            part.default_update = update

    def get_value(self, borrow: bool = False, return_internal_type: bool = False) -> np.ndarray:
        return joined(self.real.get_value(), self.imag.get_value())

    def set_value(self, new_value: Any, borrow: bool = False) -> None:
        values = self.type.split(new_value, f"the value of {self}", self.real.allow_downcast)
        for part, value in zip(self.parts, values, strict=True):
            part.set_value(value)


def pair(real: Any, imag: Any) -> ComplexVariable:
    """Return `real + 1j * imag`. This is `T.complex`."""
    a, b = as_variable(real), as_variable(imag)
    dtype = PART_DTYPES[np.result_type(a.dtype, b.dtype, "complex64").name]
    # Copies, so that `givens` can replace the parts and nothing else.
    return ComplexVariable(T.fill(b, T.cast(a, dtype)).copy(), T.fill(a, T.cast(b, dtype)).copy())


def parts_of(x: Any) -> tuple[Variable, ...]:
    """Return the real and the imaginary part of what is complex, and anything else as the only part."""
    if isinstance(x, ComplexVariable):
        return x.real, x.imag
    if is_complex(x):
        return as_variable(np.asarray(x).real), as_variable(np.asarray(x).imag)
    return (as_variable(x),)


def as_complex(operands: Iterable[Any], dtype: str | None = None) -> list[ComplexVariable]:
    """Convert operands to one complex dtype: by default the narrowest that holds them all."""
    rows = list(map(parts_of, operands))
    if dtype is not None and dtype not in PART_DTYPES:
        refuse(f"a complex tensor cannot become {dtype}", "take T.real, T.imag, T.angle or abs of it")
    part = PART_DTYPES[dtype or np.result_type("complex64", *(row[0].dtype for row in rows)).name]
    whole = [row if len(row) == 2 else (row[0], T.zeros_like(row[0])) for row in rows]
    return [pair(T.cast(real, part), T.cast(imag, part)) for real, imag in whole]


_RANKS = ["scalar", "vector", "row", "col", "matrix", *(f"tensor{ndim}" for ndim in range(3, 8))]
TYPES = {
    prefix + rank: ComplexType(dtype, getattr(T, rank).broadcastable)
    for prefix, dtype in zip("cz", PART_DTYPES, strict=True)
    for rank in _RANKS
}
globals().update(TYPES)
__all__ = list(TYPES)
