"""What a call that was one graph launch did, so that a device can repeat it without Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..extents import Extent, Sizes
from ..plan import Plan
from .memory import GpuArray, Memory

# From a call's arguments to its results; or to None, with nothing done, if the call is not a repeat.
Shortcut: TypeAlias = Callable[..., list[Any] | None]


class Transfer(NamedTuple):
    """An argument or a result. Its place on the card is 0 if it has none."""

    pointer: int
    nbytes: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @staticmethod
    def of(array: GpuArray | np.ndarray) -> Transfer:
        return Transfer(
            array.pointer if isinstance(array, GpuArray) else 0, array.nbytes, array.shape, array.dtype
        )


class Repeat(NamedTuple):
    memory: Memory
    plan: Plan
    sizes: Sizes
    recorded: Sequence[Extent]  # Those whose values the graph holds.
    graph: Any
    status: int  # An address, as is the next.
    parameters: int
    arguments: Sequence[Transfer]
    results: Sequence[Transfer]
    cells: Sequence[tuple[list[Any], GpuArray]]  # Each slot, and what it held.
    is_good: Callable[[], bool]  # Whether the graph still exists, and no array has taken a transfer's place.
