"""`save` and `load`: the values of shared variables, and nothing else."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ..compile.ranks.lockstep import require_saved_alike
from ..core import SharedVariable, blame
from ..errors import CheckpointError, os_error
from ..runtime import job
from ..runtime.snapshots import Snapshot, assign
from ..runtime.turns import InsideCall, between_calls
from ..sparse.types import is_sparse
from . import matrices, tensor_files
from .atomic import replacing
from .keys import by_order_of_making, keyed, require_distinct
from .tensor_files import Layout, Reader, Unreadable, checksum, name_on_rank

_LISTED_FAULTS = 8


def save(path: str | os.PathLike[str], state: Any, *, exclude: Iterable[SharedVariable] = ()) -> None:
    """Write the values of shared variables to a safetensors file. If this fails, the old file stays whole.

    All values are from one step, even while another thread trains. In a job of several ranks, every rank
    calls it, and rank 0 writes.

    Args:
        state: A function, which stands for each shared variable that it reads or updates: weights, the
            optimiser's state and random state. Or a list or dict of shared variables and functions.
        exclude: Shared variables to leave out, such as a data set.

    Example:
        >>> graphc.save("run.safetensors", train)
    """
    variables, namesakes = keyed(state, exclude)
    cells = [variable.cell for variable in variables.values()]
    if ranks := job.current():
        with Snapshot(cells) as snapshot:
            _save_together(ranks, path, _Contents(variables, namesakes, snapshot))
    else:  # The draft comes first, so that a save which overtakes this one cannot have older values.
        with _draft_of(path) as file, Snapshot(cells) as snapshot:
            _Contents(variables, namesakes, snapshot).write(file)


@contextlib.contextmanager
def _draft_of(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    try:
        with replacing(Path(path)) as file:
            yield file
    except OSError as error:
        cause = f"{path} cannot be saved: {error.strerror}. Any earlier file there is unchanged"
        fix = "name a file that you may write, in a folder that exists, that you can write and that has room"
        raise os_error(error.errno, blame(cause, fix)) from None


class _Contents:
    """The tensors that this process has to save. A dense one is not fetched until it is read."""

    def __init__(
        self, variables: Mapping[str, SharedVariable], namesakes: Sequence[Sequence[str]], snapshot: Snapshot
    ) -> None:
        self.variables, self.namesakes, self._snapshot = variables, namesakes, snapshot
        self._parts: dict[str, np.ndarray] = {}
        self.layouts: dict[str, Layout] = {}
        for key, variable in self.variables.items():
            if is_sparse(variable):
                parts = matrices.parts(key, variable, snapshot.read(variable.cell))
                self._parts |= parts
                self.layouts |= {name: Layout(part.dtype.name, part.shape) for name, part in parts.items()}
            else:
                self.layouts[key] = Layout(variable.dtype, snapshot.shape(variable.cell))

    def read(self, name: str) -> np.ndarray:
        return self._parts[name] if name in self._parts else self._snapshot.read(self.variables[name].cell)

    def write(self, file: BinaryIO) -> None:
        tensor_files.write(file, self.layouts, self.read, self.namesakes)


def _save_together(ranks: job.Job, path: str | os.PathLike[str], contents: _Contents) -> None:
    """Have rank 0 write its tensors, and each of another rank's that differs, which it asks for in turn.

    No rank sees the file change before it calls this, and all see the new one, or the error, after.
    """
    activity = f"is saving {os.fspath(path)}"
    summary = {name: (layout, checksum(contents.read(name))) for name, layout in contents.layouts.items()}
    try:
        summaries = ranks.gather(summary, activity)
    except BaseException:  # A program that saves only on rank 0 is in error, but should not lose its model.
        if ranks.rank == 0:
            with _draft_of(path) as file:
                contents.write(file)
        raise
    first = summaries[0]
    apart = [[name for name in first if each.get(name, first[name]) != first[name]] for each in summaries]
    sources = {name_on_rank(name, k): (name, k) for k, names in enumerate(apart) for name in names}
    require_distinct([*first, *sources])
    layouts = contents.layouts | {stored: summaries[k][name][0] for stored, (name, k) in sources.items()}

    def fetch(stored: str) -> np.ndarray:
        if stored not in sources:
            return contents.read(stored)
        ranks.gather(stored, activity)
        return ranks.receive(sources[stored][1], *layouts[stored])

    failure = None
    if ranks.rank == 0:
        try:
            with _draft_of(path) as file:
                tensor_files.write(file, layouts, fetch, contents.namesakes, apart)
        except OSError as error:
            failure = error.errno, str(error)
    while isinstance(word := ranks.gather(failure, activity)[0], str):
        name, source = sources[word]
        if source == ranks.rank:
            ranks.send_to_first(contents.read(name))
    if word:
        raise os_error(*word)
    if differing := {name for name, _ in sources.values()}:
        require_saved_alike(ranks, {key: x for key, x in contents.variables.items() if key in differing})


def load(path: str | os.PathLike[str], state: Any, *, exclude: Iterable[SharedVariable] = ()) -> None:
    """Give shared variables the values that `save` wrote: all of them, or after an error none.

    `state` and `exclude` are as they were for `save`. Loading runs no code from the file. If another thread
    is training, the values arrive between two of its steps.
    """
    variables, namesakes = keyed(state, exclude)
    try:
        with tensor_files.reading(path, ranks.rank if (ranks := job.current()) else 0) as reader:
            _require_match(variables, reader.layouts)
            _require_one_pairing(variables, namesakes, reader)
            tensors = {key: reader.read(key) for key in reader.layouts}
        values = [
            matrices.assembled(key, variable, tensors) if is_sparse(variable) else tensors[key]
            for key, variable in variables.items()
        ]
    except Unreadable as error:
        raise CheckpointError(blame(f"{path} {error}. Nothing was loaded", error.fix)) from None
    except OSError as error:
        cause, fix = f"{path} cannot be read: {error.strerror or error}", "name a file that graphc.save wrote"
        raise os_error(error.errno, blame(cause, fix)) from None
    cells = [variable.cell for variable in variables.values()]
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


def _described(key: str, variable: SharedVariable) -> str:
    return repr(key) + (f" (made at {variable.site.file}:{variable.site.line})" if variable.site else "")


def _listed(faults: Sequence[str]) -> str:
    more = [f"and {len(faults) - _LISTED_FAULTS} more"] if len(faults) > _LISTED_FAULTS else []
    return "".join(f"\n  {fault}" for fault in [*faults[:_LISTED_FAULTS], *more])


def _require_match(variables: Mapping[str, SharedVariable], stored: Mapping[str, Layout]) -> None:
    faults = []
    wanted = {
        name: (variable, layout)
        for key, variable in variables.items()
        for name, layout in _layouts(key, variable, stored).items()
    }
    for key, (variable, here) in wanted.items():
        if key not in stored:
            faults.append(f"{_described(key, variable)}, {here}, is not in the file")
        elif stored[key] != here:
            faults.append(f"{_described(key, variable)} is {here}, but in the file it is {stored[key]}")
    faults += [f"{key!r}, {stored[key]}, is only in the file" for key in stored if key not in wanted]
    if faults:
        fix = "build the model and its optimiser as they were when it was saved, with the same floatX"
        raise Unreadable(f"does not match the variables:{_listed(faults)}", fix)


def _require_one_pairing(
    variables: Mapping[str, SharedVariable], namesakes: Sequence[Sequence[str]], reader: Reader
) -> None:
    """Refuse to guess, if variables of one name fit the file both by their numbers and by their ages."""
    others = by_order_of_making(namesakes, reader.namesakes)
    stored = reader.layouts.items()
    if others and all(
        _layouts(other, variables[key], reader.layouts).items() <= stored for key, other in others.items()
    ):
        faults = [f"{_described(key, variables[key])} may be the file's {others[key]!r}" for key in others]
        fix = "list them in the order that save had, or give each its key in a dict, as in {'W#1': first}"
        fault = "has variables that share a name, or have none, in another order than they are given here"
        raise Unreadable(f"{fault}:{_listed(faults)}", fix)
