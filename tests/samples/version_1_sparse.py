"""Wrote version_1_sparse.pickle, which stays as it is: later releases must open it unchanged."""

import pickle
from pathlib import Path

import graphc
from graphc import sparse
from graphc.core.sites import on_behalf_of
from graphc.runtime.plan import Site

with on_behalf_of(Site("model.py", 1)):
    x = sparse.csr_dmatrix("x")
    d = x.toarray()
    outputs = [
        sparse.sin(x) * 2,
        sparse.row_scale(x, d[:, 0]),
        sparse.col_scale(x, d[0]),
        sparse.structured_add_s_v(x, d[0]),
        sparse.sampling_dot(d, d.T.dot(d), x),
    ]
    f = graphc.function([x], outputs, mode="FAST_COMPILE")

Path(__file__).with_suffix(".pickle").write_bytes(pickle.dumps(f, 4))
