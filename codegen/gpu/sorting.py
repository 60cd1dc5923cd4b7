"""A stable merge sort, in which each element has a thread that finds its own place by binary search.

The first pass merges single elements into short runs. Each later one merges a few neighbouring runs.
"""

from __future__ import annotations

from dataclasses import dataclass

from ...runtime.extents import Extent, less, product
from ..emit.dialect import is_float
from ..ir.expressions import Buffer, Expr, Index, Load, Parameter, Position, load, move_axes
from ..ir.kernel import Kernel, Schedule, Store
from .writer import Point, Writer

_ONE_PASS_LENGTH = 1024  # Comparing all pairs of so few costs less than more launches would.
_FIRST_RUNS, _LATER_RUNS = 64, 4
_LONGEST = 2**38  # More elements than any card holds.
_RANK = Parameter("int64", "rank")


@dataclass(frozen=True)
class Merge(Schedule):
    """Merges each group of `runs` sorted runs of `width` keys. Its stores are made at an element's _RANK."""

    key: Expr
    width: int
    runs: int

    @property
    def operands(self) -> list[Expr]:
        return [self.key]


def _at_rank(target: Load, kernel: Kernel) -> Load:
    axes = {axis: Index.along(axis) for axis in range(kernel.outer)}
    moved = move_axes([target], axes | {kernel.outer: Index(0, (), ((_RANK, 1),))})[target]
    assert isinstance(moved, Load)
    return moved


def sort_pieces(kernel: Kernel) -> list[Kernel]:
    """Where the length is a symbol there are passes for any length, and those not needed have no points."""
    [store], [fold], shape, outer = kernel.stores, kernel.folds, kernel.shape, kernel.outer
    assert store.value is fold
    [key], length, points, sites = fold.args, shape[outer], product(shape), kernel.sites
    place: Expr = Position("int64", Index.along(outer))
    # Passes take turns to write the two halves of these.
    keys, places = (Buffer(dtype, 2 * points, kernel.site) for dtype in (key.dtype, "int64"))

    def half(buffer: Buffer, number: Extent) -> Load:
        return load(buffer, Index.dense(shape) + Index(points * (number % 2)))

    pieces: list[Kernel] = []
    if not isinstance(key, Load):  # Each key is read many times.
        pieces.append(Kernel(shape, len(shape), (Store(half(keys, 0), key),), sites=sites))
        key = half(keys, 0)
    width, runs = 1, _ONE_PASS_LENGTH if less(_ONE_PASS_LENGTH, length) == 0 else _FIRST_RUNS
    passes: Extent = 0
    for number in range(1, _LONGEST.bit_length()):
        needed = less(width, length) if number > 1 else 1
        is_last = less(width * runs, length) == 0
        results = (
            [(store.target, place)] if is_last else [(half(keys, number), key), (half(places, number), place)]
        )
        stores = tuple(Store(_at_rank(target, kernel), value) for target, value in results)
        own_shape = (*shape[:outer], length * needed)
        pieces.append(Kernel(own_shape, outer, stores, sites=sites, schedule=Merge(key, width, runs)))
        if is_last:
            return pieces
        key, place, passes = half(keys, number), half(places, number), passes + needed
        width, runs = width * runs, _LATER_RUNS
        if width >= _LONGEST:
            break
    return [*pieces, Kernel(shape, len(shape), (Store(store.target, half(places, passes)),), sites=sites)]


def _precedes(a: str, b: str, dtype: str) -> str:
    return f"({a} < {b} || ({b} != {b} && {a} == {a}))" if is_float(dtype) else f"({a} < {b})"


def write_merge(writer: Writer) -> None:
    kernel, merge = writer.kernel, writer.kernel.schedule
    assert isinstance(merge, Merge)
    axis, key, length = kernel.outer, merge.key, writer.extent(kernel.shape[kernel.outer])
    width = "1" if merge.width == 1 else writer.arguments.scalar(merge.width)  # So passes share their text.
    with writer.each_thread(product(kernel.shape)) as item:
        point = Point(writer).at_item(item, range(axis + 1))
        own, place = point.value(key), point.coordinates[axis]
        first = writer.integer(f"{place} - {place} % ({width} * {merge.runs})", "first")
        rank = point.values[_RANK] = writer.integer(first, "rank")

        def goes_before(other_place: str) -> str:
            other = point.at({axis: other_place}).value(key)
            earlier, later = _precedes(own, other, key.dtype), _precedes(other, own, key.dtype)
            return f"({other_place} < {place} ? !{earlier} : {later})"

        with writer.loop(first, writer.least(f"{first} + {width} * {merge.runs}", length), width) as start:
            if merge.width == 1:
                writer.line(f"{rank} += {goes_before(start)};")
            else:
                low, high = writer.integer(start, "low"), writer.least(f"{start} + {width}", length, "high")
                writer.line(f"if ({start} <= {place} && {place} < {high}) {low} = {high} = {place};")
                with writer.scope(f"while ({low} < {high})"):
                    middle = writer.integer(f"{low} + ({high} - {low}) / 2", "middle")
                    writer.line(f"if {goes_before(middle)} {low} = {middle} + 1; else {high} = {middle};")
                writer.line(f"{rank} += {low} - {start};")
        point.store(kernel.stores)
