"""What is known of lengths before a model has inputs: those of its weights, and what follows from them."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from ..core import Apply
from ..core.control.bodies import SIZE_ERRORS
from ..core.op import ShapeGuards
from ..errors import ShapeError
from ..runtime.extents import Extent, Shape, Sizes, Symbol, equal, input_dim, input_value, less
from .checks import Misfit, all_hold

FAILURES = (*SIZE_ERRORS, AssertionError)  # Of a call, whose fault an export cannot judge.
_MOST_OUTCOMES = 64
_unknowns = itertools.count()


def unknown_length() -> Symbol:
    return input_dim(next(_unknowns), 0)


def unknown_integer() -> Symbol:
    return input_value(next(_unknowns))


class _Placeholders(Sizes):
    """For the messages of shape errors, which nobody reads."""

    def __call__(self, extent: Extent) -> int:
        return 0


class _ScriptedGuards(ShapeGuards):
    """Answers the open questions from a script, and with no once that runs out."""

    def __init__(self, script: Sequence[bool]) -> None:
        super().__init__(_Placeholders(()))
        self.script = script
        self.answers: dict[Extent, bool] = {}
        self.equalities: list[tuple[Extent, Extent]] = []

    def holds(self, condition: Extent) -> bool:
        if isinstance(condition, int):
            return bool(condition)
        if is_negative_length(condition):
            return False
        asked = len(self.answers)
        return self.answers.setdefault(condition, asked < len(self.script) and self.script[asked])

    def same(self, a: Extent, b: Extent) -> bool:
        if answer := self.holds(equal(a, b)):
            self.equalities.append((a, b))
        return answer


def is_negative_length(condition: Symbol) -> bool:
    """Return whether it asks if sums and products of lengths are below 0."""
    atom = next(atom for atoms in condition.terms for atom in atoms)
    if atom.op != "less" or not isinstance(size := atom.args[0], Symbol) or condition != less(size, 0):
        return False
    return all(factor > 0 and all(a.op == "dim" for a in atoms) for atoms, factor in size.terms.items())


class Inference(NamedTuple):
    """A node's lengths in every call that succeeds, the pairs that are equal then, and how a call fails."""

    shape: list[Extent | None]
    equalities: list[tuple[Extent, Extent]]
    misfits: list[Misfit]


def infer(node: Apply, shapes: Sequence[Shape], sizes: Sequence[Extent]) -> Inference:
    """Try the shape rule of a node with one output, with each answer to each question that it asks.

    Raises a `ShapeError` if no answers will do.
    """
    scripts: list[list[bool]] = [[]]
    outcomes, errors, misfits = [], [], []
    for script in scripts:
        guards = _ScriptedGuards(script)
        try:
            outcomes.append((node.op.shapes(node, shapes, sizes, guards)[0], guards))
        except FAILURES as error:
            errors.append(error)
            misfits.append(Misfit(tuple(guards.answers.items()), f"{node.op.name}: the sizes do not fit"))
        answers = list(guards.answers.values())
        scripts += [[*answers[:k], True] for k in range(len(script), len(answers))]
        if len(outcomes) > _MOST_OUTCOMES:
            return Inference([None] * node.output.ndim, [], misfits)
    if not outcomes and all(isinstance(error, ShapeError) for error in errors):
        raise errors[0]
    if not outcomes:
        return Inference([None] * node.output.ndim, [], misfits)
    cases = [all_hold(guards.answers.items()) for _, guards in outcomes]
    shape: list[Extent | None] = [
        lengths[0] if len(set(lengths)) == 1 else sum(map(operator.mul, cases, lengths))
        for lengths in zip(*(shape for shape, _ in outcomes), strict=True)
    ]
    equalities = [
        pair for pair in outcomes[0][1].equalities if all(pair in f.equalities for _, f in outcomes)
    ]
    return Inference(shape, equalities, misfits)
