"""NCCL: each of its calls on one card, and training on all cards, for which mpiexec starts this module."""

from __future__ import annotations

import importlib.util
import os
import shutil
import subprocess
import sys

import numpy as np

import graphc
import graphc.tensor as T
from graphc.compile.devices import configured_device
from graphc.runtime.cuda.libcuda import LibCuda, SideStream
from graphc.runtime.cuda.nccl import Communicator, find_nccl

from .journal import Result, Verdict
from .request import Request, last_line


def on_one_card(request: Request) -> Result:
    nccl, library = find_nccl(wanted=True), LibCuda()
    if isinstance(nccl, str):
        return request.result(Verdict.SKIPPED, nccl)
    with configured_device().memory as memory:
        side = SideStream(library, memory.driver.stream)
        communicator = Communicator(nccl, side, nccl.unique_id(), rank=0, size=1)
        for dtype in ("float32", "float64"):
            values = np.arange(1000, dtype=dtype)
            bucket = memory.upload(values)
            wait = communicator.start(bucket)
            wait()
            np.testing.assert_array_equal(bucket.to_host(), values)
        communicator.close()
    return request.result(Verdict.PASSED, f"NCCL {nccl.version}")


def on_all_cards(request: Request) -> Result:
    cards, folders = len(LibCuda().cards()), [os.path.dirname(sys.executable), *os.get_exec_path()]
    mpiexec = shutil.which("mpiexec", path=os.pathsep.join(folders))
    if (
        cards < 2
        or not (mpiexec and importlib.util.find_spec("mpi4py"))
        or isinstance(find_nccl(wanted=True), str)
    ):
        return request.result(Verdict.SKIPPED, "it needs two cards, NCCL, mpi4py and mpiexec")
    environment = os.environ | {"GRAPHC_FLAGS": os.environ["GRAPHC_FLAGS"] + ",device=cuda"}
    command = [mpiexec, "-n", str(cards), sys.executable, "-m", __name__]
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)
    return request.result(
        Verdict.FAILED if done.returncode else Verdict.PASSED, last_line(done.stdout) or "it printed nothing"
    )


def train(part, average, mode: str | None) -> list[np.ndarray]:
    """Two buckets, and enough steps for the launches between them to be recorded and replayed."""
    rng = np.random.default_rng(0)
    weights = [graphc.shared(rng.normal(0, 0.05, shape)) for shape in [(8, 370), (370, 360)]]
    x = T.dmatrix()
    cost = T.sqr(T.tanh(x.dot(weights[0])).dot(weights[1]) - 1).mean()
    cost, *grads = average([cost, *T.grad(cost, weights)])
    updates = [(w, w - g) for w, g in zip(weights, grads, strict=True)]
    step = graphc.function([x], cost, updates=updates, mode=mode)
    costs = [step(part(batch)) for batch in rng.normal(size=(4, 2 * graphc.distributed.size(), 8))]
    assert mode or "NCCL" in graphc.explain(step, file="str")
    return [np.array(costs), *(w.get_value() for w in weights)]


def compare_with_one_rank() -> str:
    together = train(graphc.distributed.shard, graphc.distributed.mean, None)
    for got, want in zip(together, train(np.asarray, list, "FAST_COMPILE"), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-12)
    return f"{graphc.distributed.size()} ranks match one rank on whole batches"


if __name__ == "__main__":
    verdict = compare_with_one_rank()
    if graphc.distributed.rank() == 0:
        print(verdict)
