"""Reads what a formula means, whatever its spelling: its constants, its terms, and which parts are equal."""

from __future__ import annotations

import math
from collections.abc import Callable, Container
from typing import NamedTuple

import numpy as np

from ..core import FLOATS, Apply, Constant, Trait, Variable
from ..core.constants import scalar_value
from ..core.ops import scalar
from ..core.ops.elemwise import Cast
from ..core.ops.markers import Identity
from ..core.ops.views import Broadcast, are_dims_of
from ..core.walk import variables_under

_MOST_OPENED = 300  # Variables looked into for one form. It keeps the time linear in the size of a graph.


class Sum(NamedTuple):
    """A constant, plus each term times its weight."""

    constant: float
    terms: list[tuple[float, Variable]]


class Reader:
    """Looks into variables, through the `forms` that they have been given, but never into an `opaque` one.

    With `values_only` no gradient will be taken, so markers that change one are seen through as well.
    """

    def __init__(self, opaque: Container[Variable], values_only: bool) -> None:
        self.opaque, self.values_only = opaque, values_only
        self.forms: dict[Variable, Variable] = {}
        self.looked: list[Variable] = []  # Into, for the form that is being sought.

    def open(self, x: Variable) -> Variable:
        """Give a variable to match in place of x. It has no owner if x may not be looked into."""
        while x not in self.opaque and len(self.looked) < _MOST_OPENED:
            self.looked.append(x)
            if x not in self.forms:
                return x
            x = self.forms[x]
        return x.type()

    def is_move(self, node: Apply) -> bool:
        """Say whether the node only selects, repeats or converts the elements of its first input."""
        if isinstance(node.op, Cast):
            return node.inputs[0].dtype in FLOATS and node.op.dtype in FLOATS
        if isinstance(node.op, Identity):
            return self.values_only or node.op.rule == "pass"
        return node.has(Trait.SELECTS)

    def number(self, x: Variable) -> float | None:
        """Give the value of a finite scalar constant."""
        value = scalar_value(x)
        if value is None or not math.isfinite(value):
            return None
        parts = variables_under([x])
        self.looked += parts
        return None if any(part in self.opaque for part in parts) else value

    def same(self, a: Variable, b: Variable) -> bool:
        """Say whether the two are computed by the same steps from the same variables."""
        pending = [(a, b)]
        while pending:
            a, b = pending.pop()
            if a is b:
                continue
            a, b = self.open(a), self.open(b)
            if a.type != b.type:
                return False
            if isinstance(a, Constant) and isinstance(b, Constant) and np.array_equal(a.data, b.data):
                continue
            if not (a.owner and b.owner and a.owner.op == b.owner.op and a.index == b.index):
                return False
            if len(a.owner.inputs) != len(b.owner.inputs):
                return False
            pending += zip(a.owner.inputs, b.owner.inputs, strict=True)
        return True

    def opposite(self, a: Variable, b: Variable) -> bool:
        nodes = [(self.open(x).owner, other) for x, other in ((a, b), (b, a))]
        return any(n and n.op is scalar.NEG and self.same(n.inputs[0], other) for n, other in nodes)

    def sum_of(
        self,
        x: Variable,
        within: Container[Variable],
        weight: float = 1,
        constant: float = 0,
        is_term: Callable[[Variable], bool] = lambda x: False,
    ) -> Sum:
        """Give `constant + weight * x` as a flat sum. Only sums `within`, and no term, are taken apart."""
        pending, terms = [(weight, x)], []
        while pending:
            weight, x = pending.pop()
            if (value := self.number(x)) is not None:
                constant += weight * value
                continue
            match self.open(x).owner if x in within else None:
                case Apply(scalar.ADD | scalar.SUB as op, [a, b]) if not is_term(x):
                    sign = 1 if op is scalar.ADD else -1
                    pending += [(sign * weight, _unfilled(b, a)), (weight, _unfilled(a, b))]
                case Apply(scalar.NEG, [a]):
                    pending.append((-weight, a))
                case Apply(scalar.MUL, [a, b]) if factor := self.number(b):
                    pending.append((weight * factor, a))
                case Apply(scalar.MUL, [a, b]) if factor := self.number(a):
                    pending.append((weight * factor, b))
                case Apply(scalar.DIV, [a, b]) if divisor := self.number(b):
                    pending.append((weight / divisor, a))
                case _:
                    terms.append((weight, x))
        return Sum(constant, terms)


def _unfilled(x: Variable, beside: Variable) -> Variable:
    """Give the scalar of `ones_like(beside)` and the like, whose shape adds nothing to a sum."""
    match x:
        case Variable(Apply(Broadcast(), [value, *sizes])) if are_dims_of(beside, sizes):
            return value
    return x
