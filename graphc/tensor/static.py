"""What is known of a tensor while its graph is built."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core import Constant, Trait, Variable, as_variable, blame, toposort
from ..core.interpreter import Interpreter
from ..core.ops.elemwise import Cast, Elemwise
from ..core.ops.gathering import Gather
from ..core.ops.markers import Identity
from ..core.ops.scalar import EQ
from ..core.ops.slicing import Slice
from ..core.ops.vectors import elements
from ..core.ops.views import Dim, dims
from ..core.public import Public
from .arguments import as_sizes, describe, require

__all__ = ["NotScalarConstantError", "get_scalar_constant_value", "get_vector_length", "specify_shape"]


class NotScalarConstantError(Exception, metaclass=Public):
    """A tensor is not known to hold one fixed number throughout."""


def _uniform(x: Variable, known: dict[Variable, np.ndarray]) -> np.ndarray | None:
    if isinstance(x, Constant) and x.data.size and (x.data.size == 1 or (x.data == x.data.flat[0]).all()):
        return np.asarray(x.data.flat[0])
    return known.get(x)


def get_scalar_constant_value(v: Any) -> np.ndarray:
    """Return the one number that fills `v`, if constants alone decide it."""
    x = as_variable(v)
    if x.ndim == 0:
        [x] = elements(x) or [x]
    known: dict[Variable, np.ndarray] = {}
    for node in toposort([x]):
        values: list[Any] = [_uniform(source, known) for source in node.inputs]
        if (node.has(Trait.VIEW) or isinstance(node.op, Identity)) and values[0] is not None:
            known[node.output] = values[0]
        elif isinstance(node.op, Dim):
            [measured] = node.inputs
            if isinstance(measured, Constant):
                known[node.output] = np.array(measured.data.shape[node.op.axis], "int64")
            elif measured.broadcastable[node.op.axis]:
                known[node.output] = np.array(1, "int64")
        elif isinstance(node.op, Elemwise | Cast) and all(value is not None for value in values):
            with np.errstate(all="ignore"):
                known[node.output] = np.asarray(node.op.compute(node, *values)[0], node.output.dtype)
        elif isinstance(node.op, Slice | Gather) and all(isinstance(v, Constant) for v in node.inputs):
            [picked] = Interpreter([], node.outputs)([])
            if (value := _uniform(Constant(picked), known)) is not None:
                known[node.output] = value
    if (value := _uniform(x, known)) is None:
        raise NotScalarConstantError(blame(f"{describe(x)} is not one fixed number", "use .eval()"))
    return value


def get_vector_length(v: Any) -> int:
    """Return the length of a vector such as a shape, which is known before any call."""
    x = as_variable(v)
    if x.ndim != 1:
        raise TypeError(blame(f"{describe(x)} is not a vector", "give a vector"))
    if isinstance(x, Constant):
        return len(x.data)
    if (scalars := elements(x)) is None:
        raise ValueError(blame(f"the length of {describe(x)} is not known yet", "use x.shape[0]"))
    return len(scalars)


def specify_shape(x: Any, shape: Any) -> Variable:
    """Return `x` itself, but a call fails unless it has this shape."""
    x = as_variable(x)
    equal = map(EQ, dims(x), as_sizes(shape, x.ndim))
    return require(x, equal, f"specify_shape: the shape is not {shape}", "give it that shape")
