"""Sets a costly formula of each row's totals apart, as in `sigmoid(dot(X, w))`, to run it in vectors."""

from __future__ import annotations

from dataclasses import replace

from ...runtime.extents import Sizes, at_start, product
from ...runtime.target import CpuTarget
from ..ir.axes import dense_index
from ..ir.expressions import Buffer, Expr, Fold, in_order, load
from ..ir.kernel import Kernel, Store
from ..maths.costs import COSTLY, total_cost

_FEWEST_ROWS = 256


def _epilogue(kernel: Kernel) -> list[Store]:
    return [store for store in kernel.stores if not kernel.at_each_point(store)]


def has_costly_epilogue(kernel: Kernel, target: CpuTarget, sizes: Sizes) -> bool:
    """Say whether the scalar work after each row outweighs the row's own."""
    if kernel.order != "interleaved" or sizes(product(kernel.shape[: kernel.outer])) < _FEWEST_ROWS:
        return False
    if kernel.limit is not None or set(kernel.reads) & set(kernel.writes):
        return False
    inside = set(in_order([*kernel.folds, *(s.value for s in kernel.stores if kernel.at_each_point(s))]))
    after = total_cost(x for x in kernel.expressions if x.axes and x not in inside)
    vectors = sizes(product(kernel.shape[kernel.outer :])) * 8 // target.vector_bytes
    return after >= max(3 * COSTLY, vectors * total_cost(x for x in inside if x.axes & kernel.inner))


def with_epilogue_apart(kernel: Kernel) -> list[Kernel]:
    shape, stores = kernel.shape[: kernel.outer], _epilogue(kernel)
    room = tuple(map(at_start, shape))  # In a loop or a nest, a last tile may be shorter.
    place, site = dense_index(range(kernel.outer), room), (*kernel.sites, None)[0]
    used = in_order((store.value for store in stores), lambda x: isinstance(x, Fold))
    totals: dict[Expr, Store] = {
        x: Store(load(Buffer(x.dtype, product(room), site), place), x) for x in used if isinstance(x, Fold)
    }
    new: dict[Expr, Expr] = {}
    for x in used:
        new[x] = totals[x].target if x in totals else x.with_operands(tuple(new[y] for y in x.operands))
    rows = replace(kernel, stores=(*filter(kernel.at_each_point, kernel.stores), *totals.values()))
    rest = tuple(replace(store, value=new[store.value]) for store in stores)
    return [rows, Kernel(shape, len(shape), rest, sites=kernel.sites)]
