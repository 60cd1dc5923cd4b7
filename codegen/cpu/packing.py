"""Copies a product's operands into the order in which a tile reads them: panels, and strips of scalars."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from ...runtime.extents import ceil_div, product
from ...runtime.plan import PoolSchedule
from ...runtime.target import CpuTarget
from ..emit.routine import Routine
from ..ir.kernel import Kernel
from .body import KernelBody
from .tiled import LINE_BYTES, Writer, schedule_of

_STRIP_STEPS = 16
_ROWS_AHEAD = 16  # How far a walk down a matrix prefetches, since hardware does not follow long strides.


class Packer(Writer):
    def pack(self) -> None:
        """From `width` columns at `source`, for `depth` steps of the first inner axis, to `packed`."""
        last, tile = self.inner[-1], self.tile
        length = self.kernel.shape[last]
        long_enough = not isinstance(length, int) or length >= tile.lanes
        if tile.column_stride != 1 and tile.panels.index.stride(last) == 1 and long_enough:
            self._by_transposing()
        else:
            self._by_rows()

    def pack_scalars(self) -> None:
        """From `rows`, for `depth` steps, to `strip`."""
        body, height, step = self.body, self.tile.height, f"i{self.inner[0]}"
        at, to = self.offset(self.tile.scalars, self.inner), f"(strip + {step} * {height})"
        adjacent = " && ".join(f"rows[{r}] == rows[0] + {r}" for r in range(height))
        with body.block(f"if ({adjacent})"), body.loop(step, "depth"):
            body.line(f"__builtin_memcpy({to}, rows[0] + {at}, {height * self.size});")
        with body.block("else"), body.loop(step, "depth"), body.loop("r", height):
            body.line(f"{to}[r] = rows[r][{at}];")

    def _length(self, axis: int) -> str:
        return "depth" if axis == self.inner[0] else self.body.extent(self.kernel.shape[axis])

    @contextmanager
    def _each_step(self, axes: Sequence[int]) -> Iterator[None]:
        with ExitStack() as loops:
            for axis in axes:
                loops.enter_context(self.body.loop(f"i{axis}", self._length(axis)))
            yield

    def _load(self, column: str, count: str | None = None) -> str:
        stride = self.body.extent(self.tile.column_stride)
        if self.tile.column_stride == 1:
            return self.vectors.load(self.dtype, f"from + {column}", count)
        return self.vectors.load_strided(self.dtype, f"from + ({column}) * {stride}", stride, count)

    def _by_rows(self) -> None:
        body, tile, panel = self.body, self.tile, self.body.extent(self.panel_size)
        body.line(f"{self.element} *row = packed;")
        with self._each_step(self.inner):
            body.line(f"const {self.element} *from = source + {self.offset(tile.panels, self.inner)};")
            if self.blocks.packing != "edge":
                ahead = body.extent(tile.panels.index.stride(self.inner[-1]) * _ROWS_AHEAD)
                with body.loop("p", "whole_panels"):
                    for at in range(0, tile.width, tile.lanes):
                        column = f"p * {tile.width} + {at}"
                        if tile.column_stride == 1 and at * self.size % LINE_BYTES == 0:
                            body.line(f"__builtin_prefetch(from + {column} + {ahead});")
                        body.line(
                            self.vectors.store(self.dtype, f"row + p * {panel} + {at}", self._load(column))
                        )
            if self.columns % tile.width != 0:
                with body.block("if (whole_panels < panels)"), body.loop("at", tile.width, step=tile.lanes):
                    body.line(f"const int64_t column = whole_panels * {tile.width} + at;")
                    part = self._load("column", f"lesser(width - column, {tile.lanes})")
                    value = f"column < width ? {part} : ({self.vector}){{0}}"
                    body.line(self.vectors.store(self.dtype, f"row + whole_panels * {panel} + at", value))
            body.line(f"row += {tile.width};")

    def _by_transposing(self) -> None:
        """For an operand that is contiguous along the last inner axis. Spare columns repeat the last one."""
        body, tile, lanes = self.body, self.tile, self.tile.lanes
        panel, stride = body.extent(self.panel_size), body.extent(tile.column_stride)
        with body.loop("column", f"panels * {tile.width}", step=lanes):
            body.line(
                f"{self.element} *row = packed + column / {tile.width} * {panel} + column % {tile.width};"
            )
            starts = [
                body.declare(
                    f"const {self.element} *", f"source + lesser(column + {lane}, width - 1) * {stride}"
                )
                for lane in range(lanes)
            ]
            with self._each_step(self.inner[:-1]):
                body.line(f"int64_t at = {self.offset(tile.panels, self.inner[:-1])};")
                body.line(f"const int64_t stop = at + {self._length(self.inner[-1])};")
                with body.block(f"for (; at + {lanes} <= stop; at += {lanes}, row += {lanes * tile.width})"):
                    loads = ", ".join(self.vectors.load(self.dtype, f"{start} + at") for start in starts)
                    body.line(f"{self.vector} square[] = {{{loads}}};")
                    body.line(self.vectors.transpose(self.dtype, "square"))
                    for lane in range(lanes):
                        body.line(
                            self.vectors.store(self.dtype, f"row + {lane * tile.width}", f"square[{lane}]")
                        )
                with body.block(f"for (; at < stop; at++, row += {tile.width})"):
                    for lane, start in enumerate(starts):
                        body.line(f"row[{lane}] = {start}[at];")


def emit_packing(kernel: Kernel, target: CpuTarget) -> Routine:
    schedule = schedule_of(kernel)
    packer = Packer(kernel, KernelBody(target, schedule.tile.lanes, None))
    return (_all_panels if schedule.packed in kernel.writes else _all_strips)(packer)


def _all_strips(packer: Packer) -> Routine:
    """A task takes a few steps of every row, so it reads a transposed matrix in order."""
    assert packer.strips
    tile, body = packer.tile, packer.body
    steps = body.extent(packer.steps)
    with body.tasks():
        body.line(f"const int64_t start = 0, done = task * {_STRIP_STEPS};")
        body.line(f"const int64_t depth = lesser({_STRIP_STEPS}, {steps} - done);")
        packer.find_operand("left", tile.scalars, "done")
        with body.loop("top", body.extent(packer.rows), step=tile.height):
            body.line(f"{packer.element} *strip = {packer.place_of_strip()};")
            body.line(f"const {packer.element} *rows[{tile.height}];")
            with body.loop("r", tile.height):
                packer.find_row("r")
                body.line(f"rows[r] = left + {packer.offset(tile.scalars, tile.row_axes)};")
            packer.pack_scalars()
    return body.routine(PoolSchedule(ceil_div(packer.steps, _STRIP_STEPS), packer.strips.size // 2))


def _all_panels(packer: Packer) -> Routine:
    """Pack one panel in each task."""
    assert packer.packed
    kernel, tile, body = packer.kernel, packer.tile, packer.body
    destination = body.arguments.buffer(packer.packed)
    counts = {f"i{axis}": kernel.shape[axis] for axis in packer.packed_axes}
    counts["panel"] = ceil_div(packer.columns, tile.width)
    with body.tasks():
        body.unravel("task", counts)
        packer.find_columns(f"panel * {tile.width}", tile.width)
        packer.find_operand("source", tile.panels, "0")
        body.line(f"const int64_t depth = {body.extent(packer.steps)};")
        place = f"{body.offset(packer.packed_index)} + panel * {body.extent(packer.panel_size)}"
        body.line(f"{packer.element} *packed = {destination} + {place};")
        packer.pack()
    return body.routine(PoolSchedule(product(counts.values()), packer.packed.size // 2))
