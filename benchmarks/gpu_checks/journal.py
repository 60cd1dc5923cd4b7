"""Checks, their results, and the file to which each result is added as it comes."""

from __future__ import annotations

import enum
import fnmatch
import json
import os
import threading
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

NAME = "results.jsonl"


class Check(NamedTuple):
    name: str
    function: str  # In this package, as "module.name". It is given a `Request`, and then the arguments.
    arguments: tuple[str, ...] = ()
    alone: bool = False  # No other check may run meanwhile. `Request.alone` is for a shorter time.
    traced: bool = True  # If it fails, running it again launch by launch may find the kernel.
    under: tuple[str, ...] = ()  # A command that starts its Python.

    @property
    def part(self) -> str:
        return self.name.partition("/")[0]

    def matches(self, pattern: str) -> bool:
        pattern = pattern.rstrip("/").lower()
        return any(fnmatch.fnmatchcase(self.name.lower(), each) for each in (pattern, pattern + "/*"))


class Verdict(enum.StrEnum):
    PASSED = "passed"
    SKIPPED = "skipped"  # The machine lacks something that the check needs.
    WAITING = "not run yet"
    RUNNING = "unfinished"
    WRONG = "WRONG RESULT"
    CUDA_ERROR = "CUDA ERROR"
    CRASHED = "CRASHED"
    TIMED_OUT = "TIMED OUT"
    REFUSED = "REFUSED"  # By cuBLAS, cuDNN or graph capture. The run went on without it.
    FAILED = "FAILED"

    @property
    def is_failure(self) -> bool:
        return self.isupper()

    @property
    def is_final(self) -> bool:
        return self not in (Verdict.WAITING, Verdict.RUNNING)


@dataclass(frozen=True)
class Result:
    name: str  # A check's, or for one of the tests in a file, "FILE::TEST".
    verdict: Verdict
    summary: str = ""
    log: str = ""
    kernel: str = ""  # The sizes and the source of the one to blame.
    table: list[list[str]] = field(default_factory=list)
    figures: dict = field(default_factory=dict)
    seconds: float = 0
    fingerprint: str = ""

    @staticmethod
    def from_fields(fields: dict) -> Result:
        return Result(**fields | {"verdict": Verdict(fields["verdict"])})

    @property
    def check(self) -> str:
        return self.name.partition("::")[0]

    def __str__(self) -> str:
        return f"{self.name}: {self.verdict}" + f", {self.summary}" * bool(self.summary)


def read(folder: Path) -> dict[str, Result]:
    """Return the latest result of each name."""
    results: dict[str, Result] = {}
    path = folder / NAME
    for line in path.read_bytes().splitlines() if path.exists() else ():
        try:
            fields = json.loads(line)
        except ValueError:  # The process was killed in the middle of this line.
            continue
        _apply(results, fields)
    return results


def _apply(results: dict[str, Result], fields: dict) -> None:
    if fields.pop("anew", False):
        for name in [name for name, result in results.items() if result.check == fields["name"]]:
            del results[name]
    results[fields["name"]] = Result.from_fields(fields)


class Journal:
    """Lines are only ever added to its file. `on_change` is called after each addition."""

    def __init__(self, folder: Path, fingerprint: str, on_change: Callable[[Journal], None]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.fingerprint, self.results = folder, fingerprint, read(folder)
        self._on_change, self._lock = on_change, threading.Lock()
        self._append("\n" if (folder / NAME).exists() else "")  # Its last line may have been cut short.

    def add(self, *results: Result, anew: bool = False) -> None:
        """Record results. With `anew`, those of the tests within these checks no longer count."""
        lines = [asdict(replace(result, fingerprint=self.fingerprint)) for result in results]
        lines = [{key: value for key, value in (line | {"anew": anew}).items() if value} for line in lines]
        with self._lock:
            self._append("".join(json.dumps(line) + "\n" for line in lines))
            for line in lines:
                _apply(self.results, line)
            self._on_change(self)

    def is_finished(self, name: str) -> bool:
        return name in self.results and self.results[name].verdict.is_final

    def of(self, checks: Iterable[str]) -> list[Result]:
        """Return the results of these checks and of their tests, in the order of the checks."""
        places = {name: place for place, name in enumerate(dict.fromkeys(checks))}
        found = [result for result in list(self.results.values()) if result.check in places]
        return sorted(found, key=lambda result: places[result.check])

    def _append(self, text: str) -> None:
        with open(self.folder / NAME, "a", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
