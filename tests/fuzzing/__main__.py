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
from typing import NamedTuple

import backends

from .faults import FAULTS
from .kinds import KINDS
from .workers import BUILDS, Case, Worker

BATCH, BATCHES_PER_PROCESS = 40, 10
UNCOMPILED = ("interpreter", "rewrites")


class Phase(NamedTuple):
    share: float  # Of the time.
    always: tuple  # The back ends that every program runs on.
    one_of: tuple = ()  # And those of which its seed picks one.
    build: str = "optimised"

    def __str__(self):
        names = [*self.always, " or ".join(self.one_of)]
        return ", ".join(filter(None, names)) + f" ({self.build})" * (self.always != UNCOMPILED)


def phases(options):
    compiled = (*backends.compiled(), "other-cpu")
    if options.backends or options.seeds:
        return [Phase(1, tuple(options.backends or UNCOMPILED + compiled), (), options.build)]
    return [
        Phase(0.1, UNCOMPILED),
        Phase(0.25, (), compiled),
        Phase(0.4, (), compiled, "unoptimised"),
        Phase(0.25, (), ("cpu", "other-cpu"), "sanitised"),
    ]


def case_for(seed, kinds, phase):
    chance = random.Random(f"case {seed}")
    [kind] = chance.choices(kinds, [KINDS[kind].share for kind in kinds])
    return Case(kind, seed, phase.always + ((chance.choice(phase.one_of),) if phase.one_of else ()))


def read_options():
    parser = argparse.ArgumentParser(prog="make fuzz FUZZ_ARGS=", description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--start", type=int, default=random.randrange(10**9), help="the first seed")
    parser.add_argument("--seeds", type=int, nargs="+", help="run just these, on every back end")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS), help="write just these")
    parser.add_argument(
        "--backends", nargs="+", help="just these: interpreter, rewrites, other-cpu or a device"
    )
    parser.add_argument("--build", choices=BUILDS, default=BUILDS[0], help="with --backends or --seeds")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--plant", choices=FAULTS, help="break the compiler, and stop at the first failure")
    return parser.parse_args()


def main():
    options = read_options()
    seeds, failures = iter(options.seeds or itertools.count(options.start)), []

    def work(cache, phase, deadline):
        worker, counts = Worker(cache, phase.build, options.plant), collections.Counter()
        for number in itertools.count(1):
            cases = [case_for(seed, options.kinds, phase) for seed in itertools.islice(seeds, BATCH)]
            if not cases or time.monotonic() > deadline or (options.plant and failures):
                break
            counts.update(case.kind for case in cases)
            for report in itertools.islice(worker.examine(cases), 1 if options.plant else None):
                failures.append(report)
                print(f"\n{report}", flush=True)
            if number % BATCHES_PER_PROCESS == 0:
                worker.stop()
        worker.stop()
        return counts

    print("Seeds", options.seeds or f"from {options.start}", flush=True)
    deadline, total = time.monotonic(), 0
    for phase in phases(options):
        deadline, failed, spent = (
            deadline + 60 * options.minutes * phase.share,
            len(failures),
            sum(os.times()[:4]),
        )
        with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(options.jobs) as pool:
            jobs = [pool.submit(work, cache, phase, deadline) for _ in range(options.jobs)]
            counts = sum((job.result() for job in jobs), collections.Counter())
        total += counts.total()
        kinds = ", ".join(f"{counts[kind]} {kind}" for kind in options.kinds)
        seconds = sum(os.times()[:4]) - spent
        print(
            f"On {phase}: {kinds} in {seconds:.0f} processor seconds, {len(failures) - failed} failed",
            flush=True,
        )
    print(f"{total} programs, {len(failures)} failed")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
