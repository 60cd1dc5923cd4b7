"""`scan`, and the simpler loops that are written with it."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from ..compile.eager import give_first_values
from ..core import Apply, Constant, SharedVariable, Variable, as_variable, blame, is_encoded, leaves
from ..core.control.loops import Carry, Loop, element_of
from ..core.ops.scalar import MAXIMUM
from ..core.ops.slicing import take_slice
from ..core.ops.views import rebroadcast
from ..core.substitution import Pairs, as_pairs, as_stand_in
from ..core.walk import variables_under
from ..core.widening import why_wider
from ..errors import MissingInputError
from .arguments import Step, Tapped, as_list, read_sequences, read_states, read_step, read_step_count, refuse

_LEAP = np.uint64(0xD1342543DE82EF95)  # Odd, so that no two states leap to the same place.


class Updates(dict[Variable, Variable]):
    """New values of shared variables. As in Theano, `+` joins it with a dict or a list of pairs."""

    def __add__(self, other: Pairs) -> Updates:
        pairs = as_pairs(other, "the updates")
        if twice := [x for x, _ in pairs if x in self]:
            raise ValueError(blame(f"{twice[0]} has two updates", "combine them into one"))
        return Updates([*self.items(), *pairs])

    __radd__ = __add__

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (list(self.items()),)  # Stored data names none of our classes.


def _tapped_rows(sequence: Tapped, backwards: bool) -> list[Variable]:
    """Return, for each tap, the rows that the steps read through it, in the order that they do."""
    before, after = -min(0, *sequence.taps), max(0, *sequence.taps)
    result = []
    for tap in sequence.taps:
        rows = sequence.value
        if before or after:
            rows = take_slice(rows, [slice(before + tap, (tap - after) or None)])
        result.append(take_slice(rows, [slice(None, None, -1)]) if backwards else rows)
    return result


def _history(state: Tapped) -> dict[Variable, Variable]:
    """Make an input of the step for each earlier value of an output, oldest first, with its initial value."""
    if state.taps == [-1]:
        return {state.value.type(state.value.name): state.value}
    rows = [take_slice(state.value, [row]) for row in range(-min(state.taps))]
    return {row.type(state.value.name): row for row in rows}


def _like_state(value: Variable, state: Variable, what: str) -> Variable:
    if (is_encoded(value) or is_encoded(state)) and value.type != state.type:
        refuse(
            f"{what} starts as {state.type}, but the step makes it {value.type}", "convert one to the other"
        )
    if value.ndim != state.ndim:
        fix = "make them agree; with taps other than [-1], an initial value has a leading axis for time"
        refuse(f"{what} starts as {state.ndim}-d, but the step makes it {value.ndim}-d", fix)
    if value.dtype != state.dtype:
        fix = f"make the initial value {value.dtype}, or use T.cast(result, '{state.dtype}') in the step"
        origin, fix = why_wider(value, state.dtype, fix)
        refuse(f"{what} starts as {state.dtype}, but the step makes it {value.dtype}{origin}", fix)
    return rebroadcast(value, state.broadcastable)


def _with_default_updates(step: Step, fixed: Collection[Variable]) -> Updates:
    """Give the step's own updates, and those of the shared variables that it meets, such as random state."""
    updates = Updates(step.updates)
    pending = [*step.outputs, *updates.values(), *([] if step.stop is None else [step.stop])]
    while pending:
        met, pending = leaves(pending, fixed), []
        for x in met:
            default = getattr(x, "default_update", None) if isinstance(x, SharedVariable) else None
            if default is not None and x not in updates:
                updates[x] = as_stand_in(default, x, f"the default update of {x}")
                pending.append(updates[x])
    return updates


def _captured(loop: Loop, fixed: Collection[Variable], first_node: int) -> list[Variable]:
    """Give what the step takes from outside: whatever was built before it, and is the same at every step."""
    varying = {*loop.sequences, *(carry.inner for carry in loop.carries)}
    outside = set()
    for x in variables_under(loop.results, fixed):
        if x in varying or (x.owner and x not in fixed and not varying.isdisjoint(x.owner.inputs)):
            varying.add(x)
        elif x.owner is None or x in fixed or x.owner.serial < first_node:
            outside.add(x)
    return [x for x in leaves(loop.results, outside) if x in outside and not isinstance(x, Constant)]


def _require_listed(loop: Loop, fixed: Collection[Variable], updates: Updates) -> None:
    for x in leaves(loop.results, fixed):
        if isinstance(x, SharedVariable) and x not in fixed and x not in updates:
            cause = f"scan: strict is set, and the step uses the shared variable {x}, which it is not given"
            raise MissingInputError(blame(cause, "add it to non_sequences"))


def scan(
    fn: Callable[..., Any],
    sequences: Any = None,
    outputs_info: Any = None,
    non_sequences: Any = None,
    n_steps: Any = None,
    truncate_gradient: int = -1,
    go_backwards: bool = False,
    mode: Any = None,
    name: str | None = None,
    profile: Any = False,
    allow_gc: bool | None = None,
    strict: bool = False,
    return_list: bool = False,
) -> tuple[Any, Updates]:
    """Build a loop in the graph.

    Args:
        fn: Builds one step. It is given the sequences' taps, the outputs' taps and the non-sequences. It
            returns its outputs, and may add a dict of updates and then `until(condition)`.
        sequences: Tensors to read row by row, each perhaps as `dict(input=x, taps=[-1, 0])`.
        outputs_info: For each output, its initial value, `dict(initial=x, taps=[-2, -1])`, or None if it
            is not fed back.
        non_sequences: Values that are the same at every step.
        n_steps: An integer scalar. By default, as many as the shortest sequence allows.
        truncate_gradient: How many of the last steps the gradient goes back through, or -1 for all.
        go_backwards: Read the sequences from the end. Outputs are in the order of the steps.
        mode, name, profile, allow_gc: Have no effect: the loop is compiled with its function.
        strict: Refuse a shared variable that the step reads, and that is not in `non_sequences`.
        return_list: Give a list even if there is one output.

    Returns:
        Each output with a row for each step, and the updates to pass to `function`.

    Example:
        totals, _ = graphc.scan(lambda x, total: total + x, sequences=xs, outputs_info=T.zeros(()))
    """
    if not isinstance(truncate_gradient, int | np.integer) or truncate_gradient < -1:
        refuse(f"truncate_gradient is {truncate_gradient}", "give a Python integer, or -1 for every step")
    rows = {
        element_of(x, sequence.value.name): x
        for sequence in read_sequences(sequences)
        for x in _tapped_rows(sequence, go_backwards)
    }
    states = read_states(outputs_info)
    histories = [_history(state) if state else {} for state in states]
    taps = [list(h)[tap] for s, h in zip(states, histories, strict=True) if s for tap in s.taps]
    constants = [as_variable(x) for x in as_list(non_sequences)]

    give_first_values(rows, histories)
    first_node = next(Apply.serials)
    step = read_step(fn(*rows, *taps, *constants))
    if states and len(states) != len(step.outputs):
        cause = f"the step returns {len(step.outputs)} outputs, but outputs_info has {len(states)} entries"
        refuse(cause, "give one entry for each output: None for those that are not fed back")
    fixed = set(constants)
    updates = _with_default_updates(step, fixed)
    steps = read_step_count(n_steps, list(rows.values()))
    loop = Loop(steps, stacked=list(step.outputs), stop=step.stop)
    loop.gradient_steps = None if truncate_gradient == -1 else int(truncate_gradient)
    for inner, x in rows.items():
        exact = x if n_steps is None and len(rows) == 1 else take_slice(x, [slice(MAXIMUM(steps, 0))])
        loop.sequences[inner] = rebroadcast(exact, (False, *inner.broadcastable))
    for number, history in enumerate(histories):
        if earlier := list(history):
            loop.stacked[number] = _like_state(step.outputs[number], earlier[0], f"output {number + 1}")
            shifted = zip(earlier, [*earlier[1:], loop.stacked[number]], strict=True)
            loop.carries += [Carry(x, history[x], following) for x, following in shifted]
    if strict:
        _require_listed(loop, fixed, updates)
    loop.carries += [
        Carry(x, x, _like_state(new, x, f"the shared variable {x}")) for x, new in updates.items()
    ]

    given = [x for x in constants if not isinstance(x, Constant)]  # Used or not, they are the loop's inputs.
    inner_of = {x: x.type(x.name) for x in (*given, *_captured(loop, fixed, first_node), *updates)}
    loop = loop.substituted(inner_of)
    loop.constants = {inner: x for x, inner in inner_of.items() if x not in updates}
    loop.carries = [carry._replace(inner=inner_of.get(carry.inner, carry.inner)) for carry in loop.carries]
    built = loop.build()

    outputs = []
    for stack, result in zip(built.all[len(loop.carries) :], step.outputs, strict=False):
        made = stack if step.stop is None else take_slice(stack, [slice(built.steps_made)])
        outputs.append(rebroadcast(made, (False, *result.broadcastable)))
    final = Updates({x: built.finals[inner_of[x]] for x in updates})
    for x in updates:
        if getattr(x.tag, "is_rng", False) and hasattr(x, "default_update"):
            # For a function that is not given `final`. One step on, its draws would be this call's again.
            vars(x)["default_update"] = vars(x)["default_update"] * _LEAP
    return (outputs if return_list or len(outputs) > 1 else outputs[0] if outputs else None), final


def map(
    fn: Callable[..., Any],
    sequences: Any,
    non_sequences: Any = None,
    truncate_gradient: int = -1,
    go_backwards: bool = False,
    mode: Any = None,
    name: str | None = None,
) -> tuple[Any, Updates]:
    """Loop as `scan` does, with no output fed back."""
    return scan(fn, sequences, None, non_sequences, None, truncate_gradient, go_backwards, mode, name)


def reduce(
    fn: Callable[..., Any],
    sequences: Any,
    outputs_info: Any,
    non_sequences: Any = None,
    go_backwards: bool = False,
    mode: Any = None,
    name: str | None = None,
) -> tuple[Any, Updates]:
    """Loop as `scan` does, and give only each output's last row.

    With no steps there is none, which is an IndexError.
    """
    outputs, updates = scan(fn, sequences, outputs_info, non_sequences, None, -1, go_backwards, mode, name)
    last = [take_slice(x, [-1]) for x in as_list(outputs)]
    return (last if len(last) > 1 else last[0] if last else None), updates


def foldl(
    fn: Callable[..., Any],
    sequences: Any,
    outputs_info: Any,
    non_sequences: Any = None,
    mode: Any = None,
    name: str | None = None,
) -> tuple[Any, Updates]:
    """Apply `reduce` from the first row to the last."""
    return reduce(fn, sequences, outputs_info, non_sequences, False, mode, name)


def foldr(
    fn: Callable[..., Any],
    sequences: Any,
    outputs_info: Any,
    non_sequences: Any = None,
    mode: Any = None,
    name: str | None = None,
) -> tuple[Any, Updates]:
    """Apply `reduce` from the last row to the first."""
    return reduce(fn, sequences, outputs_info, non_sequences, True, mode, name)
