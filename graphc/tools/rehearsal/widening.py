"""Restates a card's tasks for the CPU, whose kernels keep narrow formats in float32 buffers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from ...codegen.gpu.storage import retyped
from ...codegen.gpu.substitutes import spelt_out
from ...codegen.ir.dtypes import NARROW_FLOATS
from ...codegen.ir.expressions import Buffer, Call, Expr, Load, call
from ...codegen.ir.kernel import Kernel
from ...codegen.ir.tasks import Block, Extern, Nest, Task, kernels_in, relocate


def _by_rounding(expr: Expr) -> Expr:
    match expr:
        case Call("float32", "cast", (Call("bfloat16", "cast", (source,)),)):
            return call("round_bfloat16", source)
    return expr


def widened(kernel: Kernel, twins: dict[Buffer, Buffer]) -> Kernel:
    """Move a kernel to float32 twins of the buffers that the CPU cannot use. New ones join `twins`."""
    factors = [x.buffer for x in kernel.dot.args if isinstance(x, Load)] if kernel.dot else []
    for buffer in kernel.reads + kernel.writes:
        if buffer.dtype == "bfloat16" or (buffer in factors and buffer.dtype in NARROW_FLOATS):
            twins.setdefault(buffer, replace(buffer, dtype="float32"))
    moved = retyped(replace(kernel, schedule=None), twins)
    assert isinstance(moved, Kernel)
    return moved.rebuilt(_by_rounding)


def _as_kernels(tasks: Sequence[Task], change: Callable[[Kernel], Kernel]) -> tuple[Task, ...]:
    result: list[Task] = []
    for task in tasks:
        if isinstance(task, Block):
            body, otherwise = (_as_kernels(part, change) for part in (task.body, task.otherwise))
            result.append(replace(task, body=body, otherwise=otherwise))
        elif isinstance(task, Nest):
            own = {b: (replace(b), 0) for inner in task.body for b in inner.writes if b not in task.filled}
            result += _as_kernels([relocate(inner, own) for inner in task.body], change)
        elif isinstance(task, Kernel | Extern):
            result += map(change, spelt_out(task) if isinstance(task, Extern) else [task])
        else:
            result.append(task)
    return tuple(result)


def for_the_cpu(tasks: Sequence[Task]) -> tuple[Task, ...]:
    """Spell out library calls and nests, and widen every buffer that needs it in all of its kernels."""
    tasks, twins = _as_kernels(tasks, lambda kernel: kernel), dict[Buffer, Buffer]()
    for kernel in kernels_in(tasks):
        widened(kernel, twins)
    return _as_kernels(tasks, lambda kernel: widened(kernel, twins))
