"""Where a program that imports `theano` gets Theano's behaviour in place of graphc's own.

Both share one `tensor` module, so each such place asks who is calling. A file that imports only `graphc`
keeps graphc's results, whatever else the process has imported.
"""

from __future__ import annotations

import functools
import linecache
import re
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import tensor
from ..compile.devices import configured_gpu
from ..core import Constant, SharedVariable, Variable, as_variable, is_encoded
from ..core.configuration.store import device_checks
from ..core.ops.views import dims
from ..runtime.launchers import launcher
from ..tensor import creation, elementwise, slinalg, writing
from ..tensor.arguments import as_sizes
from . import complex_calls
from .classes import Recognises
from .complex_maths import extend_to_complex
from .complex_tensors import is_complex, refuse_complex

_index_as_numpy, _apply_symbolically = Variable.__getitem__, Variable.__array_function__
_kron_as_numpy = slinalg.kron


@functools.cache
def _imports_only_graphc(file: str) -> bool:
    text = "".join(linecache.getlines(file))
    imported = set(re.findall(r"(?m)^\s*(?:from|import)\s+(?:[\w. ]+,\s*)*?(graphc|theano)\b", text))
    return imported == {"graphc"} and not re.search(r"install_as_theano\(|\bimport\b.*\btheano\b", text)


def caller_wants_theano() -> bool:
    """Judge by the file of the nearest caller outside graphc and NumPy."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("graphc.", "numpy.")):
        frame = frame.f_back
    return not _imports_only_graphc(frame.f_code.co_filename)


class _LikeVariable(Recognises):
    """Keeps `type(x) == TensorVariable` true of a plain variable."""

    def __eq__(cls, other: object) -> bool:
        return other is cls or (other is Variable and "recognises" in vars(cls))

    __hash__ = type.__hash__


class TensorVariable(Variable, metaclass=_LikeVariable):
    """In Theano, constants, shared variables and sparse matrices are variables, but not of this class."""

    recognises = staticmethod(
        lambda x: (
            isinstance(x, Variable)
            and not ((isinstance(x, Constant | SharedVariable) or is_encoded(x)) and caller_wants_theano())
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
    return x.dimshuffle(*range(kept)) if all(is_basic) and caller_wants_theano() else x


def _index(x: Variable, key: Any) -> Variable:
    caller = sys._getframe(1).f_globals.get("__name__", "")
    return _index_as_numpy(x if caller.startswith("graphc.") else _without_trailing_axes(x, key), key)


def _apply_numpy_function(x: Variable, function: Any, types: Any, arguments: Any, options: Any) -> Any:
    """Let NumPy join scalars into an array of variables, which programs use as a list."""
    if function in (np.hstack, np.append) and caller_wants_theano():
        parts = arguments[0] if function is np.hstack else arguments[:2]
        if not any(isinstance(part, Variable) and part.ndim for part in parts):
            lists: Any = [[part] if isinstance(part, Variable) else part for part in parts]
            return function(lists, **options) if function is np.hstack else function(*lists, **options)
    return _apply_symbolically(x, function, types, arguments, options)


def clip(x: Any, min: Any = None, max: Any = None, **bounds: Any) -> Variable:
    """Limit x to a range. If the bounds are crossed, what is below `min` becomes `min`, unlike in NumPy."""
    if any(map(is_complex, (x, min, max, *bounds.values()))):
        refuse_complex("clip")
    result = elementwise.clip(x, min, max, **bounds)
    if min is None or max is None or not caller_wants_theano():
        return result
    low, high = as_variable(min), as_variable(max)
    if isinstance(low, Constant) and isinstance(high, Constant) and not (low.data > high.data).any():
        return result
    return elementwise.switch(elementwise.lt(x, min), min, result)


def kron(a: Any, b: Any) -> Variable:
    """Return the Kronecker product. Unless both are matrices, its axes are SciPy's and not NumPy's."""
    a, b = as_variable(a), as_variable(b)
    if a.ndim + b.ndim < 3 or not caller_wants_theano():
        return _kron_as_numpy(a, b)
    products = tensor.tensordot(a, b, 0)
    if products.ndim == 3:
        return products.dimshuffle(1, 0, 2).flatten()
    first, second, third, fourth, *others = products.shape
    return products.swapaxes(1, 2).reshape([first * third, second * fourth, *others])


def _stretched(value: Any, lengths: Sequence[Variable]) -> Any:
    """Repeat each axis whose length turns out to be 1, though it is not declared broadcastable."""
    if not isinstance(value, Variable) or isinstance(value, Constant) or is_encoded(value):
        return value
    if all(value.broadcastable) or value.ndim > len(lengths) or not caller_wants_theano():
        return value
    axes = zip(value.broadcastable, lengths[-value.ndim :], strict=True)
    return tensor.broadcast_to(value, [1 if is_declared else length for is_declared, length in axes])


def alloc(value: Any, *shape: Any) -> Variable:
    """Return `value`, repeated to fill a shape. Any axis of length 1 repeats."""
    return creation.alloc(_stretched(value, as_sizes(shape)), *shape)


def inc_subtensor(
    x: Variable,
    y: Any,
    inplace: bool = False,
    set_instead_of_inc: bool = False,
    tolerate_inplace_aliasing: bool = False,
) -> Variable:
    """`inc_subtensor(a[key], y)` is a copy of `a` after `a[key] += y`. Any axis of length 1 repeats."""
    value = _stretched(y, dims(as_variable(x)))
    return writing.inc_subtensor(x, value, inplace, set_instead_of_inc, tolerate_inplace_aliasing)


def set_subtensor(
    x: Variable, y: Any, inplace: bool = False, tolerate_inplace_aliasing: bool = False
) -> Variable:
    """`set_subtensor(a[key], y)` is a copy of `a` after `a[key] = y`. Any axis of length 1 repeats."""
    return inc_subtensor(x, y, inplace, True, tolerate_inplace_aliasing)


def _open_gpu() -> None:
    """Fail at `config.device = ...`, where programs catch the error and go on with the CPU."""
    if not launcher():  # A rank's card is not known before it joins its job.
        configured_gpu()


def adopt() -> None:
    Variable.__getitem__ = _index  # type: ignore[method-assign]
    Variable.__array_function__ = _apply_numpy_function  # type: ignore[assignment, method-assign]
    vars(tensor).update(TensorVariable=TensorVariable, clip=clip, alloc=alloc)
    vars(tensor).update(inc_subtensor=inc_subtensor, set_subtensor=set_subtensor)
    vars(slinalg).update(kron=kron)
    _kron_as_numpy.__module__ = "graphc.tensor"  # Where a pickle still finds it.
    device_checks.append(_open_gpu)
    Variable.eval = complex_calls.evaluate  # type: ignore[assignment, method-assign]
    extend_to_complex()
