"""Finds the exponentials in a formula, and writes it as a `Scaled`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ..core import Apply, Variable
from ..core.control.branches import IfElse
from ..core.control.loops import Scan
from ..core.op import HasSignAndLog
from ..core.ops import scalar, special
from ..core.ops.composite import LogSoftmax, LogSumExp, Softmax
from ..core.ops.contraction import Contract
from ..core.ops.elemwise import cast
from ..core.ops.joining import Concatenate
from ..core.ops.reduction import Reduce
from ..core.ops.scalar import ABS, EXP, EXPM1, LOG1P, SELECT, SIGMOID, SIGN, SOFTPLUS, like
from ..core.ops.views import dimshuffle
from ..core.walk import with_inputs
from . import scaled
from .reading import Sum
from .scaled import Scaled, as_fixed, number_like, plus_number, spread_like, times_number

if TYPE_CHECKING:
    from .forms import StableForms

# Operations whose results can overflow or vanish, and are worth taking apart in any quotient.
EXPONENTIALS = {EXP, EXPM1, scalar.EXP2, scalar.COSH, scalar.SINH, scalar.ERF, scalar.ERFC, scalar.POW}
# Those that are taken apart only under a logarithm or in a quotient of two, since they cost more that way.
UNDER_LOG = {SIGMOID, SOFTPLUS, scalar.TANH, special.GAMMA}

_SOFTPLUS_TAIL = {"float16": -8.0, "float32": -17.0, "float64": -37.0}  # Below this it is exp(x).


def complement(node: Apply, weight: float) -> Variable | None:
    """Give `1 + weight * y`, for the node's result y, in a form that does not cancel."""
    match node.op, weight, node.inputs:
        case scalar.SIGMOID, -1, [x]:
            return SIGMOID(-x)
        case scalar.EXP, -1, [x]:
            return -EXPM1(x)
        case scalar.EXPM1, 1, [x]:
            return EXP(x)
        case scalar.ERF, 1 | -1, [x]:
            return scalar.ERFC(times_number(x, -weight))
        case scalar.ERFC, -0.5, [x]:
            return scalar.ERFC(-x) / 2
        case scalar.TANH, 1 | -1, [x]:
            return 2 * SIGMOID(times_number(x, 2 * weight))
    return None


def _expm1(x: Variable) -> Scaled:
    is_far = ABS(x) > 0.75
    rest = scalar.MAXIMUM(x, 0) + LOG1P(-EXP(-ABS(x)))
    return Scaled(SELECT(is_far, SIGN(x), EXPM1(x)), SELECT(is_far, rest, 0), has_zeros=True, overflows=True)


def _cosh(x: Variable) -> Scaled:
    is_far = ABS(x) > 1  # Nearer to zero, the slopes of two exponentials would cancel.
    mantissa = SELECT(is_far, (1 + EXP(-2 * ABS(x))) / 2, scalar.COSH(x))
    return Scaled(mantissa, SELECT(is_far, ABS(x), 0), overflows=True)


def _erfc(x: Variable) -> Scaled:
    is_far = x > 1
    return Scaled(SELECT(is_far, special.ERFCX(x), scalar.ERFC(x)), -SELECT(is_far, x * x, 0))


def _softplus(x: Variable) -> Scaled:
    is_far = x < like(x, _SOFTPLUS_TAIL[x.dtype])
    shift = as_fixed(SELECT((x < -1) & ~is_far, -x, 0))  # It keeps the mantissa near 1, and cancels.
    wide = "float32" if x.dtype == "float16" else x.dtype  # A gradient is scaled up before it is scaled down.
    near = cast(SOFTPLUS(cast(x, wide)) * EXP(cast(shift, wide)), x.dtype)
    return Scaled(SELECT(is_far, 1, near), SELECT(is_far, x, -shift))


class Search:
    """One search, on behalf of a logarithm or of a quotient. Its methods give None for an ordinary value.

    `outermost` marks the sum that the logarithm or the quotient takes. Only that one may have ordinary
    terms, so that a whole network is not rewritten because an exponential was once added to a layer.
    A `thorough` search also takes apart sigmoids and softmaxes, as one for a logarithm always does.
    """

    def __init__(self, forms: StableForms, for_log: bool, thorough: bool = False) -> None:
        self.forms, self.for_log, self.is_thorough = forms, for_log, for_log or thorough
        self.candidates = forms.under_log if self.is_thorough else forms.exponential
        self._found: dict[tuple[Variable, float, float, bool], Scaled | None] = {}

    def of(
        self, x: Variable, weight: float = 1, constant: float = 0, outermost: bool = False
    ) -> Scaled | None:
        """Write `constant + weight * x`."""
        if (key := (x, weight, constant, outermost)) not in self._found:
            self._found[key] = self._of_sum(*key)
        return self._found[key]

    def _of_sum(self, x: Variable, weight: float, constant: float, outermost: bool) -> Scaled | None:
        total = self.forms.sum_of(x, self.candidates, weight, constant)
        if len(total.terms) == 1:
            [(weight, term)] = total.terms
            return self._of_term(term, weight, total.constant, outermost)
        complements: dict[Variable, Scaled | None] = {}
        if total.constant:  # It may belong to the terms, as in `(1 + erf(a)) + (1 + erf(b))`.

            def is_term(part: Variable) -> bool:
                return complements.setdefault(part, self._of_complement(part)) is not None

            total = self.forms.sum_of(x, self.candidates, weight, constant, is_term)
        return self._added(self.parts(total, complements), x, outermost)

    def _of_complement(self, x: Variable) -> Scaled | None:
        """Write a sum such as `1 + erf(a)`, which would cancel if its term were taken alone."""
        node = self.forms.open(x).owner
        if node is None or all(self.forms.number(k) is None for k in node.inputs):
            return None
        match self.forms.sum_of(x, self.candidates):
            case constant, [(weight, term)] if weight * constant < 0 or self.of(term) is None:
                return self._of_term(term, weight, constant, False)
        return None

    def parts(self, total: Sum, known: Mapping[Variable, Scaled | None] | None = None) -> list[Scaled]:
        found = [
            ((known or {}).get(x) or self._of_term(x, 1, 0, False) or Scaled.plain(x)).weighted(weight)
            for weight, x in total.terms
        ]
        return found + [Scaled(factor=total.constant)] * bool(total.constant)

    def _added(self, parts: Sequence[Scaled], model: Variable, outermost: bool) -> Scaled | None:
        ordinary = [part for part in parts if part.exponent is None]
        if len(ordinary) == len(parts) or not all(part.summable for part in parts):
            return None
        if ordinary and not any(part.overflows for part in parts):
            return None
        if not outermost and any(part.mantissa is not None for part in ordinary):
            return None
        if self.for_log and outermost and len(ordinary) == 1 and all(x.is_exponential for x in parts):
            rest = [part.weighted(1 / ordinary[0].factor) for part in parts if part.exponent is not None]
            total = rest[0] if len(rest) == 1 else scaled.added(rest, model)
            return Scaled(None, SOFTPLUS(total.logarithm()), ordinary[0].factor, overflows=True)
        return scaled.added(parts, model)

    def _of_term(self, x: Variable, weight: float, constant: float, outermost: bool) -> Scaled | None:
        if x not in self.candidates:
            return None
        x = self.forms.open(x)
        node = x.owner
        if node is None:
            return self._from_outside_loop(x, weight, constant, outermost)
        if isinstance(node.op, Scan):
            return self._from_inside_loop(x, weight, constant, outermost)
        if places := self._passed_on(node, x.index):
            return self._passed(x, places, weight, constant, outermost)
        if constant and (whole := complement(node, weight / constant)) is not None:
            return self.of(self.forms.noted(whole), constant)
        if weight == -constant and self.for_log and (angle := self._under_tanh_squared(node)) is not None:
            cosh = _cosh(angle)  # 1 - tanh² = 1 / cosh².
            return replace(Scaled(factor=constant).over(cosh.times(cosh)), overflows=False)
        found = self._of_node(node, outermost and not constant)
        if found is None or not constant:
            return found and found.weighted(weight)
        return self._added([found.weighted(weight), Scaled(factor=constant)], x, outermost)

    def _under_tanh_squared(self, node: Apply) -> Variable | None:
        match node:
            case Apply(scalar.MUL, [x, y]) if self.forms.same(x, y):
                pass
            case Apply(scalar.POW, [x, power]) if self.forms.number(power) == 2:
                pass
            case _:
                return None
        inner = self.forms.open(x).owner
        return inner.inputs[0] if inner and inner.op is scalar.TANH else None

    def _passed_on(self, node: Apply, output: int) -> Sequence[int]:
        """Give the inputs of a node whose result is made of their elements, unchanged."""
        if isinstance(node.op, IfElse):
            return [1 + output, 1 + len(node.outputs) + output]
        if isinstance(node.op, Concatenate):
            return range(len(node.inputs))
        return [1, 2] if node.op is SELECT else [0] if self.forms.is_move(node) else []

    def _passed(
        self, x: Variable, places: Sequence[int], weight: float, constant: float, outermost: bool
    ) -> Scaled | None:
        assert x.owner
        node, parts = x.owner, {}
        for k in places:
            if (value := self.forms.number(node.inputs[k])) is not None:
                parts[k] = Scaled(factor=constant + weight * value, has_zeros=True)
            elif found := self.of(node.inputs[k], weight, constant, outermost):
                parts[k] = found
            elif outermost or (self.is_thorough and not self.for_log):  # The other parts may still vanish.
                parts[k] = Scaled.plain(plus_number(times_number(node.inputs[k], weight), constant))
            else:
                return None
        if all(part.exponent is None for part in parts.values()):
            return None

        def passed(pieces: dict[int, Variable | None]) -> Variable:
            inputs = list(node.inputs)
            for k, piece in pieces.items():
                inputs[k] = spread_like(number_like(inputs[k], 0) if piece is None else piece, inputs[k])
            return with_inputs(node, inputs).outputs[x.index]

        exponent, first = passed({k: part.exponent for k, part in parts.items()}), parts[places[0]]
        if all(part.mantissa is None and part.factor == first.factor for part in parts.values()):
            return replace(first, exponent=exponent).joined(list(parts.values()))
        mantissa = passed({k: part.coefficient(node.inputs[k]) for k, part in parts.items()})
        return Scaled(mantissa, exponent).joined(list(parts.values()))

    def _from_inside_loop(
        self, x: Variable, weight: float, constant: float, outermost: bool
    ) -> Scaled | None:
        """Have a twin of the loop stack the mantissa and the exponent of the step's result."""
        assert x.owner
        body = self.forms.body_of(x.owner)
        assert body.loop
        loop, position = body.loop, x.index - len(body.loop.carries)
        if not 0 <= position < len(loop.stacked):
            return None
        result, body.looked = loop.stacked[position], []
        found = Search(body, self.for_log, self.is_thorough).of(result, weight, constant, outermost)
        if found is None:
            return None
        pieces = {v: spread_like(v, result) for v in (found.mantissa, found.exponent) if v is not None}
        stacks = replace(loop, stacked=[*loop.stacked, *pieces.values()]).build().stacks
        return found.with_pieces(lambda piece: stacks[pieces[piece]])

    def _from_outside_loop(
        self, x: Variable, weight: float, constant: float, outermost: bool
    ) -> Scaled | None:
        """Give the loop the mantissa and the exponent of one of its inputs, as further inputs."""
        loop, around = self.forms.loop, self.forms.around
        if loop is None or around is None:
            return None
        given = loop.sequences if x in loop.sequences else loop.constants
        search = Search(around, self.for_log, self.is_thorough)
        found = search.of(given[x], weight, constant, outermost) if x in given else None

        def inside(piece: Variable) -> Variable:
            given[inner := x.type()] = spread_like(piece, given[x])
            return inner

        return found and found.with_pieces(inside)

    def of_factor(self, x: Variable) -> Scaled:
        """Write x, even if it is ordinary."""
        value = self.forms.number(x)
        return Scaled(factor=value) if value else self.of(x) or Scaled.plain(x)

    def _of_node(self, node: Apply, outermost: bool) -> Scaled | None:
        found = self._of_function(node) or self._of_arithmetic(node, outermost)
        found = found or (self._of_costly_function(node) if self.is_thorough else None)
        return None if found is None or found.exponent is None else found

    def _of_function(self, node: Apply) -> Scaled | None:
        x = node.inputs[-1]
        match node.op:
            case scalar.EXP:
                return Scaled(None, x, overflows=True)
            case scalar.EXP2:
                return Scaled(None, times_number(x, math.log(2)), overflows=True)
            case scalar.POW if (base := self.forms.number(node.inputs[0]) or 0) > 0 and base != 1:
                return Scaled(None, times_number(x, math.log(base)), overflows=True)
            case scalar.EXPM1:
                return _expm1(x)
            case scalar.COSH:
                return _cosh(x)
            case scalar.SINH:
                size = SELECT(x < 0, -x, x)  # Unlike `abs`, it has a slope at 0.
                return Scaled(SELECT(x < 0, 1, -1) * EXPM1(-2 * size), size, 0.5, True, True)
            case scalar.ERFC:
                return _erfc(x)
        return None

    def _of_costly_function(self, node: Apply) -> Scaled | None:
        x = node.inputs[0]
        match node.op:
            case scalar.SIGMOID if self.for_log:
                return Scaled(None, -SOFTPLUS(-x))
            case scalar.SIGMOID:  # This exponent is not rounded, so a quotient keeps all its digits.
                return Scaled(SIGMOID(SELECT(x < 0, -x, x)), SELECT(x < 0, x, 0))
            case scalar.SOFTPLUS:
                return _softplus(x)
            case special.GAMMA if self.for_log:
                sign = SELECT(x > 0, 1, SIGN(node.output))
                return Scaled(sign, special.GAMMALN(x), overflows=True)
            case Softmax() if node.op == Softmax():
                return Scaled(None, LogSoftmax()(x))
            case Reduce("prod", axes) if self.for_log:
                return scaled.multiplied(self.of_factor(x), x, axes)
            case HasSignAndLog() as op if self.for_log:
                sign, size = op.sign_and_log(node)
                return Scaled(sign, size, summable=False)
        return None

    def _of_arithmetic(self, node: Apply, outermost: bool) -> Scaled | None:
        match node:
            case Apply(scalar.MUL | scalar.DIV, [a, b]) if all(a.broadcastable) != all(b.broadcastable) and (
                self.of(b if all(a.broadcastable) else a) is None
            ):
                return None  # As in `StableForms._classify`, a scalar gain alone is not worth it.
            case Apply(scalar.MUL | scalar.MASKING_MUL, [a, b]):
                return self.of_factor(a).times(self.of_factor(b))
            case Apply(scalar.DIV, [a, b]):
                return self.of_factor(a).over(self.of_factor(b))
            case Apply(scalar.ABS, [x]) if found := self.of(x):
                size = None if found.mantissa is None else ABS(found.mantissa)
                return replace(found, mantissa=size, factor=abs(found.factor))
            case Apply(scalar.SQRT, [x]) if found := self.of(x):
                return self._power(found, x, number_like(x, 0.5))
            case Apply(scalar.POW, [x, power]) if found := self.of(x):
                return self._power(found, x, power)
            case Apply(Reduce("sum", axes), [x]) if (found := self.of(x)) and found.summable:
                return self._summed(found, node, axes, outermost)
            case Apply(Contract() as op):
                return self._product(node, op)
        return None

    def _power(self, base: Scaled, x: Variable, power: Variable) -> Scaled | None:
        known = self.forms.number(power)
        if base.is_exponential:  # 0 ** 0 is 1.
            exponent = scalar.chain(power, base.logarithm())
            return replace(base, exponent=exponent, factor=1, overflows=base.overflows or (known or 0) < 0)
        if not known or base.exponent is None:
            return None
        mantissa, exponent = base.coefficient(x) ** power, times_number(base.exponent, known)
        return replace(base, mantissa=mantissa, exponent=exponent, factor=1)

    def _summed(self, x: Scaled, node: Apply, axes: tuple[int, ...], outermost: bool) -> Scaled:
        assert x.exponent is not None
        if x.mantissa is None and self.forms.unshifted(x.exponent, axes) is not x.exponent:
            return Scaled(node.output)  # Its author has taken the maximum off already.
        terms = self.forms.open(node.inputs[0]).owner
        if not self.for_log and terms and terms.op == Softmax() and terms.output.ndim - 1 in axes:
            return Scaled(node.output)  # Whole rows add up to 1.
        if x.mantissa is None and self.for_log and outermost:
            return replace(x, exponent=LogSumExp(axes)(x.exponent))
        return scaled.summed(x, node.inputs[0], axes)

    def _product(self, node: Apply, op: Contract) -> Scaled | None:
        operands, shifts = list(node.inputs), []
        for k, labels in enumerate((op.left, op.right)):
            found = Search(self.forms, False).of(operands[k])
            if found and found.overflows:
                axes = [axis for axis, name in enumerate(labels) if name not in op.result]
                operands[k], shift = scaled.in_range(found, operands[k], axes)
                kept = [name for name in labels if name in op.result]
                shifts.append(dimshuffle(shift, [kept.index(n) if n in kept else "x" for n in op.result]))
        if not shifts:
            return None
        exponent = shifts[0] if len(shifts) == 1 else shifts[0] + shifts[1]
        return Scaled(with_inputs(node, operands).output, exponent, has_zeros=True, overflows=True)
