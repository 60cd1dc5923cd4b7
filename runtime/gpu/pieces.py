"""Cuts an arena that is larger than one allocation may be into pieces, none of which splits a buffer.

Pieces may cover some of the same offsets. That is harmless: buffers share offsets only to save memory, and
never to pass on a value.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple


class Pieces(NamedTuple):
    sizes: list[int]
    places: dict[int, tuple[int, int]]  # For each buffer: its piece, and its offset in that.


def cut_arena(spans: Mapping[int, tuple[int, int]], largest: int) -> Pieces:
    """`spans` give each buffer's offset and bytes. One that exceeds `largest` gets a piece that does too."""
    start, pieces = 0, Pieces([0], {})
    for buffer, (offset, nbytes) in sorted(spans.items(), key=lambda item: item[1]):
        if offset + nbytes - start > largest:
            start = offset
            pieces.sizes.append(0)
        pieces.sizes[-1] = max(pieces.sizes[-1], offset + nbytes - start)
        pieces.places[buffer] = len(pieces.sizes) - 1, offset - start
    return pieces
