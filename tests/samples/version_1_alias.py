"""Wrote version_1_alias.pickle under `graphc run`. Later releases must open that file unchanged."""

import pickle
from pathlib import Path

import numpy as np
import theano
import theano.tensor as T

from graphc.core.sites import on_behalf_of
from graphc.runtime.plan import Site


class Halved(theano.compile.ViewOp):
    def grad(self, inputs, gradients):
        return [gradients[0] / 2]


with on_behalf_of(Site("model.py", 1)):
    x, z = T.dvector("x"), T.zvector("z")
    root = theano.function([z], T.sqrt(z) * theano.shared(np.array([1j]), "turn"))
    normalised = T.nnet.bn.batch_normalization_train(x, np.ones(1), np.zeros(1), axes=(0,))[0]
    stored = root, x, Halved()(x), normalised, theano.shared({"epoch": 3}, "note")

Path(__file__).with_suffix(".pickle").write_bytes(pickle.dumps(stored, 4))
