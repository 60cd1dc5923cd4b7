"""Part of `make gpu-check`. Alone, it makes each NCCL call on one card. With --train, mpiexec starts it."""

from __future__ import annotations

import json
import sys

import numpy as np

import graphc
import graphc.tensor as T
from graphc import distributed
from graphc.compile.devices import configured_device
from graphc.runtime.cuda.libcuda import LibCuda, SideStream
from graphc.runtime.cuda.nccl import Communicator, find_nccl


def sum_over_one_rank() -> dict:
    nccl, library = find_nccl(wanted=True), LibCuda()
    if isinstance(nccl, str):
        return {"absence": nccl}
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
    return {"version": nccl.version, "cards": len(library.cards())}


def train(part, average, mode: str | None) -> list[np.ndarray]:
    """Two buckets, and enough steps for the launches between them to be recorded and replayed."""
    rng = np.random.default_rng(0)
    weights = [graphc.shared(rng.normal(0, 0.05, shape)) for shape in [(8, 370), (370, 360)]]
    x = T.dmatrix()
    cost = T.sqr(T.tanh(x.dot(weights[0])).dot(weights[1]) - 1).mean()
    cost, *grads = average([cost, *T.grad(cost, weights)])
    updates = [(w, w - g) for w, g in zip(weights, grads, strict=True)]
    step = graphc.function([x], cost, updates=updates, mode=mode)
    costs = [step(part(batch)) for batch in rng.normal(size=(4, 2 * distributed.size(), 8))]
    assert mode or "NCCL" in graphc.explain(step, file="str")
    return [np.array(costs), *(w.get_value() for w in weights)]


def compare_with_one_rank() -> str:
    together = train(distributed.shard, distributed.mean, None)
    for got, want in zip(together, train(np.asarray, list, "FAST_COMPILE"), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-12)
    return f"{distributed.size()} ranks match one rank on whole batches"


if __name__ == "__main__":
    if "--train" not in sys.argv:
        print(json.dumps(sum_over_one_rank()))
    elif (verdict := compare_with_one_rank()) and distributed.rank() == 0:
        print(verdict)
