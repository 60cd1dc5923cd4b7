"""Child processes that run programs, so that a crash or a hang is a failure like any other."""

import functools
import gc
import multiprocessing
import os
import subprocess
import threading
import traceback
import warnings
from typing import NamedTuple
from unittest import mock

from graphc.runtime import toolchain
from graphc.runtime.cuda import translation

from .batching import run_together
from .faults import with_fault
from .kinds import KINDS, Failure, first_failure
from .shrinking import shrink

PATIENCE = 600  # Seconds for one batch.
SANITISED_COMPILER = "gcc -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
BUILDS = ("optimised", "unoptimised", "sanitised")  # Of the generated C. Users get the first.
STARTING = threading.Lock()  # A child takes its environment from ours.


class Case(NamedTuple):
    kind: str
    seed: int
    backends: tuple


def _try_case(case):
    try:
        program = KINDS[case.kind].generate(case.seed)
    except Exception:
        return Failure("the generator", "", traceback.format_exc())
    return first_failure(case.kind, program, case.backends)


def _try_cases(cases):
    return run_together([functools.partial(_try_case, case) for case in cases])


def serve(connection, environment, build):
    os.environ.pop("LD_PRELOAD", None)  # The compiler need not run under a sanitiser.
    os.environ.update(environment)
    if build != "optimised":  # The same source compiles four times as fast, and keeps every access to memory.
        toolchain._EXACT_ARITHMETIC += ("-O0",)
        translation._KERNEL_FLAGS += ("-O0",)
    warnings.simplefilter("ignore")
    gc.set_threshold(100_000)  # A batch's graphs are all alive at once, and would be walked again and again.
    for request in iter(connection.recv, None):
        try:
            connection.send(with_fault(*request))
        except Exception:
            connection.send(Failure("the fuzzer", "", traceback.format_exc()))


class Worker:
    def __init__(self, cache, build="optimised", fault=None):
        self.build, self.fault = build, fault
        # A stored plan would hide a planted fault, or outlive it.
        self.flags = f"base_compiledir={cache},cache_size=200MB,cache_plans=False"
        self.preload, self.process = {}, None
        if build == "sanitised":
            library = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
            self.flags += f",cxx='{SANITISED_COMPILER}'"
            self.preload = {
                "LD_PRELOAD": library,
                "ASAN_OPTIONS": "detect_leaks=0",
            }  # Python leaks by design.

    def start(self):
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(
            target=serve, args=(theirs, {"GRAPHC_FLAGS": self.flags}, self.build), daemon=True
        )
        with STARTING, mock.patch.dict(os.environ, self.preload):
            self.process.start()
        theirs.close()  # So that its death ends the pipe.

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.join()
        self.process = None

    def call(self, backend, function, *arguments):
        if not self.process:
            self.start()
        self.connection.send((self.fault, function, *arguments))
        try:
            if self.connection.poll(PATIENCE):
                return self.connection.recv()
            cause = f"no answer in {PATIENCE} s"
        except (EOFError, ConnectionError):
            self.process.join()
            cause = f"the process died, with status {self.process.exitcode}"
        self.stop()
        return Failure(backend, "crash", cause)

    def judge(self, kind, program, backends):
        failures = (self.call(backend, first_failure, kind, program, [backend]) for backend in backends)
        return next(filter(None, failures), None)

    def report(self, case, in_batch=None):
        """Try a case alone. If it fails, or did `in_batch`, say how, with the program cut down."""
        title = f"--kinds {case.kind} --seeds {case.seed}"
        program = self.call("the generator", KINDS[case.kind].generate, case.seed)
        if isinstance(program, Failure):
            return f"{title} gives no program: {program.message}"
        # A fault that the interpreter shares is far quicker to cut down there.
        failure = self.judge(case.kind, program, dict.fromkeys(["interpreter", "rewrites", *case.backends]))
        if not failure:
            return (
                in_batch
                and f"{program}\n{title} fails only in a batch, on {in_batch.backend}: {in_batch.message}"
            )

        def fails_alike(candidate):
            found = self.judge(case.kind, candidate, [failure.backend])
            return found and found.cause == failure.cause and found

        small = shrink(program, fails_alike)
        return f"{small}\n{title} fails on {failure.backend}: {(fails_alike(small) or failure).message}"

    def examine(self, cases):
        """Try the cases as one batch, and give a report for each that fails."""
        failures = self.call("a batch", _try_cases, cases)
        if isinstance(failures, Failure):  # Any of them may have caused a crash.
            found = [report for case in cases if (report := self.report(case))]
            yield from found or [f"Only as a batch, {cases} fail: {failures.message}"]
        else:
            yield from (
                self.report(case, failure) for case, failure in zip(cases, failures, strict=True) if failure
            )
