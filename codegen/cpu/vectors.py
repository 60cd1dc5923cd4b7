"""The vector dialect: its arithmetic, and how values move between memory and lanes.

Pointers need no alignment. A `count`, from 1 to `lanes`, marks a tail: no memory beyond it is touched, and
the missing lanes load as zero.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from .vector_arithmetic import VectorArithmetic

SHUFFLE = """\
#ifdef __clang__
#define SHUFFLE(indices, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(indices, a, b, ...) __builtin_shuffle(a, b, (indices){__VA_ARGS__})
#endif"""
CHEAP_SHUFFLE_BYTES = 16  # Moving elements further than this costs more on x86.

Operands: TypeAlias = list[tuple[str, str]]  # Each parameter's declaration, and its argument.


class VectorDialect(VectorArithmetic):
    def iota(self, dtype: str) -> str:
        return self._from_scalars(dtype, map(str, range(self.lanes)))

    def first_lanes(self, count: str) -> str:
        return self._compare(
            self._mask_dtype, self.iota(self._mask_dtype), "<", self.splat(self._mask_dtype, count)
        )

    def load(self, dtype: str, pointer: str, count: str | None = None) -> str:
        if dtype == "bool":
            ones = self._convert(self.load("uint8", pointer, count), "uint8", self._mask_dtype)
            return f"(({self.type('bool')})-{ones})"
        if count is None:
            body = [f"{self.type(dtype)} a;", "__builtin_memcpy(&a, p, sizeof a);", "return a;"]
            return self._reader("load", dtype, pointer, [], None, body)
        masked = self._masked_load(dtype)
        if masked is None:
            return self.load_strided(dtype, pointer, "1", count)
        return self._reader("load", dtype, pointer, [], count, masked)

    def store(self, dtype: str, pointer: str, value: str, count: str | None = None) -> str:
        if dtype == "bool":
            ones = self._convert(f"(({self.type(self._mask_dtype)})-({value}))", self._mask_dtype, "uint8")
            return self.store("uint8", pointer, ones, count)
        body = ["__builtin_memcpy(p, &a, sizeof a);"] if count is None else self._partial_store(dtype)
        return self._writer("store", dtype, pointer, [(f"{self.type(dtype)} a", value)], count, body)

    def load_strided(self, dtype: str, pointer: str, stride: str, count: str | None = None) -> str:
        body = self._read_lanes(dtype, [f"{i} * stride" for i in range(self.lanes)], count)
        return self._reader("load_strided", dtype, pointer, [("int64_t stride", stride)], count, body)

    def gather(self, dtype: str, pointer: str, offsets: Sequence[str], count: str | None = None) -> str:
        """Read each lane at its own offset. Those beyond a tail are not evaluated."""
        lanes = (f"{pointer}[{at}]" for at in offsets)
        return self._from_scalars(
            dtype, (f"{count} > {i} ? {lane} : 0" if count and i else lane for i, lane in enumerate(lanes))
        )

    def store_strided(
        self, dtype: str, pointer: str, stride: str, value: str, count: str | None = None
    ) -> str:
        body = [
            f"{f'if (count > {i}) ' if count else ''}p[{i} * stride] = {self.lane(dtype, 'a', i)};"
            for i in range(self.lanes)
        ]
        operands = [("int64_t stride", stride), (f"{self.type(dtype)} a", value)]
        return self._writer("store_strided", dtype, pointer, operands, count, body)

    def widen_halves(self, value: str) -> tuple[str, str]:
        """A full-width float32 vector as two full-width float64 vectors: its low lanes, and its high ones."""
        wide = VectorDialect(self.helpers, self.target, self.lanes // 2)

        def half(name: str, start: int) -> str:
            lanes = wide._from_scalars("float32", (f"a[{start + i}]" for i in range(wide.lanes)))
            body = [f"return {wide._convert(lanes, 'float32', 'float64')};"]
            return f"{wide._helper(name, 'float64', self.type('float32') + ' a', body)}({value})"

        return half("low_half", 0), half("high_half", wide.lanes)

    def transpose(self, dtype: str, array_name: str) -> str:
        """Transposes small squares by interleaving their rows, then swaps ever larger blocks of them."""
        lanes, vector = self.lanes, self.type(dtype)
        side = min(lanes, CHEAP_SHUFFLE_BYTES // self._itemsize(dtype))
        interleave = [_interleaved_row(row, side, lanes) for row in range(lanes)]
        rounds = [interleave] * (side.bit_length() - 1)
        for power in range(side.bit_length() - 1, lanes.bit_length() - 1):
            rounds.append([_swapped_row(row, 1 << power, lanes) for row in range(lanes)])
        body, names = [], [f"rows[{row}]" for row in range(lanes)]
        for number, shuffles in enumerate(rounds):
            for row, (first, second, picks) in enumerate(shuffles):
                shuffled = self.shuffle(dtype, names[first], names[second], picks)
                body.append(f"{vector} s{number}_{row} = {shuffled};")
            names = [f"s{number}_{row}" for row in range(lanes)]
        body += [f"rows[{row}] = {name};" for row, name in enumerate(names)]
        name = self.function("void", f"transpose_{self.tag(dtype)}", f"{vector} *rows", body, small=True)
        return f"{name}({array_name});"

    def shuffle(self, dtype: str, a: str, b: str, picks: Iterable[int]) -> str:
        self.helpers.add(SHUFFLE)
        return f"SHUFFLE({self.type(self._signed(dtype))}, {a}, {b}, {', '.join(map(str, picks))})"

    def _read_lanes(self, dtype: str, offsets: Sequence[str], count: str | None) -> list[str]:
        lanes = (f"count > {i} ? p[{at}] : 0" if count and i else f"p[{at}]" for i, at in enumerate(offsets))
        return [f"return {self._from_scalars(dtype, lanes)};"]

    def _avx512_access(self, dtype: str) -> tuple[str, str, str] | None:
        """The end of a masked builtin's name, the type that it moves, and the mask for `count` lanes."""
        if self.target.isa != "avx512" or not self._fits_register(dtype):
            return None
        element, mode = {1: ("char", "qi"), 2: ("short", "hi"), 4: ("int", "si"), 8: ("long long", "di")}[
            self._itemsize(dtype)
        ]
        size = self._bytes(dtype)
        return (
            f"{mode}{8 * size}_mask",
            f"{element} __attribute__((vector_size({size})))",
            "(1U << count) - 1",
        )

    def _masked_load(self, dtype: str) -> list[str] | None:
        vector, size = self.type(dtype), self._bytes(dtype)
        if access := self._avx512_access(dtype):
            name, raw, mask = access
            load = f"__builtin_ia32_loaddqu{name}((const void *)p, (raw){{0}}, {mask})"
        elif self.target.isa == "avx2" and self._fits_register(dtype) and self._itemsize(dtype) >= 4:
            signed = self._signed(dtype)
            raw = f"int __attribute__((vector_size({size})))"
            mask = f"(raw)({self.iota(signed)} < {self.splat(signed, 'count')})"
            load = f"__builtin_ia32_maskloadd{'256' if size == 32 else ''}((const void *)p, {mask})"
        else:
            return None
        return [f"typedef {raw} raw;", f"return ({vector}){load};"]

    def _partial_store(self, dtype: str) -> list[str]:
        if access := self._avx512_access(dtype):
            name, raw, mask = access
            return [f"typedef {raw} raw;", f"__builtin_ia32_storedqu{name}((void *)p, (raw)a, {mask});"]
        # One copy for each bit of the count. AVX2 has masked stores, but they are very slow on Zen.
        body = [f"if (count == {self.lanes}) {{ __builtin_memcpy(p, &a, sizeof a); return; }}"]
        body += [f"{self.storage_type(dtype)} lanes[{self.lanes}];", "__builtin_memcpy(lanes, &a, sizeof a);"]
        for power in reversed(range(self.lanes.bit_length() - 1)):
            piece = 1 << power
            done = f"(count & {self.lanes - 2 * piece})"
            body.append(
                f"if (count & {piece}) __builtin_memcpy(p + {done}, lanes + {done}, {piece} * sizeof *p);"
            )
        return body

    def _reader(
        self, name: str, dtype: str, pointer: str, operands: Operands, count: str | None, body: list[str]
    ) -> str:
        operands = [(f"const {self.storage_type(dtype)} *p", pointer), *operands]
        return self._access(self.type(dtype), f"{name}_{self.tag(dtype)}", operands, count, body)

    def _writer(
        self, name: str, dtype: str, pointer: str, operands: Operands, count: str | None, body: list[str]
    ) -> str:
        operands = [(f"{self.storage_type(dtype)} *p", pointer), *operands]
        return self._access("void", f"{name}_{self.tag(dtype)}", operands, count, body) + ";"

    def _access(self, result: str, name: str, operands: Operands, count: str | None, body: list[str]) -> str:
        """Define a helper and call it."""
        if count is not None:
            name, operands = f"tail_{name}", [*operands, ("int count", count)]
        parameters, arguments = (", ".join(column) for column in zip(*operands, strict=True))
        return f"{self.function(result, name, parameters, body, small=True)}({arguments})"


def _interleaved_row(row: int, side: int, lanes: int) -> tuple[int, int, list[int]]:
    """The two rows that make this one, and the lanes to pick from the pair."""
    first = row - row % side + row % side // 2
    start = row % 2 * side // 2
    picks = [i - i % side + start + i % side // 2 + i % 2 * lanes for i in range(lanes)]
    return first, first + side // 2, picks


def _swapped_row(row: int, block: int, lanes: int) -> tuple[int, int, list[int]]:
    picks = [(i & ~block) + (row & block) + (lanes if i & block else 0) for i in range(lanes)]
    return row & ~block, row | block, picks
