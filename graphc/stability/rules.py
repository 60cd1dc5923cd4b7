"""The stabilising rules. Each gives the stable form of a node, or None if it is stable as written."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

from ..core import Apply, Variable
from ..core.ops import scalar
from ..core.ops.composite import Softmax
from ..core.ops.elemwise import Cast
from ..core.ops.reduction import Reduce
from ..core.ops.scalar import ABS, LOG1P, SELECT, SIGMOID, is_finite
from ..core.ops.views import DimShuffle
from .exponentials import Search, complement
from .scaled import Scaled, difference, plus_number, spread_like, times_number

if TYPE_CHECKING:
    from .forms import StableForms

Rule: TypeAlias = Callable[["StableForms", Apply], Variable | None]


def _beside_one(forms: StableForms, node: Apply) -> Variable | None:
    """Give the x of `log1p(x)`, `log(1 + x)` or `log(1 - -x)`."""
    if node.op is LOG1P:
        return node.inputs[0]
    match forms.open(node.inputs[0]).owner:
        case Apply(scalar.ADD, [one, x]) if forms.number(one) == 1:
            return x
        case Apply(scalar.ADD, [x, one]) if forms.number(one) == 1:
            return x
        case Apply(scalar.SUB, [one, x]) if forms.number(one) == 1:
            return -x
    return None


def use_stable_log(forms: StableForms, node: Apply) -> Variable | None:
    """log(m * exp(e)) -> log(m) + e, as for a softmax, a sigmoid, a sum of exponentials or a determinant."""
    search = Search(forms, True)
    found = search.of(node.inputs[0], constant=int(node.op is LOG1P), outermost=True)
    if found is None:
        return None
    if (found.mantissa is None and found.factor == 1) or (x := _beside_one(forms, node)) is None:
        return found.logarithm()
    x = small.value() if (small := search.of(forms.noted(x))) else x
    return SELECT(ABS(x) < 0.5, LOG1P(x), found.logarithm())  # Or a small x would be rounded away.


def use_log1p(forms: StableForms, node: Apply) -> Variable | None:
    """log(1 + x) -> log1p(x), because the sum rounds a small x away."""
    x = _beside_one(forms, node)
    return None if x is None else LOG1P(x)


def use_complement(forms: StableForms, node: Apply) -> Variable | None:
    """exp(x) - 1 -> expm1(x), and 1 - sigmoid(x) -> sigmoid(-x), because the differences cancel."""
    if all(x in forms.under_log for x in node.inputs):
        return None
    match forms.sum_of(node.output, forms.under_log):
        case constant, [(weight, x)] if constant:
            inner = forms.open(x).owner
            whole = (
                complement(inner, weight / constant) if inner and inner.op in (SIGMOID, scalar.EXP) else None
            )
            return None if whole is None else times_number(whole, constant)
    return None


def use_softmax(forms: StableForms, node: Apply) -> Variable | None:
    """exp(z) / sum(exp(z)) -> softmax(z), along the last axis."""
    last = node.output.ndim - 1
    match forms.open(node.inputs[0]).owner, forms.open(node.inputs[1]).owner:
        case Apply(scalar.EXP, [z]), Apply(DimShuffle(order), [total]) if order == (*range(last), "x"):
            match forms.open(total).owner:
                case Apply(Reduce("sum", axes), [terms]) if axes == (last,):
                    if forms.same(terms, node.inputs[0]):
                        return Softmax()(forms.unshifted(z, axes))
    return None


def use_sigmoid(forms: StableForms, node: Apply) -> Variable | None:
    """m * exp(a) / (exp(a) + exp(b)) -> m * sigmoid(a - b), where a or b may be zero."""
    search = Search(forms, False)
    parts = search.parts(forms.sum_of(node.inputs[1], forms.exponential))
    if (
        len(parts) != 2
        or any(x.mantissa is not None for x in parts)
        or parts[0].factor * parts[1].factor <= 0
    ):
        return None
    above = search.of_factor(node.inputs[0])
    for own, other in (parts, parts[::-1]):
        a, b = above.exponent, own.exponent
        if a is b or (a is not None and b is not None and forms.same(a, b)):
            gap = difference(own.exponent, other.exponent)
            assert gap is not None
            share = SIGMOID(plus_number(gap, math.log(own.factor / other.factor)))
            return Scaled(above.mantissa, None, above.factor / own.factor).times(Scaled(share)).value()
    return None


def _both(search: Search, a: Variable, b: Variable, outermost: bool) -> tuple[Scaled, Scaled] | None:
    if a not in search.candidates or b not in search.candidates:
        return None
    second = search.of(b, outermost=outermost)
    first = second and search.of(a, outermost=outermost)
    return (first, second) if first and second else None


def cancel_exponents(forms: StableForms, node: Apply) -> Variable | None:
    """exp(a) / exp(b) -> exp(a - b), and likewise for a product, and for sums of exponentials.

    A quotient also takes sigmoids and softmaxes apart, if nothing keeps its divisor from vanishing.
    """
    a, b = node.inputs
    if node.op is scalar.MUL:
        pair = None if a is b else _both(Search(forms, False), a, b, False)
        return pair and pair[0].times(pair[1]).value()
    may_vanish = (
        a in forms.under_log and b in forms.under_log and not forms.sum_of(b, forms.under_log).constant
    )
    pair = _both(Search(forms, False, thorough=True), a, b, False) if may_vanish else None
    if pair is None:
        forms.looked = []
        pair = _both(Search(forms, False), a, b, True)
    return pair and pair[0].over(pair[1]).value()


def exp_times_sigmoid(forms: StableForms, node: Apply) -> Variable | None:
    """exp(x) * sigmoid(-x) -> sigmoid(x)."""
    for a, b in (node.inputs, node.inputs[::-1]):
        inner = forms.open(b).owner if a in forms.exponential else None
        found = Search(forms, False).of(a) if inner and inner.op is SIGMOID else None
        if inner and found and found.exponent is not None and forms.opposite(found.exponent, inner.inputs[0]):
            return Scaled(found.mantissa, None, found.factor).times(Scaled(SIGMOID(found.exponent))).value()
    return None


def odds_of_sigmoid(forms: StableForms, node: Apply) -> Variable | None:
    """sigmoid(x) / sigmoid(-x) -> exp(x)."""
    match [forms.open(x).owner for x in node.inputs]:
        case [Apply(scalar.SIGMOID, [a]), Apply(scalar.SIGMOID, [b])] if forms.opposite(a, b):
            return scalar.EXP(a)
    return None


def _mask_of(forms: StableForms, x: Variable) -> Variable | None:
    """Give a condition outside which a `switch` has made x zero."""
    node = forms.open(x).owner if x in forms.masked else None
    match node:
        case None:
            return None
        case Apply(scalar.SELECT, [test, _, zero]) if forms.number(zero) == 0:
            return test
        case Apply(scalar.SELECT, [test, _, _]):
            return ~test
        case Apply(scalar.MUL, factors):
            masks = [mask for factor in factors if (mask := _mask_of(forms, factor)) is not None]
            return masks[0] & masks[1] if len(masks) == 2 else masks[0] if masks else None
    mask = _mask_of(forms, source := node.inputs[0])
    if mask is None or node.op in (scalar.NEG, scalar.DIV) or isinstance(node.op, Cast):
        return mask
    return node.op.make_node(spread_like(mask, source), *node.inputs[1:]).output


def mask_other_factor(forms: StableForms, node: Apply) -> Variable | None:
    """switch(c, a, 0) * y -> switch(c, a * y, 0), since the switch is there to keep out what y holds.

    It gives only the condition, which goes around whatever form the other rules have found.
    """
    if node.op not in (scalar.MUL, scalar.DIV):
        return None
    a, b = node.inputs
    if node.op is scalar.DIV:
        is_needed = a in forms.masked and not forms.number(b)
    else:
        is_needed = any(x in forms.masked and not is_finite(y) for x, y in ((a, b), (b, a)))
    return _mask_of(forms, node.output) if is_needed else None


# The first rule that fits wins.
RULES: dict[object, list[Rule]] = {
    scalar.LOG: [use_stable_log, use_log1p],
    scalar.LOG1P: [use_stable_log],
    scalar.ADD: [use_complement],
    scalar.SUB: [use_complement],
    scalar.MUL: [exp_times_sigmoid, cancel_exponents],
    scalar.DIV: [use_softmax, use_sigmoid, odds_of_sigmoid, cancel_exponents],
}
