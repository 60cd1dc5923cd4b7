"""The innermost loops of a product: scalars of a few rows times a few vectors, summed in registers."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

from ...runtime.extents import Extent, product
from ..emit.routine import KERNEL_NAME
from .body import function_text
from .tiled import LINE_BYTES, Writer

_SHORT_LOOP = 9  # One of no more steps is unrolled wholly.


class _Loop(NamedTuple):
    start: str
    stop: str
    length: Extent | None  # If it always runs the whole of its axes.
    stride: Extent  # Of the scalars.
    panel_steps: Extent


class RegisterTile(Writer):
    """The C function adds to a tile of `sums`, which start at zero unless `resume` is set.

    Inner axis k runs from `range[2 k]` to `range[2 k + 1]`, if it is one of the `ranged` axes.
    """

    @property
    def ranged(self) -> list[int]:
        bounded = {bound.axis for bound in self.tile.bounds}
        return sorted(bounded if self.in_one_block else {self.inner[0], *bounded})

    def _loops(self) -> list[_Loop]:
        """Panels are contiguous, so axes that nest for the scalars run as one loop."""
        shape, loops = self.kernel.shape, list[_Loop]()
        for axis in self.inner:
            length, steps = shape[axis], product(shape[axis + 1 :])
            stride = self.tile.height if self.blocks.packs_scalars else self.tile.scalars.index.stride(axis)
            if axis in self.ranged:
                at = 2 * self.ranged.index(axis)
                loops.append(_Loop(f"range[{at}]", f"range[{at + 1}]", None, stride, steps))
            elif loops and loops[-1].stride == stride * length:
                outer, times = loops.pop(), f" * {self.body.extent(length)}"
                whole = None if outer.length is None else outer.length * length
                loops.append(_Loop(outer.start + times, outer.stop + times, whole, stride, steps))
            else:
                loops.append(_Loop("0", self.body.extent(length), length, stride, steps))
        return loops

    def _streamed(self, first_row: str, panel: str, vectors: int) -> list[str]:
        """Give what a step prefetches: its share of the next strip, or the same step of the next block."""
        if self.blocks.streams == "scalars":
            return [f"{first_row} + ({self.body.extent(self.steps)} + k0) * {self.tile.height}"]
        lines = range(0, vectors * self.tile.lanes, LINE_BYTES // self.size) if self.blocks.streams else ()
        return [f"{panel} + {self.blocks.depth} * stride + {at}" for at in lines]

    @staticmethod
    def name(vectors: int, is_ragged: bool) -> str:
        return f"{KERNEL_NAME}_{'edge' if is_ragged else 'tile'}{vectors}"

    def function(self, vectors: int, is_ragged: bool) -> str:
        """Write a tile of so many vectors. A ragged one touches no column of the sums from `width` on."""
        body, tile, dialect, dtype = self.body, self.tile, self.vectors, self.dtype
        sums = {
            (row, k): body.declare(self.vector, "{0}") for k in range(vectors) for row in range(tile.height)
        }

        def each_sum(statement: Callable[[str, str, str | None], str]) -> None:
            for k in range(vectors):
                left = f"width - column - {k * tile.lanes}"
                is_whole = not is_ragged or (isinstance(self.columns, int) and k < vectors - 1)
                count = None if is_whole else f"lesser({left}, {tile.lanes})"
                with body.block("" if is_whole else f"if ({left} > 0)"):
                    for row in range(tile.height):
                        body.line(statement(sums[row, k], f"sums[{row}] + column + {k * tile.lanes}", count))

        if not self.in_one_block or self.kernel.stores[0].mode == "resume":
            with body.block("if (resume)"):
                each_sum(lambda total, place, count: f"{total} = {dialect.load(dtype, place, count)};")
        starts = (f"rows[0] + {r}" if self.blocks.packs_scalars else f"rows[{r}]" for r in range(tile.height))
        rows = [body.declare(f"const {self.element} *", start) for start in starts]
        loops = self._loops()
        with ExitStack() as nest:
            for k, loop in enumerate(loops):
                if loop is loops[-1]:
                    short = isinstance(loop.length, int) and loop.length <= _SHORT_LOOP
                    body.line(f'_Pragma("GCC unroll {_SHORT_LOOP if short else 2}")')
                nest.enter_context(body.loop(f"k{k}", loop.stop, start=loop.start))
            at = " + ".join(f"k{k} * {body.extent(loop.stride)}" for k, loop in enumerate(loops))
            step = " + ".join(f"k{k} * {body.extent(loop.panel_steps)}" for k, loop in enumerate(loops))
            panel = f"panel + ({step}) * {'stride' if self.blocks.packing == 'edge' else tile.width}"
            for place in self._streamed(rows[0], panel, vectors):
                body.line(f"__builtin_prefetch({place}, 0, 2);")
            scalars = [dialect.splat(dtype, f"{row}[{at}]") for row in rows]
            columns = [dialect.load(dtype, f"{panel} + {c * tile.lanes}") for c in range(vectors)]
            # The shorter side waits in registers while the longer one goes past.
            by_rows = vectors <= tile.height
            held = [body.declare(self.vector, text) for text in (columns if by_rows else scalars)]
            for long, text in enumerate(scalars if by_rows else columns):
                passing = body.declare(self.vector, text)
                for short_side, other in enumerate(held):
                    total = sums[(long, short_side) if by_rows else (short_side, long)]
                    body.line(f"{total} = {dialect.fma(dtype, passing, other, total)};")
        each_sum(lambda total, place, count: dialect.store(dtype, place, total, count))
        signature = (
            f"static __attribute__((noinline)) void {self.name(vectors, is_ragged)}(const int64_t *scalars, "
            f"const {self.element} *const *rows, const {self.element} *panel, int64_t stride, "
            f"{self.element} *const *restrict sums, int64_t column, int64_t width, "
            "const int64_t *range, int resume)"
        )
        return function_text(signature, body.scalar_declarations() + body.take_lines())
