"""Interval arithmetic: for each element, the least and the greatest value that a sound kernel could compute.

IEEE rounding is monotone, so the ends are computed in the kernel's own dtypes and nothing is added for it.
A formula of exact operands therefore has one right answer, denormal or not. Width comes only from the order
of a fold (see `folds`) and from the last bits of functions such as `exp`. It then passes through comparisons
and narrow roundings, which have two right answers only where the interval holds their boundary.

A float is surely NaN where both ends are. From minus to plus infinity it is unknown, and may be NaN too.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...codegen.maths.special import FORMULAS
from ...core.ops.elemwise import converted
from ...core.ops.random import philox_block
from ...core.ops.rounding import BINADE, ROUNDINGS
from ...core.ops.scalar import BY_NAME

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{op.name: op.reference for op in (BINADE, *ROUNDINGS.values())},
    "philox": lambda *words: philox_block(*(word.astype("uint64") for word in words))[0],
    "fma": lambda a, b, c: a * b + c,  # Of integers.
    "shift_right": np.right_shift,
    "quotient": lambda a, b: (a - np.fmod(a, b)) // b,
    "remainder": np.fmod,
}
# Each has one right answer, and is extreme at the ends of its operands' intervals or at zero.
_MONOTONE = {
    *("add", "sub", "mul", "div", "neg", "abs", "sign", "sqrt", "maximum", "minimum", "floordiv", "mod"),
    *("floor", "ceil", "trunc", "rint", "round_away", "cast", "lt", "le", "gt", "ge", "isnan", "isinf"),
    *(op.name for op in (BINADE, *ROUNDINGS.values())),
}
# The error allowed to other functions, in units of the dtype's epsilon. In float64 it includes NumPy's.
_EPSILONS, _SPECIAL_EPSILONS = {"float32": 4, "float64": 8}, {"float32": 16, "float64": 96}
_WHOLE_LIMITS = {"float32": 2**24, "float64": 2**48}  # Beyond these, NumPy's own result may be off by one.
_GAMMAS = {"gamma", "gammaln", "psi", "tri_gamma"}
_ABSOLUTE = {"psi", "j0", "j1", "gammaln"}  # Their error is relative to 1 where the result is smaller.


class Interval(NamedTuple):
    low: np.ndarray
    high: np.ndarray  # The very array `low`, if every element is known exactly.

    @property
    def is_exact(self) -> bool:
        return self.low is self.high

    def each(self, function: Callable[[np.ndarray], Any]) -> Interval:
        """Apply a function that never decreases."""
        low = function(self.low)
        return Interval(low, low if self.is_exact else function(self.high))

    def is_wide(self) -> np.ndarray:
        return self.low < self.high

    def is_unknown(self) -> Any:
        """Where it may be NaN or not; for an integer, where arithmetic on it may wrap or not."""
        if self.is_exact or self.low.dtype == bool:
            return np.False_
        least, most = _range_of(self.low.dtype)
        if self.low.dtype.kind == "f":
            return (self.low == least) & (self.high == most)
        return self.is_wide() & ((self.low == least) | (self.high == most))

    def unknown_where(self, mask: Any) -> Interval:
        if not np.any(mask):
            return self
        least, most = _range_of(self.low.dtype)
        return Interval(np.where(mask, least, self.low), np.where(mask, most, self.high))

    def holds(self, values: np.ndarray) -> Any:
        inside = (self.low <= values) & (values <= self.high)
        if values.dtype.kind == "f":
            inside |= np.isnan(values) & (np.isnan(self.low) | self.is_unknown())
        return inside


def exactly(values: np.ndarray) -> Interval:
    return Interval(values, values)


def _range_of(dtype: np.dtype[Any]) -> np.ndarray:
    if dtype.kind in "iu":
        return np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    return np.array([-np.inf, np.inf] if dtype.kind == "f" else [False, True], dtype)


def hull(samples: Sequence[np.ndarray]) -> Interval:
    """The least interval that holds them all."""
    if len(samples) == 1:
        return exactly(samples[0])
    result = Interval(functools.reduce(np.minimum, samples), functools.reduce(np.maximum, samples))
    if result.low.dtype.kind != "f" or not (some_nan := np.isnan(result.low)).any():
        return result
    return result.unknown_where(some_nan & ~np.isnan(functools.reduce(np.fmin, samples)))


def _anywhere(masks: Iterable[Any]) -> Any:
    return functools.reduce(np.logical_or, masks)


def applied(op: str, dtype: str, operands: Sequence[Interval]) -> Interval:
    """Bound a scalar operation whose result has this dtype."""
    if op == "select":
        return _selected(*operands)
    if dtype == "bfloat16":  # Its ends are kept as float32s.
        op, dtype = "round_bfloat16", "float32"
    if op == "cast" and dtype == "bool":
        op, operands = "ne", [*operands, exactly(np.zeros((), operands[0].low.dtype))]
    if op in ("eq", "ne"):
        result = _equal(*operands)
        result = result if op == "eq" else Interval(*result.each(np.invert)[::-1])
    elif op in _MONOTONE or all(x.low.dtype == bool for x in operands):
        result = _at_extremes(op, dtype, operands)
    elif np.dtype(dtype).kind == "f" and op != "bitcast":
        result = _fused(dtype, operands) if op == "fma" else _approximated(op, dtype, operands)
    else:
        result = exactly(_function(op, dtype)(*(x.low for x in operands)))
        result = result.unknown_where(_anywhere(x.is_wide() for x in operands))
    return result.unknown_where(_anywhere(x.is_unknown() for x in operands))


def _function(op: str, dtype: str) -> Callable[..., np.ndarray]:
    if op == "cast":
        return lambda x: converted(x, dtype)
    if op == "bitcast":
        return lambda x: x.view(dtype)
    reference = _FUNCTIONS.get(op) or BY_NAME[op].reference
    return lambda *operands: np.asarray(reference(*operands)).astype(dtype, copy=False)


def _selected(condition: Interval, chosen: Interval, otherwise: Interval) -> Interval:
    outcomes = []
    for test in condition[: 2 - condition.is_exact]:
        low = np.where(test, chosen.low, otherwise.low)
        is_exact = chosen.is_exact and otherwise.is_exact
        outcomes.append(Interval(low, low if is_exact else np.where(test, chosen.high, otherwise.high)))
    return outcomes[0] if condition.is_exact else hull([*outcomes[0], *outcomes[1]])


def _equal(a: Interval, b: Interval) -> Interval:
    if a.is_exact and b.is_exact:
        return exactly(a.low == b.low)
    return Interval((a.low == b.high) & (a.high == b.low), (a.low <= b.high) & (b.low <= a.high))


def _nearest_zero(x: Interval) -> np.ndarray:
    return np.asarray(np.clip(np.zeros((), x.low.dtype), x.low, x.high))


def _at_extremes(op: str, dtype: str, operands: Sequence[Interval]) -> Interval:
    turns = op in ("abs", "binade")
    ends = [[x.low] if x.is_exact else [*x, _nearest_zero(x)] if turns else [*x] for x in operands]
    result = hull([*itertools.starmap(_function(op, dtype), itertools.product(*ends))])
    if result.is_exact:
        return result
    last = operands[-1]
    if op in ("div", "floordiv", "mod") and not last.is_exact:  # Even a sure zero may have either sign.
        result = result.unknown_where((last.low <= 0) & (last.high >= 0))
    if op == "mod":
        quotient = _at_extremes("floordiv", dtype, operands)
        is_uncountable = (quotient.high + 1 == quotient.high) & _anywhere(x.is_wide() for x in operands)
        result = result.unknown_where(quotient.is_wide() | is_uncountable)
    if op == "binade":
        result = result.unknown_where(last.is_wide() & (np.isinf(last.low) | np.isinf(last.high)))
    return result


def _fused(dtype: str, operands: Sequence[Interval]) -> Interval:
    """Bound a fused multiply-add. NumPy has none, so it is taken in float64, with two roundings."""
    a, b, c = (x.each(lambda end: end.astype("float64")) for x in operands)
    product, info = _at_extremes("mul", "float64", [a, b]), np.finfo("float64")
    total = _at_extremes("add", "float64", [product, c])
    size = functools.reduce(np.maximum, map(abs, (*product, *total)))
    slack = np.where(np.isfinite(size), 2 * info.eps * size + info.smallest_subnormal, 0)
    may_overflow = np.isinf(size) & np.isfinite(a.low) & np.isfinite(b.low) & (dtype == "float64")
    result = Interval((total.low - slack).astype(dtype), (total.high + slack).astype(dtype))
    return result.unknown_where(may_overflow | product.is_unknown())


def _approximated(op: str, dtype: str, operands: Sequence[Interval]) -> Interval:
    """Bound a function that is smooth but for poles, by its values in float64 at a few points.

    Between points so close it bends by less than it moves. Where it moves far, it may have passed a pole.
    """
    wide = [x.each(lambda end: end.astype("float64")) for x in operands]
    points = [
        [x.low]
        if x.is_exact
        else [*x, _nearest_zero(x), np.where(x.is_wide(), x.low / 2 + x.high / 2, x.low)]
        for x in wide
    ]
    low, high = found = hull([*itertools.starmap(_function(op, "float64"), itertools.product(*points))])
    info, is_special = np.finfo(dtype), op in FORMULAS or op in _GAMMAS
    relative = (_SPECIAL_EPSILONS if is_special else _EPSILONS)[dtype] * float(info.eps)
    absolute = relative * (1 if op in _ABSOLUTE else float(info.smallest_normal))
    size = np.minimum(np.maximum(abs(low), abs(high)), np.finfo("float64").max)
    slack, is_wild = relative * size + absolute, np.False_
    if op == "pow":  # It promises a whole result of whole operands exactly.
        is_inexact = _anywhere(x.is_wide() | (x.low != np.rint(x.low)) for x in (*wide, found))
        slack = np.where(is_inexact | (size > _WHOLE_LIMITS[dtype]) | (size < 1), slack, 0)
    if not found.is_exact:
        spread = np.where(found.is_wide(), high - low, 0)
        slack = slack + spread
        is_wild = _anywhere([8 * spread > 1 + np.minimum(abs(low), abs(high)), *(b - a > 1 for a, b in wide)])
    if op == "pow":  # Only whole powers of a negative base are numbers, and only 1 has a power of NaN.
        base, power = wide
        is_wild = is_wild | ((base.low < 0) & power.is_wide()) | (base.is_wide() & ~np.isfinite(power.low))
        if not base.is_exact:  # As in a division.
            is_wild = is_wild | ((base.low <= 0) & (base.high >= 0) & (power.low < 0))
    if op in _GAMMAS:  # Each has a pole at every whole number up to zero.
        is_wild = is_wild | (wide[0].is_wide() & (np.ceil(wide[0].low) <= np.minimum(wide[0].high, 0)))
    return Interval((low - slack).astype(dtype), (high + slack).astype(dtype)).unknown_where(is_wild)
