"""How PyTensor's values travel through a graphc function.

Tensors and scalars are tensors. Any other object, such as a random generator or a sparse or complex array,
waits in a list while the call lasts, and the graph carries its place there. So a loop can pass it on.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from pytensor.scalar.basic import ScalarType
from pytensor.tensor.type import DenseTensorType

from ..core import TensorType, Variable
from ..core.types import DTYPES

HANDLE = TensorType("uint64", ())  # No size can be of this dtype, so no plan depends on its value.
_held: ContextVar[list[Any]] = ContextVar("held")


def is_plain(x: Any) -> bool:
    """Say whether a PyTensor variable's value is an array that graphc takes and returns as it is."""
    return isinstance(x.type, DenseTensorType) and x.type.dtype in DTYPES


def is_object(x: Any) -> bool:
    return not (isinstance(x.type, DenseTensorType | ScalarType) and x.type.dtype in DTYPES)


def type_of(x: Any) -> TensorType:
    if is_object(x):
        return HANDLE
    return TensorType(x.type.dtype, x.type.broadcastable if is_plain(x) else ())


def stand_in(x: Any) -> Variable:
    """Make a new input, for a PyTensor variable."""
    return type_of(x)(x.name)


@contextmanager
def holding(constants: Sequence[Any]) -> Iterator[None]:
    """Surround one call, whose list of objects starts with the graph's constant ones."""
    token = _held.set(list(constants))
    try:
        yield
    finally:
        _held.reset(token)


def encoded(x: Any, value: Any) -> np.ndarray:
    """Give the array that stands for the value of a PyTensor variable."""
    if not is_object(x):
        return np.asarray(value, x.type.dtype)
    _held.get().append(value)
    return np.array(len(_held.get()) - 1, HANDLE.dtype)


def decoded(x: Any, array: np.ndarray) -> Any:
    if is_object(x):
        return _held.get()[int(array)]
    return array if is_plain(x) else array[()]
