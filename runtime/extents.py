"""Sizes that are known now (`int`) or only at a call (`Symbol`).

A symbol is a polynomial over atoms, so `(i + 1) * n - i * n` and `n` are the same object. An atom
is something that a call supplies (an input's extent, an integer input, a loop's counter), or an
operation that polynomials cannot express. A condition is an extent that is 0 or 1.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, TypeAlias, overload
from weakref import WeakValueDictionary

OPERATIONS: dict[str, Callable[[int, int], int]] = {
    # Division by zero gives 0: a plan's extents are evaluated before its guards have all passed.
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
    "less": lambda a, b: int(a < b),
    "equal": lambda a, b: int(a == b),
}


class Atom:
    """`op` is a key of OPERATIONS, or "dim" (input, axis), "value" (input) or "counter" (loop)."""

    _interned: ClassVar[WeakValueDictionary[tuple[Any, ...], Atom]] = WeakValueDictionary()
    _serials = itertools.count()
    op: str
    args: tuple[Any, ...]
    serial: int  # Larger than that of every atom inside this one.

    def __new__(cls, op: str, *args: Extent) -> Atom:
        atom = super().__new__(cls)
        atom.op, atom.args, atom.serial = op, args, next(cls._serials)
        return cls._interned.setdefault((op, *args), atom)

    def __repr__(self) -> str:
        return f"{self.op}({', '.join(map(repr, self.args))})"


Monomial: TypeAlias = tuple[Atom, ...]  # A product, in order of serial. Empty for the constant term.
_by_serial = operator.attrgetter("serial")


class Symbol:
    """A sum of monomials with integer coefficients. `==` compares structure; see `equal` for values."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))

    @staticmethod
    def of_terms(terms: Iterable[tuple[Iterable[Atom], int]]) -> Symbol:
        """Make a symbol from its distinct monomials, whose atoms may come in any order."""
        return Symbol({tuple(sorted(atoms, key=_by_serial)): factor for atoms, factor in terms})

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Symbol) and self.terms == other.terms

    def __bool__(self) -> bool:
        raise TypeError(f"{self} has no value until a call")

    def __repr__(self) -> str:
        return " + ".join("*".join(map(repr, (factor, *atoms))) for atoms, factor in self.terms.items())

    def __add__(self, other: Extent) -> Extent:
        return self if other == 0 else _polynomial([*self.terms.items(), *terms_of(other).items()])

    def __mul__(self, other: Extent) -> Extent:
        if other in (0, 1):
            return self if other else 0
        pairs = itertools.product(self.terms.items(), terms_of(other).items())
        return _polynomial((tuple(sorted(a + b, key=_by_serial)), m * n) for (a, m), (b, n) in pairs)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Extent:
        return self * -1

    def __sub__(self, other: Extent) -> Extent:
        return self + -other

    def __rsub__(self, other: Extent) -> Extent:
        return -self + other

    def __floordiv__(self, other: Extent) -> Extent:
        exact = exact_quotient(self, other) if isinstance(other, int) else None
        return _operation("floordiv", self, other) if exact is None else exact

    def __rfloordiv__(self, other: Extent) -> Extent:
        return _operation("floordiv", other, self)

    def __mod__(self, other: Extent) -> Extent:
        return _operation("mod", self, other) if exact_quotient(self, other) is None else 0

    def __rmod__(self, other: Extent) -> Extent:
        return _operation("mod", other, self)


Extent: TypeAlias = int | Symbol
Shape: TypeAlias = tuple[Extent, ...]


def terms_of(extent: Extent) -> dict[Monomial, int]:
    return extent.terms if isinstance(extent, Symbol) else {(): extent}


def _polynomial(terms: Iterable[tuple[Monomial, int]]) -> Extent:
    total: dict[Monomial, int] = {}
    for atoms, factor in terms:
        total[atoms] = total.get(atoms, 0) + factor
    total = {atoms: factor for atoms, factor in total.items() if factor}
    return Symbol(total) if any(total) else total.get((), 0)


def _symbol(op: str, *args: Extent) -> Symbol:
    return Symbol({(Atom(op, *args),): 1})


def _operation(op: str, a: Extent, b: Extent) -> Extent:
    return OPERATIONS[op](a, b) if isinstance(a, int) and isinstance(b, int) else _symbol(op, a, b)


def input_dim(position: int, axis: int) -> Symbol:
    return _symbol("dim", position, axis)


def input_value(position: int) -> Symbol:
    """The value of an input that is an integer or boolean scalar."""
    return _symbol("value", position)


def loop_counter(loop: int) -> Symbol:
    return _symbol("counter", loop)


_loop_numbers = itertools.count()


def new_counter() -> Symbol:
    return loop_counter(next(_loop_numbers))


def follows_counter(*extents: Extent) -> bool:
    """Say whether any of the extents depends on a loop's counter."""
    return any(atom.op == "counter" for atom in atoms_in(extents))


def at_start(extent: Extent) -> Extent:
    """Give an extent with every counter at 0. A length is greatest there, since only a last tile is short."""
    if not follows_counter(extent):
        return extent

    def value(atom: Atom) -> Extent:
        if atom.op not in OPERATIONS:
            return 0 if atom.op == "counter" else Symbol({(atom,): 1})
        return _operation(atom.op, *map(at_start, atom.args))

    return sum(factor * product(map(value, atoms)) for atoms, factor in terms_of(extent).items())


def less(a: Extent, b: Extent) -> Extent:
    gap = b - a
    return int(gap > 0) if isinstance(gap, int) else _operation("less", a, b)


def equal(a: Extent, b: Extent) -> Extent:
    gap = b - a
    return int(gap == 0) if isinstance(gap, int) else _operation("equal", a, b)


def select(condition: Extent, a: Extent, b: Extent) -> Extent:
    return b + condition * (a - b)


def smaller(a: Extent, b: Extent) -> Extent:
    return select(less(a, b), a, b) if isinstance(b - a, int) else _operation("min", a, b)


def larger(a: Extent, b: Extent) -> Extent:
    return select(less(a, b), b, a) if isinstance(b - a, int) else _operation("max", a, b)


@overload
def ceil_div(a: int, b: int) -> int: ...
@overload
def ceil_div(a: Extent, b: Extent) -> Extent: ...
def ceil_div(a: Extent, b: Extent) -> Extent:
    """For a positive `b`."""
    return (a + b - 1) // b


@overload
def round_up(a: int, multiple: int) -> int: ...
@overload
def round_up(a: Extent, multiple: Extent) -> Extent: ...
def round_up(a: Extent, multiple: Extent) -> Extent:
    return ceil_div(a, multiple) * multiple


def product(extents: Iterable[Extent]) -> Extent:
    total: Extent = 1
    for extent in extents:
        total = total * extent
    return total


def exact_quotient(a: Extent, b: Extent) -> Extent | None:
    """`q` such that `q * b` is `a` for every call, if `b` is a single term that divides each of a's."""
    if b == 0 or len(terms_of(b)) > 1:
        return 1 if a == b != 0 else None
    [(divisors, scale)] = terms_of(b).items()
    quotient = []
    for atoms, factor in terms_of(a).items():
        rest = list(atoms)
        for atom in divisors:
            if atom not in rest:
                return None
            rest.remove(atom)
        if factor % scale:
            return None
        quotient.append((tuple(rest), factor // scale))
    return _polynomial(quotient)


def atoms_in(extents: Iterable[Extent]) -> list[Atom]:
    """Every atom that the extents depend on, each after those inside it."""
    found: set[Atom] = set()
    pending = list(extents)
    while pending:
        for atom in itertools.chain.from_iterable(terms_of(pending.pop())):
            if atom not in found:
                found.add(atom)
                pending += atom.args
    return sorted(found, key=_by_serial)


class Sizes:
    """The values that symbols have in one call: `Sizes(inputs)(extent)`.

    An input needs only a `shape`, and `int()` where its value is asked for.
    """

    def __init__(self, inputs: Sequence[Any], counters: dict[int, int] | None = None) -> None:
        self.inputs = inputs
        self.counters = counters or {}  # By loop. Zero for a loop that is not named.
        self._known: dict[Atom, int] = {}

    def __call__(self, extent: Extent) -> int:
        if isinstance(extent, int):
            return extent
        if any(atom not in self._known for atoms in extent.terms for atom in atoms):
            for atom in atoms_in([extent]):
                if atom not in self._known:
                    self._known[atom] = self._evaluate(atom)
        total = 0
        for atoms, factor in extent.terms.items():
            for atom in atoms:
                factor *= self._known[atom]
            total += factor
        return total

    def _evaluate(self, atom: Atom) -> int:
        match atom.op, atom.args:
            case "dim", (position, axis):
                return int(self.inputs[position].shape[axis])
            case "value", (position,):
                return int(self.inputs[position])
            case "counter", (loop,):
                return self.counters.get(loop, 0)
        return OPERATIONS[atom.op](*map(self, atom.args))
