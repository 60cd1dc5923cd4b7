"""Train a convolutional network to classify images, and save a picture of its filters and learning curve.

Under `mpiexec -n N`, the ranks split each batch between them, and train the same network.
"""

import argparse
import math
import sys
from pathlib import Path

import image_data
import numpy as np
import training
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from tqdm import trange

import graphc
import graphc.tensor as T
from graphc import distributed
from graphc.tensor.signal.pool import pool_2d


def layer(rng, shape, n_in, n_out):
    """Weights drawn as He and others advise for rectifiers, and zero biases."""
    weights = rng.normal(0, np.sqrt(2 / n_in), shape).astype("float32")
    return graphc.shared(weights), graphc.shared(np.zeros(n_out, "float32"))


def convolve_and_pool(maps, filters, bias):
    """Maps are (batch, channels, height, width). This halves the height and width, rounding up."""
    maps = T.nnet.conv2d(maps, filters, border_mode="half") + bias.dimshuffle("x", 0, "x", "x")
    return pool_2d(T.nnet.relu(maps), (2, 2), ignore_border=False)


def fit(train, test, options):
    """Gives the first layer's filters, and the loss and test error of each epoch that it runs."""
    graphc.config.floatX = "float32"

    rng = np.random.default_rng(0)
    features = 32 * math.prod(math.ceil(side / 4) for side in train.images.shape[1:])
    classes = int(train.labels.max()) + 1
    W1, b1 = layer(rng, (16, 1, 5, 5), 25, 16)
    W2, b2 = layer(rng, (32, 16, 5, 5), 16 * 25, 32)
    W3, b3 = layer(rng, (features, 128), features, 128)
    W4, b4 = layer(rng, (128, classes), 128, classes)
    parameters = [W1, b1, W2, b2, W3, b3, W4, b4]
    images, labels = graphc.shared(train.images), graphc.shared(train.labels)

    x, y = T.tensor3("x"), T.ivector("y")
    maps = convolve_and_pool(x.dimshuffle(0, "x", 1, 2), W1, b1)
    maps = convolve_and_pool(maps, W2, b2)
    hidden = T.nnet.relu(T.dot(maps.flatten(2), W3) + b3)
    probabilities = T.nnet.softmax(T.dot(hidden, W4) + b4)

    index = T.lscalar("index")
    batch = slice(index * options.batch_size, (index + 1) * options.batch_size)
    # Shards may differ in length, so each rank divides by their mean length and not by its own.
    share = T.cast(labels[batch].shape[0], "float32") / distributed.size()
    loss = T.nnet.categorical_crossentropy(probabilities, y).sum() / share
    loss, *gradients = distributed.mean([loss, *graphc.grad(loss, parameters)])
    step = graphc.function(
        [index],
        loss,
        updates=[(p, p - options.rate * g) for p, g in zip(parameters, gradients, strict=True)],
        givens={x: distributed.shard(images[batch]), y: distributed.shard(labels[batch])},
    )
    predict = graphc.function([x], probabilities.argmax(axis=1))

    batches = math.ceil(len(train.labels) / options.batch_size)  # The last may be short.
    test_batches = np.array_split(test.images, math.ceil(len(test.labels) / 500))  # To bound the memory.

    def error_rate():
        return np.mean(np.concatenate([predict(part) for part in test_batches]) != test.labels)

    losses, errors, is_first = {}, {}, distributed.rank() == 0
    for epoch, figures in training.epochs(step, options, data=[images, labels]):
        progress = trange(batches, desc=f"epoch {epoch}", leave=False, disable=None if is_first else True)
        losses[epoch], errors[epoch] = np.mean([step(i) for i in progress]), error_rate()
        training.say(f"epoch {epoch:2}  loss {losses[epoch]:.6f}  test error {errors[epoch]:.2%}")
        figures.update(loss=losses[epoch], test_error=errors[epoch])
    training.say(f"test accuracy {1 - error_rate():.2%}")
    return W1.get_value()[:, 0], losses, errors


def draw(filters, losses, errors):
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    left, right = figure.subfigures(1, 2, width_ratios=[1, 2.3])
    left.suptitle("First-layer filters (red +, blue -)")
    bound = np.abs(filters).max()
    for axes, weights in zip(left.subplots(4, 4).flat, filters, strict=True):
        axes.imshow(weights, cmap="RdBu_r", vmin=-bound, vmax=bound)
        axes.set(xticks=[], yticks=[])
    curves = {
        "Training loss (nats)": list(losses.values()),
        "Test error (%)": [100 * e for e in errors.values()],
    }
    for axes, (title, values) in zip(right.subplots(1, 2), curves.items(), strict=True):
        axes.plot(list(losses), values, marker="o")
        axes.set(title=title, xlabel="epoch", ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder of MNIST-format files (default: 8x8 digits)")
    parser.add_argument("--epochs", type=int, default=12, help="passes over the data (default: 12)")
    parser.add_argument("--batch-size", type=int, default=20, help="images per step (default: 20)")
    parser.add_argument("--rate", type=float, default=0.05, help="learning rate (default: 0.05)")
    parser.add_argument("--picture", type=Path, default="lenet.png", help="a PNG file (default: lenet.png)")
    training.add_arguments(parser)
    options = parser.parse_args()
    if min(options.epochs, options.batch_size) < 1 or not 0 < options.rate < np.inf:
        parser.error("--epochs, --batch-size and --rate must be positive numbers")
    if options.picture.suffix.lower() != ".png" or not options.picture.parent.is_dir():
        parser.error("--picture must name a .png file in a folder that exists")
    try:
        train, test = image_data.load(options.data)
    except image_data.DataError as error:
        sys.exit(str(error))
    results = fit(train, test, options)
    if distributed.rank() == 0:
        draw(*results).savefig(options.picture)
        print(f"saved {options.picture}")


if __name__ == "__main__":
    main()
