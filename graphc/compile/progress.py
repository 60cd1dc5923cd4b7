"""A line of progress on a terminal, which is gone before the script prints again."""

from __future__ import annotations

import gc
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from .options import Options

_STDERR = 2
_PATIENCE = 2.0  # Seconds.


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


@contextmanager
def compiling(options: Options) -> Iterator[None]:
    """Say on a terminal that a long compilation is under way, and hold the garbage collector meanwhile.

    A compilation makes millions of objects and few cycles, so collecting would take a quarter of its time.
    """
    with ExitStack() as stack:
        if gc.isenabled():
            stack.callback(gc.enable)
            gc.disable()
        if os.isatty(_STDERR) and not (options.rehearsed or options.print_passes):
            timer = threading.Timer(
                _PATIENCE, stack.enter_context(Progress()).show, ["graphc is compiling..."]
            )
            timer.start()
            stack.callback(timer.join)
            stack.callback(timer.cancel)
        yield
