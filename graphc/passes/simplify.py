"""The optimiser: its passes, and the rules of each.

It runs once for a function, after `stabilize` and without sizes. Shapes are checked on the graph as it
was written, so a rule may lose a shape error. `control.pipeline` applies it to loops and branches.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..core.constants import fold_constants
from ..core.op import Op
from ..core.ops.averaging import MeanOverRanks, drop_mean_of_one_rank
from ..core.ops.composite import Composite
from ..core.ops.contraction import Contract
from ..core.ops.elemwise import Cast, Elemwise
from ..core.ops.scalar import ADD, DIV, MUL, NEG, POW, SELECT, SUB
from ..core.ops.slicing import Slice
from ..core.ops.views import Broadcast, Dim, DimShuffle, Rebroadcast, Reshape
from ..core.rewriting import Rules, rewrite
from ..core.variable import Apply, Variable
from . import algebra, increments, layout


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
    (algebra.skip_exact_cast, [Cast]),
    (increments.increment_in_place_of_sum, [ADD, SUB]),
    (layout.drop_idle_view, [Slice, Reshape, Broadcast]),
    (layout.join_views, [DimShuffle, Rebroadcast, Reshape]),
    (layout.known_length, [Dim]),
    (layout.shuffle_before_broadcast, [DimShuffle]),
    (layout.transpose_by_labels, [Contract]),
)


def dissolve_composites(outputs: Sequence[Variable]) -> list[Variable]:
    return rewrite(outputs, DISSOLVE)


def simplify(outputs: Sequence[Variable]) -> list[Variable]:
    return rewrite(outputs, SIMPLIFY)


PASSES: list[Callable[[Sequence[Variable]], list[Variable]]] = [dissolve_composites, simplify]


def optimize(outputs: Sequence[Variable]) -> list[Variable]:
    """The same values from primitives alone, with no two nodes or constants equal."""
    for run in PASSES:
        outputs = run(outputs)
    return list(outputs)
