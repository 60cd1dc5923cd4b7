"""Types whose values are not arrays, such as sparse matrices.

Compiled code holds such a value as an ordinary array of the type's dtype and rank, which it only ever copies.
The value is encoded on its way into a function, and decoded for a host callback and on its way out.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .types import TensorType

if TYPE_CHECKING:
    from .variable import Variable


class EncodedType(TensorType):
    @property
    def holds_pickles(self) -> bool:
        """Whether `decode` can run code, so that its array must never come from a checkpoint."""
        return False

    def encode(
        self, value: Any, what: str, strict: bool = False, allow_downcast: bool | None = None
    ) -> np.ndarray:
        """Encode a value as a new array. The arguments are those of `values.convert`."""
        raise NotImplementedError

    def decode(self, array: np.ndarray) -> Any:
        """Return the value, which may be a view of the array."""
        raise NotImplementedError

    def constant(self, value: Any, what: str) -> Variable:
        raise NotImplementedError

    def lengths(self, variable: Variable) -> list[Variable]:
        """Return the shape of the value, and not of its encoding."""
        raise NotImplementedError

    def as_tensor(self, variable: Variable) -> Variable:
        """Return the same numbers, as an ordinary tensor."""
        raise NotImplementedError

    def zeros(self, lengths: list[Variable]) -> Variable:
        raise NotImplementedError

    def parts(self, variable: Variable) -> list[Variable]:
        """Return ordinary tensors from which `assembled` makes the very same value."""
        raise NotImplementedError

    def assembled(self, parts: list[Variable]) -> Variable:
        raise NotImplementedError


def is_encoded(variable: Variable) -> bool:
    return isinstance(variable.type, EncodedType)


def as_tensor(variable: Variable) -> Variable:
    return variable.type.as_tensor(variable) if isinstance(variable.type, EncodedType) else variable


def decoded(variable: Variable, array: np.ndarray) -> Any:
    """Return a variable's value as users see it."""
    return variable.type.decode(array) if isinstance(variable.type, EncodedType) else array
