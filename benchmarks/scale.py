"""Whether time and memory grow in proportion to the job.

    python benchmarks/scale.py [--sizes 1000 10000 100000] [--device cpu] [graph ...]
    python benchmarks/scale.py --functions [name ...]      # only the sweep of each function: see sweep.py

With no graph named, the sweep follows all the graphs.

Each graph is built at each size in a process of its own, with an empty cache. A size counts the operations of
a training step: cost, gradients and updates. Times are processor seconds, the C compiler's included.
`growth` is the cost of one operation at the largest size over that at the size before: 1 is proportional.
"""

from __future__ import annotations

import argparse
import json
import os
import pickle
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import graphc
import graphc.tensor as T
from graphc.core.walk import toposort
from graphc.ifelse import ifelse

WIDTH = 8
MOST_GROWTH = 2.0
NOISE = {"MB": 20.0, "seconds": 0.2}  # Below this, a figure says nothing about growth.


def weights(*shape):
    return graphc.shared(np.full(shape, 0.1))


def chain(x, steps):
    """One long line of elementwise operations."""
    w = weights(WIDTH)
    for _ in range(steps):
        x = T.tanh(x) * w + 0.5
    return x.sum(), [w]


def layers(x, steps):
    """A deep network, in which every layer has parameters to update."""
    parameters = [(weights(WIDTH, WIDTH), weights(WIDTH)) for _ in range(steps)]
    for w, b in parameters:
        x = T.tanh(x.dot(w) + b)
    return x.sum(), [p for pair in parameters for p in pair]


def unrolled(x, steps):
    """A recurrence written as a Python loop: one matrix and one table have many readers."""
    w, table, costs = weights(WIDTH, WIDTH), weights(steps, WIDTH), []
    for step in range(steps):
        x = T.tanh(x.dot(w) + table[step])
        costs.append(-T.log(T.nnet.softmax(x))[:, 0].mean())
    return T.stack(costs).sum(), [w, table]


def wide(x, steps):
    """Many independent terms, each with a constant of its own."""
    w = weights(WIDTH)
    return sum(T.sqr(x * w - step).sum() for step in range(steps)), [w]


def control(x, steps):
    """A line of small loops and branches."""
    w = weights(WIDTH)
    for _ in range(steps):
        x = graphc.scan(lambda row, h: T.tanh(row + h * w), x, T.zeros_like(w))[0]
        x = ifelse(x.sum() > 0, x * w, x + w)
    return x.sum(), [w]


def flattened(x, steps):
    """Many parameters joined into one vector, as for a norm or a second-order optimiser."""
    parameters = [weights(WIDTH) for _ in range(steps)]
    return T.tanh(T.concatenate(parameters) * x.sum()).sum(), parameters


def masked(x, steps):
    """Sizes that depend on data, each of which ends a stage."""
    w = weights(WIDTH)
    for _ in range(steps):
        x = T.tanh(x * w + x[x > 0].mean())
    return x.sum(), [w]


GRAPHS = {graph.__name__: graph for graph in (chain, layers, unrolled, wide, control, flattened, masked)}


def descent(cost, parameters):
    return [(p, p - 0.01 * g) for p, g in zip(parameters, graphc.grad(cost, parameters), strict=True)]


def steps_for(graph, operations):
    def size(steps):
        cost, parameters = graph(T.dmatrix(), steps)
        return len(toposort([cost, *(new for _, new in descent(cost, parameters))]))

    return operations * 10 // (size(20) - size(10))


def measure(graph, operations):
    figures, last = {}, sum(os.times()[:4])

    def lap(name):
        nonlocal last
        before, last = last, sum(os.times()[:4])
        figures[name] = last - before

    def peak():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
            2**20 if sys.platform == "darwin" else 2**10
        )

    start, steps, x = peak(), steps_for(graph, operations), T.dmatrix("x")
    lap("build")
    cost, parameters = graph(x, steps)
    lap("build")
    updates = descent(cost, parameters)
    lap("grad")
    f = graphc.function([x], cost, updates=updates)
    lap("function")
    expected = graphc.function([x], cost, mode="FAST_COMPILE")(np.ones((4, WIDTH)))
    lap("compile")
    np.testing.assert_allclose(f(np.ones((4, WIDTH))), expected, rtol=1e-9)
    lap("compile")
    f(np.ones((3, WIDTH)))
    lap("new shape")
    figures["MB"] = peak() - start
    pickle.loads(pickle.dumps(updates))
    lap("pickle")
    return figures


def measure_apart(name, operations, device):
    with tempfile.TemporaryDirectory() as cache:
        flags = {"GRAPHC_FLAGS": f"base_compiledir={cache},device={device}"}
        command = [sys.executable, __file__, name, "--child", str(operations)]
        return json.loads(subprocess.check_output(command, env=os.environ | flags))


def sweep(names):
    """Run the sweep in a process of its own, in which NumPy has one thread."""
    return subprocess.call([sys.executable, Path(__file__).with_name("sweep.py"), *names])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("graphs", nargs="*", metavar="graph", help=", ".join(GRAPHS))
    parser.add_argument("--sizes", nargs="+", type=int, default=[1_000, 10_000, 100_000])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--child", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--functions", nargs="*", metavar="name", help="run only the sweep, or a part of it")
    options = parser.parse_args()
    if options.functions is not None:
        return sweep(options.functions)
    if options.child:
        print(json.dumps(measure(GRAPHS[options.graphs[0]], options.child)))
        return 0
    too_steep = []
    for name in options.graphs or GRAPHS:
        rows = []
        for size in options.sizes:
            rows.append(measure_apart(name, size, options.device))
            if len(rows) == 1:
                print(f"{name:10}", *(f"{phase:>10}" for phase in rows[0]))
            print(f"{size:10,}", *(f"{figure:10.2f}" for figure in rows[-1].values()), flush=True)
        if len(rows) > 1:
            more = options.sizes[-1] / options.sizes[-2]
            growth = {
                phase: figure / more / max(rows[-2][phase], NOISE.get(phase, NOISE["seconds"]))
                for phase, figure in rows[-1].items()
            }
            print(f"{'growth':>10}", *(f"{figure:10.2f}" for figure in growth.values()), "\n")
            too_steep += [f"{name} {phase}" for phase, figure in growth.items() if figure > MOST_GROWTH]
    if too_steep:
        print(f"Growth over {MOST_GROWTH}: {', '.join(too_steep)}")
    return (not options.graphs and sweep([])) or bool(too_steep)


if __name__ == "__main__":
    sys.exit(main())
