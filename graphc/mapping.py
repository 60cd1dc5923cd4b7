"""`vmap`, which turns a function for one example into a function for a batch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from .autodiff.batching import moved, repeated
from .autodiff.vectorising import vectorise
from .compile.eager import give_first_values
from .core import Apply, Variable, as_variable, blame, is_encoded, leaves
from .core.control.bodies import downstream
from .core.control.loops import element_of
from .core.op import label
from .core.ops.markers import Require
from .core.ops.scalar import EQ
from .core.ops.views import Dim, as_size, rebroadcast
from .core.trees import leaves_of, matched, with_leaves


def _with_axes(axes: Any, tree: Any, names: tuple[str, str]) -> list[tuple[Any, int | None]]:
    """Give each leaf with its axis."""
    pairs = [(leaf, axis) for axis, part in matched(axes, tree, names) for leaf in leaves_of(part)]
    for _, axis in pairs:
        if isinstance(axis, bool) or not isinstance(axis, int | np.integer | None):
            raise TypeError(blame(f"{names[0]} holds {axis!r}", "give integers, and None for what is shared"))
    return pairs


def _as_batch(value: Any, axis: int) -> Variable:
    """Return an argument with its mapped axis first."""
    x = as_variable(value)
    if is_encoded(x):
        raise TypeError(blame(f"vmap cannot map over {x.type}", "convert it with .toarray()"))
    if not -x.ndim <= axis < x.ndim:
        cause = f"vmap cannot map over axis {axis} of {label(x, 'an argument')}, which has {x.ndim} axes"
        raise ValueError(
            blame(cause, "give an axis that it has in in_axes, or None if all examples share it")
        )
    x = moved(x, axis % x.ndim, 0)
    return rebroadcast(x, (False, *x.broadcastable[1:]))


def _of_length(x: Variable, size: Variable, first: str) -> Variable:
    cause = f"vmap: the mapped axis, shown first here, is not as long as that of {first}"
    fix = "give the mapped axes one length, or put None in in_axes for an argument that all examples share"
    return Require("shape", cause, fix)(x, as_size(EQ(Dim(0)(x), size)))


def _new_random_states(outputs: Sequence[Variable], first_node: int) -> list[Variable]:
    """Give the states of the draws that were written since a node was built."""
    states = (x for x in leaves(outputs) if getattr(x.tag, "is_rng", False))
    updates = ((x, getattr(getattr(x, "default_update", None), "owner", None)) for x in states)
    return [x for x, node in updates if node and node.serial >= first_node]


def _refuse_own_updates(outputs: Sequence[Variable], examples: Collection[Variable]) -> None:
    """Raise if each example would give a shared variable another default update."""
    found = ((x, vars(x).get("default_update")) for x in leaves(outputs))
    updates = {x: new for x, new in found if isinstance(new, Variable)}
    differing = downstream(examples, list(updates.values()))
    for x in (x for x, new in updates.items() if new in differing):
        cause = f"vmap: each example would update {label(x, 'a shared variable')} in its own way"
        raise ValueError(
            blame(cause, "use batch normalisation in its inference form, or update outside vmap")
        )


def _placed(batch: Variable, one: Variable, axis: int | None, size: Variable) -> Variable:
    """Put a result's batch axis where `out_axes` asks for it."""
    name, is_mapped = label(one, "a result"), batch.ndim > one.ndim
    if axis is None:
        if is_mapped:
            cause = f"vmap: out_axes is None for {name}, which differs between examples"
            raise ValueError(blame(cause, "give the axis that its examples should lie along"))
        return batch
    if is_encoded(one):
        raise TypeError(blame(f"vmap cannot stack {one.type}", "convert it with .toarray()"))
    if not -one.ndim - 1 <= axis <= one.ndim:
        cause = (
            f"vmap: out_axes is {axis} for {name}, which has {one.ndim + 1} axes with that of the examples"
        )
        raise ValueError(blame(cause, f"give an axis from {-one.ndim - 1} to {one.ndim}"))
    return moved(batch if is_mapped else repeated(batch, size), 0, axis % (one.ndim + 1))


def vmap(fn: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """Turn a function that builds a graph for one example into one that builds it for a batch.

    The values are those of a Python loop over the examples, stacked. Each example gets its own random draws.

    Args:
        fn: Takes and returns variables, alone or in nested dicts, lists and tuples. It is called once.
        in_axes: The axis that the examples lie along, or None for an argument that they all share. Give one
            for all arguments, or a tuple with an entry for each, nested as far as you like. Keyword
            arguments are mapped along axis 0.
        out_axes: Likewise, where that axis goes in the results.

    Example:
        per_example = graphc.vmap(lambda x, y: graphc.grad(loss(x, y), params))(images, labels)
    """
    if not callable(fn):
        cause = f"vmap needs a function that builds a graph, not a {type(fn).__name__}"
        raise TypeError(blame(cause, "write vmap(lambda x: ...)(batch)"))

    @functools.wraps(fn, updated=())
    def mapped(*arguments: Any, **keywords: Any) -> Any:
        given = _with_axes((in_axes, 0), (arguments, keywords), ("vmap: in_axes", "the call"))
        rows: dict[Variable, Variable] = {}
        inner = []
        for value, axis in given:
            if axis is not None and value is not None:
                batch = _as_batch(value, axis)
                value = element_of(batch, label(as_variable(value), "") or None)
                rows[value] = batch
            inner.append(value)
        if not rows:
            raise ValueError(blame("vmap has no argument to map over", "give an axis for one in in_axes"))
        give_first_values(rows, [])
        first_node = next(Apply.serials)
        inner_arguments, inner_keywords = with_leaves((arguments, keywords), inner)
        result = fn(*inner_arguments, **inner_keywords)

        first, *others = rows
        size = Dim(0)(rows[first])
        rows |= {x: _of_length(rows[x], size, label(first, "the first argument")) for x in others}
        wanted = _with_axes(out_axes, result, ("vmap: out_axes", "the result"))
        outputs = [as_variable(x) for x, _ in wanted if x is not None]
        _refuse_own_updates(outputs, rows)
        batches = zip(
            vectorise(outputs, rows, size, _new_random_states(outputs, first_node)), outputs, strict=True
        )
        return with_leaves(
            result, (x if x is None else _placed(*next(batches), axis, size) for x, axis in wanted)
        )

    return mapped
