"""`grad`, and the identities that change a gradient."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..autodiff.backward import Backward, zero_gradient
from ..autodiff.placeholders import NullType, disconnected_type
from ..core import FLOATS, SharedVariable, Variable, as_variable, blame, is_encoded
from ..core.encoded import as_tensor
from ..core.limits import limits_explained
from ..core.mentions import constant_about
from ..core.ops.markers import Identity
from ..core.ops.views import broadcast, dims, rebroadcast
from ..core.sites import complain
from ..core.substitution import as_stand_in
from ..core.trees import is_nested, leaves_of, with_leaves
from ..core.types import dtype_name
from ..core.values import require_choice
from ..errors import DisconnectedInputError, NullTypeGradError


def _is_collection(given: Any) -> bool:
    """Say whether it only lists variables, as a set does, or a dict whose keys they are."""
    if isinstance(given, Mapping):
        return any(isinstance(key, Variable) for key in given)
    return isinstance(given, Iterable) and not isinstance(given, Variable) and not is_nested(given)


def read_variables(name: str, given: Any) -> list[Variable]:
    """Read one variable, a collection of them, or nested dicts, lists and tuples."""
    items = list(given) if _is_collection(given) else leaves_of(given)
    for item in items:
        if not isinstance(item, Variable):
            cause = f"{name} holds a {type(item).__name__}, which is not a symbolic variable"
            raise TypeError(blame(cause, "give variables that the cost was built from"))
    return items


def in_form_of(given: Any, results: list[Any]) -> Any:
    """Return the results nested as the variables were given. Any other collection gives a list."""
    return results if _is_collection(given) else with_leaves(given, results)


def _float_dtype(x: Variable) -> str:
    return x.dtype if x.dtype in FLOATS else dtype_name(None)


def _seed(cost: Any) -> tuple[Variable, Variable]:
    if not isinstance(cost, Variable) or cost.ndim:
        kind = f"{cost.ndim}-d" if isinstance(cost, Variable) else f"a {type(cost).__name__}"
        cause = f"grad: the cost must be a symbolic scalar, but it is {kind}"
        raise TypeError(blame(cause, "reduce it to one number, with .sum() or .mean()"))
    return cost, constant_about(cost, np.ones((), _float_dtype(cost)))


def as_gradient(x: Variable, given: Any, name: str) -> Variable:
    g = as_stand_in(given, x, name) if is_encoded(x) else as_tensor(as_variable(given))
    if g.ndim != x.ndim:
        cause = f"{name} gives a {g.ndim}-d gradient for {x}, which is {x.ndim}-d"
        raise ValueError(blame(cause, "give it the shape of its variable"))
    g = g if g.dtype in FLOATS else g.astype(_float_dtype(x))
    return g if g.broadcastable == x.broadcastable else rebroadcast(broadcast(g, dims(x)), x.broadcastable)


def grad(
    cost: Variable | None,
    wrt: Any,
    consider_constant: Any = None,
    disconnected_inputs: str = "raise",
    add_names: bool = True,
    known_grads: Mapping[Variable, Any] | None = None,
    return_disconnected: str = "zero",
    null_gradients: str = "raise",
) -> Any:
    """Return the symbolic gradient of a scalar.

    Args:
        cost: A scalar. It may be None if `known_grads` is given.
        wrt: A variable, or dicts, lists and tuples of them, nested to any depth.
        consider_constant: Variables that no gradient flows on from.
        disconnected_inputs: "raise", "warn" or "ignore", for a variable that the cost does not depend on.
        add_names: Whether to name a gradient "(dcost/dx)", if both have names.
        known_grads: Gradients to use for these variables, in place of what the cost would give them.
        return_disconnected: What a disconnected variable gets: "zero" for zeros, "None", or "Disconnected"
            for a variable of `DisconnectedType`.
        null_gradients: "raise" for an undefined gradient, or "return" for a variable of `NullType`.

    Returns:
        A gradient for each of `wrt`, with its shape, nested as `wrt` is.

    Example:
        gW, gb = grad(loss, [W, b])
        slopes = grad(loss, {"hidden": [W, b], "output": V})
    """
    require_choice("disconnected_inputs", disconnected_inputs, "raise", "warn", "ignore")
    require_choice("return_disconnected", return_disconnected, "zero", "None", "none", "Disconnected")
    require_choice("null_gradients", null_gradients, "raise", "return")
    targets = read_variables("wrt", wrt)
    constant = [] if consider_constant is None else read_variables("consider_constant", consider_constant)
    given = known_grads or {}
    known = {x: as_gradient(x, given[x], "known_grads") for x in read_variables("known_grads", given)}
    with limits_explained():
        walk = Backward([] if cost is None and known else [_seed(cost)], targets, constant, known)

    results: list[Variable | None] = []
    for x in targets:
        if isinstance(x, SharedVariable):
            x._has_gradient = True
        try:
            g = walk.gradient(x)
        except NullTypeGradError as error:
            if null_gradients == "raise":
                raise
            results.append(NullType(str(error))())
            continue
        if g is None:
            cause = f"grad: the cost does not depend on the values of {x}"
            fix = "leave it out of wrt, or pass disconnected_inputs='ignore' for zeros"
            complain(disconnected_inputs, DisconnectedInputError, blame(cause, fix), stacklevel=2)
            if return_disconnected != "zero":
                results.append(disconnected_type() if return_disconnected == "Disconnected" else None)
                continue
            g = zero_gradient(x)
        is_new = g.name is None and g not in known.values()
        if add_names and is_new and cost is not None and cost.name and x.name:
            g.name = f"(d{cost.name}/d{x.name})"
        results.append(g)
    return in_form_of(wrt, results)


def grad_clip(x: Any, lower_bound: float, upper_bound: float) -> Variable:
    """Return x itself, whose gradient is clipped to the bounds on its way back."""
    if isinstance(lower_bound, Variable) or isinstance(upper_bound, Variable):
        raise TypeError(blame("grad_clip: a bound is symbolic", "give two numbers"))
    if not lower_bound <= upper_bound:
        cause = f"grad_clip: nothing lies between {lower_bound} and {upper_bound}"
        raise ValueError(blame(cause, "give the lower bound first"))
    return Identity("clip", (float(lower_bound), float(upper_bound)))(x)


def zero_grad(x: Any) -> Variable:
    """Return x itself, with a gradient of zero."""
    return Identity("zero")(x)


def consider_constant(x: Any) -> Variable:
    """Do what `zero_grad` does. This is its older name."""
    return zero_grad(x)


def disconnected_grad(x: Any) -> Variable:
    """Return x itself, which `grad` treats as not depending on anything."""
    return Identity("disconnected")(x)


def undefined_grad(x: Any) -> Variable:
    """Return x itself. A gradient through it raises `NullTypeGradError`."""
    return Identity("undefined")(x)
