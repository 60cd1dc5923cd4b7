"""`profile=True`: where the time of a function's calls goes, by kernel and by the user's line."""

from __future__ import annotations

import atexit
import functools
import json
import os
import sys
import threading
import time
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np

from ..compile.native.stage import Stage
from ..compile.observer import Observer
from ..core import Apply
from ..core.control.bodies import Compiler, Run
from ..core.interpreter import Evaluate, evaluate_node
from ..core.ops.host import HostOp
from ..core.public import Public
from ..core.sites import user_site
from ..printing import kernels
from ..printing.labels import shape_of
from ..printing.text import Callers, code_at, counted, one_line, place, places, table, time_text
from ..runtime.device import Runner
from ..runtime.plan import Plan, Site, with_loops, work_in
from .stepping import Stepper

_TRACED_EVENTS = 20_000  # The trace keeps the latest calls that fit in this many, and at least one.


@dataclass(eq=False)
class _Entry:
    """The total for one kernel, or for one interpreted node."""

    number: str
    work: str
    shape: str
    runs_on: str
    sites: Sequence[Site]
    charged: Sequence[Site]  # The lines that share its time.
    seconds: float = 0.0


class _Call(NamedTuple):
    start: float
    seconds: float
    thread: int
    compiled: bool
    spent: dict[_Entry, float]


class _Current(threading.local):
    def __init__(self) -> None:
        self.spent: dict[_Entry, float] = defaultdict(float)
        self.compiled = False


_unreported: dict[Profile, None] = {}  # Those with calls that no summary has shown.


@atexit.register
def _report_at_exit() -> None:
    for profile in sorted(_unreported, key=lambda profile: -profile._seconds):
        profile.summary()


class Profile(metaclass=Public):
    """The `profile` of a function. It takes the same room however many calls are made."""

    def __init__(self, name: object = None) -> None:
        site = user_site()
        self._title = one_line(name or "the function") + (f" made at {place(site)}" if site else "")
        self._entries: dict[Hashable, _Entry] = {}
        self._calls, self._seconds, self._compiling = 0, 0.0, 0.0
        self._recent: deque[_Call] = deque()
        self._events = 0
        self._numbered: dict[int, int] = defaultdict(int)  # Kernels so far in first plans, second plans...
        self._current, self._lock = _Current(), threading.Lock()

    def _call(self, run: Run, arguments: Sequence[Any]) -> list[Any]:
        current = self._current
        current.spent, current.compiled = defaultdict(float), False
        start = time.perf_counter()
        results = run(arguments)
        call = _Call(
            start, time.perf_counter() - start, threading.get_native_id(), current.compiled, current.spent
        )
        with self._lock:
            for entry, seconds in call.spent.items():
                entry.seconds += seconds
            compiling = max(call.seconds - sum(call.spent.values()), 0) if call.compiled else 0
            self._calls += 1
            self._compiling += compiling
            self._seconds += call.seconds - compiling
            self._recent.append(call)
            self._events += 1 + len(call.spent)
            while self._events > _TRACED_EVENTS and len(self._recent) > 1:
                self._events -= 1 + len(self._recent.popleft().spent)
            _unreported[self] = None
        return results

    def _evaluate(self, evaluate: Evaluate, node: Apply, values: Sequence[np.ndarray]) -> list[np.ndarray]:
        start = time.perf_counter()
        results = evaluate(node, values)
        seconds = time.perf_counter() - start
        if node not in self._entries:
            sites = [node.site] if node.site else []
            runs_on = kernels.host_runs_on([node]) if isinstance(node.op, HostOp) else "NumPy"
            shape = shape_of(node.outputs[0], results[0].shape)
            self._entries[node] = _Entry("", one_line(node.op.name), shape, runs_on, sites, sites)
        self._current.spent[self._entries[node]] += seconds
        return results

    def summary(
        self, file: TextIO | None = None, n_ops_to_print: int = 20, n_apply_to_print: int = 20
    ) -> None:
        """Print the slowest kernels and the slowest lines, by default to stderr."""
        _unreported.pop(self, None)
        print(*self._summary(n_ops_to_print, n_apply_to_print), "", sep="\n", file=file or sys.stderr)

    def __str__(self) -> str:
        return "\n".join(self._summary(20, 20))

    def _summary(self, most_kernels: int, most_lines: int) -> Iterator[str]:
        yield f"Profile of {self._title}: {counted(self._calls, 'call')}"
        if not self._calls:
            return
        entries = sorted((e for e in list(self._entries.values()) if e.seconds), key=lambda e: -e.seconds)
        inside = sum(entry.seconds for entry in entries)
        total = max(self._seconds, inside)

        def cost(seconds: float) -> tuple[str, str]:
            return f"{seconds / total:.1%}", time_text(seconds / self._calls)

        rows = [
            (time_text(total / self._calls), f"for each call, and {time_text(total)} in all"),
            (
                time_text((total - inside) / self._calls),
                "of that outside kernels: Python, transfers and timing",
            ),
        ]
        yield from table(
            "><", rows + [(time_text(self._compiling), "more for compiling")] * bool(self._compiling)
        )
        yield from ["", "Time by kernel"]
        callers = Callers(site for entry in entries for site in (*entry.sites, *entry.charged))
        by_kernel = [
            (*cost(e.seconds), e.number, one_line(e.work, 40), e.shape, e.runs_on, callers.places(e.sites))
            for e in entries
        ]
        heading = ("share", "per call", "#", "operations", "result", "runs on", "lines")
        yield from table(">>><<<<", [heading, *by_kernel[:most_kernels]])
        if rest := entries[most_kernels:]:
            yield f"  and {len(rest)} more, with {cost(sum(entry.seconds for entry in rest))[0]}"
        lines: dict[Site, float] = defaultdict(float)
        for entry in entries:
            for site in entry.charged:
                lines[site] += entry.seconds / len(entry.charged)
        ranked = sorted(lines, key=lambda site: -lines[site])
        yield from ["", "Time by line, with its gradient"]
        by_line = [(*cost(lines[site]), callers.place(site), code_at(site)) for site in ranked[:most_lines]]
        yield from table(">><<", [("share", "per call", "line", ""), *by_line])
        if others := ranked[most_lines:]:
            yield f"  and {len(others)} more, with {cost(sum(map(lines.__getitem__, others)))[0]}"

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the latest calls in the JSON trace format, which Perfetto opens.

        Only the durations of kernels are measured, summed over a loop's steps. They are laid end to end.
        """
        events: list[dict[str, Any]] = []

        def add(name: str, call: _Call, start: int, length: int, details: dict[str, str]) -> None:
            times = {"ts": start / 1000, "dur": length / 1000, "pid": os.getpid(), "tid": call.thread}
            events.append({"name": name, "ph": "X", **times, "args": details})

        with self._lock:
            calls = list(self._recent)
        origin = min((call.start for call in calls), default=0)
        for call in calls:
            # In whole nanoseconds, with one between neighbours, since a viewer drops slices that overlap.
            start, length = int((call.start - origin) * 1e9), int(call.seconds * 1e9)
            add(self._title + ", compiling" * call.compiled, call, start, length, {})
            start += max(length - int(sum(call.spent.values()) * 1e9), 0) // (1 if call.compiled else 2)
            for entry, seconds in call.spent.items():
                if nanoseconds := int(seconds * 1e9):
                    name = f"{entry.number}: {entry.work}" if entry.number else entry.work
                    about = {"result": entry.shape, "runs on": entry.runs_on, "lines": places(entry.sites)}
                    add(name, call, start, nanoseconds - 1, about)
                    start += nanoseconds
        Path(path).write_text(json.dumps({"traceEvents": events, "displayTimeUnit": "ns"}))


class Profiler(Observer):
    """Times a function's calls, kernels and interpreted nodes into a profile."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile

    def wrap_call(self, run: Run) -> Run:
        return functools.partial(self._profile._call, run)

    def wrap_runner(self, runner: Runner, stage: Stage) -> Runner:
        return _TimedRunner(runner, self._profile)

    def wrap_callback(self, evaluate: Evaluate) -> Evaluate:
        return functools.partial(self._profile._evaluate, evaluate)

    def wrap_interpreter(self, interpreter: Compiler) -> Compiler:
        return Stepper(self.wrap_callback(evaluate_node)).interpreter


class _TimedRunner:
    def __init__(self, runner: Any, profile: Profile) -> None:
        self._runner, self._profile = runner, profile
        self._plans: list[Plan] = []  # Keeps the steps alive, since entries go by their identities.

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runner, name)

    def add(self, plan: Plan) -> None:
        profile, age = self._profile, len(self._plans)
        profile._current.compiled = True
        self._plans.append(plan)
        for step in work_in(plan.steps):
            profile._numbered[age] += 1
            number = f"{profile._numbered[age]}{f'/{age + 1}' if age else ''}"
            shape = kernels.result_shape(step, lambda extent: extent if isinstance(extent, int) else "n")
            about = (kernels.describe(step), shape, kernels.runs_on(step))
            profile._entries[id(step)] = _Entry(number, *about, step.sites, kernels.main_sites(step))
        self._runner.add(with_loops(plan, lambda loop: replace(loop, runs=None)))  # To time each kernel.

    def try_run(self, *arguments: Any) -> None:
        return None

    def run(self, arguments: Sequence[Any]) -> list[Any] | None:
        if (outcome := self._runner.profile(arguments)) is None:
            return None
        for step, seconds in outcome[1]:
            self._profile._current.spent[self._profile._entries[id(step)]] += seconds
        return list(outcome[0])
