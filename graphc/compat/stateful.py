"""Theano's older way to keep state: an input with an update, as in `In(s, value=0, update=s + x)`.

Python holds such state, and passes it in and out at every call. A shared variable is quicker.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from .. import compile
from ..core import SharedVariable, Variable, refuse
from ..core.encoded import decoded
from ..core.public import Public
from ..core.substitution import as_stand_in
from ..core.values import convert
from .classes import Recognises
from .complex_calls import ComplexFunction, holds_complex


class Slot(metaclass=Public):
    """The present value of an input. Functions that are given the same one share it."""

    def __init__(self, entry: compile.In) -> None:
        self._entry, self.storage = entry, [None]

    @property
    def value(self) -> Any:
        return self.storage[0]

    @value.setter
    def value(self, value: Any) -> None:
        x, entry = self._entry.variable, self._entry
        array = convert(value, x.type, f"the value of {x}", entry.strict, entry.allow_downcast)
        self.storage[0] = decoded(x, array.copy())


class In(metaclass=Recognises):
    """Makes graphc's own `In`, unless the input is state."""

    recognises = staticmethod(lambda entry: isinstance(entry, compile.In))
    entry: compile.In
    value: Any
    update: Any
    implicit: bool

    def __new__(
        cls,
        variable: Any = None,
        name: str | None = None,
        value: Any = None,
        update: Any = None,
        mutable: bool | None = None,
        *,
        implicit: bool | None = None,
        **options: Any,
    ) -> Any:
        is_held_elsewhere = isinstance(value, SharedVariable) or hasattr(value, "storage")
        if update is None and not implicit and not is_held_elsewhere:
            return compile.In(variable, name, value, mutable=mutable, **options)
        self = super().__new__(cls)
        self.entry = compile.In(variable, name, mutable=mutable, **options)
        self.value = value.container if isinstance(value, SharedVariable) else value
        self.update = None if update is None else as_stand_in(update, variable, f"the update of {variable}")
        if self.update is not None and (self.update.dtype, self.update.ndim) != (
            variable.dtype,
            variable.ndim,
        ):
            refuse(f"{variable} is {variable.type}, but its update is {self.update.type}", "make them agree")
        self.implicit = is_held_elsewhere if implicit is None else implicit
        return self


class _Values:
    def __init__(self, slots: Mapping[Any, Any]) -> None:
        self._slots = slots

    def __getitem__(self, key: Any) -> Any:
        return self._slots[key].value

    def __setitem__(self, key: Any, value: Any) -> None:
        self._slots[key].value = value

    def __contains__(self, key: Any) -> bool:
        return key in self._slots


class StatefulFunction(metaclass=Public):
    """`f[key]`, `f.value[key]` and `f.container[key]` find an input by its variable, name or position."""

    def __init__(self, inputs: Sequence[Any], outputs: Any, *args: Any, **kwargs: Any) -> None:
        given: list[Any] = [x if isinstance(x, In) else compile.In(x) for x in inputs]
        self._entries: list[compile.In] = [copy.copy(getattr(x, "entry", x)) for x in given]
        self._slots = [
            x.value if hasattr(x.value, "storage") else Slot(e)
            for x, e in zip(given, self._entries, strict=True)
        ]
        for x, entry, slot in zip(given, self._entries, self._slots, strict=True):
            if x.value is not None and slot is not x.value:
                slot.value = x.value
            entry.name, entry.value = entry.name or entry.variable.name, None
        self._implicit = {k for k, x in enumerate(given) if getattr(x, "implicit", False)}
        updates = {k: x.update for k, x in enumerate(given) if getattr(x, "update", None) is not None}
        self._updated, self._returns_one = list(updates), isinstance(outputs, Variable | compile.Out)
        self._keys = list(outputs) if isinstance(outputs, Mapping) else None
        results = [outputs] if self._returns_one else list(outputs.values() if self._keys else outputs or ())
        kept = [self._entries[k].variable for k in updates]  # State is in use even if it is only written.
        self._function = compile.function(
            self._entries, [*results, *updates.values(), *kept], *args, **kwargs
        )

    @property
    def container(self) -> dict[Any, Any]:
        rows = enumerate(zip(self._entries, self._slots, strict=True))
        return {key: slot for k, (x, slot) in rows for key in (k, x.variable, x.name or k)}

    value = property(lambda self: _Values(self.container))
    name = property(lambda self: self._function.name)
    maker = property(lambda self: self._function.maker)

    def __getitem__(self, key: Any) -> Any:
        return self.value[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self.value[key] = value

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        values, names = dict(enumerate(args)), [entry.name for entry in self._entries]
        for name, value in kwargs.items():
            if names.count(name) != 1 or values.setdefault(names.index(name), value) is not value:
                refuse(
                    f"{name!r} is given twice, or is not the name of one input", "pass it once, by position"
                )
        if len(args) > len(names) or self._implicit & values.keys():
            refuse(
                "the function is given an argument too many, or an implicit one",
                "set state with f[x] = value",
            )
        results = self._function(*(values.get(k, slot.value) for k, slot in enumerate(self._slots)))
        count = len(results) - 2 * len(self._updated)
        for k, value in zip(self._updated, results[count:], strict=False):
            self._slots[k].value = value
        if self._keys:
            return dict(zip(self._keys, results, strict=False))
        return results[0] if self._returns_one else results[:count]

    def __copy__(self) -> StatefulFunction:
        twin = object.__new__(StatefulFunction)
        vars(twin).update(vars(self), _slots=list(map(Slot, self._entries)))
        for k, slot in enumerate(self._slots):
            twin._slots[k].storage = [copy.copy(slot.value) if k in self._updated else slot.value]
        return twin


def _from_tuple(item: Any) -> Any:
    """Read the short form of an `In`: perhaps a name, a variable or (variable, update), and a value."""
    if not isinstance(item, tuple):
        return item
    name, parts = (item[0], item[1:]) if item and isinstance(item[0], str) else (None, item)
    if len(parts) not in (1, 2):
        refuse(f"an input is {item!r}", "give a variable, (variable, default) or an In")
    variable, update = parts[0] if isinstance(parts[0], list | tuple) else (parts[0], None)
    return In(variable, name, parts[1] if parts[1:] else None, update)


def function(inputs: Any, outputs: Any = None, *args: Any, **kwargs: Any) -> Any:
    """Do what `graphc.function` does, and also take inputs that are state, and complex variables."""
    if isinstance(inputs, list | tuple):
        inputs = list(map(_from_tuple, inputs))
    if holds_complex(inputs, outputs, *args, **kwargs):
        return ComplexFunction(inputs, outputs, *args, **kwargs)
    if isinstance(inputs, list | tuple) and any(type(x) is In for x in inputs):
        return StatefulFunction(inputs, outputs, *args, **kwargs)
    return compile.function(inputs, outputs, *args, **kwargs)
