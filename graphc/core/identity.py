"""The result of `==` and `!=` on a variable: a Python truth value that refuses to pass for a mask."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from .sites import blame


def _operator(operation: Callable[[Any, Any], Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Make a binary operator and its reflection, which take plain numbers and refuse tensors."""

    def plain(test: IdentityTest, other: Any) -> Any:
        if isinstance(other, IdentityTest):
            return other.value
        return other if isinstance(other, int | float | np.generic) else test.refuse()

    return (
        lambda self, other: IdentityTest(operation(self.value, plain(self, other))),
        lambda self, other: IdentityTest(operation(plain(self, other), self.value)),
    )


class IdentityTest:
    """Whether two objects are one, or a number that Python has computed from such tests.

    It serves `if rate == 0`, `x in variables` and `sum(n == -1 for n in shape) > 1` as a bool would.
    With a bool, though, `losses * (y != 0)` would multiply by 1 and mask nothing.
    """

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __bool__(self) -> bool:
        return bool(self.value)

    def __index__(self) -> int:
        return int(operator.index(self.value))

    def __repr__(self) -> str:
        return repr(self.value)

    def __hash__(self) -> int:
        return hash(self.value)

    def __eq__(self, other: object) -> Any:
        return IdentityTest(self.value == other)

    def __ne__(self, other: object) -> Any:
        return IdentityTest(self.value != other)

    __add__, __radd__ = _operator(operator.add)
    __sub__, __rsub__ = _operator(operator.sub)
    __mul__, __rmul__ = _operator(operator.mul)
    __and__, __rand__ = _operator(operator.and_)
    __or__, __ror__ = _operator(operator.or_)
    __xor__, __rxor__ = _operator(operator.xor)
    __lt__, __gt__ = _operator(operator.lt)
    __le__, __ge__ = _operator(operator.le)

    def refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        """Raise the error for using this as a tensor."""
        cause = "== and != on a variable test whether it is the same object, and do not compare its elements"
        fix = "write T.eq(x, y) or T.neq(x, y) for a mask, and `x is y` for a Python bool"
        raise TypeError(blame(cause, fix))

    __truediv__ = __rtruediv__ = __neg__ = __invert__ = __getitem__ = __float__ = refuse
    astype = sum = mean = any = all = nonzero = dimshuffle = reshape = flatten = eval = refuse

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> bool:
        """Allow `any` and `all`.

        Programs write `np.any(rate != 0)` for a rate that may be an array. `np.where` must not pass.
        """
        return bool(self) if function in (np.any, np.all) else self.refuse()
