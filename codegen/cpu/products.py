"""Matrix products (GEMM, matmul) and convolutions: a register tile, and an epilogue on its sums in L1.

for each task:  a batch, a block of columns and a block of rows
    for each block of the inner axes:
        pack the panels, which then stay in L2
        for each strip of rows, one tile high:
            run the tile along the strip
            after the last block, make the kernel's stores from the strip's sums
"""

from __future__ import annotations

from ...runtime.extents import Extent, ceil_div, larger, product, round_up
from ...runtime.plan import ALIGNMENT, PoolSchedule
from ...runtime.target import CpuTarget
from ..emit.routine import Routine
from ..ir.dtypes import itemsize
from ..ir.kernel import Kernel
from .body import KernelBody, can_repeat, lanes_for
from .packing import Packer
from .register_tile import RegisterTile
from .tiled import LINE_BYTES, Writer, schedule_of

_PREFETCH_DEPTH = 16  # A shallower tile is over before a prefetch could arrive.


class _Product(Writer):
    def __init__(self, kernel: Kernel, body: KernelBody) -> None:
        super().__init__(kernel, body)
        self.register_tile = RegisterTile(kernel, body)
        rest = self.columns % self.tile.width
        vectors = ceil_div(rest, self.tile.lanes) if isinstance(rest, int) and rest else self.tile.vectors
        is_ragged = self.stores_directly and self.columns % self.tile.lanes != 0
        self.forms = [
            (self.tile.vectors, False),
            (vectors, is_ragged or (self.stores_directly and not isinstance(rest, int))),
        ]

    def place_of_sums(self) -> str:
        """Give the start of row `r` of the strip's sums."""
        kernel, columns = self.kernel, self.blocks.columns
        if not self.stores_directly:
            return f"block_sums + ({'' if self.in_one_block else 'top - first_row + '}r) * {columns}"
        target, axes = kernel.stores[0].target, [*self.tile.batch_axes(kernel), *self.tile.row_axes]
        place = self.offset(target, axes, with_start=True)
        return f"{self.body.arguments.buffer(target.buffer)} + {place} + start"

    def point_at_rows(self) -> None:
        """Rows beyond the last repeat it: their sums are computed, and never stored."""
        body, tile = self.body, self.tile
        body.line(f"const {self.element} *rows[{tile.height}];")
        body.line(f"{self.element} *sums[{tile.height}];")
        extremes = [[body.declare("int64_t", far) for far in ("1LL << 62", "-1")] for _ in tile.bounds]
        with body.loop("r", tile.height):
            self.find_row("r")
            body.line(f"rows[r] = left + {self.offset(tile.scalars, tile.row_axes)};")
            body.line(f"sums[r] = {self.place_of_sums()};")
            for bound, (least, most) in zip(tile.bounds, extremes, strict=True):
                place = body.offset(bound.place)
                body.line(f"{least} = lesser({least}, {place}), {most} = -lesser(-{most}, -({place}));")
        limits = []
        for axis in self.register_tile.ranged:
            first = axis == self.inner[0]
            start, stop = "0", "depth" if first else body.extent(self.kernel.shape[axis])
            for bound, (least, most) in zip(tile.bounds, extremes, strict=True):
                if bound.axis == axis:
                    start = f"-lesser(0, {most} + {'done' if first else 0} - {bound.low})"
                    stop = f"lesser({stop}, {bound.high} - {least} - {'done' if first else 0})"
            limits += [start, stop]
        body.line(f"const int64_t range[] = {{{', '.join(limits) or 0}}};")

    def prefetch_epilogue(self) -> None:
        """What the epilogue will read and write arrives while the tile computes."""
        body, tile, kernel = self.body, self.tile, self.kernel
        depth = kernel.inner_points
        if (
            tile.column_axis is None
            or len(tile.row_axes) != 1
            or (isinstance(depth, int) and depth < _PREFETCH_DEPTH)
        ):
            return
        wanted = [
            access
            for access in dict.fromkeys(kernel.accesses)
            if not access.operands and not access.axes & kernel.inner
            if access.index.stride(tile.column_axis) == 1 and tile.row_axes[0] in access.axes
        ]
        with body.block(f"if (done + depth >= {body.extent(self.steps)})"), body.loop("r", tile.height):
            body.line(f"const int64_t i{tile.row_axes[0]} = top + r;")
            body.line(f"const int64_t i{tile.column_axis} = start + p * {tile.width};")
            for access in wanted:
                size = itemsize(access.dtype)
                for at in range(0, tile.width, LINE_BYTES // size):
                    body.line(f"__builtin_prefetch({body.address(access)} + {at});")

    def epilogue(self) -> None:
        body, tile, kernel = self.body, self.tile, self.kernel
        assert kernel.dot
        with body.loop("r", tile.height, axes=tile.row_axes):
            body.line(f"if (!({self.find_row('r')})) break;")
            body.line(f"const {self.element} *row = sums[r];")
            if tile.column_axis is None:
                body.define(kernel.dot, "row[0]", is_vector=False)
                body.store(kernel.stores)
                return
            ragged = self.columns % body.vectors.lanes != 0
            last_width = (self.columns - 1) % self.blocks.columns + 1 if ragged else body.vectors.lanes
            for _ in body.vector_steps("start", "start + width", last_width, can_repeat(kernel)):
                place = f"row + (i{tile.column_axis} - start)"
                body.define(kernel.dot, body.vectors.load(self.dtype, place), is_vector=True)
                body.store(kernel.stores)

    def strip(self) -> None:
        body, tile, blocks, kernel = self.body, self.tile, self.blocks, self.kernel
        self.point_at_rows()
        if self.strips:
            body.line(f"rows[0] = {self.place_of_strip()};")
        elif blocks.packs_scalars:
            Packer(kernel, body).pack_scalars()
            body.line("rows[0] = strip;")
        resumes = kernel.stores[0].mode == "resume"
        if resumes and not self.stores_directly:
            self.fetch_sums()
        panel, stride = f"packed + p * {body.extent(self.panel_size)}", str(tile.width)
        if blocks.packing == "edge":
            panel = f"p < whole_panels ? source + p * {tile.width} : {panel}"
            stride = f"p < whole_panels ? {body.extent(tile.panels.index.stride(self.inner[0]))} : {stride}"
        resume = "1" if resumes else "done > 0"
        arguments = f"(scalars, rows, {panel}, {stride}, sums, p * {tile.width}, width, range, {resume});"
        with body.loop("p", "panels"):
            self.prefetch_epilogue()
            whole, edge = (f"{RegisterTile.name(*form)}{arguments}" for form in self.forms)
            body.line(whole if whole == edge else f"if (p < whole_panels) {whole} else {edge}")
        if not self.stores_directly:
            with body.block(f"if (done + depth >= {body.extent(self.steps)})"):
                self.epilogue()

    def fetch_sums(self) -> None:
        body, tile, target = self.body, self.tile, self.kernel.stores[0].target
        with body.block("if (done == 0)"), body.loop("r", tile.height):
            self.find_row("r")
            column = "column" if tile.column_axis is None else f"i{tile.column_axis}"
            with body.loop(column, "start + width", start="start"):
                body.line(f"sums[r][{column} - start] = {body.address(target)}[0];")

    def one_task(self) -> None:
        body, tile, blocks, kernel = self.body, self.tile, self.blocks, self.kernel
        steps = body.extent(self.steps)
        self.find_columns(f"column_block * {blocks.columns}", blocks.columns)
        body.line(f"const int64_t first_row = row_block * {blocks.rows};")
        with body.loop("done", body.extent(larger(self.steps, 1)), step=blocks.depth):
            body.line(f"const int64_t depth = lesser({blocks.depth}, {steps} - done);")
            self.find_operand("left", tile.scalars, "done")
            if self.packed:
                place = f"start / {tile.width} * {body.extent(self.panel_size)}"
                place += f" + {body.offset(self.packed_index)}"
                place += f" + done * {body.extent(self.step_points * tile.width)}"
                body.line(f"const {self.element} *packed = {body.arguments.buffer(self.packed)} + {place};")
            else:
                self.find_operand("source", tile.panels, "done")
                # The task before had the same panels, unless it was the last block of rows.
                stale = f"(task == begin || row_block == 0 || {steps} > {blocks.depth})"
                with body.block(
                    f"if ({stale} && {'whole_panels < panels' if blocks.packing == 'edge' else 1})"
                ):
                    Packer(kernel, body).pack()
            bottom = f"lesser(first_row + {blocks.rows}, {body.extent(self.rows)})"
            with body.loop("top", bottom, start="first_row", step=tile.height):
                self.strip()

    def routine(self) -> Routine:
        body, kernel, tile, blocks = self.body, self.kernel, self.tile, self.blocks
        tiles = "".join(self.register_tile.function(*form) for form in sorted(set(self.forms)))
        areas = {
            "packed": 0 if self.packed else blocks.columns // tile.width * self.panel_size,
            "block_sums": blocks.columns
            * (tile.height if self.in_one_block else blocks.rows)
            * (not self.stores_directly),
            "strip": blocks.depth * tile.height if blocks.packs_scalars == "task" else 0,
        }
        scratch: Extent = 0
        for name, elements in areas.items():
            body.line(f"{self.element} *const {name} = ({self.element} *)(scratch + {body.extent(scratch)});")
            scratch += round_up(elements * self.size, ALIGNMENT)
        batch = tile.batch_axes(kernel)
        cuts = [
            ("column_block", ceil_div(self.columns, blocks.columns)),
            ("row_block", ceil_div(self.rows, blocks.rows)),
        ]
        counts = {f"i{axis}": kernel.shape[axis] for axis in batch} | dict(
            cuts[:: -1 if blocks.rows_first else 1]
        )
        with body.tasks(batch):
            body.unravel("task", counts)
            self.one_task()
        points = (
            product(kernel.shape[axis] for axis in batch) * self.rows * round_up(self.columns, tile.lanes)
        )
        work = points * (self.steps * self.step_points + 8) // (2 * tile.lanes)
        return body.routine(PoolSchedule(product(counts.values()), work, scratch), tiles)


def emit_product(kernel: Kernel, target: CpuTarget) -> Routine:
    column_axis = schedule_of(kernel).tile.column_axis
    return _Product(kernel, KernelBody(target, lanes_for(kernel, column_axis, target), column_axis)).routine()
