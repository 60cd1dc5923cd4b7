"""The gradient of indexing adds a few elements into zeros. These rules add them where they are going.

    W - 0.1 * inc_subtensor(zeros[rows], g)  ->  inc_subtensor(W[rows], -0.1 * g)

Elements that meet in one place are added in another order, and a zero may change its sign.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import NamedTuple

from ..core import FLOATS, Apply, SharedVariable, Variable, rebuild
from ..core.constants import is_finite_scalar, is_zeros, scalar_value
from ..core.control.loops import Loop, Scan
from ..core.ops.elemwise import Cast
from ..core.ops.gathering import Scatter
from ..core.ops.scalar import ADD, DIV, MUL, NEG, SUB
from ..core.ops.slicing import SetSlice
from ..core.ops.views import DimShuffle, Rebroadcast, dimshuffle, rebroadcast
from ..core.walk import under
from .tables import summed_by_row, with_lookup_outermost

_MOST_NODES = 20  # Looking further from every sum would take quadratic time.
_MOST_NODES_OF_AN_UPDATE = 10_000


class _Part(NamedTuple):
    """A part of a sum, and what happens to it on the way there."""

    value: Variable
    axes: tuple[int, ...]  # For each of its own, the axis of the sum.
    scalings: tuple[tuple[Apply, int], ...] = ()  # Innermost first, each with the part's place in it.


def _keeps_zeros(node: Apply, place: int, is_update: bool) -> bool:
    """Say whether a node only scales its input at `place`. An unknown factor could turn zeros into NaN."""
    if node.op is NEG or isinstance(node.op, Cast):
        return node.op is NEG or (is_update and node.inputs[0].dtype in FLOATS)
    if node.op is not MUL and (node.op is not DIV or place):
        return False
    factor = node.inputs[1 - place]
    is_safe = is_finite_scalar(factor) and (node.op is MUL or scalar_value(factor) != 0)
    return all(factor.broadcastable) and (is_safe or is_update)


def _increments(term: Variable, is_update: bool) -> list[_Part]:
    """Give the increments, first to last, if a term is nothing but increments to zeros, scaled."""
    found: list[_Part] = []
    pending = [_Part(term, tuple(range(term.ndim)))]
    for _ in range(_MOST_NODES_OF_AN_UPDATE if is_update else _MOST_NODES):
        if not pending:
            return found[::-1]
        x, axes, scalings = part = pending.pop()
        if is_zeros(x):
            continue
        match node := x.owner:
            case Apply(SetSlice(accumulate=True) | Scatter(accumulate=True), [rest, *_]):
                found.append(part._replace(value=with_lookup_outermost(node).output) if is_update else part)
                pending.append(part._replace(value=rest))
            case Apply(Rebroadcast(), [source]):
                pending.append(part._replace(value=source))
            case Apply(DimShuffle(order), [source]) if "x" not in order and source.ndim == x.ndim:
                pending.append(_Part(source, tuple(axes[order.index(k)] for k in range(x.ndim)), scalings))
            case Apply(op, terms) if op is ADD and is_update and all(y.type == x.type for y in terms):
                pending += [part._replace(value=y) for y in terms]
            case Apply(_, inputs) if places := [
                k for k in range(len(inputs)) if _keeps_zeros(node, k, is_update)
            ]:
                pending.append(_Part(inputs[places[0]], axes, ((node, places[0]), *scalings)))
            case _:
                break
    return []


def _added_into(target: Variable, term: Variable, negate: bool, is_update: bool) -> Variable | None:
    if term.type != target.type or not (increments := _increments(term, is_update)):
        return None
    for link, axes, scalings in increments:
        assert link.owner
        _, value, *places = link.owner.inputs
        for node, place in scalings:
            value = node.op(*(value if k == place else dimshuffle(x, []) for k, x in enumerate(node.inputs)))
        moved = rebroadcast(dimshuffle(target, axes), link.broadcastable)
        may_lose_terms = is_update and moved.dtype != "float64"
        if may_lose_terms and isinstance(op := link.owner.op, Scatter) and places[0].ndim:
            value = summed_by_row(op, moved, value, *places)
        moved = link.owner.op(moved, -value if negate else value, *places)
        target = dimshuffle(moved, [axes.index(axis) for axis in range(target.ndim)])
    return rebroadcast(target, term.broadcastable)


def increment_in_place_of_sum(node: Apply) -> Variable | None:
    x, y = node.inputs
    result = _added_into(x, y, negate=node.op is SUB, is_update=False)
    return _added_into(y, x, negate=False, is_update=False) if result is None and node.op is ADD else result


def update_only_rows(outputs: Sequence[Variable], carried: Container[Variable] = ()) -> list[Variable]:
    """Add increments straight into a shared variable, whatever scalars they are scaled by.

    So a rate that is NaN spoils only the rows in use. `carried` are the shared variables of a loop's step.
    """

    def is_shared(x: Variable) -> bool:
        x = under(x, Cast, Rebroadcast)
        return isinstance(x, SharedVariable) or x in carried or x in amended

    amended: set[Variable] = set()  # Shared variables with some terms added, which may be followed by others.

    def change(node: Apply) -> Sequence[Variable]:
        if isinstance(node.op, Scan):
            inner = {carry.inner for carry in Loop.of(node).carries if is_shared(carry.initial)}
            return (
                node.op.with_bodies(node, lambda body, _: update_only_rows(body, inner))
                if inner
                else node.outputs
            )
        if node.op in (ADD, SUB) and node.output.dtype in FLOATS:
            for x, term in [node.inputs, node.inputs[::-1]][: 1 + (node.op is ADD)]:
                if (
                    is_shared(x)
                    and (result := _added_into(x, term, node.op is SUB, is_update=True)) is not None
                ):
                    result.name = node.output.name
                    amended.add(under(result, Cast, Rebroadcast))
                    return [result]
        return node.outputs

    return rebuild(outputs, change=change)
