"""Running a check in a process of its own, and saying what became of it, however that process ends."""

from __future__ import annotations

import argparse
import contextlib
import functools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from .journal import Check, Journal, Result, Verdict
from .pausing import Processes
from .report import tally
from .request import Request, last_line

_POLL_SECONDS = 0.02
_HUNG_SECONDS = 10  # For one launch.
_LOG_LINES = 80
_TESTS_TRACED = 3  # Of one file's failures. More would seldom tell more.
_LAUNCHES_SHOWN = 3
_TRACEABLE = (Verdict.WRONG, Verdict.CUDA_ERROR, Verdict.CRASHED, Verdict.TIMED_OUT, Verdict.FAILED)


@dataclass
class Attempt:
    """What one process has told in its notes, and how it ended."""

    result: Result | None = None
    test: str | None = None  # The test that has begun, and has not ended.
    launch: str | None = None  # The launch that has begun, and has not ended.
    launches: dict[str, str] = field(default_factory=dict)  # Sizes and source, by name, if it is traced.
    blame: str | None = None  # What is wrong with `launch`, where that did not end the process.
    wants_card: bool = False  # It is waiting to measure, or measuring.
    log: str = ""
    status: int = 0
    is_overdue: bool = False

    def ending(self, name: str) -> Result:
        """Describe a process that ended with no word of its own."""
        if self.is_overdue:
            return Result(name, Verdict.TIMED_OUT, "allow more with --patience", self.log)
        if self.status < 0:
            return Result(
                name,
                Verdict.CRASHED,
                f"its process was ended by {signal.Signals(-self.status).name}",
                self.log,
            )
        return Result(name, Verdict.CRASHED, f"exit status {self.status}: {last_line(self.log)}", self.log)


class OutOfTime(Exception):
    """The whole run's time is up."""


class Supervisor:
    def __init__(self, journal: Journal, options: argparse.Namespace, scratch: Path, deadline: float) -> None:
        self._journal, self._options, self._scratch, self._deadline = journal, options, scratch, deadline
        self._device, self._processes = f"cuda{options.card}", Processes()
        flags = [os.environ.get("GRAPHC_FLAGS"), f"device={self._device},mode=FAST_RUN"]
        self._environment = (
            {"GRAPHC_TEST_CACHE": str(scratch / "cache")}
            | os.environ
            | {
                "GRAPHC_FLAGS": ",".join(filter(None, flags)),
                "PYTHONPATH": os.pathsep.join([os.environ["PYTHONPATH"], str(Path(__file__).parent.parent)]),
                "PYTHONUNBUFFERED": "1",
                "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # Or JAX would take three quarters of the card.
            }
        )
        # Otherwise each of some hundreds of processes would compile graphc's source, and perhaps a peer's.
        self._environment.pop("PYTHONDONTWRITEBYTECODE", None)

    def run(self, check: Check) -> None:
        """Record the check's result, unless the time is up. Then look for the kernels behind its failures."""
        start = time.monotonic()
        if start > self._deadline:
            return
        self._journal.add(Result(check.name, Verdict.RUNNING))
        with contextlib.suppress(OutOfTime):
            result = replace(self._result_of(check), seconds=round(time.monotonic() - start, 1))
            tests = [each for each in self._journal.of([check.name]) if each.name != check.name]
            self._record(_summed_up(result, tests) if result.summary == "" else result)
            failures = [each for each in tests or [result] if check.traced and each.verdict in _TRACEABLE]
            for failed in failures[:_TESTS_TRACED]:
                if not failed.kernel:
                    self._record(self._traced(check, failed))

    def _record(self, result: Result) -> None:
        self._journal.add(result)
        if result.name == result.check or result.verdict.is_failure:
            print(f"{result}\n", end="", flush=True)

    def _result_of(self, check: Check) -> Result:
        if check.under and not shutil.which(check.under[0]):
            return Result(check.name, Verdict.SKIPPED, f"{check.under[0]} is not on PATH")
        while True:
            attempt = self._attempt(check, check.name, False, self._record)
            if attempt.test:  # The next process leaves out the tests that have a result.
                self._record(attempt.ending(attempt.test))
            elif not attempt.result or attempt.result.verdict.is_final:
                break
        if check.under and attempt.status > 0:
            return _sanitizer_finding(check, attempt)
        if attempt.result is None or (attempt.status and not attempt.result.verdict.is_failure):
            return attempt.ending(check.name)
        if attempt.result.verdict.is_failure:
            return replace(attempt.result, log=f"{attempt.log}\n{attempt.result.log}".strip())
        return attempt.result

    def _traced(self, check: Check, failed: Result) -> Result:
        tests: list[Result] = []
        attempt = self._attempt(check, failed.name, True, tests.append)
        again = tests[0] if tests else attempt.result or attempt.ending(failed.name)
        if attempt.launch:
            what = attempt.blame or ("does it again" if again.verdict == failed.verdict else again.summary)
            finding, kernel = f"run alone, {attempt.launch} {what}", attempt.launches[attempt.launch]
        elif not attempt.launches:
            finding, kernel = "it fails before any launch", ""
        else:
            finding = "no launch is wrong alone" + ", of those that there was time for" * attempt.is_overdue
            if not again.verdict.is_failure:
                finding = "it passes launch by launch, so suspect CUDA graphs or a missing wait"
            kernel = "\n\n".join(list(attempt.launches.values())[-_LAUNCHES_SHOWN:])
        return replace(failed, summary=f"{failed.summary.rstrip('.')}; {finding}", kernel=kernel)

    def _attempt(self, check: Check, name: str, traced: bool, on_test: Callable[[Result], None]) -> Attempt:
        if time.monotonic() > self._deadline:
            raise OutOfTime
        attempt, options = Attempt(), self._options
        with (
            tempfile.NamedTemporaryFile(dir=self._scratch) as notes,
            tempfile.TemporaryFile("w+", errors="replace", dir=self._scratch) as output,
        ):
            places = str(self._journal.folder), notes.name
            request = Request(
                name,
                check.function,
                list(check.arguments),
                self._device,
                options.shrink,
                *places,
                traced,
                os.getpid(),
            )
            start = functools.partial(
                subprocess.Popen,
                [*check.under, sys.executable, "-m", __package__, json.dumps(asdict(request))],
                cwd=Path(__file__).parents[2],
                env=self._environment,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                bufsize=0,
                process_group=0,
            )
            with self._processes.started(start) as process, process.stdin:
                while self._follow(process, notes, attempt, on_test):
                    with self._processes.alone(process):
                        with contextlib.suppress(BrokenPipeError):
                            process.stdin.write(b"\n")
                        if not self._follow(process, notes, attempt, on_test):
                            break
            output.seek(0)
            attempt.log, attempt.status = _shortened(output.read()), process.returncode
        return attempt

    def _follow(
        self, process: subprocess.Popen, notes, attempt: Attempt, on_test: Callable[[Result], None]
    ) -> bool:
        """Go on until the process ends or is overdue. Or say that it asks for the card, or gives it back."""
        is_alone = attempt.wants_card
        clock = time.monotonic if is_alone else self._processes.clock
        heard = noted = clock()
        unread = b""
        while True:
            has_ended = process.poll() is not None
            *lines, unread = (unread + notes.read()).split(b"\n")
            for note in map(json.loads, lines):
                if ended := note.pop("tested", None):
                    on_test(Result.from_fields(ended))
                    attempt.test, heard = None, clock()
                if result := note.pop("result", None):
                    attempt.result = Result.from_fields(result)
                attempt.launches |= note.pop("launches", {})
                vars(attempt).update(note)
                noted = clock()
            if has_ended:
                return False
            if time.monotonic() > self._deadline:
                raise OutOfTime
            if attempt.wants_card != is_alone:
                notes.seek(-len(unread), os.SEEK_CUR)
                return True
            if clock() > heard + self._options.patience:
                attempt.is_overdue = True
                if clock() - noted < _HUNG_SECONDS:  # It was only slow.
                    attempt.launch = None
                return False
            time.sleep(_POLL_SECONDS)


def _summed_up(result: Result, tests: list[Result]) -> Result:
    """Give a file of tests, which may have taken several processes, the verdict of all its tests."""
    verdict = Verdict.PASSED if any(each.verdict == Verdict.PASSED for each in tests) else Verdict.SKIPPED
    if any(each.verdict.is_failure for each in tests):
        verdict = Verdict.FAILED
    return replace(result, verdict=verdict, summary=tally(tests) or "none of its tests runs on a card")


def _shortened(log: str) -> str:
    lines, half = log.strip().splitlines(), _LOG_LINES // 2
    return "\n".join(lines if len(lines) <= _LOG_LINES else [*lines[:half], "...", *lines[-half:]])


def _sanitizer_finding(check: Check, attempt: Attempt) -> Result:
    if "Device not supported" in attempt.log:  # As in some sandboxes.
        return Result(check.name, Verdict.SKIPPED, f"{check.under[0]} does not support this device")
    named = [text for name, text in attempt.launches.items() if name.split()[-1] in attempt.log]
    return Result(
        check.name, Verdict.FAILED, last_line(attempt.log).strip("= "), attempt.log, "\n\n".join(named)
    )
