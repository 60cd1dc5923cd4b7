"""Checks compile side by side. While one of them measures, all the others are stopped."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator

_DRAIN_SECONDS = 0.05  # For what the stopped processes had already queued on the card.


class Processes:
    """Each must lead a process group."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: set[subprocess.Popen] = set()
        self._paused_seconds = 0.0

    @contextlib.contextmanager
    def started(self, start: Callable[[], subprocess.Popen]) -> Iterator[subprocess.Popen]:
        with self._lock:
            self._running.add(process := start())
        try:
            yield process
        finally:
            with self._lock:
                self._running.remove(process)
                _end(process)

    def clock(self) -> float:
        """Wait until no process is alone. Give a time that leaves out all such pauses."""
        with self._lock:
            return time.monotonic() - self._paused_seconds

    @contextlib.contextmanager
    def alone(self, process: subprocess.Popen) -> Iterator[None]:
        with self._lock:
            others, start = list(self._running - {process}), time.monotonic()
            _signal(others, signal.SIGSTOP)
            try:
                time.sleep(_DRAIN_SECONDS)
                yield
            finally:
                _signal(others, signal.SIGCONT)
                self._paused_seconds += time.monotonic() - start


def _signal(processes: list[subprocess.Popen], number: int) -> None:
    for process in processes:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, number)


def _end(process: subprocess.Popen) -> None:
    """End a process that is still running, and its own children. SIGABRT makes Python print where it was."""
    for number in (signal.SIGABRT, signal.SIGKILL):
        if process.poll() is None:
            os.killpg(process.pid, number)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(5)
