"""Kernels whose vectors run along an outer axis, each lane on its own: maps, and folds in C order.

for each task:  a point of the other outer axes, and a run of the vector axis
    for each vector in the run:
        for each pass over the inner axes:  accumulate, and make the stores that belong to each point
        make the other stores
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from ...runtime.extents import Extent, ceil_div, larger, product, round_up, smaller
from ...runtime.plan import PoolSchedule
from ...runtime.target import CpuTarget
from ..emit.routine import STATUS, Routine
from ..ir.dtypes import itemsize
from ..ir.expressions import Call, Fold, cast, identity_of
from ..ir.kernel import Check, Kernel, Store
from ..maths.costs import total_cost
from .body import KernelBody, can_repeat, lanes_for
from .sorting import argsort_rows, sorting_scratch
from .spills import spill_scratch, spilling
from .vectors import VectorDialect

_TASK_POINTS = 1024  # Enough to outweigh finding a task's place.
_FEW_POINTS = 16  # So many rows can be read side by side, each for one vector at a time.
_STRIP = 1024  # Elements whose totals are kept at once, for more rows than that.
_POINTS_AT_ONCE = 8
_LINE_ELEMENTS = 16  # Tasks are cut between cache lines.


def estimate_work(kernel: Kernel, lanes: int) -> Extent:
    """In cycles, at two simple instructions a cycle."""
    cost = total_cost(kernel.expressions) + 2 * len(kernel.stores)
    return product(kernel.shape) * cost // (2 * lanes)


@contextmanager
def each_task(
    body: KernelBody, kernel: Kernel, axes: Sequence[int], runs: Extent | None = None
) -> Iterator[None]:
    with body.tasks(axes):
        extents = {f"i{axis}": kernel.shape[axis] for axis in axes}
        body.unravel("task", extents if runs is None else {**extents, "run": runs})
        yield


def inner_length(body: KernelBody, kernel: Kernel, axis: int) -> str:
    length = body.extent(kernel.shape[axis])
    if axis != kernel.outer or kernel.limit is None:
        return length
    return body.declare("const int64_t", f"lesser({length}, {body.extent(kernel.limit)} - i0 * {length})")


@contextmanager
def each_point(body: KernelBody, kernel: Kernel, axes: Sequence[int]) -> Iterator[None]:
    with ExitStack() as loops:
        for axis in axes:
            loops.enter_context(body.loop(f"i{axis}", inner_length(body, kernel, axis), axes=[axis]))
        yield


def work_of_pass(kernel: Kernel, number: int) -> tuple[list[Fold], list[Store]]:
    folds = [fold for fold in kernel.folds if kernel.ready_after[fold.args[0]] == number]
    return folds, [store for store in kernel.point_stores if kernel.ready_after[store.value] == number]


def _vector_axis(kernel: Kernel) -> int | None:
    """The outer axis along which the most accesses are contiguous."""
    if kernel.is_sort:
        return None
    accesses = kernel.loads + 2 * kernel.targets
    candidates = range(kernel.limit is not None, kernel.outer)
    scores = {
        axis: sum(access.index.stride(axis) == 1 for access in accesses) for axis in reversed(candidates)
    }
    best = max(scores, key=scores.__getitem__, default=None)
    return best if best is not None and (scores[best] or not kernel.inner) else None


def _axes_shared_out(kernel: Kernel, axes: list[int], length: Extent) -> list[int]:
    """Those that number the tasks. The rest are loops inside a task, which would otherwise be too short."""
    shared, points = list(axes), length * kernel.inner_points
    while len(shared) > 1:
        points *= kernel.shape[shared[-1]]
        if not isinstance(points, int) or points > 4 * _TASK_POINTS:
            break
        shared.pop()
    return shared


def _check(body: KernelBody, check: Check, number: int) -> None:
    ok, *details = (body.value(expr).text for expr in (check.ok, *check.details))
    with body.block(f"if (!{ok})"):
        for word, text in enumerate([number, *details]):
            body.line(f"{body.arguments.buffer(STATUS)}[{word}] = {text};")
        body.line("return;")


def _accumulate(body: KernelBody, totals: Mapping[Fold, str]) -> None:
    is_vector = body.vector_axis is not None
    for fold, total in totals.items():
        term = cast(fold.args[0], fold.dtype)
        text = body.vector(term) if is_vector else body.value(term).text
        body.line(f"{total} = {body.apply(fold.op, fold, total, text, is_vector)};")
        if fold.running:
            body.define(fold, total, is_vector)


def _one_outer_point(body: KernelBody, kernel: Kernel, check_number: int) -> None:
    is_vector = body.vector_axis is not None
    dialect = body.vectors if is_vector else body.scalars
    for number in range(kernel.passes):
        folds, stores = work_of_pass(kernel, number)
        totals = {
            f: body.declare(dialect.type(f.dtype), dialect.literal(identity_of(f.op, f.dtype))) for f in folds
        }
        with spilling(body, kernel) as after_point, each_point(body, kernel, sorted(kernel.inner)):
            _accumulate(body, totals)
            if kernel.check:
                _check(body, kernel.check, check_number)
            body.store(stores)
            after_point()
        for fold, total in totals.items():
            body.define(fold, total, is_vector)
    body.store(kernel.outer_stores)


def _one_strip(body: KernelBody, kernel: Kernel, start: str, stop: str, length: Extent) -> None:
    """The inner loops go outside the vectors, so that memory is read in order."""
    with spilling(body, kernel, start, stop) as after_point, each_point(body, kernel, sorted(kernel.inner)):
        for _ in body.vector_steps(start, stop, length):
            body.store(kernel.stores)
        after_point()


def _sums_in_halves(kernel: Kernel) -> bool:
    """Say whether nothing in the inner loops is wider than float32, but for the totals of float32 terms."""
    inside = [e for e in (*kernel.expressions, *kernel.targets) if e.axes & kernel.inner]
    is_narrow = all(itemsize(expr.dtype) <= 4 for expr in inside)
    return is_narrow and all(fold.args[0].dtype == "float32" and not fold.running for fold in kernel.folds)


def _strip_of_sums(body: KernelBody, kernel: Kernel, start: str, stop: str, length: Extent) -> None:
    """As `_one_strip`. The totals wait in arrays, and are in registers for a few points at a time."""
    vectors, (folds, stores) = body.vectors, work_of_pass(kernel, 0)
    half = VectorDialect(body.helpers, vectors.target, vectors.lanes // 2)
    pieces: dict[Fold, tuple[VectorDialect, list[str]]] = {}
    for number, fold in enumerate(folds):
        is_wide = itemsize(fold.dtype) * vectors.lanes > vectors.target.vector_bytes
        body.line(f"{vectors.storage_type(fold.dtype)} totals{number}[{_STRIP}];")
        with body.loop("at", f"{stop} - {start}", step=vectors.lanes):
            identity = vectors.literal(identity_of(fold.op, fold.dtype))
            body.line(vectors.store(fold.dtype, f"totals{number} + at", identity))
        place = f"totals{number} + (i{body.vector_axis} - {start})"
        pieces[fold] = (half, [place, f"{place} + {half.lanes}"]) if is_wide else (vectors, [place])
    *slow, last = sorted(kernel.inner)
    with each_point(body, kernel, slow):
        end = inner_length(body, kernel, last)
        with body.loop("first", end, step=_POINTS_AT_ONCE):
            for _ in body.vector_steps(start, stop, length):
                held = {
                    fold: [
                        body.declare(own.type(fold.dtype), own.load(fold.dtype, place)) for place in places
                    ]
                    for fold, (own, places) in pieces.items()
                }
                with body.loop(f"i{last}", f"lesser(first + {_POINTS_AT_ONCE}, {end})", "first", axes=[last]):
                    _accumulate(body, {fold: names[0] for fold, names in held.items() if len(names) == 1})
                    for fold, names in held.items():
                        terms = vectors.widen_halves(body.vector(fold.args[0])) if len(names) == 2 else ()
                        for total, term in zip(names, terms, strict=False):
                            both = half.call(Call(fold.dtype, fold.op, (fold, fold)), [total, term])
                            body.line(f"{total} = {both};")
                    body.store(stores)
                for fold, (own, places) in pieces.items():
                    for place, total in zip(places, held[fold], strict=True):
                        body.line(own.store(fold.dtype, place, total))
    for _ in body.vector_steps(start, stop, length) if kernel.outer_stores else ():
        for fold, (_, places) in pieces.items():
            body.define(fold, vectors.load(fold.dtype, places[0]), is_vector=True)
        body.store(kernel.outer_stores)


def emit_loops(kernel: Kernel, target: CpuTarget, check_number: int) -> Routine:
    along = _vector_axis(kernel)
    points = kernel.inner_points
    by_strips = kernel.passes == 1 and not (isinstance(points, int) and points <= _FEW_POINTS)
    is_narrow = by_strips and along is not None and _sums_in_halves(kernel) and kernel.folds
    body = KernelBody(
        target, target.vector_bytes // 4 if is_narrow else lanes_for(kernel, along, target), along
    )
    others = [axis for axis in range(kernel.outer) if axis != along]
    if along is None:
        tasks = product(kernel.shape[axis] for axis in others)
        with each_task(body, kernel, others):
            if kernel.is_sort:
                argsort_rows(body, kernel)
            else:
                _one_outer_point(body, kernel, check_number)
        work = estimate_work(kernel, 1) * (20 if kernel.is_sort else 1)
        scratch = sorting_scratch(kernel) if kernel.is_sort else spill_scratch(kernel, 1)
        return body.routine(PoolSchedule(tasks, work, scratch))

    length, lanes = kernel.shape[along], body.vectors.lanes
    run = round_up(ceil_div(_TASK_POINTS, larger(points, 1)), _LINE_ELEMENTS)
    if by_strips:
        alone = isinstance(length, int) and not others
        run = smaller(_STRIP, round_up(ceil_div(length, 2), _LINE_ELEMENTS)) if alone else _STRIP
    runs = ceil_div(length, run)
    last_run = (length - 1) % run + 1 if length % lanes != 0 else lanes
    shared = _axes_shared_out(kernel, others, length) if runs == 1 else others
    with (
        each_task(body, kernel, shared, None if runs == 1 else runs),
        each_point(body, kernel, others[len(shared) :]),
    ):
        start, stop = "0", body.extent(length)
        if runs != 1:
            start = body.declare("const int64_t", f"run * {body.extent(run)}")
            stop = body.declare("const int64_t", f"lesser({start} + {body.extent(run)}, {stop})")
        if by_strips:
            (_strip_of_sums if kernel.folds else _one_strip)(body, kernel, start, stop, last_run)
        else:
            for _ in body.vector_steps(start, stop, last_run, can_repeat(kernel)):
                _one_outer_point(body, kernel, check_number)
    tasks = product(kernel.shape[axis] for axis in shared) * runs
    return body.routine(
        PoolSchedule(tasks, estimate_work(kernel, lanes), spill_scratch(kernel, smaller(length, run)))
    )
