"""Finds the line that made the first NaN, infinity or huge number, by checking every interpreted node."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..compile.nan_guard import NanGuardMode
from ..compile.observer import Observer
from ..core import Apply, SharedVariable, Trait, Variable, is_encoded
from ..core.control.bodies import Compiler, ControlFlowOp, Run, read_under
from ..core.control.loops import Scan
from ..core.encoded import decoded
from ..core.interpreter import Evaluate, evaluate_node
from ..core.op import label
from ..core.ops.elemwise import Cast, Elemwise
from ..errors import report
from ..runtime.plan import Site
from .stepping import Stepper

BIG = 1e10


class Fault(NamedTuple):
    site: Site | None
    cause: str
    fix: str

    def __str__(self) -> str:
        return report(self.site, self.cause, self.fix)


def _bad(guard: NanGuardMode, value: np.ndarray) -> tuple[str, np.ndarray] | None:
    """Say what is wrong with a value, and in which elements."""
    if value.dtype.kind != "f" or not value.size or float(np.abs(value).max()) <= BIG:
        return None
    kinds = [
        (guard.nan_is_error, "NaN", np.isnan(value)),
        (guard.inf_is_error, "Inf", np.isinf(value)),
        (guard.big_is_error, f"Big value (above {BIG:.0e})", np.abs(value) > np.float64(BIG)),
    ]
    return next(((kind, at) for on, kind, at in kinds if on and at.any()), None)


class NanGuard(Observer):
    """Makes each call of a function raise at its first bad number. `evaluate` computes each node."""

    def __init__(self, mode: NanGuardMode, evaluate: Evaluate) -> None:
        self._search = functools.partial(_Search, mode, True, evaluate)

    def wrap_interpreter(self, interpreter: Compiler) -> Compiler:
        return lambda inputs, outputs: lambda values: self._search().run(inputs, outputs, values)


def _numbers(x: Variable, value: np.ndarray) -> np.ndarray:
    """Return a value's numbers: for a sparse matrix, its stored elements."""
    return np.asarray(decoded(x, value).data) if is_encoded(x) else value


def _first(where: np.ndarray) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(where.argmax(), where.shape)))


def _spread(where: np.ndarray) -> str:
    return f" in {where.sum()} of {where.size} elements, first at {list(_first(where))}" if where.ndim else ""


def _operands(node: Apply, values: Sequence[np.ndarray], where: np.ndarray) -> str:
    if isinstance(node.op, Elemwise | Cast):
        numbers = (f"{np.broadcast_to(value, where.shape)[_first(where)]:.6g}" for value in values)
        return f"It was given {' and '.join(numbers)}"
    ranges = [
        f"{label(x, f'operand {k + 1}')} {value.shape}, from {value.min():.6g} to {value.max():.6g}"
        for k, (x, value) in enumerate(zip(node.inputs, map(_numbers, node.inputs, values), strict=True))
        if value.dtype.kind == "f" and value.size
    ]
    return f"It was given {'; '.join(ranges) or 'no floats'}"


class _Search(Stepper):
    """One call. If `strict` it raises at the first fault; otherwise it follows each to where it ends up."""

    def __init__(self, guard: NanGuardMode, strict: bool, plain: Evaluate = evaluate_node) -> None:
        super().__init__(plain)
        self._guard, self._strict = guard, strict
        self.faults: dict[Variable, Fault] = {}  # For each variable that is bad, where that began.
        self._read: set[Variable] = set()  # The others matter only for their shapes.
        self._enclosing: list[tuple[Apply, list[Fault | None]]] = []  # With what each run of a body let out.

    def run(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], values: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        run = self.interpreter(inputs, outputs)
        for x, value in zip(inputs, values, strict=True):
            if x in self._read and (bad := _bad(self._guard, _numbers(x, value))):
                shared = isinstance(x, SharedVariable)
                what = f"{'the shared variable' if shared else 'the argument'} {x}"
                fix = "check its first value, and whatever updates it" if shared else "check the data"
                self._found(x, Fault(x.site, f"{bad[0]} detected: {what} holds it{_spread(bad[1])}", fix))
        return run(values)

    def interpreter(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Run:
        self._read |= read_under(outputs)
        interpret = super().interpreter(inputs, outputs)

        def run(values: Sequence[np.ndarray]) -> list[np.ndarray]:
            results = interpret(values)
            if self._enclosing:
                self._enclosing[-1][1].append(self.first_in(outputs))
            return results

        return run

    def evaluate(self, node: Apply, values: Sequence[np.ndarray]) -> list[np.ndarray]:
        inner: list[Fault | None] = []
        self._enclosing.append((node, inner))
        results = super().evaluate(node, values)
        self._enclosing.pop()
        for output, result in zip(node.outputs, results, strict=True):
            self.faults.pop(output, None)  # From the step before.
            if output not in self._read or not (bad := _bad(self._guard, _numbers(output, result))):
                continue
            if earlier := self.first_in(node.inputs) or next(filter(None, inner), None):
                self.faults[output] = earlier
            elif not self._only_moves(node, values):
                cause = f"{bad[0]} detected: {node.op.name} made it{_spread(bad[1])}{self._steps()}.\n"
                fix = "keep the operands in range on this line; the operation may be part of its gradient"
                self._found(output, Fault(node.site, cause + _operands(node, values, bad[1]), fix))
        return results

    def first_in(self, variables: Sequence[Variable]) -> Fault | None:
        return next((self.faults[x] for x in variables if x in self.faults), None)

    def _only_moves(self, node: Apply, values: Sequence[np.ndarray]) -> bool:
        """Say whether it makes no numbers, so that a constant such as a bound of inf may pass through it."""
        is_move = node.has(Trait.VIEW | Trait.MARKER) or isinstance(node.op, ControlFlowOp)
        return is_move or bool(node.has(Trait.CONVERTS) and _bad(self._guard, values[0]))

    def _steps(self) -> str:
        text = ""
        for node, done in reversed(self._enclosing):
            if isinstance(node.op, Scan):
                text += f", at step {len(done) + 1} of the {'backward ' * node.op.reverse}loop"
                text += f" on line {node.site.line}" if node.site else ""
        return text

    def _found(self, x: Variable, fault: Fault) -> None:
        if self._strict:
            raise AssertionError(str(fault))
        self.faults[x] = fault


def first_nonfinite(
    inputs: Sequence[Variable], outputs: Sequence[Variable], values: Sequence[np.ndarray]
) -> Fault | None:
    """Return where a NaN or an infinity in the outputs of a prepared graph began. None if they hold none.

    One that never reaches an output, such as that in the unused half of a `switch`, is passed over.
    """
    search = _Search(NanGuardMode(big_is_error=False), strict=False)
    search.run(inputs, outputs, values)
    return search.first_in(outputs)
