"""Fused attention (as in FlashAttention): finds chains of products whose middle need never reach memory.

    s[b, i, j] = q[b, i] . k[b, j]        a *source*: a large result from few terms
    p[b, i, j] = softmax(f(s[b, i]))      any maps, and reductions along j, which give *statistics* of rows
    o[b, i] = p[b, i] . v[b]              a *sink*: it sums along j, or in a gradient along i

The buffers over (b, i, j) are *sheets*. Each kernel that reads one computes its tiles again, from the sources
and the stored statistics. So the gradient needs no rule of its own, and any mask, bias or dropout will do.
Kernels that go the same way across the sheets then share a `Nest`, which `attention.py` writes.
"""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...runtime.extents import Extent, Shape, Sizes, less, product, round_up
from ...runtime.target import GpuTarget
from ..fuse.fusion import without_dead_stores
from ..ir.axes import by_stride, dense_index, indices_in, regroup, with_axes
from ..ir.dtypes import itemsize
from ..ir.expressions import Buffer, Expr, Fold, Index, Load, in_order, load, move_axes, substituted
from ..ir.kernel import Kernel, Store
from ..ir.tasks import Nest, Task, dependencies, kernels_in

TILE = 64  # Rows in a block, and columns in each of its steps.
RUN_BYTES = 16  # The widest access. One follows each row in shared memory, so that rows meet different banks.
_FIRST_ARCHITECTURE, _DEEPEST = 80, 128
_MOST_REGISTERS = 112  # Of each thread, for the rows of sources and the sums of sinks.
_MOST_EXPRESSIONS = 400
_IDLE_SHARE = 8  # A chain that would leave all but this share of the multiprocessors idle is not fused.


@dataclass(frozen=True)
class Chain:
    """The schedule of such a nest. Its kernels have the axes (*batch, own, other), or for products:

    (*batch, own, other, depth) in a source, and (*batch, own, depth, other) in a sink.
    """


class Parts(NamedTuple):
    """A nest's kernels by kind. A map gives a sink its operand."""

    sources: list[Kernel]
    statistics: list[Kernel]
    maps: list[Kernel]
    sinks: list[Kernel]

    @staticmethod
    def of(nest: Nest) -> Parts:
        parts = Parts([], [], [], [])
        for kernel in nest.body:
            assert isinstance(kernel, Kernel)
            if kernel.writes[0] in nest.filled:
                (parts.sinks if kernel.dot else parts.statistics).append(kernel)
            else:
                (parts.sources if kernel.dot else parts.maps).append(kernel)
        return parts


class ChainOperand(NamedTuple):
    """An operand of a product, over (*batch, own or other, depth) as a source has those axes."""

    access: Load
    depth: int

    @property
    def padded_depth(self) -> int:
        return round_up(self.depth, 16)

    @property
    def row_bytes(self) -> int:
        return self.padded_depth * itemsize(self.access.dtype)

    @property
    def pitch_bytes(self) -> int:
        return self.row_bytes + RUN_BYTES


def sides_of_source(kernel: Kernel) -> tuple[ChainOperand, ChainOperand]:
    """Give the operand along the own axis, and that along the other."""
    depth = kernel.shape[-1]
    assert isinstance(depth, int)
    own, other = sorted(_factors(kernel), key=lambda x: kernel.outer - 1 in x.axes)
    return ChainOperand(own, depth), ChainOperand(other, depth)


def sides_of_sink(kernel: Kernel) -> tuple[Load, ChainOperand]:
    """Give the sheet, and the operand along the other axis."""
    depth = kernel.shape[-2]
    assert isinstance(depth, int)
    sheet, other = sorted(_factors(kernel), key=lambda x: kernel.outer - 1 in x.axes)
    return sheet, ChainOperand(load(other.buffer, other.index.moved(_swap(kernel, kernel.outer - 1))), depth)


def _factors(kernel: Kernel) -> list[Load]:
    return [x for x in kernel.dot.args if isinstance(x, Load)] if kernel.dot else []


def _suits_tensor_cores(kernel: Kernel) -> bool:
    dtypes = {x.dtype for x in _factors(kernel)}
    return dtypes == {"bfloat16"} or (dtypes == {"float32"} and kernel.precision == "tf32")


def _swap(kernel: Kernel, axis: int) -> dict[int, Index]:
    axes = {other: Index.along(other) for other in range(len(kernel.shape))}
    return axes | {axis: axes[axis + 1], axis + 1: axes[axis]}


def _swapped(kernel: Kernel, axis: int) -> Kernel:
    """Exchange an axis with the next."""
    shape = [*kernel.shape[:axis], kernel.shape[axis + 1], kernel.shape[axis], *kernel.shape[axis + 2 :]]
    return with_axes(kernel, _swap(kernel, axis), shape, kernel.outer)


def _fits(nest: Nest, target: GpuTarget) -> bool:
    parts = Parts.of(nest)
    own, others = zip(*map(sides_of_source, parts.sources), strict=True)
    summed = [sides_of_sink(kernel)[1] for kernel in parts.sinks]
    registers = sum(x.row_bytes for x in own) // 8 + sum(x.padded_depth for x in summed) // 2
    shared_bytes = sum(TILE * x.pitch_bytes for x in {*others, *summed})
    expressions = in_order(root for kernel in parts.statistics + parts.maps for root in kernel.roots)
    is_small = registers <= _MOST_REGISTERS + 16 * (len(summed) < 2) and len(expressions) <= _MOST_EXPRESSIONS
    return is_small and shared_bytes <= target.shared_bytes


class _Unfit(Exception):
    """Some kernel that touches a sheet is none of the three kinds."""


class _Jobs:
    """Restates a chain's kernels, in their order, as nests that touch no sheet."""

    def __init__(
        self, shape: Shape, sheets: Collection[Buffer], writers: Mapping[Buffer, list[Task]], sizes: Sizes
    ) -> None:
        self.shape, self.sheets, self.writers, self.sizes = shape, sheets, writers, sizes
        self.row, self.column, self.depth = range(len(shape) - 2, len(shape) + 1)
        self.index = dense_index(range(len(shape)), shape)
        self.values: dict[Expr, Expr] = {}  # Of each sheet's element.
        self.sources: dict[Buffer, tuple[Kernel, Kernel]] = {}  # Along the rows, and along the columns.
        self.along_columns: set[Nest] = set()

    def of(self, kernel: Kernel) -> Nest | None:
        kernel = self._placed(kernel)
        if not kernel.dot:
            return self._of_map(kernel)
        if any(x.operands for x in _factors(kernel)) or not _suits_tensor_cores(kernel):
            raise _Unfit
        depth = kernel.shape[-1]
        if not isinstance(depth, int) or depth % 8 or depth > _DEEPEST:
            raise _Unfit
        if kernel.dot.over != {self.depth}:
            return self._of_sink(kernel)
        self._add_source(kernel)
        return None

    def _placed(self, kernel: Kernel) -> Kernel:
        """Give a kernel the sheets' axes, and a product its depth after those."""
        index = next(x.index for x in _accesses(kernel) if x.buffer in self.sheets)
        axes = by_stride(index, self.sizes)
        rest = [axis for axis in range(len(kernel.shape)) if axis not in axes]
        mapping = regroup(indices_in(kernel.all_roots), axes, kernel.shape, range(self.depth), self.shape)
        if mapping is None or len(rest) != bool(kernel.dot):
            raise _Unfit
        mapping |= {axis: Index.along(self.depth) for axis in rest}
        shape = (*self.shape, *(kernel.shape[axis] for axis in rest))
        placed = with_axes(replace(kernel, schedule=None, divisible=False), mapping, shape, self.depth)
        if any(x.index != self.index for x in _accesses(placed) if x.buffer in self.sheets):
            raise _Unfit
        return placed.rebuilt(self._by_position)

    def _by_position(self, expr: Expr) -> Expr:
        """Give the formula of a stored mask that follows from positions, so that tiles can be skipped."""
        if not isinstance(expr, Load) or not expr.axes >= {self.row, self.column} or self.depth in expr.axes:
            return expr
        match self.writers[expr.buffer]:
            case [Kernel(stores=(Store(target, value, "fill"),)) as kernel] if not (
                kernel.loads or kernel.inner
            ):
                old, new = (by_stride(x.index, self.sizes) for x in (target, expr))
                dense = dense_index(old, kernel.shape), dense_index(new, self.shape)
                if (target.index, expr.index) == dense:
                    mapping = regroup(indices_in([value]), old, kernel.shape, new, self.shape)
                    return expr if mapping is None else move_axes([value], mapping)[value]
        return expr

    def _inlined(self, kernel: Kernel, more: Mapping[Expr, Expr] | None = None) -> list[Store]:
        new = substituted([store.value for store in kernel.stores], {**self.values, **(more or {})})
        return [Store(store.target, new[store.value]) for store in kernel.stores]

    def _add_source(self, kernel: Kernel) -> None:
        assert kernel.dot
        sides = [x.axes & {self.row, self.column} for x in _factors(kernel)]
        if sorted(map(sorted, sides)) != [[self.row], [self.column]]:
            raise _Unfit
        if any(x.buffer in self.sheets for x in _factors(kernel)) or set(kernel.writes) - set(self.sheets):
            raise _Unfit
        raw = load(Buffer("float32", product(self.shape)), self.index)
        bare = replace(kernel, stores=(Store(raw, kernel.dot),))
        self.sources[raw.buffer] = bare, _swapped(bare, self.row)
        self.values |= {store.target: store.value for store in self._inlined(kernel, {kernel.dot: raw})}

    def _of_map(self, kernel: Kernel) -> Nest | None:
        stores = self._inlined(kernel)
        rows = [store for store in stores if store.buffer not in self.sheets]
        if rows and (not kernel.folds or any(store.target.axes != set(range(self.column)) for store in rows)):
            raise _Unfit
        for fold in kernel.folds:
            if fold.over != {self.column} or fold.op == "mul" or fold.args[0].dtype != "float32":
                raise _Unfit
        written = [store for store in stores if store.buffer in self.sheets]
        statistics: dict[Expr, Expr] = {}
        for expr in in_order((store.value for store in written), lambda x: self.column not in x.axes):
            if self.column not in expr.axes and any(isinstance(x, Fold) for x in in_order([expr])):
                buffer = Buffer(expr.dtype, product(self.shape[:-1]), kernel.site)
                statistics[expr] = target = load(buffer, dense_index(range(self.column), self.shape))
                rows.append(Store(target, expr))
        new = substituted([store.value for store in written], statistics)
        self.values |= {store.target: new[store.value] for store in written}
        if not rows:
            return None
        return self._nest([replace(kernel, outer=self.column, stores=tuple(rows))], False)

    def _of_sink(self, kernel: Kernel) -> Nest:
        assert kernel.dot
        sheet, other = sorted(_factors(kernel), key=lambda x: x.buffer not in self.sheets)
        is_across = kernel.dot.over == {self.row}
        own = self.column if is_across else self.row
        epilogue = in_order(kernel.roots, lambda x: x is kernel.dot)
        if sheet not in self.values or own in other.axes or self.depth not in other.axes:
            raise _Unfit
        if kernel.dot.over not in ({self.row}, {self.column}) or set(kernel.writes) & set(self.sheets):
            raise _Unfit
        if any(isinstance(x, Load) and x.buffer in self.sheets for x in epilogue):
            raise _Unfit
        copy = load(replace(sheet.buffer), self.index)
        [writer] = kernels_in(self.writers[sheet.buffer])
        making = Kernel(self.shape, self.depth, (Store(copy, self.values[sheet]),), sites=writer.sites)
        kernel = kernel.replacing(sheet, copy)
        if is_across:
            making, kernel = _swapped(making, self.row), _swapped(kernel, self.row)
        return self._nest([making, _swapped(kernel, self.column)], is_across)

    def _nest(self, kernels: list[Kernel], is_across: bool) -> Nest:
        sources = [self.sources[b][is_across] for b in kernels[0].reads if b in self.sources]
        if not sources:
            raise _Unfit
        nest = Nest({}, (*sources, *kernels), tuple(kernels[-1].writes), Chain())
        self.along_columns.update([nest] * is_across)
        return nest


def _accesses(kernel: Kernel) -> list[Load]:
    return kernel.targets + kernel.loads


def _is_plain(task: Task) -> bool:
    if not isinstance(task, Kernel) or task.check or task.order == "scatter":
        return False
    return not any(store.target.operands for store in task.stores) and not task.is_running


def _is_source(task: Task) -> bool:
    if not isinstance(task, Kernel) or len(task.inner) != 1 or task.outer < 2:
        return False
    depth = task.shape[-1]
    return isinstance(depth, int) and depth <= _DEEPEST and _suits_tensor_cores(task)


class _Chainer:
    def __init__(
        self,
        tasks: Sequence[Task],
        kept: Collection[Buffer],
        target: GpuTarget,
        sizes: Sizes,
        holds: Callable[[Extent], bool],
    ) -> None:
        self.tasks, self.kept, self.target, self.sizes, self.holds = list(tasks), kept, target, sizes, holds
        self.places = {task: place for place, task in enumerate(tasks)}
        self.users: dict[Buffer, list[Task]] = defaultdict(list)
        self.writers: dict[Buffer, list[Task]] = defaultdict(list)
        self.last_amended = {b: place for place, task in enumerate(tasks) for b in task.amends}
        for task in tasks:
            for buffer in task.reads + task.writes:
                self.users[buffer].append(task)
            for buffer in task.writes:
                self.writers[buffer].append(task)
        self.taken: set[Task] = set()

    def _is_cheap(self, buffer: Buffer, size: Extent) -> bool:
        """Say whether a buffer follows from sources, and so is to be a sheet and not read as it is."""
        pending, seen = [buffer], {buffer}
        while pending:
            for task in self.writers[pending.pop()]:
                if _is_source(task):
                    return True
                more = {b for b in task.reads if b.size == size} - seen if _is_plain(task) else set()
                pending += more
                seen |= more
        return False

    def _members(self, seed: Buffer) -> tuple[list[Kernel], set[Buffer]]:
        members: dict[Kernel, None] = {}
        pending, sheets = [seed], {seed}
        while pending:
            if (sheet := pending.pop()) in self.kept or len(self.writers[sheet]) != 1:
                raise _Unfit
            for task in self.users[sheet]:
                if not isinstance(task, Kernel) or not _is_plain(task) or task in self.taken:
                    raise _Unfit
                members[task] = None
                factors = [x.buffer for x in _factors(task)]
                if sheet in factors:
                    continue
                if task.amends or any(self.last_amended.get(b, -1) > self.places[task] for b in task.reads):
                    raise _Unfit  # It could not be run again later.
                large = [b for b in task.reads + task.writes if b.size == seed.size and b not in factors]
                more = {b for b in large if b in task.writes or self._is_cheap(b, seed.size)} - sheets
                pending += more
                sheets |= more
        return sorted(members, key=self.places.__getitem__), sheets

    def fuse(self, source: Kernel) -> None:
        seed = source.stores[0].target
        members, sheets = self._members(seed.buffer)
        *batch, rows, columns = (source.shape[axis] for axis in by_stride(seed.index, self.sizes))
        # Some member may tell apart batch axes, such as samples and heads, that the source has as one.
        shapes = [(*batch, rows, columns)]
        for kernel in members:
            index = next(x.index for x in _accesses(kernel) if x.buffer in sheets)
            shapes.append(tuple(kernel.shape[axis] for axis in by_stride(index, self.sizes)))
        jobs = _Jobs(
            max((x for x in shapes if x[-2:] == (rows, columns)), key=len), sheets, self.writers, self.sizes
        )
        nests: dict[Task, Nest | None] = {kernel: jobs.of(kernel) for kernel in members}
        found = [nest for nest in nests.values() if nest]
        if not any(Parts.of(nest).sinks for nest in found) or not all(_fits(x, self.target) for x in found):
            raise _Unfit
        least = max(TILE, *(Parts.of(nest).sources[0].shape[-1] for nest in found), key=self.sizes)
        busy = TILE * self.target.multiprocessors // _IDLE_SHARE
        sides = [rows, columns] if jobs.along_columns else [rows]
        conditions = [less(least - 1, side) for side in (rows, columns)]
        if not self.holds(product(conditions + [less(busy - 1, product(batch) * side) for side in sides])):
            raise _Unfit
        self.taken.update(members)
        self.tasks = [x for task in self.tasks if (x := nests.get(task, task))]
        for is_across in (False, True):
            self._join([nest for nest in found if (nest in jobs.along_columns) == is_across])

    def _join(self, nests: list[Nest]) -> None:
        """Let each nest share the launch of the one before it, unless another task must come between."""
        last = None
        for nest in sorted(nests, key=self.tasks.index):
            last = (last and self._joined(last, nest)) or nest

    def _joined(self, first: Nest, second: Nest) -> Nest | None:
        begin, end = self.tasks.index(first), self.tasks.index(second)
        if end < begin:
            return None
        window, later = self.tasks[begin : end + 1], {0}
        needs = dependencies(window)
        for place in range(1, len(window) - 1):
            later.update([place] if needs[place] & later else [])
        known = {store.target for kernel in Parts.of(first).statistics for store in kernel.stores}
        loads = [x for kernel in second.body if isinstance(kernel, Kernel) for x in kernel.loads]
        if needs[-1] & later - {0} or any(x.buffer in first.filled and x not in known for x in loads):
            return None
        if set(first.filled) & set(second.filled):
            return None
        body, filled = tuple(dict.fromkeys(first.body + second.body)), first.filled + second.filled
        if not _fits(both := Nest({}, body, filled, Chain()), self.target):
            return None
        before, after = (
            [window[k] for k in range(1, end - begin) if (k in later) == side] for side in (0, 1)
        )
        self.tasks[begin : end + 1] = [*before, both, *after]
        return both


def with_chains(
    tasks: Sequence[Task],
    kept: Collection[Buffer],
    target: GpuTarget,
    sizes: Sizes,
    holds: Callable[[Extent], bool],
) -> Sequence[Task]:
    """Give the same effect on the `kept` buffers, but for the order of sums. `holds` guards the choice."""
    sources = [task for task in tasks if isinstance(task, Kernel) and _is_source(task)]
    if not sources or target.architecture < _FIRST_ARCHITECTURE or target.warp_size != 32:
        return tasks
    chainer = _Chainer(tasks, kept, target, sizes, holds)
    for source in sources:
        if source not in chainer.taken and len(source.stores[0].target.axes) == source.outer:
            with contextlib.suppress(_Unfit):
                chainer.fuse(source)
    return without_dead_stores(chainer.tasks, kept)
