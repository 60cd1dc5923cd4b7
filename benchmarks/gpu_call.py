"""Time the host's part of a recorded call, on the tests' stand-in for NVIDIA's driver, which runs no kernel.

python benchmarks/gpu_call.py [WORKLOAD ...]
"""

from __future__ import annotations

import sys
import timeit
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests"))

import peers
import standin
import workloads

_CALLS = 2000


def main() -> None:
    if not standin.ACTIVE:
        print(
            standin.run("cuda-bindings", __file__, *sys.argv[1:], GRAPHC_FLAGS="device=cuda").stdout, end=""
        )
        return
    for name in sys.argv[1:] or ["logreg", "mlp", "lstm", "transformer"]:
        with standin.without_running():
            step = peers.Theano("graphc").build(workloads.ALL[name](workloads.Data(0))).step
            seconds = min(timeit.repeat(step, number=_CALLS, repeat=5)) / _CALLS
        print(f"{name}: {1e6 * seconds:.1f} us")


if __name__ == "__main__":
    main()
