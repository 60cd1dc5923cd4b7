"""What a primitive operation defines: its types, its shapes, a NumPy reference and a derivative."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from ..errors import ShapeError, report
from ..runtime.extents import Extent, Shape, Sizes, equal
from .types import TensorType
from .variable import Apply, Variable, as_variable


class Facts:
    """Answers questions about extents from one call's sizes, and keeps each answer as a guard.

    Whatever is built from the answers is right for every call that passes the guards.
    """

    def __init__(self, sizes: Sizes | None = None) -> None:
        self.value = sizes or Sizes(())  # Adds no guard: for messages and estimates only.
        self.guards: dict[Extent, None] = {}

    def holds(self, condition: Extent) -> bool:
        answer = bool(self.value(condition))
        if not isinstance(condition, int):
            self.guards[condition if answer else equal(condition, 0)] = None
        return answer

    def same(self, a: Extent, b: Extent) -> bool:
        return a == b or self.holds(equal(a, b))

    def settle(self, variable: Variable, shape: Shape) -> Shape:
        """The form in which a variable's shape is compiled: see `lowering.specialise`."""
        return shape

    def show(self, shape: Sequence[Extent]) -> tuple[int, ...]:
        return tuple(map(self.value, shape))


class Op:
    """A primitive. Subclasses are frozen dataclasses of plain data, so that equal ones merge and store.

    Inputs after the first `arrays` are sizes: int64 scalars, whose values decide the result's shape.
    The functions beside each class build its nodes, and are where ranks and dtypes are checked.
    """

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
        """The inputs whose values, and not just sizes or indices, reach an output."""
        return range(len(node.inputs) - len(self.size_inputs(node)))

    def types(self, *inputs: Variable) -> list[TensorType]:
        raise NotImplementedError

    def shapes(
        self, node: Apply, shapes: Sequence[Shape], sizes: Sequence[Extent], facts: Facts
    ) -> list[Shape]:
        """The outputs' shapes, from the inputs' shapes and the size inputs' values. Raises if they clash."""
        raise NotImplementedError

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        """The reference. `shapes` has accepted the values, which it must not write to."""
        raise NotImplementedError

    def derivative(
        self, node: Apply, grads: Sequence[Variable | None], wanted: Sequence[bool]
    ) -> Sequence[Variable | None]:
        """The gradient for each connected input, with that input's broadcast pattern. None means zero.

        At least one of `grads` is given, and only for floating-point outputs. Only `wanted` ones are read.
        """
        raise NotImplementedError


def label(variable: Variable, otherwise: str) -> str:
    """What to call an operand in a message, looking through the casts and axes that were added to it."""
    while variable.name is None and variable.owner and variable.owner.op.name in ("cast", "dimshuffle"):
        if list(getattr(variable.owner.op, "kept", ())) != sorted(getattr(variable.owner.op, "kept", ())):
            break
        variable = variable.owner.inputs[0]
    return otherwise if variable.name is None else str(variable.name)


def shape_error(node: Apply, cause: str, fix: str) -> ShapeError:
    return ShapeError(report(node.site, f"{node.op.name}: {cause}", fix))


def require_fit(node: Apply, value: Variable, have: Shape, want: Shape, facts: Facts) -> None:
    """That `value`, of shape `have`, broadcasts to `want`."""
    for axis, spreads in enumerate(value.broadcastable):
        if not spreads and not facts.same(have[axis], want[axis]):
            cause = f"{label(value, 'the value')} is {facts.show(have)}, but must fill {facts.show(want)}"
            raise shape_error(node, cause, fix_for_mismatch(axis, have[axis], want[axis], facts))


def fix_for_mismatch(axis: int, a: Extent, b: Extent, facts: Facts) -> str:
    if 1 in facts.show((a, b)):
        return f"an axis of length 1 is repeated only if it is declared so: use T.addbroadcast(x, {axis})"
    return f"give them the same length on axis {axis}"
