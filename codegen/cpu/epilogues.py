"""Sets a costly formula of each row's totals apart, as in `sigmoid(dot(X, w))`, to run it in vectors."""

from __future__ import annotations

from dataclasses import replace

from ...runtime.extents import Sizes, at_start, product
from ...runtime.target import CpuTarget
from ..ir.axes import dense_index
from ..ir.expressions import Buffer, Fold, in_order, load, substituted
from ..ir.kernel import Kernel, Store
from ..maths.costs import COSTLY, total_cost

_FEWEST_ROWS = 256


def has_costly_epilogue(kernel: Kernel, target: CpuTarget, sizes: Sizes) -> bool:
    """Say whether the scalar work after each row outweighs the row's own."""
    if kernel.order != "interleaved" or sizes(kernel.outer_points) < _FEWEST_ROWS:
        return False
    if kernel.limit is not None or kernel.works_in_place:
        return False
    inside = set(in_order([*kernel.folds, *(store.value for store in kernel.point_stores)]))
    after = total_cost(x for x in kernel.expressions if x.axes and x not in inside)
    vectors = sizes(kernel.inner_points) * 8 // target.vector_bytes
    return after >= max(3 * COSTLY, vectors * total_cost(x for x in inside if x.axes & kernel.inner))


def with_epilogue_apart(kernel: Kernel) -> list[Kernel]:
    shape, stores = kernel.shape[: kernel.outer], kernel.outer_stores
    room = tuple(map(at_start, shape))  # In a loop or a nest, a last tile may be shorter.
    place = dense_index(range(kernel.outer), room)
    used = in_order((store.value for store in stores), lambda x: isinstance(x, Fold))
    totals = [
        Store(load(Buffer(x.dtype, product(room), kernel.site), place), x)
        for x in used
        if isinstance(x, Fold)
    ]
    new = substituted(used, {total.value: total.target for total in totals})
    rows = replace(kernel, stores=(*kernel.point_stores, *totals))
    rest = tuple(replace(store, value=new[store.value]) for store in stores)
    return [rows, Kernel(shape, len(shape), rest, sites=kernel.sites)]
