"""Finds the stores that only copy a buffer, and takes out of a kernel the reads that stand in their way.

    new = copy(old);  new[i] = 2 * old[j]    ->    row = old[j];  new = copy(old);  new[i] = 2 * row

Once nothing reads `old` after the first change to `new`, `ordering` can make the two one buffer.
"""

from __future__ import annotations

from ...runtime.extents import Sizes, product
from ..ir.axes import dense_index, with_axes
from ..ir.expressions import Buffer, Expr, Fold, Index, Load, in_order, load
from ..ir.kernel import Kernel, Store
from ..ir.tasks import Task


def copies_in(task: Task) -> dict[Buffer, Buffer]:
    """Give each buffer that the task fills with the whole of another, in the same layout, and that other."""
    if not isinstance(task, Kernel) or task.inner or task.order == "scatter":
        return {}
    return {
        store.buffer: store.value.buffer
        for store in task.stores
        if store.mode == "fill" and isinstance(store.value, Load) and store.value.index == store.target.index
        if store.buffer.size == store.value.buffer.size == product(task.shape)
        if not store.buffer.margins and not store.value.buffer.margins
    }


def with_reads_apart(task: Task, old: Buffer, sizes: Sizes) -> list[Kernel] | None:
    """Give kernels that set aside what the task reads of `old`, and last the task, which reads those instead.

    The result is None unless that is a small part of `old`.
    """
    if not isinstance(task, Kernel):
        return None
    reads = [read for read in task.loads if read.buffer is old]
    elements = sum(sizes(product(task.shape[axis] for axis in read.axes)) for read in reads)
    if 2 * elements > sizes(old.size) or any(isinstance(part, Fold) for part in in_order(reads)):
        return None
    early: list[Kernel] = []

    def set_aside(expr: Expr) -> Expr:
        if not isinstance(expr, Load) or expr.buffer is not old:
            return expr
        axes = sorted(expr.axes)
        shape = [task.shape[axis] for axis in axes]
        kept = load(Buffer(old.dtype, product(shape), task.site), dense_index(axes, task.shape))
        kernel = Kernel(task.shape, len(task.shape), (Store(kept, expr),), sites=task.sites)
        early.append(with_axes(kernel, {a: Index.along(k) for k, a in enumerate(axes)}, shape, len(shape)))
        return kept

    late = task.rebuilt(set_aside)
    return [*early, late]
