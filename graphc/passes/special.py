"""On a CPU, kernels call SciPy's C functions, so that those fuse as any scalar operation does."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ..core import Apply, Variable, rebuild, toposort
from ..core.control.bodies import ControlFlowOp, host_calls
from ..core.ops.elemwise import Elemwise, cast
from ..core.ops.scalar import floating
from ..core.ops.special import SciPyFunction
from ..runtime.cpu.scipy_functions import PREFIX, address_of


@functools.cache
def _row(op: SciPyFunction, arity: int) -> Elemwise:
    return Elemwise(PREFIX + op.function, arity, floating, op.evaluate)


def _changed(node: Apply) -> Sequence[Variable]:
    if isinstance(node.op, ControlFlowOp):
        return node.op.with_bodies(node, lambda body, _: call_scipy_from_kernels(body))
    if isinstance(node.op, SciPyFunction) and address_of(node.op.function, len(node.inputs)):
        result = _row(node.op, len(node.inputs))(*(cast(x, "float64") for x in node.inputs))
        return [cast(result, node.output.dtype)]
    return node.outputs


def call_scipy_from_kernels(outputs: Sequence[Variable], is_for_cpu: bool = True) -> list[Variable]:
    if is_for_cpu and any(isinstance(node.op, SciPyFunction) for node in host_calls(toposort(outputs))):
        return rebuild(outputs, change=_changed)
    return list(outputs)
