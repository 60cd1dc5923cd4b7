"""`argsort`, by a stable radix sort. Each row's keys go to scratch memory, as unsigned integers.

An item holds an element's place in its low bits. Above those it holds the first 32 or so bits in which the
keys differ. Elements that tie on those are then sorted in the same way, by the bits that follow.
"""

from __future__ import annotations

from ...runtime.extents import Extent
from ..ir.kernel import Kernel
from ..ir.keys import sort_key
from .body import KernelBody

_RADIX_PASS = """\
int64_t starts[1 << 11];
const uint64_t mask = ((uint64_t)1 << bits) - 1;
for (uint64_t digit = 0; digit <= mask; digit++) starts[digit] = 0;
for (int64_t i = 0; i < n; i++) starts[from[i] >> shift & mask]++;
for (int64_t digit = 0, total = 0; digit <= (int64_t)mask; digit++) {
    const int64_t count = starts[digit];
    starts[digit] = total, total += count;
}
for (int64_t i = 0; i < n; i++) to[starts[from[i] >> shift & mask]++] = from[i];"""

_SORT = """\
const uint64_t places = ~(uint64_t)0 >> room, first = keys[items[0] & places];
uint64_t differing = 0, previous = first, is_sorted = 1;
for (int64_t i = 1; i < n; i++) {
    const uint64_t key = keys[items[i] & places];
    differing |= key ^ first, is_sorted &= previous <= key, previous = key;
}
if (is_sorted) return;
const int common = __builtin_clzll(differing), width = 64 - common - __builtin_ctzll(differing);
const int bits = n < 2048 ? 8 : 11, passes = lesser((width + bits - 1) / bits, lesser(room, 33) / bits);
const int lowest = 64 - passes * bits;
uint64_t *from = passes % 2 || n <= 24 ? spare : items, *to = from == spare ? items : spare;
for (int64_t i = 0; i < n; i++)
    from[i] = keys[items[i] & places] << common >> lowest << lowest | (items[i] & places);
if (n <= 24) {
    for (int64_t i = 0; i < n; i++) {
        int64_t rank = 0;
        for (int64_t j = 0; j < n; j++) rank += from[j] < from[i];
        to[rank] = from[i];
    }
} else {
    for (int shift = lowest; shift < 64; shift += bits) {
        uint64_t *const filled = to;
        radix_pass(from, to, n, shift, bits);
        to = from, from = filled;
    }
}
if (width <= passes * bits) return;
for (int64_t start = 0, stop = 1; start < n; start = stop++) {
    while (stop < n && (items[stop] ^ items[start]) <= places) stop++;
    if (stop - start > 1) sort_items(keys, items + start, spare, stop - start, room);
}"""


def sorting_scratch(kernel: Kernel) -> Extent:
    return 24 * kernel.shape[-1]


def argsort_rows(body: KernelBody, kernel: Kernel) -> None:
    [fold], axis = kernel.folds, kernel.outer
    key, length = sort_key(fold.args[0]), body.extent(kernel.shape[axis])
    parameters = "const uint64_t *from, uint64_t *to, int64_t n, int shift, int bits"
    body.scalars.function("void", "radix_pass", parameters, _RADIX_PASS.splitlines())
    parameters = "const uint64_t *keys, uint64_t *items, uint64_t *spare, int64_t n, int room"
    body.scalars.function("void", "sort_items", parameters, _SORT.splitlines())
    body.line(f"uint64_t *keys = (uint64_t *)scratch, *items = keys + {length};")
    body.line(f"const int room = __builtin_clzll({length} | 1);")
    with body.loop(f"i{axis}", length, axes=[axis]):
        wide = f"(uint64_t){body.value(key).text}{' << 32' if key.dtype == 'int32' else ''}"
        body.line(f"keys[i{axis}] = {wide} ^ (uint64_t)1 << 63, items[i{axis}] = i{axis};")
    body.line(f"if ({length} > 1) sort_items(keys, items, items + {length}, {length}, room);")
    with body.loop(f"i{axis}", length, axes=[axis]):
        body.define(fold, f"items[i{axis}] << room >> room", is_vector=False)
        body.store(kernel.stores)
