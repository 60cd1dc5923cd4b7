"""Which launches of a graph must wait for which. The rest run side by side, as on several streams.

It goes by the addresses that each launch reads and writes, so no result depends on it.
"""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from .driver import Driver

LANES = 8  # The most launches that may be under way at once.


class Access(NamedTuple):
    pointer: int
    nbytes: int
    writes: bool


class Lanes:
    """For one recording. Launches are numbered from 1, and each follows the one before it in its lane."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        # Memory is cut wherever a buffer starts or ends. For each piece and lane: the latest launch to
        # write it, and the latest to use it in any way.
        self._cuts = [0]
        self._uses = [np.zeros((2, LANES), np.int32)]
        self._tails = np.zeros(LANES, np.int32)
        self._marks: list[Any] = [None]
        self._clocks = [self._tails.copy()]  # For each launch and lane: the latest that has ended by its end.

    def start(self, accesses: Iterable[Access], queue: Callable[[], None]) -> None:
        """Record what `queue` launches, after the earlier launches that it conflicts with."""
        pieces = [(self._pieces(each), each.writes) for each in self._cut_at(accesses)]
        conflicts = [uses[int(writes)] for own, writes in pieces for uses in own]
        needs = np.max([self._clocks[0], *conflicts], axis=0)
        free = np.flatnonzero(self._clock_after(needs) == self._tails)
        lane = free[self._tails[free].argmax()] if free.size else self._tails.argmin()
        needs[lane] = self._tails[lane]
        clock, earlier = self._clock_after(needs), needs.tolist()
        nearest = [
            launch
            for own, launch in enumerate(earlier)
            if launch and not any(self._clocks[other][own] >= launch for other in earlier if other != launch)
        ]
        clock[lane] = self._tails[lane] = len(self._marks)
        self._marks.append(self._driver.record_after([self._marks[launch] for launch in nearest], queue))
        self._clocks.append(clock)
        for own, writes in pieces:
            for uses in own:
                uses[1 - writes :, lane] = clock[lane]

    def _clock_after(self, launches: np.ndarray) -> np.ndarray:
        clock: np.ndarray = np.max([self._clocks[launch] for launch in launches.tolist()], axis=0)
        return clock

    def _cut_at(self, accesses: Iterable[Access]) -> list[Access]:
        real = [each for each in accesses if each.nbytes]
        for address in (end for each in real for end in (each.pointer, each.pointer + each.nbytes)):
            place = bisect.bisect_right(self._cuts, address)
            if self._cuts[place - 1] != address:
                self._cuts.insert(place, address)
                self._uses.insert(place, self._uses[place - 1].copy())
        return real

    def _pieces(self, access: Access) -> list[np.ndarray]:
        first = bisect.bisect_left(self._cuts, access.pointer)
        return self._uses[first : bisect.bisect_left(self._cuts, access.pointer + access.nbytes, first)]
