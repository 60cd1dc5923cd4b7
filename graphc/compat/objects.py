"""Variables whose values are Python objects: a user's own `Type`, `generic`, and `shared` of anything.

Only operations that run in Python can read one. Compiled code carries its pickle, as an array of bytes.
"""

from __future__ import annotations

import numbers
import pickle
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from ..core import Apply, Constant, SharedVariable, TensorType, Variable, blame, refuse
from ..core.encoded import EncodedType, decoded
from ..core.shared import shared as shared_tensor
from ..core.values import is_on_gpu
from ..extending import Op
from ..runtime.device import Cell
from .complex_tensors import ComplexSharedVariable, is_complex
from .raw_random import random_state_type


class Type(EncodedType):
    """A subclass gives `filter`, which checks or converts each value. Values must be picklable."""

    dtype, broadcastable, name = "uint8", (False,), None
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self) -> None:
        pass

    @property
    def holds_pickles(self) -> bool:
        return True

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("dtype", "broadcastable", "ndim"):
            refuse(f"{type(self).__name__} sets `{name}`, which graphc uses on every type", "rename it")
        vars(self)[name] = value

    def __repr__(self) -> str:
        return type(self).__name__

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (type(self),), vars(self)

    def filter(self, data: Any, strict: bool = False, allow_downcast: bool | None = None) -> Any:
        raise NotImplementedError(blame(f"{self} has no filter method", "write one, which returns the value"))

    def encode(
        self, value: Any, what: str, strict: bool = False, allow_downcast: bool | None = None
    ) -> np.ndarray:
        accepted = self.filter(value, strict=strict, allow_downcast=allow_downcast)
        try:
            return np.frombuffer(pickle.dumps(accepted), "uint8").copy()
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            refuse(f"{what} cannot be pickled ({error})", "keep it in an attribute of the Op that uses it")

    def decode(self, array: np.ndarray) -> Any:
        return pickle.loads(array.tobytes())

    def values_eq(self, a: Any, b: Any) -> bool:  # type: ignore[override]
        return bool(a == b)

    def values_eq_approx(self, a: Any, b: Any) -> bool:  # type: ignore[override]
        return self.values_eq(a, b)

    def constant(self, value: Any, what: str) -> Variable:
        result = Constant(self.encode(value, what))
        result.type = self
        return result

    def make_constant(self, value: Any, name: str | None = None) -> Any:
        return self.constant(value, name or "a constant")

    def _no_tensor(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse(f"a value of {self} is not a tensor", "pass it only to an Op that takes this type")

    lengths = as_tensor = zeros = _no_tensor


class Generic(Type):
    """The type of any Python object."""

    def filter(self, data: Any, strict: bool = False, allow_downcast: bool | None = None) -> Any:
        return data

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self)

    def __hash__(self) -> int:
        return hash(type(self))


generic = Generic()


class SharedObject(SharedVariable):
    """`get_value` and `set_value` always copy."""

    def get_value(self, borrow: bool = False, return_internal_type: bool = False) -> Any:
        return decoded(self, super().get_value())


def _is_meant_as_tensor(value: Any) -> bool:
    protocols = ("__array__", "__dlpack__", "tocsr")
    is_numbers = isinstance(value, numbers.Number | list | tuple | range | Variable)
    return is_numbers or is_on_gpu(value) or any(hasattr(value, name) for name in protocols)


def shared(
    value: Any,
    name: str | None = None,
    strict: bool = False,
    allow_downcast: bool | None = None,
    borrow: bool = False,
    broadcastable: Sequence[bool] | None = None,
    target: str | None = None,
) -> Any:
    """Do what `graphc.shared` does, and also take complex numbers, a `RandomState` or any other object.

    `target` chose a device. Here a value moves to wherever a function needs it.
    """
    if is_complex(value):
        array = np.asarray(value)
        real, imag = (
            shared_tensor(
                getattr(array, key), name and f"{name}.{key}", strict, allow_downcast, False, broadcastable
            )
            for key in ("real", "imag")
        )
        return ComplexSharedVariable(real, imag, name)
    if _is_meant_as_tensor(value):
        return shared_tensor(value, name, strict, allow_downcast, borrow, broadcastable)
    type = random_state_type if isinstance(value, np.random.RandomState) else generic
    return SharedObject(type, Cell(type.encode(value, "the value of a shared variable")), name)


class LoadFromDisk(Op):
    """Reads a `.npy` file at each call. The result is a copy, whatever `mmap_mode` is."""

    __props__ = ("dtype", "broadcastable", "mmap_mode")

    def __init__(self, dtype: Any, broadcastable: Sequence[bool], mmap_mode: str | None = None) -> None:
        if mmap_mode not in (None, "c"):
            raise ValueError(blame(f"mmap_mode is {mmap_mode!r}", "use None or 'c'"))
        self.dtype, self.broadcastable, self.mmap_mode = dtype, tuple(broadcastable), mmap_mode

    def make_node(self, *inputs: Any) -> Apply:
        [path] = inputs
        operand = path if isinstance(path, Variable) else generic.constant(path, "the path")
        return Apply(self, [operand], [TensorType(self.dtype, self.broadcastable)()])

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        output_storage[0][0] = np.load(inputs[0])


def load_array(path: Any, dtype: Any, broadcastable: Sequence[bool], mmap_mode: str | None = None) -> Any:
    """Return the array in a `.npy` file, whose path is text or a `generic` variable."""
    return LoadFromDisk(dtype, broadcastable, mmap_mode)(path)
