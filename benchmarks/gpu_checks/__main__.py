"""The process of one check. Its argument is a `Request`, as JSON."""

from __future__ import annotations

import ctypes
import faulthandler
import importlib
import json
import os
import resource
import signal
import sys
import traceback

from .request import Request, failure

_PR_SET_PDEATHSIG = 1


def _end_with(supervisor: int) -> None:
    """Make sure that a run which is killed does not leave this process holding the card."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != supervisor and not os.path.exists(f"/proc/{supervisor}/exe"):
        sys.exit("gpu_check.py ended while this process was starting.")


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable()
    request = Request(**json.loads(sys.argv[1]))
    _end_with(request.supervisor)
    module, _, function = request.function.partition(".")
    try:
        if request.traced:
            from . import tracing

            tracing.install(request, compare=True)
        result = getattr(importlib.import_module(f".{module}", __package__), function)(
            request, *request.arguments
        )
    except Exception as error:
        result = failure(request.name, error, traceback.format_exc())
    request.note(result=result)


main()
