"""Theano's `Mode` objects. Each is the name of one of graphc's modes, so `function` takes it as it is."""

from __future__ import annotations

from typing import Any, Self

from ..compile.nan_guard import NanGuardMode
from ..core import blame
from ..core.configuration import config
from ..core.public import Public

_LINKERS = ("py", "c", "c|py", "c|py_nogc", "cvm", "cvm_nogc", "vm", "vm_nogc")


class Mode(str, metaclass=Public):
    """The linker "py" gives the interpreter, and any other compiled code. Rewrites cannot be chosen."""

    linker: str
    optimizer: str | None

    def __new__(cls, linker: str | None = None, optimizer: str | None = "default") -> Self:
        if linker not in (None, *_LINKERS) or not isinstance(optimizer, str | None):
            cause = f"graphc has no mode with linker={linker!r} and optimizer={optimizer!r}"
            raise ValueError(blame(cause, "give their names, such as 'cvm' and 'fast_run'"))
        mode = super().__new__(cls, "FAST_COMPILE" if linker == "py" else "FAST_RUN")
        mode.linker, mode.optimizer = linker or "cvm", optimizer
        return mode

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.linker, self.optimizer

    def __setstate__(self, state: Any) -> None:
        """Take graphc's own attributes, or the linker and the optimiser that Theano pickled as a pair."""
        vars(self).update(
            state if isinstance(state, dict) else zip(("linker", "optimizer"), state, strict=True)
        )

    def including(self, *tags: str) -> Self:
        return self

    excluding = requiring = including


FAST_RUN = Mode("cvm", "fast_run")
FAST_COMPILE = Mode("py", "fast_compile")
predefined_modes = {"FAST_RUN": FAST_RUN, "FAST_COMPILE": FAST_COMPILE}


def get_mode(orig_string: Any) -> Any:
    """Return the mode of that name. None is the configured one, and a mode is itself."""
    name = config.mode if orig_string in (None, "Mode") else orig_string
    if type(name) is not str:
        return name
    if name == "NanGuardMode":
        return NanGuardMode()
    if name not in predefined_modes:
        fix = "use 'FAST_RUN', 'FAST_COMPILE' or 'NanGuardMode'"
        raise ValueError(blame(f"mode={name!r} is not supported", fix))
    return predefined_modes[name]


def get_default_mode() -> Any:
    return get_mode(None)


class DebugMode(metaclass=Public):
    """No mode is one. It is here for `isinstance`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        get_mode("DebugMode")
