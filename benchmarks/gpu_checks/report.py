"""The results so far, as a page: the failures first, then the measurements, then every check."""

from __future__ import annotations

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from checkout import replace_text
from measuring import fastest_peer

from .journal import Check, Journal, Result, Verdict

NAME = "report.md"
_FAILURES_IN_FULL = 60


def tally(results: Iterable[Result]) -> str:
    counts = Counter(result.verdict for result in results)
    return ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict])


def write(journal: Journal, checks: Sequence[Check]) -> None:
    results = journal.of(check.name for check in checks)
    lines = ["# graphc on a GPU", *_overview(journal, checks), *_failures(results), *_timings(results)]
    for result in results:
        if result.table or (result.log and not result.verdict.is_failure):
            lines += ["", f"## {result.name}", "", result.summary, *_table(result.table), *_block(result.log)]
    rows = [
        [result.name, result.verdict + _age(result, journal), f"{result.seconds:g}", result.summary]
        for result in results
        if result.name == result.check and result.verdict != Verdict.WAITING
    ]
    lines += ["", "## Every check", *_table([["Check", "Result", "Seconds", "Details"], *rows])]
    replace_text(journal.folder / NAME, "\n".join(lines) + "\n")


def _age(result: Result, journal: Journal) -> str:
    return "" if result.fingerprint == journal.fingerprint else " (other sources or settings)"


def _overview(journal: Journal, checks: Sequence[Check]) -> Iterator[str]:
    if card := journal.results.get(checks[0].name):
        yield from ["", card.summary]
    parts: dict[str, list[Result]] = defaultdict(list)
    for result in journal.of(check.name for check in checks):
        parts[result.name.partition("/")[0]].append(result)
    for check in checks:
        if check.name not in journal.results:
            parts[check.part].append(Result(check.name, Verdict.WAITING))
    order = dict.fromkeys(check.part for check in checks)
    yield from _table([["Part", "Results"], *([part, tally(parts[part])] for part in order)])
    every = [result for results in parts.values() for result in results]
    if running := [result.name for result in every if result.verdict == Verdict.RUNNING]:
        yield from ["", f"Running when this was written, or when the time ran out: {', '.join(running)}."]
    if not all(result.verdict.is_final for result in every):
        yield from ["", "`python benchmarks/gpu_check.py --resume` runs the rest."]
    if older := sum(result.verdict.is_final and bool(_age(result, journal)) for result in every):
        yield from ["", f"{older} of the results are from other sources or settings than the latest run's."]


def _failures(results: Sequence[Result]) -> Iterator[str]:
    failures = [result for result in results if result.verdict.is_failure]
    if failures:
        yield from ["", "## Failures", "", *(f"- {result}" for result in failures)]
    for result in failures[:_FAILURES_IN_FULL]:
        yield from ["", f"### {result.name}: {result.verdict}", "", result.summary]
        yield from [*_block(result.log), *_block(result.kernel)]


def _timings(results: Sequence[Result]) -> Iterator[str]:
    cases: dict[tuple[str, ...], dict[str, Result]] = defaultdict(dict)
    for result in results:
        if "step" in result.figures:
            *_, system, workload, precision = result.name.split("/")
            cases[workload, precision]["graphc" if system == "timings" else system] = result
    systems = list(dict.fromkeys(system for timed in cases.values() for system in timed))
    rows, ratios = [], []
    for case, timed in cases.items():
        figures = {system: result.figures for system, result in timed.items()}
        best = fastest_peer(figures)
        ratios += [best[1]] if best else []
        cells = [_milliseconds(figures.get(system)) for system in systems]
        rows.append([*case, *cells, f"{best[1]:.2f} ({best[0]})" if best else ""])
    if rows:
        legend = "Milliseconds a step. The ratio is the fastest peer's time over graphc's."
        if ratios:
            mean = statistics.geometric_mean(ratios)
            legend += f" Its geometric mean is {mean:.2f}, and its worst {min(ratios):.2f}."
        yield from [
            "",
            "## Timings",
            "",
            legend,
            *_table([["Workload", "Precision", *systems, "Ratio"], *rows]),
        ]


def _milliseconds(figures: dict | None) -> str:
    return f"{1e3 * figures['step']:.4g}" + " (differs)" * ("error" in figures) if figures else ""


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    lines = [
        "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in row) + " |" for row in rows
    ]
    return ["", lines[0], "|---" * len(rows[0]) + "|", *lines[1:]] if rows else []


def _block(text: str) -> list[str]:
    return ["", *(f"    {line}".rstrip() for line in text.splitlines())] if text else []
