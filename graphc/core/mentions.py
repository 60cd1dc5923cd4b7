"""Constants that stand for something of a variable, which the graph then no longer reads.

The gradient of `f(w) + g(y)` for `w` starts from a constant 1, and needs no `y`. The shape of a scalar is a
constant too. To their author those variables are still in use, and not a mistake.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

from .variable import Constant, Variable
from .walk import variables_under

_SUBJECTS: WeakKeyDictionary[Variable, Variable] = WeakKeyDictionary()


def constant_about(subject: Variable, value: Any) -> Constant:
    _SUBJECTS[constant := Constant(value)] = subject
    return constant


def mentioned_by(outputs: Iterable[Variable]) -> set[Variable]:
    """Return all that is under the subject of each such constant under the outputs, and so on."""
    found: set[Variable] = set()
    new = variables_under(outputs)
    while subjects := [_SUBJECTS[x] for x in new if x in _SUBJECTS]:
        new = [x for x in variables_under(subjects, found) if x not in found]
        found.update(new)
    return found
