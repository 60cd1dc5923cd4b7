"""What a primitive operation defines: its traits, its types, its shapes and a NumPy reference."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np

from ..errors import ShapeError, report
from ..runtime.extents import Extent, Shape, Sizes, equal
from .bindings import OpMethods
from .traits import Trait
from .types import TensorType
from .variable import Apply, Variable, as_variable

Shapes: TypeAlias = Sequence[Shape]
Extents: TypeAlias = Sequence[Extent]
Grads: TypeAlias = Sequence[Variable | None]  # None means zero.


class ShapeGuards:
    """Answers questions about extents from one call's sizes, and keeps each answer as a guard.

    Whatever is built from the answers is right for every call that passes the guards.
    """

    def __init__(self, sizes: Sizes | None = None) -> None:
        self.value = sizes or Sizes(())  # Adds no guard: for messages and estimates only.
        self.conditions: dict[Extent, None] = {}

    def holds(self, condition: Extent) -> bool:
        answer = bool(self.value(condition))
        if not isinstance(condition, int):
            self.conditions[condition if answer else equal(condition, 0)] = None
        return answer

    def same(self, a: Extent, b: Extent) -> bool:
        return a == b or self.holds(equal(a, b))

    def settle(self, variable: Variable, shape: Shape) -> Shape:
        """Return the form in which a variable's shape is compiled: see `lowering.specialise`."""
        return shape

    def show(self, shape: Sequence[Extent]) -> tuple[int, ...]:
        return tuple(map(self.value, shape))


class Op(OpMethods):
    """A primitive. Subclasses are frozen dataclasses of plain data, so that equal ones merge and store.

    Inputs after the first `arrays` are sizes: int64 scalars, whose values decide the result's shape.
    The functions beside each class build its nodes, and are where ranks and dtypes are checked.
    """

    TRAITS: ClassVar[Trait] = Trait(0)
    arrays: ClassVar[int | None] = None
    checks_own_shapes: ClassVar[bool] = False  # In `compute`, which then needs no call of `shapes` first.

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def __call__(self, *inputs: Any) -> Variable:
        return self.make_node(*map(as_variable, inputs)).output

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, inputs, [type() for type in self.types(*inputs)])

    def size_inputs(self, node: Apply) -> list[Variable]:
        return [] if self.arrays is None else node.inputs[self.arrays :]

    def connected(self, node: Apply, output: int) -> Sequence[int]:
        """Return the inputs whose values, and not just sizes or indices, reach an output."""
        return range(len(node.inputs) - len(self.size_inputs(node)))

    def types(self, *inputs: Variable) -> list[TensorType]:
        """Give the outputs' types. By default there is one output, of the first input's type."""
        return [inputs[0].type]

    def shapes(self, node: Apply, shapes: Shapes, sizes: Extents, guards: ShapeGuards) -> list[Shape]:
        """Give the outputs' shapes, or raise if the inputs' clash. By default it is the first input's."""
        return [shapes[0]]

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        """Compute the outputs in NumPy. `shapes` has accepted the values, which it must not write to."""
        raise NotImplementedError

    def derivative(self, node: Apply, grads: Grads, wanted: Sequence[bool]) -> Grads:
        """Give the gradient for each connected input, if the operation has no row in `autodiff.reverse`.

        That is for operations that run in Python or are defined in a higher layer. At least one of `grads`
        is given, and only for floating-point outputs. Only the `wanted` results are read.
        """
        raise NotImplementedError(f"{self.name} has no derivative")


def label(variable: Variable, otherwise: str) -> str:
    """Give what to call an operand in a message, looking through the casts and axes that were added to it."""
    while variable.name is None and variable.owner and variable.owner.op.name in ("cast", "dimshuffle"):
        if (kept := getattr(variable.owner.op, "kept", [])) != sorted(kept):
            break
        variable = variable.owner.inputs[0]
    return otherwise if variable.name is None else str(variable.name)


def made_at(variable: Variable) -> str:
    """Give the words that follow a variable's name in a message, to say where it was made."""
    return f" (made at {variable.site.file}:{variable.site.line})" if variable.site else ""


def shape_error(node: Apply, cause: str, fix: str) -> ShapeError:
    return ShapeError(report(node.site, f"{node.op.name}: {cause}", fix))


def require_fit(node: Apply, value: Variable, have: Shape, want: Shape, guards: ShapeGuards) -> None:
    """Require that `value`, of shape `have`, broadcasts to `want`."""
    for axis, spreads in enumerate(value.broadcastable):
        if not spreads and not guards.same(have[axis], want[axis]):
            cause = f"{label(value, 'the value')} is {guards.show(have)}, but must fill {guards.show(want)}"
            raise shape_error(node, cause, fix_for_mismatch(axis, have[axis], want[axis], guards))


def fix_for_mismatch(axis: int, a: Extent, b: Extent, guards: ShapeGuards) -> str:
    if 1 in guards.show((a, b)):
        return f"an axis of length 1 is repeated only if it is declared so: use T.addbroadcast(x, {axis})"
    return f"give them the same length on axis {axis}"


class HasSignAndLog:
    """An operation whose result is a long product, which may overflow where its logarithm is fine."""

    def sign_and_log(self, node: Apply) -> Sequence[Variable]:
        """Give the sign of the node's result, and the logarithm of its absolute value."""
        raise NotImplementedError
