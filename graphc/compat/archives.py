"""The zip files of `theano.misc.pkl_utils`: a pickle named "pkl", and a .npy file for each array in it."""

from __future__ import annotations

import io
import itertools
import pickle
import zipfile
from typing import Any

import numpy as np

from ..compile import SharedVariable


def dump(obj: Any, file_handler: Any, protocol: int = pickle.DEFAULT_PROTOCOL) -> None:
    """Write an object as a zip file.

    `np.load` opens the file too. A shared variable's value has that variable's name there.
    """
    stored: dict[int, tuple[np.ndarray, str]] = {}  # Holding each array keeps its id from being reused.
    owners: dict[int, str] = {}
    with zipfile.ZipFile(file_handler, "w", zipfile.ZIP_DEFLATED) as archive:

        def free_name(wanted: str | None) -> str:
            numbered = (f"{wanted}_{k + 2}" if wanted else f"array_{k}" for k in itertools.count())
            taken = {"pkl", *archive.namelist()}
            return next(name for name in itertools.chain([wanted], numbered) if name and name not in taken)

        class Pickler(pickle.Pickler):
            def persistent_id(self, item: Any) -> str | None:
                if isinstance(item, SharedVariable) and item.name:
                    owners[id(item.cell.slot[0])] = item.name
                if type(item) is not np.ndarray or item.dtype.hasobject:
                    return None
                if id(item) not in stored:
                    stored[id(item)] = item, free_name(owners.get(id(item)))
                    with archive.open(stored[id(item)][1], "w", force_zip64=True) as member:
                        np.save(member, item)
                return f"ndarray.{stored[id(item)][1]}"

        Pickler(rest := io.BytesIO(), protocol).dump(obj)
        archive.writestr("pkl", rest.getvalue())


def is_archive(file: Any) -> bool:
    """Say whether a zip file starts here, and leave the position as it is."""
    if not (hasattr(file, "seekable") and file.seekable()):
        return False
    position, start = file.tell(), file.read(4)
    file.seek(position)
    return bool(start == b"PK\x03\x04")


class ArrayReader:
    """Reads each array of an archive once, by the key that its pickle has for it."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._arrays: dict[str, np.ndarray] = {}

    def pickled(self) -> io.BytesIO:
        return io.BytesIO(self._archive.read("pkl"))

    def read(self, key: str) -> np.ndarray:
        kind, _, name = key.partition(".")
        if name not in self._arrays:
            with self._archive.open(name) as member:
                if kind == "gpuarray":  # It starts with the name of its GPU.
                    pickle.load(member)
                self._arrays[name] = np.lib.format.read_array(member)
        return self._arrays[name]


def load(f: Any) -> Any:
    with zipfile.ZipFile(f) as archive:
        arrays = ArrayReader(archive)

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, key: str) -> np.ndarray:
                return arrays.read(key)

        return Unpickler(arrays.pickled(), encoding="latin1").load()
