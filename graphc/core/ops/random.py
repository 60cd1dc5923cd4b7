"""Random bits as a pure function of a state, and the mark that a value was drawn from them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...codegen.maths.philox import KEY_STEP, MULTIPLIER, ROUNDS
from ...runtime.extents import Shape, less, product
from ..op import Extents, ShapeGuards, Shapes, shape_error
from ..types import TensorType
from ..variable import Apply, Variable
from .composite import Marker
from .views import Patterned

WORD = 2**32


def philox_block(first: np.ndarray, second: np.ndarray, key: int) -> tuple[np.ndarray, np.ndarray]:
    """Compute Philox2x32-10 of a counter of two words, which are held in uint64s."""
    for done in range(ROUNDS):
        high, low = np.divmod(first * np.uint64(MULTIPLIER), np.uint64(WORD))
        first, second = high ^ second ^ np.uint64((key + done * KEY_STEP) % WORD), low
    return first, second


@dataclass(frozen=True)
class RandomBits(Patterned):
    """A uint32 for each element of the size inputs' shape, from a uint64 scalar.

    It is the first word of Philox. The key is the state's high half, and the counter is the element's number
    in C order and the state's low half. So no element depends on another, nor on who computes it.
    """

    arrays = 1

    @property
    def name(self) -> str:
        return "random"

    def connected(self, node: Apply, output: int) -> Sequence[int]:
        return ()

    def types(self, *inputs: Variable) -> list[TensorType]:
        return [TensorType("uint32", self.pattern)]

    def shapes(self, node: Apply, shapes: Shapes, sizes: Extents, guards: ShapeGuards) -> list[Shape]:
        if any(guards.holds(less(size, 0)) for size in sizes):
            raise shape_error(node, f"the size {guards.show(sizes)} is negative", "give lengths of 0 or more")
        if guards.holds(less(WORD, product(sizes))):
            cause = f"{guards.show(sizes)} is more than 2**32 draws"
            raise shape_error(node, cause, "share them among several random variables")
        return [self.fitted(sizes)]

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        (key, counter), shape = divmod(int(values[0]), WORD), [int(size) for size in values[1:]]
        numbers = np.arange(math.prod(shape), dtype="uint64")
        return [philox_block(numbers, np.array(counter, "uint64"), key)[0].reshape(shape)]


@dataclass(frozen=True)
class Sample(Marker):
    """The first input, which was drawn from a distribution whose parameters are the others."""

    def connected(self, node: Apply, output: int) -> Sequence[int]:
        return range(1, len(node.inputs))
