"""Blocked Gaussian elimination, of which substitution, Cholesky's factor and LU are three forms.

Row r is finished, and then a multiple of it is subtracted from each later row. Rows beyond the block wait
until the whole block is finished, and then get one matrix product (GEMM). Blocks are cut into blocks again.
Every length is greatest on a loop's first pass, and no size is fixed, so one plan serves all sizes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ...codegen.ir.expressions import Expr, Fold, Index, call, const
from ...codegen.ir.kernel import Kernel, Store
from ...codegen.ir.tasks import Block
from ...runtime.extents import Extent, at_start, ceil_div, larger, new_counter, smaller
from ..builder import Builder
from ..formulas import Formula

_BLOCK_ROWS = (64, 8, 1)
_STAIR_ROWS = 192


class Span(NamedTuple):
    start: Extent
    length: Extent


def part(x: Formula, rows: Span, columns: Span) -> Formula:
    """View a block of each matrix."""
    return x.along(len(x.shape) - 2, *rows).along(len(x.shape) - 1, *columns)


def swapped(x: Formula) -> Formula:
    """Transpose each matrix."""
    *batch, rows, columns = range(len(x.shape))
    return x.transposed([*batch, columns, rows])


def element(x: Formula, row: Index, column: Index) -> Expr:
    """Give an element of each matrix, in a kernel whose first axes are the batch."""
    batch = [Index.along(axis) for axis in range(len(x.shape) - 2)]
    return x.viewed((*x.shape[:-2], 0, 0, 0), [*batch, row, column]).expr


@contextmanager
def each_block(low: Builder, rows: Span, size: int) -> Iterator[tuple[Span, Span]]:
    """Put the kernels that are added meanwhile in a loop. Give a block of the rows, and all that follow."""
    if rows.length == 1 or (isinstance(most := at_start(rows.length), int) and most <= size > 1):
        yield rows, Span(0, 0)
        return
    counter, first = new_counter(), len(low.tasks)
    start, left = rows.start + counter * size, rows.length - counter * size
    is_even = rows.length % size == 0
    yield (
        Span(start, size if is_even else smaller(left, size)),
        Span(start + size, left - size if is_even else larger(left - size, 0)),
    )
    low.tasks[first:] = [Block(tuple(low.tasks[first:]), counter=counter, count=ceil_div(rows.length, size))]


def subtract_product(low: Builder, target: Formula, left: Formula, right: Formula) -> None:
    """Do `target -= left @ right`."""
    outer, terms = len(target.shape), left.shape[-1]
    row, column, term = (Index.along(axis) for axis in range(outer - 2, outer + 1))
    shape, batch = (*target.shape, terms), [Index.along(axis) for axis in range(outer - 2)]
    a, b = left.viewed(shape, [*batch, row, term]).expr, right.viewed(shape, [*batch, term, column]).expr
    if terms == 1:
        low.write(target, Formula(target.shape, call("fma", call("neg", a), b, target.expr)), "set")
        return
    if target.shape[-1] == 1:  # A matrix times a vector reads each element once, as any reduction does.
        total = Fold(target.dtype, "add", (call("mul", a, b),), frozenset([outer]), False)
    else:
        total = Fold(target.dtype, "dot", (a, b), frozenset([outer]), False)
    low.add(Kernel(shape, outer, (Store(target.access, call("sub", target.expr, total), "set"),)))


class Elimination(NamedTuple):
    """`work[i] -= multipliers[i, r] * finished[r]` for each i after r, once `finish(r, rest)` has run.

    `rest` are the later rows of r's own block. `prepare` gets a larger block and its rest, before their
    product. If it `is_triangular`, most of what lies below the diagonal is left alone.
    """

    work: Formula
    finished: Formula
    multipliers: Formula
    finish: Callable[[Span, Span], None]
    prepare: Callable[[Span, Span], None] = lambda block, rest: None
    is_triangular: bool = False

    def run(self, low: Builder, rows: Span, sizes: Sequence[int] = _BLOCK_ROWS) -> None:
        with each_block(low, rows, sizes[0]) as (block, rest):
            if not sizes[1:]:
                self.finish(block, rest)
                self._update(low, block, rest)
                return
            self.run(low, block, sizes[1:])
            if rest.length != 0:
                # A loop of one pass, or of none after the last block, which alone may be short.
                with each_block(low, Span(block.start, smaller(rest.length, 1)), 1) as (first, _):
                    self.prepare(whole := Span(first.start, sizes[0]), rest)
                    self._update(low, whole, rest)

    def _update(self, low: Builder, block: Span, rest: Span) -> None:
        width = self.work.shape[-1]
        if not self.is_triangular:
            self._subtract(low, block, rest, Span(0, width))
            return
        with each_block(low, rest, _STAIR_ROWS) as (stair, _):
            self._subtract(low, block, stair, Span(stair.start, larger(width - stair.start, 0)))

    def _subtract(self, low: Builder, block: Span, rows: Span, columns: Span) -> None:
        left, right = part(self.multipliers, rows, block), part(self.finished, block, columns)
        subtract_product(low, part(self.work, rows, columns), left, right)


def zeros_like(low: Builder, x: Formula) -> Formula:
    return low.copy(Formula(x.shape, const(0, x.dtype)))


def substitute(low: Builder, lower: Formula, work: Formula, finished: Formula, is_unit: bool) -> None:
    """Solve a lower triangular system from `work`, which is spoilt, into `finished` (TRSM)."""
    columns = Span(0, work.shape[-1])

    def finish(row: Span, rest: Span) -> None:
        given = part(work, row, columns)
        value = given.expr if is_unit else call("div", given.expr, part(lower, row, row).expr)
        low.write(part(finished, row, columns), Formula(given.shape, value), "set")

    Elimination(work, finished, lower, finish).run(low, Span(0, work.shape[-2]))


def solved(low: Builder, lower: Formula, b: Formula, is_unit: bool = False) -> Formula:
    finished = zeros_like(low, b)
    substitute(low, low.stored(lower), low.copy(b), finished, is_unit)
    return finished


def upper_factor(low: Builder, a: Formula) -> Formula:
    """Give Cholesky's factor (POTRF). If there is none, some element of the diagonal is not positive."""
    work, upper, n = low.copy(a), zeros_like(low, a), a.shape[-1]

    def finish(row: Span, rest: Span) -> None:
        given = part(work, row, columns := Span(row.start, n - row.start))
        value = call("div", given.expr, call("sqrt", part(work, row, row).expr))
        low.write(part(upper, row, columns), Formula(given.shape, value), "set")

    Elimination(work, upper, swapped(upper), finish, is_triangular=True).run(low, Span(0, n))
    return upper
