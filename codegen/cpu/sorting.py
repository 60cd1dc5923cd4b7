"""`argsort`: each row's keys go to scratch memory, where a stable merge sort orders their places."""

from __future__ import annotations

from ...runtime.extents import Extent
from ..ir.kernel import Kernel
from .body import KernelBody

_MERGE_SORT = """\
for (int64_t i = 0; i < n; i++) order[i] = i;
for (int64_t width = 1; width < n; width *= 2) {
    for (int64_t start = 0; start < n; start += 2 * width) {
        int64_t middle = lesser(start + width, n), stop = lesser(middle + width, n);
        int64_t left = start, right = middle, out = start;
        while (left < middle && right < stop) {
            KEY a = keys[order[left]], b = keys[order[right]];
            int take_right = (b < a) | ((a != a) & (b == b));
            spare[out++] = order[take_right ? right : left];
            right += take_right, left += !take_right;
        }
        while (left < middle) spare[out++] = order[left++];
        while (right < stop) spare[out++] = order[right++];
    }
    int64_t *merged = spare;
    spare = order, order = merged;
}
return order;"""


def sorting_scratch(kernel: Kernel) -> Extent:
    return 24 * kernel.shape[-1]


def argsort_rows(body: KernelBody, kernel: Kernel) -> None:
    [fold], axis = kernel.folds, kernel.outer
    key, length = fold.args[0], body.extent(kernel.shape[axis])
    key_type = body.scalars.type(key.dtype)
    sort = body.scalars.function(
        "int64_t *",
        f"argsort_{body.scalars.tag(key.dtype)}",
        f"const {key_type} *keys, int64_t n, int64_t *order, int64_t *spare",
        _MERGE_SORT.replace("KEY", key_type).splitlines(),
    )
    body.line("int64_t *places = (int64_t *)scratch;")
    body.line(f"{key_type} *keys = ({key_type} *)(places + 2 * {length});")
    with body.loop(f"i{axis}", length, axes=[axis]):
        body.line(f"keys[i{axis}] = {body.value(key).text};")
    body.line(f"places = {sort}(keys, {length}, places, places + {length});")
    with body.loop(f"i{axis}", length, axes=[axis]):
        body.define(fold, f"places[i{axis}]", is_vector=False)
        body.store(kernel.stores)
