"""Operations that stand for a graph, and the pass that puts that graph in their place."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...errors import report
from ..encoded import EncodedType, is_encoded
from ..interpreter import Interpreter
from ..op import Op, label
from ..ops.host import HostOp
from ..ops.markers import Identity
from ..ops.views import Dim
from ..variable import Apply, Variable
from ..walk import rebuild, with_inputs
from .branches import IfElse
from .loops import Scan


class Inlined(Op):
    """Stands for a graph, which takes its place before anything is compiled. It exists for its derivative."""

    checks_own_shapes = True

    @property
    def is_transparent(self) -> bool:
        """Whether its derivative is just that of its graph, so that `grad` may look inside."""
        return False

    def inlined(self, node: Apply) -> Sequence[Variable]:
        """Return the node's outputs, with their types, computed from its inputs."""
        raise NotImplementedError

    def batched(self, node: Apply, inputs: Sequence[Variable], size: Variable) -> Sequence[Variable] | None:
        """Return the outputs for `size` examples, where some inputs have a first axis for them.

        By default there is no such rule, and `vmap` loops over the examples to keep the derivative.
        """
        return None

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        inputs = [x.type() for x in node.inputs]
        return Interpreter(inputs, inline(with_inputs(node, inputs).outputs))(values)


def _require_arrays(node: Apply) -> None:
    """Raise if a dense operation is given a sparse matrix.

    To a kernel, the encoding of a sparse matrix would pass for its elements.
    """
    if isinstance(node.op, HostOp | Identity | IfElse):
        return
    operands = node.inputs
    if isinstance(node.op, Scan):
        operands = [*node.op.stacked, *node.inputs[len(node.op.carry) :][: len(node.op.sequences)]]
    for x in operands:
        if is_encoded(x):
            cause = f"{label(x, 'an operand')} is {x.type}, and this line needs a dense tensor"
            fix = "use the functions of graphc.sparse, or convert it with .toarray()"
            raise TypeError(report(node.site, cause, fix))


def inline(outputs: Sequence[Variable]) -> list[Variable]:
    """Replace each such operation by its graph, and the lengths of a sparse matrix by its own."""

    def change(node: Apply) -> Sequence[Variable]:
        if isinstance(node.op, Dim) and isinstance(type := node.inputs[0].type, EncodedType):
            return [type.lengths(node.inputs[0])[node.op.axis]]
        if not isinstance(node.op, Inlined):
            _require_arrays(node)
            return node.outputs
        inputs = [x.type(x.name) for x in node.inputs]  # So that only the new part is walked.
        body = inline(node.op.inlined(with_inputs(node, inputs)))
        return rebuild(body, dict(zip(inputs, node.inputs, strict=True)))

    return rebuild(outputs, change=change)
