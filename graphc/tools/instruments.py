"""What the arguments `mode` and `profile` put around a function's device or its interpreter."""

from __future__ import annotations

from typing import Any

from ..core.control.bodies import Compiler
from ..core.interpreter import Interpreter, evaluate_node
from ..rehearsal.hooks import Watching
from ..runtime.device import Device
from .nonfinite import NanGuardMode
from .observing import Observer
from .profiling import Profile, TimedDevice


def profile_for(profile: Any, name: str | None) -> Profile | None:
    """A string is the title, and another function's profile is added to."""
    if isinstance(profile, Profile):
        return profile
    if not profile:
        return None
    return Profile(profile if isinstance(profile, str) else name)


def instrumented(
    device: Device | None, guard: NanGuardMode | None, profile: Profile | None
) -> tuple[Device | None, Compiler]:
    if guard:
        return None, guard._compiler(profile._evaluate if profile else evaluate_node)
    if profile is None:
        return device, Interpreter
    if isinstance(device, Watching):  # Which must stay outermost, since stages know it by its class.
        device.device = TimedDevice(device.device, profile)
    elif device:
        device = TimedDevice(device, profile)
    return device, Observer(profile._evaluate).interpreter
