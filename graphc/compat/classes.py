"""Theano's classes of operations, made from functions.

In Theano, `CumOp(axis=0)` is an operation, which is then called on tensors. Here the call builds graphc's
primitives, so the instance is in no graph. `isinstance(node.op, CumOp)` is true only of a primitive that the
class says it recognises.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from ..core import as_variable
from ..core.public import VALUE_METHODS, Public, own_methods, refuse_own_methods
from .own_gradients import WithOwnGradient


class Recognises(Public):
    """A class whose own `recognises` says which of graphc's objects are its instances."""

    def __instancecheck__(cls, op: Any) -> bool:
        recognises = vars(cls).get("recognises")
        return super().__instancecheck__(op) or bool(recognises and recognises(op))


class BuildsPrimitives(metaclass=Recognises):
    """Calling an instance builds graphc's primitives. A subclass may change only the gradient."""

    def _results(self, *inputs: Any, **named: Any) -> Any:
        raise NotImplementedError

    def __call__(self, *inputs: Any, return_list: bool = False, **named: Any) -> Any:
        has_gradient = own_methods(self, ("grad", "L_op"))
        refuse_own_methods(
            self, VALUE_METHODS if has_gradient else (*VALUE_METHODS, "R_op", "connection_pattern")
        )
        result = self._results(*inputs, **named)
        is_several = isinstance(result, list | tuple)
        if has_gradient:
            operands = [as_variable(x) for x in (*inputs, *named.values()) if x is not None]
            outputs = WithOwnGradient(self, len(operands))(
                *operands, *(result if is_several else [result]), return_list=True
            )
            result = outputs if is_several else outputs[0]
        return [result] if return_list and not is_several else result


class Operation(BuildsPrimitives):
    _build: ClassVar[Callable[..., Any]]
    _settings: ClassVar[inspect.Signature]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        bound = self._settings.bind(*args, **kwargs)
        bound.apply_defaults()
        vars(self).update(bound.arguments)

    def _values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._settings.parameters}

    def _results(self, *inputs: Any, **named: Any) -> Any:
        return type(self)._build(*inputs, **named, **self._values())

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and other._values() == self._values()

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self._values().values()))})"


def operation(build: Callable[..., Any], name: str = "", recognises: Any = None) -> Any:
    """Make a class of a function. Its keyword-only parameters become those of the constructor."""
    settings = [
        parameter.replace(kind=parameter.POSITIONAL_OR_KEYWORD)
        for parameter in inspect.signature(build).parameters.values()
        if parameter.kind is parameter.KEYWORD_ONLY
    ]
    members = {"_build": staticmethod(build), "_settings": inspect.Signature(settings)}
    notes = {"recognises": recognises, "__doc__": build.__doc__, "__module__": build.__module__}
    return Recognises(name or build.__name__, (Operation,), members | notes)


def recognising(*primitives: type, **fields: Any) -> Callable[[Callable[..., Any]], Any]:
    """Do what `operation` does, for a class that these primitives, with these fields, count as."""

    def recognises(op: Any) -> bool:
        return isinstance(op, primitives) and all(getattr(op, key) == fields[key] for key in fields)

    return lambda build: operation(build, recognises=recognises)


def without_settings(name: str, function: Callable[..., Any], *primitives: type) -> Any:
    """Make a class whose instances are this function."""
    return operation(
        lambda *inputs, **named: function(*inputs, **named), name, lambda op: isinstance(op, primitives)
    )
