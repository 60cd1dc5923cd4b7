"""Maps that transpose. A tile passes through shared memory, so that both sides of it are coalesced."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ...runtime.extents import Sizes, ceil_div, product
from ..ir.dtypes import itemsize
from ..ir.expressions import Load
from .writer import Point, Writer, stored_value

_SIDE, _AREA, _LEAST_POINTS = 32, 1024, 1 << 14


class Crossing(NamedTuple):
    """The accesses that run along `axis`, where the others run along the last one."""

    axis: int
    accesses: list[Load]
    tile: tuple[int, int]  # Along those two axes.


def crossing_in(writer: Writer, sizes: Sizes) -> Crossing | None:
    kernel, found = writer.kernel, dict[int, list[Load]]()
    last, points = len(kernel.shape) - 1, sizes(product(kernel.shape))
    for access in dict.fromkeys(kernel.accesses):
        steps = {axis: abs(sizes(stride)) for axis, stride in access.index.strides}
        is_amended = access.buffer in kernel.reads + kernel.amends and access.buffer in kernel.writes
        if steps.get(last, 0) > 1 and 1 in steps.values() and not access.operands and not is_amended:
            found.setdefault(min(steps, key=steps.__getitem__), []).append(access)
    if not found or points < _LEAST_POINTS or writer.target.vector_bytes or writer.is_within_block:
        return None
    axis = max(found, key=lambda axis: len(found[axis]))
    down, across = (max(sizes(kernel.shape[each]), 1) for each in (axis, last))
    # A short axis is taken whole, and the tile is then longer the other way.
    height = min(down, _SIDE * max(_SIDE // across, 1))
    width = min(across, _SIDE * max(_AREA // _SIDE // height, 1))
    nbytes = sum(itemsize(access.dtype) for access in found[axis]) * height * (width | 1)
    return Crossing(axis, found[axis], (height, width)) if nbytes <= writer.target.shared_bytes else None


def write_transposing_map(writer: Writer, crossing: Crossing) -> None:
    kernel, (height, width) = writer.kernel, crossing.tile
    axes, pitch, grid = (crossing.axis, len(kernel.shape) - 1), width | 1, list(kernel.shape)
    for axis, length in zip(axes, crossing.tile, strict=True):
        grid[axis] = ceil_div(grid[axis], length)
    tiles = {x: writer.shared(x.dtype, height * pitch, f"turned{k}") for k, x in enumerate(crossing.accesses)}
    read = [access for access in tiles if access in kernel.loads]
    written = [store for store in kernel.stores if store.target in tiles]

    with writer.each_block(product(grid)) as block:
        corner = Point(writer).at(dict(enumerate(writer.split(block, grid))))

        @contextmanager
        def each_point(is_crossed: bool) -> Iterator[tuple[Point, str]]:
            with writer.loop(
                "thread", str(height * width), str(writer.threads), unroll=1 + 3 * is_crossed
            ) as item:
                down, across = (
                    (f"{item} % {height}", f"{item} / {height}")
                    if is_crossed
                    else (f"{item} / {width}", f"{item} % {width}")
                )
                places = {
                    axis: writer.integer(f"{corner.coordinates[axis]} * {length} + {within}")
                    for axis, length, within in zip(axes, crossing.tile, (down, across), strict=True)
                }
                with writer.when(*(f"{places[axis]} < {writer.extent(kernel.shape[axis])}" for axis in axes)):
                    yield corner.at(places), f"{down} * {pitch} + {across}"
            writer.barrier(shared_only=True)

        if read:
            with each_point(True) as (point, slot):
                for access in read:
                    writer.line(f"{tiles[access]}[{slot}] = {point.element(access)};")
        with each_point(False) as (point, slot):
            point.values.update({x: writer.variable(x.dtype, f"{tiles[x]}[{slot}]") for x in read})
            for store in written:
                writer.line(f"{tiles[store.target]}[{slot}] = {point.value(stored_value(store))};")
            point.store([store for store in kernel.stores if store not in written])
        if written:
            with each_point(True) as (point, slot):
                for store in written:
                    writer.line(f"{point.element(store.target)} = {tiles[store.target]}[{slot}];")
