"""CUDA graphs: launches that come again with the same sizes and addresses are recorded, and then replayed."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from .driver import Driver

_MOST_KEYS = 512
_MOST_LAUNCHES = 1 << 16  # In all of a device's graphs, since each launch holds some of the card's memory.


class _Recording(NamedTuple):
    graph: Any
    launches: int


class Recordings:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        # The least recently used comes first. None stands for work that has no graph.
        self._known: OrderedDict[Hashable, _Recording | None] = OrderedDict()
        self._launches = 0

    def run(self, key: Hashable, queue: Callable[[], None], count: Callable[[], int]) -> None:
        """Does what `queue` does, which is the same for equal keys. `count` says how many launches it makes.

        The first time is never recorded: the sizes may not recur, and a library sets itself up then.
        """
        recording = self._known.get(key)
        if recording is None:
            if key in self._known and 1 < (launches := count()) <= _MOST_LAUNCHES:
                self._known.move_to_end(key)
                self._trim(_MOST_KEYS, _MOST_LAUNCHES - launches)
                recording = _Recording(self._driver.record(queue), launches)
                self._launches += launches
            else:
                self._trim(_MOST_KEYS - 1, _MOST_LAUNCHES)
            self._known[key] = recording
        self._known.move_to_end(key)
        if recording:
            self._driver.replay(recording.graph)
        else:
            queue()

    def clear(self) -> None:
        self._trim(0, 0)

    def _trim(self, keys: int, launches: int) -> None:
        while len(self._known) > keys or self._launches > launches:
            if recording := self._known.popitem(last=False)[1]:
                self._launches -= recording.launches
                self._driver.forget(recording.graph)
