"""The tools with which programs extend Theano's optimiser, and write its kernels in C and CUDA.

A module that uses them imports, since programs often need only the rest of it. Its rewrites are never run,
which changes no result. An operation that has only such a kernel is refused, by name, when it is called.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..core import blame
from ..core.public import Public


class Rewrite(metaclass=Public):
    """The base of a rewrite, or of something that watches rewrites."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass


class _Rewrites(dict[str, set[Any]]):
    """By name, tag and class. Any name that a program looks for is there, so that it can be removed."""

    def __init__(self, names: set[str]) -> None:
        self.names = names

    def __missing__(self, name: str) -> set[Any]:
        self.names.add(name)
        self.setdefault(Rewrite.__name__, set()).add(rewrite := Rewrite())
        return self.setdefault(name, {rewrite})


class RewriteDatabase(metaclass=Public):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._names: set[str] = set()
        self.__db__ = _Rewrites(self._names)

    def register(self, *args: Any, **kwargs: Any) -> None:
        """Accept a rewrite, which will not run."""

    add_tags = remove_tags = register

    def __getitem__(self, name: str) -> RewriteDatabase:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return RewriteDatabase, ()


optdb, gpu_optimizer, gpu_optimizer2 = RewriteDatabase(), RewriteDatabase(), RewriteDatabase()


def register_rewrite(*args: Any, **kwargs: Any) -> Any:
    """Return a rewrite as it is. With only tags, return a decorator that does so."""
    return args[0] if args and not isinstance(args[0], str) else lambda rewrite: rewrite


def rewrite_decorator(*args: Any, **kwargs: Any) -> Callable[[Any], Any]:
    return lambda rewrite: rewrite


class KernelMixin(metaclass=Public):
    """A base class beside `Op`, for one that has kernels of its own."""


class HideC(metaclass=Public):
    """A base class that hid the C code of another."""


class KernelPart(metaclass=Public):
    """Describes a kernel or its parameters, which graphc does not read."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass


gpu_context_type = KernelPart()


def default_context(*args: Any) -> None:
    """Return None, which names the only context."""


def work_dtype(dtype: str) -> str:
    return "float32" if dtype == "float16" else dtype


def kernel_text(*args: Any, **kwargs: Any) -> Any:
    cause = "this builds the text of a kernel for Theano, and graphc writes all of its kernels itself"
    raise NotImplementedError(blame(cause, "write the operation with T's functions, or as an OpFromGraph"))


class MethodNotDefined(Exception, metaclass=Public):
    """An operation raises this from a method that it does not have, such as `c_code` for some dtype."""
