"""What the command asks of the script's processes, and what each of them leaves in a folder in answer."""

from __future__ import annotations

import os
import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from ...codegen.ir.origins import Origin
from ...runtime.cuda.survey import AccessCounts
from ...runtime.plan import Site

Kind: TypeAlias = Literal["compile", "mismatch", "memory", "nan", "float64", "transfer"]
KINDS: tuple[Kind, ...] = ("compile", "mismatch", "memory", "nan", "float64", "transfer")
WARNINGS = ("float64", "transfer")
WORK_COLUMNS = ("launches", "moved_bytes", *AccessCounts._fields)


class Request(NamedTuple):
    card: str
    memory: int  # Bytes.
    deadline: float | None  # By `time.time`. Whatever a process spends on compiling and checking is added.
    folder: str


class Finding(NamedTuple):
    kind: Kind
    message: str
    fix: str
    site: Site | None


class Holding(NamedTuple):
    """One buffer on the card."""

    nbytes: int
    what: str
    site: Site | None


class Usage(NamedTuple):
    """What the card must hold during one call."""

    parts: dict[str, int]
    largest: list[Holding]

    @property
    def total(self) -> int:
        return sum(self.parts.values())


class Tally(NamedTuple):
    """What the calls of one plan have done on the card."""

    names: dict[str, Site | None]  # Of its kernels and library calls.
    work: np.ndarray  # A row for each, in `WORK_COLUMNS`.


@dataclass(eq=False)
class FunctionRecord:
    """Kernels go by name. Tallies, seconds and transfers are totals over all calls."""

    name: str
    site: Site | None
    interpreted: bool
    calls: int = 0
    kernels: set[str] = field(default_factory=set)
    compiled: set[str] = field(default_factory=set)
    simulated: dict[str, float] = field(default_factory=dict)  # The share of its blocks that ran.
    library_calls: list[tuple[str, Site | None]] = field(default_factory=list)
    host_calls: list[tuple[str, Site | None]] = field(default_factory=list)
    peak_bytes: int = 0
    shapes: list[tuple[int, ...]] = field(default_factory=list)  # Of the arguments, at that peak.
    tallies: list[Tally] = field(default_factory=list)
    seconds: float = 0.0
    uploaded: int = 0
    downloaded: int = 0
    largest_transfer: Holding = field(default=Holding(0, "", None))

    @property
    def transfer_bytes(self) -> int:
        """In the average call."""
        return (self.uploaded + self.downloaded) // self.calls

    def per_call(self, column: str) -> int:
        """Give one of `WORK_COLUMNS` for the average call."""
        return round(
            sum(tally.work[:, WORK_COLUMNS.index(column)].sum() for tally in self.tallies) / self.calls
        )


@dataclass
class Record:
    began: float
    ended: float = 0.0
    functions: list[FunctionRecord] = field(default_factory=list)
    findings: dict[object, Finding] = field(default_factory=dict)  # A later one replaces one of its key.
    unchecked: dict[Kind, str] = field(default_factory=dict)  # Why a check could not run.
    usage: Usage | None = None  # Of the call that needs most.
    peak_bytes: int = 0  # With the idle blocks that the runtime keeps while there is room.
    context_bytes: int = 0
    nvrtc: str | None = None
    overhead: float = 0.0
    state: Literal["running", "checking", "stopped", "finished"] = "running"

    def write(self, folder: str) -> None:
        path = Path(folder, f"{self.began:017.6f}-{os.getpid()}.part")
        with path.open("wb") as file:
            pickler = pickle.Pickler(file)
            pickler.dispatch_table = {Origin: lambda site: (Site, tuple(site))}  # Without its graph.
            pickler.dump(self)
        path.replace(path.with_suffix(".record"))


def read_records(folder: str) -> list[Record]:
    return [pickle.loads(path.read_bytes()) for path in sorted(Path(folder).glob("*.record"))]
