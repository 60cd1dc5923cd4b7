"""Times published models on the CPU: graphc beside PyTorch and ONNX Runtime, whose results must agree.

It needs `pip install ".[bench]"`, and fetches three models from the Hugging Face Hub. Each system runs in a
process of its own, so that no other's threads are awake.
"""

from __future__ import annotations

import argparse
import importlib
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import checkout
import numpy as np
from measuring import median_seconds
from published_models import CASES, TOKENS

SYSTEMS = {"pytorch": "PyTorch", "onnxruntime": "ONNX Runtime", "graphc": "graphc"}  # The first exports ONNX.
TOLERANCE = 1e-3


def measure(system: str, options: argparse.Namespace) -> None:
    """Time one system, and leave its results in the folder."""
    checkout.use()
    sys.path.append(str(checkout.ROOT / "examples"))
    runner, results = importlib.import_module(f"published_models.with_{system}"), {}
    for name in options.cases:
        if job := runner.prepare(CASES[name], options.folder, options.threads):
            print(f"{SYSTEMS[system]}: {name}", file=sys.stderr)
            step, values = job
            seconds = median_seconds(step, options.seconds) if options.seconds else 0
            results[name] = seconds / (TOKENS if CASES[name].task == "generate" else 1), values
    (options.folder / system).write_bytes(pickle.dumps(results))


def report(results: dict[str, dict], names: list[str]) -> list[str]:
    """Print the table, and return the cases in which a system differs from PyTorch."""
    print("| Case | graphc | PyTorch | ONNX Runtime | Over PyTorch | Over ONNX Runtime | Difference |")
    print("|---" * 7 + "|")
    wrong = []
    for name in names:
        ran = {system: each[name] for system, each in results.items() if name in each}
        differences = {
            system: np.abs(values - ran["pytorch"][1]).max() for system, (_, values) in ran.items()
        }
        wrong += [f"{name} on {system}" for system, found in differences.items() if not found <= TOLERANCE]
        timed = {system: seconds for system, (seconds, _) in ran.items() if seconds}
        times = [
            f"{timed[s] * 1e3:.2f} ms" if s in timed else "" for s in ("graphc", "pytorch", "onnxruntime")
        ]
        ratios = [
            f"{timed[s] / timed['graphc']:.2f}" if s in timed else "" for s in ("pytorch", "onnxruntime")
        ]
        print("| " + " | ".join([CASES[name].title, *times, *ratios, f"{differences['graphc']:.0e}"]) + " |")
    return wrong


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)} (default: all)")
    parser.add_argument(
        "--seconds", type=float, default=2, help="for each figure; 0 only checks (default: 2)"
    )
    parser.add_argument("--threads", type=int, default=os.cpu_count(), help="(default: every core)")
    parser.add_argument("--worker", choices=SYSTEMS, help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.cases = options.cases or list(CASES)
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()}: choose from {', '.join(CASES)}")
    if options.worker:
        return measure(options.worker, options)
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        for system in SYSTEMS:
            command = [sys.executable, __file__, *sys.argv[1:], "--worker", system, "--folder", folder]
            if subprocess.run(command).returncode:
                sys.exit(f"{SYSTEMS[system]} has failed.")
            results[system] = pickle.loads((Path(folder) / system).read_bytes())
    if wrong := report(results, options.cases):
        sys.exit(f"Further than {TOLERANCE} from PyTorch: {', '.join(wrong)}.")


if __name__ == "__main__":
    main()
