"""Arithmetic on values that are kept as a mantissa and an exponent, and so neither overflow nor vanish.

    exp(a) + w * exp(b)  ->  (exp(a - s) + w * exp(b - s)) * exp(s),  where s = max(a, b)

A logarithm or a quotient then gets rid of `exp(s)` without computing it. The shift `s` cancels, so no
gradient flows through it.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core import Constant, Variable
from ..core.ops.markers import Identity
from ..core.ops.reduction import reduce, restore_axes
from ..core.ops.scalar import ABS, EQ, EXP, ISINF, LOG, MASKING_MUL, MAXIMUM, MINIMUM, SELECT, SIGN, like
from ..core.ops.views import broadcast, dims, rebroadcast, with_rank

as_fixed = Identity("disconnected")


def largest_exponent(x: Variable) -> float:
    """Give a whole number whose exponential still fits in the dtype of x."""
    return math.floor(math.log(np.finfo(x.dtype).max))


def number_like(x: Variable, value: float) -> Variable:
    """Give a constant with the dtype and the rank of x."""
    return with_rank(Constant(like(x, value)), x.ndim)


def spread_like(piece: Variable, x: Variable) -> Variable:
    """Give a mantissa or an exponent of x the shape and the broadcast pattern of x."""
    return (
        piece
        if piece.broadcastable == x.broadcastable
        else rebroadcast(broadcast(piece, dims(x)), x.broadcastable)
    )


def times_number(x: Variable, factor: float) -> Variable:
    return x if factor == 1 else -x if factor == -1 else x * like(x, factor)


def plus_number(x: Variable, constant: float) -> Variable:
    return x + like(x, constant) if constant else x


def difference(a: Variable | None, b: Variable | None) -> Variable | None:
    """Subtract exponents, of which None is zero."""
    return a if b is None else -b if a is None else a - b


@dataclass(frozen=True)
class Scaled:
    """Stands for `factor * mantissa * exp(exponent)`. A mantissa or an exponent of None is left out."""

    mantissa: Variable | None = None
    exponent: Variable | None = None
    factor: float = 1
    has_zeros: bool = False  # The mantissa may be zero where the exponent is large.
    overflows: bool = False  # As written. If not, it can only vanish, which is harmless beside other terms.
    summable: bool = True  # False where zero has the exponent -inf, which would lose its slope in a sum.

    @staticmethod
    def plain(x: Variable) -> Scaled:
        return Scaled(x, has_zeros=True)

    @property
    def is_exponential(self) -> bool:
        """Whether it is a positive constant times an exponential."""
        return self.mantissa is None and self.factor > 0

    def weighted(self, weight: float) -> Scaled:
        return replace(self, factor=self.factor * weight)

    def with_pieces(self, change: Callable[[Variable], Variable]) -> Scaled:
        mantissa, exponent = (None if x is None else change(x) for x in (self.mantissa, self.exponent))
        return replace(self, mantissa=mantissa, exponent=exponent)

    def joined(self, others: Sequence[Scaled]) -> Scaled:
        """Take on what is known of the values that this one is made from."""
        return replace(
            self,
            has_zeros=self.has_zeros or any(x.has_zeros for x in others),
            overflows=any(x.overflows for x in others),
            summable=self.summable and all(x.summable for x in others),
        )

    def times(self, other: Scaled) -> Scaled:
        mantissa = _combined(MASKING_MUL, self.mantissa, other.mantissa)
        exponent = _combined(operator.add, self.exponent, other.exponent)
        return Scaled(mantissa, exponent, self.factor * other.factor).joined([self, other])

    def over(self, other: Scaled) -> Scaled:
        mantissa = self.mantissa
        if other.mantissa is not None:
            mantissa = _combined(MASKING_MUL, mantissa, 1 / other.mantissa)
        quotient = Scaled(mantissa, difference(self.exponent, other.exponent), self.factor / other.factor)
        return replace(
            quotient.joined([self, other]),
            has_zeros=self.has_zeros,
            overflows=self.overflows or other.exponent is not None,
        )

    def coefficient(self, model: Variable) -> Variable:
        """Give the mantissa with the factor in it. `model` has the dtype and the rank."""
        if self.mantissa is None:
            return number_like(model, self.factor)
        return times_number(self.mantissa, self.factor)

    def value(self, shift: Variable | None = None) -> Variable:
        """Give the value divided by `exp(shift)`."""
        exponent = difference(self.exponent, shift)
        if exponent is None:
            assert self.mantissa is not None
            return times_number(self.mantissa, self.factor)
        if self.mantissa is None:
            return times_number(EXP(exponent), self.factor)
        if self.has_zeros:  # What is masked may be far above the shift, and 0 * inf is NaN.
            exponent = SELECT(EQ(self.mantissa, 0), MINIMUM(exponent, largest_exponent(exponent)), exponent)
        return MASKING_MUL(self.coefficient(exponent), EXP(exponent))

    def logarithm(self) -> Variable:
        assert self.exponent is not None
        if self.is_exponential:
            return plus_number(self.exponent, math.log(self.factor))
        return LOG(self.coefficient(self.exponent)) + self.exponent


def _combined(op: Callable[..., Variable], a: Variable | None, b: Variable | None) -> Variable | None:
    return a if b is None else b if a is None else op(a, b)


def _top(parts: Sequence[Scaled], model: Variable, largest: Callable[[list[Variable]], Variable]) -> Variable:
    """Find the largest exponent. Terms that are masked by a zero count only if all are."""
    exponents = [number_like(model, 0) if x.exponent is None else x.exponent for x in parts]
    top = largest(exponents)
    if any(x.has_zeros for x in parts):
        lowest = like(model, -math.inf)
        pairs = zip(parts, exponents, strict=True)
        counted = largest(
            [SELECT(EQ(x.coefficient(e), 0), lowest, e) if x.has_zeros else e for x, e in pairs]
        )
        top = SELECT(EQ(counted, lowest), top, counted)
    return as_fixed(top)


def _finite(top: Variable) -> Variable:
    return SELECT(ISINF(top), 0, top)


def added(parts: Sequence[Scaled], model: Variable) -> Scaled:
    """Add values whose dtype and rank are those of `model`."""
    top = _top(parts, model, lambda exponents: functools.reduce(MAXIMUM, exponents))
    shift = _finite(top)
    total = functools.reduce(operator.add, [part.value(shift) for part in parts])
    return Scaled(total, top, has_zeros=len({x.factor > 0 for x in parts}) > 1).joined(parts)


def summed(x: Scaled, model: Variable, axes: Sequence[int]) -> Scaled:
    """Sum a value along some axes."""
    top = _top([x], model, lambda exponents: reduce("top", exponents[0], axes))
    total = reduce("sum", replace(x, factor=1).value(restore_axes(_finite(top), axes)), axes)
    return replace(x, mantissa=total, exponent=top)


def multiplied(x: Scaled, model: Variable, axes: Sequence[int]) -> Scaled:
    """Multiply the elements of a value along some axes."""
    if x.is_exponential:
        return replace(x, exponent=reduce("sum", x.logarithm(), axes), factor=1)
    mantissa = spread_like(x.coefficient(model), model)
    size = replace(x, mantissa=ABS(mantissa), factor=1)
    logs = LOG(ABS(mantissa)) if x.exponent is None else size.logarithm()
    return Scaled(reduce("prod", SIGN(mantissa), axes), reduce("sum", logs, axes), summable=False)


def in_range(x: Scaled, model: Variable, axes: Sequence[int]) -> tuple[Variable, Variable]:
    """Give an operand of a product, and the least shift along `axes` that brings it well within range.

    A larger shift would lose small elements, which may meet large ones in the other operand.
    """
    top = _finite(_top([x], model, lambda exponents: reduce("top", spread_like(exponents[0], model), axes)))
    shift = top - MINIMUM(MAXIMUM(top, 0), int(largest_exponent(model) * 0.4))
    return spread_like(x.value(restore_axes(shift, axes)), model), shift
