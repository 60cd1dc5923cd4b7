"""Takes short vectors apart, so that a size is scalar arithmetic and not a read from a tensor.

For example `(x.shape * 2)[1:].prod()` becomes `(Dim(1)(x) * 2) * (Dim(2)(x) * 2)`. A plan can work that out
before it runs, while a size that is read from a tensor has to end the plan.
"""

from __future__ import annotations

import functools

import numpy as np

from ..types import INTEGERS
from ..variable import Apply, Constant, Variable
from ..walk import Where, variables_under
from .elemwise import Cast, Elemwise
from .joining import Concatenate
from .reduction import Reduce
from .scalar import ADD, MUL
from .slicing import SetSlice, Slice, key_of, take_slice
from .views import DimShuffle, Rebroadcast

LONGEST_CONSTANT = 64  # NumPy's limit on a rank: anything longer is data.
_TRANSPARENT = (Cast, Concatenate, DimShuffle, Elemwise, Rebroadcast, Reduce, SetSlice, Slice)


def _is_opaque(x: Variable) -> bool:
    """Say whether a variable is not to be looked into."""
    if x.owner is None or not isinstance(x.owner.op, _TRANSPARENT):
        return True
    return any(source.ndim > 1 for source in x.owner.inputs)


def _scalar_form(node: Apply, scalars: list[Variable]) -> Variable:
    """Apply an elementwise node on these scalars. A literal stays one, and an untouched node stays itself."""
    match node.op, scalars:
        case Cast("int64"), [Constant() as literal] if literal.dtype in INTEGERS:
            return Constant(literal.data.astype("int64"))
    return node.output if scalars == node.inputs else node.op(*scalars)


def _from_inputs(x: Variable, inputs: list[list[Variable]]) -> list[Variable] | None:
    """Return the scalars of `x`, given those of each input of its node."""
    assert x.owner
    match op := x.owner.op:
        case Concatenate() | DimShuffle():
            return [scalar for scalars in inputs for scalar in scalars]
        case Rebroadcast(pattern) if len(inputs[0]) == 1 or not any(pattern):
            return inputs[0]
        case Cast() | Elemwise():
            sources = zip(inputs, x.owner.inputs, strict=True)
            lengths = {len(scalars) for scalars, source in sources if not all(source.broadcastable)} or {1}
            if len(lengths) > 1:
                return None
            rows = [[scalars[k % len(scalars)] for scalars in inputs] for k in range(lengths.pop())]
            return [_scalar_form(x.owner, row) for row in rows]
        case Reduce("sum" | "prod" as kind) if x.dtype in INTEGERS:
            scalars = inputs[0] or [Constant(np.array(kind == "prod", x.dtype))]
            return [functools.reduce(ADD if kind == "sum" else MUL, scalars)]
        case Slice(layout) | SetSlice(layout) if len(layout) == 1:
            bounds = [bound for [bound] in inputs[op.arrays :]]
            numbers = [int(bound.data) for bound in bounds if isinstance(bound, Constant)]
            if len(numbers) < len(bounds):
                return None
            try:
                taken = range(len(inputs[0]))[key_of(layout, numbers)[0]]
            except (IndexError, ValueError):  # The node itself reports it, with the user's line.
                return None
            places = [taken] if isinstance(taken, int) else list(taken)
            if not isinstance(op, SetSlice):
                return [inputs[0][k] for k in places]
            values = inputs[1] * len(places) if all(x.owner.inputs[1].broadcastable) else inputs[1]
            if len(values) != len(places):
                return None
            result = list(inputs[0])
            for k, value in zip(places, values, strict=True):
                result[k] = ADD(result[k], value) if op.accumulate else value
            return result
    return None


def _as_it_stands(x: Variable) -> list[Variable] | None:
    if x.ndim == 0:
        return [x]
    if isinstance(x, Constant):
        return [Constant(item) for item in x.data] if x.data.size <= LONGEST_CONSTANT else None
    return [take_slice(x, [0])] if x.broadcastable[0] else None


def elements(vector: Variable) -> list[Variable] | None:
    """Return the scalars of a vector whose length is known as the graph is built.

    A scalar is its own element.
    """
    if vector.ndim > 1:
        return None
    known: dict[Variable, list[Variable]] = {}
    for x in variables_under([vector], Where(_is_opaque)):
        scalars = None
        if x.owner and not _is_opaque(x) and all(source in known for source in x.owner.inputs):
            scalars = _from_inputs(x, [known[source] for source in x.owner.inputs])
        if scalars is None:
            scalars = _as_it_stands(x)
        if scalars is not None:
            known[x] = scalars
    return known.get(vector)
