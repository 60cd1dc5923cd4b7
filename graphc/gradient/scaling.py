"""The identity whose gradient is multiplied on its way back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..autodiff.batching import repeated
from ..core import Apply, Grads, Variable, as_variable
from ..core.control.inlining import Inlined
from ..core.ops.elemwise import cast
from ..core.ops.reduction import restore_axes, sum_like


@dataclass(frozen=True)
class GradScale(Inlined):
    def connected(self, node: Apply, output: int) -> Sequence[int]:
        return [0]

    def inlined(self, node: Apply) -> Sequence[Variable]:
        return node.inputs[:1]

    def batched(self, node: Apply, inputs: Sequence[Variable], size: Variable) -> Sequence[Variable]:
        (x, factor), (one_x, one_factor) = inputs, node.inputs
        if factor.ndim > one_factor.ndim:
            factor = restore_axes(factor, range(1, 1 + one_x.ndim - one_factor.ndim))
        return [self(x if x.ndim > one_x.ndim else repeated(x, size), factor)]

    def derivative(self, node: Apply, grads: Grads, wanted: Sequence[bool]) -> Grads:
        g = as_variable(grads[0])
        return [sum_like(cast(g * node.inputs[1], g.dtype), node.inputs[0])]


def grad_scale(x: Any, multiplier: Any) -> Variable:
    """Return x itself, whose gradient is multiplied by a number or a variable."""
    return GradScale()(x, multiplier)
