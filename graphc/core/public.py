"""The metaclass of public classes, which lets a pickle name them by their public path."""

from __future__ import annotations

from abc import ABCMeta


class Public(ABCMeta):
    """Pickle consults `storage.names` only about a class whose metaclass is not `type`, hence this one.

    It derives from `ABCMeta` so that users' subclasses can be abstract, but keeps the quick `isinstance`.
    """

    __instancecheck__, __subclasscheck__ = type.__instancecheck__, type.__subclasscheck__
