"""Wrote version_1_linalg.pickle, which stays as it is: later releases must open it unchanged."""

import pickle
from pathlib import Path

import graphc
import graphc.tensor as T
from graphc.core.sites import on_behalf_of
from graphc.runtime.plan import Site
from graphc.tensor import nlinalg

with on_behalf_of(Site("model.py", 1)):
    x = T.dmatrix("x")
    cofactors = T.grad(nlinalg.det(x), x)
    outputs = {
        "slogdet": T.stack(nlinalg.slogdet(x)),
        "cofactors": cofactors,
        "second": T.grad(cofactors[0, 0], x),
    }
    f = graphc.function([x], outputs, mode="FAST_COMPILE")

Path(__file__).with_suffix(".pickle").write_bytes(pickle.dumps(f, 4))
