"""The gradient that a user's subclass gives to one of Theano's classes, as in `class GradClip(ViewOp)`."""

from __future__ import annotations

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from ..autodiff.placeholders import disconnected_type
from ..core import Apply, Variable
from ..core.control.inlining import Inlined
from ..core.ops.markers import Identity
from ..extending import Op


class WithOwnGradient(Inlined, Op):
    """Takes `count` operands, and then the results that were built from them, which it passes on.

    The gradient goes to the operands by the methods of `operation`, and none goes through those results.
    """

    def __init__(self, operation: Any, count: int) -> None:
        self.operation, self.count, self.name = operation, count, type(operation).__name__

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, inputs, [x.type() for x in inputs[self.count :]])

    def inlined(self, node: Apply) -> Sequence[Variable]:
        return [Identity()(x) for x in node.inputs[self.count :]]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        width = len(node.outputs)
        rows = [[True] * width] * self.count
        if hasattr(self.operation, "connection_pattern"):
            as_written = SimpleNamespace(
                op=self.operation, inputs=node.inputs[: self.count], outputs=node.outputs
            )
            rows = self.operation.connection_pattern(as_written)
        return [*rows, *[[False] * width] * width]

    def L_op(self, inputs: list[Variable], outputs: list[Variable], grads: list[Variable]) -> Sequence[Any]:
        operands, own = inputs[: self.count], self.operation
        terms = own.L_op(operands, outputs, grads) if hasattr(own, "L_op") else own.grad(operands, grads)
        if not isinstance(terms, list | tuple):
            return terms  # type: ignore[no-any-return]  # `Op` reports it.
        return [*terms, *(disconnected_type() for _ in outputs)]

    def R_op(self, inputs: list[Variable], eval_points: list[Variable | None]) -> Sequence[Any]:
        if not hasattr(self.operation, "R_op"):
            raise NotImplementedError
        return list(self.operation.R_op(inputs[: self.count], eval_points[: self.count]))
