"""Gathering kernels into the files that a compiler is given."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ..interrupts import signals
from ..plan import Source

_UNIT_CHARACTERS = 200_000  # Starting a compiler is slow, and so is one enormous file.


def group(sources: Iterable[Source]) -> Iterator[list[Source]]:
    """A device compiles with signals held, so Ctrl-C gets its turn before each unit."""
    units: list[list[Source]] = []
    size = 0
    for source in dict.fromkeys(sources):
        size += len(source.text)
        if not units or size > _UNIT_CHARACTERS:
            units.append([])
            size = len(source.text)
        units[-1].append(source)
    for unit in units:
        signals.deliver()
        yield unit
