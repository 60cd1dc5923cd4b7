"""The lock by which the threads of a process take turns at a function or a device."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from .interrupts import signals

if TYPE_CHECKING:
    from .device import Cell

_FIRST_PATIENCE_SECONDS = 0.05


class InsideCall(Exception):
    """This thread is itself in the middle of the call that it would have to wait for."""


class Turn:
    """A re-entrant lock, taken by `with turn():`. `cells` are what its holder reads, or updates.

    A thread that calls in a loop retakes a plain lock before a waiter has woken, again and again. So one
    that waits in `take` goes first. A forked child gets a new lock, since the holder's thread is not in it.
    """

    def __init__(self, cells: Collection[Cell] = ()) -> None:
        self.cells = cells
        self._renew()
        _turns[id(self)] = self

    def _renew(self) -> None:
        self._lock: Any = threading.RLock()
        self._queue = threading.RLock()  # Held by the thread that is next.
        self._is_awaited = False
        self.release = self._lock.release

    def __call__(self) -> contextlib.AbstractContextManager[Any]:
        if self._is_awaited and not self.is_mine:
            with self._queue:
                pass
        return self._lock  # type: ignore[no-any-return]

    @property
    def is_mine(self) -> bool:
        return bool(self._lock._is_owned())

    def take(self, seconds: float = -1) -> bool:
        """Acquire the lock, unless the time runs out. Hold signals until `release`, or it may never come."""
        if (not self._is_awaited or self.is_mine) and self._lock.acquire(False):
            return True
        with self._queue:
            self._is_awaited = True
            try:
                return bool(self._lock.acquire(timeout=seconds))
            finally:
                self._is_awaited = False


_turns: WeakValueDictionary[int, Turn] = WeakValueDictionary()


def _all_turns() -> list[Turn]:
    return [turn for reference in _turns.valuerefs() if (turn := reference())]


def _renew_all() -> None:
    for turn in _all_turns():
        turn._renew()


os.register_at_fork(after_in_child=_renew_all)


@contextlib.contextmanager
def between_calls(cells: Collection[Cell]) -> Iterator[None]:
    """Wait for the calls that Python is driving over these cells, and keep new ones out.

    A callback may call a second function, so turns have no order. A wait that lasts too long therefore
    gives back the turns that it holds, and starts again from the one that it lacked.
    """
    wanted, patience = set(cells), _FIRST_PATIENCE_SECONDS
    lacked = None

    def involved() -> list[Turn]:
        return [turn for turn in _all_turns() if not wanted.isdisjoint(turn.cells)]

    while True:
        turns = sorted(involved(), key=lambda turn: turn is not lacked)
        if any(turn.is_mine for turn in turns):
            raise InsideCall
        signals.hold()
        with contextlib.ExitStack() as held:
            held.callback(signals.release)
            for turn in turns:
                if not turn.take(patience):
                    lacked, patience = turn, patience * (1 if turn is turns[0] else 2)
                    break
                held.callback(turn.release)
            else:
                if set(turns).issuperset(involved()):  # Another thread may have made a function meanwhile.
                    yield
                    return
