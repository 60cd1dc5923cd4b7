"""The LU factors of a matrix, with partial pivoting (GETRF).

The transpose is eliminated, so that the search for a pivot runs along a row. Nothing is swapped: a column
that has had its turn is masked, and the factors are gathered into order at the end.
"""

from __future__ import annotations

from typing import NamedTuple

from ...codegen.ir.expressions import (
    Combiner,
    Expr,
    Fold,
    Index,
    Position,
    call,
    compare,
    confined,
    const,
    number,
)
from ...codegen.ir.kernel import Kernel, Store
from ...runtime.extents import Extent, at_start
from ..builder import Builder
from ..formulas import Formula
from .elimination import Elimination, Span, element, part, substitute, swapped, zeros_like


class Factors(NamedTuple):
    """`lower @ upper` is the matrix with its rows in `order`. `lower` has a diagonal of ones, unstored."""

    lower: Formula
    upper: Formula
    order: Formula


def picked_columns(x: Formula, order: Formula) -> Formula:
    """Give `x[:, order[0]]`."""
    rows, columns = (Index.along(len(x.shape) - k) for k in (2, 1))
    lookup = Index(0, (), ((element(order, Index(), columns), 1),))
    shape = (*x.shape[:-1], order.shape[-1])
    return x.viewed(shape, [*map(Index.along, range(len(x.shape) - 2)), rows, lookup])


def _pivot_step(low: Builder, row: Formula, scaled: Formula, taken: Formula, place: Formula) -> None:
    """Take the largest of a row's elements that are not yet `taken`, and divide the others by it."""
    n, last = row.shape[-1], len(row.shape) - 1
    column, zero = Position("int64", Index.along(last)) if n != 1 else number(0), const(0, row.dtype)

    def over_row(op: Combiner, value: Expr) -> Expr:
        return value if n == 1 else Fold(value.dtype, op, (value,), frozenset([last]), False)

    size = call("select", taken.expr, const(-1, row.dtype), call("abs", row.expr))
    is_largest = call("or", compare("eq", size, over_row("maximum", size)), compare("isnan", size))
    chosen = confined(over_row("minimum", call("select", is_largest, column, number(n))), n)
    pivot = element(row, Index(), Index(0, (), ((chosen, 1),)))
    is_taken = call("or", taken.expr, compare("eq", column, chosen))
    ratio = call(
        "select", call("or", is_taken, compare("eq", pivot, zero)), zero, call("div", row.expr, pivot)
    )
    stores = (Store(scaled.access, ratio, "set"), Store(taken.access, is_taken, "set"))
    low.add(
        Kernel(
            row.shape,
            last,
            (*stores, Store(place.access, chosen, "set")),
            "interleaved" if n != 1 else "sequential",
        )
    )


def factored(low: Builder, a: Formula) -> Factors:
    *batch, n = a.shape[:-1]
    work, scaled, upper = low.copy(swapped(a)), zeros_like(low, a), zeros_like(low, a)
    taken, order = (low.copy(Formula((*batch, 1, n), const(0, dtype))) for dtype in ("bool", "int64"))
    whole, first = Span(0, n), Span(0, 1)

    def at_pivots(x: Formula, rows: Span, steps: Span) -> Formula:
        return swapped(picked_columns(part(x, rows, whole), part(order, first, steps)))

    def finish(row: Span, rest: Span) -> None:
        _pivot_step(low, part(work, row, whole), part(scaled, row, whole), taken, part(order, first, row))
        rows = Span(row.start, rest.length + 1)
        low.write(part(upper, row, rows), at_pivots(work, rows, row), "set")

    def prepare(block: Span, rest: Span) -> None:
        """Find the block's rows of `upper`, from rows that have not been kept up to date."""
        room: Extent = at_start(rest.length)
        given = part(
            low.allocate(a.dtype, (*batch, block.length, room)), Span(0, block.length), Span(0, rest.length)
        )
        low.write(given, at_pivots(work, rest, block))
        substitute(
            low, low.copy(at_pivots(scaled, block, block)), given, part(upper, block, rest), is_unit=True
        )

    Elimination(work, scaled, swapped(upper), finish, prepare).run(low, whole)
    return Factors(at_pivots(scaled, whole, whole), upper, order)
