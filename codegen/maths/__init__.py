"""Scalar operations written once, for every dialect, in terms of the primitives in `values`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from ..ir.dtypes import held_as
from ..ir.expressions import Expr, Parameter
from . import (
    error_function,
    exact,
    exponentials,
    gamma,
    inverses,
    logarithms,
    philox,
    powers,
    special,
    trigonometry,
)
from .values import Value, WithFallback

PARAMETER_NAMES = "abcd"

_BY_KIND: Mapping[str, Mapping[str, Callable[..., Value | WithFallback]]] = {
    "b": exact.BOOL,
    "i": exact.SIGNED,
    "u": {**exact.UNSIGNED, "philox": philox.philox},
    "f": {
        **exact.FLOAT,
        **special.FLOAT,
        "exp": exponentials.exp,
        "exp2": exponentials.exp2,
        "expm1": exponentials.expm1,
        "tanh": exponentials.tanh,
        "sigmoid": exponentials.sigmoid,
        "sinh": exponentials.sinh,
        "cosh": exponentials.cosh,
        "log": logarithms.log,
        "log2": logarithms.log2,
        "log10": logarithms.log10,
        "log1p": logarithms.log1p,
        "softplus": logarithms.softplus,
        "erf": error_function.erf,
        "sin": trigonometry.sin,
        "cos": trigonometry.cos,
    },
}

# libm takes one element at a time, which matters only where there are vectors. It also misses factorials.
_FOR_CPUS: Mapping[str, Callable[..., Value | WithFallback]] = {
    **inverses.FLOAT,
    "erfc": special.erfc,
    "gammaln": gamma.gammaln,
    "gamma": powers.gamma,
}
_WITH_FMA: Mapping[str, Callable[..., Value | WithFallback]] = {**_FOR_CPUS, "pow": powers.power}


@dataclass(frozen=True)
class Definition:
    """An expression of parameters named from `PARAMETER_NAMES`. Where `beyond` holds, use libm instead."""

    result: Expr
    beyond: Expr | None = None


@cache
def definition(
    op: str, dtype: str, operand_dtypes: tuple[str, ...], on_gpu: bool = False, fuses: bool = False
) -> Definition | None:
    """Return None for a primitive. `fuses` says that `fma` rounds once."""
    names = zip(operand_dtypes, PARAMETER_NAMES, strict=False)
    operands = [Value(Parameter(operand_dtype, name)) for operand_dtype, name in names]
    if op == "cast":
        return Definition(exact.cast(operands[0], dtype).expr)
    kind = np.dtype(held_as(operand_dtypes[-1])).kind
    own = powers.FLOAT if on_gpu else _WITH_FMA if fuses else _FOR_CPUS
    function = (own if kind == "f" and op in own else _BY_KIND[kind]).get(op)
    if function is None:
        return None
    made = function(*operands)
    if isinstance(made, WithFallback):
        return Definition(made.value.expr, made.beyond.expr)
    return Definition(made.expr)
