"""What public classes are built with: a metaclass for pickles, and members that users may replace."""

from __future__ import annotations

from abc import ABCMeta
from collections.abc import Callable
from typing import Any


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
