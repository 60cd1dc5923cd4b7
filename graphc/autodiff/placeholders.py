"""What an operation's `grad` gives, or is given, where there is no gradient."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, cast

from ..core import Apply, TensorType, Variable, blame
from ..core.public import Public
from ..errors import NullTypeGradError, report


@dataclass(frozen=True)
class _Placeholder(metaclass=Public):
    def __call__(self, name: str | None = None) -> Variable:
        return Variable(cast(TensorType, self), name=name)

    def __repr__(self) -> str:
        return type(self).__name__

    def __getattr__(self, name: str) -> Any:
        if name not in ("dtype", "ndim", "broadcastable"):
            raise AttributeError(name)
        cause = f"a gradient of {self} has no value to compute with"
        raise TypeError(blame(cause, f"test for it with isinstance(gradient.type, {self})"))


class DisconnectedType(_Placeholder):
    """`DisconnectedType()()` is the gradient of a value that the cost does not depend on."""


@dataclass(frozen=True, repr=False)
class NullType(_Placeholder):
    """`NullType(why)()` is a gradient that does not exist. `grad` raises if a result needs it."""

    why_null: str = field(default="the gradient through this line is undefined", compare=False)

    def error(self, node: Apply) -> NullTypeGradError:
        fix = "give the operation a gradient, or wrap this value in zero_grad"
        return NullTypeGradError(report(node.site, self.why_null, fix))


def disconnected_type(name: str | None = None) -> Variable:
    """Make a variable of `DisconnectedType`."""
    return DisconnectedType()(name)


def grad_undefined(op: Any, x_pos: int, x: Any, comment: str = "") -> Variable:
    """Make the gradient for an input that an operation has no derivative for."""
    return NullType(f"the gradient of {op} for input {x_pos} ({x}) is undefined. {comment}".rstrip(". "))()


def grad_not_implemented(op: Any, x_pos: int, x: Any, comment: str = "") -> Variable:
    """Make the gradient for an input whose derivative exists, but has not been written."""
    cause = f"the gradient of {op} for input {x_pos} ({x}) is not implemented. {comment}"
    return NullType(cause.rstrip(". "))()
