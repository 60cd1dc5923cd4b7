"""Walks over a graph. None of them recurses, since graphs can be very deep."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .sites import on_behalf_of
from .variable import Apply, Variable

_NONE: Mapping[Variable, Apply] = {}


@dataclass(frozen=True)
class Where:
    """All the variables that pass a test, as the `stop` of a walk."""

    test: Callable[[Variable], bool]

    def __contains__(self, x: Any) -> bool:
        return self.test(x)


def variables_under(
    outputs: Iterable[Variable], stop: Container[Variable] = (), detours: Mapping[Variable, Apply] = _NONE
) -> list[Variable]:
    """Return each variable that the outputs need, once, after its own inputs.

    Those in `stop` count as inputs.

    A variable that has a detour counts as made by that node.
    """
    order: dict[Variable, None] = {}
    pending = [(output, False) for output in reversed(list(outputs))]
    while pending:
        variable, ready = pending.pop()
        if variable in order:
            continue
        if ready or variable.owner is None or variable in stop:
            order[variable] = None
        else:
            inputs = detours.get(variable, variable.owner).inputs
            pending.append((variable, True))
            pending += [(source, False) for source in reversed(inputs) if source not in order]
    return list(order)


def toposort(
    outputs: Iterable[Variable], stop: Container[Variable] = (), detours: Mapping[Variable, Apply] = _NONE
) -> list[Apply]:
    """Return the nodes that compute the outputs, in an order in which they can run."""
    found = variables_under(outputs, stop, detours)
    return list({detours.get(v, v.owner): None for v in found if v.owner and v not in stop})


def leaves(outputs: Iterable[Variable], stop: Container[Variable] = ()) -> list[Variable]:
    """Return the inputs, constants and shared variables under the outputs, from left to right."""
    return [v for v in variables_under(outputs, stop) if v.owner is None or v in stop]


def with_inputs(node: Apply, inputs: Sequence[Variable]) -> Apply:
    """Return the same operation on other inputs of the same types. Names, tags and the site carry over."""
    if all(new is old for new, old in zip(inputs, node.inputs, strict=True)):
        return node
    with on_behalf_of(node.site):
        return Apply(node.op, inputs, list(map(_blank_copy, node.outputs)))


def _blank_copy(x: Variable) -> Variable:
    new = x.type(x.name)
    if "tag" in vars(x):
        vars(new.tag).update({key: note for key, note in vars(x.tag).items() if key != "test_value"})
    return new


def rebuild(
    outputs: Sequence[Variable],
    replacements: Mapping[Variable, Variable] | None = None,
    change: Callable[[Apply], Sequence[Variable]] = lambda node: node.outputs,
) -> list[Variable]:
    """Return the outputs with some variables replaced, and each node then passed through `change`, inputs
    first.

    Every stand-in must have the type of what it replaces. Untouched parts are shared with the original.
    """
    new = dict(replacements or {})
    for node in toposort(outputs, new):
        with on_behalf_of(node.site):
            results = change(with_inputs(node, [new.get(source, source) for source in node.inputs]))
        for old, result in zip(node.outputs, results, strict=True):
            new.setdefault(old, result)
    return [new.get(output, output) for output in outputs]


def rebuild_with_originals(
    outputs: Sequence[Variable], change: Callable[[Apply, Apply], Sequence[Variable]]
) -> list[Variable]:
    """Do as `rebuild` does, but give `change` each original node, and then its copy on the new inputs."""
    originals = iter(toposort(outputs))
    return rebuild(outputs, change=lambda node: change(next(originals), node))


def under(x: Variable, *kinds: type) -> Variable:
    """Look through operations of these classes, by their first inputs, and give what lies under them."""
    while x.owner and isinstance(x.owner.op, kinds):
        x = x.owner.inputs[0]
    return x


def reached_from(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> list[frozenset[int]]:
    """Give for each output the positions of the inputs whose values, and not just sizes, reach it."""
    reach = {x: frozenset([position]) for position, x in enumerate(inputs)}
    for node in toposort(outputs):
        for x in node.outputs:
            sources = (reach.get(node.inputs[k], ()) for k in node.op.connected(node, x.index))
            reach[x] = frozenset().union(*sources)
    return [reach.get(x, frozenset()) for x in outputs]
