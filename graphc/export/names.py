"""Names within one model, which must differ from each other. A user's need not."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable


def _usable(name: object) -> str:
    return "" if name is None else str(name).encode(errors="replace").decode().replace("\0", "?")


class Names:
    def __init__(self, wanted: Iterable[object]) -> None:
        """Reserve the `wanted` names, so that no made-up name is one of them."""
        self._wanted = set(map(_usable, wanted))
        self._taken: set[str] = set()
        self._counts = Counter[str]()

    def take(self, wanted: object, otherwise: str) -> str:
        """Return the name itself for the first that wants it, and then with _2, _3 and so on."""
        own = _usable(wanted)
        name = stem = own or otherwise
        while name in self._taken or (name in self._wanted and name != own):
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem] + 1}"
        self._taken.add(name)
        return name
