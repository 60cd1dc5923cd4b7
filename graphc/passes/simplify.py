"""The optimiser's local rules, and the passes that apply them.

They run without sizes. Shapes are checked on the graph as it was written, so a rule may lose a shape error.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..core import Apply, Constant, Op, Trait, Variable, rebuild
from ..core.control.bodies import SIZE_ERRORS
from ..core.interpreter import evaluate_node, result_shapes
from ..core.op import ShapeGuards
from ..core.ops.averaging import MeanOverRanks
from ..core.ops.composite import Composite
from ..core.ops.contraction import Contract
from ..core.ops.elemwise import Cast, Elemwise
from ..core.ops.scalar import ADD, DIV, MUL, NEG, POW, SELECT, SUB
from ..core.ops.slicing import Slice
from ..core.ops.views import Broadcast, Dim, DimShuffle, Rebroadcast, Reshape
from ..core.rewriting import Rules, rewrite
from . import algebra, increments, layout, tables

LARGEST_FOLD = 1 << 16  # Elements. A larger result is better computed where it is used than stored.


def fold_constants(node: Apply) -> list[Variable] | None:
    """Compute a node of constants now. One that would fail is left to do so when it is run, if it ever is."""
    values = [source.data for source in node.inputs if isinstance(source, Constant)]
    if len(values) < len(node.inputs) or not node.has(Trait.FOLDABLE):
        return None
    try:
        shapes = result_shapes(node, values)
        if any(math.prod(ShapeGuards().show(shape)) > LARGEST_FOLD for shape in shapes):
            return None
        results = evaluate_node(node, values)
    except SIZE_ERRORS:
        return None
    return [
        Constant(result, output.name, output.broadcastable)
        for result, output in zip(results, node.outputs, strict=True)
    ]


def drop_mean_of_one_rank(node: Apply) -> Variable | None:
    return node.inputs[0] if isinstance(node.op, MeanOverRanks) and node.op.job is None else None


def dissolve(node: Apply) -> Variable:
    assert isinstance(node.op, Composite)
    return node.op.dissolve(node)


DISSOLVE = Rules((dissolve, [Composite]), (drop_mean_of_one_rank, [MeanOverRanks]))

SIMPLIFY = Rules(
    (fold_constants, [Op]),
    (algebra.drop_zeros, [ADD, SUB]),  # Before the zeros lose their broadcast.
    (layout.compute_before_broadcast, [Elemwise, Cast]),
    (algebra.drop_neutral_operand, [ADD, SUB, MUL, DIV]),
    (algebra.absorb_negation, [ADD, SUB, NEG]),
    (algebra.expand_power, [POW]),
    (algebra.multiply_by_reciprocal, [DIV]),
    (algebra.simplify_choice, [SELECT]),
    (tables.choose_rows, [SELECT]),
    (algebra.skip_exact_cast, [Cast]),
    (tables.widen_only_rows, [Cast]),
    (increments.increment_in_place_of_sum, [ADD, SUB]),
    (layout.drop_idle_view, [Slice, Reshape, Broadcast]),
    (layout.count_from_the_end, [Slice]),
    (layout.join_views, [DimShuffle, Rebroadcast, Reshape]),
    (layout.known_length, [Dim]),
    (layout.shuffle_before_broadcast, [DimShuffle]),
    (layout.transpose_by_labels, [Contract]),
)


def dissolve_composites(outputs: Sequence[Variable]) -> list[Variable]:
    """Replace softmax, pooling and the markers by the primitives that compute them."""
    return rewrite(outputs, DISSOLVE)


def simplify(outputs: Sequence[Variable]) -> list[Variable]:
    """Fold constants, apply the rules above, and merge equal nodes (common subexpression elimination)."""
    return rewrite(outputs, SIMPLIFY)


def expand_markers(outputs: Sequence[Variable]) -> list[Variable]:
    """Spell out the scalar operations that exist only for their derivatives."""

    def expand(node: Apply) -> Sequence[Variable]:
        if not isinstance(node.op, Elemwise) or node.op.expansion is None:
            return node.outputs
        result = node.op.expansion(*node.inputs)
        result.name = node.output.name
        return [result]

    return rebuild(outputs, change=expand)
