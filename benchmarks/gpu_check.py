"""Run the back-end tests and the training workloads on a real GPU, and write a report.

It installs nothing and uses no network. Whatever does not finish in the time allowed counts as a failure.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
NEEDED = ("numpy", "networkx", "pytest", "scipy")
MOST_PROCESSES = 8  # Each has a context of its own, which takes some of the card's memory.
TEST_SHARE = 0.6  # Of the time. The other checks follow, each alone on the card.


class Outcome(NamedTuple):
    name: str
    verdict: str
    summary: str
    log: str = ""


class Unfinished(Exception):
    """A process failed or ran out of time. The arguments are a summary and its output."""


def python(arguments: list[str], deadline: float, under: Sequence[str] = (), **variables: str) -> str:
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
    try:
        done = subprocess.run(
            [*under, sys.executable, *arguments],
            cwd=ROOT,
            env=os.environ | {"PYTHONPATH": path} | variables,
            capture_output=True,
            text=True,
            timeout=max(deadline - time.monotonic(), 0),
        )
    except subprocess.TimeoutExpired:
        raise Unfinished("out of time: allow more with GPU_ARGS=--minutes=N", "") from None
    output = (done.stdout + done.stderr).strip()
    if done.returncode:
        raise Unfinished(output.rpartition("\n")[2] or f"exit status {done.returncode}", output)
    return done.stdout


def describe_card(number: int, deadline: float) -> str:
    """Raises Unfinished, with graphc's own account of the cause and the fix, if the card cannot be used."""
    script = f"""
import sys
from graphc import config
from graphc.compile.devices import configured_device
from graphc.runtime.cuda import DeviceUnavailable, describe
config.device = "cuda{number}"
try:
    configured_device()
except DeviceUnavailable as error:
    sys.exit(str(error))
found = describe()
card = found["cards"][{number}]
print(card["name"], "(sm_%d)," % card["target"]["architecture"], "driver for CUDA", found["driver"] + ",",
      "NVRTC", card["nvrtc"] + ",", found["package"] + ",", "Python", sys.version.split()[0])
"""
    return python(["-c", script], deadline).strip()


def pytest(device: str, deadline: float, *arguments: str) -> str:
    """On those tests that take the device as their back end."""
    command = ["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "-k", device, *arguments]
    return python(command, deadline, GRAPHC_TEST_BACKENDS=device)


def back_end_test_files(device: str, deadline: float) -> list[str]:
    """Those with most tests first, so that no long one starts last."""
    listing = pytest(device, deadline, "--collect-only").splitlines()
    return [
        file for file, _ in Counter(line.split("::")[0] for line in listing if "::" in line).most_common()
    ]


def run_tests(file: str, device: str, deadline: float) -> Outcome:
    try:
        output = pytest(device, deadline, file)
    except Unfinished as error:
        return Outcome(file, "FAILED", *error.args)
    return Outcome(file, "passed", output.strip().rpartition("\n")[2])


def run_workload(name: str, device: str, deadline: float) -> Outcome:
    """Timed on the card. Its parameters must change over three steps as they do on the CPU."""
    import run

    def measure(flags: str, *options: str) -> dict:
        with tempfile.TemporaryDirectory() as cache:
            command = ["benchmarks/run.py", name, "--child=graphc", *options]
            output = python(command, deadline, GRAPHC_FLAGS=f"{flags},base_compiledir={cache}")
        return json.loads(output.splitlines()[-1])

    try:
        result = measure(f"device={device},mode=FAST_RUN", "--seconds=1")
        if "unsupported" in result:
            return Outcome(name, "not supported", result["unsupported"])
        reference = measure("device=cpu,mode=FAST_RUN", "--seconds=0")
    except Unfinished as error:
        return Outcome(name, "FAILED", *error.args)
    differing = run.first_difference(result["samples"], reference["samples"], result["task"])
    if differing is not None:
        return Outcome(name, "FAILED", f"parameter {differing} differs from the CPU's")
    return Outcome(
        name, "passed", f"{result['step'] * 1e3:.3f} ms a step, {result['first']:.1f} s to the first"
    )


def compare_memory(name: str, device: str, deadline: float) -> Outcome:
    """A rehearsal's figure must cover all that the driver counts as used, the context included."""
    title, script = (
        f"rehearsed memory of {name}",
        ["benchmarks/run.py", name, "--child=graphc", "--seconds=0"],
    )
    counted = f"""
import runpy, sys
from graphc.compile.devices import configured_device
from graphc.rehearsal.cards import nearest
sys.argv, sys.path[0] = {script}, "benchmarks"
try:
    runpy.run_path(sys.argv[0], run_name="__main__")
finally:
    with configured_device().memory as memory:
        card = memory.driver.card
        print(nearest(card.target), card.memory_bytes - memory.driver.free_bytes())
"""
    flags = f"device={device},mode=FAST_RUN"
    try:
        row, used = python(["-c", counted], deadline, GRAPHC_FLAGS=flags).split()[-2:]
        with tempfile.NamedTemporaryFile() as file:
            command = ["-m", "graphc", "rehearse", "--gpu", row, "--json", file.name, *script]
            python(command, deadline, GRAPHC_FLAGS=flags)
            foretold = json.load(file)["peak_bytes"]
    except Unfinished as error:
        return Outcome(title, "FAILED", *error.args)
    summary = (
        f"{foretold >> 20} MiB for the row {row}; the driver counts {int(used) >> 20} MiB, in all processes"
    )
    return Outcome(title, "passed" if int(used) <= foretold else "FAILED", summary)


def check_nccl(device: str, deadline: float) -> list[Outcome]:
    """One rank makes every call of NCCL's. Where there are several cards, a rank on each then trains."""
    titles, script = ("NCCL on one card", "NCCL between cards"), ["benchmarks/nccl_check.py"]
    try:
        found = json.loads(python(script, deadline, GRAPHC_FLAGS=f"device={device}").splitlines()[-1])
    except Unfinished as error:
        return [Outcome(titles[0], "FAILED", *error.args)]
    if "absence" in found:
        return [Outcome(title, "not run", found["absence"]) for title in titles]
    alone = Outcome(titles[0], "passed", f"NCCL {found['version']}")
    mpiexec = shutil.which(
        "mpiexec", path=os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    )
    if found["cards"] < 2 or not (mpiexec and importlib.util.find_spec("mpi4py")):
        return [alone, Outcome(titles[1], "not run", "it needs two cards, mpi4py and mpiexec")]
    try:
        under = [mpiexec, "-n", str(found["cards"])]
        output = python([*script, "--train"], deadline, under, GRAPHC_FLAGS="device=cuda,mode=FAST_RUN")
    except Unfinished as error:
        return [alone, Outcome(titles[1], "FAILED", *error.args)]
    return [alone, Outcome(titles[1], "passed", output.strip().rpartition("\n")[2])]


def sanitise(tool: str, device: str, deadline: float) -> Outcome:
    title = f"compute-sanitizer {tool}"
    if not shutil.which("compute-sanitizer"):
        return Outcome(title, "not run", "it is not on PATH")
    under = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
    command = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", device]
    command += ["tests/fuzzing/test_random_graphs.py"]
    try:
        output = python(command, deadline, under, GRAPHC_TEST_BACKENDS=device, GRAPHC_TEST_SEEDS="6")
    except Unfinished as error:
        return Outcome(title, "FAILED", *error.args)
    return Outcome(title, "passed", output.strip().rpartition("\n")[2])


def announced(outcome: Outcome) -> Outcome:
    print(f"{outcome.name}: {outcome.verdict}, {outcome.summary}", flush=True)
    return outcome


def report(card: str, outcomes: list[Outcome], verdict: str) -> str:
    lines = ["# graphc on a GPU", "", card, "", f"Verdict: {verdict}", "", "| Check | Result | Details |"]
    lines.append("|---|---|---|")
    lines += [f"| {each.name} | {each.verdict} | {each.summary.replace('|', '/')} |" for each in outcomes]
    for each in outcomes:
        if each.log:
            lines += ["", f"## {each.name}", "", *(f"    {line}" for line in each.log.splitlines()[-200:])]
    return "\n".join(lines) + "\n"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--card", type=int, default=0, help="the card's number (default: 0)")
    parser.add_argument("--minutes", type=float, default=9.5, help="the time allowed (default: 9.5)")
    parser.add_argument("--report", type=Path, default=ROOT / "build" / "gpu-check.md")
    parser.add_argument("--tests", nargs="*", help="test files (default: all that use a back end)")
    parser.add_argument("--workloads", nargs="*", help="default: the training workloads")
    options = parser.parse_args()
    missing = [name for name in NEEDED if not importlib.util.find_spec(name)]
    if missing or sys.version_info < (3, 11):
        lacks = ", ".join(missing) or "version 3.11"
        sys.exit(
            f"{sys.executable} lacks {lacks}.\nFix: install that, or name another: make PYTHON=... gpu-check"
        )
    import workloads

    start, seconds, device = time.monotonic(), 60 * options.minutes, f"cuda{options.card}"
    try:
        card = describe_card(options.card, start + seconds)
        files = back_end_test_files(device, start + seconds) if options.tests is None else options.tests
    except Unfinished as error:
        sys.exit(error.args[1] or error.args[0])
    print(card, flush=True)
    with ThreadPoolExecutor(min(MOST_PROCESSES, len(os.sched_getaffinity(0)))) as pool:
        deadline = start + TEST_SHARE * seconds
        outcomes = list(pool.map(lambda file: announced(run_tests(file, device, deadline)), files))
    outcomes += map(announced, check_nccl(device, start + seconds))
    names = workloads.TRAINING if options.workloads is None else options.workloads
    outcomes += [announced(run_workload(name, device, start + seconds)) for name in names]
    for name in ["lenet"] if options.workloads is None else names[:1]:
        outcomes.append(announced(compare_memory(name, device, start + seconds)))
    outcomes += [announced(sanitise(tool, device, start + seconds)) for tool in ("memcheck", "racecheck")]

    failed = any(outcome.verdict == "FAILED" for outcome in outcomes)
    verdict = f"{'FAILED' if failed else 'passed'}, in {time.monotonic() - start:.0f} s"
    options.report.parent.mkdir(parents=True, exist_ok=True)
    options.report.write_text(report(card, outcomes, verdict), "utf-8")
    print(f"{verdict}. The report is {options.report}.")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
