"""The check that Theano keeps beside its optimiser."""

from __future__ import annotations

from typing import Any

from ..core import Variable, as_variable
from ..core.public import Public, refuse_own_methods
from .arguments import require

__all__ = ["Assert", "assert_op"]


class Assert(metaclass=Public):
    """`Assert(msg)(value, *conditions)` is `value`, but a call that needs it checks the conditions."""

    def __init__(self, msg: str = "an assertion failed") -> None:
        self.msg = msg

    def __call__(self, value: Any, *conditions: Any) -> Variable:
        refuse_own_methods(self)
        fix = "give values that meet the conditions on this line"
        return require(as_variable(value), conditions, str(self.msg).rstrip("."), fix, "assertion")


assert_op = Assert()
