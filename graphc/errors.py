"""Errors that name the user's line, the cause and the fix."""

from __future__ import annotations

import linecache

from .runtime.plan import Site

__all__ = [
    "ShapeError",
    "MissingInputError",
    "UnusedInputError",
    "DisconnectedInputError",
    "NullTypeGradError",
    "CheckpointError",
    "ExportError",
]


class ShapeError(ValueError):
    """The sizes of an operation's operands do not fit together."""


class MissingInputError(ValueError):
    """A result depends on a variable that the function is not given."""


class UnusedInputError(ValueError):
    """No result depends on one of the function's inputs."""


class DisconnectedInputError(ValueError):
    """The cost does not depend on a variable that its gradient was asked for."""


class NullTypeGradError(TypeError):
    """The gradient passes through an operation that has none."""


class CheckpointError(ValueError):
    """A checkpoint is cut short or damaged, or does not match the variables."""


class ExportError(ValueError):
    """A function holds something that ONNX cannot express."""


def quoted(file: str, line: int) -> str:
    return f"{file}:{line}: {linecache.getline(file, line).strip()}"


def report(site: Site | None, cause: str, fix: str) -> str:
    """Give the text of an error at a line of the user's. `core.sites.blame` finds the present line."""
    where = f"{quoted(site.file, site.line)}\n" if site else ""
    callers = "".join(f"Called from {quoted(*caller)}\n" for caller in site.callers) if site else ""
    return f"{where}{cause}.\n{callers}Fix: {fix}."


def os_error(number: int | None, text: str) -> OSError:
    """Make an error of the subclass that goes with the number, but without that number in its text."""
    error = type(OSError(number, ""))(text)
    error.errno = number
    return error
