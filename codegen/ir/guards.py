"""What a scheduler has assumed about sizes, where its choice changes how a result rounds."""

from __future__ import annotations

from ...runtime.extents import Extent, Sizes, equal


class Guarded:
    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes
        self.guards: list[Extent] = []

    def holds(self, condition: Extent) -> bool:
        """Answer for this call's sizes, and guard the answer, so that equal sizes get it in every plan."""
        answer = self.sizes(condition)
        self.guards.append(equal(condition, answer))
        return bool(answer)
