"""`load`: reading a checkpoint or published weights, and matching them to shared variables."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, overload

import numpy as np

from ..core import FLOATS, SharedVariable, blame, refuse
from ..core.op import made_at
from ..core.values import as_numbers
from ..errors import CheckpointError, os_error
from ..runtime import job
from ..runtime.device import aligned_copy
from ..runtime.snapshots import assign
from ..runtime.turns import InsideCall, between_calls
from ..sparse.types import is_sparse
from . import matrices, tensor_files
from .keys import by_order_of_making, keyed
from .tensor_files import Layout, Unreadable, storable

_LISTED_FAULTS = 8

Place = str | os.PathLike[str]


class Unmatched(NamedTuple):
    """The keys that a load has passed over. One whose shape or dtype differs is in both lists."""

    missing: list[str]  # Of the variables that kept their values.
    unexpected: list[str]  # Of the tensors that no variable took.


class _Source(NamedTuple):
    layouts: Mapping[str, Layout]
    read: Callable[[str], np.ndarray]  # It gives an aligned array that nothing else holds.
    namesakes: Sequence[Sequence[str]]
    is_checkpoint: bool  # Whether `save` wrote it.


@contextlib.contextmanager
def _opened(path: Place | Mapping[str, Any]) -> Iterator[_Source]:
    title = "the dict of arrays" if isinstance(path, Mapping) else path
    try:
        if isinstance(path, Mapping):
            arrays = {storable(str(key)): as_numbers(x, f"the array {key!r}") for key, x in path.items()}
            layouts = {key: Layout(array.dtype.name, array.shape) for key, array in arrays.items()}
            yield _Source(
                layouts, lambda key: aligned_copy(np.asarray(arrays[key], layouts[key].dtype)), [], False
            )
        else:
            with tensor_files.reading(path, ranks.rank if (ranks := job.current()) else 0) as reader:
                yield _Source(reader.layouts, reader.read, reader.namesakes, reader.is_checkpoint)
    except Unreadable as error:
        raise CheckpointError(blame(f"{title} {error}. Nothing was loaded", error.fix)) from None
    except OSError as error:
        cause = f"{title} cannot be read: {error.strerror or error}"
        raise os_error(
            error.errno, blame(cause, "name a safetensors file, such as graphc.save writes")
        ) from None


@overload
def load(path: Place) -> dict[str, np.ndarray]: ...
@overload
def load(
    path: Place | Mapping[str, Any],
    state: Any,
    *,
    exclude: Iterable[SharedVariable] = (),
    strict: bool = True,
) -> Unmatched | None: ...
def load(
    path: Place | Mapping[str, Any],
    state: Any = ...,
    *,
    exclude: Iterable[SharedVariable] = (),
    strict: bool = True,
) -> Any:
    """Read a safetensors file into shared variables, or without `state` into a dict of arrays.

    It runs no code from the file, and after an error no variable has changed. If another thread is training,
    the values arrive between two of its steps. bfloat16 is read as float32.

    Args:
        path: The file, or a dict of arrays in its place.
        state, exclude: As for `save`.
        strict: If True, the file and `state` must have the same keys, shapes and dtypes, though floats that
            `save` did not write may widen. If False, those that match are loaded, and the keys of the rest
            are returned as two lists, `missing` and `unexpected`.

    Example:
        >>> missing, unexpected = graphc.load("model.safetensors", model, strict=False)
        >>> weights = graphc.load("model.safetensors")
        >>> graphc.load({key.removeprefix("bert."): array for key, array in weights.items()}, model)
    """
    if not isinstance(path, str | bytes | os.PathLike | Mapping):
        refuse(
            f"graphc.load is given {path!r} to read", "give a path or a dict of arrays, and then the model"
        )
    if state is ...:
        with _opened(path) as source:
            return {key: source.read(key) for key in source.layouts}
    variables, namesakes = keyed(state, exclude)
    with _opened(path) as source:
        widens = not (strict and source.is_checkpoint)
        faults = {key: _faults(key, x, source.layouts, widens) for key, x in variables.items()}
        matching = {key: x for key, x in variables.items() if not faults[key]}
        if strict:
            _require_match(variables, [fault for own in faults.values() for fault in own], source)
        _require_one_pairing(variables, namesakes, source)
        values = [_value(key, x, source) for key, x in matching.items()]
    _assign(list(matching.values()), values)
    if strict:
        return None
    return Unmatched([key for key in variables if key not in matching], _left_over(matching, source.layouts))


def _value(key: str, variable: SharedVariable, source: _Source) -> np.ndarray:
    if is_sparse(variable):
        parts = {name: source.read(name) for name in matrices.keys(key, variable)}
        return matrices.assembled(key, variable, parts)
    array = source.read(key)
    return array if array.dtype == variable.dtype else aligned_copy(array.astype(variable.dtype))


def _assign(variables: Sequence[SharedVariable], values: Sequence[np.ndarray]) -> None:
    cells = [variable.cell for variable in variables]
    try:
        with between_calls(cells):
            assign(cells, values)
    except InsideCall:
        cause = "graphc.load is called in the middle of a call that uses these variables. Nothing was loaded"
        fix = "have the signal's handler or the callback set a flag, and load between calls"
        raise RuntimeError(blame(cause, fix)) from None


def _layouts(key: str, variable: SharedVariable, stored: Mapping[str, Layout]) -> dict[str, Layout]:
    if is_sparse(variable):
        return matrices.layouts(key, variable, stored)
    return {key: Layout(variable.dtype, variable.cell.shape)}


def _left_over(variables: Mapping[str, SharedVariable], stored: Mapping[str, Layout]) -> list[str]:
    taken = {name for key, variable in variables.items() for name in _layouts(key, variable, stored)}
    return [name for name in stored if name not in taken]


def _described(key: str, variable: SharedVariable) -> str:
    return repr(key) + made_at(variable)


def _listed(faults: Sequence[str]) -> str:
    more = [f"and {len(faults) - _LISTED_FAULTS} more"] if len(faults) > _LISTED_FAULTS else []
    return "".join(f"\n  {fault}" for fault in [*faults[:_LISTED_FAULTS], *more])


def _widens_to(stored: Layout, wanted: Layout) -> bool:
    are_floats = stored.dtype in FLOATS and wanted.dtype in FLOATS
    return stored.shape == wanted.shape and are_floats and np.can_cast(stored.dtype, wanted.dtype)


def _faults(key: str, variable: SharedVariable, stored: Mapping[str, Layout], widens: bool) -> list[str]:
    """Say why a variable cannot be loaded, if it cannot."""
    faults = []
    for name, here in _layouts(key, variable, stored).items():
        if name not in stored:
            faults.append(f"{_described(name, variable)}, {here}, is not in the file")
        elif stored[name] != here and not (widens and name == key and _widens_to(stored[name], here)):
            faults.append(f"{_described(name, variable)} is {here}, but in the file it is {stored[name]}")
    return faults


def _require_match(variables: Mapping[str, SharedVariable], faults: list[str], source: _Source) -> None:
    stored = source.layouts
    faults += [f"{key!r}, {stored[key]}, is only in the file" for key in _left_over(variables, stored)]
    if faults:
        fix = "give the model's variables these names and shapes, or rename the arrays of graphc.load(path)"
        if source.is_checkpoint:
            fix = "build the model and its optimiser as they were when it was saved, with the same floatX"
        fix += "; strict=False loads those that match"
        raise Unreadable(f"does not match the variables:{_listed(faults)}", fix)


def _require_one_pairing(
    variables: Mapping[str, SharedVariable], namesakes: Sequence[Sequence[str]], source: _Source
) -> None:
    """Refuse to guess, if variables of one name fit the file both by their numbers and by their ages."""
    others = by_order_of_making(namesakes, source.namesakes)
    stored = source.layouts.items()
    if others and all(
        _layouts(other, variables[key], source.layouts).items() <= stored for key, other in others.items()
    ):
        faults = [f"{_described(key, variables[key])} may be the file's {others[key]!r}" for key in others]
        fix = "list them in the order that save had, or give each its key in a dict, as in {'W#1': first}"
        fault = "has variables that share a name, or have none, in another order than they are given here"
        raise Unreadable(f"{fault}:{_listed(faults)}", fix)
