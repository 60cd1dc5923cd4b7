"""Arithmetic notation for building expressions, and the primitives that every dialect supplies.

Beyond C's operators these are `select`, `fma`, `bitcast`, `convert` (a cast whose value is in range),
`larger` and `smaller` (which give the second operand unless the first wins), and libm's functions.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from ..ir.dtypes import itemsize
from ..ir.expressions import Call, Expr, const


def bit_width(dtype: str) -> int:
    return 8 * itemsize(dtype)


@dataclass(frozen=True)
class Value:
    """An expression with operators. Shifts and integer divisions are C's, so keep them in range."""

    expr: Expr

    @property
    def dtype(self) -> str:
        return self.expr.dtype

    @property
    def bits(self) -> Value:
        return self.view(f"uint{bit_width(self.dtype)}")

    def view(self, dtype: str) -> Value:
        return apply("bitcast", self, dtype=dtype)

    def convert(self, dtype: str) -> Value:
        return apply("convert", self, dtype=dtype)

    def like(self, number: float) -> Value:
        return Value(const(number, self.dtype))

    def eq(self, other: Operand) -> Value:
        return apply("eq", self, other, dtype="bool")

    def ne(self, other: Operand) -> Value:
        return apply("ne", self, other, dtype="bool")

    def __lt__(self, other: Operand) -> Value:
        return apply("lt", self, other, dtype="bool")

    def __gt__(self, other: Operand) -> Value:
        return apply("gt", self, other, dtype="bool")

    def __ge__(self, other: Operand) -> Value:
        return apply("ge", self, other, dtype="bool")

    def __add__(self, other: Operand) -> Value:
        return apply("add", self, other)

    def __sub__(self, other: Operand) -> Value:
        return apply("sub", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return apply("sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return apply("mul", self, other)

    def __truediv__(self, other: Operand) -> Value:
        return apply("div", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return apply("div", other, self)

    def __and__(self, other: Operand) -> Value:
        return apply("and", self, other)

    def __or__(self, other: Operand) -> Value:
        return apply("or", self, other)

    def __xor__(self, other: Operand) -> Value:
        return apply("xor", self, other)

    def __lshift__(self, other: Operand) -> Value:
        return apply("shl", self, other)

    def __rshift__(self, other: Operand) -> Value:
        return apply("shr", self, other)

    def __neg__(self) -> Value:
        return apply("neg", self)

    def __invert__(self) -> Value:
        return apply("invert", self)

    def __abs__(self) -> Value:
        return apply("abs", self)


Operand: TypeAlias = Value | float


@dataclass(frozen=True)
class WithFallback:
    """A formula for ordinary arguments. Where `beyond` holds, libm gives the answer instead."""

    value: Value
    beyond: Value


def _expressions(*operands: Operand) -> tuple[Expr, ...]:
    """Plain numbers take the dtype of the values beside them."""
    model = next(operand for operand in operands if isinstance(operand, Value))
    return tuple((each if isinstance(each, Value) else model.like(each)).expr for each in operands)


def apply(op: str, *operands: Operand, dtype: str | None = None) -> Value:
    args = _expressions(*operands)
    return Value(Call(dtype or args[0].dtype, op, args))


def select(condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    args = _expressions(chosen, otherwise)
    return Value(Call(args[0].dtype, "select", (condition.expr, *args)))


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    """a * b + c. Some targets round the product, so no formula may rely on its being exact."""
    return apply("fma", a, b, c)


def at_least(x: Value, low: float) -> Value:
    """NaN stays NaN."""
    return apply("larger", low, x)


def at_most(x: Value, high: float) -> Value:
    """NaN stays NaN."""
    return apply("smaller", high, x)


def sign_bit(x: Value) -> Value:
    return x.bits & x.like(-0.0).bits


def with_sign_of(x: Value, magnitude: Value) -> Value:
    return (magnitude.bits | sign_bit(x)).view(x.dtype)
