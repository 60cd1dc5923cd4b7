"""A training loop in which rank 1 goes wrong at the third step, in the way that the argument names."""

import contextlib
import os
import signal
import sys

import numpy as np

import graphc
import graphc.tensor as T
from graphc import distributed

fault = sys.argv[1]
if fault == "raises at once" and os.environ.get("PMI_RANK", os.environ.get("PMIX_RANK")) == "1":
    raise LookupError("no such data set")

w, index, rank = graphc.shared(np.ones(4), "w"), T.lvector(), distributed.rank()
cost = T.sqr(w[index]).sum()
train = graphc.function([index], updates={w: w - 0.1 * distributed.mean(T.grad(cost, w))}, name="train")
validate = graphc.function([index], distributed.mean(cost), name="validate")
late = graphc.function([index], w[index + distributed.mean(w).sum().astype("int64") * 0])
validate([0])

for step in range(4):
    if fault == "fails a check late, and catches it":
        with contextlib.suppress(IndexError):
            late([9 * rank])
    if step == 2 and rank == 1:
        if fault == "raises":
            raise LookupError("no such batch")
        if fault == "is killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "exits":
            sys.exit("the disk is full")
        if fault == "finalises MPI":
            sys.modules["mpi4py.MPI"].Finalize()
        if fault == "stops early":
            break
        if fault == "calls another function":
            validate([0])
        if fault == "fails a check":
            train([9])
    if step == 2 and rank == 0 and fault == "does not save":
        graphc.save("run.safetensors", train)
    train([rank])
print("ALL DONE")
