"""The scalar expressions that make up a kernel's body.

They are interned: equal expressions are one object, so common subexpressions are shared for free.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from ...runtime.extents import Extent, Shape, product
from ...runtime.plan import Site
from .dtypes import itemsize


class Margin(NamedTuple):
    """One axis of a buffer, which holds zeros except from `low` up to `high`."""

    stride: int
    length: int
    low: int
    high: int


@dataclass(eq=False)
class Buffer:
    """A dense array, not yet given an address."""

    dtype: str
    size: Extent
    site: Site | None = None
    constant: np.ndarray | None = field(default=None, repr=False)
    margins: tuple[Margin, ...] = ()  # A hint: the zeros are there, but a product need not sum them.

    @property
    def nbytes(self) -> Extent:
        return self.size * itemsize(self.dtype)


class Index(NamedTuple):
    """`offset + sum(stride * axis) + sum(stride * value)`, in elements. Axes are the kernel's, by number."""

    offset: Extent = 0
    strides: tuple[tuple[int, Extent], ...] = ()  # By ascending axis, and none is 0.
    lookups: tuple[tuple[Expr, Extent], ...] = ()  # Integer values read from data, for gather and scatter.

    @staticmethod
    def along(axis: int) -> Index:
        return Index(0, ((axis, 1),))

    @staticmethod
    def dense(shape: Shape) -> Index:
        return sum((Index.along(axis) * product(shape[axis + 1 :]) for axis in range(len(shape))), Index())

    def stride(self, axis: int) -> Extent:
        for own, stride in self.strides:
            if own == axis:
                return stride
        return 0

    @property
    def axes(self) -> frozenset[int]:
        return frozenset(dict(self.strides)).union(*[value.axes for value, _ in self.lookups])

    def __add__(self, other: Index) -> Index:  # type: ignore[override]
        strides = dict(self.strides)
        for axis, stride in other.strides:
            strides[axis] = strides.get(axis, 0) + stride
        return Index(self.offset + other.offset, _nonzero(strides), self.lookups + other.lookups)

    def __mul__(self, factor: Extent) -> Index:  # type: ignore[override]
        if factor == 0:
            return Index()
        strides = tuple((axis, stride * factor) for axis, stride in self.strides)
        return Index(self.offset * factor, strides, tuple((v, stride * factor) for v, stride in self.lookups))

    def with_lookups(self, values: Iterable[Expr]) -> Index:
        lookups = tuple((value, stride) for value, (_, stride) in zip(values, self.lookups, strict=True))
        return Index(self.offset, self.strides, lookups)

    def moved(self, axes: Mapping[int, Index]) -> Index:
        """Replace each axis by an index. Lookups are left as they are."""
        offset, lookups = self.offset, self.lookups
        strides: dict[int, Extent] = {}
        for axis, factor in self.strides:
            index = axes[axis]
            offset += index.offset * factor
            lookups += (index * factor).lookups if index.lookups else ()
            for new, stride in index.strides:
                strides[new] = strides.get(new, 0) + stride * factor
        return Index(offset, _nonzero(strides), lookups)


def _nonzero(strides: Mapping[int, Extent]) -> tuple[tuple[int, Extent], ...]:
    return tuple([pair for pair in sorted(strides.items()) if pair[1] != 0])


class _Interned(type):
    _made: ClassVar[WeakValueDictionary[tuple[Any, ...], Any]] = WeakValueDictionary()

    def __call__(cls, *fields: Any) -> Any:
        key = (cls, *fields)
        made = cls._made.get(key)
        if made is None:
            made = super().__call__(*fields)
            made.__dict__["operands"] = made._find_operands()
            made.__dict__["axes"] = made._find_axes()
            made = cls._made.setdefault(key, made)
        return made


@dataclass(frozen=True, eq=False)
class Expr(metaclass=_Interned):
    dtype: str
    axes: frozenset[int] = field(init=False, repr=False)  # Those along which the value varies.
    operands: tuple[Expr, ...] = field(init=False, repr=False)

    def _find_operands(self) -> tuple[Expr, ...]:
        return ()

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return self

    def _find_axes(self) -> frozenset[int]:
        return frozenset().union(*[operand.axes for operand in self.operands])


@dataclass(frozen=True, eq=False)
class Const(Expr):
    bits: bytes  # Not the number, which would confuse 0.0 with -0.0. Make one with `const`.

    @property
    def value(self) -> Any:
        return np.frombuffer(self.bits, self.dtype)[0]


@dataclass(frozen=True, eq=False)
class Parameter(Expr):
    """A value that the surrounding C text holds in a variable."""

    name: str


@dataclass(frozen=True, eq=False)
class Position(Expr):
    """An index as an integer value: the elements of `arange`, or a size."""

    index: Index

    def _find_operands(self) -> tuple[Expr, ...]:
        return tuple([value for value, _ in self.index.lookups])

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return self.at(self.index.with_lookups(operands))

    def at(self, index: Index) -> Expr:
        return Position(self.dtype, index)

    def _find_axes(self) -> frozenset[int]:
        return self.index.axes


@dataclass(frozen=True, eq=False)
class Load(Position):
    """The element of a buffer at an index."""

    buffer: Buffer

    def at(self, index: Index) -> Expr:
        return Load(self.dtype, index, self.buffer)


@dataclass(frozen=True, eq=False)
class Call(Expr):
    """A scalar operation, by name: a primitive of the dialects, or a function of `codegen.maths`."""

    op: str
    args: tuple[Expr, ...]

    def _find_operands(self) -> tuple[Expr, ...]:
        return self.args

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return Call(self.dtype, self.op, operands)


Combiner: TypeAlias = Literal["add", "mul", "maximum", "minimum", "dot", "argsort"]


@dataclass(frozen=True, eq=False)
class Fold(Expr):
    """Combines values across `over`, which is always the whole of the kernel's inner axes.

    - "add", "mul", "maximum", "minimum" reduce one operand. If `running`, each element gets the result
      so far. The dtype may be wider than the operand's.
    - "dot" sums the products of two loads.
    - "argsort" is running: element j gets the place of the j-th smallest operand, stably, NaN last.
    """

    op: Combiner
    args: tuple[Expr, ...]
    over: frozenset[int]
    running: bool

    def _find_operands(self) -> tuple[Expr, ...]:
        return self.args

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return Fold(self.dtype, self.op, operands, self.over, self.running)

    def _find_axes(self) -> frozenset[int]:
        axes = super()._find_axes()
        return axes | self.over if self.running else axes - self.over


def const(value: Any, dtype: str) -> Const:
    return Const(dtype, np.asarray(value).astype(dtype).tobytes())


def number(extent: Extent) -> Expr:
    return const(extent, "int64") if isinstance(extent, int) else Position("int64", Index(extent))


def load(buffer: Buffer, index: Index) -> Load:
    return Load(buffer.dtype, index, buffer)


def call(op: str, *args: Expr) -> Call:
    """Apply a scalar operation whose result has the dtype of its last operand."""
    return Call(args[-1].dtype, op, args)


def compare(op: str, *args: Expr) -> Call:
    return Call("bool", op, args)


def cast(value: Expr, dtype: str) -> Expr:
    return value if value.dtype == dtype else Call(dtype, "cast", (value,))


def is_below(place: Expr, length: Extent) -> Expr:
    """Test that an int64 is from 0 to below a length."""
    return compare("lt", cast(place, "uint64"), cast(number(length), "uint64"))


def confined(place: Expr, length: Extent) -> Expr:
    """Give a lookup that cannot go astray: the place if it is in range, and else 0."""
    return call("select", is_below(place, length), place, const(0, "int64"))


def length_of(lookup: Expr) -> Extent | None:
    """Give the length to which a lookup is `confined`, if it is."""
    match lookup:
        case Call(
            _, "select", (Call(_, "lt", (_, Call(_, "cast", (Const() | Position() as limit,)))), place, _)
        ):
            length = int(limit.value) if isinstance(limit, Const) else limit.index.offset
            return length if lookup is confined(place, length) else None
    return None


def identity_of(op: str, dtype: str) -> Const:
    """Give the result of a reduction of no elements."""
    if op in ("add", "mul"):
        return const(op == "mul", dtype)
    if dtype == "bool":
        return const(op == "minimum", dtype)
    if dtype.startswith("float"):
        return const(np.inf if op == "minimum" else -np.inf, dtype)
    return const(np.iinfo(dtype).max if op == "minimum" else np.iinfo(dtype).min, dtype)


def in_order(roots: Iterable[Expr], stop: Callable[[Expr], bool] | None = None) -> list[Expr]:
    """List each expression under the roots once, after its operands. Those of a `stop` are not visited."""
    order: dict[Expr, None] = {}
    parents: list[Expr] = []
    pending = [iter(roots)]
    while pending:
        for expr in pending[-1]:
            if expr not in order:
                if expr.operands and not (stop and stop(expr)):
                    parents.append(expr)
                    pending.append(iter(expr.operands))
                    break
                order[expr] = None
        else:
            pending.pop()
            if parents:
                order[parents.pop()] = None
    return list(order)


def rebuild(roots: Iterable[Expr], change: Callable[[Expr], Expr]) -> dict[Expr, Expr]:
    """Apply `change` to every expression, from the leaves up, and give what each has become."""
    new: dict[Expr, Expr] = {}
    for expr in in_order(roots):
        operands = tuple(map(new.__getitem__, expr.operands))
        new[expr] = change(expr if operands == expr.operands else expr.with_operands(operands))
    return new


def substituted(roots: Iterable[Expr], values: Mapping[Expr, Expr]) -> dict[Expr, Expr]:
    """Replace some expressions, the outermost first."""
    new: dict[Expr, Expr] = {}
    for expr in in_order(roots, values.__contains__):
        new[expr] = values.get(expr) or expr.with_operands(tuple(new[operand] for operand in expr.operands))
    return new


def move_axes(roots: Iterable[Expr], axes: Mapping[int, Index]) -> dict[Expr, Expr]:
    """Replace each axis by an index. Every view, and every change of a kernel's loops, is one of these."""

    def change(expr: Expr) -> Expr:
        if isinstance(expr, Position):
            return expr.at(expr.index.moved(axes))
        if isinstance(expr, Fold):
            over = frozenset().union(*(axes[axis].axes for axis in expr.over))
            return Fold(expr.dtype, expr.op, expr.args, over, expr.running)
        return expr

    return rebuild(roots, change)
