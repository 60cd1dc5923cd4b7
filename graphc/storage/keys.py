"""The key under which a checkpoint holds each shared variable."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ..compile.functions import Function
from ..core import SharedVariable, blame, leaves, refuse
from ..core.encoded import EncodedType
from ..nn.module import Module
from ..runtime.device import Cell
from ..sparse.types import is_sparse
from . import matrices
from .tensor_files import METADATA, storable


class Keyed(NamedTuple):
    variables: dict[str, SharedVariable]
    # For each name that several variables share, their keys in the order in which the variables were made.
    namesakes: list[list[str]]


def keyed(state: Any, exclude: Iterable[SharedVariable]) -> Keyed:
    """Read the arguments of `save` or `load`."""
    left_out = {variable.cell for item in _as_list(exclude) for variable in _shared_in(item)}
    groups = [{storable(key): x for key, x in group.items()} for group in _groups(state, left_out)]
    if not groups:
        cause = "there is no shared variable to save or load"
        raise ValueError(blame(cause, "give the training function, or the model's variables"))
    pairs = [pair for group in groups for pair in group.items()]
    _require_plain_data(pairs)
    parts = [part for key, variable in pairs if is_sparse(variable) for part in matrices.keys(key, variable)]
    require_distinct([*(key for key, _ in pairs), *parts])
    variables = dict(pairs)
    made = [sorted(group, key=lambda key: variables[key].cell.serial) for group in groups if len(group) > 1]
    return Keyed(variables, made)


def _require_plain_data(pairs: Iterable[tuple[str, SharedVariable]]) -> None:
    """Refuse variables that hold Python objects, before any file is opened."""
    if keys := [key for key, x in pairs if isinstance(x.type, EncodedType) and x.type.holds_pickles]:
        cause = (
            f"a checkpoint cannot hold the Python object in {', '.join(map(repr, keys))}, since reading it "
            "back could run code. No file or variable has changed"
        )
        refuse(cause, "leave each out with exclude=[variable], and store its get_value() yourself")


def _groups(state: Any, left_out: set[Cell]) -> list[dict[str, SharedVariable]]:
    """Key the variables, in groups that share a name."""
    state = state.state_dict() if isinstance(state, Module) else state
    if not isinstance(state, Mapping):
        return _by_name(_as_list(state), left_out)
    groups = []
    for key, item in state.items():
        if not isinstance(key, str) or key == METADATA:
            refuse(f"{key!r} cannot be a key in a checkpoint", "use a string of your own")
        joint = "." if isinstance(item, Module | Mapping) else "/"
        for group in _groups(item, left_out):
            groups.append({key if v is item else key + joint + name: v for name, v in group.items()})
    return groups


def require_distinct(keys: Iterable[str]) -> None:
    [(key, count)] = Counter(keys).most_common(1)
    if count > 1:
        raise ValueError(blame(f"two variables would have the key {key!r}", "rename one"))


def by_order_of_making(here: Sequence[Sequence[str]], stored: Sequence[Sequence[str]]) -> dict[str, str]:
    """Pair namesakes with the file's in the order of their making, and give the keys that this changes."""
    in_file = {frozenset(group): group for group in stored}
    pairs = (pair for group in here for pair in zip(group, in_file.get(frozenset(group), group), strict=True))
    return {key: other for key, other in pairs if key != other}


def _shared_in(item: Any) -> list[SharedVariable]:
    """List shared variables.

    A function's come in the order in which the program made them, which no change to graphc can alter.
    """
    if isinstance(item, Function):
        found = [*(target for target, _ in item.definition.updates), *leaves(item.definition.roots)]
        return sorted((v for v in found if isinstance(v, SharedVariable)), key=lambda v: v.cell.serial)
    if isinstance(item, Module):
        return list(item.state_dict().values())
    if not isinstance(item, SharedVariable):
        fix = "give a function or a module, or a list or dict of those and of shared variables"
        refuse(f"a checkpoint cannot hold {item!r}, which is not a shared variable", fix)
    return [item]


def _by_name(items: Sequence[Any], left_out: set[Cell]) -> list[dict[str, SharedVariable]]:
    """Give a group for each name. Those that share one, or have none, are numbered: `W#1`, `W#2`, `#1`."""
    groups: dict[str, list[SharedVariable]] = defaultdict(list)
    seen = set(left_out)
    for item in items:
        # A module gives its own names, which no module around it can change.
        named = (
            item.state_dict().items() if isinstance(item, Module) else ((x.name, x) for x in _shared_in(item))
        )
        for name, variable in named:
            if variable.cell not in seen:
                seen.add(variable.cell)
                groups[str(name or "")].append(variable)
    keyed = []
    for name, group in groups.items():
        plain = len(group) == 1 and "#" not in name and name not in ("", METADATA)
        keyed.append(
            {name if plain else f"{name}#{n}": variable for n, variable in enumerate(group, start=1)}
        )
    return keyed


def _as_list(items: Any) -> list[Any]:
    if isinstance(items, set | frozenset):
        return sorted(items, key=lambda item: [variable.cell.serial for variable in _shared_in(item)])
    one = (
        isinstance(items, str | os.PathLike | Module)
        or hasattr(items, "ndim")
        or not isinstance(items, Iterable)
    )
    return [items] if one else list(items)
