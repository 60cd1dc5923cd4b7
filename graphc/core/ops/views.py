"""Operations on a tensor's shape alone. In generated code they are index arithmetic, and copy nothing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ...runtime.extents import Shape, exact_quotient, less, product
from ..mentions import constant_about
from ..op import Extents, Op, ShapeGuards, Shapes, label, require_fit, shape_error
from ..sites import blame
from ..traits import Trait
from ..types import FLOATS, TensorType
from ..variable import Apply, Constant, Variable, as_variable


@dataclass(frozen=True)
class Dim(Op):
    """The length of one axis."""

    axis: int
    TRAITS = Trait.SIZE | Trait.NEVER_FAILS | Trait.FOLDABLE

    def types(self, *inputs: Variable) -> list[TensorType]:
        return [TensorType("int64", ())]

    def connected(self, node: Apply, output: int) -> Sequence[int]:
        return ()

    def shapes(self, node: Apply, shapes: Shapes, sizes: Extents, guards: ShapeGuards) -> list[Shape]:
        return [()]

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        return [values[0].shape[self.axis]]


@dataclass(frozen=True)
class Iota(Op):
    """0, 1, ..., n - 1, as int64. Empty if n is negative."""

    arrays = 0
    TRAITS = Trait.SIZE | Trait.NEVER_FAILS  # Index arithmetic costs less than a stored array.

    def types(self, *inputs: Variable) -> list[TensorType]:
        return [TensorType("int64", (False,))]

    def shapes(self, node: Apply, shapes: Shapes, sizes: Extents, guards: ShapeGuards) -> list[Shape]:
        return [(0 if guards.holds(less(sizes[0], 0)) else sizes[0],)]

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        return [np.arange(int(values[0]))]


@dataclass(frozen=True)
class DimShuffle(Op):
    """Reorders axes, adds one for each "x", and drops broadcastable ones that `order` leaves out."""

    order: tuple[int | Literal["x"], ...]
    TRAITS = Trait.STRIDED | Trait.NEVER_FAILS | Trait.FOLDABLE

    new_order = property(lambda self: self.order)  # Theano's name.

    @property
    def kept(self) -> list[int]:
        return [axis for axis in self.order if axis != "x"]

    def types(self, *inputs: Variable) -> list[TensorType]:
        [x] = inputs
        return [TensorType(x.dtype, [axis == "x" or x.broadcastable[axis] for axis in self.order])]

    def shapes(self, node: Apply, shapes: Shapes, sizes: Extents, guards: ShapeGuards) -> list[Shape]:
        return [tuple(1 if axis == "x" else shapes[0][axis] for axis in self.order)]

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        [x] = values
        dropped = [axis for axis in range(x.ndim) if axis not in self.order]
        shape = [1 if axis == "x" else x.shape[axis] for axis in self.order]
        return [x.transpose(self.kept + dropped).reshape(shape)]


@dataclass(frozen=True)
class Patterned(Op):
    """An operation that declares which axes of its result broadcast."""

    pattern: tuple[bool, ...]

    def types(self, *inputs: Variable) -> list[TensorType]:
        return [TensorType(inputs[0].dtype, self.pattern)]

    def fitted(self, lengths: Extents) -> Shape:
        return tuple(1 if spreads else length for spreads, length in zip(self.pattern, lengths, strict=True))


@dataclass(frozen=True)
class Rebroadcast(Patterned):
    """Declares which axes broadcast."""

    TRAITS = Trait.STRIDED | Trait.NEVER_FAILS | Trait.FOLDABLE

    def shapes(self, node: Apply, shapes: Shapes, sizes: Extents, guards: ShapeGuards) -> list[Shape]:
        for axis, extent in enumerate(shapes[0]):
            if self.pattern[axis] and not guards.same(extent, 1):
                cause = f"{label(node.inputs[0], 'the tensor')} is {guards.show(shapes[0])}, "
                cause += f"but axis {axis} is declared broadcastable"
                raise shape_error(node, cause, "give that axis length 1, or do not declare it so")
        return [self.fitted(shapes[0])]

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        return [values[0]]


@dataclass(frozen=True)
class Reshape(Patterned):
    """The same elements in C order, in the shape of the size inputs. One of them may be -1."""

    arrays = 1
    TRAITS = Trait.REGROUPS | Trait.NEVER_FAILS | Trait.FOLDABLE

    def shapes(self, node: Apply, shapes: Shapes, sizes: Extents, guards: ShapeGuards) -> list[Shape]:
        total, shape = product(shapes[0]), list(sizes)
        open_axes = [axis for axis, size in enumerate(sizes) if guards.holds(less(size, 0))]
        known = product(size for axis, size in enumerate(sizes) if axis not in open_axes)
        if len(open_axes) == 1 and guards.holds(less(0, known)):
            quotient = exact_quotient(total, known)
            shape[open_axes.pop()] = total // known if quotient is None else quotient
        if open_axes or not guards.same(product(shape), total):
            cause = f"{label(node.inputs[0], 'the tensor')} is {guards.show(shapes[0])}, "
            cause += f"which cannot become {guards.show(sizes)}"
            fix = f"give a shape of {guards.value(total)} elements, with at most one length left as -1"
            raise shape_error(node, cause, fix)
        return [self.fitted(shape)]

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        return [values[0].reshape([int(size) for size in values[1:]])]


@dataclass(frozen=True)
class Broadcast(Patterned):
    """Repeats a tensor along its broadcastable axes, to the shape of the size inputs."""

    arrays = 1
    TRAITS = Trait.STRIDED | Trait.NEVER_FAILS  # Index arithmetic costs less than a stored array.

    def shapes(self, node: Apply, shapes: Shapes, sizes: Extents, guards: ShapeGuards) -> list[Shape]:
        if any(guards.holds(less(size, 0)) for size in sizes):
            raise shape_error(
                node, f"the shape {guards.show(sizes)} is negative", "give lengths of 0 or more"
            )
        require_fit(node, node.inputs[0], shapes[0], tuple(sizes), guards)
        return [self.fitted(sizes)]

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        return [np.broadcast_to(values[0], [int(size) for size in values[1:]])]


def as_size(value: Any) -> Variable:
    """Return an integer scalar, as a size input."""
    if isinstance(value, int | np.integer):
        return Constant(np.int64(value))
    size = as_variable(value)
    if size.ndim or size.dtype in FLOATS:
        cause = f"a length or an index must be an integer scalar, but {size} is {size.ndim}-d {size.dtype}"
        raise TypeError(blame(cause, "use // for division, or T.cast(x, 'int64')"))
    from .elemwise import as_index  # That module is built on this one.

    return as_index(size)


def is_one(size: Variable) -> bool:
    """Return whether a size is 1 as written, which makes its axis broadcastable."""
    match size:
        case Constant():
            return bool(size.data == 1)
        case Variable(Apply(Dim(axis), [x])):
            return x.broadcastable[axis]
        case Variable(Apply(_, [Constant() as narrow]) as node) if node.has(Trait.CONVERTS):
            return bool(narrow.data == 1)
    return False


def dims(x: Variable) -> list[Variable]:
    return [Dim(axis)(x) for axis in range(x.ndim)]


def are_dims_of(x: Variable, sizes: Sequence[Variable]) -> bool:
    """Say whether the sizes are `dims(x)`, as written."""
    return len(sizes) == x.ndim and all(
        size.owner is not None and size.owner.op == Dim(axis) and size.owner.inputs[0] is x
        for axis, size in enumerate(sizes)
    )


def element_count(x: Variable) -> Variable:
    return math.prod(dims(x), start=as_size(1))


def dimshuffle(x: Any, order: Sequence[Any]) -> Variable:
    x = as_variable(x)
    if not all(isinstance(axis, int | np.integer) or axis == "x" for axis in order):
        cause = f"dimshuffle: {order} is not an order of axes"
        raise TypeError(blame(cause, "give Python integers, and 'x' for new axes"))
    op = DimShuffle(tuple("x" if axis == "x" else int(axis) for axis in order))
    if len(set(op.kept)) < len(op.kept) or not set(op.kept) <= set(range(x.ndim)):
        cause = f"dimshuffle: {op.order} does not fit {label(x, 'a tensor')} of {x.ndim} axes"
        raise ValueError(blame(cause, f"name each axis below {x.ndim} once, and 'x' for new ones"))
    for axis, spreads in enumerate(x.broadcastable):
        if not spreads and axis not in op.order:
            cause = f"dimshuffle: {op.order} drops axis {axis} of {label(x, 'a tensor')}, "
            cause += "which is not broadcastable"
            raise ValueError(blame(cause, f"keep it, or declare it with T.addbroadcast(x, {axis})"))
    return x if op.order == tuple(range(x.ndim)) else op(x)


def with_rank(x: Any, ndim: int) -> Variable:
    """Return x with broadcastable axes added in front, or leading broadcastable ones dropped."""
    x = as_variable(x)
    return (
        x if x.ndim == ndim else dimshuffle(x, [a if a >= 0 else "x" for a in range(x.ndim - ndim, x.ndim)])
    )


def rebroadcast(x: Any, pattern: Sequence[Any]) -> Variable:
    x, flags = as_variable(x), tuple(map(bool, pattern))
    if len(flags) != x.ndim:
        cause = f"the broadcast pattern {flags} does not fit {label(x, 'a tensor')} of {x.ndim} axes"
        raise ValueError(blame(cause, "give one flag for each axis"))
    return x if x.broadcastable == flags else Rebroadcast(flags)(x)


def reshape(x: Any, shape: Sequence[Any]) -> Variable:
    sizes = [as_size(size) for size in shape]
    return Reshape(tuple(map(is_one, sizes)))(x, *sizes)


def flattened(x: Variable) -> Variable:
    return Reshape((False,))(x, element_count(x))


def broadcast(x: Any, shape: Sequence[Any]) -> Variable:
    sizes = [as_size(size) for size in shape]
    x = with_rank(x, len(sizes))
    return Broadcast(tuple(map(is_one, sizes)))(x, *sizes) if sizes else x


def filled_like(x: Variable, value: Any, dtype: str | None = None) -> Variable:
    number = np.array(value, dtype or x.dtype)
    return broadcast(number, dims(x)) if x.ndim else constant_about(x, number)


def iota(length: Any) -> Variable:
    return Iota()(as_size(length))


def numbered(x: Variable) -> Variable:
    """Return each element's place in C order, in the shape of x."""
    return Reshape(x.broadcastable)(iota(element_count(x)), *dims(x))


def positions_along(x: Variable, axis: int) -> Variable:
    """Return each element's index on one axis, broadcastable on the others."""
    positions = dimshuffle(iota(Dim(axis)(x)), [0 if other == axis else "x" for other in range(x.ndim)])
    return rebroadcast(positions, [other != axis or x.broadcastable[axis] for other in range(x.ndim)])


def zeros_like(x: Variable, dtype: str) -> Variable:
    return rebroadcast(filled_like(x, 0, dtype), x.broadcastable)
