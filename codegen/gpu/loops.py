"""A small loop as one persistent kernel, in place of a launch for each of its kernels on each pass.

A block runs the whole loop, with a barrier after each kernel. Where every kernel keeps to its rows of a
batch, as in a recurrent network, each block has some rows to itself. So no block ever waits for another.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from ...runtime.extents import (
    Extent,
    Sizes,
    Symbol,
    at_start,
    ceil_div,
    exact_quotient,
    follows_counter,
    less,
    new_counter,
    product,
    smaller,
    terms_of,
)
from ...runtime.target import GpuTarget
from ..fuse.merging import can_merge
from ..ir.axes import arranged, by_stride, simplified, with_axes
from ..ir.expressions import Buffer, Fold, Index, Load, call, cast
from ..ir.kernel import Kernel
from ..ir.tasks import Block, Nest, Task, kernels_in
from ..maths.costs import total_cost
from .folds import write_folds
from .maps import write_map
from .single_precision import narrowed, refuse_float64
from .teams import InBlock
from .writer import Writer

_MOST_KERNELS, _MOST_EXPRESSIONS, _MOST_BUFFERS = 40, 2000, 48
_LAUNCH_WORK = 1 << 18  # In simple instructions: about what one block does in the time of a launch.
_MOST_TURNS = 1 << 16  # Of all the kernels, since nothing can interrupt the launch.
_PRODUCT_COST = 3


@dataclass(frozen=True)
class Persistent:
    """The schedule of a nest that is one loop. Each block has `step` of the `rows`, if there are several."""

    rows: Extent
    step: Extent
    axes: tuple[int | None, ...]  # For each kernel, that of the rows.


def passes_of(tasks: Sequence[Task], passes: Extent = 1) -> Iterator[tuple[Task, Extent]]:
    """Give each task inside the loops, and how often it runs at most."""
    for task in tasks:
        if isinstance(task, Block) and task.counter is not None and task.flag is None:
            yield from passes_of(task.body, passes * at_start(task.count))
        else:
            yield task, passes


def _stays_in_row(access: Load, kernel: Kernel, axis: int, holds: Callable[[Extent], bool]) -> bool:
    """Say whether a buffer is whole rounds of the rows, and an access meets only its own row in each."""
    index, pitch = access.index, access.index.stride(axis)
    period = pitch * kernel.shape[axis]
    if period == access.buffer.size:  # Or else the first row or the last would leave the buffer.
        return True
    if pitch == 0 or access.operands:
        return False
    terms = (Symbol({atoms: k}) if atoms else k for atoms, k in terms_of(index.offset).items())
    start = sum(term for term in terms if exact_quotient(term, period) is None)
    start = start % period if isinstance(start, int) and isinstance(period, int) else start
    steps = [
        (s, kernel.shape[a]) for a, s in index.strides if a != axis and exact_quotient(s, period) is None
    ]
    end = start + sum(stride * (length - 1) for stride, length in steps)
    if follows_counter(start, end, pitch):
        return False
    return holds(product([less(-1, start), less(end, pitch), *(less(-1, stride) for stride, _ in steps)]))


def _row_axes(kernels: Sequence[Kernel], sizes: Sizes, holds: Callable[[Extent], bool]) -> list[int] | None:
    """Find in each kernel an axis along which all of them are independent."""
    written, pitches, axes = {b for kernel in kernels for b in kernel.writes}, dict[Buffer, Extent](), []
    for kernel in kernels:
        axis = next((a for a in by_stride(kernel.stores[0].target.index, sizes) if a < kernel.outer), None)
        if axis is None or at_start(kernel.shape[axis]) != kernel.shape[axis]:
            return None
        axes.append(axis)
        if kernel.shape[axis] != kernels[0].shape[axes[0]]:
            return None
        for access in kernel.accesses:
            if access.buffer in written:
                pitch = access.index.stride(axis)
                if pitches.setdefault(access.buffer, pitch) != pitch:
                    return None
                if not _stays_in_row(access, kernel, axis, holds):
                    return None
    return axes


def _as_nest(loop: Block, target: GpuTarget, sizes: Sizes, holds: Callable[[Extent], bool]) -> Nest | None:
    members = list(passes_of([loop]))
    kernels = [task for task, _ in members if isinstance(task, Kernel) and can_merge(task)]
    if not 0 < len(kernels) == len(members) <= _MOST_KERNELS:
        return None
    if sum(len(kernel.expressions) for kernel in kernels) > _MOST_EXPRESSIONS:
        return None
    if len({*loop.reads, *loop.writes}) > _MOST_BUFFERS * target.argument_bytes // 1024:
        return None
    axes = _row_axes(kernels, sizes, holds)
    rows = kernels[0].shape[axes[0]] if axes else 1
    step = ceil_div(rows, target.multiprocessors)
    work: Extent = 0
    for number, (kernel, (_, passes)) in enumerate(zip(kernels, members, strict=True)):
        points = product(step if axes and a == axes[number] else n for a, n in enumerate(kernel.shape))
        work += passes * at_start(points) * (_PRODUCT_COST if kernel.dot else total_cost(kernel.expressions))
    turns = sum(passes for _, passes in members)
    if not holds(less(work, _LAUNCH_WORK * turns) * less(turns, _MOST_TURNS) * less(0, rows)):
        return None
    return Nest({}, (loop,), tuple(loop.writes), Persistent(rows, step, tuple(axes or [None] * len(kernels))))


def with_small_loops_fused(
    tasks: Sequence[Task], target: GpuTarget, sizes: Sizes, holds: Callable[[Extent], bool]
) -> tuple[Task, ...]:
    """`holds` guards each choice, since a product sums in another order inside such a loop."""
    result: list[Task] = []
    for task in tasks:
        if isinstance(task, Block):
            nest = _as_nest(task, target, sizes, holds)
            task = nest or task.with_sides(lambda side: with_small_loops_fused(side, target, sizes, holds))
        result.append(task)
    return tuple(result)


def _as_reduction(kernel: Kernel) -> Kernel:
    """A block has too few rows for tiles, so each of a product's results gets a team."""
    dot, last = kernel.dot, len(kernel.shape) - 1
    assert dot
    total = Fold(dot.dtype, "add", (call("mul", *(cast(x, dot.dtype) for x in dot.args)),), dot.over, False)
    factors = [x for x in dot.args if isinstance(x, Load) and not x.axes <= kernel.inner]
    is_along = all(x.index.stride(last) == 1 for x in factors if kernel.outer - 1 in x.axes)

    return replace(kernel.replacing(dot, total), order="interleaved" if is_along else "sequential")


def _for_one_block(kernel: Kernel, axis: int | None, first: Extent, count: Extent, sizes: Sizes) -> Kernel:
    is_product = kernel.dot is not None
    kernel = _as_reduction(kernel) if is_product else kernel
    if axis is not None:
        moves = {other: Index.along(other) for other in range(len(kernel.shape))}
        moves[axis] += Index(first)
        kernel = with_axes(
            kernel, moves, (*kernel.shape[:axis], count, *kernel.shape[axis + 1 :]), kernel.outer
        )
        kernel = arranged(
            kernel, [[other] for other, extent in enumerate(kernel.shape) if other != axis or extent != 1]
        )
    plain = simplified(replace(kernel, order="sequential", divisible=False), sizes)
    return replace(plain, order=kernel.order, schedule=InBlock(is_product))


def write_loop(writer: Writer, nest: Nest, sizes: Sizes) -> None:
    schedule, number = nest.schedule, new_counter()
    assert isinstance(schedule, Persistent)
    rows, step, axes = schedule.rows, schedule.step, iter(schedule.axes)
    count = step if rows % step == 0 else smaller(step, rows - number * step)

    def write(tasks: Sequence[Task]) -> None:
        for task in tasks:
            if isinstance(task, Block):
                assert task.counter is not None
                writer.index_type = "int64_t"
                with writer.loop("0", writer.extent(task.count), unroll=1) as counter:
                    writer.bind(task.counter, counter)
                    write(task.body)
                continue
            [kernel] = kernels_in([task])
            if not writer.target.has_float64:
                refuse_float64(narrowed(kernel, writer.target))
            own = narrowed(_for_one_block(kernel, next(axes), number * step, count, sizes), writer.target)
            with writer.within_block(own):
                (write_folds if own.inner else write_map)(writer, sizes)

    writer.index_type = "int64_t"
    with writer.each_block(ceil_div(rows, step)) as block:
        writer.bind(number, block)
        write(nest.body)
