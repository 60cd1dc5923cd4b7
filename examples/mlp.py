"""Train a network with one hidden layer to classify images, by stochastic gradient descent."""

import argparse
import math
import sys
from pathlib import Path

import image_data
import numpy as np
import training
from tqdm import trange

import graphc
import graphc.tensor as T


def layer(rng, n_in, n_out):
    """Weights drawn as Glorot and Bengio advise for tanh, and zero biases."""
    bound = np.sqrt(6 / (n_in + n_out))
    weights = rng.uniform(-bound, bound, (n_in, n_out)).astype("float32")
    return graphc.shared(weights), graphc.shared(np.zeros(n_out, "float32"))


def fit(train, test, options):
    graphc.config.floatX = "float32"

    # Shared variables keep their values between calls, on the device that computes with them.
    rng = np.random.default_rng(0)
    W1, b1 = layer(rng, train.images[0].size, options.hidden)
    W2, b2 = layer(rng, options.hidden, int(train.labels.max()) + 1)
    parameters = [W1, b1, W2, b2]
    images, labels = graphc.shared(train.images), graphc.shared(train.labels)

    # The model is a graph of symbols: nothing is computed yet.
    x, y = T.tensor3("x"), T.ivector("y")
    hidden = T.tanh(T.dot(x.flatten(2), W1) + b1)
    probabilities = T.nnet.softmax(T.dot(hidden, W2) + b2)
    loss = T.nnet.categorical_crossentropy(probabilities, y).mean()
    gradients = graphc.grad(loss, parameters)

    # One call of `step` picks a batch, runs forwards and backwards, and updates the parameters.
    index = T.lscalar("index")
    batch = slice(index * options.batch_size, (index + 1) * options.batch_size)
    step = graphc.function(
        [index],
        loss,
        updates=[(p, p - options.rate * g) for p, g in zip(parameters, gradients, strict=True)],
        givens={x: images[batch], y: labels[batch]},
    )
    error_rate = graphc.function([x, y], T.neq(probabilities.argmax(axis=1), y).mean(dtype="float32"))

    batches = math.ceil(len(train.labels) / options.batch_size)  # The last may be short.
    for epoch, figures in training.epochs(step, options, data=[images, labels]):
        losses = [step(i) for i in trange(batches, desc=f"epoch {epoch}", leave=False, disable=None)]
        error = float(error_rate(test.images, test.labels))
        print(f"epoch {epoch:2}  loss {np.mean(losses):.6f}  test error {error:.2%}")
        figures.update(loss=np.mean(losses), test_error=error)
    print(f"test accuracy {1 - error_rate(test.images, test.labels):.2%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder of MNIST-format files (default: 8x8 digits)")
    parser.add_argument("--epochs", type=int, default=20, help="passes over the data (default: 20)")
    parser.add_argument("--batch-size", type=int, default=20, help="images per step (default: 20)")
    parser.add_argument("--rate", type=float, default=0.1, help="learning rate (default: 0.1)")
    parser.add_argument("--hidden", type=int, default=500, help="hidden units (default: 500)")
    training.add_arguments(parser)
    options = parser.parse_args()
    if min(options.epochs, options.batch_size, options.hidden) < 1 or not 0 < options.rate < np.inf:
        parser.error("--epochs, --batch-size, --rate and --hidden must be positive numbers")
    try:
        train, test = image_data.load(options.data)
    except image_data.DataError as error:
        sys.exit(str(error))
    fit(train, test, options)


if __name__ == "__main__":
    main()
