"""Jacobians, Hessians and their products with vectors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..autodiff.backward import zero_gradient
from ..autodiff.draws import draw_error, draw_under
from ..autodiff.forward import push_forward
from ..core import TensorType, Variable, as_variable, blame, leaves, rebuild
from ..core.control.bodies import downstream
from ..core.mentions import mentioned_by
from ..core.ops.views import Dim, iota
from ..core.sites import complain
from ..core.trees import is_nested, leaves_of, matched
from ..core.values import require_choice
from ..core.walk import variables_under
from ..errors import DisconnectedInputError
from ..loops.interface import scan
from .interface import as_gradient, grad, in_form_of, read_variables


def _paired(name: str, variables: Any, points: Any) -> list[tuple[Variable, Variable]]:
    xs = read_variables(f"the arguments of {name}", variables)
    if is_nested(variables) and (isinstance(points, Mapping) or leaves_of(variables) != list(variables)):
        pairs = matched(variables, points, (f"{name}: the variables' nesting", "eval_points"))
        return [(x, as_gradient(x, value, "eval_points")) for x, value in pairs]
    values = list(points) if isinstance(points, list | tuple) else [points]
    if len(xs) != len(values):
        cause = f"{name}: there are {len(values)} eval_points for {len(xs)} variables"
        raise ValueError(blame(cause, "give one for each"))
    return [(x, as_gradient(x, value, "eval_points")) for x, value in zip(xs, values, strict=True)]


def _summed(pairs: Sequence[tuple[Variable, Variable]]) -> dict[Variable, Variable]:
    totals: dict[Variable, Variable] = {}
    for x, value in pairs:
        totals[x] = totals[x] + value if x in totals else value
    return totals


def Rop(
    f: Any, wrt: Any, eval_points: Any, disconnected_outputs: str = "raise", return_disconnected: str = "zero"
) -> Any:
    """Return the Jacobian of `f` times a vector: how `f` changes when `wrt` moves along `eval_points`.

    Example:
        hessian_times_v = Rop(grad(loss, W), W, v)
    """
    require_choice("disconnected_outputs", disconnected_outputs, "raise", "warn", "ignore")
    require_choice("return_disconnected", return_disconnected, "zero", "None", "none")
    outputs = read_variables("the arguments of Rop", f)
    seeds = _summed(_paired("Rop", wrt, eval_points))
    if draw := draw_under(outputs, seeds):
        raise draw_error(draw.site)
    changes = push_forward(outputs, seeds)
    for position, x in enumerate(outputs):
        if changes[position] is not None:
            continue
        fix = "leave it out, or pass disconnected_outputs='ignore' for zeros"
        message = blame(f"Rop: {x} does not depend on the values of wrt", fix)
        if seeds.keys().isdisjoint(mentioned_by([x])):  # Else the cost is linear in wrt.
            complain(disconnected_outputs, DisconnectedInputError, message, stacklevel=2)
        changes[position] = zero_gradient(x) if return_disconnected == "zero" else None
    return in_form_of(f, changes)


def Lop(
    f: Any, wrt: Any, eval_points: Any, consider_constant: Any = None, disconnected_inputs: str = "raise"
) -> Any:
    """Return a vector times the Jacobian of `f`: the gradient of `sum(f * eval_points)`, with those held
    fixed.
    """
    # Copies, so that an output that another is computed from gets both gradients.
    known = {x.copy(): point for x, point in _paired("Lop", f, eval_points)}
    return grad(None, wrt, consider_constant, disconnected_inputs, known_grads=known)


def jacobian(
    expression: Any, wrt: Any, consider_constant: Any = None, disconnected_inputs: str = "raise"
) -> Any:
    """Return a vector's elements' gradients, stacked on a new first axis, or a scalar's gradient."""
    expression = as_variable(expression)
    if expression.ndim == 0:
        return grad(expression, wrt, consider_constant, disconnected_inputs)
    if expression.ndim > 1:
        cause = f"jacobian: the expression is {expression.ndim}-d"
        raise ValueError(blame(cause, "make it a vector, with .flatten()"))
    index = TensorType("int64", ())()
    rows = grad(expression[index], read_variables("wrt", wrt), consider_constant, disconnected_inputs)
    # Whatever is the same for every row stays outside the loop, so that a random draw is made only once.
    fixed = set(variables_under(rows)) - downstream([index], rows)
    stacks, _ = scan(
        lambda row, *_: rebuild(rows, {index: row}),
        sequences=iota(Dim(0)(expression)),
        non_sequences=[x for x in leaves(rows, fixed) if x is not index],
        return_list=True,
    )
    return in_form_of(wrt, stacks)


def hessian(cost: Any, wrt: Any, consider_constant: Any = None, disconnected_inputs: str = "raise") -> Any:
    """Return the matrix of a scalar's second derivatives, for each vector in `wrt` by itself."""
    results = []
    for x in read_variables("wrt", wrt):
        if x.ndim != 1:
            cause = f"hessian: {x} is {x.ndim}-d"
            raise ValueError(blame(cause, "build the cost from a vector, and reshape that"))
        slope = grad(cost, x, consider_constant, disconnected_inputs)
        results.append(jacobian(slope, x, consider_constant, "ignore"))
    return in_form_of(wrt, results)


def subgraph_grad(
    wrt: Sequence[Variable],
    end: Sequence[Variable],
    start: Mapping[Variable, Any] | None = None,
    cost: Variable | None = None,
    details: bool = False,
) -> tuple[Any, ...]:
    """Return the gradients for `wrt` and for `end`, from `cost` and the gradients in `start`, stopping at
    `end`.

    With `details`, also the parts of the gradients for `wrt` that come from `start` and from `cost`.
    """
    if cost is None and not start:
        raise ValueError(blame("subgraph_grad has no cost and no start", "give one or both"))
    targets = [*wrt, *end]
    from_start = grad(None, targets, end, "ignore", known_grads=start) if start else None
    from_cost = None if cost is None else grad(cost, targets, end, "ignore")
    parts = [part for part in (from_start, from_cost) if part is not None]
    totals = [sum(terms[1:], terms[0]) for terms in zip(*parts, strict=True)]
    results = (totals[: len(wrt)], totals[len(wrt) :])
    return (
        (*results, *(part and part[: len(wrt)] for part in (from_start, from_cost))) if details else results
    )
