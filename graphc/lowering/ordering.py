"""Lowering rules for sorting and searching, and for a sort of which only one end is read (top-k).

The k largest elements of a row lie in the k chunks of it that have the largest maxima. So one pass finds
those, and only the maxima and the chosen chunks are sorted. Ties and NaN fall as in the whole sort.
"""

from __future__ import annotations

from dataclasses import replace

from ..codegen.ir.expressions import Combiner, Expr, Index, Position, call, cast, compare, const, number
from ..codegen.ir.keys import sort_key
from ..core.ops.reduction import ArgSort
from ..core.ops.searching import SearchSorted
from ..core.types import FLOATS
from ..core.variable import Apply
from ..runtime.extents import Extent, Shape, less
from .formulas import Formula
from .walker import Lowering

_LEAST_SAVING = 64  # A row is sorted whole unless it is so many times as long as the end that is read.
_SHORTEST_CHUNK, _LONGEST_CHUNK = 16, 1024
_PROBES_AT_ONCE = 8  # Of a binary search, in one formula. A length that changes gets a multiple of this.


def argsort(low: Lowering, node: Apply) -> Formula:
    assert isinstance(node.op, ArgSort)
    return low.running("argsort", low[node.inputs[0]], node.op.axis, "int64")


def _at(rows: Formula, shape: Shape, places: Expr) -> Formula:
    """Look up each row at places, which are given over `shape`. Its first axes are those of the rows."""
    return rows.viewed(shape, [*map(Index.along, range(len(rows.shape) - 1)), Index(0, (), ((places, 1),))])


def _end_of_order(low: Lowering, rows: Formula, count: Extent, is_top: bool) -> Formula:
    last = len(rows.shape) - 1
    order = low.running("argsort", rows, last, "int64")
    return order.along(last, rows.shape[last] - count if is_top else 0, count)


def _extremes_of_chunks(low: Lowering, rows: Formula, chunks: Extent, size: int, is_top: bool) -> Formula:
    last = len(rows.shape) - 1
    if rows.dtype == "float16" or (rows.dtype in FLOATS and not is_top):  # NaN is not a minimum here.
        rows = replace(rows, expr=sort_key(rows.expr))
    is_dense = low.layout_of(rows)[-1] == last
    combiner: Combiner = "maximum" if is_top else "minimum"
    return low.fold(combiner, rows.split(last, chunks, size), [last + 1], interleaved=is_dense)


def _selected(low: Lowering, rows: Formula, count: Extent, is_top: bool) -> Formula:
    """Give the first or the last `count` places of each row's order."""
    *lead, length = rows.shape
    last, size = len(lead), _SHORTEST_CHUNK
    while size < _LONGEST_CHUNK and low.guards.holds(less(4 * size * size * count, length)):
        size *= 4
    chunks, rest = length // size, length % size
    best = _end_of_order(low, _extremes_of_chunks(low, rows, chunks, size, is_top), count, is_top)
    best = low.stored(_at(best, best.shape, low.running("argsort", best, last, "int64").expr))

    def offsets(shape: Shape, start: Expr) -> Formula:
        within = Position("int64", Index.along(len(shape) - 1))
        return Formula(shape, call("add", start, within)).placed(shape, range(len(shape)))

    # The elements after the last whole chunk are candidates too.
    places = low.allocate("int64", (*lead, count * size + rest))
    chosen, tail = places.split(last, count, size), places.along(last, count * size, rest)
    low.write(chosen, offsets(chosen.shape, call("mul", best.expr, const(size, "int64"))))
    low.write(tail, offsets(tail.shape, number(chunks * size)))
    ranked = _end_of_order(low, _at(rows, places.shape, places.expr), count, is_top)
    return low.stored(_at(places, ranked.shape, ranked.expr))


def partial_argsort(low: Lowering, node: Apply, first: Extent, stop: Extent) -> Formula | None:
    """Give a sort's result, right only from rank `first` to before `stop`, if those are near one end."""
    assert isinstance(node.op, ArgSort)
    shape, axis = low.shape(node.output), node.op.axis
    for is_top, count in ((False, stop), (True, shape[axis] - first)):
        if low.guards.holds(less(_LEAST_SAVING * count, shape[axis])):
            rows, order = low.along_inner_axes(low.reusable(low[node.inputs[0]]), [axis])
            moves = [Index.along(own) for own in order]
            moves[-1] += Index(count - shape[axis] if is_top else 0)
            return _selected(low, rows, count, is_top).viewed(shape, moves)
    return None


def _precedes(a: Expr, b: Expr) -> Expr:
    if a.dtype not in FLOATS:
        return compare("lt", a, b)
    return call("or", compare("lt", a, b), call("and", compare("isnan", b), compare("eq", a, a)))


def search_sorted(low: Lowering, node: Apply) -> Formula:
    """Write an unrolled binary search, which finds the bits of each result from the highest down."""
    assert isinstance(node.op, SearchSorted)
    (rows, values), shape = (low.reusable(low[x]) for x in node.inputs), low.shape(node.output)
    length, bits = rows.shape[-1], 0
    while low.guards.holds(less(2**bits - 1, length)):
        bits += 1 if isinstance(length, int) else _PROBES_AT_ONCE
    dtype, one = "float32" if values.dtype == "float16" else values.dtype, const(1, "int64")
    found: Expr = const(0, "int64")
    for bit in reversed(range(bits)):
        further = call("add", found, const(2**bit, "int64"))
        place = call("sub", call("minimum", further, number(length)), one)
        element, value = cast(_at(rows, shape, place).expr, dtype), cast(values.expr, dtype)
        passes = (
            call("invert", _precedes(value, element))
            if node.op.side == "right"
            else _precedes(element, value)
        )
        found = call("select", call("and", compare("le", further, number(length)), passes), further, found)
        if bit % _PROBES_AT_ONCE == 0:
            found = low.stored(Formula(shape, found, values.sites)).expr
    return Formula(shape, found)
