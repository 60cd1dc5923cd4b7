"""Keeps signals and forks from catching a step half done."""

from __future__ import annotations

import importlib
import operator
import os
import signal
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any

from .device import Cell

# `signal` wraps these functions in conversions to enums, which cost more than a small step does.
_signals = importlib.import_module("_signal")
# Ctrl-C, and those with which people time out or save a run.
_HELD = [int(s) for s in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM, signal.SIGUSR1, signal.SIGUSR2)]


def assign_together(cells: Iterable[Cell], values: Iterable[Any]) -> None:
    """No Python code runs between the first assignment and the last, and so no signal's handler does."""
    slots, new = [cell.slot for cell in cells], list(values)
    old = [slot[0] for slot in slots]  # Freeing one may run a finaliser.
    deque(map(operator.setitem, slots, [0] * len(old), new), maxlen=0)


class _HeldSignals:
    """Between `hold` and `release`, which nest, Python's handlers wait. They run only on the main thread."""

    def __init__(self) -> None:
        self._depth = 0
        self._handlers: dict[int, Callable[..., Any]] = {}
        self._pending: dict[int, Any] = {}  # The frame of each signal. Repeats merge, as in the kernel.
        self._running: set[int] = set()  # A handler that calls a function must not meet its own signal there.

    def hold(self) -> None:
        if not _on_main_thread():
            return
        for number in _HELD if self._depth == 0 else ():
            if callable(handler := _signals.getsignal(number)) and handler != self._receive:
                self._handlers[number] = handler
                _signals.signal(number, self._receive)
        self._depth += 1

    def release(self) -> None:
        if not _on_main_thread():
            return
        self._depth -= 1
        if self._depth == 0:
            try:
                self.deliver()
            finally:
                for number, handler in self._handlers.items():
                    if _signals.getsignal(number) == self._receive:  # A handler may have set another.
                        _signals.signal(number, handler)

    def deliver(self) -> None:
        """At a point where the step can still be abandoned."""
        for number in list(self._pending) if self._pending and _on_main_thread() else ():
            if number in self._pending and number not in self._running:
                try:
                    self._running.add(number)
                    self._handlers[number](number, self._pending.pop(number, None))
                finally:
                    self._running.discard(number)

    def _receive(self, number: int, frame: Any) -> None:
        self._pending[number] = frame
        if self._depth == 0:
            self.deliver()


signals = _HeldSignals()


def _on_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def lock_per_process() -> Callable[[], AbstractContextManager[Any]]:
    """Gives a re-entrant lock. A forked child gets a new one, since the holder's thread is not in it."""
    locks: dict[int, AbstractContextManager[Any]] = defaultdict(type(threading.RLock()))
    return lambda: locks[os.getpid()]
