"""Writes a nest of `chains.py` for tensor cores: fused attention, forward or backward.

A block has 64 of its own rows, 16 for each warp, and keeps their operands in registers. It passes over the
other axis once for each round of statistics, and once more for all its sinks. Each step stages 64 rows of the
other operands in shared memory, multiplies, applies the formulas to the sums where they lie, and feeds the
results straight to the next product. A tile that a mask of positions removes is skipped.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from ...runtime.extents import Sizes, ceil_div, product
from ..ir.dtypes import itemsize
from ..ir.expressions import Call, Expr, Fold, cast, identity_of, in_order
from ..ir.kernel import Kernel
from . import vectors
from .chains import RUN_BYTES, TILE, ChainOperand, Parts, sides_of_sink, sides_of_source
from .folds import Accumulator
from .masks import idle_conditions
from .single_precision import narrowed
from .tensor_cores import TensorCoreDialect
from .writer import Point, Writer, fits_32_bits

_THREADS, _STEP, _UNROLL = 128, 16, 4

Staged: TypeAlias = Mapping[ChainOperand, str]  # Where each operand's present tile lies in shared memory.
# Takes those tiles, a step's place in them, and a thread's eight points. Each point comes with a format
# string, which puts its second field in place of one beyond the edge.
Visit: TypeAlias = Callable[[Staged, str, list[tuple[Point, str]]], None]


def write_chain(writer: Writer, parts: Parts, sizes: Sizes) -> None:
    writer.threads = _THREADS
    is_narrow = all(fits_32_bits(kernel, counts_points=False) for kind in parts for kernel in kind)
    writer.index_type = "int32_t" if is_narrow else "int64_t"
    *batch, own, _, _ = writer.kernel.shape
    grid = [product(batch), ceil_div(own, TILE)]
    with writer.each_block(product(grid)) as block:
        number, tile = writer.split(block, grid)
        _AttentionBlock(Point(writer).at_item(number, range(len(batch))), tile, parts, sizes).write()


class _AttentionBlock:
    def __init__(self, batch: Point, tile: str, parts: Parts, sizes: Sizes) -> None:
        writer = self.writer = batch.writer
        self.batch, self.parts, self.sizes, self.shape = batch, parts, sizes, writer.kernel.shape
        self.own, self.other, self.depth = range(len(self.shape) - 3, len(self.shape))
        self.cores = writer.scalars = TensorCoreDialect(writer.scalars.helpers, writer.scalars.spelling)
        self.top = writer.integer(f"{tile} * {TILE}", "top")
        self.lane = writer.variable("int32", "thread % 32", "lane")
        first = writer.integer(f"{self.top} + thread / 32 * 16 + {self.lane} / 4", "first")
        places = [first, f"({first} + 8)"]  # A thread has a share of two rows.
        self.rows = [batch.at({self.own: self._clamped(place, self.own)}) for place in places]
        self.is_real = [f"{place} < {writer.extent(self.shape[self.own])}" for place in places]
        others = [sides_of_source(kernel)[1] for kernel in parts.sources]
        others += [sides_of_sink(kernel)[1] for kernel in parts.sinks]
        sides = list(dict.fromkeys(others))
        fits_twice = 2 * sum(TILE * side.pitch_bytes for side in sides) <= writer.target.shared_bytes
        self.buffers = 1 + fits_twice  # With two, the next tiles arrive while these are multiplied.
        self.tiles = {
            side: writer.shared("uint8", self.buffers * TILE * side.pitch_bytes, f"tile{number}")
            for number, side in enumerate(sides)
        }
        self.fragments = {kernel: self._own_fragments(kernel) for kernel in parts.sources}

    def write(self) -> None:
        for kernel in self.parts.statistics:
            self._statistics(narrowed(kernel, self.writer.target))
        if self.parts.sinks:
            self._sinks()
        self.writer.barrier()  # The block may go on to other rows.

    def _is_ragged(self, axis: int) -> bool:
        return not vectors.divides(TILE, self.shape[axis])

    def _clamped(self, place: str, axis: int) -> str:
        writer = self.writer
        return (
            writer.least(place, writer.extent(self.shape[axis] - 1), "at") if self._is_ragged(axis) else place
        )

    def _stage(self, side: ChainOperand, axis: int, start: str, tile: str) -> None:
        """Copy 64 rows of an operand to shared memory, with zeros beyond its edges."""
        writer, index, size = self.writer, side.access.index, itemsize(side.access.dtype)
        steps = [index.offset, *(stride for at, stride in index.strides if at != self.depth)]
        in_runs = index.stride(self.depth) == 1 and all(
            vectors.divides(RUN_BYTES // size, step) for step in steps
        )
        width = RUN_BYTES // size if in_runs else 1
        count = side.padded_depth // width
        is_by_rows = abs(self.sizes(index.stride(self.depth))) <= abs(self.sizes(index.stride(axis)))
        with writer.loop("0", str(TILE * count), str(_THREADS), unroll=4) as turn:
            item = writer.variable("int32", f"(uint32_t)thread + {turn}", "item")
            row, run = (f"{item} / {count}", f"{item} % {count}")
            row, run = (row, run) if is_by_rows else (f"{item} % {TILE}", f"{item} / {TILE}")
            place, term = writer.integer(f"{start} + {row}"), writer.integer(f"{run} * {width}")
            inside = [f"{place} < {writer.extent(self.shape[axis])}"] * self._is_ragged(axis)
            inside += [f"{term} < {side.depth}"] * (side.depth < side.padded_depth)
            exists = writer.variable("bool", " && ".join(inside) or "1", "exists")
            point = self.batch.at({axis: f"({exists} ? {place} : 0)", self.depth: f"({exists} ? {term} : 0)"})
            slot = f"{tile} + ({row} * {side.pitch_bytes} + {term} * {size})"
            if in_runs:
                writer.line(self.cores.start_copy(slot, point.address(side.access), exists))
            else:
                kind = self.cores.type(side.access.dtype)
                writer.line(f"*({kind} *)({slot}) = {exists} ? {point.element(side.access)} : 0;")

    def _await_tiles(self) -> None:
        self.writer.line(self.cores.await_copies())
        self.writer.barrier()

    def _own_fragments(self, source: Kernel) -> list[str]:
        writer, (side, other) = self.writer, sides_of_source(source)
        self._stage(side, self.own, self.top, tile := self.tiles[other])
        self._await_tiles()
        start = (
            f"{tile} + ((thread / 32 * 16 + {self.lane} % 16) * {side.pitch_bytes} + {self.lane} / 16 * 16)"
        )
        found = [self._matrices(f"{start} + {offset}") for offset in range(0, side.row_bytes, 32)]
        writer.barrier()
        return found

    def _matrices(self, row: str, transposed: bool = False) -> str:
        name = self.writer.name("matrices")
        self.writer.line(f"const uint4 {name} = {self.cores.load_matrices(row, transposed)};")
        return name

    def _multiply(self, side: ChainOperand, sums: str, first: int, a: str, b: str) -> None:
        """Add a product of 16 rows and 16 columns to eight of a thread's sums."""
        for start, halves in ((first, "xy"), (first + 4, "zw")):
            places = [f"{sums}[{start + k}]" for k in range(4)]
            self.writer.line(self.cores.mma(side.access.dtype, places, a, [f"{b}.{half}" for half in halves]))

    def _throughout(self, tests: Sequence[tuple[Call, bool]], start: str) -> list[str]:
        """Give for each comparison the condition that it has its truth value all over a tile."""
        ends = [
            [first, self._clamped(f"({first} + {TILE - 1})", axis)]
            for first, axis in ((self.top, self.own), (start, self.other))
        ]
        corners = [self.batch.at({self.own: i, self.other: j}) for i, j in itertools.product(*ends)]
        return [
            f"({' && '.join('!' * (not truth) + corner.value(test) for corner in corners)})"
            for test, truth in tests
        ]

    def _pass(
        self, terms: Sequence[tuple[Expr, float]], summed: Sequence[ChainOperand], visit: Visit
    ) -> None:
        """Pass over the other axis. The first tile is never skipped, so that a row masked whole is NaN."""
        writer, needed = self.writer, in_order(term for term, _ in terms)
        sources = [kernel for kernel in self.parts.sources if kernel.stores[0].target in needed]
        sides = list(dict.fromkeys([*(sides_of_source(kernel)[1] for kernel in sources), *summed]))
        idle = idle_conditions(terms, frozenset([self.own, self.other]))
        for row in self.rows:
            for expr in in_order((term for term, _ in terms), row.values.__contains__):
                if self.other not in expr.axes:
                    row.value(expr)

        def buffers_for(start: str) -> dict[ChainOperand, str]:
            turn = f"{start} / {TILE} % {self.buffers}"
            return {side: f"{self.tiles[side]} + {turn} * {TILE * side.pitch_bytes}" for side in sides}

        end, lag = writer.extent(self.shape[self.other]), TILE * (self.buffers - 1)
        is_staged = writer.variable("bool", "0", "is_staged")
        with writer.loop("0", f"{end} + {lag}", str(TILE), unroll=1) as coming:
            is_needed = writer.variable("bool", f"{coming} < {end}", "is_needed")
            with writer.when(is_needed, f"{coming} > 0"):
                writer.line(f"{is_needed} = !({' || '.join(self._throughout(idle, coming)) or '0'});")
            with writer.when(f"{is_needed} || {is_staged}"):
                self._await_tiles()
            with writer.when(is_needed):
                for side, buffer in buffers_for(coming).items():
                    self._stage(side, self.other, coming, buffer)
                if not lag:
                    self._await_tiles()
            with writer.when(is_staged if lag else is_needed):
                start = writer.integer(f"{coming} - {lag}", "start")
                steps = functools.partial(self._steps, sources, buffers_for(start), start, visit)
                unmasked = [(test, not truth) for test, truth in idle]
                is_whole = [f"{start} + {TILE} <= {end}"] * self._is_ragged(self.other)
                if not (is_plain := self._throughout(unmasked, start) + is_whole):
                    steps({})
                else:
                    with writer.when(*is_plain):
                        steps({test: str(int(x)) for test, x in unmasked})
                    with writer.scope("else"):
                        steps(None)
            writer.line(f"{is_staged} = {is_needed};")

    def _steps(
        self,
        sources: Sequence[Kernel],
        staged: Staged,
        start: str,
        visit: Visit,
        known: Mapping[Expr, str] | None,
    ) -> None:
        """Go through a staged tile. If it lies inside the edges and the masks, some values are `known`."""
        writer, end = self.writer, self.writer.extent(self.shape[self.other])
        is_ragged = known is None and self._is_ragged(self.other)
        with writer.loop("0", str(TILE), str(_STEP), unroll=1 if known is None else _UNROLL) as step:
            sums = {kernel.stores[0].target: self._scores(kernel, staged, step) for kernel in sources}
            points = []
            for place in range(8):
                at = writer.integer(f"{start} + {step} + {self.lane} % 4 * 2 + {place // 4 * 8 + place % 2}")
                point = self.rows[place // 2 % 2].at(
                    {self.other: self._clamped(at, self.other) if is_ragged else at}
                )
                point.values.update({raw: f"{array}[{place}]" for raw, array in sums.items()})
                point.values.update(known or {})
                points.append((point, f"({at} < {end} ? {{}} : {{}})" if is_ragged else "{}"))
            visit(staged, step, points)

    def _scores(self, source: Kernel, staged: Staged, step: str) -> str:
        side, lane, sums = sides_of_source(source)[1], self.lane, self.writer.array("float32", 8, "scores")
        row = f"({step} + {lane} / 16 * 8 + {lane} % 8)"
        start = f"{staged[side]} + ({row} * {side.pitch_bytes} + {lane} / 8 % 2 * 16)"
        for number, fragment in enumerate(self.fragments[source]):
            self._multiply(side, sums, 0, fragment, self._matrices(f"{start} + {32 * number}"))
        return sums

    def _fold(self, folds: Sequence[Fold]) -> None:
        writer, idle = self.writer, {fold: identity_of(fold.op, fold.dtype) for fold in folds}
        totals = {f: [Accumulator(writer, f.op, f.dtype, compensated=False) for _ in "ab"] for f in folds}

        def visit(staged: Staged, step: str, points: list[tuple[Point, str]]) -> None:
            for (place, (point, or_else)), fold in itertools.product(enumerate(points), folds):
                term = or_else.format(point.value(fold.args[0]), self.cores.literal(idle[fold]))
                totals[fold][place // 2 % 2].take(term)

        self._pass([(fold.args[0], float(idle[fold].value)) for fold in folds], (), visit)
        for fold in folds:
            for row, each in zip(self.rows, totals[fold], strict=True):
                for distance in (1, 2):  # Four lanes share a row.
                    shuffled = writer.dialect.shuffle_xor.format(value=each.total, distance=distance)
                    each.take(writer.variable(fold.dtype, shuffled))
                row.values[fold] = each.total

    def _statistics(self, kernel: Kernel) -> None:
        writer = self.writer
        for number in range(1, kernel.passes + 1):
            if folds := [fold for fold in kernel.folds if kernel.ready_after[fold] == number]:
                self._fold(folds)
        for row, is_real in zip(self.rows, self.is_real, strict=True):
            values = {store.target: row.value(store.value) for store in kernel.stores}
            with writer.when(is_real, f"{self.lane} % 4 == 0"):
                row.at({}).store(kernel.stores)
            row.values.update(values.items())

    def _sinks(self) -> None:
        writer = self.writer
        made = {kernel.stores[0].target.buffer: kernel.stores[0].value for kernel in self.parts.maps}
        sides = {kernel: sides_of_sink(kernel) for kernel in self.parts.sinks}
        factors = {kernel: _unrounded(made[sheet.buffer]) for kernel, (sheet, _) in sides.items()}
        sums = {k: writer.array("float32", side.padded_depth // 2, "sums") for k, (_, side) in sides.items()}

        def visit(staged: Staged, step: str, points: list[tuple[Point, str]]) -> None:
            for kernel, (_, side) in sides.items():
                values = [or_else.format(point.value(factors[kernel]), "0.0f") for point, or_else in points]
                add = self._add_in_bfloat16 if side.access.dtype == "bfloat16" else self._add_in_tf32
                add(side, staged[side], sums[kernel], values, step)

        self._pass(
            [(factor, 0.0) for factor in factors.values()], [side for _, side in sides.values()], visit
        )
        for kernel, (_, side) in sides.items():
            self._epilogue(kernel, sums[kernel], side.depth)

    def _registers(self, words: Sequence[str]) -> str:
        name = self.writer.name("factors")
        self.writer.line(f"const uint4 {name} = {{{', '.join(words)}}};")
        return name

    def _add_in_bfloat16(
        self, side: ChainOperand, tile: str, sums: str, values: Sequence[str], step: str
    ) -> None:
        """A thread's eight results of one product are just its share of the next one's left operand."""
        left = self._registers([self.cores.pack(*values[k : k + 2]) for k in range(0, 8, 2)])
        row = f"({step} + {self.lane} % 16)"
        start = f"{tile} + ({row} * {side.pitch_bytes} + {self.lane} / 16 * 16)"
        for column in range(0, side.padded_depth, 16):
            self._multiply(side, sums, column // 2, left, self._matrices(f"{start} + {2 * column}", True))

    def _add_in_tf32(
        self, side: ChainOperand, tile: str, sums: str, values: Sequence[str], step: str
    ) -> None:
        """The order of the terms is free, so a thread's columns 2t and 2t + 1 serve as terms t and t + 4."""
        for half in (0, 1):
            left = self._registers([f"__float_as_uint({values[4 * half + k]})" for k in (0, 2, 1, 3)])
            row = f"({step} + {8 * half} + {self.lane} % 4 * 2)"
            start = f"(const uint32_t *)({tile} + {row} * {side.pitch_bytes}) + {self.lane} / 4"
            for column in range(0, side.padded_depth, 16):
                places = [
                    column + across + down * side.pitch_bytes // 4 for across in (0, 8) for down in (0, 1)
                ]
                right = self._registers([f"({start})[{place}]" for place in places])
                self._multiply(side, sums, column // 2, left, right)

    def _epilogue(self, sink: Kernel, sums: str, depth: int) -> None:
        writer = self.writer
        assert sink.dot
        writer.kernel = sink
        for half, (row, is_real) in enumerate(zip(self.rows, self.is_real, strict=True)):
            with writer.when(is_real), writer.unrolled(depth // 8) as number:
                held = writer.array("float32", 2, "held")
                writer.line(" ".join(f"{held}[{k}] = {sums}[{number} * 4 + {2 * half + k}];" for k in (0, 1)))
                first = row.at({self.other: writer.integer(f"{number} * 8 + {self.lane} % 4 * 2")})
                vectors.store_run(first, self.other, 2, {sink.dot: held})


def _unrounded(value: Expr) -> Expr:
    """Give a sheet's value as a float32, less a last rounding to bfloat16."""
    is_rounding = isinstance(value, Call) and (value.op, value.dtype) == ("cast", "bfloat16")
    return value.operands[0] if is_rounding else cast(value, "float32")
