"""The gradient of indexing adds a few elements into zeros. These rules add them where they are going.

    W - 0.1 * inc_subtensor(zeros[rows], g)  ->  inc_subtensor(W[rows], -0.1 * g)

Elements that meet in one place are added in another order, and a zero may change its sign.
"""

from __future__ import annotations

from ..core import Apply, Variable
from ..core.constants import is_finite_scalar, is_zeros
from ..core.ops import scalar
from ..core.ops.gathering import Scatter
from ..core.ops.slicing import SetSlice
from ..core.ops.views import dimshuffle
from ..core.walk import with_inputs

LONGEST_CHAIN = 16  # Looking further from every sum would take quadratic time.


def _increments_of_zeros(x: Variable) -> list[Apply]:
    """Return the nodes, first to last, if x is nothing but increments to a tensor of zeros."""
    chain: list[Apply] = []
    while len(chain) < LONGEST_CHAIN and x.owner:
        if not (isinstance(x.owner.op, SetSlice | Scatter) and x.owner.op.accumulate):
            break
        chain.append(x.owner)
        x = x.owner.inputs[0]
    return chain[::-1] if is_zeros(x) else []


def _without_factor(x: Variable) -> tuple[Variable, Variable | None]:
    """Split off a finite factor.

    An infinite or unknown factor stays where it is, since it could turn the zeros into NaN.
    """
    match x:
        case Variable(Apply(scalar.MUL, [factor, rest])) if is_finite_scalar(factor):
            return rest, factor
        case Variable(Apply(scalar.MUL, [rest, factor])) if is_finite_scalar(factor):
            return rest, factor
    return x, None


def _added_into(target: Variable, term: Variable, negate: bool) -> Variable | None:
    sparse, factor = _without_factor(term)
    chain = _increments_of_zeros(sparse)
    if not chain or sparse.type != target.type:
        return None
    for link in chain:
        _, value, *places = link.inputs
        if factor is not None:
            value = dimshuffle(-factor if negate else factor, []) * value
        elif negate:
            value = -value
        target = with_inputs(link, [target, value, *places]).output
    return target


def increment_in_place_of_sum(node: Apply) -> Variable | None:
    x, y = node.inputs
    result = _added_into(x, y, negate=node.op is scalar.SUB)
    return _added_into(y, x, negate=False) if result is None and node.op is scalar.ADD else result
