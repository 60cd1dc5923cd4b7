"""Gathering kernels into the files that a compiler is given."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from .interrupts import signals
from .plan import Source

_UNIT_CHARACTERS = 200_000  # Bounds the compiler's memory, and the work that an interruption loses.
_LEAST_CHARACTERS = 2000  # Less text compiles in a fraction of the time that a compiler takes to start.


def units_of(sources: Iterable[Source], cores: int) -> list[list[Source]]:
    """Make them of about equal length. Starting a compiler costs more than a small kernel does."""
    longest_first = sorted(dict.fromkeys(sources), key=lambda source: -len(source.text))
    characters = sum(len(source.text) for source in longest_first)
    count = cores * (1 + characters // (cores * _UNIT_CHARACTERS))
    count = min(count, len(longest_first), max(1, characters // _LEAST_CHARACTERS))
    units: list[list[Source]] = [[] for _ in range(count)]
    lengths = [0] * count
    for source in longest_first:
        shortest = lengths.index(min(lengths))
        units[shortest].append(source)
        lengths[shortest] += len(source.text)
    return units


def units_in_turn(sources: Iterable[Source]) -> Iterator[list[Source]]:
    """A GPU compiles with signals held, so Ctrl-C gets its turn before each unit."""
    for unit in units_of(sources, 1):
        signals.deliver()
        yield unit
