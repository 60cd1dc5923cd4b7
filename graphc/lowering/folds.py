"""Lowering rules for reductions, running totals and matrix products."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..codegen.ir.expressions import Combiner, Index, Position, call, compare, const, identity_of
from ..codegen.ir.origins import join_sites
from ..core.ops.contraction import Contract
from ..core.ops.reduction import ArgExtreme, Cumulative, Reduce, without
from ..core.ops.rounding import ROUNDINGS
from ..core.ops.views import DimShuffle
from ..core.types import FLOATS
from ..core.variable import Apply, Variable
from ..runtime.extents import Extent, equal, less, product
from ..runtime.target import CpuTarget, GpuTarget
from .formulas import Formula
from .layouts import layout_of
from .walker import Lowering

_COMBINERS: dict[str, Combiner] = {
    "sum": "add",
    "prod": "mul",
    "max": "maximum",
    "top": "maximum",
    "min": "minimum",
    "all": "minimum",
}
_LARGE_MATRIX = 1 << 14  # Elements. A smaller one is not worth a plan of its own for a single row.


def _real_axes(x: Variable) -> list[int]:
    return [axis for axis in range(x.ndim) if not x.broadcastable[axis]]


def _fold_like(low: Lowering, op: Combiner, formula: Formula, axes: Sequence[int], x: Variable) -> Formula:
    """Reduce in the order in which `x` lies in memory. Only the graph is looked at, and never the sizes."""
    real = [axis for axis in layout_of(x, low.layouts) if not x.broadcastable[axis]]
    folded = [axis for axis in real if axis in axes]
    interleaved, divisible = (bool(real) and real[end] in folded for end in (-1, 0))
    if op in ("maximum", "minimum") or formula.dtype not in FLOATS:  # Exact in any order, so follow memory.
        moving = [axis for axis in low.layout_of(formula) if formula.shape[axis] != 1]
        folded = [axis for axis in moving if axis in axes]
        interleaved = bool(moving) and moving[-1] in folded
    result = low.fold(op, formula, folded, interleaved=interleaved, divisible=divisible)
    left = without(range(x.ndim), folded)
    kept = [axis for axis in left if axis not in axes]
    moves = {at: Index.along(kept.index(axis)) for at, axis in enumerate(left) if axis in kept}
    return result.viewed(without(formula.shape, axes), moves)


def reduce(low: Lowering, node: Apply) -> Formula:
    assert isinstance(node.op, Reduce)
    [x] = node.inputs
    return _fold_like(low, _COMBINERS[node.op.kind], low[x], node.op.axes, x)


def arg_extreme(low: Lowering, node: Apply) -> Formula:
    """Find the extreme, and then the first place that holds it. Fusion joins the two."""
    assert isinstance(node.op, ArgExtreme)
    [x], axis = node.inputs, node.op.axis
    values = low.reusable(low[x])
    if values.shape[axis] == 1:
        return Formula(low.shape(node.output), const(0, "int64"))
    extreme = _fold_like(low, _COMBINERS[node.op.kind], values, [axis], x)
    found = compare("eq", values.expr, extreme.placed(values.shape, without(range(x.ndim), [axis])).expr)
    if x.dtype in FLOATS:
        found = call("or", found, compare("isnan", values.expr))
    place = call("select", found, Position("int64", Index.along(axis)), identity_of("minimum", "int64"))
    return _fold_like(low, "minimum", Formula(values.shape, place, values.sites), [axis], x)


def cumulative(low: Lowering, node: Apply) -> Formula:
    assert isinstance(node.op, Cumulative)
    return low.running(_COMBINERS[node.op.kind], low[node.inputs[0]], node.op.axis, node.output.dtype)


def _is_matrix_times_one_row(
    low: Lowering,
    matrix: Sequence[int],
    own: Sequence[int],
    rows: Sequence[int],
    extents: Mapping[int, Extent],
) -> bool:
    """Say whether this is `x @ W.T` for an x that has one row in this call (GEMV), as a generated token has.

    A CPU's tiles would transpose all of W for it, except in a loop, which does that once. The choice is
    guarded, so that equal sizes round alike in every plan. `own` are the axes of W that the result has.
    """
    if not (own and rows and list(matrix[:-1]) == list(own)):
        return False
    if type(low) is not Lowering or not isinstance(low.target, CpuTarget):
        return False
    count, size = (product(extents[name] for name in names) for names in (rows, matrix))
    return low.guards.holds(equal(count, 1) * less(_LARGE_MATRIX, size))


def _layout_wanted(low: Lowering, x: Variable) -> list[int] | None:
    """Choose a product's layout on a GPU: that of a transposition which follows, since any costs the same."""
    while isinstance(low.target, GpuTarget) and low.readers[x] == 1 and (reader := low.first_reader.get(x)):
        if isinstance(reader.op, DimShuffle):
            order = [axis for axis in reader.op.order if isinstance(axis, int)]
            return order if len(order) == x.ndim else None
        if reader.op is not ROUNDINGS["bfloat16"]:
            break
        x = reader.output
    return None


def contract(low: Lowering, node: Apply) -> Formula:
    op, (a, b) = node.op, node.inputs
    assert isinstance(op, Contract)
    dtype, outer = node.output.dtype, len(op.result)
    real = [[labels[axis] for axis in _real_axes(x)] for labels, x in ((op.left, a), (op.right, b))]
    free = [
        [name for name in own if name not in other]
        for own, other in zip(real, (op.right, op.left), strict=True)
    ]
    extents = op.by_label(low.shape(a), low.shape(b))
    for k in range(2):
        if _is_matrix_times_one_row(low, real[k], free[k], free[1 - k], extents):
            free[1 - k] = []
    lead = real[1] if free[1] and not free[0] else real[0]  # The operand with more to read.
    order = [*op.result, *(name for name in op.left if name not in op.result)]
    shape = tuple(extents[name] for name in order)
    summed = [axis for axis in range(outer, len(order)) if shape[axis] != 1]
    tiled = dtype in FLOATS and all(free) and bool(summed) and 0 not in shape

    def operand(x: Variable, labels: Sequence[int], repeated: bool) -> Formula:
        formula = low.stored(low[x]) if tiled else low.reusable(low[x]) if repeated else low[x]
        return formula.placed(shape, [order.index(name) for name in labels])

    left, right = operand(a, op.left, bool(free[1])), operand(b, op.right, bool(free[0]))
    if not tiled:  # A product with a vector reads each element once, as any reduction does.
        terms = Formula(shape, call("mul", left.expr, right.expr), join_sites(left.sites, right.sites))
        interleaved, divisible = (bool(lead) and lead[end] not in op.result for end in (-1, 0))
        return low.fold("add", terms, range(outer, len(order)), interleaved=interleaved, divisible=divisible)
    target = low.allocate(dtype, shape[:outer], _layout_wanted(low, node.output))
    low.product(target, left, right, op.precision)
    return target
