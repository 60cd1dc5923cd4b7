"""The identity: with a derivative of the user's choosing, or on a condition."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ...errors import ShapeError, report
from ...runtime.extents import Shape, equal
from ..bindings import HasScalarOp
from ..op import Extents, Op, ShapeGuards, Shapes, label
from ..traits import Trait
from ..variable import Apply
from .composite import Marker


@dataclass(frozen=True)
class Identity(Marker, HasScalarOp):
    """The identity. `rule` says what becomes of the gradient. `bounds` are for "clip"."""

    rule: Literal["pass", "zero", "disconnected", "undefined", "clip"] = "pass"
    bounds: tuple[float, ...] = ()
    TRAITS = Trait.MARKER

    def connected(self, node: Apply, output: int) -> Sequence[int]:
        return () if self.rule == "disconnected" else [0]


_ERRORS = {"shape": ShapeError, "value": ValueError, "assertion": AssertionError, "index": IndexError}


@dataclass(frozen=True)
class Require(Marker):
    """The first input, but a call fails if one of the sizes is 0."""

    kind: Literal["shape", "value", "assertion"]
    cause: str
    fix: str
    arrays = 1
    TRAITS = Trait.MARKER

    def shapes(self, node: Apply, shapes: Shapes, sizes: Extents, guards: ShapeGuards) -> list[Shape]:
        if any(guards.holds(equal(size, 0)) for size in sizes):
            found = f": {label(node.inputs[0], 'the tensor')} is {guards.show(shapes[0])}"
            cause = self.cause + (found if self.kind == "shape" else "")
            raise _ERRORS[self.kind](report(node.site, cause, self.fix))
        return [shapes[0]]


@dataclass(frozen=True)
class Ensure(Op):
    """The first input, but a call fails unless every element of the second is true. A kernel checks that.

    Up to two more inputs broadcast to the second. Their elements at its first failure fill the places `{0}`
    and `{1}` in `cause` and `fix`. With the kind "index" they are an index and a length, and the condition is
    that the index lies from 0 to below the length. A lookup by that index then needs no check of its own.
    """

    kind: Literal["value", "assertion", "index"]
    cause: str
    fix: str
    TRAITS = Trait.MARKER

    def connected(self, node: Apply, output: int) -> Sequence[int]:
        return [0]

    def error(self, node: Apply, *shown: np.generic) -> Exception:
        texts = (text.format(*map(str, shown)) if shown else text for text in (self.cause, self.fix))
        return _ERRORS[self.kind](report(node.site, *texts))

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        x, ok, *shown = values
        if not ok.all():
            raise self.error(node, *(np.broadcast_to(value, ok.shape).flat[ok.argmin()] for value in shown))
        return [x]
