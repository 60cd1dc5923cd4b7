"""Kernels whose points are all independent. Neighbouring threads take neighbouring elements, or vectors."""

from __future__ import annotations

from ...runtime.extents import Sizes, ceil_div, product
from .transposes import crossing_in, write_transposing_map
from .vectors import divides, is_aligned_run, store_run, widest
from .writer import Point, Writer, busy_threads


def _vector_width(writer: Writer, sizes: Sizes) -> int:
    """A small map is quickest spread over as many threads as it has points."""
    kernel = writer.kernel
    last = len(kernel.shape) - 1
    if sizes(product(kernel.shape)) < busy_threads(writer.target):
        return 1
    width = min(widest(store.target.dtype) for store in kernel.stores)
    width = min([width, *(widest(load.dtype) for load in kernel.loads if load.index.stride(last) == 1)])
    return width if all(is_aligned_run(store.target, last, width) for store in kernel.stores) else 1


def write_map(writer: Writer, sizes: Sizes) -> None:
    if crossing := crossing_in(writer, sizes):
        return write_transposing_map(writer, crossing)
    kernel, width = writer.kernel, _vector_width(writer, sizes)
    if width == 1:
        with writer.each_thread(product(kernel.shape)) as item:
            Point(writer).at_item(item, range(len(kernel.shape))).store(kernel.stores)
        return
    *leading, length = kernel.shape
    last, runs = len(leading), ceil_div(length, width)
    with writer.each_thread(product(leading) * runs) as item:
        *row, run = writer.split(item, [*leading, runs])
        start = writer.integer(f"{run} * {width}")
        point = Point(writer).at(dict(enumerate([*row, start])))
        if divides(width, length):
            store_run(point, last, width, {})
            return
        with writer.when(f"{start} + {width} <= {writer.extent(length)}"):
            store_run(point.at({}), last, width, {})
        with writer.scope("else"), writer.loop(start, writer.extent(length), unroll=1) as place:
            point.at({last: place}).store(kernel.stores)
