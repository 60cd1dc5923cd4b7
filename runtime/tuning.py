"""`autotune=True`: picks among plans that do the same work by timing them, and remembers the winner.

It serves any device that can time a plan of grid launches.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from .cache import Cache
from .extents import Sizes
from .plan import GridSchedule, Launch, Plan, work_in

_MARGIN = 1.03  # The first plan is the rule's choice. Another must beat it by more than timings vary.


class Tuner:
    """A `Judge`. `machine` names all that timings depend on besides the plans; `time` gives seconds."""

    def __init__(
        self, cache: Cache, machine: str, time: Callable[[Sequence[Plan], Sizes], list[float]]
    ) -> None:
        self._cache, self._machine, self._time = cache, machine, time
        self._winners: dict[str, int] = {}  # A process holds to its choices, even if the cache is emptied.

    def __call__(self, plans: Sequence[Plan], sizes: Sizes) -> int:
        key = f"tuning {self._machine} {[_outline(plan, sizes) for plan in plans]}"
        if key not in self._winners:
            stored = self._cache.get(key)
            self._winners[key] = int(stored) if stored else self._measure(key, plans, sizes)
        return self._winners[key]

    def _measure(self, key: str, plans: Sequence[Plan], sizes: Sizes) -> int:
        first, *rest = self._time(plans, sizes)
        seconds = [first / _MARGIN, *rest]
        winner = seconds.index(min(seconds))
        self._cache.put(key, str(winner).encode())
        return winner


def _outline(plan: Plan, sizes: Sizes) -> list[object]:
    """It leaves out `Plan.parameters`, since the index of a batch changes no timing."""
    outline: list[object] = []
    for step in work_in(plan.steps):
        if isinstance(step, Launch):
            assert isinstance(step.schedule, GridSchedule)
            outline += [step.source.name, *map(sizes, (step.schedule.blocks, *step.scalars))]
        else:
            outline += [step.name, *step.formats, *map(sizes, step.operation)]
        outline += [sizes(buffer.nbytes) for buffer in step.buffers]
    return outline
