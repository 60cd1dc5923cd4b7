"""Running error bounds: how far the order of a sum or a product can move it, given its very terms.

Terms lie along the last axis. With u for half an epsilon, a sum whose terms each pass through at most d
additions is within d u sum(|terms|) of the exact one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...codegen.ir.expressions import Fold, identity_of
from .intervals import Interval, applied, exactly

COMPENSATED_DEPTH = 3  # Kahan's sum is as good as so few additions, however long it is.
_TEAM_DEPTH = 10  # The lanes of a team then add up their totals in a tree.
_UFUNCS = {"add": np.add, "mul": np.multiply, "maximum": np.maximum, "minimum": np.minimum}


def folded(fold: Fold, operands: Sequence[Interval], is_reference: bool) -> Interval:
    """Bound a fold as a GPU's kernel may compute it; or as references do, which add in float64."""
    if fold.op == "dot":
        return _dot(fold, operands, is_reference)
    [terms] = operands
    if fold.op == "argsort":
        ranks = exactly(np.argsort(terms.low, kind="stable"))
        low, high = terms.each(lambda end: np.take_along_axis(end, ranks.low, -1))
        reach = np.maximum.accumulate(high, -1)[:, :-1]
        may_swap = (reach >= low[:, 1:]) & ((reach > low[:, :-1]) | (high[:, 1:] > low[:, 1:]))
        return ranks.unknown_where(may_swap.any(-1, keepdims=True) | np.any(terms.is_unknown()))
    is_float = np.dtype(fold.dtype).kind == "f"
    if is_float and fold.op == "mul":
        return _product(fold, terms)
    if is_float and fold.op == "add":
        count = terms.low.shape[-1]
        if fold.running or terms.low.dtype != "float32":
            error = count * _unit(fold.dtype)
        else:
            tree = 0 if is_reference else min(math.log2(count + 1), _TEAM_DEPTH)
            error = (COMPENSATED_DEPTH + tree + count * _unit("float32")) * _unit("float32")
        return summed(terms, _combiner(fold, "add", "float64"), error + count * _unit("float64"), fold.dtype)
    combine, either = _combiner(fold, fold.op, fold.dtype), _combiner(fold, "maximum", "bool")
    result = terms.each(combine)
    if is_float and not result.low.all():  # Which zero is the greater depends on the order.
        result = Interval(result.low, result.high.copy())
    if terms.is_exact or not (is_float or fold.op in ("add", "mul")):
        return result
    return result.unknown_where(either(terms.is_wide() if fold.op == "mul" else terms.is_unknown()))


def _unit(dtype: str) -> float:
    return float(np.finfo(dtype).eps) / 2


def _combiner(fold: Fold, op: str, dtype: str) -> Callable[[np.ndarray], Any]:
    ufunc, start = _UFUNCS[op], identity_of(op, dtype).value
    if fold.running:
        return lambda terms: ufunc.accumulate(terms, -1, dtype)
    return lambda terms: ufunc.reduce(terms, -1, dtype, keepdims=True, initial=start) if terms.ndim else terms


def _magnitudes(terms: Interval) -> np.ndarray:
    """Zero for what is not finite, since then the result is not either, in whatever order."""
    sizes = abs(terms.low) if terms.is_exact else np.maximum(abs(terms.low), abs(terms.high))
    if np.isfinite(sizes.max(initial=0)):
        return sizes
    return np.maximum(*(np.where(np.isfinite(end), abs(end), 0) for end in terms))


def _around(totals: Interval, error: Any, may_overflow: Any, dtype: str) -> Interval:
    low, high = (totals.low - error).astype(dtype), (totals.high + error).astype(dtype)
    return Interval(low, high).unknown_where(may_overflow | (np.isnan(low) != np.isnan(high)))


def summed(terms: Interval, add: Callable[[np.ndarray], Any], relative_error: Any, dtype: str) -> Interval:
    """`add` sums terms in float64, and the error is a share of sum(|terms|)."""
    size = add(_magnitudes(terms))
    may_overflow = size * (1 + relative_error) > np.finfo(terms.low.dtype).max
    return _around(terms.each(add), relative_error * size, may_overflow, dtype)


def _dot(fold: Fold, operands: Sequence[Interval], is_reference: bool) -> Interval:
    """A kernel adds in C order, perhaps in parts. So each total is the gap between two prefix sums."""
    a, b = (operand.low for operand in operands)
    products, count = exactly(np.multiply(a, b, dtype="float64")), a.shape[-1]
    add, info = _combiner(fold, "add", "float64"), np.finfo(fold.dtype)
    size = add(_magnitudes(products))
    if is_reference or fold.dtype == "float64":
        error = (COMPENSATED_DEPTH * _unit(fold.dtype) + 2 * count * _unit("float64")) * size
    else:
        prefixes = np.cumsum(products.low, -1)
        reach = prefixes.max(-1, keepdims=True, initial=0) - prefixes.min(-1, keepdims=True, initial=0)
        roundings = np.count_nonzero(products.low, -1, keepdims=True) * _unit(fold.dtype)
        error = np.where(np.isfinite(reach), roundings * reach, 0) * (1 + 2 * roundings)
    underflow = count * float(info.smallest_subnormal) * (size > 0)
    return _around(products.each(add), error + underflow, size + error > info.max, fold.dtype)


def _product(fold: Fold, terms: Interval) -> Interval:
    multiply, info = _combiner(fold, "mul", "float64"), np.finfo(fold.dtype)
    least, most = sizes = applied("abs", str(terms.low.dtype), [terms])
    error = 2 * terms.low.shape[-1] * _unit(fold.dtype)
    low, high = multiply(least) * (1 - error), multiply(most) * (1 + error)
    is_negative = multiply(np.where(terms.high < 0, -1, 1)) < 0
    low = np.where(multiply((terms.low >= 0) | (terms.high < 0) | np.isnan(terms.low)), low, -high)
    result = Interval(np.where(is_negative, -high, low), np.where(is_negative, -low, high))
    # In another order, a partial product might overflow or vanish.
    highest = multiply(np.maximum(_magnitudes(sizes), 1))
    lowest = multiply(np.where(least > 0, np.minimum(least, 1), 1))
    return _around(result, 0, (highest > info.max / 2) | (lowest < 2 * info.smallest_normal), fold.dtype)
