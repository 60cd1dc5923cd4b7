"""Retells the errors that mean a limit was passed, with the user's line and a fix."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import report
from .sites import user_site

LIMITS = (MemoryError, RecursionError)


def retold(error: BaseException) -> BaseException:
    text, site = str(error), user_site()
    if hasattr(error, "__notes__") or re.match(r".*:\d+: ", text):
        return error  # It has been told already, or comes from the user's own operation.
    if isinstance(error, RecursionError):
        cause = "loops, branches or OpFromGraphs lie too deep inside each other"
        return RecursionError(report(site, cause, "write a long chain of ifelse with T.switch, or as a scan"))
    cause, _, fix = text.removesuffix(".").partition(".\nFix: ")
    fix = fix or "use a smaller batch, or check the sizes that the call is given"
    return MemoryError(report(site, cause or "the machine is out of memory", fix))


@contextmanager
def limits_explained() -> Iterator[None]:
    try:
        yield
    except LIMITS as error:
        raise retold(error) from None
