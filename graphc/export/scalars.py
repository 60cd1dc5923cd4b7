"""Elementwise operations and casts: for each kind of dtype, a table from the scalar operation's name."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from ..core import FLOATS, Apply, Op
from ..core.ops import scalar
from ..core.types import INTEGERS
from . import functions, integers, special
from .activations import as_activation
from .scope import Scope
from .values import OnnxValue, apply, convert, equal, only_element, where

Table: TypeAlias = dict[str, Callable[..., OnnxValue]]


def _operators(**names: str) -> Table:
    return {ours: partial(apply, theirs) for ours, theirs in names.items()}


def _unchanged(x: OnnxValue) -> OnnxValue:
    return x


def _never(x: OnnxValue) -> OnnxValue:
    return x < x


def _divide(x: OnnxValue, y: OnnxValue) -> OnnxValue:
    """Divide. ONNX Runtime rewrites a product with Div(1, y), and can break the model as it does."""
    return apply("Reciprocal", y) if x.source is None and only_element(x) == 1 else x / y


def _special(name: str, x: OnnxValue) -> OnnxValue:
    return special.by_formula(name, x, _FLOAT64)


_ERFCX = partial(_special, "erfcx")

_ANY: Table = {
    **_operators(add="Add", sub="Sub", mul="Mul", neg="Neg", abs="Abs", sign="Sign"),
    **_operators(maximum="Max", minimum="Min"),
    **_operators(eq="Equal", lt="Less", le="LessOrEqual", gt="Greater", ge="GreaterOrEqual"),
    "ne": lambda x, y: ~equal(x, y),
    "select": where,
}
_INTEGER: Table = {
    **_ANY,
    **_operators(**{"and": "BitwiseAnd", "or": "BitwiseOr"}, xor="BitwiseXor", invert="BitwiseNot"),
    "rint": _unchanged,
    "round_away": _unchanged,
    "isnan": _never,
    "isinf": _never,
    "floordiv": integers.floordiv,
    "mod": integers.mod,
    "pow": integers.power,
}
_BOOL: Table = {
    **_INTEGER,
    **dict.fromkeys(["add", "or", "maximum"], operator.or_),
    **dict.fromkeys(["mul", "and", "minimum"], operator.and_),
    **_operators(xor="Xor", invert="Not"),
}
_FLOAT64: Table = {
    **_ANY,
    **_operators(pow="Pow", sqrt="Sqrt", floor="Floor", ceil="Ceil", rint="Round"),
    **_operators(exp="Exp", log="Log", sin="Sin", cos="Cos", tanh="Tanh"),
    **_operators(isnan="IsNaN", isinf="IsInf"),
    **{name: partial(_special, name) for name in special.NAMES},
    "div": _divide,
    "floordiv": functions.floordiv,
    "mod": functions.mod,
    "trunc": functions.trunc,
    "round_away": functions.round_away,
    "exp2": lambda x: apply("Pow", 2, x),
    "expm1": functions.expm1,
    "log2": lambda x: functions.log(x) / math.log(2),
    "log10": lambda x: functions.log(x) / math.log(10),
    "log1p": functions.log1p,
    "sigmoid": functions.sigmoid,
    "softplus": functions.softplus,
    "tan": lambda x: apply("Sin", x) / apply("Cos", x),
    "arcsin": functions.arcsin,
    "arccos": functions.arccos,
    "arctan": functions.arctan,
    "arctan2": functions.arctan2,
    "sinh": functions.sinh,
    "cosh": functions.cosh,
    "arcsinh": functions.arcsinh,
    "arccosh": functions.arccosh,
    "arctanh": functions.arctanh,
    "erf": lambda x: functions.erf(x, _ERFCX),
    "erfc": lambda x: functions.erfc(x, _ERFCX),
}
_FLOAT32: Table = {
    **_FLOAT64,
    **_operators(tan="Tan", arcsin="Asin", arccos="Acos", arctan="Atan", sinh="Sinh", cosh="Cosh"),
    **_operators(arcsinh="Asinh", arccosh="Acosh", arctanh="Atanh", erf="Erf", softplus="Softplus"),
}
_TABLES = {"bool": _BOOL, "float32": _FLOAT32, "float64": _FLOAT64, **dict.fromkeys(INTEGERS, _INTEGER)}


def translate_elemwise(op: Op, scope: Scope, node: Apply, *operands: OnnxValue) -> OnnxValue:
    if op is scalar.SELECT and (test := only_element(operands[0])) is not None:
        chosen = 1 if test else 2  # The other side may be dropout, behind a flag that is off.
        if node.inputs[chosen].type == node.output.type:
            return operands[chosen]
    if (activation := as_activation(scope, node)) is not None:
        return activation
    function = _TABLES[operands[-1].dtype].get(op.name)
    return function(*operands) if function else scope.refuse(node)[0]


def translate_cast(op: Op, scope: Scope, node: Apply, x: OnnxValue) -> OnnxValue:
    dtype = scope.dtype(node.output.dtype)
    if x.dtype in FLOATS and np.dtype(dtype).kind in "iu":
        return integers.saturated(x, dtype)
    return convert(x, dtype)
