"""Theano's module paths, and what only Theano's programs need. The compiler knows nothing of this package.

Pickles find here whatever has a name under `theano` and none in docs/api.md, with or without the alias. So
the names in `__all__`, and those that `paths.py` takes from private modules, can never change or go.
"""

from importlib import import_module
from typing import Any

from ..compile import Function, SharedVariable
from ..core.variable import Apply
from .alias import install_as_theano as install_as_theano
from .alias import own_names

__all__ = ["Apply", "Function", "SharedVariable"]


def __getattr__(name: str) -> Any:
    if name.startswith("__") or name not in own_names():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(own_names()[name]), name)
