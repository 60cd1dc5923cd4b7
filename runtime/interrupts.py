"""Keeps the handlers of signals from catching a step half done."""

from __future__ import annotations

import importlib
import signal
import threading
from collections.abc import Callable
from itertools import compress
from typing import Any

# `signal` wraps these functions in conversions to enums, which cost more than a small step does.
_signals = importlib.import_module("_signal")
# Ctrl-C, and those with which people, terminals and batch systems time out, end or save a run.
_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGALRM", "SIGXCPU", "SIGUSR1", "SIGUSR2")
_HELD = [int(signal.Signals[name]) for name in _NAMES]


class _HeldSignals:
    """Between `hold` and `release`, which nest, Python's handlers wait. They run only on the main thread."""

    def __init__(self) -> None:
        self._depth = 0
        self._handlers: dict[int, Callable[..., Any]] = {}
        self._pending: dict[int, Any] = {}  # The frame of each signal. Repeats merge, as in the kernel.
        self._running: set[int] = set()  # A handler that calls a function must not meet its own signal there.

    def hold(self) -> None:
        if threading.get_ident() != threading.main_thread().ident:
            return
        if self._depth == 0:
            for number in compress(_HELD, map(callable, map(_signals.getsignal, _HELD))):
                if (handler := _signals.getsignal(number)) != self._receive:
                    self._handlers[number] = handler
                    _signals.signal(number, self._receive)
        self._depth += 1

    def release(self) -> None:
        if threading.get_ident() != threading.main_thread().ident:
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
        """Run handlers until none is waiting. Call it only where the step can still be abandoned."""
        if not self._pending or threading.get_ident() != threading.main_thread().ident:
            return
        try:
            while (number := self._next()) is not None:
                try:
                    self._running.add(number)
                    self._handlers[number](number, self._pending.pop(number, None))
                finally:
                    self._running.discard(number)
        except BaseException:
            self.deliver()  # Ctrl-C must not cost a handler that saves its turn.
            raise

    def _next(self) -> int | None:
        return next((number for number in list(self._pending) if number not in self._running), None)

    def _receive(self, number: int, frame: Any) -> None:
        self._pending[number] = frame
        if self._depth == 0:
            self.deliver()


signals = _HeldSignals()
