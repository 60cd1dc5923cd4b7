"""Chooses the tools that are to observe a function."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, cast

from ..compile.functions import Function
from ..compile.nan_guard import NanGuardMode
from ..compile.observer import Observer
from ..core import Variable
from ..core.interpreter import Evaluate, evaluate_node
from ..printing.text import one_line
from ..printing.trees import debugprint
from ..runtime.device import Device
from .nonfinite import NanGuard
from .profiling import Profile, Profiler


class PassPrinter(Observer):
    """Prints the graph after each pass, for `config.print_passes`."""

    def __init__(self, title: str) -> None:
        self._title, self._shown = title, list[Variable]()

    def after_pass(self, name: str, outputs: Sequence[Variable]) -> None:
        is_same, self._shown = list(outputs) == self._shown, list(outputs)
        print(f"== {self._title} after {name}{': no change' * is_same}", file=sys.stderr)
        debugprint([] if is_same else self._shown, file=sys.stderr)


def observers_for(function: Function, device: Device | None, profile: Any) -> list[Observer]:
    """Give the observers that a new function's options ask for, innermost first, and set its `profile`.

    A string is the profile's title, and another function's profile is added to.
    """
    options, evaluate = function.compile_options, cast(Evaluate, evaluate_node)
    observers: list[Observer] = [PassPrinter(one_line(function.name or "function"))] * options.print_passes
    if profile and not isinstance(profile, Profile):
        profile = Profile(profile if isinstance(profile, str) else function.name)
    function.profile = profile or None
    if profile:
        observers.append(Profiler(profile))
        evaluate = observers[-1].wrap_callback(evaluate)
    if isinstance(options.mode, NanGuardMode):
        observers.append(NanGuard(options.mode, evaluate))
    if options.rehearsed:
        from .rehearsal.session import session  # Only then is the rehearsal loaded.

        observers.append(session().adopt(function, is_interpreted=device is None))
    return observers
