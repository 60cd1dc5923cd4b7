"""A user's own scalar operation, as an operation on tensors.

Its C code becomes a graph, and is compiled. Failing that, its `impl` runs in Python, element by element.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..autodiff.placeholders import grad_not_implemented
from ..core import Apply, Variable, as_variable, blame
from ..core.control.inlining import Inlined
from ..core.ops.markers import Identity
from ..extending import Op
from ..tensor import fill
from .c_expressions import Unreadable, read_c
from .machinery import MethodNotDefined

if TYPE_CHECKING:
    from .scalars import ScalarOp


class ElemwiseInPython(Op):
    __props__ = ("scalar_op",)
    shapes_follow_data = False

    def __init__(self, scalar_op: Any) -> None:
        self.scalar_op, self.name = scalar_op, str(scalar_op)

    def make_node(self, *inputs: Any) -> Apply:
        dtypes = self.scalar_op.output_dtypes([x.dtype for x in inputs])
        return Apply(self, inputs, [inputs[0].type.clone(dtype)() for dtype in dtypes])

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        results = np.vectorize(self.scalar_op.impl, [x.dtype for x in node.outputs])(*inputs)
        output_storage[:] = [[x] for x in results] if len(node.outputs) > 1 else [[results]]

    def L_op(self, inputs: list[Variable], outputs: list[Variable], grads: list[Variable]) -> Sequence[Any]:
        if hasattr(self.scalar_op, "L_op"):
            return list(self.scalar_op.L_op(inputs, outputs, grads))
        if hasattr(self.scalar_op, "grad"):
            return list(self.scalar_op.grad(inputs, grads))
        return [grad_not_implemented(self, k, x) for k, x in enumerate(inputs)]


class ElemwiseInC(Inlined, ElemwiseInPython):
    def inlined(self, node: Apply) -> Sequence[Variable]:
        inputs = {f"in{k}": x for k, x in enumerate(node.inputs)}
        outputs = {f"out{k}": x.dtype for k, x in enumerate(node.outputs)}
        code = self.scalar_op.c_code(node, "node", list(inputs), list(outputs), {"fail": "fail;"})
        return [Identity()(fill(node.inputs[0], x)) for x in read_c(code, inputs, outputs)]


def apply_elementwise(scalar_op: ScalarOp, *inputs: Any) -> Any:
    operands = [as_variable(x) for x in inputs]
    if len(operands) > 1:  # With one shape, the user's gradient needs no sums.
        model = functools.reduce(fill, operands)
        operands = [fill(model, x) for x in operands]
    obstacle = "it has no c_code"
    if hasattr(scalar_op, "c_code"):
        compiled = ElemwiseInC(scalar_op)
        try:
            compiled.inlined(compiled.make_node(*operands))
            return compiled(*operands)
        except (Unreadable, MethodNotDefined, NotImplementedError) as error:
            obstacle = f"graphc cannot read its c_code, at {error}"
    if not hasattr(scalar_op, "impl"):
        fix = "give it an impl method, or C code that only assigns expressions of math.h's functions"
        raise NotImplementedError(blame(f"{scalar_op} has no impl, and {obstacle}", fix))
    return ElemwiseInPython(scalar_op)(*operands)
