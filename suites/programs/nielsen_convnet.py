"""Train a network of `network3.py`, with all three kinds of layer, on made-up images."""

import gzip
import pickle
from pathlib import Path

import network3 as n3
import numpy as np

rng = np.random.RandomState(0)
labels = rng.randint(10, size=40)
images = rng.rand(10, 784)[labels]
Path("images.pkl.gz").write_bytes(gzip.compress(pickle.dumps([(images, labels)] * 3)))
training, validation, test = n3.load_data_shared("images.pkl.gz")
layers = [
    n3.ConvPoolLayer((4, 1, 5, 5), (10, 1, 28, 28), activation_fn=n3.ReLU),
    n3.FullyConnectedLayer(4 * 12 * 12, 16, p_dropout=0.2),
    n3.SoftmaxLayer(16, 10, p_dropout=0.2),
]
n3.Network(layers, 10).SGD(training, 3, 10, 0.1, validation, test, lmbda=0.1)
