"""Computes lengths as a model runs, by arithmetic on those of its inputs.

Asking a tensor for its shape would keep an engine from fusing it away, or from holding it in its own layout.
"""

from __future__ import annotations

import functools
import operator
from collections import ChainMap
from collections.abc import Callable

from ..runtime.extents import OPERATIONS, Atom, Extent, Symbol, atoms_in, terms_of
from . import integers
from .arrays import product
from .values import OnnxValue, Size, apply, as_value, convert, equal, only_element, where


def _dividing(
    divide: Callable[[OnnxValue, OnnxValue], OnnxValue],
) -> Callable[[OnnxValue, OnnxValue], OnnxValue]:
    """Divide lengths. As for any extent, a divisor of 0 gives 0."""

    def guarded(a: OnnxValue, b: OnnxValue) -> OnnxValue:
        return divide(a, b) if only_element(b) else where(equal(b, 0), 0, divide(a, where(equal(b, 0), 1, b)))

    return guarded


_OPERATIONS: dict[str, Callable[[OnnxValue, OnnxValue], OnnxValue]] = {
    "floordiv": _dividing(integers.floordiv),
    "mod": _dividing(integers.mod),
    "min": functools.partial(apply, "Min"),
    "max": functools.partial(apply, "Max"),
    "less": lambda a, b: convert(a < b, "int64"),
    "equal": lambda a, b: convert(equal(a, b), "int64"),
}


class Formulas:
    """The extents of one scope. `measure` gives a symbol that has no formula, if the scope can see it."""

    def __init__(self, measure: Callable[[Extent], Size | None], outer: Formulas | None) -> None:
        self._measure = measure
        self._definitions: dict[Atom, Extent] = outer._definitions if outer else {}
        self._known: ChainMap[Atom, Size] = outer._known.new_child() if outer else ChainMap()

    def define(self, symbol: Symbol, formula: Extent) -> None:
        self._definitions[atoms_in([symbol])[0]] = formula

    def evaluate(self, extent: Extent) -> Size | None:
        """Return None if it depends on what only a scope within this one has."""
        needed: set[Atom] = set()
        pending = [extent]
        while pending:
            for atom in (atom for atoms in terms_of(pending.pop()) for atom in atoms):
                if atom not in needed and atom not in self._known:
                    needed.add(atom)
                    pending += [*atom.args, self._definitions.get(atom, 0)]
        for atom in sorted(needed, key=operator.attrgetter("serial")):
            if (size := self._of_atom(atom)) is not None:
                self._known[atom] = size
        return self._of_polynomial(extent)

    def _of_atom(self, atom: Atom) -> Size | None:
        if atom.op in OPERATIONS:
            a, b = map(self._of_polynomial, atom.args)
            return None if a is None or b is None else _OPERATIONS[atom.op](as_value(a), as_value(b))
        size = self._of_polynomial(self._definitions[atom]) if atom in self._definitions else None
        return self._measure(Symbol({(atom,): 1})) if size is None else size

    def _of_polynomial(self, extent: Extent) -> Size | None:
        terms = terms_of(extent)
        if any(atom not in self._known for atoms in terms for atom in atoms):
            return None
        products = [
            product([factor, *(self._known[atom] for atom in atoms)]) for atoms, factor in terms.items()
        ]
        return functools.reduce(operator.add, products)
