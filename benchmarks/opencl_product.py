"""Time a tuned float32 matrix product against CLBlast's, on one OpenCL device. It needs libclblast.

Each side has its operands on the device, and is timed until its queue is empty. They take turns.
"""

import argparse
import ctypes
import ctypes.util
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import graphc
import graphc.tensor as T
from graphc.compile.devices import configured_device

_ROW_MAJOR, _NOT_TRANSPOSED = 101, 111

Side = tuple[Callable[[], None], Callable[[], np.ndarray]]  # Queues the product; fetches its result.


def with_graphc(a: np.ndarray, b: np.ndarray) -> Side:
    result = graphc.shared(np.zeros_like(a))
    step = graphc.function([], updates=[(result, T.dot(graphc.shared(a), graphc.shared(b)))])
    return step, result.get_value


def with_clblast(queue: Any, a: np.ndarray, b: np.ndarray) -> Side:
    import pyopencl.array

    if (path := ctypes.util.find_library("clblast")) is None:
        sys.exit("CLBlast is not installed.\nFix: on Debian or Ubuntu, install libclblast-dev.")
    sgemm, size, pointer = ctypes.CDLL(path).CLBlastSgemm, ctypes.c_size_t, ctypes.c_void_p
    matrices = [pyopencl.array.to_device(queue, x) for x in (a, b, np.zeros_like(a))]
    n = size(len(a))

    def multiply() -> None:
        left, right, result = ((pointer(x.data.int_ptr), size(0), n) for x in matrices)
        shape = _ROW_MAJOR, _NOT_TRANSPOSED, _NOT_TRANSPOSED, n, n, n
        one, zero, queues = ctypes.c_float(1), ctypes.c_float(0), ctypes.byref(pointer(queue.int_ptr))
        if status := sgemm(*shape, one, *left, *right, zero, *result, queues, None):
            sys.exit(f"CLBlastSgemm failed with status {status}.")

    return multiply, matrices[-1].get


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="opencl", help="opencl or openclP:D")
    parser.add_argument("--size", type=int, default=1024)
    parser.add_argument("--rounds", type=int, default=20)
    options = parser.parse_args()
    if not options.device.startswith("opencl"):
        parser.error("--device must be opencl or openclP:D")
    graphc.config.device, graphc.config.autotune = options.device, True
    driver = configured_device().driver
    a, b = np.random.default_rng(0).uniform(-1, 1, (2, options.size, options.size)).astype("float32")
    sides = {"graphc": with_graphc(a, b), "CLBlast": with_clblast(driver.queue, a, b)}
    for multiply, fetch in sides.values():  # This also compiles and tunes.
        multiply()
        np.testing.assert_allclose(fetch(), a @ b, atol=1e-6 * options.size)

    seconds: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(options.rounds):
        for name, (multiply, _) in sides.items():
            start = time.perf_counter()
            multiply()
            driver.queue.finish()
            seconds[name].append(time.perf_counter() - start)
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    print(f"{driver.card.name}, driver {driver.versions['driver']}, {options.size} x {options.size}")
    for name, median in medians.items():
        print(f"{name:8} {1000 * median:8.2f} ms {2 * options.size**3 / median / 1e9:8.1f} GFLOP/s")
    return int(medians["graphc"] > medians["CLBlast"])


if __name__ == "__main__":
    sys.exit(main())
