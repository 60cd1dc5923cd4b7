"""Reads the parameters of a distribution, and states the conditions that they must meet."""

from __future__ import annotations

from collections.abc import Container
from typing import Any, NamedTuple

import numpy as np

from ...core import FLOATS, Constant, Variable, as_variable, blame, leaves
from ...core.interpreter import Interpreter
from ...core.ops.elemwise import cast
from ...core.ops.scalar import SELECT, like
from ...core.types import INTEGERS, dtype_name, upcast
from ...core.variable import holds_variables
from ..arguments import describe, ensure

_ROUNDING = 2.0**-20  # How far float32 arithmetic may push a probability past 0 or 1.
# How far a total may be from 1. This allows for rounding, and for the habit of scaling by 0.9999.
_SLACK, _FLOAT16_SLACK = 1e-3, 1e-2


class Condition(NamedTuple):
    """All of `ok` must be true. Where it is not, `cause` quotes the elements of `shown` as {0} and {1}."""

    ok: Variable
    shown: list[Variable]
    cause: str
    fix: str

    def imposed(self, draw: Variable, parameters: Container[Variable]) -> Variable:
        """Return the draw with a check in each call. Constants are checked at once instead."""
        if not all(isinstance(x, Constant) for x in leaves([self.ok], parameters)):
            return ensure(draw, *self)
        Interpreter([], [ensure(self.ok, *self)])([])
        return draw


def as_probabilities(value: Any, name: str, ndim: int = 0) -> Variable:
    """Read floats with at least `ndim` axes, as float32 or float64."""
    if value is None or (p := as_variable(value)).ndim < ndim:
        raise TypeError(blame(f"{name} is {value}", f"give probabilities with {ndim} or more axes"))
    if isinstance(p, Constant):
        is_half_literal = isinstance(value, float) and p.dtype == "float16"  # Only because floatX is.
        data = np.asarray(value if is_half_literal else p.data, upcast("float32", p.dtype))
        return Constant(data, p.name, p.broadcastable)
    return cast(p, upcast("float32", p.dtype))


def as_whole(value: Any, name: str) -> Variable:
    """Read integers, as int64 unless they are uint64. Constant floats will do if they are whole."""
    x = as_variable(value if holds_variables(value) or not isinstance(value, float) else np.float64(value))
    dtype = "uint64" if x.dtype == "uint64" else "int64"
    if isinstance(x, Constant) and (x.dtype not in FLOATS or _is_whole(x.data.astype("float64"))):
        return Constant(x.data.astype(dtype))
    if x.dtype in FLOATS:
        cause = f"{name} must hold integers of up to 64 bits, but is {describe(x)}"
        raise TypeError(blame(cause, "cast it to int64"))
    return cast(x, dtype)


def _is_whole(data: np.ndarray) -> bool:
    return bool(((np.trunc(data) == data) & (abs(data) < 2.0**63)).all())


def at_least(x: Variable, name: str, least: int) -> Condition:
    return Condition(x >= least, [x], f"{name} is {{0}}", f"give values of {least} or more")


def at_most(x: Variable, name: str, most: float) -> Condition:
    return Condition(x <= int(most), [x], f"{name} is {{0}}", f"give values of {most:g} or less")


def is_rate(x: Variable, name: str, most: float) -> Condition:
    return Condition(
        (x >= 0) & (x <= like(x, most)), [x], f"{name} is {{0}}", f"give values from 0 to {most:g}"
    )


def is_chance(p: Variable, name: str) -> Condition:
    ok = (p >= like(p, -_ROUNDING)) & (p <= like(p, 1 + _ROUNDING))
    return Condition(ok, [p], f"{name} is {{0}}", "give probabilities from 0 to 1")


def is_finite_range(low: Variable, high: Variable) -> Condition:
    cause = f"the range from {{0}} to {{1}} has no finite width in {low.dtype}"
    return Condition(abs(high - low) < like(low, np.inf), [low, high], cause, "give finite bounds")


def in_order(low: Variable, high: Variable) -> Condition:
    return Condition(low <= high, [low, high], "low is {0}, above high, which is {1}", "swap them")


def fits(x: Variable, name: str, dtype: Any) -> list[Condition]:
    """Require that a draw which can reach `x` does not wrap in its dtype."""
    dtype = dtype_name(dtype)
    if dtype in FLOATS or x.dtype in FLOATS or np.can_cast(x.dtype, dtype):
        return []
    least, most = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype in INTEGERS else (0, 1)
    cause = f"{name} is {{0}}, which does not fit in {dtype}"
    return [Condition((x >= least) & (x <= most), [x], cause, "give a wider dtype")]


def _row_totals(p: Variable) -> Variable:
    """Add up the last axis. A negative element gives NaN, so that one check of the totals serves for all."""
    return SELECT(p >= 0, p, like(p, np.nan)).sum(-1)


_BAD_TOTAL = "a row of {name} adds up to {{0}}, where a negative element counts as NaN"


def is_normalised(p: Variable, name: str, given: Any) -> Condition:
    """Make the condition that each row adds up to 1.

    `given` is the argument that `p` was read from, whose dtype says how much it was rounded.
    """
    total, is_half = _row_totals(p), getattr(given, "dtype", None) == "float16"
    ok = abs(total - 1) <= like(p, _FLOAT16_SLACK if is_half else _SLACK)
    fix = f"give probabilities that add up to 1, such as {name} / {name}.sum(-1, keepdims=True)"
    return Condition(ok, [total], _BAD_TOTAL.format(name=name), fix)


def are_weights(p: Variable, name: str) -> Condition:
    total, fix = _row_totals(p), "give finite weights of 0 or more, and in each row one above 0"
    return Condition((total > 0) & (total < like(p, np.inf)), [total], _BAD_TOTAL.format(name=name), fix)


def has_enough(p: Variable, count: Variable) -> Condition:
    possible = (p > 0).sum(-1)
    cause = "{1} different outcomes are asked for, but a row of p makes only {0} possible"
    return Condition(possible >= count, [possible, count], cause, "ask for fewer")
