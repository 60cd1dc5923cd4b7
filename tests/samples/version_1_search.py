"""Wrote version_1_search.pickle, which stays as it is: later releases must open it unchanged."""

import pickle
from pathlib import Path

import graphc
import graphc.tensor as T
from graphc.core.sites import on_behalf_of
from graphc.runtime.plan import Site

with on_behalf_of(Site("model.py", 1)):
    x = T.dvector("x")
    f = graphc.function([x], T.searchsorted(T.arange(1.0, 4.0), x, side="right"))

Path(__file__).with_suffix(".pickle").write_bytes(pickle.dumps(f, 4))
