"""What to call operations and variables, and which graphs a user's argument stands for."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from ..compile import Function
from ..core import Apply, Constant, Variable, is_encoded, refuse
from ..core.control.bodies import ControlFlowOp
from ..core.ops.contraction import Contract
from ..core.ops.elemwise import Elemwise
from ..core.ops.slicing import Layout, SetSlice, Slice, key_of
from ..core.ops.views import DimShuffle, Rebroadcast
from .text import one_line, shape_text


def roots_of(subject: Any) -> list[Variable]:
    """Return the results of a variable, a node or a function, or of a list or a dict of those."""
    items = subject.values() if isinstance(subject, dict) else subject
    roots: list[Variable] = []
    for item in items if isinstance(subject, list | tuple | dict) else [subject]:
        if isinstance(item, Function):
            roots += item.definition.roots
        elif isinstance(item, Apply | Variable):
            roots += item.outputs if isinstance(item, Apply) else [item]
        else:
            refuse(f"cannot show a {type(item).__name__}", "give a variable, a function or a list of them")
    return roots


def only_adds_axes(node: Apply) -> bool:
    """Return whether it is the kind of node that broadcasting puts in, which the user did not write."""
    if not isinstance(node.op, DimShuffle):
        return isinstance(node.op, Rebroadcast)
    rank = node.inputs[0].ndim
    return node.op.order == ("x",) * (len(node.op.order) - rank) + tuple(range(rank))


def leaf_label(x: Variable) -> str:
    if x.name is not None:
        return one_line(x.name)
    if isinstance(x, Constant):
        return str(x.data.ravel()[0]) if x.data.size == 1 else f"<constant {x.dtype} {x.data.shape}>"
    return f"<{x.type}>"


def shape_of(x: Variable, held: Sequence[int]) -> str:
    """Show a shape. The array that holds a sparse matrix does not have its shape."""
    return str(x.type) if is_encoded(x) else shape_text(held)


def subscript(layout: Layout, numbers: Sequence[str]) -> str:
    def part(key: Any) -> str:
        if not isinstance(key, slice):
            return str(key)
        return f"{key.start or ''}:{key.stop or ''}" + (f":{key.step}" if key.step else "")

    keys = [part(key) for key in key_of(layout, numbers)]
    while len(keys) > 1 and keys[-1] == ":":
        keys.pop()
    return f"[{', '.join(keys)}]"


def op_label(node: Apply, with_settings: bool = True) -> str:
    """Return the name, with whatever settings tell the operation from others of that name."""
    op, name = node.op, one_line(node.op.name)
    if isinstance(op, Slice | SetSlice):
        bounds = [leaf_label(x) if isinstance(x, Constant) else "_" for x in op.size_inputs(node)]
        return name + subscript(op.layout, bounds)
    if (
        not with_settings
        or isinstance(op, Contract | Elemwise | ControlFlowOp)
        or not dataclasses.is_dataclass(op)
    ):
        return name
    values = ((field.name, getattr(op, field.name)) for field in dataclasses.fields(op))
    settings = [
        f"{key}={one_line(value, 40)}"
        for key, value in values
        if isinstance(value, int | float | str | tuple) and value not in (op.name, ()) and key != "pattern"
    ]
    return f"{name}{{{', '.join(settings)}}}" if settings else name
