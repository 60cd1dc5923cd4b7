"""What a scheduler makes of a kernel: source text, its arguments, and how to launch it."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from ...runtime.extents import Extent
from ...runtime.plan import GridSchedule, PoolSchedule, Source
from ..ir.expressions import Buffer

KERNEL_NAME = "KERNEL_NAME"  # Stands for the digest in a kernel's text, until the text is complete.
STATUS = Buffer("int64", 3)  # The call's status words: see `Address`.
PARAMETERS = Buffer("int64", 0)  # Stands for a routine's own `parameters`, in the plan's block of them.


@dataclass(frozen=True)
class Routine:
    source: Source
    buffers: tuple[Buffer, ...]
    scalars: tuple[Extent, ...]
    schedule: PoolSchedule | GridSchedule
    parameters: tuple[Extent, ...] = ()


class Arguments:
    """Names a kernel's arguments in the order of first use, so that equal kernels get equal text."""

    def __init__(self) -> None:
        self.buffers: dict[Buffer, str] = {}
        self.scalars: dict[Extent, str] = {}
        self.parameters: dict[Extent, str] = {}

    def buffer(self, buffer: Buffer) -> str:
        return self.buffers.setdefault(buffer, f"b{len(self.buffers)}")

    def scalar(self, extent: Extent) -> str:
        """Passed at run time, even if it is known."""
        return self.scalars.setdefault(extent, f"s{len(self.scalars)}")

    def parameter(self, extent: Extent) -> str:
        """Read from PARAMETERS, at its place in `parameters`."""
        self.buffer(PARAMETERS)
        return self.parameters.setdefault(extent, f"p{len(self.parameters)}")

    def extent(self, extent: Extent) -> str:
        if not isinstance(extent, int):
            return self.scalar(extent)
        return str(extent) if extent >= 0 else f"({extent})"

    def routine(self, helpers: Sequence[str], text: str, schedule: PoolSchedule | GridSchedule) -> Routine:
        name = "k" + hashlib.sha256("\n".join([*helpers, text]).encode()).hexdigest()[:24]
        source = Source(name, tuple(helpers), text.replace(KERNEL_NAME, name))
        return Routine(source, tuple(self.buffers), tuple(self.scalars), schedule, tuple(self.parameters))
