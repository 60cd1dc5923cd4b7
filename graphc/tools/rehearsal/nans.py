"""Finds the call that made the first NaN, and the line in it, without copying the weights at every call."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...compile.native.stage import Stage
from ...runtime.device import Device
from ..nonfinite import Fault, first_nonfinite
from .records import FunctionRecord
from .reruns import Rerun

_MOST_CALLS, _MOST_BYTES = 64, 64 << 20


def holds_nan(values: Sequence[np.ndarray]) -> bool:
    return any(value.dtype.kind == "f" and np.isnan(value).any() for value in values)


def origin(stage: Stage, inputs: Sequence[np.ndarray], values: Sequence[np.ndarray]) -> Fault:
    """Where the NaN began, in a call on `inputs` whose outcome is `values`."""
    outputs = [x for x, value in zip(stage.graph.written, values, strict=True) if holds_nan([value])]
    cause = "NaN detected in this result of the compiled code, though the interpreter makes none"
    fix = "look for a value at the very edge of its range, where rounding decides"
    return first_nonfinite(stage.inputs, outputs, inputs) or Fault(outputs[0].site, cause, fix)


class Trail:
    """One stage's stored values at some moment, and the arguments of its calls since, to play them again."""

    def __init__(self, stage: Stage, function: FunctionRecord) -> None:
        self.stage, self.function, self._first_call = stage, function, function.calls
        self._count = stage.argument_count
        updated = set(stage.replaces.values())
        self._left = [cell.slot[0] for cell in stage.cells]
        self.start = [v.copy() if k in updated else v for k, v in enumerate(self._left, self._count)]
        self._calls: list[list[np.ndarray]] = []
        self._nbytes = 0

    def continues(self, stage: Stage) -> bool:
        if stage is not self.stage or len(self._calls) >= _MOST_CALLS or self._nbytes > _MOST_BYTES:
            return False
        return all(cell.slot[0] is value for cell, value in zip(stage.cells, self._left, strict=True))

    def extend(self, arguments: Sequence[np.ndarray]) -> None:
        self._calls.append([value.copy() for value in arguments])
        self._nbytes += sum(value.nbytes for value in arguments)
        self._left = [cell.slot[0] for cell in self.stage.cells]

    def ends_in_nan(self) -> bool:
        return holds_nan([self._left[position - self._count] for position in self.stage.replaces.values()])

    def search(self, device: Device) -> tuple[int, Fault] | None:
        """The number of the first call whose outcome holds a NaN, and where that began."""
        rerun, stored = Rerun(self.stage, device), list(self.start)
        for number, arguments in enumerate(self._calls, self._first_call):
            if (values := rerun([*arguments, *stored])) is None:
                break
            if holds_nan(values):
                return number, origin(self.stage, [*arguments, *stored], values)
            for result, position in self.stage.replaces.items():
                stored[position - self._count] = values[result]
        return None
