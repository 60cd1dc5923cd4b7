"""What the compiler asks of a device, and the storage of a shared variable."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from .plan import ALIGNMENT, Plan
from .target import Target


class DeviceArray(Protocol):
    """An array in a device's own memory."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def to_host(self) -> np.ndarray: ...


def aligned_copy(array: np.ndarray) -> np.ndarray:
    """NumPy aligns to 16 bytes, so that every other wide vector would straddle two cache lines."""
    block = np.empty(array.nbytes + ALIGNMENT, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, block, -block.ctypes.data % ALIGNMENT)
    copy[...] = array
    return copy


value_in = operator.itemgetter(0)  # Mapped over slots, it reads them all at one moment.


class Cell:
    """A shared variable's value. It lives wherever it was last used, and moves on demand."""

    _latest = 0
    assignments = 0  # How often this process has set cells from outside a function.
    assigned = 0  # That count, when this cell was last set so.

    def __init__(self, value: np.ndarray | DeviceArray, serial: int | None = None) -> None:
        """Serials give the order in which cells were made, for checkpoints. A copy has its original's."""
        self.serial = Cell._latest + 1 if serial is None else serial
        Cell._latest = max(Cell._latest, self.serial)
        self.slot: list[Any] = [value]  # A list, because the C driver reads and replaces its item.

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.slot[0].shape)

    def read(self) -> np.ndarray:
        """The value, without moving it. On the host this is the storage itself."""
        value = self.slot[0]
        return value if isinstance(value, np.ndarray) else value.to_host()

    def to_host(self) -> np.ndarray:
        stored = self.slot[0]
        value = stored if isinstance(stored, np.ndarray) else stored.to_host()
        self.move(stored, value)
        return value

    def move(self, old: object, new: np.ndarray | DeviceArray) -> None:
        """Put `new` in place of `old`, unless another thread or a signal's handler has replaced that."""
        if self.slot[0] is old:
            self.slot[0] = new

    def __int__(self) -> int:
        return int(self.read())


class ArraySpec(NamedTuple):
    dtype: str
    ndim: int


class Runner(Protocol):
    """The plans of one function on one device. Inputs are its arguments, then its cells."""

    def add(self, plan: Plan) -> None:
        """Compile a plan. A call takes the earliest plan whose guards it passes."""

    def try_run(self, *arguments: Any) -> list[Any] | None:
        """The fast path, for unchecked arguments: None, with nothing done, unless all is in order."""

    def run(self, arguments: Sequence[Any]) -> list[Any] | None:
        """Run on arrays of the right dtype and rank, in any layout. None if no plan fits."""


class Device(Protocol):
    @property
    def target(self) -> Target: ...

    def runner(self, arguments: Sequence[ArraySpec], cells: Sequence[Cell]) -> Runner: ...
