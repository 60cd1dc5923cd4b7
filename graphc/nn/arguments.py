"""Checks of what a layer is made with, and of what it is called on."""

from __future__ import annotations

from typing import Any

from ..core import FLOATS, Variable, as_variable, blame, refuse
from ..tensor.arguments import as_integers, describe


def as_count(value: Any, name: str) -> int:
    return as_integers(value, 1, 1, name)[0]


def as_chance(value: Any, name: str) -> float:
    if isinstance(value, Variable) or not 0 <= value <= 1:
        raise ValueError(blame(f"{name} is {value!r}", "give a number from 0 to 1"))
    return float(value)


def as_input(value: Any, layer: Any, *axes: str) -> Variable:
    """Read a tensor of floats with these axes, among which "..." stands for any number of others."""
    x, name = as_variable(value), layer if isinstance(layer, str) else type(layer).__name__
    if x.dtype not in FLOATS:
        refuse(f"{name} needs floats, but is given {describe(x)}", "cast it, as in x.astype('float32')")
    if x.ndim < len(axes) - 1 if "..." in axes else x.ndim != len(axes):
        cause = f"{name} needs the axes ({', '.join(axes)}), but is given {describe(x)}"
        raise ValueError(blame(cause, "reshape it; x[None] makes a batch of one"))
    return x
