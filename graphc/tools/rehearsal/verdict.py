"""The records of all the script's processes, made into one answer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ...printing.text import size_text, time_text
from ...runtime.cuda.survey import AccessCounts
from ...runtime.plan import Site
from .cards import MIB, Card
from .estimate import transfer_seconds
from .records import KINDS, WARNINGS, WORK_COLUMNS, Finding, FunctionRecord, Kind, Record

_LARGE_TRANSFER = 2 * MIB  # In the average call, and only if that takes this share of the kernels' time:
_TRANSFER_SHARE = 0.2


def _together(record: Record, records: Sequence[Record]) -> list[Record]:
    return [other for other in records if other.began <= record.began <= other.ended]


class Verdict:
    """`exit_status` is the script's own, or None if it was stopped on purpose."""

    def __init__(self, records: Sequence[Record], card: Card, memory: int, exit_status: int | None) -> None:
        self.card, self.memory, self.exit_status = card, memory, exit_status
        functions = [function for record in records for function in record.functions]
        self.called = [function for function in functions if function.calls]
        self.examined = [function for function in self.called if not function.interpreted]
        self.uncalled = [function for function in functions if not (function.calls or function.interpreted)]
        self.nvrtc = next((record.nvrtc for record in records if record.nvrtc), None)

        users = [record for record in records if record.usage]
        groups = [_together(record, users) for record in users]
        crowd = max(groups, key=lambda group: sum(record.peak_bytes for record in group), default=[])
        self.processes = len(crowd)
        self.usage = max(crowd, key=lambda record: record.peak_bytes).usage if crowd else None
        self.context_bytes = sum(record.context_bytes for record in crowd)
        needed = sum(record.usage.total for record in crowd if record.usage)
        self.peak_bytes = max(needed, min(sum(record.peak_bytes for record in crowd), memory))

        found = [finding for record in records for finding in record.findings.values()]
        if needed > memory and not any(finding.kind == "memory" for finding in found):
            message = f"{len(crowd)} processes need {size_text(needed)} together, "
            message += f"but the card has {size_text(memory)}"
            found.append(Finding("memory", message, "run fewer of them at once", None))
        found += self._transfers()
        self.findings = sorted(dict.fromkeys(found), key=lambda finding: KINDS.index(finding.kind))

        self.unchecked: dict[Kind, str] = {}
        if not self.examined:
            reason = "only the NumPy interpreter ran" if self.called else "the script called no function"
            self.unchecked = dict.fromkeys(KINDS, reason)
        for record in records:
            if record.state == "checking":
                self.unchecked |= dict.fromkeys(KINDS, "the script's process ended in the middle of a check")
            self.unchecked |= record.unchecked

    def _transfers(self) -> Iterator[Finding]:
        for function in self.examined:
            moved, largest = function.transfer_bytes, function.largest_transfer
            seconds, work = transfer_seconds(moved, self.card), function.seconds / function.calls
            if function.calls > 1 and moved >= _LARGE_TRANSFER and seconds >= _TRANSFER_SHARE * work:
                message = (
                    f"{function.name} moves {size_text(moved)} to or from the card in each call, about "
                    f"{time_text(seconds)} beside {time_text(work)} of work. "
                    f"The largest is the {largest.what}"
                )
                fix = "keep data in a shared variable and slice it with givens, and return only what is read"
                yield Finding("transfer", message, fix, largest.site or function.site)

    def step_seconds(self, function: FunctionRecord) -> float:
        moving = transfer_seconds(function.uploaded + function.downloaded, self.card)
        return (function.seconds + moving) / function.calls

    def outcome(self, kind: Kind) -> str:
        if any(finding.kind == kind for finding in self.findings):
            return "warning" if kind in WARNINGS else "failed"
        return "not run" if kind in self.unchecked else "passed"

    @property
    def status(self) -> int:
        if self.exit_status or "failed" in map(self.outcome, KINDS):
            return 1
        return 2 if self.unchecked else 0

    def as_json(self) -> dict[str, Any]:
        return {
            "ok": self.status == 0,
            "gpu": self.card.name,
            "memory_bytes": self.memory,
            "peak_bytes": self.peak_bytes,
            "context_bytes": self.context_bytes,
            "allocated_bytes": self.peak_bytes - self.context_bytes,
            "script_status": self.exit_status,
            "checks": {kind: self.outcome(kind) for kind in KINDS},
            "not_run": self.unchecked,
            "functions": list(map(self._function_json, self.called)),
            "findings": [
                {"kind": kind, "message": f"{message}. Fix: {fix}.", **_where(site)}
                for kind, message, fix, site in self.findings
            ],
        }

    def _function_json(self, function: FunctionRecord) -> dict[str, Any]:
        return {
            "name": function.name,
            **_where(function.site),
            "calls": function.calls,
            "interpreted": function.interpreted,
            "shapes": function.shapes,
            "peak_bytes": function.peak_bytes,
            "kernels": len(function.kernels),
            "compiled": len(function.compiled),
            "simulated": len(function.simulated),
            "sampled": sum(share < 1 for share in function.simulated.values()),
            "library_calls": [{"name": name, **_where(site)} for name, site in function.library_calls],
            "host_calls": [{"name": name, **_where(site)} for name, site in function.host_calls],
            "launches": function.per_call("launches"),
            "moved_bytes": function.per_call("moved_bytes"),
            "transfer_bytes": function.transfer_bytes,
            "estimated_seconds": self.step_seconds(function) if function.seconds else None,
            "work": _work_json(function),
        }


def _work_json(function: FunctionRecord) -> list[dict[str, Any]]:
    """List each kernel and library call, from the one that moves most. Only simulated ones have accesses."""
    totals: dict[str, Any] = {}
    sites: dict[str, Site | None] = {}
    for names, work in function.tallies:
        sites = names | sites
        for name, row in zip(names, work, strict=True):
            totals[name] = totals.get(name, 0) + row / function.calls
    rows = []
    for name, total in totals.items():
        figures: dict[str, Any] = {
            key: round(float(n), 2) for key, n in zip(WORK_COLUMNS, total, strict=True)
        }
        if name not in function.simulated:
            figures |= dict.fromkeys(AccessCounts._fields)
        rows.append({"name": name, **_where(sites[name]), **figures})
    return sorted(rows, key=lambda row: -row["moved_bytes"])


def _where(site: Site | None) -> dict[str, Any]:
    return {"file": site and site.file, "line": site and site.line}
