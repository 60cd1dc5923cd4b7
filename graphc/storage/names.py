"""The table of public names, by which pickles refer to graphc's functions, classes and constant objects."""

from __future__ import annotations

import copyreg
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

from .records import record

_published: dict[int, tuple[str, str]] = {}  # By identity. Each object's module keeps it alive.


def public_modules(root: ModuleType) -> Iterator[ModuleType]:
    """Return `root` and the modules that `__all__` leads to, shortest path first."""
    modules = [root]
    for module in modules:
        yield module
        members = (getattr(module, name) for name in getattr(module, "__all__", ()))
        modules += [member for member in members if isinstance(member, ModuleType) and member not in modules]


def publish(root: ModuleType) -> None:
    """Enter each public object under the first module that exports it."""
    for module in public_modules(root):
        members = {name: getattr(module, name) for name in getattr(module, "__all__", ())}
        # Of two names for one thing, the one that it was defined with wins.
        for name in sorted(members, key=lambda name: getattr(members[name], "__name__", None) != name):
            publish_member(members[name], module.__name__, name)


def publish_member(member: Any, module: str, name: str) -> None:
    """Enter an object under this path, unless it has one, or is stored as a record as types are."""
    kind = type(member)
    if id(member) in _published or copyreg.dispatch_table.get(kind, _by_name) is not _by_name:
        return
    _published[id(member)] = module, name
    if kind is FunctionType:
        # `pickle.dumps` consults neither `copyreg` nor `__reduce__` for a function. It stores these names, so
        # without them a pickle would name a private file, and stop opening when that file moved.
        member.__module__, member.__name__, member.__qualname__ = module, name, name
    elif kind not in (type, ModuleType):
        copyreg.pickle(kind, _by_name)


def _by_name(member: Any) -> Any:
    if id(member) in _published:
        return record("name", *_published[id(member)])
    return member.__qualname__ if isinstance(member, type) else member.__reduce_ex__(2)
