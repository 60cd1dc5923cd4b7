"""Takes out of a gradient's sums the factors that are the same for all their terms.

    sum(g * k + a * (x - mean(x)))  ->  sum(g) * k

The gradient of a normalisation, however it is written, then needs one pass over its tensors for all its sums.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ..core import Apply, Variable, rebuild
from ..core.ops.elemwise import Cast
from ..core.ops.reduction import Reduce, reduce, restoring_order, without
from ..core.ops.scalar import ADD, DIV, MUL, NEG, STRONG_DIV, STRONG_MUL, SUB, like
from ..core.ops.views import Broadcast, Dim, DimShuffle, Rebroadcast, broadcast, dims, dimshuffle, rebroadcast
from ..core.walk import under

_DEEPEST = 8


def _counts(count: Variable, x: Variable, axes: tuple[int, ...]) -> bool:
    """Say whether `count` is the number of elements of x along the axes."""
    pending, found = [count], []
    while pending:
        match pending.pop().owner:
            case Apply(Cast() | DimShuffle(), [source]):
                pending.append(source)
            case Apply(op, factors) if op is MUL:
                pending += factors
            case Apply(Dim(axis), [source]) if source is x:
                found.append(axis)
            case _:
                return False
    return sorted(found) == list(axes)


def _is_centred(x: Variable, axes: tuple[int, ...]) -> bool:
    match x.owner:
        case Apply(
            op, [whole, Variable(Apply(division, [Variable(Apply(DimShuffle(order), [total])), count]))]
        ):
            is_mean = op is SUB and division is DIV and _counts(count, whole, axes)
            is_sum = total.owner and total.owner.op == Reduce("sum", axes) and total.owner.inputs[0] is whole
            return bool(is_mean and is_sum and order == restoring_order(x.ndim, axes))
    return False


def _terms(x: Variable, axes: tuple[int, ...], depth: int) -> list[Variable] | None:
    """Give what adds up to the sum of x, or None if no factor comes out of every term."""

    def factor(y: Variable) -> Variable | None:
        small = under(y, Broadcast, Rebroadcast)
        is_even = all(small.broadcastable[axis] for axis in axes)
        return dimshuffle(small, without(range(x.ndim), axes)) if is_even else None

    def inner(y: Variable) -> list[Variable]:
        found = [] if _is_centred(y, axes) else _terms(y, axes, depth - 1)
        return [reduce("sum", y, axes)] if found is None else found

    node = x.owner if depth else None
    if node is None or node.op not in (ADD, NEG, STRONG_MUL, STRONG_DIV):
        return None
    first, last = node.inputs[0], node.inputs[-1]
    if node.op in (ADD, NEG):
        sides = [_terms(y, axes, depth - 1) if y.type == x.type else None for y in node.inputs]
        terms = [term for side in sides for term in side or ()]
        return None if None in sides else terms if node.op is ADD else [-term for term in terms]
    if first.type == x.type and (even := factor(last)) is not None:
        return [node.op(term, even) for term in inner(first)]
    if node.op is STRONG_MUL and last.type == x.type and (even := factor(first)) is not None:
        return [STRONG_MUL(even, term) for term in inner(last)]
    return None


def factor_sums(outputs: Sequence[Variable]) -> list[Variable]:
    def change(node: Apply) -> Sequence[Variable]:
        match node:
            # A float16 sum may overflow.
            case Apply(Reduce("sum", axes), [x]) if x.dtype in ("float32", "float64"):
                terms = _terms(x, axes, _DEEPEST)
                if terms == []:
                    return [
                        rebroadcast(broadcast(like(x, 0), without(dims(x), axes)), node.output.broadcastable)
                    ]
                if terms:
                    return [rebroadcast(functools.reduce(ADD, terms), node.output.broadcastable)]
        return node.outputs

    return rebuild(outputs, change=change)
