"""How long Ctrl-C takes to stop a scan. Exits with 1 if any takes a second.

python benchmarks/stopping.py
"""

from __future__ import annotations

import os
import signal
import sys
import threading
import time

import numpy as np

import graphc
import graphc.tensor as T

STEPS = {"tiny": (1, 10**10), "a product of 3000 x 3000": (3000, 1000)}


def seconds_to_stop(width: int, steps: int) -> float:
    w, n, pressed = graphc.shared(np.full((width, width), 1 / width)), T.lscalar(), []
    states, _ = graphc.scan(lambda h: T.tanh(h.dot(w)), outputs_info=w, n_steps=n)
    f = graphc.function([n], [], updates={w: states[-1]})
    f(1), f(2)

    def press() -> None:
        pressed.append(time.perf_counter())
        os.kill(os.getpid(), signal.SIGINT)

    threading.Timer(1.3, press).start()
    try:
        f(steps)
    except KeyboardInterrupt:
        return time.perf_counter() - pressed[0]
    raise AssertionError("the scan ended by itself")


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    delays = {name: seconds_to_stop(*sizes) for name, sizes in STEPS.items()}
    for name, delay in delays.items():
        print(f"Each step is {name}: stopped in {delay:.2f} s")
    sys.exit(max(delays.values()) >= 1)
