"""Forward mode (JVP, `Rop`): the walk that carries a change of the inputs to the outputs.

Most primitives need no row in its rule table. A derivative is linear in the gradient that it is given, so the
derivative of that, by that gradient, is the transpose: the product of its Jacobian and a vector.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..core import FLOATS, Apply, Grads, Variable, is_encoded, toposort
from ..core.control.branches import IfElse
from ..core.control.loops import Carry, Loop, Ragged, Scan, element_of
from ..core.ops.elemwise import cast
from ..core.ops.markers import Identity
from ..core.ops.pooling import Pool
from ..core.ops.reduction import Reduce
from ..core.ops.scalar import MAXIMUM
from ..core.ops.views import filled_like, rebroadcast
from ..core.sites import on_behalf_of
from ..core.walk import variables_under
from ..stability import StableForms
from .backward import backpropagate, zero_gradient


class HasTangents:
    """An operation that may have a forward rule of its own."""

    def tangents(self, node: Apply, given: Grads) -> Grads | None:
        """Return the change of each output from that of each input, where None is zero.

        None if it has no rule.
        """
        raise NotImplementedError


def push_forward(outputs: Sequence[Variable], seeds: Mapping[Variable, Variable]) -> list[Variable | None]:
    """Return the change of each output, or None if it depends on none of the seeded variables."""
    changes = {x: _like(change, x) for x, change in seeds.items()}
    detours = StableForms(outputs, seeds, seeds).detours
    needed = set(variables_under(outputs, seeds, detours))
    for node in toposort(outputs, seeds, detours):
        given = [changes.get(x) for x in node.inputs]
        if detours.get(node.outputs[0]) is node:
            if given[0] is not None:
                changes[node.output] = given[0]
            continue
        used = [x for x in node.outputs if x in needed]
        moved = [x for x in used if any(given[k] is not None for k in node.op.connected(node, x.index))]
        if not moved:
            continue
        with on_behalf_of(node.site):
            results = _through(node, moved, given)
            for x in moved:
                change = results[x.index]
                changes.setdefault(x, zero_gradient(x) if change is None else _like(change, x))
    return [changes.get(x) for x in outputs]


def _like(change: Variable, x: Variable) -> Variable:
    if is_encoded(change) or x.dtype not in FLOATS:
        return change
    return rebroadcast(cast(change, x.dtype), x.broadcastable)


def _or_zeros(change: Variable | None, x: Variable) -> Variable:
    return zero_gradient(x) if change is None else change


def _through(node: Apply, moved: Sequence[Variable], given: Grads) -> Grads:
    if not any(x.dtype in FLOATS for x in moved):
        return [None] * len(node.outputs)
    rule = next((RULES[kind] for kind in type(node.op).__mro__ if kind in RULES), None)
    return (rule and rule(node.op, node, given)) or _transposed(node, moved, given)


def _transposed(node: Apply, moved: Sequence[Variable], given: Grads) -> Grads:
    changes = {x: change for x, change in zip(node.inputs, given, strict=True) if change is not None}
    probes = {x: Identity()(zero_gradient(x)) for x in moved if x.dtype in FLOATS}
    sources = list(changes)
    # Naming what is constant keeps each walk to this node's neighbourhood.
    terms = backpropagate(probes.items(), sources, node.inputs)
    seeds = [(term, changes[x]) for x, term in zip(sources, terms, strict=True) if term is not None]
    fixed = [*probes.values(), *node.outputs, *node.inputs]
    results = dict(zip(probes, backpropagate(seeds, list(probes.values()), fixed), strict=True))
    return [results.get(x) for x in node.outputs]


def _ifelse(op: IfElse, node: Apply, given: Grads) -> Grads:
    return op.make_node(node.inputs[0], *map(_or_zeros, given[1:], node.inputs[1:])).outputs


def _extreme(node: Apply, given: Grads) -> Grads:
    """Carry a change through a maximum.

    Ties share the change between them, although each gets a whole gradient.
    """
    ones = [
        None if change is None else filled_like(x, 1) for x, change in zip(node.inputs, given, strict=True)
    ]
    total, ties = (_transposed(node, node.outputs, changes)[0] for changes in (given, ones))
    return [None if total is None else total / MAXIMUM(ties, 1)]


def _scan(op: Scan, node: Apply, given: Grads) -> Grads:
    """Build the same loop, in which each value has its change beside it."""
    loop = Loop.of(node)
    outer, seeds = dict(zip(op.inputs, given, strict=False)), {}
    moving = [
        carry
        for k, carry in enumerate(loop.carries)
        if carry.inner.dtype in FLOATS and any(given[j] is not None for j in op.connected(node, k))
    ]
    for x, change in outer.items():
        if change is not None and x in loop.sequences:
            seeds[x] = element_of(change)
            loop.sequences[seeds[x]] = change
        elif change is not None and x in loop.constants:
            seeds[x] = change.type()
            loop.constants[seeds[x]] = change
    seeds |= {carry.inner: carry.inner.type() for carry in moving}
    changes = push_forward([*(carry.following for carry in moving), *op.stacked], seeds)
    for (inner, initial, following), change in zip(moving, changes, strict=False):
        loop.carries.append(
            Carry(seeds[inner], _or_zeros(outer[inner], initial), _or_zeros(change, following))
        )
    rows = [
        Ragged()(row) if row is not None and x.owner and isinstance(x.owner.op, Ragged) else row
        for x, row in zip(op.stacked, changes[len(moving) :], strict=True)
    ]
    loop.stacked += [row for row in rows if row is not None]
    built = loop.build()
    finals = [built.finals[seeds[x]] if x in seeds else None for x in op.carry]
    return [*finals, *(None if row is None else built.stacks[row] for row in rows), None]


# From the operation, its node and the change of each input. None leaves it to transposition.
RULES: dict[type, Callable[[Any, Apply, Grads], Grads | None]] = {
    Identity: lambda op, node, given: given if op.rule == "clip" else None,
    Reduce: lambda op, node, given: _extreme(node, given) if op.kind in ("max", "min", "top") else None,
    Pool: lambda op, node, given: _extreme(node, given) if (op.role, op.mode) == ("output", "max") else None,
    IfElse: _ifelse,
    Scan: _scan,
    HasTangents: lambda op, node, given: op.tangents(node, given),
}
