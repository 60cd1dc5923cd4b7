"""`save`: the values of shared variables, and nothing else."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ..compile.ranks.lockstep import require_saved_alike
from ..core import SharedVariable, blame
from ..errors import os_error
from ..runtime import job
from ..runtime.snapshots import Snapshot
from ..sparse.types import is_sparse
from . import matrices, tensor_files
from .atomic import replacing
from .keys import keyed, require_distinct
from .tensor_files import Layout, checksum, name_on_rank


def save(path: str | os.PathLike[str], state: Any, *, exclude: Iterable[SharedVariable] = ()) -> None:
    """Write the values of shared variables to a safetensors file. If this fails, the old file stays whole.

    All values are from one step, even while another thread trains. In a job of several ranks, every rank
    calls it, and rank 0 writes.

    Args:
        state: A function, which stands for each shared variable that it reads or updates: weights, the
            optimiser's state and random state. A module stands for its `state_dict()`. Or a list or dict
            of shared variables, modules and functions.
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
