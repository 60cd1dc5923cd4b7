"""Which shared variables of a function the ranks must agree on."""

from __future__ import annotations

from typing import NamedTuple
from weakref import WeakSet

from ...core import Constant, SharedVariable, Variable, leaves, toposort
from ...core.control.bodies import averages, downstream, nodes_within
from ...core.control.inlining import inline
from ...core.ops.averaging import MeanOverRanks
from ...core.ops.elemwise import Cast
from ...runtime.device import Cell
from ..definition import Definition

# Those that are meant to differ: by `distributed.per_rank`, or since a function averages their very values.
PER_RANK: WeakSet[Cell] = WeakSet()


class Weights(NamedTuple):
    at_start: list[SharedVariable]  # Nothing would bring these together if they began apart.
    after_steps: list[SharedVariable]


def weights_of(definition: Definition) -> Weights:
    """Find the weights of a function that computes a mean, and add those that it averages to `PER_RANK`.

    A weight is first of all a variable that `grad` was asked about. That covers any form of update, and the
    mistakes that leave a mean out of one.
    """
    roots = inline(definition.roots)
    values = roots[len(definition.outputs) :]
    updates = {target: value for (target, _), value in zip(definition.updates, values, strict=True)}
    averaging = [node for node in toposort(roots) if averages(node)]
    means = {x for node in averaging if isinstance(node.op, MeanOverRanks) for x in node.outputs}
    for node in averaging:
        [x, *_] = node.inputs
        x = x.owner.inputs[0] if x.owner and isinstance(x.owner.op, Cast) else x
        if isinstance(node.op, MeanOverRanks) and isinstance(x, SharedVariable):
            PER_RANK.add(x.cell)

    trained = [x for x in updates if x._has_gradient]
    # One whose new value is a mean need not start alike.
    carried = [x for x in trained if x in leaves([updates[x]], means)]
    if not trained:  # It may leave averaged gradients for another function, or for NumPy, to apply.
        ndims = {node.output.ndim for node in nodes_within(averaging) if isinstance(node.op, MeanOverRanks)}
        read = [x for x in leaves(node.outputs[0] for node in averaging) if isinstance(x, SharedVariable)]
        trained = carried = [x for x in read if x._has_gradient and x.ndim in ndims]
    replicated = _learning_from_means(updates, means)
    return Weights(list(dict.fromkeys([*carried, *replicated])), trained or replicated)


def _learning_from_means(
    updates: dict[SharedVariable, Variable], means: set[Variable]
) -> list[SharedVariable]:
    """Find those that meet data only through means: an optimiser's state, or weights with no `grad`."""
    updated, averaged = {target.cell for target in updates}, set(leaves(means))

    def is_data(x: Variable) -> bool:
        if isinstance(x, SharedVariable) and (x.cell in updated or x not in averaged):
            return False  # State, or something like a mask over the gradients.
        return x.owner is None and x.ndim > 0 and not isinstance(x, Constant)

    values = list(updates.values())
    arrays = [x for x in leaves(values) if x.ndim > 0 and not isinstance(x, Constant)]
    learnt = means & downstream(arrays, values)  # Not a flag that the ranks agree on.
    found = []
    for target, value in updates.items():
        sources = leaves([value], means)
        if target in sources and learnt.intersection(sources) and not any(map(is_data, sources)):
            found.append(target)
    return found
