"""Kernels whose vectors run along the last inner axis: row sums, and whole chains such as a softmax.

A row is summed in as many interleaved parts as a register holds float32s, however wide the kernel's own
vectors are, so that fusion never changes a result.
"""

from __future__ import annotations

from ...runtime.extents import Extent, round_up
from ...runtime.plan import ALIGNMENT, PoolSchedule
from ...runtime.target import CpuTarget
from ..emit.routine import Routine
from ..ir.dtypes import itemsize
from ..ir.expressions import Call, Expr, Fold, cast, compare, identity_of, in_order
from ..ir.kernel import Kernel
from ..maths.costs import COSTLY, cost
from .body import KernelBody, lanes_for
from .loops import each_point, each_task, estimate_work, inner_length, work_of_pass
from .vectors import VectorDialect


class _Accumulator:
    """Two vectors. They take turns, or each takes half of a float32 vector that is summed in float64."""

    def __init__(self, body: KernelBody, fold: Fold) -> None:
        self.body, self.fold, vectors = body, fold, body.vectors
        self.halves = itemsize(fold.dtype) * vectors.lanes > vectors.target.vector_bytes
        self.dialect = (
            VectorDialect(body.helpers, vectors.target, vectors.lanes // 2) if self.halves else vectors
        )
        start = self.dialect.literal(identity_of(fold.op, fold.dtype))
        self.first, self.second = (body.declare(self.dialect.type(fold.dtype), start) for _ in range(2))

    def _combined(self, a: str, b: str) -> str:
        return self.dialect.call(Call(self.fold.dtype, self.fold.op, (self.fold, self.fold)), [a, b])

    def add(self) -> None:
        body, fold, vectors = self.body, self.fold, self.body.vectors
        term = (
            fold.args[0]
            if self.halves and fold.args[0].dtype == "float32"
            else cast(fold.args[0], fold.dtype)
        )
        text = body.vector(term)
        if body.tail:
            choice = Call(term.dtype, "select", (compare("eq", term, term), term, term))
            unused = vectors.literal(identity_of(fold.op, term.dtype))
            text = body.declare(
                vectors.type(term.dtype), vectors.call(choice, [vectors.first_lanes(body.tail), text, unused])
            )
        if self.halves:
            for total, half in zip((self.first, self.second), vectors.widen_halves(text), strict=True):
                body.line(f"{total} = {self._combined(total, half)};")
        else:
            self._turn(self._combined(self.first, text))

    def _turn(self, new_first: str) -> None:
        held = self.body.declare(self.dialect.type(self.fold.dtype), new_first)
        self.body.line(f"{self.first} = {self.second}, {self.second} = {held};")

    def end_row(self, length: str) -> None:
        """After an odd number of turns, take one more: each row must start on the same vector."""
        if not self.halves:
            with self.body.block(f"if (({length} + {self.dialect.lanes - 1}) / {self.dialect.lanes} % 2)"):
                self._turn(self.first)

    def finish(self) -> None:
        vector, lanes = self.dialect.type(self.fold.dtype), self.dialect.lanes
        total = self.body.declare(vector, self._combined(self.first, self.second))
        for power in reversed(range(lanes.bit_length() - 1)):
            across = self.dialect.shuffle(
                self.fold.dtype, total, total, [lane ^ (1 << power) for lane in range(lanes)]
            )
            total = self.body.declare(vector, self._combined(total, across))
        self.body.define(self.fold, self.dialect.lane(self.fold.dtype, total, 0), is_vector=False)


def _roots(kernel: Kernel, number: int) -> list[Expr]:
    folds, stores = work_of_pass(kernel, number)
    return [fold.args[0] for fold in folds] + [store.value for store in stores]


def _worth_keeping(kernel: Kernel) -> dict[Expr, int]:
    """Costly values that a later pass needs again, with the pass that first computes each."""
    first: dict[Expr, int] = {}
    kept: dict[Expr, int] = {}
    for number in range(kernel.passes if len(kernel.inner) == 1 else 0):
        earlier = set(first)
        for expr in in_order(_roots(kernel, number), lambda e: e in earlier or not e.axes & kernel.inner):  # noqa: B023
            if expr in earlier:
                kept[expr] = first[expr]
            elif cost(expr) >= COSTLY and expr.axes & kernel.inner:
                first[expr] = number
    return kept


def emit_rows(kernel: Kernel, target: CpuTarget) -> Routine:
    along = len(kernel.shape) - 1
    lanes = lanes_for(kernel, along, target)
    if any(itemsize(fold.args[0].dtype) == 8 for fold in kernel.folds):
        lanes = target.vector_bytes // 8
    body, length = KernelBody(target, lanes, along), kernel.shape[along]

    kept = _worth_keeping(kernel)
    scratch: Extent = 0
    places = {}
    for expr in kept:
        element = body.scalars.storage_type(expr.dtype)
        row = body.declare(f"{element} *const", f"({element} *)(scratch + {body.extent(scratch)})")
        places[expr] = f"{row} + i{along}"
        scratch += round_up(round_up(length, lanes) * itemsize(expr.dtype), ALIGNMENT)

    scatters = any(store.target.operands for store in kernel.stores)  # Their parts must run in order.
    shared, in_turn = ((), range(kernel.outer)) if scatters else (range(kernel.outer), ())
    with each_task(body, kernel, shared), each_point(body, kernel, in_turn):
        for number in range(kernel.passes):
            folds, stores = work_of_pass(kernel, number)
            totals = [_Accumulator(body, fold) for fold in folds]
            with each_point(body, kernel, range(kernel.outer, along)):
                stop = inner_length(body, kernel, along)
                for _ in body.vector_steps("0", stop, length if kernel.limit is None else None):
                    for expr, first in kept.items():
                        if first < number:
                            body.define(expr, body.vectors.load(expr.dtype, places[expr]), True)
                    for total in totals:
                        total.add()
                    body.store(stores)
                    for expr, first in kept.items():
                        if first == number:
                            body.line(body.vectors.store(expr.dtype, places[expr], body.vector(expr)))
                for total in totals if len(kernel.inner) > 1 else ():
                    total.end_row(stop)
            for total in totals:
                total.finish()
        body.store(kernel.outer_stores)
    rows = kernel.outer_points
    work = estimate_work(kernel, lanes) + rows * (40 * len(kernel.folds) + 10)
    return body.routine(PoolSchedule(1 if scatters else rows, work, scratch))
