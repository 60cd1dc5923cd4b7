"""Train a convolutional network with dropout, and a sequence generator, in Blocks' main loop."""

import numpy as np
import theano
import theano.tensor as T
from blocks import algorithms, bricks, extensions, initialization, roles, serialization
from blocks.bricks import GatedRecurrent, conv, cost
from blocks.bricks import sequence_generators as generators
from blocks.extensions.monitoring import DataStreamMonitoring
from blocks.extensions.saveload import Checkpoint
from blocks.filter import VariableFilter
from blocks.graph import ComputationGraph, apply_dropout
from blocks.main_loop import MainLoop
from blocks.model import Model
from fuel.datasets import IterableDataset

START = {"weights_init": initialization.IsotropicGaussian(0.2), "biases_init": initialization.Constant(0)}
rng = np.random.RandomState(0)


def train(loss, batch):
    loss = loss.copy(name="loss")
    model, stream = Model(loss), IterableDataset({k: [v] * 3 for k, v in batch.items()}).get_example_stream
    rule = algorithms.CompositeRule([algorithms.StepClipping(5), algorithms.Adam(0.02)])
    descent = algorithms.GradientDescent(cost=loss, parameters=model.parameters, step_rule=rule)
    helpers = [
        DataStreamMonitoring([loss], stream()),
        extensions.FinishAfter(after_n_epochs=2),
        Checkpoint("saved"),
    ]
    loop = MainLoop(descent, stream(), model, extensions=helpers)
    loop.run()
    before, after = loop.log[0]["loss"], loop.log[6]["loss"]
    print(f"loss {before:.4f} -> {after:.4f}")
    assert after < before
    with open("saved", "rb") as file:
        assert serialization.load(file).status["iterations_done"] == 6


def convnet():
    layers = [conv.Convolutional((3, 3), 4), bricks.Rectifier(), conv.MaxPooling((2, 2))]
    features = conv.ConvolutionalSequence(layers, 1, image_size=(8, 8), **START)
    features.initialize()
    top = bricks.MLP([bricks.Tanh(), bricks.Softmax()], [np.prod(features.get_dim("output")), 8, 3], **START)
    top.initialize()
    x, y = T.tensor4("x"), T.lvector("y")
    graph = ComputationGraph(cost.CategoricalCrossEntropy().apply(y, top.apply(features.apply(x).flatten(2))))
    inputs = VariableFilter(roles=[roles.INPUT], bricks=top.linear_transformations)(graph.variables)
    assert len(inputs) == 2
    images = rng.rand(6, 1, 8, 8).astype(theano.config.floatX)
    train(apply_dropout(graph, inputs, 0.05).outputs[0], {"x": images, "y": np.arange(6) % 3})


def generator():
    parts = {"emitter": generators.SoftmaxEmitter(), "feedback_brick": generators.LookupFeedback(5, 4)}
    readout = generators.Readout(readout_dim=5, source_names=["states"], **parts)
    model = generators.SequenceGenerator(readout, GatedRecurrent(6), **START)
    model.initialize()
    train(model.cost(T.lmatrix("words")), {"words": (np.arange(6)[:, None] + np.arange(3)) % 5})
    _, words, _ = ComputationGraph(
        model.generate(n_steps=4, batch_size=2, iterate=True)
    ).get_theano_function()()
    assert words.shape == (4, 2)


convnet()
generator()
