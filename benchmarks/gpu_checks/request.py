"""What a check's process is asked to do, and the notes by which it answers as it goes."""

from __future__ import annotations

import contextlib
import json
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from . import journal
from .journal import Result, Verdict


@dataclass(frozen=True)
class Request:
    name: str
    function: str
    arguments: list[str]
    device: str
    shrink: int
    out: str  # The folder of the results so far.
    notes: str  # A file, which the supervisor follows.
    traced: bool  # Whether to run launch by launch, looking for a kernel to blame.
    supervisor: int  # Its process id.

    def note(self, **fields: object) -> None:
        """Tell the supervisor one of the things that `supervising.Attempt` lists."""
        with open(self.notes, "a", encoding="utf-8") as file:
            file.write(json.dumps(fields, default=asdict) + "\n")

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Wait until the supervisor has stopped every other check. They go on afterwards."""
        self.note(wants_card=True)
        sys.stdin.readline()
        try:
            yield
        finally:
            self.note(wants_card=False)

    def result(self, verdict: Verdict, summary: str, **rest) -> Result:
        return Result(self.name, verdict, summary, **rest)

    def earlier_results(self) -> dict[str, Result]:
        return journal.read(Path(self.out))


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


def failure(name: str, error: BaseException, log: str) -> Result:
    """Sort an exception into a verdict. The log is its traceback."""
    kind, text = type(error).__name__, " ".join(str(error).partition("\nFix: ")[0].split())[:300]
    missing = error.name or "" if isinstance(error, ModuleNotFoundError) else ""
    if missing and not missing.startswith("graphc"):
        return Result(name, Verdict.SKIPPED, f"this Python lacks {missing}")
    return Result(
        name, Verdict.CUDA_ERROR if kind == "DriverError" else Verdict.FAILED, f"{kind}: {text}", log
    )
