"""`OpFromGraph`, which makes an operation of a graph, and can give it another derivative."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..autodiff.backward import Backward, zero_gradient
from ..autodiff.draws import draw_error, draw_under
from ..autodiff.forward import push_forward
from ..autodiff.placeholders import DisconnectedType, NullType, disconnected_type
from ..core import Apply, Constant, SharedVariable, Variable, as_variable, blame, leaves, rebuild, refuse
from ..core.control.inlining import Inlined
from ..core.encoded import is_encoded
from ..core.ops.markers import Identity
from ..core.walk import reached_from
from ..errors import MissingInputError, NullTypeGradError
from .ops import Op

_COMPILING_OPTIONS = {"on_unused_input", "mode", "accept_inplace", "profile", "allow_input_downcast"}


def _is_default(rule: Any) -> bool:
    return isinstance(rule, str) and rule == "default"


def _apply(rule: Any, arguments: Sequence[list[Variable]], count: int) -> list[Any]:
    """Return the `count` results of one override."""
    if isinstance(rule, Variable):
        return [rule] * count
    if isinstance(rule, OpFromGraph):
        results = rule(*(x for group in arguments for x in group))
    else:
        results = rule(*arguments)
    results = list(results) if isinstance(results, list | tuple) else [results]
    if len(results) != count:
        cause = f"an override of OpFromGraph gave {len(results)} results"
        raise ValueError(blame(cause, f"give {count}"))
    return results


def _overridden(rules: Any, arguments: Sequence[list[Variable]], count: int) -> dict[int, Any]:
    """Return by position the results that `rules` does not leave to the graph."""
    if not isinstance(rules, list | tuple):
        return {} if _is_default(rules) else dict(enumerate(_apply(rules, arguments, count)))
    return {k: _apply(rule, arguments, 1)[0] for k, rule in enumerate(rules) if not _is_default(rule)}


def _check_rules(name: str, rules: Any, count: int) -> None:
    if isinstance(rules, list | tuple) and len(rules) != count:
        raise ValueError(blame(f"{name} has {len(rules)} entries", f"give {count}"))
    for rule in rules if isinstance(rules, list | tuple) else [rules]:
        is_placeholder = isinstance(rule, Variable) and isinstance(rule.type, NullType | DisconnectedType)
        if not (_is_default(rule) or is_placeholder or callable(rule)):
            fix = "give 'default', a function, an OpFromGraph, NullType()() or DisconnectedType()()"
            refuse(f"{name} holds {rule!r}", fix)


class OpFromGraph(Inlined, Op):
    """An operation that computes `outputs` from `inputs`. It is compiled with the graph around it.

    Args:
        inline: Has no effect, since the graph is always inlined.
        grad_overrides: A function `(inputs, output_gradients)` that gives the inputs' gradients, or an
            `OpFromGraph` of those. Or a list with one such, or "default", for each input.
        lop_overrides: The same, for functions `(inputs, outputs, output_gradients)`.
        rop_overrides: The same, for functions `(inputs, eval_points)` that give the outputs' changes.
        connection_pattern: For each input, whether each output depends on it.

    Example:
        round_straight_through = OpFromGraph([x], [T.round(x)], grad_overrides=lambda inputs, grads: grads)
    """

    def __init__(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        inline: bool = False,
        lop_overrides: Any = "default",
        grad_overrides: Any = "default",
        rop_overrides: Any = "default",
        connection_pattern: Sequence[Sequence[bool]] | None = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(inputs, list | tuple) or not isinstance(outputs, list | tuple) or not outputs:
            refuse("OpFromGraph needs a list of inputs and a list of outputs", "write OpFromGraph([x], [y])")
        if unknown := sorted(set(kwargs) - _COMPILING_OPTIONS):
            refuse(f"OpFromGraph does not take {unknown[0]}", "leave it out")
        if not _is_default(lop_overrides) and not _is_default(grad_overrides):
            raise ValueError(blame("both lop_overrides and grad_overrides are given", "keep one"))
        _check_rules("lop_overrides", lop_overrides, len(inputs))
        _check_rules("grad_overrides", grad_overrides, len(inputs))
        _check_rules("rop_overrides", rop_overrides, len(outputs))
        outputs = list(map(as_variable, outputs))
        self.shared_inputs = [
            x for x in leaves(outputs, set(inputs)) if x not in inputs and not isinstance(x, Constant)
        ]
        for x in self.shared_inputs:
            if not isinstance(x, SharedVariable):
                cause = f"OpFromGraph needs {x}, which is not one of its inputs"
                raise MissingInputError(blame(cause, "add it to the inputs"))
        outer = [*inputs, *self.shared_inputs]
        self.local_inputs = [x.type(x.name) for x in outer]
        self.local_outputs = rebuild(outputs, dict(zip(outer, self.local_inputs, strict=True)))
        self.itypes, self.otypes = [x.type for x in self.local_inputs], [x.type for x in outputs]
        self._rules = (lop_overrides, grad_overrides, rop_overrides)
        self._pattern, self.name = connection_pattern, name or type(self).__name__

    @property
    def _count(self) -> int:
        """Count the inputs that users give."""
        return len(self.local_inputs) - len(self.shared_inputs)

    @property
    def is_transparent(self) -> bool:
        return type(self) is OpFromGraph and self._pattern is None and all(map(_is_default, self._rules))

    def make_node(self, *inputs: Any) -> Apply:
        return super().make_node(*inputs, *(self.shared_inputs if len(inputs) == self._count else ()))

    def inlined(self, node: Apply) -> Sequence[Variable]:
        return rebuild(self.local_outputs, dict(zip(self.local_inputs, node.inputs, strict=True)))

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        """Say which outputs each input reaches.

        An input whose gradient is overridden is taken to reach every output.
        """
        reach = reached_from(self.local_inputs, self.local_outputs)
        pattern = [[k in sources for sources in reach] for k in range(len(self.local_inputs))]
        for rules in self._rules[:2]:
            for k, rule in enumerate(rules if isinstance(rules, list | tuple) else [rules] * self._count):
                if not _is_default(rule):
                    is_cut = isinstance(rule, Variable) and isinstance(rule.type, DisconnectedType)
                    pattern[k] = [not is_cut] * len(self.local_outputs)
        given = [list(row) for row in self._pattern or ()]
        return given + pattern[len(given) :]

    def L_op(self, inputs: list[Variable], outputs: list[Variable], grads: list[Variable]) -> Sequence[Any]:
        flowing = {k: g for k, g in enumerate(grads) if not isinstance(g.type, DisconnectedType)}
        filled = [flowing[k] if k in flowing else zero_gradient(x) for k, x in enumerate(outputs)]
        own = inputs[: self._count]
        terms = _overridden(self._rules[0], [own, outputs, filled], self._count)
        terms |= _overridden(self._rules[1], [own, filled], self._count)

        seeds = {k: g.type() for k, g in flowing.items()}
        # The gradient for a sparse matrix depends on how it was made, so the walk must see that.
        seen = {x: Identity()(v) for x, v in zip(self.local_inputs, inputs, strict=True) if is_encoded(x)}
        results = rebuild(self.local_outputs, seen)
        rest = {k: seen.get(x, x) for k, x in enumerate(self.local_inputs) if k not in terms}
        walk = Backward([(results[k], seed) for k, seed in seeds.items()], rest.values())
        outer = dict(zip([*self.local_inputs, *seeds.values()], [*inputs, *flowing.values()], strict=True))
        found = {}
        for k, x in rest.items():
            try:
                if (term := walk.gradient(x)) is not None:
                    found[k] = term
            except NullTypeGradError:
                terms[k] = NullType(f"the gradient of {self} for input {k} is undefined")()
        terms |= zip(found, rebuild(list(found.values()), outer), strict=True)
        return [terms[k] if k in terms else disconnected_type() for k in range(len(inputs))]

    def R_op(self, inputs: list[Variable], eval_points: list[Variable | None]) -> Sequence[Any]:
        points = [zero_gradient(x) if v is None else v for x, v in zip(inputs, eval_points, strict=True)]
        changes = _overridden(
            self._rules[2], [inputs[: self._count], points[: self._count]], len(self.local_outputs)
        )
        given = {x: v for x, v in zip(self.local_inputs, eval_points, strict=True) if v is not None}
        seeds = {x: v.type() for x, v in given.items()}
        outer = dict(zip([*self.local_inputs, *seeds.values()], [*inputs, *given.values()], strict=True))
        rest = {k: x for k, x in enumerate(self.local_outputs) if k not in changes}
        if draw := draw_under(list(rest.values()), seeds):
            raise draw_error(draw.site)
        pushed = zip(rest, push_forward(list(rest.values()), seeds), strict=True)
        found = {k: change for k, change in pushed if change is not None}
        changes |= zip(found, rebuild(list(found.values()), outer), strict=True)
        return [changes.get(k) for k in range(len(self.local_outputs))]
