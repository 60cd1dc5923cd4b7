"""A sparse shared variable in a checkpoint: three arrays and a shape, under keys that name the format."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ..core import SharedVariable
from ..runtime.snapshots import whole_copy
from ..sparse.types import matrix_class, type_of
from .tensor_files import Layout, Unreadable


def keys(key: str, variable: SharedVariable) -> list[str]:
    return [f"{key}/{type_of(variable).format}/{part}" for part in ("data", "indices", "indptr", "shape")]


def parts(key: str, variable: SharedVariable, storage: np.ndarray) -> dict[str, np.ndarray]:
    matrix = type_of(variable).decode(storage)
    integers = [np.asarray(part, "int64") for part in (matrix.indices, matrix.indptr, matrix.shape)]
    return dict(zip(keys(key, variable), [matrix.data, *integers], strict=True))


def layouts(key: str, variable: SharedVariable, stored: Mapping[str, Layout]) -> dict[str, Layout]:
    """Return what a file must hold. It is the file that says how many elements are stored."""
    present = parts(key, variable, whole_copy(variable.cell.read()))
    wanted = {name: Layout(part.dtype.name, part.shape) for name, part in present.items()}
    data, indices, _, _ = wanted
    if data in stored and len(stored[data].shape) == 1:
        wanted |= {name: wanted[name]._replace(shape=stored[data].shape) for name in (data, indices)}
    return wanted


def assembled(key: str, variable: SharedVariable, values: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the variable's new storage."""
    type, (*arrays, shape) = type_of(variable), (values[name] for name in keys(key, variable))
    if (stored := tuple(shape.tolist())) != (here := variable.get_value().shape):
        fault = f"does not match the variables: {key!r} is {here}, but in the file it is {stored}"
        raise Unreadable(fault, "build the model as it was when it was saved")
    try:
        matrix = matrix_class(type.format)(tuple(arrays), shape=stored)
        matrix.check_format(full_check=True)  # SciPy's products trust the indices.
    except ValueError as error:
        raise Unreadable(f"is damaged: {key!r} is not a {type.format} matrix ({error})") from None
    return type.encode(matrix, repr(key))
