"""Writing a model, so that a failure or a kill leaves the earlier one whole.

A message holds 2 GB at most, so a larger model keeps its arrays in a second file. That is named by its
content, and written first: the earlier model has its own until the new one has taken its place.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..storage.atomic import replacing
from .protobuf import element_type

LARGEST_MESSAGE = 2**31 - 2**24  # Bytes, with room left for the initialisers' names and shapes.
_LEAST_OUTSIDE = 1024  # Bytes. Engines read shapes and axes only from the message itself.
_ALIGNMENT = 1 << 16  # So that an engine can map an array into memory, on any system.
_DIGITS = 16


def _as_bytes(array: np.ndarray) -> memoryview:
    return np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view("uint8").data


def _pieces(arrays: Mapping[str, np.ndarray]) -> Iterator[bytes | memoryview]:
    for array in arrays.values():
        yield _as_bytes(array)
        yield bytes(-array.nbytes % _ALIGNMENT)


def _data_path(path: Path, arrays: Mapping[str, np.ndarray]) -> Path:
    digest = hashlib.sha256()
    for piece in _pieces(arrays):
        digest.update(piece)
    return path.with_name(f"{path.name}.{digest.hexdigest()[:_DIGITS]}.data")


def _data_files(path: Path) -> set[Path]:
    pattern = re.compile(rf"{re.escape(path.name)}\.[0-9a-f]{{{_DIGITS}}}\.data")
    return {other for other in path.parent.iterdir() if pattern.fullmatch(other.name)}


def write_model(message: Any, arrays: Mapping[str, np.ndarray], path: Path) -> None:
    fits = message.ByteSize() + sum(array.nbytes for array in arrays.values()) <= LARGEST_MESSAGE
    outside = {} if fits else {name: x for name, x in arrays.items() if x.nbytes >= _LEAST_OUTSIDE}
    data_path, offset = _data_path(path, outside), 0
    for name, array in arrays.items():
        tensor = message.graph.initializer.add(
            name=name, data_type=element_type(array.dtype), dims=array.shape
        )
        if name in outside:
            tensor.data_location = tensor.EXTERNAL
            for key, value in {"location": data_path.name, "offset": offset, "length": array.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            offset += array.nbytes + -array.nbytes % _ALIGNMENT
        else:
            tensor.raw_data = bytes(_as_bytes(array))
    stale: set[Path] = set()
    try:
        with replacing(path) as file:
            earlier = _data_files(path)
            file.write(message.SerializeToString())
            if outside:
                stale = {data_path} - earlier
                with replacing(data_path) as data:
                    data.writelines(_pieces(outside))
        stale = earlier - {data_path}
    finally:
        for unneeded in stale:
            unneeded.unlink(missing_ok=True)
