"""Which line of the user's program a node stands for."""

from __future__ import annotations

import functools
import os
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

from ..errors import report
from ..runtime.plan import Site

_PACKAGE = __name__.partition(".")[0]
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_MOST_CALLERS = 4
_inherited: ContextVar[Site | None] = ContextVar("site", default=None)


@functools.cache
def is_installed(file: str) -> bool:
    folders = file.split(os.sep)
    in_packages = "site-packages" in folders or "dist-packages" in folders
    return in_packages or file.startswith((_STANDARD_LIBRARY, "<frozen"))


@functools.lru_cache(maxsize=4096)  # So that the many nodes of one line share one object.
def _site(*lines: tuple[str, int]) -> Site:
    return Site(*lines[0], lines[1:])


def user_site() -> Site | None:
    """Return the innermost line outside installed packages, with those of the user's that called it.

    Failing that, return the line that called graphc.
    """
    if inherited := _inherited.get():
        return inherited
    frame: FrameType | None = sys._getframe(1)
    lines: list[tuple[str, int]] = []
    library = None
    while frame and len(lines) <= _MOST_CALLERS:
        if frame.f_globals.get("__name__", "").partition(".")[0] != _PACKAGE:
            line = (frame.f_code.co_filename, frame.f_lineno)
            if not is_installed(line[0]):
                if line not in lines:  # A comprehension or a recursion gives one line again.
                    lines.append(line)
            elif lines:
                break
            else:
                library = library or line
        frame = frame.f_back
    return _site(*lines) if lines else library and _site(library)


@contextmanager
def on_behalf_of(site: Site | None) -> Iterator[None]:
    """Put nodes that are built inside, by a derivative or a rewrite, down to the line of the node they came
    from.
    """
    token = _inherited.set(site)
    try:
        yield
    finally:
        _inherited.reset(token)


def blame(cause: str, fix: str) -> str:
    """Give the text of an error that names the user's present line, the cause and the fix."""
    return report(user_site(), cause, fix)


def complain(action: str, error: type[Exception], message: str, stacklevel: int) -> None:
    """Raise, warn or do nothing, as an argument such as `on_unused_input` says."""
    if action == "raise":
        raise error(message)
    if action == "warn":
        warnings.warn(message, stacklevel=stacklevel + 1)
