"""Unrolls the reductions of very short rows, so that vectors can run across the rows.

The terms are combined in the order of `rows.py`, which a plan for any length would use, so no bit changes.
"""

from __future__ import annotations

import functools

from ...runtime.extents import Sizes, product
from ...runtime.target import CpuTarget
from ..ir.expressions import Expr, Fold, Index, Position, call, cast, identity_of, load
from ..ir.kernel import Kernel, Store

_LONGEST_ROW, _FEWEST_ROWS = 16, 32
_MOST_EXPRESSIONS = 160


def has_short_rows(kernel: Kernel, sizes: Sizes) -> bool:
    length = kernel.shape[-1] if kernel.order == "interleaved" and len(kernel.inner) == 1 else None
    if not isinstance(length, int) or kernel.limit is not None or kernel.works_in_place:
        return False
    repeated = sum(bool(expr.axes & kernel.inner) for expr in kernel.expressions)
    is_small = length <= _LONGEST_ROW and length * repeated <= _MOST_EXPRESSIONS
    return is_small and sizes(product(kernel.shape[:-1])) >= _FEWEST_ROWS


def _combined(fold: Fold, terms: list[Expr], count: int) -> Expr:
    """Deal the terms round `count` parts, and then add the second half of those to the first, and so on."""
    both = functools.partial(call, fold.op)
    parts = [functools.reduce(both, terms[first::count]) for first in range(min(count, len(terms)))]
    while count := count // 2:
        parts = [functools.reduce(both, parts[first::count]) for first in range(min(count, len(parts)))]
    return both(parts[0], identity_of("add", fold.dtype)) if fold.op == "add" else parts[0]  # Never -0.


def unrolled(kernel: Kernel, target: CpuTarget) -> Kernel:
    axis, length = kernel.outer, kernel.shape[-1]
    assert isinstance(length, int)

    def moved(index: Index, place: int) -> Index:
        return index.moved({other: Index.along(other) for other in range(axis)} | {axis: Index(place)})

    @functools.cache
    def at(expr: Expr, place: int) -> Expr:
        if isinstance(expr, Fold):
            terms = [cast(at(expr.args[0], k), expr.dtype) for k in range(length)]
            return _combined(expr, terms, target.vector_bytes // 4)
        new = expr.with_operands(tuple(at(x, place if axis in x.axes else 0) for x in expr.operands))
        return new.at(moved(new.index, place)) if isinstance(new, Position) else new

    stores = [
        Store(load(store.buffer, moved(store.target.index, place)), at(store.value, place), store.mode)
        for store in kernel.stores
        for place in range(length if kernel.at_each_point(store) else 1)
    ]
    return Kernel(kernel.shape[:-1], axis, tuple(stores), sites=kernel.sites)
