"""The rows of `cards.toml`."""

from __future__ import annotations

import tomllib
from dataclasses import dataclass
from importlib import resources

from ...runtime.target import GpuTarget

MIB = 1 << 20


@dataclass(frozen=True)
class Card:
    name: str
    architecture: int
    multiprocessors: int
    memory: int
    bandwidth: float
    link: float
    rates: dict[str, float]

    def rate(self, format: str) -> float:
        """Operations a second. A format that the card lacks is computed in float32."""
        return 1e12 * self.rates.get(format, self.rates["float32"])

    def target(self, libraries: tuple[str, ...] = ()) -> GpuTarget:
        return GpuTarget(self.architecture, self.multiprocessors, 32, 1024, 2**31 - 1, 48 << 10, libraries)

    @property
    def context_bytes(self) -> int:
        """An allowance: the driver's own tables and code, and stacks for each multiprocessor's threads."""
        return (512 + 3 * self.multiprocessors) * MIB


def cards() -> dict[str, Card]:
    table = tomllib.loads((resources.files(__package__) / "cards.toml").read_text("utf-8"))
    return {key: Card(**row) for key, row in table.items()}


def nearest(target: GpuTarget, memory_bytes: int) -> str:
    """Name the row that is most like a real card. Its memory tells an H200 from an H100."""

    def distance(card: Card) -> tuple[int, int, int]:
        generations = abs(card.architecture - target.architecture)
        multiprocessors = abs(card.multiprocessors - target.multiprocessors)
        return generations, multiprocessors, abs(card.memory * MIB - memory_bytes)

    return min(cards().items(), key=lambda row: distance(row[1]))[0]
