"""Reads the C code of a user's scalar operation into a graph, which then compiles for any device.

    z = x > 0 ? round(x) : 0.1f * x;    ->    switch(x > 0, round_half_away_from_zero(x), float32(0.1) * x)

The code has assignments, declarations, blocks and `if`. Anything else raises `Unreadable`. No text is
executed. Types follow C++, as which Theano compiled it: `0.1` is a double and `0.1f` a float, `expf` computes
in float, and `exp` in float only if every argument is one.
"""

from __future__ import annotations

import functools
import math
import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import tensor as T
from ..core import FLOATS, Constant, Variable
from ..core.types import DTYPES, upcast

_TOKEN = re.compile(r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?f?|\w+|[-+*/%<>=!]=|&&|\|\||\+\+|--|\S")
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
    "copysign": T.copysign,
    "fmod": lambda a, b: T.copysign(abs(a) % abs(b), a),
    "hypot": T.hypot,
    **dict.fromkeys(["lround", "llround"], lambda x: T.cast(T.round_half_away_from_zero(x), "int64")),
    **dict.fromkeys(["lrint", "llrint"], lambda x: T.cast(T.round_half_to_even(x), "int64")),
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


def _remainder(a: Variable, b: Variable) -> Variable:
    if a.dtype in FLOATS:
        raise Unreadable("% of floats")
    return T.sgn(a) * (abs(a) % abs(b))


def _chosen(condition: Variable, a: Variable, b: Variable) -> Variable:
    return T.switch(condition, _promoted(a, b), _promoted(b, a))


# These keep integers as they are.
_OVERLOADED: dict[str, Any] = {
    "abs": lambda x: abs(_promoted(x, x)),
    "max": lambda a, b: _chosen(a < b, b, a),
    "min": lambda a, b: _chosen(b < a, b, a),
}

# From the loosest binding to the tightest.
_LEVELS: list[dict[str, Callable[[Variable, Variable], Variable]]] = [
    {"||": lambda a, b: T.neq(a, 0) | T.neq(b, 0)},
    {"&&": lambda a, b: T.neq(a, 0) & T.neq(b, 0)},
    {"==": T.eq, "!=": T.neq},
    {"<": T.lt, "<=": T.le, ">": T.gt, ">=": T.ge},
    {"+": T.add, "-": T.sub},
    {"*": T.mul, "/": _quotient, "%": _remainder},
]
_BINARY = {sign: function for level in _LEVELS for sign, function in level.items()}
_UPDATES = [f"{sign}=" for level in _LEVELS[-2:] for sign in level]


@dataclass(frozen=True, eq=False)
class _Local:
    """One declaration. A name that is declared again, in an inner block, is another."""

    dtype: str


class _Parser:
    def __init__(self, code: str, inputs: Mapping[str, Variable], outputs: Mapping[str, str]) -> None:
        self.tokens = ["", *_TOKEN.findall(_COMMENT.sub(" ", code.replace("\\\n", "")))[::-1]]
        self.inputs = {
            name: T.cast(x, "float32") if x.dtype == "float16" else x for name, x in inputs.items()
        }
        self.scope = ChainMap({name: _Local(dtype) for name, dtype in outputs.items()})
        self.values: dict[_Local, Variable] = {}
        self.conditions: list[Variable] = []  # Under which C would reach the present place.

    @contextmanager
    def only_if(self, condition: Variable) -> Iterator[None]:
        self.conditions.append(condition)
        yield
        self.conditions.pop()

    def applied(self, operator: str, a: Variable, b: Variable) -> Variable:
        """Both sides of a choice are computed, so an integer divisor is 1 where C would not reach it."""
        a, b = _promoted(a, b), _promoted(b, a)
        for condition in self.conditions if operator in "/%" and b.dtype not in FLOATS else ():
            b = T.switch(condition, b, T.ones_like(b))
        return _BINARY[operator](a, b)

    def accept(self, *choices: str) -> str | None:
        return self.tokens.pop() if self.tokens[-1] in choices else None

    def take(self, *choices: str) -> str:
        if not self.tokens[-1] or (choices and self.tokens[-1] not in choices):
            raise Unreadable(repr(self.tokens[-1] or "the end"))
        return self.tokens.pop()

    def value_of(self, name: str) -> Variable:
        if name not in self.scope:
            return self.inputs[name]
        if self.scope[name] not in self.values:
            raise Unreadable(f"{name!r}, which may not be set")
        return self.values[self.scope[name]]

    def block(self, end: str) -> None:
        self.scope = self.scope.new_child()
        while self.tokens[-1] != end:
            self.statement()
        self.scope = self.scope.parents

    def statement(self) -> None:
        if self.accept("{"):
            self.block("}")
            self.take("}")
        elif self.accept("if"):
            self.branches()
        elif declared := self.accept(*_TYPES):
            self.declaration(_TYPES[declared])
        elif not self.accept(";"):
            self.assignment(self.take(*self.scope), self.take("=", *_UPDATES))
            self.take(";")

    def declaration(self, dtype: str) -> None:
        while True:
            if not (name := self.take()).isidentifier():
                raise Unreadable(repr(name))
            self.scope[name] = _Local(dtype)
            if self.accept("="):
                self.assignment(name, "=")
            if self.take(",", ";") == ";":
                return

    def assignment(self, name: str, operator: str) -> None:
        value = self.expression()
        if operator in _UPDATES:
            value = self.applied(operator[0], self.value_of(name), value)
        self.values[self.scope[name]] = T.cast(value, self.scope[name].dtype)

    def branches(self) -> None:
        """Read both sides of an `if`, and choose between the values that they leave."""
        _, condition, _ = self.take("("), self.expression(), self.take(")")
        with self.only_if(condition):
            taken = self.branch()
        with self.only_if(T.eq(condition, 0)):
            other = self.branch() if self.accept("else") else self.values
        self.values = {
            local: x if x is other[local] else T.switch(condition, x, other[local])
            for local, x in taken.items()
            if local in other
        }

    def branch(self) -> dict[_Local, Variable]:
        scope, before = self.scope, self.values
        self.scope, self.values = scope.new_child(), dict(before)
        self.statement()
        after, self.scope, self.values = self.values, scope, before
        return after

    def expression(self) -> Variable:
        condition = self.binary(0)
        if not self.accept("?"):
            return condition
        with self.only_if(condition):
            a, _ = self.expression(), self.take(":")
        with self.only_if(T.eq(condition, 0)):
            b = self.expression()
        return _chosen(condition, a, b)

    def binary(self, level: int) -> Variable:
        if level == len(_LEVELS):
            return self.unary()
        a = self.binary(level + 1)
        while operator := self.accept(*_LEVELS[level]):
            is_lazy = operator in ("&&", "||")
            with self.only_if(a if operator == "&&" else T.eq(a, 0)) if is_lazy else nullcontext():
                b = self.binary(level + 1)
            a = self.applied(operator, a, b)
        return a

    def unary(self) -> Variable:
        token = self.take()
        if token in ("-", "+", "!"):
            x = self.unary()
            return T.eq(x, 0) if token == "!" else -_promoted(x, x) if token == "-" else x
        if token == "(":
            if self.tokens[-1] in _TYPES and self.tokens[-2] == ")":
                converted, _ = self.take(), self.take()
                return T.cast(self.unary(), _TYPES[converted])
            x, _ = self.expression(), self.take(")")
            return x
        if token in self.scope or token in self.inputs:
            return self.value_of(token)
        if token == "static_cast":
            _, token, _ = self.take("<"), self.take(*_TYPES), self.take(">")
        if self.tokens[-1] == "(":
            return self.call(token)
        if re.fullmatch(r"0|[1-9]\d{0,8}", token):
            return Constant(np.int32(token))
        if token in _NUMBERS:
            return Constant(_NUMBERS[token])
        if re.match(r"\d*\.\d|\d+[.eE]", token):
            return Constant(np.float32(token[:-1]) if token.endswith("f") else np.float64(token))
        raise Unreadable(repr(token))

    def call(self, name: str) -> Variable:
        function = _OVERLOADED.get(name) or _FUNCTIONS.get(name) or _FUNCTIONS.get(name.removesuffix("f"))
        if not function and name not in _TYPES:
            raise Unreadable(repr(name))
        arguments: list[Variable] = []
        while self.take(*([",", ")"] if arguments else ["("])) != ")":
            arguments.append(self.expression())
        if not function:
            function = functools.partial(T.cast, dtype=_TYPES[name])
        elif name not in _OVERLOADED:
            is_float = name not in _FUNCTIONS or all(x.dtype == "float32" for x in arguments)
            arguments = [T.cast(x, "float32" if is_float else "float64") for x in arguments]
        try:
            result: Variable = function(*arguments)
        except TypeError:
            raise Unreadable(f"the arguments of {name}") from None
        return result


def read_c(code: str, inputs: Mapping[str, Variable], outputs: Mapping[str, str]) -> list[Variable]:
    """Return the values that the code gives to the outputs, which come with their dtypes."""
    parser = _Parser(code, inputs, outputs)
    parser.block("")
    if not all(parser.scope[name] in parser.values for name in outputs):
        raise Unreadable("the end, before the result is set")
    return [parser.value_of(name) for name in outputs]
