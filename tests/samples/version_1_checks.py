"""Wrote version_1_checks.pickle, which stays as it is: later releases must open it unchanged."""

import pickle
from pathlib import Path

import graphc
import graphc.tensor as T
from graphc.core.sites import on_behalf_of
from graphc.runtime.plan import Site

with on_behalf_of(Site("model.py", 1)):
    y = T.lvector("y")
    f = graphc.function([y], T.extra_ops.to_one_hot(y, 2))

Path(__file__).with_suffix(".pickle").write_bytes(pickle.dumps(f, 4))
