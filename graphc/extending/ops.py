"""Theano's protocol for users' operations, in terms of the host callback."""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from ..autodiff.forward import HasTangents
from ..autodiff.placeholders import DisconnectedType, NullType, disconnected_type, grad_not_implemented
from ..core import FLOATS, Apply, Grads, Variable, as_variable, blame, refuse
from ..core.control.inlining import Inlined
from ..core.ops.host import HostOp
from ..core.ops.views import rebroadcast
from ..core.public import Public
from ..core.sites import on_behalf_of, user_site
from ..core.substitution import as_stand_in
from ..core.types import dtype_name
from ..errors import report

# What the compiler calls on an operation, which a subclass would break by using the name for something else.
_RESERVED = {"call", "compute", "connected", "derivative", "shapes", "size_inputs", "tangents", "TRAITS"}


def _require_free(owner: type, name: str) -> None:
    if name in _RESERVED:
        refuse(f"{owner.__name__} defines `{name}`, which graphc uses on every operation", "rename it")


class Op(HostOp, HasTangents, metaclass=Public):
    """An operation of your own, which runs in Python on every device. `docs/extending.md` describes it.

    Example:
        class Double(graphc.Op):
            __props__ = ()
            itypes = otypes = [T.dvector]

            def perform(self, node, inputs, output_storage):
                output_storage[0][0] = 2 * inputs[0]

            def grad(self, inputs, output_gradients):
                return [2 * output_gradients[0]]
    """

    default_output: int | None = None
    itypes: Sequence[Any] | None = None
    otypes: Sequence[Any] | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name in vars(cls):
            _require_free(cls, name)
        if cls.__hash__ is None:  # Python 2 let a class define only `__eq__`.
            cls.__hash__ = lambda self: hash(type(self))

    def __setattr__(self, name: str, value: Any) -> None:
        _require_free(type(self), name)
        super().__setattr__(name, value)

    def _props(self) -> tuple[Any, ...]:
        return tuple(getattr(self, name) for name in getattr(self, "__props__", ()))

    def _props_dict(self) -> dict[str, Any]:
        return dict(zip(getattr(self, "__props__", ()), self._props(), strict=True))

    def __eq__(self, other: object) -> bool:
        if self is other or not hasattr(self, "__props__"):
            return self is other
        return isinstance(other, Op) and type(self) is type(other) and self._props() == other._props()

    def __hash__(self) -> int:
        return hash((type(self), self._props())) if hasattr(self, "__props__") else object.__hash__(self)

    def __str__(self) -> str:
        props = ", ".join(f"{name}={value!r}" for name, value in self._props_dict().items())
        return f"{self.name}{{{props}}}" if props else self.name

    @property
    def name(self) -> str:
        return str(vars(self).get("name") or type(self).__name__)

    @name.setter
    def name(self, name: str) -> None:
        vars(self)["name"] = name

    def __call__(self, *inputs: Any, return_list: bool = False, **options: Any) -> Any:
        """Apply the operation, and return its output, or a list if there are several and no
        `default_output`.
        """
        if not isinstance(self, Inlined) and getattr(self.perform, "__func__", None) is Op.perform:
            fix = "write perform: graphc uses neither c_code nor make_thunk"
            raise NotImplementedError(blame(f"{self} has no perform method", fix))
        with on_behalf_of(user_site()):
            node = self.make_node(*inputs, **options)
        if not isinstance(node, Apply) or not all(isinstance(x, Variable) for x in node.inputs):
            fix = "return graphc.Apply(self, inputs, outputs), after T.as_tensor_variable on each input"
            refuse(f"make_node of {self} gave {node!r}, which is not a node over variables", fix)
        outputs = list(node.outputs) if self.default_output is None else [node.outputs[self.default_output]]
        return outputs if return_list or len(outputs) > 1 else outputs[0]

    def make_node(self, *inputs: Any) -> Apply:
        """Build the node, by default, from `itypes` and `otypes`."""
        if self.itypes is None or self.otypes is None:
            cause = f"{self} does not say what it takes and gives"
            raise NotImplementedError(blame(cause, "write make_node, or set itypes and otypes"))
        if len(inputs) != len(self.itypes):
            cause = f"{self} was given {len(inputs)} inputs"
            raise ValueError(blame(cause, f"give it {len(self.itypes)}"))
        pairs = enumerate(zip(inputs, self.itypes, strict=True))
        operands = [_as_operand(x, make(), f"input {k + 1} of {self}") for k, (x, make) in pairs]
        return Apply(self, operands, [make() for make in self.otypes])

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        """Leaves output k in `output_storage[k][0]`. The inputs are its own copies."""
        raise NotImplementedError("there is no perform method")

    def grad(self, inputs: list[Variable], output_grads: list[Variable]) -> Sequence[Any]:
        """Return the symbolic gradient for each input."""
        return [grad_not_implemented(self, k, x) for k, x in enumerate(inputs)]

    def L_op(self, inputs: list[Variable], outputs: list[Variable], grads: list[Variable]) -> Sequence[Any]:
        """Do what `grad` does, for a gradient that uses the outputs."""
        return self.grad(inputs, grads)

    def R_op(self, inputs: list[Variable], eval_points: list[Variable | None]) -> Sequence[Any]:
        """Return the change of each output. Without it, `Rop` differentiates the gradient."""
        raise NotImplementedError

    # The compiler's side.

    def size_inputs(self, node: Apply) -> list[Variable]:
        return []

    def call(self, node: Apply, *values: Any) -> Sequence[Any]:
        storage: list[list[Any]] = [[None] for _ in node.outputs]
        self.perform(node, [x.copy() if hasattr(x, "copy") else deepcopy(x) for x in values], storage)
        return [result for [result] in storage]

    def connected(self, node: Apply, output: int) -> Sequence[int]:
        if not hasattr(self, "connection_pattern"):
            return range(len(node.inputs))
        pattern = self.connection_pattern(node)
        if [len(row) for row in pattern] != [len(node.outputs)] * len(node.inputs):
            fix = f"give {len(node.inputs)} lists, one for each input, of {len(node.outputs)} booleans"
            raise ValueError(report(node.site, f"the connection pattern of {self} is {pattern}", fix))
        return [k for k, row in enumerate(pattern) if row[output]]

    def derivative(self, node: Apply, grads: Grads, wanted: Sequence[bool]) -> Grads:
        given = [disconnected_type() if g is None else g for g in grads]
        terms = self.L_op(list(node.inputs), list(node.outputs), given)
        if not isinstance(terms, list | tuple) or len(terms) != len(node.inputs):
            fix = f"return a list of {len(node.inputs)}, one for each input"
            raise ValueError(report(node.site, f"the gradient of {self} is {terms!r}", fix))
        return [
            _as_term(node, x, grad_not_implemented(self, k, x) if term is None else term)
            if wanted[k]
            else None
            for k, (x, term) in enumerate(zip(node.inputs, terms, strict=True))
        ]

    def tangents(self, node: Apply, given: Grads) -> Grads | None:
        try:
            changes = self.R_op(list(node.inputs), list(given))
        except NotImplementedError:
            return None
        if not isinstance(changes, list | tuple) or len(changes) != len(node.outputs):
            fix = f"return a list of {len(node.outputs)}, one for each output"
            raise ValueError(report(node.site, f"R_op of {self} gave {changes!r}", fix))
        terms = [
            None if c is None else _as_term(node, x, c) for x, c in zip(node.outputs, changes, strict=True)
        ]
        for term in terms:
            if term is not None and isinstance(term.type, NullType):
                raise term.type.error(node)
        return terms


def _as_operand(value: Any, model: Variable, what: str) -> Variable:
    x = as_stand_in(value, model, what)
    if x.ndim != model.ndim or (x := rebroadcast(x, model.broadcastable)).type != model.type:
        refuse(f"{what} must be {model.type}, but is {x.type}", "convert it, as T.cast does")
    return x


def _as_term(node: Apply, x: Variable, given: Any) -> Variable | None:
    term = as_variable(given)
    if isinstance(term.type, DisconnectedType | NullType):
        return term if isinstance(term.type, NullType) else None
    if term.ndim != x.ndim:
        cause = f"{node.op} gives a {term.ndim}-d derivative for {x}, which is {x.ndim}-d"
        raise ValueError(report(node.site, cause, "give it the shape of its variable"))
    return term if term.dtype in FLOATS else term.astype(dtype_name(None))
