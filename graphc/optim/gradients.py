"""Pairing parameters with their gradients, and clipping those."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, ValuesView
from typing import Any, NamedTuple

from .. import tensor as T
from ..core import FLOATS, SharedVariable, Variable, as_variable, blame, is_encoded, refuse
from ..core.trees import map_leaves
from ..core.types import upcast
from ..errors import DisconnectedInputError
from ..gradient import grad
from ..gradient.interface import as_gradient
from ..nn.module import Module
from ..tensor.elementwise import in_dtype
from ..tensor.reductions import widened


class Trained(NamedTuple):
    """A parameter and its gradient, which is in the dtype that the optimiser computes in."""

    name: str
    variable: SharedVariable
    gradient: Variable


def _leaves(tree: Any, path: tuple[Any, ...] = ()) -> dict[tuple[Any, ...], Any]:
    """Flatten nested dicts and lists, in which a module stands for its parameters."""
    tree = tree.parameters() if isinstance(tree, Module) else tree
    if not isinstance(tree, Mapping | list | tuple | ValuesView | Iterator):
        return {path: tree}
    members = tree.items() if isinstance(tree, Mapping) else enumerate(tree)
    return {place: leaf for key, member in members for place, leaf in _leaves(member, (*path, key)).items()}


def _parameters(params: Any) -> dict[tuple[Any, ...], SharedVariable]:
    found = _leaves(params)
    for x in found.values():
        if not isinstance(x, SharedVariable) or x.dtype not in FLOATS or is_encoded(x):
            fix = "give a module, or a list or dict of variables that graphc.shared made from floats"
            refuse(f"an optimiser cannot train {x!r}, which is not a dense shared variable of floats", fix)
    if not found:
        raise ValueError(blame("the optimiser is given no parameters", "give it model.parameters()"))
    return found


def trained(cost: Any, params: Any, clip_norm: Any) -> list[Trained]:
    """Read an optimiser's arguments. A parameter that has no gradient is left out."""
    variables = _parameters(params)
    if isinstance(cost, Variable):
        found = grad(cost, [*variables.values()], disconnected_inputs="ignore", return_disconnected="None")
        gradients = dict(zip(variables, found, strict=True))
    elif (gradients := _leaves(cost)).keys() != variables.keys():
        cause = "the optimiser's first argument is neither a cost nor a gradient for each parameter"
        refuse(cause, "give a symbolic scalar, or what graphc.grad(cost, params) returns")
    unique: dict[SharedVariable, Trained] = {}
    for path, x in variables.items():
        if gradients[path] is not None and x not in unique:
            is_keyed = any(isinstance(key, str) for key in path)
            name = str(x.name) if x.name and not is_keyed else ".".join(map(str, path or [0]))
            g = as_gradient(x, gradients[path], "the optimiser's first argument")
            unique[x] = Trained(name, x, T.cast(g, upcast("float32", x.dtype)))
    if not unique:
        cause = "the cost depends on none of the parameters"
        raise DisconnectedInputError(blame(cause, "give those of the model that the cost was built with"))
    if clip_norm is None:
        return list(unique.values())
    clipped = clip_by_global_norm([each.gradient for each in unique.values()], clip_norm)
    return [each._replace(gradient=g) for each, g in zip(unique.values(), clipped, strict=True)]


def global_norm(gradients: Any) -> Variable:
    """Return the Euclidean norm of all the elements of a variable, or of nested lists and dicts of them."""
    parts = [widened(as_variable(g)) for g in _leaves(gradients).values() if g is not None]
    return T.sqrt(T.add(*((g * g).sum() for g in parts)))


def clip_by_global_norm(gradients: Any, max_norm: Any) -> Any:
    """Scale all gradients by one factor, so that their `global_norm` is at most `max_norm`.

    They are returned in the lists and dicts that they came in.
    """
    if not isinstance(max_norm, Variable) and not max_norm > 0:
        raise ValueError(blame(f"gradients cannot be clipped to a norm of {max_norm}", "give one above 0"))
    gradients = list(gradients) if isinstance(gradients, ValuesView | Iterator) else gradients
    norm = global_norm(gradients)
    factor = T.minimum(in_dtype(max_norm, norm.dtype) / (norm + in_dtype(1e-6, norm.dtype)), 1)
    return map_leaves(lambda g: None if g is None else g * T.cast(factor, g.dtype), gradients)
