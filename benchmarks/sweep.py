"""Each function of `T` and its gradient, beside NumPy or SciPy, at a usual size and at ten times that.

    python benchmarks/sweep.py [name ...]       # names may be patterns, as in 'arg*'

All run on one thread of the CPU, and times are the least processor time of a few calls. A peer's views are
copied, since ours are. A gradient is set beside twice the peer's time and a copy of the operands.
`growth` is how much more our time grows than ten times or the peer's, whichever is more: 1 is proportional.
The command fails for a ratio over 5 that docs/performance.md does not explain, or a growth over 2.5.
"""

from __future__ import annotations

import argparse
import fnmatch
import os
import re
import sys
import time
from pathlib import Path

if __name__ == "__main__":  # Before NumPy starts its threads.
    os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"))

import numpy as np
import scipy.linalg
import scipy.special
from sweep_calls import CALLS, left_out, operands

import graphc
import graphc.tensor as T
from graphc.errors import NullTypeGradError

MOST_RATIO, MOST_GROWTH, MORE = 5, 2.5, 10
NOISE = 30e-6  # Seconds. A peer is taken to need at least this.
DOCS = Path(__file__).parent.parent / "docs" / "performance.md"


def written(x, key, value):
    x = x.copy()
    x[key] = value
    return x


def added(x, key, value):
    x = x.copy()
    np.add.at(x, key, value)
    return x


PEERS = {"np": np, "scipy": scipy, "special": scipy.special, "written": written, "added": added}


def seconds(action, repeats):
    action()
    times = []
    for _ in range(repeats):
        start = time.process_time()
        action()
        times.append(time.process_time() - start)
    return min(times)


def as_list(results):
    return list(results) if isinstance(results, list | tuple) else [results]


def gradient_of(outputs, inputs):
    """Give a function of the inputs and of a gradient for each float output, or None if there is none."""
    known = {y: y.type() for y in outputs if y.dtype.startswith("float")}
    wrt = [x for x in inputs if x.dtype.startswith("float")]
    if not (known and wrt):
        return None
    try:
        slopes = graphc.grad(None, wrt, known_grads=known, disconnected_inputs="ignore")
    except (NullTypeGradError, NotImplementedError):
        return None
    return graphc.function([*inputs, *known.values()], slopes, on_unused_input="ignore")


def measure(call, scale, repeats=3):
    """Give our seconds and the peer's, for the value and, if there is one, the gradient."""
    values = operands(call.words, scale)
    inputs = {name: T.tensor(value.dtype, [False] * value.ndim, name) for name, value in values.items()}
    outputs = as_list(eval(call.ours, {"T": T, **inputs}))
    f = graphc.function(list(inputs.values()), outputs, on_unused_input="ignore")
    code, names = compile(call.theirs, "peer", "eval"), PEERS | values

    def peer():
        results = map(np.asarray, as_list(eval(code, names)))
        return [
            y.copy() if y.base is not None or any(y is x for x in values.values()) else y for y in results
        ]

    theirs = max(seconds(peer, repeats), NOISE)
    found = {"value": (seconds(lambda: f(*values.values()), repeats), theirs)}
    if g := gradient_of(outputs, list(inputs.values())):
        arguments = [*values.values(), *(y for y in f(*values.values()) if y.dtype.kind == "f")]
        copying = seconds(lambda: [x.copy() for x in values.values()], repeats)
        found["gradient"] = seconds(lambda: g(*arguments), repeats), 2 * theirs + copying
    return found


def explained():
    """Give the names in the first column of the table of reasons."""
    section = DOCS.read_text().partition("## Each function beside NumPy")[2].partition("\n## ")[0]
    return {name for cell in re.findall(r"(?m)^\|([^|]*)", section) for name in re.findall(r"`(.+?)`", cell)}


def sweep(patterns):
    """Print a line for each function that matches, and give what is wrong."""
    names = [name for name in CALLS if any(fnmatch.fnmatch(name, each) for each in patterns or ["*"])]
    faults = [] if patterns else [f"{name} has no call in sweep_calls.py" for name in left_out()]
    faults += [] if names else [f"no function is named {' or '.join(patterns)}"]
    print(f"{'':32}{'ms':>9}{'ratio':>8}{'ms, x10':>10}{'ratio':>8}{'growth':>8}")
    for name in names:
        with graphc.config.change_flags(threads=1, device="cpu"), np.errstate(all="ignore"):
            small, large = (measure(CALLS[name], scale) for scale in (1, MORE))
        for kind, ((a, b), (c, d)) in {kind: (small[kind], large[kind]) for kind in small}.items():
            label = name if kind == "value" else f"{name}, gradient"
            growth = c / max(a, NOISE) / max(MORE, d / b)
            print(f"{label:32}{1e3 * a:9.3f}{a / b:8.2f}{1e3 * c:10.3f}{c / d:8.2f}{growth:8.2f}", flush=True)
            if max(a / b, c / d) > MOST_RATIO and name not in explained():
                faults.append(f"{label} takes {max(a / b, c / d):.1f} times as long")
            if growth > MOST_GROWTH and c > d:  # One that is the quicker has only outgrown a cache.
                faults.append(f"{label} grows {growth:.1f} times as fast")
    return faults


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="name")
    faults = sweep(parser.parse_args().names)
    print(*faults, sep="\n")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
