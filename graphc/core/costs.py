"""The cost that each gradient was taken of, which the gradient's graph may no longer read.

The gradient of `f(w) + g(y)` for `w` needs no `y`. To its author `y` is still in use, and not a mistake.
"""

from __future__ import annotations

from collections.abc import Iterable
from weakref import WeakKeyDictionary

from .variable import Variable
from .walk import variables_under

COST_OF_SEED: WeakKeyDictionary[Variable, Variable] = WeakKeyDictionary()


def costs_under(outputs: Iterable[Variable]) -> list[Variable]:
    """Return the cost of each gradient under the outputs, and of each gradient under those costs."""
    costs: dict[Variable, None] = {}
    while outputs := [
        COST_OF_SEED[x]
        for x in variables_under(outputs)
        if x in COST_OF_SEED and COST_OF_SEED[x] not in costs
    ]:
        costs |= dict.fromkeys(outputs)
    return list(costs)
