"""`as_op`, which makes an operation of a Python function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..core import Apply, refuse
from .ops import Op


class FromFunctionOp(Op):
    """What `as_op` makes."""

    __props__ = ("function", "itypes", "otypes")

    def __init__(self, fn: Callable[..., Any], itypes: Any, otypes: Any, infer_shape: Any = None) -> None:
        self.function, self.name = fn, getattr(fn, "__name__", repr(fn))
        self.itypes, self.otypes = (
            tuple(t) if isinstance(t, list | tuple) else (t,) for t in (itypes, otypes)
        )
        if not self.otypes or not all(map(callable, self.itypes + self.otypes)):
            refuse(f"as_op is given {itypes!r} and {otypes!r}", "give lists of types, as in [T.dmatrix]")
        self.__module__, self.__doc__ = getattr(fn, "__module__", __name__), fn.__doc__

    def __str__(self) -> str:
        return self.name

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        results = self.function(*inputs)
        output_storage[:] = [[x] for x in results] if isinstance(results, list | tuple) else [[results]]


def as_op(
    itypes: Any, otypes: Any, infer_shape: Any = None
) -> Callable[[Callable[..., Any]], FromFunctionOp]:
    """Return a decorator that makes an operation, without a gradient, of a function of NumPy arrays.

    Example:
        @as_op([T.dvector], [T.dvector])
        def distinct(x):
            return np.unique(x)
    """
    return lambda fn: FromFunctionOp(fn, itypes, otypes, infer_shape)
