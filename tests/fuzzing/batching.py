"""Lets many programs share their runs of the C compiler, though each keeps a function and plans of its own.

Each task has a thread, and only one thread runs at a time. A task runs until it needs a new plan. When all
have stopped, the kernels of their plans are compiled together, and each goes on and finds its own ready.
"""

import collections
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from graphc.runtime.cpu.device import CpuRunner
from graphc.runtime.gpu.replay import GpuRunner
from graphc.runtime.plan import launches_in


def _compile(requests):
    """Compile the plans of (runner, plan) pairs, and give what keeps their libraries loaded."""
    sources, loaders = collections.defaultdict(dict), {}
    for runner, plan in requests:
        loader = runner._loader if isinstance(runner, CpuRunner) else runner._device.driver
        loader = loaders.setdefault(getattr(loader, "flags", loader), loader)
        sources[loader].update({launch.source.name: launch.source for launch in launches_in(plan.steps)})
    loaded = []
    for loader, named in sources.items():
        with contextlib.suppress(Exception):  # The task that is at fault then meets the error alone.
            loaded.append(loader.load(list(named.values())))
    return loaded


def run_together(tasks):
    """Call each task, and give their results."""
    turn = threading.Condition()
    requests, loaded, unfinished = [], [], len(tasks)

    def compile_if_all_wait():
        if requests and len(requests) == unfinished:
            loaded[:] = _compile(requests)
            requests.clear()
            turn.notify_all()

    def in_company(add):
        def wait_and_add(runner, plan):
            requests.append(request := (runner, plan))
            compile_if_all_wait()
            turn.wait_for(lambda: not any(request is other for other in requests))
            add(runner, plan)

        return wait_and_add

    def run(task):
        nonlocal unfinished
        with turn:
            try:
                return task()
            finally:
                unfinished -= 1
                compile_if_all_wait()

    with (
        mock.patch.object(CpuRunner, "add", in_company(CpuRunner.add)),
        mock.patch.object(GpuRunner, "add", in_company(GpuRunner.add)),
        ThreadPoolExecutor(len(tasks)) as pool,
    ):
        return list(pool.map(run, tasks))
