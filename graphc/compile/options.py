"""The settings of one function. They are read when it is made, and nothing below it reads `config`."""

from __future__ import annotations

import os
from dataclasses import dataclass, fields

from ..core import blame
from ..core.configuration import config
from ..runtime.job import Job, current
from .nan_guard import NanGuardMode

REHEARSAL = "GRAPHC_REHEARSAL"  # The variable of the environment that holds a rehearsal's request.
_IS_REHEARSED = REHEARSAL in os.environ


@dataclass(frozen=True)
class Options:
    """A frozen record of one function's settings. Those from `floatX` to `base_compiledir` are `config`'s."""

    mode: str | NanGuardMode  # "FAST_RUN", "FAST_COMPILE" or a guard.
    job: Job | None  # None in a process that is alone.
    rehearsed: bool  # Under `graphc rehearse`, every function runs on the CPU, whatever `device` is set to.
    floatX: str
    precision: str
    memory_budget: int | None
    autotune: bool
    profile: bool
    print_passes: bool
    device: str
    threads: int | None
    gpu_libraries: bool
    cuda_graphs: bool
    cache_plans: bool
    cxx: str | None
    base_compiledir: str | None
    stabilizes: bool = True  # False for a graph to which another compiler has given its stable forms.

    @staticmethod
    def configured(mode: str | NanGuardMode | None = None) -> Options:
        """Take the present settings, with `mode` in place of the configured one if it is given."""
        settings = {entry.name: getattr(config, entry.name) for entry in fields(Options)[3:-1]}
        settings |= {"device": "cpu"} if _IS_REHEARSED else {}
        return Options(_read_mode(mode), current(), _IS_REHEARSED, **settings)


def _read_mode(mode: str | NanGuardMode | None) -> str | NanGuardMode:
    if mode is None:
        mode = config.mode
        if mode == "FAST_COMPILE" and config.device not in ("cpu", "auto"):
            cause = f"device={config.device} is set, but so is mode=FAST_COMPILE, which runs on the CPU"
            fix = "remove one of them: `graphc doctor` shows where each is set"
            raise ValueError(blame(cause, fix))
    if isinstance(mode, NanGuardMode) or mode in ("FAST_RUN", "FAST_COMPILE"):
        return mode
    if mode == "Mode":
        return "FAST_RUN"
    if mode == "NanGuardMode":
        return NanGuardMode()
    fix = "use 'FAST_RUN' (compiled), 'FAST_COMPILE' (the NumPy interpreter) or 'NanGuardMode'"
    raise ValueError(blame(f"mode={mode!r} is not supported", fix))
