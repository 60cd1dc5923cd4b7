"""Where a program that imports `theano` gets Theano's behaviour in place of graphc's own."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from .. import tensor
from ..compile.devices import configured_gpu
from ..core import Constant, SharedVariable, Variable, as_variable, is_encoded
from ..core.configuration.store import device_checks
from ..runtime.launchers import launcher
from ..tensor import elementwise
from .classes import Recognises

_index_as_numpy, _apply_symbolically = Variable.__getitem__, Variable.__array_function__


class _LikeVariable(Recognises):
    """Keeps `type(x) == TensorVariable` true of a plain variable."""

    def __eq__(cls, other: object) -> bool:
        return other is cls or (other is Variable and "recognises" in vars(cls))

    __hash__ = type.__hash__


class TensorVariable(Variable, metaclass=_LikeVariable):
    """In Theano, constants, shared variables and sparse matrices are variables, but not of this class."""

    recognises = staticmethod(
        lambda x: (
            isinstance(x, Variable) and not isinstance(x, Constant | SharedVariable) and not is_encoded(x)
        )
    )


def _without_trailing_axes(x: Variable, key: Any) -> Variable:
    """Drop the axes that a key with None does not mention, if they all broadcast.

    Theano builds such a key from `dimshuffle`, so `column[:, None]` is still a matrix.
    """
    parts = key if isinstance(key, tuple) else (key,)
    kept = sum(part is not None for part in parts)
    if kept == len(parts) or kept >= x.ndim or not all(x.broadcastable[kept:]):
        return x
    is_basic = (
        part is None or isinstance(part, int | slice) or getattr(part, "ndim", 1) == 0 for part in parts
    )
    return x.dimshuffle(*range(kept)) if all(is_basic) else x


def _index(x: Variable, key: Any) -> Variable:
    caller = sys._getframe(1).f_globals.get("__name__", "")
    return _index_as_numpy(x if caller.startswith("graphc.") else _without_trailing_axes(x, key), key)


def _apply_numpy_function(x: Variable, function: Any, types: Any, arguments: Any, options: Any) -> Any:
    """Let NumPy join scalars into an array of variables, which programs use as a list."""
    if function in (np.hstack, np.append):
        parts = arguments[0] if function is np.hstack else arguments[:2]
        if not any(isinstance(part, Variable) and part.ndim for part in parts):
            lists: Any = [[part] if isinstance(part, Variable) else part for part in parts]
            return function(lists, **options) if function is np.hstack else function(*lists, **options)
    return _apply_symbolically(x, function, types, arguments, options)


def clip(x: Any, min: Any = None, max: Any = None, **bounds: Any) -> Variable:
    """Limit x to a range. If the bounds are crossed, what is below `min` becomes `min`, unlike in NumPy."""
    result = elementwise.clip(x, min, max, **bounds)
    if min is None or max is None:
        return result
    low, high = as_variable(min), as_variable(max)
    if isinstance(low, Constant) and isinstance(high, Constant) and not (low.data > high.data).any():
        return result
    return elementwise.switch(elementwise.lt(x, min), min, result)


def _open_gpu() -> None:
    """Fail at `config.device = ...`, where programs catch the error and go on with the CPU."""
    if not launcher():  # A rank's card is not known before it joins its job.
        configured_gpu()


def adopt() -> None:
    Variable.__getitem__ = _index  # type: ignore[method-assign]
    Variable.__array_function__ = _apply_numpy_function  # type: ignore[assignment, method-assign]
    vars(tensor).update(TensorVariable=TensorVariable, clip=clip)
    device_checks.append(_open_gpu)
