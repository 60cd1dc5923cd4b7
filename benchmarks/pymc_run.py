"""Times the log density and gradient of each model in `pymc_models.py`, as NUTS calls them.

Each of PyTensor's modes starts on an empty cache, and the first result includes compiling. The values must
agree to 1e-8. Ratios are the first mode's time over the last's.
"""

import argparse
import os
import statistics
import tempfile
import time
import timeit
from typing import NamedTuple

import checkout
import numpy as np


class Figures(NamedTuple):
    call: float
    first: float
    values: np.ndarray


def measure(add_variables, mode: str) -> Figures:
    import pymc as pm
    from pymc_models import density

    x, outputs, at = density(add_variables)
    start = time.perf_counter()
    f = pm.pytensorf.compile([x], outputs, mode=mode, trust_input=True)
    values = np.hstack(f(at))
    first = time.perf_counter() - start
    count = max(1, int(0.02 / timeit.timeit(lambda: f(at), number=1)))
    call = statistics.median(timeit.repeat(lambda: f(at), number=count, repeat=15)) / count
    return Figures(call, first, values)


def compare(names: list[str], modes: list[str]) -> None:
    from pymc_models import MODELS

    import graphc.pytensor  # noqa: F401

    print("| Model |", *(f"{mode}, µs a call | First result, s |" for mode in modes))
    print("|---|" + "---:|" * 2 * len(modes))
    calls, firsts = [], []
    for name in names or MODELS:
        row = [measure(MODELS[name], mode) for mode in modes]
        np.testing.assert_allclose(row[-1].values, row[0].values, rtol=1e-8, atol=1e-9)
        print(f"| `{name}` |", *(f"{each.call * 1e6:.1f} | {each.first:.1f} |" for each in row), flush=True)
        calls.append(row[0].call / row[-1].call)
        firsts.append(row[0].first / row[-1].first)
    print(f"\nA call: geometric mean {statistics.geometric_mean(calls):.2f}, worst {min(calls):.2f}.")
    print(f"The first result: geometric mean {statistics.geometric_mean(firsts):.1f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="by default all")
    parser.add_argument("--modes", nargs="+", default=["NUMBA", "GRAPHC"])
    options = parser.parse_args()
    checkout.use()
    with tempfile.TemporaryDirectory() as folder:  # Both read their flags when they are imported.
        for name in ("PYTENSOR_FLAGS", "GRAPHC_FLAGS"):
            flags = [os.environ.get(name), f"base_compiledir={os.path.join(folder, name)}"]
            os.environ[name] = ",".join(filter(None, flags))
        compare(options.models, options.modes)


if __name__ == "__main__":
    main()
