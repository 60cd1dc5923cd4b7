"""Gathering kernels into the files that a compiler is given."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from .interrupts import signals
from .plan import Source, unit_text
from .system import usable_cores

Built = TypeVar("Built")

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


def build_units(
    sources: Iterable[Source], build: Callable[[str], Built]
) -> Iterator[tuple[list[Source], Built]]:
    """Compile on all cores, and give each unit with what `build` made of its text."""
    cores = usable_cores()
    units, executor = units_of(sources, cores), ThreadPoolExecutor(cores)
    try:
        futures = [executor.submit(build, unit_text(unit)) for unit in units]
        for unit, future in zip(units, futures, strict=True):
            signals.deliver()
            yield unit, future.result()
    finally:
        executor.shutdown(cancel_futures=True)
