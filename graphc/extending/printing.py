"""`Print`: the identity, which shows its operand whenever it is computed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core import Apply, Grads, TensorType, Variable, refuse
from ..core.ops.host import HostOp
from ..core.public import Public


class Print(HostOp, metaclass=Public):
    """Call an instance on a variable, and use the result in its place. The gradient passes through.

    Args:
        message: What each printed line starts with.
        attrs: The attributes of the NumPy array to print, one to a line. Methods are called.
        global_fn: If given, `global_fn(op, array)` is called instead, and must not change the array.

    Example:
        hidden = graphc.printing.Print("hidden", attrs=["shape", "max"])(hidden)
    """

    shapes_follow_data = False

    def __init__(
        self,
        message: str = "",
        attrs: Sequence[str] = ("__str__",),
        global_fn: Callable[[Print, np.ndarray], object] | None = None,
    ) -> None:
        self.message, self.attrs, self.global_fn = message, tuple(attrs), global_fn
        if global_fn is None and not all(hasattr(np.ndarray, str(name)) for name in self.attrs):
            refuse(f"Print: attrs is {attrs!r}", "list attributes of a NumPy array, as in ['shape', 'max']")

    def types(self, *inputs: Variable) -> list[TensorType]:
        if len(inputs) != 1:
            refuse(f"Print was given {len(inputs)} variables", "wrap one at a time")
        return [inputs[0].type]

    def call(self, node: Apply, *values: np.ndarray) -> Sequence[Any]:
        if self.global_fn is not None:
            self.global_fn(self, values[0])
            return values
        for name in self.attrs:
            found = getattr(values[0], name)
            print(self.message, name, "=", found() if callable(found) else found)
        return values

    def derivative(self, node: Apply, grads: Grads, wanted: Sequence[bool]) -> Grads:
        return grads
