"""Learning rates as functions of the step."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .. import tensor as T
from ..core import Variable, blame
from ..core.ops.scalar import like
from ..tensor.elementwise import as_float

Schedule = Callable[[Any], Variable]


def _with_warmup(peak: float, steps: int, warmup: int, final: float, remaining: Schedule) -> Schedule:
    """`remaining` falls from 1 to 0 as its argument goes from 0 to 1."""
    if not 0 <= warmup <= steps or min(peak, final) < 0:
        cause = f"a schedule cannot go from {peak} to {final} in {steps} steps, of which {warmup} warm up"
        raise ValueError(blame(cause, "give no negative number, and no more warmup than steps"))

    def schedule(step: Any) -> Variable:
        t = as_float(step)
        progress = T.clip((t - like(t, warmup)) / like(t, max(steps - warmup, 1)), 0, 1)
        falling = like(t, final) + remaining(progress) * like(t, peak - final)
        return T.switch(t < warmup, (t + 1) * like(t, peak / (warmup + 1)), falling)

    return schedule


def cosine_schedule(peak: float, steps: int, warmup: int = 0, final: float = 0.0) -> Schedule:
    """Return a `learning_rate` that falls along half a cosine, from `peak` to `final` at step `steps`.

    It first rises evenly, to reach `peak` at step `warmup`, and it stays at `final` afterwards.
    """
    return _with_warmup(peak, steps, warmup, final, lambda t: (1 + T.cos(t * like(t, math.pi))) / 2)


def linear_schedule(peak: float, steps: int, warmup: int = 0, final: float = 0.0) -> Schedule:
    """Return a `learning_rate` like that of `cosine_schedule`, which falls in a straight line."""
    return _with_warmup(peak, steps, warmup, final, lambda t: 1 - t)
