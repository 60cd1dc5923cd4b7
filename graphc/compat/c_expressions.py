"""Reads the C code of a user's scalar operation into a graph, which then compiles for any device.

    z = x > 0 ? round(x) : 0.1f * x;    ->    switch(x > 0, round_half_away_from_zero(x), float32(0.1) * x)

The code is a row of assignments and declarations. Anything else raises `Unreadable`. No text is executed.
Types follow C++, as which Theano compiled it: `0.1` is a double and `0.1f` a float, `expf` computes in float,
and `exp` in float only if every argument is one.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .. import tensor as T
from ..core import FLOATS, Constant, Variable
from ..core.types import DTYPES, upcast

_TOKEN = re.compile(r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?f?|\w+|[<>=!]=|&&|\|\||\+\+|--|\S")
_COMMENT = re.compile(r"//.*|/\*(?s:.*?)\*/|\bstd::|\bconst\b")
_TYPES = {"float": "float32", "double": "float64", "int": "int32", "long": "int64", "bool": "bool"}
_TYPES |= {f"npy_{dtype}": dtype for dtype in DTYPES}
_NUMBERS = {
    "M_PI": np.float64(math.pi),
    "M_E": np.float64(math.e),
    "M_LN2": np.float64(math.log(2)),
    "M_SQRT2": np.float64(math.sqrt(2)),
    "INFINITY": np.float32(math.inf),
}
_AS_IN_C = "exp exp2 expm1 log log2 log10 log1p sqrt sin cos tan sinh cosh tanh erf erfc floor ceil trunc pow"
_FUNCTIONS: dict[str, Any] = {
    **{name: getattr(T, name) for name in _AS_IN_C.split()},
    **{
        f"a{name}": getattr(T, f"arc{name}") for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
    },
    "round": T.round_half_away_from_zero,
    "rint": T.round_half_to_even,
    "nearbyint": T.round_half_to_even,
    "fabs": T.abs_,
    "lgamma": T.gammaln,
    "tgamma": T.gamma,
    "isnan": T.isnan,
    "isinf": T.isinf,
    "fmax": lambda a, b: T.switch((a > b) | T.isnan(b), a, b),
    "fmin": lambda a, b: T.switch((a < b) | T.isnan(b), a, b),
}


class Unreadable(Exception):
    pass


def _promoted(x: Variable, other: Variable) -> Variable:
    """Convert an operand as C does: beside a float to that float, and otherwise to an int at least."""
    if x.dtype in FLOATS:
        return x
    if x.dtype in ("uint32", "uint64") and other.dtype not in FLOATS:
        raise Unreadable("arithmetic on unsigned integers")
    return T.cast(x, other.dtype if other.dtype in FLOATS else upcast(x.dtype, "int32"))


def _quotient(a: Variable, b: Variable) -> Variable:
    return a / b if a.dtype in FLOATS else T.sgn(a) * T.sgn(b) * (abs(a) // abs(b))


# From the loosest binding to the tightest.
_LEVELS: list[dict[str, Callable[[Variable, Variable], Variable]]] = [
    {"||": lambda a, b: T.neq(a, 0) | T.neq(b, 0)},
    {"&&": lambda a, b: T.neq(a, 0) & T.neq(b, 0)},
    {"==": T.eq, "!=": T.neq},
    {"<": T.lt, "<=": T.le, ">": T.gt, ">=": T.ge},
    {"+": T.add, "-": T.sub},
    {"*": T.mul, "/": _quotient},
]


class _Parser:
    def __init__(self, code: str, values: Mapping[str, Variable]) -> None:
        self.tokens = ["", *_TOKEN.findall(_COMMENT.sub(" ", code))[::-1]]
        self.values = {
            name: T.cast(x, "float32") if x.dtype == "float16" else x for name, x in values.items()
        }

    def accept(self, *choices: str) -> str | None:
        return self.tokens.pop() if self.tokens[-1] in choices else None

    def take(self, *choices: str) -> str:
        if not self.tokens[-1] or (choices and self.tokens[-1] not in choices):
            raise Unreadable(repr(self.tokens[-1] or "the end"))
        return self.tokens.pop()

    def statements(self, dtypes: dict[str, str]) -> None:
        while self.tokens[-1]:
            if self.accept(";", "{", "}"):
                continue
            if declared := self.accept(*_TYPES):
                dtypes[self.tokens[-1]] = _TYPES[declared]
            name = self.take(*dtypes)
            self.take("=")
            self.values[name] = T.cast(self.expression(), dtypes[name])
            self.take(";")

    def expression(self) -> Variable:
        condition = self.binary(0)
        if not self.accept("?"):
            return condition
        a, _, b = self.expression(), self.take(":"), self.expression()
        return T.switch(condition, _promoted(a, b), _promoted(b, a))

    def binary(self, level: int) -> Variable:
        if level == len(_LEVELS):
            return self.unary()
        a = self.binary(level + 1)
        while operator := self.accept(*_LEVELS[level]):
            b = self.binary(level + 1)
            a = _LEVELS[level][operator](_promoted(a, b), _promoted(b, a))
        return a

    def unary(self) -> Variable:
        token = self.take()
        if token in ("-", "+", "!"):
            x = self.unary()
            return T.eq(x, 0) if token == "!" else -_promoted(x, x) if token == "-" else x
        if token == "(":
            if converted := self.accept(*_TYPES):
                self.take(")")
                return T.cast(self.unary(), _TYPES[converted])
            x, _ = self.expression(), self.take(")")
            return x
        if function := _FUNCTIONS.get(token) or _FUNCTIONS.get(token.removesuffix("f")):
            arguments: list[Variable] = []
            while self.take(*([",", ")"] if arguments else ["("])) != ")":
                arguments.append(self.expression())
            is_float = token not in _FUNCTIONS or all(x.dtype == "float32" for x in arguments)
            result: Variable = function(*(T.cast(x, "float32" if is_float else "float64") for x in arguments))
            return result
        if token in self.values:
            return self.values[token]
        if re.fullmatch(r"0|[1-9]\d{0,8}", token):
            return Constant(np.int32(token))
        if token in _NUMBERS:
            return Constant(_NUMBERS[token])
        if re.match(r"\d*\.\d|\d+[.eE]", token):
            return Constant(np.float32(token[:-1]) if token.endswith("f") else np.float64(token))
        raise Unreadable(repr(token))


def read_c(code: str, inputs: Mapping[str, Variable], outputs: Mapping[str, str]) -> list[Variable]:
    """Return the values that the code gives to the outputs, which come with their dtypes."""
    parser = _Parser(code, inputs)
    parser.statements(dict(outputs))
    if not outputs.keys() <= parser.values.keys():
        raise Unreadable("the end, before the result is set")
    return [parser.values[name] for name in outputs]
