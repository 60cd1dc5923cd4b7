"""A verdict as one screen of text."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ...printing.text import code_at, counted, one_line, place, places, size_text, table, time_text
from ...runtime.plan import Site
from .records import KINDS, WARNINGS, FunctionRecord, Kind
from .verdict import Verdict

_WIDTH = 100
_MOST_FUNCTIONS, _MOST_FINDINGS = 5, 3
_MARGIN = " " * 21
_TITLES = {
    "compile": "Compile",
    "mismatch": "Simulate",
    "memory": "Memory",
    "nan": "NaN",
    "float64": "float64",
    "transfer": "Transfers",
}
_FAILURES: dict[Kind, str] = {
    "compile": "a kernel does not compile",
    "mismatch": "a kernel is wrong",
    "memory": "the card's memory cannot serve it",
    "nan": "it makes a NaN",
}


def render(verdict: Verdict, program: str) -> str:
    card = f"{verdict.card.name}, sm_{verdict.card.architecture}, {size_text(verdict.memory)}"
    lines = [f"Rehearsal of {one_line(program, 50)} on {card}"]
    for section in (_functions(verdict), _checks(verdict), _findings(verdict), _conclusion(verdict)):
        if rows := list(section):
            lines += ["", *rows]
    return "\n".join(lines)


def _wrapped(text: str, first: str, later: str) -> list[str]:
    text = one_line(text)
    return textwrap.wrap(text, _WIDTH, initial_indent=first, subsequent_indent=later, break_on_hyphens=False)


def _at(site: Site | None) -> str:
    return place(site) if site else ""


def _names(functions: Sequence[FunctionRecord]) -> str:
    shown = ", ".join(f"{function.name} ({_at(function.site)})" for function in functions[:2])
    return shown + (f" and {len(functions) - 2} more" if len(functions) > 2 else "")


def _functions(verdict: Verdict) -> Iterator[str]:
    planned = sorted((f for f in verdict.examined if f.seconds), key=lambda f: -f.seconds)
    rows = [
        (
            f.name,
            _at(f.site),
            f"{f.calls:,}",
            f"{f.per_call('launches'):,}",
            size_text(f.per_call("moved_bytes")),
            size_text(f.transfer_bytes),
            time_text(verdict.step_seconds(f)),
        )
        for f in planned[:_MOST_FUNCTIONS]
    ]
    if rows:
        heading = ("Function", "Made at", "Calls", "Launches", "Moved", "Transfer", "Estimated time")
        yield from table("<<>>>>>", [heading, *rows])
        total = time_text(sum(verdict.step_seconds(f) * f.calls for f in planned))
        others = f", with {len(planned) - len(rows)} more functions," * (len(planned) > len(rows))
        yield f"  All these calls{others} would take about {total} there: an estimate, not a measurement."
    if verdict.uncalled:
        yield from _wrapped(f"Never called, so not checked: {_names(verdict.uncalled)}.", "  ", "    ")
    if interpreted := [function for function in verdict.called if function.interpreted]:
        text = f"On the NumPy interpreter whatever the device, so not checked: {_names(interpreted)}."
        yield from _wrapped(text, "  ", "    ")


def _checks(verdict: Verdict) -> Iterator[str]:
    for kind in KINDS:
        outcome = verdict.outcome(kind)
        notes = list(_notes(verdict, kind)) if verdict.examined else []
        if kind in verdict.unchecked:
            notes = [verdict.unchecked[kind], *(notes if outcome != "not run" else ())]
        margin = f"  {_TITLES[kind]:<10}{outcome if outcome == 'passed' else outcome.upper():<9}"
        for note in notes or ["see below"]:
            yield from _wrapped(note, margin, _MARGIN)
            margin = _MARGIN
        if kind == "memory" and verdict.usage and outcome != "not run":
            rows = [(size_text(it.nbytes), it.what, _line(it.site)) for it in verdict.usage.largest]
            for title, row in zip(["largest", "", ""], table("><<", rows), strict=False):
                yield one_line(f"    {title:<7}{row}", _WIDTH)


def _line(site: Site | None) -> str:
    return f"{place(site)}  {code_at(site)}" if site else ""


def _by_name(calls: Sequence[tuple[str, Site | None]]) -> str:
    sites: dict[str, list[Site]] = defaultdict(list)
    for name, site in calls:
        sites[name] += [site] if site else []
    return one_line("; ".join(f"{name} at {places(at)}" for name, at in sites.items()), 2 * _WIDTH)


def _notes(verdict: Verdict, kind: Kind) -> Iterator[str]:
    functions, passed = verdict.examined, verdict.outcome(kind) == "passed"
    kernels = {name for function in functions for name in function.kernels}
    if kind == "compile" and passed:
        yield f"{counted(len(kernels), 'kernel')}" + (f", by NVRTC {verdict.nvrtc}" if verdict.nvrtc else "")
    elif kind == "mismatch":
        shares = {name: share for function in functions for name, share in function.simulated.items()}
        sampled = [share for share in shares.values() if share < 1]
        text = f"{counted(len(shares), 'kernel')} {'agree' if passed else 'compared'} with the CPU"
        if sampled:
            text += f": {len(sampled)} on a sample of blocks, the least {100 * min(sampled):.2g}%"
        yield text if sampled else f"{text}, in all their blocks"
        if unreached := len(kernels - shares.keys()):
            yield f"not simulated: {counted(unreached, 'kernel')} that the calls did not reach"
        if calls := [call for function in functions for call in function.library_calls]:
            yield f"not simulated: {_by_name(calls)}"
    elif kind == "memory" and verdict.usage:
        yield from _memory(verdict)
    elif kind == "nan" and passed:
        yield "none in any result or update"
    elif kind == "float64" and passed:
        yield "none that would slow the model"
    elif kind == "transfer":
        yield "none is large" if passed else "see below"
        if calls := [call for function in functions for call in function.host_calls]:
            yield f"run by Python on the host, while the card waits: {_by_name(calls)}"


def _memory(verdict: Verdict) -> Iterator[str]:
    assert verdict.usage
    parts, rest = dict(verdict.usage.parts), verdict.peak_bytes - verdict.usage.total
    parts["other processes" if verdict.processes > 1 else "kept for reuse"] = rest
    notable = {name: nbytes for name, nbytes in parts.items() if nbytes >= 100 << 10}
    share = verdict.peak_bytes / verdict.memory
    yield f"{size_text(verdict.peak_bytes)} at the peak, {share:.1%} of the card"
    ranked = sorted(notable, key=notable.__getitem__, reverse=True)
    terms = [f"{size_text(notable[name])} {name}" for name in ranked]
    for start in range(0, len(terms), 3):
        yield ("+ " if start else "= ") + " + ".join(terms[start : start + 3])


def _findings(verdict: Verdict) -> Iterator[str]:
    # The first of every kind is shown, so that no row above points at nothing.
    firsts = {finding.kind: finding for finding in reversed(verdict.findings)}.values()
    others = [finding for finding in verdict.findings if finding not in firsts]
    hidden = others[max(_MOST_FINDINGS - len(firsts), 0) :]
    for kind, message, fix, site in (finding for finding in verdict.findings if finding not in hidden):
        yield one_line(f"{'Warning' if kind in WARNINGS else 'Error'}: {_line(site)}", _WIDTH)
        yield from _wrapped(f"{message}.", "  ", "  ")
        yield from _wrapped(f"Fix: {fix}.", "  ", "  ")
    if hidden:
        yield f"--json gives {counted(len(hidden), 'more finding')}."


def _conclusion(verdict: Verdict) -> Iterator[str]:
    if verdict.exit_status is None:
        yield "The script was stopped early, so what it does later is not checked."
    reasons = [reason for kind, reason in _FAILURES.items() if verdict.outcome(kind) == "failed"]
    if status := verdict.exit_status:
        ending = f"exited with status {status}" if status > 0 else f"was killed by signal {-status}"
        reasons.append(f"the script {ending} on the CPU")
    if reasons:
        text = f"it would not work, because {' and '.join(reasons)}"
    elif verdict.unchecked:
        text = f"unknown, because {counted(len(verdict.unchecked), 'check')} could not run"
    else:
        warnings = f", with {counted(len(verdict.findings), 'warning')}" if verdict.findings else ""
        text = f"it would work on the {verdict.card.name}{warnings}"
    yield from _wrapped(f"Verdict: {text}.", "", "  ")
