"""A product once its tile and blocks are chosen, and what the writers of its C have in common."""

from __future__ import annotations

from collections.abc import Collection, Container
from dataclasses import dataclass, replace

from ...runtime.extents import Extent, Sizes, at_start, ceil_div, product, round_up
from ...runtime.target import CpuTarget
from ..ir.axes import dense_index
from ..ir.dtypes import itemsize
from ..ir.expressions import Buffer, Expr, Index, Load, load
from ..ir.kernel import Kernel, Schedule, Store
from .blocking import Blocks, choose_blocks
from .body import KernelBody
from .tiling import Tile, choose_tile
from .vectors import VectorDialect

LINE_BYTES = 64


@dataclass(frozen=True)
class Tiled(Schedule):
    """The schedule of a product (GEMM), or of the kernel that packs one of its operands."""

    tile: Tile
    blocks: Blocks
    packed: Buffer | None  # All the panels, one after another, if they are packed ahead.
    strips: Buffer | None  # Likewise the scalars, a tile's rows side by side.
    packs: bool = False

    @property
    def operands(self) -> list[Expr]:
        return [load(copy, Index()) for copy in (self.packed, self.strips) if copy and not self.packs]


def tiled_pieces(
    kernel: Kernel, target: CpuTarget, sizes: Sizes, steady: Container[Load], is_shared: bool
) -> list[Kernel]:
    """The product, after a kernel for each operand that is packed ahead."""
    tile = choose_tile(kernel, target, sizes, steady)
    blocks = choose_blocks(kernel, tile, target, sizes, steady, is_shared)
    depth = kernel.inner_points

    def copy_of(operand: Load, length: Extent, multiple: int, when: str) -> Buffer | None:
        batches = product(kernel.shape[axis] for axis in tile.batch_axes(kernel) if axis in operand.axes)
        size = at_start(batches * round_up(length, multiple) * depth)
        return Buffer(operand.dtype, size, operand.buffer.site) if when == "ahead" else None

    packed = copy_of(tile.panels, tile.columns(kernel), tile.width, blocks.packing)
    strips = copy_of(tile.scalars, tile.rows(kernel), tile.height, blocks.packs_scalars)
    schedule = Tiled(tile, blocks, packed, strips)
    packing = replace(kernel, prepares=True, schedule=replace(schedule, packs=True))
    copies = ((packed, tile.panels), (strips, tile.scalars))
    stores = (Store(load(buffer, Index()), operand) for buffer, operand in copies if buffer)
    return [*(replace(packing, stores=(store,)) for store in stores), replace(kernel, schedule=schedule)]


def schedule_of(kernel: Kernel) -> Tiled:
    assert isinstance(kernel.schedule, Tiled)
    return kernel.schedule


class Writer:
    def __init__(self, kernel: Kernel, body: KernelBody) -> None:
        self.kernel, self.body, schedule = kernel, body, schedule_of(kernel)
        self.tile, self.blocks = schedule.tile, schedule.blocks
        self.packed, self.strips = schedule.packed, schedule.strips
        self.dtype, self.inner = self.tile.panels.dtype, sorted(kernel.inner)
        self.vectors = VectorDialect(body.helpers, body.vectors.target, self.tile.lanes)
        self.element, self.vector = body.scalars.type(self.dtype), self.vectors.type(self.dtype)
        self.size = itemsize(self.dtype)
        self.rows, self.columns = self.tile.rows(kernel), self.tile.columns(kernel)

    @property
    def steps(self) -> Extent:
        return self.kernel.shape[self.kernel.outer]

    @property
    def step_points(self) -> Extent:
        return product(self.kernel.shape[self.kernel.outer + 1 :])

    @property
    def panel_size(self) -> Extent:
        return at_start(
            (self.steps if self.packed else self.blocks.depth) * self.step_points * self.tile.width
        )

    @property
    def packed_axes(self) -> list[int]:
        """The batch axes along which the panels differ."""
        return [axis for axis in self.tile.batch_axes(self.kernel) if axis in self.tile.panels.axes]

    @property
    def packed_index(self) -> Index:
        """Where a batch's panels start, if they are packed ahead."""
        panels = at_start(ceil_div(self.tile.columns(self.kernel), self.tile.width))
        return dense_index(self.packed_axes, tuple(map(at_start, self.kernel.shape))) * (
            panels * self.panel_size
        )

    @property
    def stores_directly(self) -> bool:
        """Whether the tile writes its sums straight to their place, since there is no epilogue."""
        store, column = self.kernel.stores[0], self.tile.column_axis
        is_plain = len(self.kernel.stores) == 1 and store.value is self.kernel.dot and store.mode != "add"
        return (
            is_plain
            and column is not None
            and store.target.index.stride(column) == 1
            and not store.target.operands
        )

    @property
    def in_one_block(self) -> bool:
        return isinstance(self.steps, int) and self.steps <= self.blocks.depth

    def offset(self, access: Load, axes: Collection[int], with_start: bool = False) -> str:
        strides = tuple((axis, stride) for axis, stride in access.index.strides if axis in axes)
        return self.body.offset(Index(access.index.offset if with_start else 0, strides))

    def place_of_strip(self) -> str:
        """Give the address of the current strip of scalars, if they are packed ahead."""
        assert self.strips
        strips, steps = self.body.arguments.buffer(self.strips), at_start(self.steps)
        return f"{strips} + top * {self.body.extent(steps)} + done * {self.tile.height}"

    def find_row(self, r: str) -> str:
        """Declare the row axes for row `r` of the strip, or for the last row. Gives a test of which."""
        body, tile, shape = self.body, self.tile, self.kernel.shape
        extents = {f"i{axis}": shape[axis] for axis in tile.row_axes}
        if tile.is_level(self.kernel):  # The compiler then finds the place once for the whole strip.
            last = f"i{tile.row_axes[-1]}"
            body.unravel("top", {name if name != last else "first": n for name, n in extents.items()})
            body.line(f"const int64_t {last} = first + {r};")
            return "1"
        if not tile.across:
            body.unravel(
                body.declare("const int64_t", f"lesser(top + {r}, {body.extent(self.rows)} - 1)"), extents
            )
            return f"top + {r} < {body.extent(self.rows)}"
        first = f"i{tile.row_axes[0]}"
        length = body.extent(extents.pop(first))
        body.unravel(f"(top / {tile.height})", {"group": 0, **extents})
        body.line(f"const int64_t {first} = lesser(group * {tile.height} + {r}, {length} - 1);")
        return f"group * {tile.height} + {r} < {length}"

    def find_columns(self, start: str, count: int) -> None:
        body, width = self.body, self.tile.width
        body.line(
            f"const int64_t start = {start}, width = lesser({count}, {body.extent(self.columns)} - start);"
        )
        body.line(f"const int64_t whole_panels = width / {width}, panels = (width + {width - 1}) / {width};")

    def find_operand(self, name: str, access: Load, done: str) -> None:
        """Point at the current batch and columns, `done` steps into the first inner axis."""
        body, column = self.body, self.tile.column_axis
        place = self.offset(access, self.tile.batch_axes(self.kernel), with_start=True)
        place += f" + {done} * {body.extent(access.index.stride(self.inner[0]))}"
        place += "" if column is None else f" + start * {body.extent(access.index.stride(column))}"
        body.line(f"const {self.element} *{name} = {body.arguments.buffer(access.buffer)} + {place};")
