"""Reading what `scan` is given, and what its step function returns."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ..core import SharedVariable, Variable, as_variable, blame
from ..core.ops.elemwise import cast
from ..core.ops.scalar import MINIMUM
from ..core.ops.views import Dim, as_size
from ..core.public import Public
from ..core.substitution import as_pairs, as_stand_in


class until(metaclass=Public):  # Theano's name.
    """Returned last by a step, it ends the loop after the first step at which `condition` is true."""

    def __init__(self, condition: Any) -> None:
        self.condition = as_variable(condition)
        if self.condition.ndim:
            cause = f"until: the condition must be a scalar, but it is {self.condition.ndim}-d"
            raise TypeError(blame(cause, "reduce it with .any() or .all()"))


class Tapped(NamedTuple):
    """A sequence or an initial state, with the offsets in time at which the step reads it."""

    value: Variable
    taps: list[int]


class Step(NamedTuple):
    outputs: list[Variable]
    updates: dict[Variable, Variable]
    stop: Variable | None


def refuse(cause: str, fix: str) -> NoReturn:
    raise ValueError(blame(f"scan: {cause}", fix))


def as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _read_entry(entry: Any, key: str, default_tap: int, what: str) -> Tapped | None:
    fields = entry if isinstance(entry, Mapping) else {key: entry}
    if unknown := [name for name in fields if name not in (key, "taps")]:
        refuse(f"{what} has the key {unknown[0]!r}", f"use dict({key}=..., taps=[...])")
    taps = as_list(fields.get("taps"))
    if not all(isinstance(tap, int | np.integer) for tap in taps):
        refuse(f"{what} has the taps {taps}", "give a list of Python integers")
    if fields.get(key) is None:
        if taps:
            refuse(f"{what} has taps, but no {key!r}", f"use dict({key}=..., taps={taps})")
        return None
    return Tapped(as_variable(fields[key]), [int(tap) for tap in taps] or [default_tap])


def read_step_count(n_steps: Any, rows: Sequence[Variable]) -> Variable:
    if n_steps is None and not rows:
        refuse("there is no sequence and no n_steps", "give one of them, so that the loop ends")
    if isinstance(n_steps, int | np.integer) and n_steps < 0:
        refuse(f"n_steps is {n_steps}", "give 0 or more, and use go_backwards to reverse the sequences")
    return functools.reduce(MINIMUM, map(Dim(0), rows)) if n_steps is None else as_size(n_steps)


def read_sequences(sequences: Any) -> list[Tapped]:
    result = []
    for number, entry in enumerate(as_list(sequences), start=1):
        sequence = _read_entry(entry, "input", 0, f"sequence {number}")
        if sequence is None or sequence.value.ndim == 0:
            cause = f"sequence {number} is {'None' if sequence is None else 'a scalar'}"
            refuse(cause, "give a tensor with a row for each step, or move it to non_sequences")
        result.append(sequence)
    return result


def read_states(outputs_info: Any) -> list[Tapped | None]:
    """Read `outputs_info`, with None for an output that is not fed back."""
    result = []
    for number, entry in enumerate(as_list(outputs_info), start=1):
        state = _read_entry(entry, "initial", -1, f"entry {number} of outputs_info")
        if state and max(state.taps) >= 0:
            refuse(f"output {number} has the taps {state.taps}", "use negative taps, which are earlier steps")
        if state and state.taps != [-1] and state.value.ndim == 0:
            cause = f"output {number} has the taps {state.taps}, but its initial value is a scalar"
            refuse(cause, f"give it {-min(state.taps)} rows, the oldest first")
        result.append(state)
    return result


def _is_updates(item: Any) -> bool:
    if isinstance(item, Mapping):
        return True
    pairs = item if isinstance(item, list | tuple) else ()
    return bool(pairs) and all(
        isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], SharedVariable)
        for pair in pairs
    )


def read_step(returned: Any) -> Step:
    """Read outputs, updates and a stop condition, each of which may be missing."""
    items: Sequence[Any] = [returned] if _is_updates(returned) else as_list(returned)
    step = Step([], {}, None)
    for position, item in enumerate(items, start=1):
        if isinstance(item, until):
            if position < len(items):
                refuse("the step returns something after until(...)", "return the condition last")
            step = step._replace(stop=cast(item.condition, "bool"))
        elif _is_updates(item):
            for target, value in as_pairs(item, "the step's updates"):
                if not isinstance(target, SharedVariable) or target in step.updates:
                    cause = f"the step updates {target}, which is not shared, or is updated twice"
                    refuse(cause, "give one update for each shared variable")
                step.updates[target] = as_stand_in(value, target, f"the update of {target}")
        else:
            step.outputs.extend(map(as_variable, as_list(item)))
    return step
