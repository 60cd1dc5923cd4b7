"""Runs a launch in the simulator while counting its memory transactions, which `sim/survey.c` defines."""

from __future__ import annotations

import ctypes
import threading
from typing import NamedTuple

import numpy as np

from ..cache import Cache
from ..toolchain import Compiler
from .translation import SimulatorBuild

LINE_BYTES = 64
# The engine is not reentrant, and kernels keep shared memory in static storage.
engine_lock = threading.Lock()
_POINTER, _INTEGER = ctypes.c_void_p, ctypes.c_int64
_SURVEY = ctypes.CFUNCTYPE(
    ctypes.c_char_p, _POINTER, _INTEGER, _INTEGER, *[_POINTER, _INTEGER] * 2, _INTEGER, _POINTER, _POINTER
)
_UNSURVEYED = ctypes.CFUNCTYPE(
    ctypes.c_char_p, _POINTER, _INTEGER, _INTEGER, *[_POINTER, _INTEGER] * 2, _POINTER
)
_RELEASE = ctypes.CFUNCTYPE(None, _POINTER, _INTEGER)


class AccessCounts(NamedTuple):
    """The loads and stores that a kernel's warps make. Each counts once for the whole warp."""

    global_accesses: float = 0
    sectors: float = 0  # The 32-byte pieces of device memory that those accesses meet.
    least_sectors: float = 0  # How many the same bytes would fill if they lay side by side.
    shared_accesses: float = 0
    bank_conflicts: float = 0  # The extra passes that those take, since a bank serves one word at a time.

    def plus(self, other: AccessCounts) -> AccessCounts:
        return AccessCounts(*(a + b for a, b in zip(self, other, strict=True)))

    def times(self, factor: float) -> AccessCounts:
        return AccessCounts(*(factor * count for count in self))


class Journal(NamedTuple):
    """What a launch did to one buffer."""

    touched_bytes: int  # Those that it read or wrote, each counted once.
    lines: np.ndarray  # Which runs of `LINE_BYTES` it may have changed.
    before: np.ndarray  # Their bytes as they were. The buffer's last line may be padded.


class Survey(NamedTuple):
    complaint: str | None  # Why it would fail on a GPU.
    counts: AccessCounts
    journals: list[Journal]


class _Journal(ctypes.Structure):
    _fields_ = (
        *((name, _INTEGER) for name in ("touched_bytes", "count")),
        *((name, _POINTER) for name in ("lines", "before", "backwards", "marks")),
    )

    def copied(self) -> Journal:
        lines = np.frombuffer(ctypes.string_at(self.lines, 8 * self.count), np.int64)
        before = np.empty(LINE_BYTES * self.count, np.uint8)
        ctypes.memmove(before.ctypes.data, self.before, before.size)
        return Journal(self.touched_bytes, lines, before)


class Surveyor:
    """Its kernels come from its own `build`, so that the simulator's ordinary ones pay nothing for it."""

    def __init__(self, compiler: Compiler, cache: Cache) -> None:
        self.build = SimulatorBuild(compiler, cache, counting=True)
        library = self.build.engine_library()
        self._survey, self._release = _SURVEY(("sim_survey", library)), _RELEASE(("sim_release", library))
        self._unsurveyed = _UNSURVEYED(("sim_unsurveyed", library))
        self._copies = np.empty(0, np.uint8)

    def launch(
        self, kernel: int, blocks: int, threads: int, words: np.ndarray, bounds: np.ndarray, visits: int
    ) -> Survey:
        """Run `visits` of the blocks, spread evenly from the first to the last."""
        counts, journals = (ctypes.c_double * len(AccessCounts._fields))(), (_Journal * bounds.size)()
        arguments = words.tobytes(), words.size, bounds.tobytes(), bounds.size
        try:
            with engine_lock:
                complaint = self._survey(kernel, blocks, threads, *arguments, visits, counts, journals)
            copies = [journal.copied() for journal in journals]
        finally:
            self._release(journals, bounds.size)
        return Survey(complaint and complaint.decode(), AccessCounts(*counts), copies)

    def launch_unsurveyed(
        self, kernel: int, blocks: int, threads: int, words: np.ndarray, bounds: np.ndarray
    ) -> str | None:
        """Run all the blocks, with every check but with no counts or journals, and give the complaint."""
        if self._copies.size < (needed := 2 * int(bounds.sum())):
            self._copies = np.empty(2 * needed, np.uint8)  # Only the pages that get used take memory.
        arguments = words.tobytes(), words.size, bounds.tobytes(), bounds.size
        with engine_lock:
            complaint = self._unsurveyed(kernel, blocks, threads, *arguments, self._copies.ctypes.data)
        return str(complaint, "utf-8") if complaint else None
