"""`save` and `load`: the values of shared variables, and nothing else."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..compile.functions import Function
from ..errors import CheckpointError, os_error, report
from ..graph.shared import SharedVariable
from ..graph.sites import user_site
from ..graph.values import refuse
from ..graph.walk import leaves
from ..runtime import job
from ..runtime.device import Cell
from ..runtime.interrupts import assign_together
from ..sparse.types import is_sparse
from . import matrices, tensor_files
from .atomic import replacing
from .tensor_files import Layout, Unreadable

_LISTED_FAULTS = 8


def save(path: str | os.PathLike[str], state: Any, *, exclude: Iterable[SharedVariable] = ()) -> None:
    """Write the values of shared variables to a safetensors file. If this fails, the old file stays whole.

    In a job of several ranks, every rank calls it, and rank 0 writes its values.

    Args:
        state: A function, which stands for each shared variable that it reads or updates: weights, the
            optimiser's state and random state. Or a list or dict of shared variables and functions.
        exclude: Shared variables to leave out, such as a data set.

    Example:
        >>> graphc.save("run.safetensors", train)
    """
    variables = _by_key(state, exclude)
    if ranks := job.current():
        _save_on_rank_0(ranks, path, variables)
    else:
        _write(path, variables)


def _save_on_rank_0(
    ranks: job.Job, path: str | os.PathLike[str], variables: Mapping[str, SharedVariable]
) -> None:
    """No rank sees the file change before it calls this, and all see the new one, or the error, after."""
    failure = None
    try:
        ranks.agree(f"is saving {os.fspath(path)}")
    finally:  # A program that saves only `if rank() == 0` is in error, but should not lose its model by that.
        if ranks.rank == 0:
            try:
                _write(path, variables)
            except OSError as error:
                failure = error.errno, str(error)
    if failure := ranks.gather(failure, f"has saved {os.fspath(path)}")[0]:
        raise os_error(*failure)


def _write(path: str | os.PathLike[str], variables: Mapping[str, SharedVariable]) -> None:
    layouts: dict[str, Layout] = {}
    parts: dict[str, np.ndarray] = {}
    for key, variable in variables.items():
        layouts |= _layouts(key, variable, {})
        parts |= matrices.parts(key, variable) if is_sparse(variable) else {}
    try:
        with replacing(Path(path)) as file:
            tensor_files.write(
                file, layouts, lambda key: parts[key] if key in parts else variables[key].cell.read()
            )
    except OSError as error:
        cause = f"{path} cannot be saved: {error.strerror}. Any earlier file there is unchanged"
        fix = "name a file in a folder that exists, that you can write and that has room"
        raise os_error(error.errno, report(user_site(), cause, fix)) from None


def load(path: str | os.PathLike[str], state: Any, *, exclude: Iterable[SharedVariable] = ()) -> None:
    """Give shared variables the values that `save` wrote: all of them, or after an error none.

    `state` and `exclude` are as they were for `save`. Loading runs no code from the file.
    """
    variables = _by_key(state, exclude)
    try:
        with open(path, "rb") as file:
            reader = tensor_files.Reader(file)
            _require_match(variables, reader.layouts)
            tensors = {key: reader.read(key) for key in reader.layouts}
        values = {
            key: matrices.assembled(key, variable, tensors) if is_sparse(variable) else tensors[key]
            for key, variable in variables.items()
        }
    except Unreadable as error:
        raise CheckpointError(report(user_site(), f"{path} {error}. Nothing was loaded", error.fix)) from None
    except OSError as error:
        cause, fix = f"{path} cannot be read: {error.strerror}", "name a file that graphc.save wrote"
        raise os_error(error.errno, report(user_site(), cause, fix)) from None
    assign_together((variables[key].cell for key in values), values.values())


def _layouts(key: str, variable: SharedVariable, stored: Mapping[str, Layout]) -> dict[str, Layout]:
    if is_sparse(variable):
        return matrices.layouts(key, variable, stored)
    return {key: Layout(variable.dtype, variable.cell.shape)}


def _shared_in(item: Any) -> list[SharedVariable]:
    """A function's come in the order in which the program made them, which no change to graphc can alter."""
    if isinstance(item, Function):
        found = [*(target for target, _ in item.definition.updates), *leaves(item.definition.roots)]
        return sorted((v for v in found if isinstance(v, SharedVariable)), key=lambda v: v.cell.serial)
    if not isinstance(item, SharedVariable):
        fix = "give a function, or a list or dict of shared variables and functions"
        refuse(f"a checkpoint cannot hold {item!r}, which is not a shared variable", fix)
    return [item]


def _keyed(items: Sequence[Any], left_out: set[Cell]) -> dict[str, SharedVariable]:
    """By name. Those that share one, or have none, are numbered: `W#1`, `W#2`, `#1`."""
    groups: dict[str, list[SharedVariable]] = defaultdict(list)
    seen = set(left_out)
    for variable in (variable for item in items for variable in _shared_in(item)):
        if variable.cell not in seen:
            seen.add(variable.cell)
            groups[str(variable.name or "")].append(variable)
    keyed: dict[str, SharedVariable] = {}
    for name, group in groups.items():
        plain = len(group) == 1 and "#" not in name and name not in ("", tensor_files.METADATA)
        keyed |= {name if plain else f"{name}#{n}": variable for n, variable in enumerate(group, start=1)}
    return keyed


def _by_key(state: Any, exclude: Iterable[SharedVariable]) -> dict[str, SharedVariable]:
    left_out = {variable.cell for item in _as_list(exclude) for variable in _shared_in(item)}
    if isinstance(state, Mapping):
        pairs = []
        for key, item in state.items():
            if not isinstance(key, str) or key == tensor_files.METADATA:
                refuse(f"{key!r} cannot be a key in a checkpoint", "use a string of your own")
            inside = _keyed(_as_list(item), left_out).items()
            pairs += [(key if v is item else f"{key}/{name}", v) for name, v in inside]
    else:
        pairs = list(_keyed(_as_list(state), left_out).items())
    if not pairs:
        cause = "there is no shared variable to save or load"
        raise ValueError(report(user_site(), cause, "give the training function, or the model's variables"))
    keys = [key for key, _ in pairs]
    keys += [part for key, variable in pairs if is_sparse(variable) for part in matrices.keys(key, variable)]
    [(key, count)] = Counter(keys).most_common(1)
    if count > 1:
        raise ValueError(report(user_site(), f"two variables would have the key {key!r}", "rename one"))
    return dict(pairs)


def _as_list(items: Any) -> list[Any]:
    if isinstance(items, set | frozenset):
        return sorted(items, key=lambda item: [variable.cell.serial for variable in _shared_in(item)])
    one = isinstance(items, str | os.PathLike) or hasattr(items, "ndim") or not isinstance(items, Iterable)
    return [items] if one else list(items)


def _require_match(variables: Mapping[str, SharedVariable], stored: Mapping[str, Layout]) -> None:
    faults = []
    wanted = {
        name: (variable, layout)
        for key, variable in variables.items()
        for name, layout in _layouts(key, variable, stored).items()
    }
    for key, (variable, here) in wanted.items():
        what = repr(key) + (f" (made at {variable.site.file}:{variable.site.line})" if variable.site else "")
        if key not in stored:
            faults.append(f"{what}, {here}, is not in the file")
        elif stored[key] != here:
            faults.append(f"{what} is {here}, but in the file it is {stored[key]}")
    faults += [f"{key!r}, {stored[key]}, is only in the file" for key in stored if key not in wanted]
    if faults:
        more = [f"and {len(faults) - _LISTED_FAULTS} more"] if len(faults) > _LISTED_FAULTS else []
        lines = "".join(f"\n  {fault}" for fault in faults[:_LISTED_FAULTS] + more)
        fix = "build the model and its optimiser as they were when it was saved, with the same floatX"
        raise Unreadable(f"does not match the variables:{lines}", fix)
