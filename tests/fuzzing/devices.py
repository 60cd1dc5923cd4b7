"""Where a program runs: on a back end of `backends.py`, or on one of the two that only the fuzzer has."""

import contextlib
import functools
from unittest import mock

import backends

import graphc
from graphc.compile import functions, programs
from graphc.passes.pipeline import Optimised, prepare
from graphc.runtime import system
from graphc.runtime.cache import Cache
from graphc.runtime.cpu.device import CpuDevice
from graphc.runtime.target import CpuTarget
from graphc.runtime.toolchain import find_compiler

OTHER_CPUS = [  # Small caches, so that small products are blocked too.
    CpuTarget("avx2", 32, 16, 8 << 10, 32 << 10),
    CpuTarget("sse2", 16, 16, 32 << 10, 256 << 10),
    CpuTarget("portable", 16, 32, 4 << 10, 16 << 10),
]


@functools.cache
def cpu_device(target):
    return CpuDevice(
        find_compiler(graphc.config.cxx), Cache(system.cache_folder(graphc.config.base_compiledir)), target
    )


@contextlib.contextmanager
def making_for(backend, seed=0, **settings):
    """Make functions for a back end. Call them afterwards, since other programs run while they compile.

    "other-cpu" has another vector width and other caches. "rewrites" is the interpreter on the optimised
    graph, which tries rewrites many times faster than compiling does.
    """
    with contextlib.ExitStack() as stack:
        if backend == "other-cpu":
            targets = list(filter(system.can_run, OTHER_CPUS))
            device, backend = cpu_device(targets[seed % len(targets)]), "cpu"
            stack.enter_context(mock.patch.object(functions, "open_device", lambda _: device))
        if backend == "rewrites":
            backend = "interpreter"
            stack.enter_context(
                mock.patch.object(programs, "prepare", lambda roots, *_: Optimised(prepare(roots)).outputs)
            )
        stack.enter_context(graphc.config.change_flags(**backends.settings(backend), **settings))
        yield
