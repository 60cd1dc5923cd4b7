"""A program runs a function's graph on checked arguments: here on the interpreter, or else as native code."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, Protocol

import numpy as np

from ..core import Variable, rebuild
from ..core.control.bodies import Compiler
from ..core.interpreter import Interpreter
from ..passes.pipeline import prepare, run_passes
from ..runtime.device import Device, value_in
from ..runtime.headroom import require_memory
from ..runtime.snapshots import replace_together
from ..runtime.turns import Turn
from .definition import Computation, Definition
from .native import NativeProgram
from .observer import Observer, pass_settings
from .options import Options


class Executable(Protocol):
    def try_run(self, *arguments: Any) -> list[Any] | None:
        """Take the fast path, on unchecked arguments.

        Return None, with nothing done, unless all is in order.
        """

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        """Run on arrays of the right dtype and rank, in any layout."""


class InterpretedProgram:
    def __init__(self, work: Computation, interpreter: Compiler) -> None:
        self._interpreter = interpreter([*work.arguments, *work.stored], work.results)
        self._slots, self._output_count = [cell.slot for cell in work.stored.values()], len(work.outputs)
        self._updated = [work.stored[target] for target in work.updates]
        self._turn = Turn(list(work.stored.values()) if work.updates else ())

    def try_run(self, *arguments: Any) -> list[Any] | None:
        return None  # Checking the arguments costs less than interpreting one node.

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        with self._turn() if self._updated else nullcontext():  # Or a thread could lose another's update.
            stored = [x if isinstance(x, np.ndarray) else x.to_host() for x in [*map(value_in, self._slots)]]
            values = self._interpreter([*arguments, *stored])
            require_memory(sum(value.nbytes for value in values))
            results = [np.array(value, order="C") for value in values]
            if self._updated:
                replace_together(self._updated, results[self._output_count :])
        return results[: self._output_count]


def build_program(
    definition: Definition, options: Options, device: Device | None, observers: Sequence[Observer]
) -> Executable:
    """Run the passes that every back end shares, and build for `device`, or else for the interpreter."""
    shared = definition.shared  # Copies of one have one cell, and the first stands for all.
    first = {x.cell: x for x in reversed(shared)}
    same: dict[Variable, Variable] = {x: first[x.cell] for x in shared}
    settings, count = pass_settings(options, observers), len(definition.outputs)
    roots = run_passes("adapt", prepare(rebuild(definition.roots, same), settings), settings)
    updates = {same[x]: value for (x, _), value in zip(definition.updates, roots[count:], strict=True)}
    stored = {same[x]: x.cell for x in shared}
    work = Computation([entry.variable for entry in definition.inputs], stored, roots[:count], updates)
    if device:
        return NativeProgram(work, device, options, observers)
    interpreter: Compiler = Interpreter
    for observer in observers:
        interpreter = observer.wrap_interpreter(interpreter)
    return InterpretedProgram(work, interpreter)
