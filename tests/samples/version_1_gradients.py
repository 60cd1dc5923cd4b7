"""Wrote version_1_gradients.pickle, which stays as it is: later releases must open it unchanged."""

import pickle
from pathlib import Path

import graphc
import graphc.tensor as T
from graphc.core.sites import on_behalf_of
from graphc.gradient import zero_grad
from graphc.runtime.plan import Site


def solve(row):
    return T.nlinalg.lstsq()(T.eye(2), row, -1)[0]


with on_behalf_of(Site("model.py", 1)):
    x = T.dmatrix("x")
    # The gradient of a loop saves the results of a callback whose shapes follow its data.
    rows, _ = graphc.map(lambda row: T.nnet.relu(row) / zero_grad(solve(row)), x)
    f = graphc.function([x], graphc.grad(rows.sum(), x))

Path(__file__).with_suffix(".pickle").write_bytes(pickle.dumps(f, 4))
