"""Cuts a check of many points into a search that runs in parallel, and a check of the one point found."""

from __future__ import annotations

from dataclasses import replace

from ...runtime.extents import Extent, larger, product, smaller
from .axes import with_axes
from .expressions import Buffer, Expr, Fold, Index, Position, call, compare, const, identity_of, load
from .kernel import Kernel, Store

NO_FAILURE = identity_of("minimum", "int64")  # The place of the first failure, where there is none.


def split_check(kernel: Kernel) -> tuple[Kernel, Kernel]:
    """Give a reduction to the place of the first failure, and a check of that place alone."""
    assert kernel.check
    first = load(Buffer("int64", 1, kernel.site), Index())
    failing = call("select", kernel.check.ok, NO_FAILURE, Position("int64", Index.dense(kernel.shape)))
    found = Fold("int64", "minimum", (failing,), kernel.inner, False)
    search = replace(kernel, stores=(Store(first, found),), check=None, order="interleaved")
    place = call("select", compare("eq", first, NO_FAILURE), const(0, "int64"), first)

    def divisor(extent: Extent) -> Expr:
        return Position("int64", Index(larger(extent, 1)))

    axes = {}
    for axis, extent in enumerate(kernel.shape):
        passed = call("quotient", place, divisor(product(kernel.shape[axis + 1 :])))
        axes[axis] = Index(0, (), ((call("remainder", passed, divisor(extent)), 1),))
    # The one point has an axis of its own, so that nothing is read where there are no points at all.
    return search, with_axes(kernel, axes, [smaller(product(kernel.shape), 1)], 0)
