"""The little that replaying a plan asks of a GPU's driver."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..plan import Formats, Operation, Source
from ..target import GpuTarget


class DeviceUnavailable(RuntimeError):
    """A GPU that was asked for cannot be used. The message gives the cause and the fix."""


def forked_error() -> DeviceUnavailable:
    return DeviceUnavailable(
        "This process was forked after its parent had opened a GPU, and a driver does not survive a fork.\n"
        "Fix: start workers with multiprocessing.get_context('spawn'), or fork before the GPU's first use."
    )


class DriverError(RuntimeError):
    def __init__(self, failure: str, language: str = "CUDA") -> None:
        super().__init__(
            f"The {language} driver reported an error: {failure}.\n"
            "Fix: restart the program, since most such errors last until the process ends; "
            "GRAPHC_FLAGS=device=cuda-sim names the kernel if one is at fault."
        )
        self.failure, self.language = failure, language

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.failure, self.language)


class BlockTooLarge(RuntimeError):
    """A kernel was compiled for fewer threads than its device allows. Smaller blocks would serve."""

    def __init__(self, needed: int, allowed: int) -> None:
        super().__init__(f"A kernel needs blocks of {needed} threads, but its driver allows it {allowed}.")
        self.allowed = allowed


class KernelFault(RuntimeError):
    """A simulated kernel did what a GPU would refuse, or would answer unpredictably."""


class Card(NamedTuple):
    number: int
    name: str
    memory_bytes: int
    target: GpuTarget


class Prepared(NamedTuple):
    """A library call at known sizes."""

    queue: Callable[[int, int, int, int], None]  # From the addresses of its operands, result and workspace.
    workspace_bytes: int


class Driver(Protocol):
    """One card and one stream. All calls lie between `push` and `pop`, on one thread at a time.

    Copies and launches are queued in order, and are only known to be done after `wait`. An address is a
    number to which offsets can be added; only under CUDA does it mean anything to another library.

    `prepare`, what it returns, `record` and `replay` may raise `Refusal`. An error that lasts until the
    process ends can look like one, but then the next `wait` raises it too.
    """

    name: str
    card: Card
    largest_allocation: int
    versions: dict[str, str]  # Of the software that decides how fast a plan runs.
    stream: int | None  # As `__cuda_array_interface__` names streams.

    def push(self) -> None: ...

    def pop(self) -> None: ...

    def allocate(self, nbytes: int) -> int:
        """An address that is a multiple of 256, for a positive size; or MemoryError."""

    def free(self, pointer: int) -> None: ...

    def free_bytes(self) -> int: ...

    def discard(self, pointer: int, nbytes: int) -> None:
        """Says that nothing may rely on what this memory holds."""

    def owns(self, pointer: int) -> bool:
        """Whether kernels on this card can use an address that another library supplied."""

    def pinned(self, nbytes: int) -> np.ndarray:
        """Host bytes that the card can copy while the host runs on."""

    def upload(self, pointer: int, pinned: np.ndarray) -> None: ...

    def download(self, pinned: np.ndarray, pointer: int) -> None: ...

    def copy(self, destination: int, source: int, nbytes: int) -> None: ...

    def zero(self, pointer: int, nbytes: int) -> None: ...

    def load(self, sources: Sequence[Source]) -> dict[str, Any]:
        """Return compiled kernels by name, or raise `BlockTooLarge`."""

    def launch(self, kernel: Any, blocks: int, threads: int, words: np.ndarray, bounds: np.ndarray) -> None:
        """`words` are the parameters and `bounds` the bytes of each buffer, both int64 and read at once."""

    def prepare(self, operation: Operation, formats: Formats, workspace_bytes: int) -> Prepared:
        """For a library in the card's target. This may allocate, so it is no part of a recording."""

    def record(self, queue: Callable[[], None]) -> Any:
        """A graph of what `queue` launches, none of which runs now. It must not allocate, copy or wait."""

    def record_after(self, marks: Sequence[Any], queue: Callable[[], None]) -> Any:
        """Within `record`: what `queue` launches need wait only for these marks. Give the mark of its end."""

    def replay(self, graph: Any) -> None: ...

    def forget(self, graph: Any) -> None:
        """It may still be queued."""

    def seconds(self, queue: Callable[[], None]) -> float:
        """Waits for what `queue` launches, and says how long the card took over it."""

    def wait(self) -> None: ...

    def wait_for(self, stream: int | None) -> None:
        """Wait for another library's stream, or with None for all of them."""
