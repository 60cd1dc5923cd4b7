"""A loop of loops, whose gradient keeps only the outer one's states and recomputes the rest."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import Variable, as_variable
from ..core.ops.scalar import MINIMUM
from ..core.ops.views import iota
from .arguments import as_list, read_sequences, read_states, read_step_count, refuse
from .interface import Updates, scan


def scan_checkpoints(
    fn: Callable[..., Any],
    sequences: Any = None,
    outputs_info: Any = None,
    non_sequences: Any = None,
    name: str | None = None,
    n_steps: Any = None,
    save_every_N: int = 10,
    padding: bool = True,
) -> tuple[Any, Updates]:
    """Loop as `scan` does, but give only every `save_every_N`th row of each output, and the last.

    It takes no taps.

    The gradient needs memory for those rows and for one run of steps between two, and runs each step twice.
    `padding` has no effect: the last run may always be short.
    """
    if not isinstance(save_every_N, int | np.integer) or save_every_N < 1:
        refuse(f"save_every_N is {save_every_N}", "give a Python integer of 1 or more")
    tapped, states = read_sequences(sequences), read_states(outputs_info)
    if any(x.taps != [0] for x in tapped) or any(state and state.taps != [-1] for state in states):
        refuse("scan_checkpoints takes no taps", "carry earlier values as further outputs, or use scan")
    rows, constants = [x.value for x in tapped], list(map(as_variable, as_list(non_sequences)))
    steps = read_step_count(n_steps, rows)

    def step(index: Variable, *values: Variable) -> Any:
        return fn(*(x[index] for x in rows), *values)

    def run(first: Variable, *values: Variable) -> tuple[list[Variable], Updates]:
        previous = iter(values)
        initial = [next(previous) if state else None for state in states]
        indices = first + iota(MINIMUM(steps - first, save_every_N))
        outputs, updates = scan(step, indices, initial, constants, return_list=True)
        return [x[-1] for x in outputs], updates

    starts = iota((steps + save_every_N - 1) // save_every_N) * save_every_N
    return scan(run, starts, [state and state.value for state in states], [*constants, *rows])
