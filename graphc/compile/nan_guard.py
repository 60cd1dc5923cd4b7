"""The `mode` that looks for NaNs. `graphc.tools.nonfinite` does the looking."""

from __future__ import annotations

from dataclasses import InitVar, dataclass, fields
from typing import Self

from ..core.configuration.store import config
from ..core.public import Public


@dataclass(frozen=True)
class NanGuardMode(metaclass=Public):
    """A `mode` whose calls raise AssertionError at the first bad number, and then change no shared variable.

    The function runs on the NumPy interpreter, whatever the device.

    Args:
        nan_is_error, inf_is_error: Whether a NaN, or an infinity, is bad.
        big_is_error: Whether a magnitude above 1e10 is.
        optimizer, linker: Have no effect.

    Each check is on by default, or else as a flag such as `NanGuardMode.big_is_error=False` says.

    Example:
        step = graphc.function([x], loss, updates=updates, mode=graphc.NanGuardMode(big_is_error=False))
    """

    nan_is_error: bool | None = None
    inf_is_error: bool | None = None
    big_is_error: bool | None = None
    optimizer: InitVar[object] = "default"
    linker: InitVar[object] = None

    def __post_init__(self, optimizer: object, linker: object) -> None:
        for name in (field.name for field in fields(self)):
            given, flag = getattr(self, name), str(getattr(config.NanGuardMode, name, True))
            vars(self)[name] = flag.lower() not in ("false", "0") if given is None else bool(given)

    def including(self, *tags: str) -> Self:
        """Return the mode itself. Theano's ways to choose rewrites have no effect."""
        return self

    excluding = requiring = including
