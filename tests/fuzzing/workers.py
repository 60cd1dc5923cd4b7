"""Child processes that run programs, so that a crash or a hang is a failure like any other."""

import contextlib
import multiprocessing
import os
import subprocess
import threading
import traceback
import warnings
from unittest import mock

from . import wild_graphs
from .faults import planted
from .judging import Failure, first_failure
from .shrinking import shrink

PATIENCE = 300  # Seconds for one program.
SANITISED_COMPILER = "gcc -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
STARTING = threading.Lock()  # A child takes its environment from ours.


def serve(connection, environment, fault):
    os.environ.pop("LD_PRELOAD", None)  # The compiler need not run under a sanitiser.
    os.environ.update(environment)
    warnings.simplefilter("ignore")
    with planted(fault) if fault else contextlib.nullcontext():
        for function, arguments in iter(connection.recv, None):
            try:
                connection.send(function(*arguments))
            except Exception:
                connection.send(Failure("generator", traceback.format_exc()))


class Worker:
    def __init__(self, cache, sanitised=False, fault=None):
        self.fault = fault
        self.flags, self.preload, self.process = f"base_compiledir={cache},cache_size=200MB", {}, None
        if sanitised:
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
            target=serve, args=(theirs, {"GRAPHC_FLAGS": self.flags}, self.fault), daemon=True
        )
        with STARTING, mock.patch.dict(os.environ, self.preload):
            self.process.start()
        theirs.close()  # So that its death ends the pipe.

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.join()
        self.process = None

    def call(self, judge, function, *arguments):
        if not self.process:
            self.start()
        self.connection.send((function, arguments))
        try:
            if self.connection.poll(PATIENCE):
                return self.connection.recv()
            cause = f"no answer in {PATIENCE} s"
        except (EOFError, ConnectionError):
            self.process.join()
            cause = f"the process died, with status {self.process.exitcode}"
        self.stop()
        return Failure(judge, cause)

    def judge(self, program, judges):
        failures = (self.call(judge, first_failure, program, [judge]) for judge in judges)
        return next(filter(None, failures), None)


def examine(worker, seed, judges):
    """A report, if the seed's program fails."""
    program = worker.call("generator", wild_graphs.generate, seed)
    if isinstance(program, Failure):
        return f"Seed {seed} gives no program: {program.message}"
    if not (failure := worker.judge(program, judges)):
        return None
    small = shrink(program, lambda candidate: worker.judge(candidate, [failure.judge]))
    failure = worker.judge(small, [failure.judge]) or failure
    return f"{small}\nFails on {failure.judge}: {failure.message}"
