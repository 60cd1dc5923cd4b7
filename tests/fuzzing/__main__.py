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


def main():
    parser = argparse.ArgumentParser(prog="make fuzz FUZZ_ARGS=", description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--start", type=int, default=random.randrange(10**9), help="the first seed")
    parser.add_argument("--seeds", type=int, nargs="+", help="run just these")
    parser.add_argument("--judges", nargs="+", default=[*JUDGES, *backends.compiled(), "other-cpu"])
    parser.add_argument(
        "--sanitised", type=float, default=0.25, help="the share of time under ASan and UBSan"
    )
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--plant", choices=FAULTS, help="break the compiler, and stop at the first failure")
    options = parser.parse_args()
    seeds, counts = iter(options.seeds or itertools.count(options.start)), collections.Counter()

    def work(cache, sanitised, deadline):
        worker = Worker(cache, sanitised, options.plant)
        for number, seed in enumerate(seeds, 1):
            report = examine(worker, seed, ["cpu", "other-cpu"] if sanitised else options.judges)
            counts.update(programs=1, sanitised=sanitised, failed=bool(report))
            if report:
                print(f"\n{report}", flush=True)
            if number % PROGRAMS_PER_PROCESS == 0:
                worker.stop()
            if time.monotonic() > deadline or (options.plant and counts["failed"]):
                break
        worker.stop()

    print(
        f"Seeds {options.seeds or f'from {options.start}'}, judged by {', '.join(options.judges)}", flush=True
    )
    for sanitised, share in ((False, 1 - options.sanitised), (True, options.sanitised)):
        if options.plant and counts["failed"]:
            break
        deadline = time.monotonic() + 60 * options.minutes * share
        with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(options.jobs) as pool:
            for job in [
                pool.submit(work, cache, sanitised, deadline) for _ in range(options.jobs * bool(share))
            ]:
                job.result()
    print("{programs} programs, {sanitised} of them under sanitisers: {failed} failed".format_map(counts))
    return bool(counts["failed"])


if __name__ == "__main__":
    sys.exit(main())
