"""What public classes are built with: a metaclass for pickles, and members that users may replace."""

from __future__ import annotations

from abc import ABCMeta
from collections.abc import Callable, Sequence
from typing import Any

from .sites import blame

# The methods of Theano's protocol that decide an operation's results or derivatives.
DERIVATIVE_METHODS = ("grad", "L_op", "R_op", "connection_pattern")
VALUE_METHODS = ("make_node", "perform", "c_code", "make_thunk")


class Public(ABCMeta):
    """Pickle consults `storage.names` only about a class whose metaclass is not `type`, hence this one.

    It derives from `ABCMeta` so that users' subclasses can be abstract, but keeps the quick `isinstance`.
    """

    __instancecheck__, __subclasscheck__ = type.__instancecheck__, type.__subclasscheck__


class overridable:
    """A property that gives way to a user's own attribute of the same name."""

    def __init__(self, get: Callable[[Any], Any]) -> None:
        self._get = get

    def __get__(self, instance: Any, owner: type) -> Any:
        return self if instance is None else self._get(instance)


def own_methods(op: object, names: Sequence[str] = (*VALUE_METHODS, *DERIVATIVE_METHODS)) -> list[str]:
    """List those of these methods that a user's subclass defines, or that are set on the instance."""
    classes = (kind for kind in type(op).__mro__ if kind.__module__.partition(".")[0] != "graphc")
    defined = {name for holder in (op, *classes) for name in vars(holder)}
    return [name for name in names if name in defined]


def refuse_own_methods(op: object, names: Sequence[str] = (*VALUE_METHODS, *DERIVATIVE_METHODS)) -> None:
    """Raise if a user has overridden a method that graphc would not call."""
    if own := own_methods(op, names):
        cause = f"{type(op).__name__} changes {own[0]} of a class that is only a function in graphc"
        raise NotImplementedError(blame(cause, "write it as an Op or an OpFromGraph"))
