"""Fuzzes graphc for a time, and prints each failure, shrunk. Exits with 1 if there was one."""

import argparse
import collections
import itertools
import os
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import backends

from .faults import FAULTS
from .judging import JUDGES
from .workers import Worker, examine

PROGRAMS_PER_PROCESS = 200


def phases(options):
    """Each has a share of the time, its judges, and whether the generated C is sanitised."""
    every = [*JUDGES, *backends.compiled(), "other-cpu"]
    if options.judges or options.seeds:
        return [(1, options.judges or every, options.sanitised)]
    return [(0.2, list(JUDGES), False), (0.55, every, False), (0.25, ["cpu", "other-cpu"], True)]


def main():
    parser = argparse.ArgumentParser(prog="make fuzz FUZZ_ARGS=", description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--start", type=int, default=random.randrange(10**9), help="the first seed")
    parser.add_argument("--seeds", type=int, nargs="+", help="run just these")
    parser.add_argument(
        "--judges", nargs="+", help=f"just these: {', '.join(JUDGES)}, other-cpu, or a back end"
    )
    parser.add_argument(
        "--sanitised", action="store_true", help="with --judges or --seeds: under ASan and UBSan"
    )
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--plant", choices=FAULTS, help="break the compiler, and stop at the first failure")
    options = parser.parse_args()
    seeds, counts = iter(options.seeds or itertools.count(options.start)), collections.Counter()

    def work(cache, judges, sanitised, deadline):
        worker = Worker(cache, sanitised, options.plant)
        for number, seed in enumerate(seeds, 1):
            report = examine(worker, seed, judges)
            counts.update(programs=1, failed=bool(report))
            if report:
                print(f"\n{report}", flush=True)
            if number % PROGRAMS_PER_PROCESS == 0:
                worker.stop()
            if time.monotonic() > deadline or (options.plant and counts["failed"]):
                break
        worker.stop()

    print("Seeds", options.seeds or f"from {options.start}", flush=True)
    for share, judges, sanitised in phases(options):
        deadline, before = time.monotonic() + 60 * options.minutes * share, counts.copy()
        with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(options.jobs) as pool:
            for job in [pool.submit(work, cache, judges, sanitised, deadline) for _ in range(options.jobs)]:
                job.result()
        done, title = counts - before, ", ".join(judges) + " under ASan and UBSan" * sanitised
        print(f"{title}: {done['programs']} programs, {done['failed']} failed", flush=True)
        if options.seeds or (options.plant and counts["failed"]):
            break
    return bool(counts["failed"])


if __name__ == "__main__":
    sys.exit(main())
