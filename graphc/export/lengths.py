"""What is known of lengths before a model has inputs: those of its weights, and what follows from them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ..control.bodies import SIZE_ERRORS
from ..errors import ShapeError
from ..graph.op import Facts
from ..graph.variable import Apply
from ..runtime.extents import Extent, Shape, Sizes, Symbol, equal, input_dim, input_value, less

FAILURES = (*SIZE_ERRORS, AssertionError)  # Of a call, whose fault an export cannot judge.
_MOST_ATTEMPTS = 64
_unknowns = itertools.count()


def unknown_length() -> Symbol:
    return input_dim(next(_unknowns), 0)


def unknown_integer() -> Symbol:
    return input_value(next(_unknowns))


class _Placeholders(Sizes):
    """For the messages of shape errors, which nobody reads."""

    def __call__(self, extent: Extent) -> int:
        return 0


class _Supposing(Facts):
    """Answers the open questions from a script, and with no once that runs out."""

    def __init__(self, script: Sequence[bool]) -> None:
        super().__init__(_Placeholders(()))
        self.script = script
        self.answers: dict[Extent, bool] = {}
        self.equalities: list[tuple[Extent, Extent]] = []

    def holds(self, condition: Extent) -> bool:
        if isinstance(condition, int):
            return bool(condition)
        if _is_negative_length(condition):
            return False
        asked = len(self.answers)
        return self.answers.setdefault(condition, asked < len(self.script) and self.script[asked])

    def same(self, a: Extent, b: Extent) -> bool:
        if answer := self.holds(equal(a, b)):
            self.equalities.append((a, b))
        return answer


def _is_negative_length(condition: Symbol) -> bool:
    """Whether it asks if sums and products of lengths are below 0."""
    atom = next(atom for atoms in condition.terms for atom in atoms)
    if atom.op != "less" or not isinstance(size := atom.args[0], Symbol) or condition != less(size, 0):
        return False
    return all(factor > 0 and all(a.op == "dim" for a in atoms) for atoms, factor in size.terms.items())


def infer(
    node: Apply, shapes: Sequence[Shape], sizes: Sequence[Extent]
) -> tuple[list[Extent | None], list[tuple[Extent, Extent]]]:
    """The lengths of a node's one output in every call that succeeds, and the pairs that must be equal then.

    The operation's own shape rule is tried with each answer to each question that it asks. Raises a
    `ShapeError` if no answers will do.
    """
    scripts: list[list[bool]] = [[]]
    outcomes, errors = [], []
    for script in itertools.islice(scripts, _MOST_ATTEMPTS):
        facts = _Supposing(script)
        try:
            outcomes.append((node.op.shapes(node, shapes, sizes, facts)[0], facts.equalities))
        except FAILURES as error:
            errors.append(error)
        finally:
            answers = list(facts.answers.values())
            scripts += [[*answers[:k], True] for k in range(len(script), len(answers))]
    if len(errors) == len(scripts) and all(isinstance(error, ShapeError) for error in errors):
        raise errors[0]
    if not outcomes or len(scripts) > _MOST_ATTEMPTS:
        return [None] * node.output.ndim, []
    axes = zip(*(shape for shape, _ in outcomes), strict=True)
    agreed = [lengths[0] if len(set(lengths)) == 1 else None for lengths in axes]
    return agreed, [pair for pair in outcomes[0][1] if all(pair in pairs for _, pairs in outcomes)]
