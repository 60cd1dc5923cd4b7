"""`einsum`: sums of products in Einstein's notation, as a chain of products of two tensors."""

from __future__ import annotations

import collections
import re
import string
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ..core import Constant, SharedVariable, Variable, as_variable, blame
from ..core.ops.contraction import contract
from ..core.ops.elemwise import Cast, cast
from ..core.ops.gathering import Gather
from ..core.ops.reduction import reduce, without
from ..core.ops.scalar import EQ
from ..core.ops.views import Dim, DimShuffle, dimshuffle, iota, rebroadcast
from ..core.types import dtype_name, upcast
from .arguments import describe, require

__all__ = ["einsum"]

_LETTERS = string.ascii_uppercase + string.ascii_lowercase  # In the order of NumPy's numbers for them.
_TERM = re.compile(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*")


class _Term(NamedTuple):
    """A tensor with a letter for each axis."""

    value: Variable
    letters: str

    def arranged(self, letters: str) -> Variable:
        """Give the tensor with these axes. Those that it lacks are broadcastable."""
        return dimshuffle(self.value, [self.letters.index(c) if c in self.letters else "x" for c in letters])


def _as_text(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """Read NumPy's other form, in which each operand is followed by a list of numbers for its axes."""

    def term(numbers: Any) -> str:
        if not isinstance(numbers, list | tuple) or not all(n is ... or n in range(52) for n in numbers):
            cause = "einsum needs a string of subscripts first, or a list of numbers after each operand"
            raise TypeError(blame(cause, "write einsum('ij,jk->ik', a, b)"))
        return "".join("..." if n is ... else _LETTERS[n] for n in numbers)

    operands = arguments[:-1:2]
    result = "->" + term(arguments[-1]) if len(arguments) % 2 else ""
    return ",".join(map(term, arguments[1::2])) + result, operands


def _parse(text: str, operands: Sequence[Variable]) -> tuple[list[str], str]:
    """Give the letters of each operand and of the result, with spare ones in place of an ellipsis."""

    def refuse(cause: str, fix: str) -> NoReturn:
        raise ValueError(blame(f"einsum {text!r}: {cause}", fix))

    given, arrow, result = text.replace(" ", "").partition("->")
    terms = given.split(",")
    for term in [*terms, result]:
        if not _TERM.fullmatch(term):
            refuse(f"cannot read {term!r}", "use letters and at most one '...', as in '...ij,jk->...ik'")
    if len(terms) != len(operands):
        cause = f"it has subscripts for {len(terms)} operands, but {len(operands)} are given"
        refuse(cause, "give one operand for each term before the arrow")
    unnamed = [x.ndim - len(term.replace("...", "")) for term, x in zip(terms, operands, strict=True)]
    for term, x, count in zip(terms, operands, unnamed, strict=True):
        if count < 0 or (count and "..." not in term):
            refuse(f"{term!r} does not fit {describe(x)}", f"give it {x.ndim} letters, or fewer and '...'")
    batch = "".join(c for c in _LETTERS if c not in text)[: max(unnamed, default=0)]
    if len(batch) < max(unnamed, default=0):
        refuse("there are more than 52 different axes", "merge some with reshape")
    counts = collections.Counter(filter(str.isalpha, given))
    if not arrow:
        result = "..." + "".join(sorted(c for c in counts if counts[c] == 1))
    for letter in filter(str.isalpha, result):
        if letter not in counts:
            refuse(f"the result has {letter!r}, which no operand has", "use only the operands' letters")
        if result.count(letter) > 1:
            refuse(f"the result has {letter!r} twice", "name each of its axes once")
    if batch and "..." not in result:
        refuse("the result has no place for the axes of '...'", "put '...' in it, and sum over them after")
    spelled = [term.replace("...", batch[len(batch) - n :]) for term, n in zip(terms, unnamed, strict=True)]
    return spelled, result.replace("...", batch)


def _unequal(letter: str, text: str) -> tuple[str, str]:
    name = repr(letter) if letter in text else "'...'"
    return f"einsum {text!r}: the axes of {name} differ in length", "give them one length, or other letters"


def _diagonals(term: _Term, text: str) -> _Term:
    """Merge the axes that have one letter into their diagonal."""
    for letter in dict.fromkeys(term.letters):
        x, axes = term.value, [k for k, c in enumerate(term.letters) if c == letter]
        if len(axes) > 1:
            equal = [EQ(Dim(k)(x), Dim(axes[0])(x)) for k in axes[1:]]
            moved = dimshuffle(
                require(x, equal, *_unequal(letter, text)), [*axes, *without(range(x.ndim), axes)]
            )
            steps = rebroadcast(iota(Dim(0)(moved)), [any(x.broadcastable[k] for k in axes)])
            term = _Term(Gather(0)(moved, *[steps] * len(axes)), letter + term.letters.replace(letter, ""))
    return term


def _without_repeated(terms: Sequence[_Term]) -> list[_Term]:
    """Drop each broadcastable axis whose letter stands for a full axis in another operand."""
    full = {
        c for x, letters in terms for c, spreads in zip(letters, x.broadcastable, strict=True) if not spreads
    }
    kept = [
        "".join(c for c, spreads in zip(letters, x.broadcastable, strict=True) if not (spreads and c in full))
        for x, letters in terms
    ]
    return [_Term(term.arranged(letters), letters) for term, letters in zip(terms, kept, strict=True)]


def _checked(terms: Sequence[_Term], text: str) -> list[_Term]:
    """Compare the operands' lengths before any product, whose own error would show a partial result."""
    lengths: dict[str, Variable] = {}
    result = []
    for x, letters in terms:
        for axis, letter in enumerate(letters):
            if letter in lengths:
                x = require(x, [EQ(Dim(axis)(x), lengths[letter])], *_unequal(letter, text))
            else:
                lengths[letter] = Dim(axis)(x)
        result.append(_Term(x, letters))
    return result


def _present_length(x: Variable, axis: int) -> int | None:
    """Give the length that an axis of a constant or of a shared variable has now."""
    while not x.broadcastable[axis] and x.owner and isinstance(op := x.owner.op, Cast | DimShuffle):
        x, axis = x.owner.inputs[0], int(op.order[axis]) if isinstance(op, DimShuffle) else axis
    if isinstance(x, Constant | SharedVariable):
        return int((x.data if isinstance(x, Constant) else x.cell).shape[axis])
    return 1 if x.broadcastable[axis] else None


def _order(terms: Sequence[_Term], result: str, optimize: Any) -> list[Sequence[int]]:
    """Choose the contraction path: the operands to multiply at each step, whose product then goes last."""
    if len(terms) < 3:
        return [range(len(terms))]
    known = {c: n for x, letters in terms for k, c in enumerate(letters) if (n := _present_length(x, k))}
    guess = 64 if max(x.ndim for x, _ in terms) <= 6 else 2
    models = [np.broadcast_to(False, [known.get(c, guess) for c in letters]) for _, letters in terms]
    if not isinstance(optimize, list | tuple | str):
        optimize = "optimal" if len(terms) <= 6 else "greedy"
    try:
        search = (optimize, sys.maxsize) if isinstance(optimize, str) else optimize
        path, _ = np.einsum_path(",".join(t.letters for t in terms) + "->" + result, *models, optimize=search)
    except (LookupError, TypeError, ValueError, RuntimeError):
        fix = "leave it out, or give 'greedy', 'optimal' or a path from np.einsum_path"
        raise ValueError(blame(f"einsum cannot follow optimize={optimize!r}", fix)) from None
    return path[1:]


def _summed(term: _Term, kept: str) -> _Term:
    """Sum over the axes whose letters are not kept."""
    x, axes = term.value, [k for k, c in enumerate(term.letters) if c not in kept]
    return _Term(reduce("top" if x.dtype == "bool" else "sum", x, axes), "".join(without(term.letters, axes)))


def _product(a: _Term, b: _Term, kept: str) -> _Term:
    """Multiply two tensors, and sum over the letters that are not kept. The others come in that order."""
    a, b = _summed(a, kept + b.letters), _summed(b, kept + a.letters)
    letters = "".join(c for c in dict.fromkeys(kept) if c in a.letters + b.letters)
    if set(a.letters) <= set(letters):
        return _Term(a.arranged(letters) * b.arranged(letters), letters)
    left, right, result = (list(map(ord, part)) for part in (a.letters, b.letters, letters))
    return _Term(contract(a.value, left, b.value, right, result), letters)


def einsum(*operands: Any, dtype: Any = None, optimize: Any = True) -> Variable:
    """Multiply tensors whose axes are named by letters, and sum over the letters that the result lacks.

    The subscripts are NumPy's, with ellipses, repeated letters and an implicit result. Two operands make one
    matrix product, with no copies. More are multiplied in the order that takes the fewest operations, judged
    by the present shapes of constants and shared variables, with any other axis taken to be fairly long.

    Args:
        dtype: What the operands are cast to. By default, the narrowest that holds them all.
        optimize: "greedy" or "optimal" for the search, or a path from `np.einsum_path` to fix the order.

    Example:
        scores = T.einsum("bqhd,bkhd->bhqk", queries, keys)
    """
    text, given = (
        (operands[0], operands[1:]) if operands and isinstance(operands[0], str) else _as_text(operands)
    )
    tensors = [as_variable(x) for x in given]
    subscripts, result = _parse(text, tensors)
    common = upcast(*(x.dtype for x in tensors)) if dtype is None else dtype_name(dtype)
    pairs = zip(tensors, subscripts, strict=True)
    terms = _without_repeated([_diagonals(_Term(cast(x, common), letters), text) for x, letters in pairs])
    path = _order(terms, result, optimize)
    terms = _checked(terms, text) if len(terms) > 2 else terms
    for step in path:
        (product, *others), terms = [terms[k] for k in sorted(step)], list(without(terms, step))
        while others:
            factor = others.pop(0)
            product = _product(product, factor, result + "".join(term.letters for term in others + terms))
        terms.append(product)
    return _summed(terms[0], result).arranged(result)
