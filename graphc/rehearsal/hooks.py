"""Where a rehearsal takes hold of the script's functions. The rest of this package loads only then."""

from __future__ import annotations

import abc
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..compile.functions import Function
    from ..compile.native.stage import Stage
    from ..runtime.device import ArraySpec, Cell, Device, Runner
    from ..runtime.target import Target

VARIABLE = "GRAPHC_REHEARSAL"  # In the script's environment, it holds the request.
ACTIVE = VARIABLE in os.environ  # Then every function runs on the CPU, whatever `device` is set to.


class Watching(abc.ABC):
    """Stands for one function's device, and sees the calls of all its stages."""

    def __init__(self, device: Device) -> None:
        self.device = device

    @property
    def target(self) -> Target:
        return self.device.target

    def runner(self, arguments: Sequence[ArraySpec], cells: Sequence[Cell]) -> Runner:
        return self.device.runner(arguments, cells)

    @abc.abstractmethod
    def watch(self, stage: Stage) -> Runner:
        """What the stage is to use in place of its `runner`."""


def watched(function: Function, device: Device | None) -> Device | None:
    """The device to build a function for. None stands for the interpreter."""
    if not ACTIVE:
        return device
    from .session import session

    return session().adopt(function, device)


def called(function: Function) -> None:
    """Comes before every call, since no function has a fast path here. It may end the script."""
    from .session import session

    session().before_call(function)
