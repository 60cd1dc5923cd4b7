"""CUDA graphs: launches that come again with the same sizes and addresses are recorded, and then replayed."""

from __future__ import annotations

import ctypes
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from .driver import Driver
from .refusals import Refusal, Refusals

_MOST_KEYS = 512
_MOST_LAUNCHES = 1 << 16  # In all of a device's graphs, since each launch holds some of the card's memory.


class _Recording(NamedTuple):
    graph: Any
    launches: int


class Recordings:
    def __init__(self, driver: Driver, refusals: Refusals, changes: ctypes.c_int64) -> None:
        self._driver, self._refusals, self._changes = driver, refusals, changes
        self.is_recording = False
        # The least recently used comes first. None stands for work that has no graph yet.
        self._known: OrderedDict[Hashable, _Recording | Refusal | None] = OrderedDict()
        self._launches = 0

    def run(self, key: Hashable, queue: Callable[[], None], count: Callable[[], int]) -> Refusal | None:
        """Does what `queue` does, which is the same for equal keys. `count` says how many launches it makes.

        The first time is never recorded: the sizes may not recur, and a library sets itself up then.
        It returns the driver's refusal, if that is why there is no graph.
        """
        recording = self._known.get(key)
        if recording is None:
            if key in self._known and 0 < (launches := count()) <= _MOST_LAUNCHES:
                self._known.move_to_end(key)
                self._trim(_MOST_KEYS, _MOST_LAUNCHES - launches)
                recording = self.record(queue)
                if not isinstance(recording, Refusal):
                    recording = _Recording(recording, launches)
                    self._launches += launches
            else:
                self._trim(_MOST_KEYS - 1, _MOST_LAUNCHES)
            self._known[key] = recording
        self._known.move_to_end(key)
        if isinstance(recording, _Recording):
            try:
                self._driver.replay(recording.graph)
                return None
            except Refusal as refusal:
                self._forget(self._known.pop(key))
                recording = self._known[key] = self._accept(refusal)
        queue()
        return recording

    def record(self, queue: Callable[[], None]) -> Any:
        """Return a graph of what `queue` launches, or the driver's `Refusal`. Either way nothing has run."""
        self.is_recording = True
        try:
            return self._driver.record(queue)
        except Refusal as refusal:
            return self._accept(refusal)
        finally:
            self.is_recording = False

    def graph_for(self, key: Hashable) -> Any:
        recording = self._known.get(key)
        return recording.graph if isinstance(recording, _Recording) else None

    def clear(self) -> None:
        self._trim(0, 0)

    def _trim(self, keys: int, launches: int) -> None:
        while len(self._known) > keys or self._launches > launches:
            self._forget(self._known.popitem(last=False)[1])

    def _forget(self, recording: _Recording | Refusal | None) -> None:
        if isinstance(recording, _Recording):
            self._launches -= recording.launches
            self._changes.value += 1
            self._driver.forget(recording.graph)

    def _accept(self, refusal: Refusal) -> Refusal:
        self._driver.wait()  # A sticky error is no refusal, and this raises it.
        return self._refusals.tell(refusal)
