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
from .tiling import contiguous_axes

_STRIP_STEPS = 16
_LINES_AHEAD = 4  # How far a walk along many rows at once prefetches.
_ROWS_AHEAD = 16  # How far a walk down a matrix prefetches, since hardware does not follow long strides.


class Packer(Writer):
    def pack(self) -> None:
        """From `width` columns at `source`, for `depth` steps of the first inner axis, to `packed`."""
        run = contiguous_axes(self.tile.panels, self.kernel)
        length = product(self.kernel.shape[axis] for axis in run)
        if self.tile.column_stride == 1 or (isinstance(length, int) and length < self.tile.lanes) or not run:
            self._by_rows()
        elif len(run) == 1:
            self._by_transposing()
        else:
            self._by_permuting(run)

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

    @contextmanager
    def _each_vector_of_columns(self) -> Iterator[list[str]]:
        """Point `row` into the panel, and give the start of each column. Spare columns repeat the last."""
        body, tile = self.body, self.tile
        panel, stride = body.extent(self.panel_size), body.extent(tile.column_stride)
        with body.loop("column", f"panels * {tile.width}", step=tile.lanes):
            body.line(
                f"{self.element} *row = packed + column / {tile.width} * {panel} + column % {tile.width};"
            )
            places = (f"source + lesser(column + {lane}, width - 1) * {stride}" for lane in range(tile.lanes))
            yield [body.declare(f"const {self.element} *", place) for place in places]

    def _transpose_square(self, starts: Sequence[str], at: str) -> None:
        loads = ", ".join(self.vectors.load(self.dtype, f"{start} + {at}") for start in starts)
        self.body.line(f"{self.vector} square[] = {{{loads}}};")
        self.body.line(self.vectors.transpose(self.dtype, "square"))

    def _by_transposing(self) -> None:
        """Pack an operand that is contiguous along the last inner axis."""
        body, tile, lanes = self.body, self.tile, self.tile.lanes
        with self._each_vector_of_columns() as starts, self._each_step(self.inner[:-1]):
            body.line(f"int64_t at = {self.offset(tile.panels, self.inner[:-1])};")
            body.line(f"const int64_t stop = at + {self._length(self.inner[-1])};")
            with body.block(f"for (; at + {lanes} <= stop; at += {lanes}, row += {lanes * tile.width})"):
                self._transpose_square(starts, "at")
                for lane in range(lanes):
                    body.line(self.vectors.store(self.dtype, f"row + {lane * tile.width}", f"square[{lane}]"))
            with body.block(f"for (; at < stop; at++, row += {tile.width})"):
                for lane, start in enumerate(starts):
                    body.line(f"row[{lane}] = {start}[at];")

    def _by_permuting(self, run: Sequence[int]) -> None:
        """Pack an operand whose inner axes are one run, in another order than that in which they are summed.

        It is transposed as it lies, and each vector goes to the row of its own step.
        """
        body, tile, lanes, shape = self.body, self.tile, self.tile.lanes, self.kernel.shape
        strides = {axis: tile.panels.index.stride(axis) for axis in run}
        backwards = [axis for axis, stride in strides.items() if isinstance(stride, int) and stride < 0]
        length, first = body.extent(product(shape[axis] for axis in run)), self.inner[0]
        lowest = body.extent(sum(strides[axis] * (shape[axis] - 1) for axis in backwards))
        indices = {
            axis: f"({body.extent(shape[axis] - 1)} - n{axis})" if axis in backwards else f"n{axis}"
            for axis in run
        }
        indices[first] = f"({indices[first]} - done)"
        step = " + ".join(f"{indices[axis]} * {body.extent(product(shape[axis + 1 :]))}" for axis in run)
        with self._each_vector_of_columns() as starts, body.loop("next", length, step=lanes):
            body.line(f"const int64_t at = lesser(next, {length} - {lanes});")
            place = body.declare("const int64_t", f"{lowest} - done * {body.extent(strides[first])} + at")
            for start in starts:
                body.line(
                    f"__builtin_prefetch({start} + {place} + {_LINES_AHEAD * LINE_BYTES // self.size});"
                )
            self._transpose_square(starts, place)
            body.line(f'_Pragma("GCC unroll {lanes}")')
            with body.loop("lane", lanes):
                body.unravel("(at + lane)", {f"n{axis}": shape[axis] for axis in run})
                store = self.vectors.store(self.dtype, f"row + ({step}) * {tile.width}", "square[lane]")
                body.line(f"if ((uint64_t){indices[first]} < (uint64_t)depth) {store}")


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
        body.line(f"const int64_t done = 0, depth = {body.extent(packer.steps)};")
        place = f"{body.offset(packer.packed_index)} + panel * {body.extent(packer.panel_size)}"
        body.line(f"{packer.element} *packed = {destination} + {place};")
        packer.pack()
    return body.routine(PoolSchedule(product(counts.values()), packer.packed.size // 2))
