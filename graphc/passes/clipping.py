"""Clips the gradient of a table's lookups on the rows in use, so that the update touches no others.

    g = inc_subtensor(zeros[rows], v)          u = v, with all of a row's terms at one point
    W - clip(g, -1, 1) / sqrt(sum(g * g))  ->  inc_subtensor(W[rows], -clip(u, -1, 1) / sqrt(sum(u * u)))

Any elementwise function that keeps zeros will do. Nothing changes if something else reads the whole gradient.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..core import FLOATS, Apply, SharedVariable, Variable, toposort
from ..core.constants import is_zeros, scalar_value
from ..core.interpreter import evaluate_node
from ..core.ops.elemwise import Cast, Elemwise
from ..core.ops.gathering import Scatter
from ..core.ops.joining import Concatenate
from ..core.ops.reduction import Reduce
from ..core.ops.scalar import ADD, DIV, MUL, NEG, SELECT, SUB
from ..core.ops.views import Dim, Rebroadcast, Reshape, broadcast, dims, element_count, rebroadcast
from ..core.walk import rebuild_with_originals, under
from .tables import summed_by_row, with_lookup_outermost


class _Rest(NamedTuple):
    """What a tensor holds outside the rows that the `lookups` add to."""

    value: float
    lookups: frozenset[Apply]


def _is_lookup(node: Apply) -> bool:
    """Say whether a node is the gradient of a lookup of rows."""
    if node.outputs[0].dtype not in FLOATS or not node.inputs or not is_zeros(node.inputs[0]):
        return False
    lookup = with_lookup_outermost(node)
    return lookup.op == Scatter(0, True) and len(lookup.inputs) == 3


def _rest_of(node: Apply, known: dict[Variable, _Rest]) -> _Rest | None:
    """Follow the other rows through a node. As in `increments`, an unknown factor keeps them zero."""
    if not isinstance(node.op, Elemwise | Cast):
        return None
    if not all(x in known or all(x.broadcastable) for x in node.inputs):
        return None
    given = [known[x] for x in node.inputs if x in known]
    if any(rest.lookups is not given[0].lookups for rest in given):  # Their rows lie in different orders.
        is_sum = node.op is ADD and node.inputs[0].type == node.inputs[1].type
        is_sum &= not any(rest.value for rest in given)
        return _Rest(0, frozenset([*given[0].lookups, *given[1].lookups])) if is_sum else None
    lookups = given[0].lookups
    values = [known[x].value if x in known else scalar_value(x) for x in node.inputs]
    if None not in values:
        arrays = [
            np.full((1,) * x.ndim, value, x.dtype) for value, x in zip(values, node.inputs, strict=True)
        ]
        is_exact = all(x.dtype in (*FLOATS, "bool") for x in node.inputs)  # Integers might fail to divide.
        return _Rest(evaluate_node(node, arrays)[0].item(), lookups) if is_exact else None
    is_scaled = (node.op is MUL and 0 in values) or (node.op is DIV and values[0] == 0)
    return _Rest(0, lookups) if is_scaled or (node.op is SELECT and values[1:] == [0, 0]) else None


def _table_updated(node: Apply) -> Variable | None:
    sides = node.inputs[: 1 + (node.op is ADD)] if node.op in (ADD, SUB) else []
    tables = [x for x in sides if isinstance(under(x, Cast, Rebroadcast), SharedVariable)]
    return tables[0] if len(tables) == 1 and all(x.type == tables[0].type for x in node.inputs) else None


def _sums_all(node: Apply) -> bool:
    return node.op == Reduce("sum", tuple(range(node.inputs[0].ndim)))


def _never_needed_whole(outputs: Sequence[Variable]) -> dict[Variable, _Rest]:
    """Give the gradients, and the functions of them, that are clipped and then only added to tables."""
    known: dict[Variable, _Rest] = {}
    clipped, applied, read = set[Apply](), set[Apply](), set[Apply]()
    for node in toposort(outputs):
        given = [known[x] for x in node.inputs if x in known]
        lookups = {lookup for rest in given for lookup in rest.lookups}
        if _is_lookup(node):
            read |= lookups
            known[node.output] = _Rest(0, frozenset([node]))
        elif not given or isinstance(node.op, Dim):
            continue
        elif rest := _rest_of(node, known):
            known[node.output] = rest
            is_linear = (
                node.op in (ADD, NEG)
                or isinstance(node.op, Cast)
                or (node.op in (MUL, DIV) and len(given) == 1)
            )
            clipped |= set() if is_linear else lookups
        elif given[0].value == 0 and _table_updated(node) is not None:
            applied |= lookups
        elif given[0].value != 0 or not _sums_all(node):
            read |= lookups
    read.update(lookup for x in outputs if x in known for lookup in known[x].lookups)
    chosen = (clipped & applied) - read
    while mixed := [x.lookups for x in known.values() if x.lookups & chosen and not x.lookups <= chosen]:
        chosen = chosen.difference(*mixed)
    return {x: rest for x, rest in known.items() if rest.lookups <= chosen}


class _Rows(NamedTuple):
    """Some rows of a tensor. Of equal `indices` only one has a value, and the others hold the `_Rest`."""

    indices: Variable
    values: Variable

    @staticmethod
    def summed(table: Variable, indices: Variable, terms: Variable) -> _Rows:
        values = summed_by_row(Scatter(0, True), table, terms, indices)
        return _Rows(indices, rebroadcast(values, (False, *table.broadcastable[1:])))


def _rows_of_lookup(node: Apply) -> _Rows:
    zeros, terms, indices = with_lookup_outermost(node).inputs
    count, row = element_count(indices), dims(zeros)[1:]
    terms = broadcast(terms, [*dims(indices), *row])
    terms = Reshape((False, *zeros.broadcastable[1:]))(terms, count, *row)
    return _Rows.summed(zeros, Reshape((False,))(indices, count), terms)


def clip_only_rows(outputs: Sequence[Variable]) -> list[Variable]:
    """Compute the norm and the clipped gradient of a shared table from the rows that are looked up."""
    if not (known := _never_needed_whole(outputs)):
        return list(outputs)
    rows: dict[Variable, _Rows] = {}

    def change(old: Apply, node: Apply) -> Sequence[Variable]:
        out, given = old.outputs[0], [rows[x] for x in old.inputs if x in rows]
        if out in known and not given:
            rows[out] = _rows_of_lookup(node)
        elif out in known and any(part.indices is not given[0].indices for part in given):
            joined = (Concatenate(0)(*parts) for parts in zip(*given, strict=True))
            rows[out] = _Rows.summed(node.output, *joined)
        elif out in known:
            pairs = zip(old.inputs, node.inputs, strict=True)
            operands = [rows[x].values if x in rows else new for x, new in pairs]
            rows[out] = given[0]._replace(values=node.op(*operands))
        elif given and _sums_all(old):
            return [node.op(given[0].values)]
        elif given and (table := _table_updated(node)) is not None:
            indices, values = given[0]
            return [Scatter(0, True)(table, -values if node.op is SUB else values, indices)]
        return node.outputs

    return rebuild_with_originals(outputs, change)
