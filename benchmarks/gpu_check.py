"""Check graphc on an NVIDIA card, and measure it. It installs nothing and uses no network.

    python benchmarks/gpu_check.py                          every part, until the time is up
    python benchmarks/gpu_check.py --resume                 whatever has no result yet
    python benchmarks/gpu_check.py steps timings            some parts
    python benchmarks/gpu_check.py steps/lenet 'peers/*/gpt2'    some checks

Each check has a process of its own, and each result is written as it comes, to results.jsonl and report.md.
The exit status is 1 if a check failed, or else 3 if one of those asked for has not finished.
"""

from __future__ import annotations

import argparse
import hashlib
import importlib.util
import itertools
import os
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import checkout

MOST_PROCESSES = 16  # Each has a context of its own, which takes some of the card's memory.


def parse_arguments() -> tuple[argparse.ArgumentParser, argparse.Namespace]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("names", nargs="*", default=["*"], help="parts or checks, with wildcards (default: all)")
    add("--list", action="store_true", help="only print the names of those checks, in order")
    add("--resume", action="store_true", help="leave out those that already have a result")
    add("--out", type=Path, default=checkout.ROOT / "build" / "gpu-check", help="default: build/gpu-check")
    add("--card", type=int, default=0, help="the card's number (default: 0)")
    add("--minutes", type=float, default=9.5, help="the time allowed (default: 9.5)")
    add(
        "--patience", type=float, default=180, help="the seconds allowed for one check or test (default: 180)"
    )
    add(
        "--jobs",
        type=int,
        help=f"how many checks run at once (default: a core each, to {MOST_PROCESSES})",
    )
    add(
        "--shrink",
        type=int,
        default=1,
        help="divide the sizes by this, to try the checks on a simulated card",
    )
    options = parser.parse_intermixed_args()
    for name in ("minutes", "patience", "jobs", "shrink"):
        if (value := getattr(options, name)) is not None and not value > 0:
            parser.error(f"--{name} must be more than 0")
    return parser, options


def fingerprint(options: argparse.Namespace) -> str:
    """Digest the sources and the settings, so that the report can mark results from before a change."""
    digest = hashlib.sha256(repr((os.environ.get("GRAPHC_FLAGS"), options.shrink)).encode())
    for folder in ("graphc", "codegen", "runtime", "benchmarks"):
        for path in sorted((checkout.ROOT / folder).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:8]


def main() -> int:
    start = time.monotonic()
    parser, options = parse_arguments()
    lacks = [name for name in ("numpy", "networkx") if not importlib.util.find_spec(name)]
    if lacks or sys.version_info < (3, 11):
        needed = " and ".join(lacks) or "version 3.11"
        sys.exit(f"{sys.executable} lacks {needed}.\nFix: install that, or use another Python.")
    from gpu_checks import catalogue, report
    from gpu_checks.journal import Journal, Result, Verdict
    from gpu_checks.supervising import Supervisor

    every = catalogue.checks()
    for pattern in options.names:
        if not any(check.matches(pattern) for check in every):
            parts = ", ".join(dict.fromkeys(check.part for check in every))
            parser.error(f"no check is called {pattern!r}. The parts are {parts}; --list names their checks")
    chosen = [check for check in every if any(map(check.matches, options.names))]
    if options.list:
        print(*(check.name for check in chosen), sep="\n")
        return 0

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # All is on disk, and the checks end with this process.
    checkout.use()
    journal = Journal(options.out.absolute(), fingerprint(options), lambda now: report.write(now, every))
    due = [check for check in chosen if not (options.resume and journal.is_finished(check.name))]
    # The card is always looked at, since a run may be resumed on another machine.
    waiting = (Result(check.name, Verdict.WAITING) for check in dict.fromkeys([catalogue.CARD, *due]))
    journal.add(*waiting, anew=not options.resume)
    jobs = options.jobs or min(MOST_PROCESSES, len(os.sched_getaffinity(0)))
    with tempfile.TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True) as scratch:
        supervisor = Supervisor(journal, options, Path(scratch), start + 60 * options.minutes)
        supervisor.run(catalogue.CARD)
        if journal.results[catalogue.CARD.name].verdict != Verdict.PASSED:
            print(journal.results[catalogue.CARD.name].log)
        else:
            rest = (check for check in due if check != catalogue.CARD)
            for is_alone, checks in itertools.groupby(rest, lambda check: check.alone):
                with ThreadPoolExecutor(1 if is_alone else jobs) as pool:
                    list(pool.map(supervisor.run, checks))

    results = journal.of([catalogue.CARD.name, *(check.name for check in chosen)])
    failures = [result for result in results if result.verdict.is_failure]
    print(f"\nAfter {time.monotonic() - start:.0f} s: {report.tally(results)}.")
    print(
        *(f"  {result}" for result in failures[:30]),
        f"The report is {journal.folder / report.NAME}.",
        sep="\n",
    )
    is_finished = all(result.verdict.is_final for result in results)
    if not is_finished:
        print("To go on, add --resume.")
    return 1 if failures else 0 if is_finished else 3


if __name__ == "__main__":
    sys.exit(main())
