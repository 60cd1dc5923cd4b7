"""Takes complex variables through `function` and `eval`, as two real inputs, outputs or updates each."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .. import compile
from ..core import Variable, refuse
from ..core.public import Public
from .complex_tensors import ComplexVariable, as_complex, is_complex, joined

_SIGNATURE, _evaluate_reals = inspect.signature(compile.function), Variable.eval


def _items(given: Any) -> list[Any]:
    """List one output or several, or the keys of updates or givens."""
    items = given if isinstance(given, list | tuple | Mapping) else [given]
    return [item[0] if isinstance(item, list | tuple) and item else item for item in items]


def _outputs(outputs: Any) -> list[Any]:
    items = _items(
        [*outputs.values()] if isinstance(outputs, Mapping) else [] if outputs is None else outputs
    )
    return [item.variable if isinstance(item, compile.Out) else item for item in items]


def _flattened(variables: Iterable[Any]) -> list[Any]:
    return [part for x in variables for part in (x.parts if isinstance(x, ComplexVariable) else [x])]


def _split_pairs(pairs: Any, split: Callable[[ComplexVariable, Any], Iterable[Any]]) -> list[Any]:
    return [
        row
        for x, new in (pairs.items() if isinstance(pairs, Mapping) else pairs or ())
        for row in (zip(x.parts, split(x, new), strict=True) if is_complex(x) else [(x, new)])
    ]


def _stand_ins(old: ComplexVariable, new: Any) -> Any:
    if isinstance(new, ComplexVariable | Variable):
        return as_complex([new])[0].parts
    return old.type.split(new, f"the replacement for {old}")


def holds_complex(inputs: Any, outputs: Any, *args: Any, **kwargs: Any) -> bool:
    """Say whether these arguments of `function` have a complex variable among them."""
    pairs = (*args[1:3], kwargs.get("updates"), kwargs.get("givens"))
    variables = [*_items(inputs), *_outputs(outputs), *(x for given in pairs for x in _items(given))]
    return any(isinstance(x, ComplexVariable) for x in variables)


class ComplexFunction(metaclass=Public):
    """A function of the parts, which splits its arguments and joins its results."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        given = _SIGNATURE.bind(*args, **kwargs).arguments
        self._inputs, outputs = list(given["inputs"]), given.get("outputs")
        self._allow_downcast = given.get("allow_input_downcast")
        self._is_complex = list(map(is_complex, _outputs(outputs)))
        self._keys = list(outputs) if isinstance(outputs, Mapping) else None
        self._returns_one = not isinstance(outputs, list | tuple | Mapping | None)
        given.update(inputs=_flattened(self._inputs), outputs=_flattened(_outputs(outputs)))
        given.update({key: _split_pairs(given.get(key), _stand_ins) for key in ("updates", "givens")})
        if isinstance(left_out := given.get("no_default_updates"), list | tuple | set):
            given["no_default_updates"] = _flattened(left_out)
        if any(map(is_complex, self._inputs)):  # One part of an input may well be unused.
            given["on_unused_input"] = "ignore"
        self._function = compile.function(**given)

    name = property(lambda self: self._function.name)
    maker = property(lambda self: self._function.maker)

    def _split(self, z: ComplexVariable, value: Any) -> list[Any]:
        return z.type.split(value, f"the argument {z}", self._allow_downcast)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if len(args) > len(self._inputs):
            refuse(f"the function is given {len(args)} arguments", f"give it {len(self._inputs)}")
        for z in filter(is_complex, self._inputs):
            if z.name in kwargs:
                kwargs.update(zip(map(str, z.parts), self._split(z, kwargs.pop(z.name)), strict=True))
        values = [value for _, value in _split_pairs(zip(self._inputs, args, strict=False), self._split)]
        parts = iter(self._function(*values, **kwargs))
        results = [joined(next(parts), next(parts)) if both else next(parts) for both in self._is_complex]
        if self._keys is not None:
            return dict(zip(self._keys, results, strict=True))
        return results[0] if self._returns_one else results


def evaluate(x: Variable, inputs_to_values: Any = None) -> Any:
    """Compute the value, given one for each input that it depends on, which may be complex."""
    if any(map(is_complex, _items(inputs_to_values))):
        inputs_to_values = _split_pairs(inputs_to_values, lambda z, v: z.type.split(v, f"the value of {z}"))
        return compile.function([key for key, _ in inputs_to_values], x, on_unused_input="ignore")(
            *(value for _, value in inputs_to_values)
        )
    return _evaluate_reals(x, inputs_to_values)
