"""Wrote version_1_layers.pickle, which stays as it is: later releases must open it unchanged."""

import pickle
from pathlib import Path

import numpy as np

import graphc
import graphc.tensor as T
from graphc.core.sites import on_behalf_of
from graphc.ifelse import ifelse
from graphc.random import MRG_RandomStreams, RandomStreams
from graphc.runtime.plan import Site
from graphc.tensor.nnet import abstract_conv
from graphc.tensor.signal.pool import pool_2d

with on_behalf_of(Site("model.py", 1)):
    streams = [MRG_RandomStreams(7), RandomStreams(8)]
    x = T.dtensor4("x")
    filters = graphc.shared(np.array([[[[1.0, 10.0]]]]), "filters")
    pooled = pool_2d(T.nnet.conv2d(x, filters, border_mode="full"), (1, 2), ignore_border=True)
    totals, _ = graphc.scan(lambda v, total: 2 * total + v, x.flatten(), T.zeros((), "float64"))
    outputs = [pooled, T.grad(pooled.sum(), filters), totals, T.grad(totals[-1], x)]
    outputs += [ifelse(x.sum() > 0, x.max(), x.min()), streams[0].uniform((3,), dtype="float64")]
    f = graphc.function([x], outputs)

classes = [getattr(abstract_conv, name) for name in abstract_conv.__all__ if name.startswith("Abstract")]
convolutions = [kind(filter_flip=False) for kind in sorted(classes, key=lambda kind: kind.__name__)]
next_draws = f(np.ones((1, 1, 1, 3)))[-1].tolist()
streams[0].seed()
Path(__file__).with_suffix(".pickle").write_bytes(pickle.dumps((f, next_draws, streams, convolutions), 4))
