"""One process's share of a rehearsal: its record, and what its functions have in common."""

from __future__ import annotations

import atexit
import contextlib
import functools
import json
import os
import re
import threading
import time
from collections.abc import Iterator
from weakref import WeakKeyDictionary, ref

import numpy as np

from ...compile.functions import Function
from ...compile.options import REHEARSAL
from ...core.configuration import config
from ...core.sites import user_site
from ...printing.text import code_at, one_line
from ...runtime import system
from ...runtime.cache import Cache
from ...runtime.cpu.device import CpuDevice
from ...runtime.device import Cell, Device
from ...runtime.toolchain import INSTALL_A_COMPILER, Compiler, find_compiler
from ..nonfinite import Fault
from .cards import cards
from .compiling import REPORT_IT
from .leaks import float64_findings
from .ledger import Ledger
from .nans import Trail
from .records import KINDS, Finding, FunctionRecord, Kind, Record, Request
from .watching import FunctionWatch

_SAVE_SECONDS = 1.0


class Session:
    def __init__(self, request: Request) -> None:
        self.request, self.card = request, cards()[request.card]
        self.record = Record(time.time())
        self.ledger = Ledger(self.card, request.memory)
        self.lock = threading.RLock()
        self.trail: Trail | None = None  # Of the latest stage to update anything. No other has since.
        self.on_card: WeakKeyDictionary[Cell, list[ref[np.ndarray] | None]] = WeakKeyDictionary()
        self.is_forked = False
        self._saved = 0.0
        atexit.register(self._finish)
        os.register_at_fork(after_in_child=self._after_fork)

    @functools.cached_property
    def cache(self) -> Cache:
        return Cache(system.cache_folder(config.base_compiledir), lambda: config.cache_size)

    @functools.cached_property
    def compiler(self) -> Compiler | None:
        return None if config.cxx == "" else find_compiler(config.cxx)

    @functools.cached_property
    def cpu(self) -> Device:
        """For running a stage again. The function's own device may be keeping a profile."""
        assert self.compiler
        return CpuDevice(self.compiler, self.cache, None, config.threads)

    def adopt(self, function: Function, is_interpreted: bool) -> FunctionWatch:
        site = user_site()
        assigned = re.match(r"([\w.]+) *=[^=]", code_at(site)) if site else None
        name = one_line(function.name or (assigned[1] if assigned else "function"), 24)
        with self.lock:
            record = FunctionRecord(name, site, interpreted=is_interpreted)
            self.record.functions.append(record)
        return FunctionWatch(self, function, record)

    def before_call(self, function: Function, record: FunctionRecord) -> None:
        with self.lock:
            now = time.time()
            deadline = self.request.deadline
            if record.calls and deadline is not None and now > deadline + self.record.overhead:
                self.record.state = "stopped"
                self.save()
                raise SystemExit
            record.calls += 1
            if record.calls == 1:
                self._first_call(function, record)
            if self.is_forked and not record.interpreted and "fork" not in self.record.findings:
                message = "This call is in a forked process, which cannot use the card that its parent opened"
                fix = "start processes with multiprocessing.get_context('spawn')"
                self.record.findings["fork"] = Finding("memory", message, fix, user_site())
                self.save()
            if now > self._saved + _SAVE_SECONDS or record.calls == 1:
                self.save()

    def _first_call(self, function: Function, record: FunctionRecord) -> None:
        if not record.interpreted:
            with self.checking("float64"):
                self.add(*float64_findings(function.definition, function.compile_options.floatX, self.card))
        elif self.compiler is None:
            self.record.unchecked |= dict.fromkeys(KINDS, f"there is no C compiler: {INSTALL_A_COMPILER}")

    def add(self, *findings: Finding) -> None:
        """One of a kind for each line."""
        for finding in findings:
            self.record.findings.setdefault((finding.kind, finding.site), finding)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Time in here is not the script's. The command leaves a process alone while it is "checking"."""
        with self.lock:
            state, start, overhead = self.record.state, time.time(), self.record.overhead
            self.record.state = "checking"
            self.save()
            try:
                yield
            finally:
                self.record.state, self.record.overhead = state, overhead + time.time() - start
                self.save()

    @contextlib.contextmanager
    def checking(self, *kinds: Kind) -> Iterator[None]:
        """A check that breaks has not run, and the script goes on."""
        with self.paused(), config.change_flags(compute_test_value="off"):
            try:
                yield
            except Exception as error:
                reason = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}; {REPORT_IT}"
                self.record.unchecked |= dict.fromkeys(kinds, reason)
            except KeyboardInterrupt:
                self.record.unchecked |= dict.fromkeys(kinds, "it was interrupted")
                raise

    @property
    def seeks_nan(self) -> bool:
        """Only the first is reported, since the rest follow from it."""
        return "nan" not in self.record.findings and "nan" not in self.record.unchecked

    def found_nan(self, function: FunctionRecord, call: int, fault: Fault) -> None:
        message = f"In call {call:,} of {function.name}, {' '.join(fault.cause.split())}"
        self.record.findings.setdefault("nan", Finding("nan", message, fault.fix, fault.site))

    def end_trail(self, shows_nan: bool = False) -> None:
        trail, self.trail = self.trail, None
        if trail and self.seeks_nan and (shows_nan or trail.ends_in_nan()):
            with self.checking("nan"):
                if found := trail.search(self.cpu):
                    self.found_nan(trail.function, *found)

    def save(self) -> None:
        """Often, since a process may be killed, or end by `os._exit`."""
        self._saved = self.record.ended = time.time()
        with contextlib.suppress(FileNotFoundError):  # This process has outlived the command.
            self.record.write(self.request.folder)

    def _finish(self) -> None:
        with self.lock:
            self.end_trail()
            if self.record.state != "stopped":
                self.record.state = "finished"
            self.save()

    def _after_fork(self) -> None:
        self.lock, self.trail, self.is_forked = threading.RLock(), None, True
        self.record = Record(time.time(), overhead=self.record.overhead)


@functools.cache
def session() -> Session:
    return Session(Request(*json.loads(os.environ[REHEARSAL])))
