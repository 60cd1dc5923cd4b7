"""Train two networks of Lasagne's recipes that use `lasagne.layers.dnn`, on made-up images."""

import sys

import lasagne
import numpy as np
import theano
import theano.tensor as T

sys.path += ["modelzoo", "papers/densenet"]
import cifar10_nin
import densenet_fast

rng = np.random.RandomState(0)
lasagne.random.set_rng(rng)
networks = {
    "network in network": (
        lasagne.layers.NonlinearityLayer(cifar10_nin.build_model()["output"], T.nnet.softmax),
        32,
    ),
    "DenseNet": (densenet_fast.build_densenet((None, 3, 8, 8), depth=7, first_output=4, growth_rate=2), 8),
}
for name, (network, side) in networks.items():
    x, y = T.tensor4(), T.ivector()
    loss = lasagne.objectives.categorical_crossentropy(lasagne.layers.get_output(network, x), y).mean()
    updates = lasagne.updates.adam(loss, lasagne.layers.get_all_params(network, trainable=True))
    step = theano.function([x, y], loss, updates=updates)
    images = rng.randn(2, 3, side, side).astype("float32")
    losses = [float(step(images, [0, 1])) for _ in range(4)]
    print(name, losses)
    assert losses[-1] < losses[0]
