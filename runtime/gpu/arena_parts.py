"""Cuts an arena that is larger than one allocation may be into parts, none of which splits a buffer.

Parts may cover some of the same offsets. That is harmless: buffers share offsets only to save memory, and
never to pass on a value.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple


class ArenaParts(NamedTuple):
    sizes: list[int]
    places: dict[int, tuple[int, int]]  # For each buffer: its part, and its offset in that.


def cut_arena(spans: Mapping[int, tuple[int, int]], largest: int) -> ArenaParts:
    """`spans` give each buffer's offset and bytes. One that exceeds `largest` gets a part that does too."""
    start, parts = 0, ArenaParts([0], {})
    for buffer, (offset, nbytes) in sorted(spans.items(), key=lambda item: item[1]):
        if offset + nbytes - start > largest:
            start = offset
            parts.sizes.append(0)
        parts.sizes[-1] = max(parts.sizes[-1], offset + nbytes - start)
        parts.places[buffer] = len(parts.sizes) - 1, offset - start
    return parts
