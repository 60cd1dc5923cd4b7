"""A function's inputs and outputs, and the matching of a call's arguments to them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ..core import Variable, refuse
from ..core.public import Public
from ..core.values import check_gpu_array, convert, is_on_gpu


@dataclass(eq=False)
class In(metaclass=Public):
    """An input of a function, with options.

    Args:
        name: Its keyword in a call. By default the variable's name, unless `autoname` is False.
        value: Its default.
        strict: Accept only arrays of the very dtype.
        allow_downcast: As `allow_input_downcast`, for this input alone.
        mutable, borrow: Permission to overwrite the argument, which graphc never uses.
    """

    variable: Variable
    name: str | None = None
    value: Any = None
    _: KW_ONLY
    mutable: bool | None = None
    strict: bool = False
    allow_downcast: bool | None = None
    autoname: bool = True
    borrow: bool | None = None


@dataclass(eq=False)
class Out(metaclass=Public):
    """An output of a function. `borrow` permits reusing the result's memory, which graphc never does."""

    variable: Variable
    borrow: bool = False


def describe(inputs: Sequence[In], position: int) -> str:
    name = inputs[position].name
    return f"argument {position + 1}" + ("" if name is None else f" ({name})")


class Parameters:
    """Turns what a caller passed into one checked array for each input."""

    def __init__(
        self, inputs: Sequence[In], function_name: str | None, floatX: str, takes_gpu_arrays: bool
    ) -> None:
        self._inputs, self._floatX, self._takes_gpu_arrays = inputs, floatX, takes_gpu_arrays
        self._title = "the function" if function_name is None else str(function_name)
        self._labels = [f"{describe(inputs, k)} of {self._title}" for k in range(len(inputs))]

    def bind(self, positional: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
        if keywords or len(positional) != len(self._inputs):
            positional = self._arrange(positional, keywords)
        arguments = []
        for value, entry, label in zip(positional, self._inputs, self._labels, strict=True):
            if self._takes_gpu_arrays and is_on_gpu(value):
                check_gpu_array(value, entry.variable.type, label)
            else:
                type, narrows = entry.variable.type, entry.allow_downcast
                if narrows is None:
                    narrows = value.__class__ is float and type.dtype == self._floatX
                value = convert(value, type, label, entry.strict, narrows)
            arguments.append(value)
        return arguments

    def _arrange(self, positional: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
        if len(positional) > len(self._inputs):
            self._refuse(f"{self._title} takes {len(self._inputs)} arguments, but is given {len(positional)}")
        values = dict(enumerate(positional))
        for name, value in keywords.items():
            places = [k for k, entry in enumerate(self._inputs) if entry.name == name]
            if not places:
                self._refuse(f"{self._title} has no input named {name!r}")
            if len(places) > 1:
                refuse(f"{self._title} has {len(places)} inputs named {name!r}", "pass them by position")
            if places[0] in values:
                self._refuse(f"{self._labels[places[0]]} is given twice")
            values[places[0]] = value
        for position, entry in enumerate(self._inputs):
            if position not in values and entry.value is None:
                self._refuse(f"{self._labels[position]} is missing")
        return [values.get(position, entry.value) for position, entry in enumerate(self._inputs)]

    def _refuse(self, cause: str) -> None:
        names = ", ".join(str(entry.name or entry.variable) for entry in self._inputs)
        refuse(cause, f"call it with ({names})")
