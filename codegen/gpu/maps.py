"""Kernels whose points are all independent. Neighbouring threads take neighbouring elements, or vectors."""

from __future__ import annotations

import functools
from collections.abc import Callable

from ...runtime.extents import Extent, Sizes, ceil_div, product
from ..ir.dtypes import itemsize
from ..maths.costs import total_cost
from .transposes import crossing_in, write_transposing_map
from .vectors import divides, is_aligned_run, store_run, widest
from .writer import Point, Writer, busy_threads

_BYTES_UNDER_WAY = 32  # For each thread. With fewer, a card's threads cannot keep its memory busy.
_MOST_TURNS, _MOST_UNROLLED_COST = 4, 800


def _vector_width(writer: Writer, sizes: Sizes) -> int:
    """A small map is quickest spread over as many threads as it has points."""
    kernel = writer.kernel
    last = len(kernel.shape) - 1
    if sizes(product(kernel.shape)) < busy_threads(writer.target):
        return 1
    width = min(widest(store.target.dtype) for store in kernel.stores)
    width = min([width, *(widest(load.dtype) for load in kernel.loads if load.index.stride(last) == 1)])
    while width > 1 and not all(is_aligned_run(store.target, last, width) for store in kernel.stores):
        width //= 2
    return width


def _turns(writer: Writer, sizes: Sizes, width: int) -> int:
    """Count the items that each thread takes, with all their loads under way at once."""
    kernel, turns = writer.kernel, 1
    if writer.target.vector_bytes or writer.is_within_block:
        return 1
    nbytes = width * sum(itemsize(x.dtype) for x in kernel.loads if len(x.axes) == len(kernel.shape))
    most = min(
        _MOST_TURNS,
        _BYTES_UNDER_WAY // max(nbytes, 1),
        _MOST_UNROLLED_COST // (width * total_cost(kernel.expressions)),
        sizes(product(kernel.shape)) // (2 * width * busy_threads(writer.target)),
    )
    while 2 * turns <= most:
        turns *= 2
    return turns


def _for_each(writer: Writer, count: Extent, turns: int, visit: Callable[[str], None]) -> None:
    if turns == 1:
        with writer.each_thread(count) as item:
            return visit(item)
    span, end = turns * writer.threads, writer.extent(count)
    with writer.each_block(ceil_div(count, span)) as block:
        first, is_whole = writer.integer(f"{block} * {span} + thread", "first"), divides(span, count)
        with (
            writer.when(*[f"({block} + 1) * {span} <= {end}"] * (not is_whole)),
            writer.unrolled(turns) as turn,
        ):
            visit(writer.integer(f"{first} + {turn} * {writer.threads}", "item"))
        if not is_whole:
            with writer.scope("else"), writer.loop(first, end, str(writer.threads), unroll=1) as item:
                visit(item)


def _store_item(writer: Writer, width: int, item: str) -> None:
    kernel = writer.kernel
    if width == 1:
        return Point(writer).at_item(item, range(len(kernel.shape))).store(kernel.stores)
    *leading, length = kernel.shape
    last = len(leading)
    *row, run = writer.split(item, [*leading, ceil_div(length, width)])
    start = writer.integer(f"{run} * {width}")
    point = Point(writer).at(dict(enumerate([*row, start])))
    if divides(width, length):
        return store_run(point, last, width, {})
    with writer.when(f"{start} + {width} <= {writer.extent(length)}"):
        store_run(point.at({}), last, width, {})
    with writer.scope("else"), writer.loop(start, writer.extent(length), unroll=1) as place:
        point.at({last: place}).store(kernel.stores)


def write_map(writer: Writer, sizes: Sizes) -> None:
    if crossing := crossing_in(writer, sizes):
        return write_transposing_map(writer, crossing)
    shape, width = writer.kernel.shape, _vector_width(writer, sizes)
    count = product(shape) if width == 1 else product(shape[:-1]) * ceil_div(shape[-1], width)
    _for_each(writer, count, _turns(writer, sizes, width), functools.partial(_store_item, writer, width))
