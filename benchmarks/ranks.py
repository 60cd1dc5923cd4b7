"""Time `lenet` on two ranks with one core each, against one rank with one core, on the same whole batch.

    python benchmarks/ranks.py [--ranks 2] [--rounds 5] [--steps 40]

It needs mpi4py and mpiexec, Linux, and as many idle cores as ranks. The two set-ups take turns, and a figure
is the best round's median. The parameters must change over three steps as they do on one rank.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
import types

import measuring
import peers
import workloads


class Averaging(peers.Theano):
    def __init__(self) -> None:
        super().__init__("graphc")
        graphc = self.lib

        def grad(cost, params):
            return graphc.distributed.mean(graphc.grad(cost, params))

        self.lib = types.SimpleNamespace(**vars(graphc) | {"grad": grad})

    def flatten(self, x, n):
        return x.flatten(2)  # `n` counts the whole batch.


def measure(cores: list[int], steps: int) -> None:
    from graphc import config, distributed

    os.sched_setaffinity(0, {cores[distributed.rank()]})
    config.threads, config.device = 1, "cpu"
    workload = workloads.ALL["lenet"](workloads.Data(0))
    workload.inputs = [distributed.shard(x) for x in workload.inputs]
    job = Averaging().build(workload)
    step = job.step
    step(), step(), step()
    samples = measuring.sampled(measuring.outcome(workload, job))
    times = []
    for _ in range(steps):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    if distributed.rank() == 0:
        print(json.dumps({"step": statistics.median(times), "samples": samples}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument(
        "--cores", type=int, nargs="+", help="those to use (default: the first that are allowed)"
    )
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    cores = options.cores or sorted(os.sched_getaffinity(0))
    if options.child:
        return measure(cores, options.steps)
    mpiexec = shutil.which(
        "mpiexec", path=os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    )
    if not mpiexec or not 2 <= options.ranks <= len(cores):
        parser.error("it needs mpiexec (pip install mpi4py mpich), two or more ranks, and a core for each")

    child = [sys.executable, __file__, "--child", f"--steps={options.steps}", "--cores", *map(str, cores)]
    commands = {1: child, options.ranks: [mpiexec, "-n", str(options.ranks), *child]}
    rounds: dict[int, list[dict]] = {ranks: [] for ranks in commands}
    for _ in range(options.rounds):
        for ranks, command in commands.items():
            rounds[ranks].append(json.loads(subprocess.check_output(command).splitlines()[-1]))
    alone, together = (min(each, key=lambda result: result["step"]) for each in rounds.values())
    if text := measuring.first_difference(together["samples"], alone["samples"], measuring.TOLERANCE["sgd"]):
        sys.exit(f"The ranks differ from one alone: {text}")
    for ranks, results in rounds.items():
        times = sorted(1e3 * result["step"] for result in results)
        print(f"ranks: {ranks}  {times[0]:.2f} ms a step (worst round: {times[-1]:.2f})")
    print(f"speed-up: {alone['step'] / together['step']:.2f}")


if __name__ == "__main__":
    main()
