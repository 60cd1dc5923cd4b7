"""The identity whose gradient is multiplied on its way back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..core import Apply, Grads, Variable, as_variable
from ..core.control.inlining import Inlined
from ..core.ops.elemwise import cast
from ..core.ops.reduction import sum_like


@dataclass(frozen=True)
class GradScale(Inlined):
    def connected(self, node: Apply, output: int) -> Sequence[int]:
        return [0]

    def inlined(self, node: Apply) -> Sequence[Variable]:
        return node.inputs[:1]

    def derivative(self, node: Apply, grads: Grads, wanted: Sequence[bool]) -> Grads:
        g = as_variable(grads[0])
        return [sum_like(cast(g * node.inputs[1], g.dtype), node.inputs[0])]


def grad_scale(x: Any, multiplier: Any) -> Variable:
    """Return x itself, whose gradient is multiplied by a number or a variable."""
    return GradScale()(x, multiplier)
