"""A line of progress on a terminal, which is gone before the script prints again."""

from __future__ import annotations

import os

_STDERR = 2


class Progress:
    """The cursor stays at the start of the text, so a line that the script has begun is left whole."""

    def __init__(self) -> None:
        self._is_shown, self._width = os.isatty(_STDERR), 0

    def show(self, text: str) -> None:
        if self._is_shown:
            padded, self._width = text.ljust(self._width), len(text)
            os.write(_STDERR, (padded + "\b" * len(padded)).encode("ascii", "replace"))

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *error: object) -> None:
        self.show("")
