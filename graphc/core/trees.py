"""Nested dicts, lists and tuples (pytrees), in which `grad` and `vmap` take and return variables."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .sites import blame


def is_nested(tree: Any) -> bool:
    return isinstance(tree, Mapping | list | tuple)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Return the same nesting, with each leaf passed through a function, from left to right."""
    if isinstance(tree, Mapping):
        kind = OrderedDict if isinstance(tree, OrderedDict) else dict
        return kind((key, map_leaves(function, item)) for key, item in tree.items())
    if not is_nested(tree):
        return function(tree)
    items = [map_leaves(function, item) for item in tree]
    return items if isinstance(tree, list) else getattr(tree, "_make", tuple)(items)


def leaves_of(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def with_leaves(tree: Any, leaves: Iterable[Any]) -> Any:
    """Return the same nesting, around other leaves."""
    remaining = iter(leaves)
    return map_leaves(lambda _: next(remaining), tree)


def _outline(tree: Any) -> str:
    if isinstance(tree, Mapping):
        return f"a dict with the keys {list(tree)}"
    return f"a {type(tree).__name__} of {len(tree)}" if is_nested(tree) else "a single value"


def matched(outer: Any, inner: Any, names: tuple[str, str]) -> list[tuple[Any, Any]]:
    """Pair each leaf of `outer` with what stands in the same place in `inner`, in the order of `inner`.

    `inner` may be nested more deeply. `names` say what the two are, for the error if they do not match.
    """
    if not is_nested(outer):
        return [(outer, inner)]
    if isinstance(outer, Mapping) and isinstance(inner, Mapping) and outer.keys() == inner.keys():
        return [pair for key in inner for pair in matched(outer[key], inner[key], names)]
    if isinstance(outer, list | tuple) and isinstance(inner, list | tuple) and len(outer) == len(inner):
        return [pair for both in zip(outer, inner, strict=True) for pair in matched(*both, names)]
    cause = f"{names[0]} has {_outline(outer)}, where {names[1]} has {_outline(inner)}"
    raise ValueError(blame(cause, "nest both in the same way, with one entry for each"))
