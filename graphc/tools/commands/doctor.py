"""Show the settings, the compiler, the GPUs and MPI, and try a small computation on each usable device."""

from __future__ import annotations

import argparse
import json
import os
import platform
import shlex
import shutil
import subprocess
import sys
import textwrap
import warnings
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from ... import tensor as T
from ...compile import function, shared
from ...compile.devices import configured_gpu
from ...core.configuration import config, describe
from ...gradient import grad
from ...runtime import system
from ...runtime.target import GpuTarget
from ...runtime.toolchain import CompilerError, find_compiler

Report = dict[str, Any]

# In a process of its own and without starting MPI, so that it neither joins a job nor waits for one.
_ASK_MPI = """
import mpi4py
mpi4py.rc.initialize = False
from mpi4py import MPI
print(mpi4py.__version__, MPI.Get_library_version(), sep="\\n")
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def main(options: argparse.Namespace) -> int:
    report = examine()
    print(json.dumps(report, indent=2) if options.json else "\n".join(_lines(report)))
    return 0 if report["usable"] else 1


def examine() -> Report:
    """Gather the report as plain data. Each "problem" is None or the text of an error."""
    from ...runtime import cuda, opencl

    with warnings.catch_warnings(record=True, action="always") as caught:
        settings = {entry.key: {"value": entry.value, "origin": entry.origin} for entry in describe(config)}
        cpu, gpus = _describe_cpu(), cuda.describe(config.gpu_libraries)
        cards = [f"cuda{card['number']}" for card in gpus["cards"] if not card["problem"]]
        names = ["cpu", *(["cuda-sim"] if cpu["compiler"] else []), *([] if gpus["problem"] else cards)]
        platforms = opencl.describe()
        names += [
            each["device"] for one in platforms["platforms"] for each in one["devices"] if not each["problem"]
        ]
        devices = {name: {"problem": _try_device(name)} for name in names}
        defaults = {"cuda": "cuda0", "opencl": platforms["default"] or "opencl"}
        chosen = _taken_by_auto() if config.device == "auto" else config.device
        chosen = defaults.get(chosen, chosen)
        if chosen not in devices:
            devices[chosen] = {"problem": _try_device(chosen)}
    return {
        "python": platform.python_version(),
        "numpy": np.__version__,
        "settings": settings,
        "cpu": cpu,
        "cuda": gpus,
        "opencl": platforms,
        "mpi": _describe_mpi(),
        "devices": devices,
        "warnings": list(dict.fromkeys(str(warning.message) for warning in caught or ())),
        "device": chosen,
        "usable": devices[chosen]["problem"] is None,
    }


def _taken_by_auto() -> str:
    try:
        gpu = configured_gpu()
    except Exception:  # `auto` would stop here too, and its own entry will say why.
        return "auto"
    return gpu.target.language.lower() if gpu and isinstance(gpu.target, GpuTarget) else "cpu"


def _describe_cpu() -> Report:
    report = asdict(system.host_target()) | {
        "threads": config.threads or system.usable_cores(),
        "cache": str(system.cache_folder(config.base_compiledir)),
        "compiler": None,
        "problem": None,
    }
    try:
        if config.cxx != "" and (compiler := find_compiler(config.cxx)):
            report["compiler"] = shlex.join(compiler.command)
    except CompilerError as error:
        report["problem"] = str(error)
    return report


def _describe_mpi() -> Report:
    folders = os.pathsep.join([*os.get_exec_path(), os.path.dirname(sys.executable)])
    launchers = [path for name in ("mpiexec", "srun") if (path := shutil.which(name, path=folders))]
    done = subprocess.run([sys.executable, "-c", _ASK_MPI], capture_output=True, text=True, errors="replace")
    if done.returncode:
        errors = [line for line in done.stderr.splitlines() if "Error" in line]
        problem = (
            f"MPI cannot be loaded: {errors[-1] if errors else f'exit status {done.returncode}'}.\n"
            "Fix: for several ranks, install graphc with its extra [mpi], and an MPI library such as mpich."
        )
        return {"mpi4py": None, "library": None, "launchers": launchers, "problem": problem}
    version, library = (" ".join(line.strip("\0").split()) for line in done.stdout.splitlines()[:2])
    return {"mpi4py": version, "library": library, "launchers": launchers, "problem": None}


def _try_device(name: str) -> str | None:
    """Give what goes wrong in one step of least squares, which has a product, a map, a sum and an update."""
    rng = np.random.default_rng(0)
    inputs, start = (rng.uniform(-1, 1, shape).astype("float32") for shape in [(8, 16), (16, 4)])
    try:
        with config.change_flags(device=name):
            x, weights = T.fmatrix("x"), shared(start)
            cost = T.sqr(T.dot(x, weights)).sum()
            step = function([x], cost, mode="FAST_RUN", updates={weights: weights - grad(cost, weights)})
            got = np.append(step(inputs), weights.get_value())
    except Exception as error:  # Whatever stops a device is the finding.
        return str(error) or repr(error)
    product = inputs @ start
    expected = np.append(np.square(product).sum(), start - 2 * inputs.T @ product)
    if np.allclose(got, expected, rtol=1e-4, atol=1e-4):
        return None
    return (
        f"A small computation differs from NumPy's by {np.abs(got - expected).max():.3g}.\n"
        "Fix: use another device or compiler, and report this with the output of `graphc doctor --json`."
    )


def _lines(report: Report) -> Iterator[str]:
    cpu, gpus = report["cpu"], report["cuda"]
    yield f"Python {report['python']}, NumPy {report['numpy']}"
    yield "\nSettings"
    for key, setting in report["settings"].items():
        yield _row(key, f"{setting['value']!r}  ({setting['origin']})")
    yield "\nCPU"
    yield _row("compiler", cpu["problem"] or cpu["compiler"] or "none: functions run on the interpreter")
    yield _row("vectors", f"{cpu['isa']}, {8 * cpu['vector_bytes']} bits")
    yield _row("threads", cpu["threads"])
    yield _row("cache", cpu["cache"])
    yield "\nCUDA"
    yield _row("driver", f"for CUDA {gpus['driver']}" if gpus["driver"] else "none")
    yield _row("package", gpus["package"] or "none in use")
    yield _row("NVRTC", "\n".join(f"{one['version']}  ({one['path']})" for one in gpus["nvrtc"]) or "none")
    for card in gpus["cards"]:
        facts = f"{card['name']}, sm_{card['target']['architecture']}, {card['memory_bytes'] / 2**30:.1f} GiB"
        fit = card["problem"] or f"fits the driver and NVRTC {card['nvrtc']}"
        yield _row(f"cuda{card['number']}", f"{facts}\n{fit}")
        for name, library in card["libraries"].items():
            yield _row(f"  {name}", _library_text(library))
        yield _row("  NCCL", _nccl_text(card["nccl"]))
    if gpus["problem"]:
        yield _row("problem", gpus["problem"])
    yield "\nOpenCL"
    yield from _opencl_lines(report["opencl"])
    yield "\nMPI"
    mpi = report["mpi"]
    yield _row("library", mpi["problem"] or f"{mpi['library']}  (through mpi4py {mpi['mpi4py']})")
    yield _row("launchers", "\n".join(mpi["launchers"]) or "none")
    yield "\nA small computation"
    for name, device in report["devices"].items():
        yield _row(name, f"FAILED: {device['problem']}" if device["problem"] else "ok")
    for warning in report["warnings"]:
        yield f"\nWarning: {warning}"
    name = report["device"]
    if report["settings"]["device"]["value"] == "auto":
        name = f"auto, here {name}"
    yield f"\nThe configured device ({name}) {'works' if report['usable'] else 'cannot be used'}."


def _opencl_lines(report: Report) -> Iterator[str]:
    for each in report["platforms"]:
        yield _row(f"platform {each['number']}", f"{each['name']}\n{each['version']}")
        for device in each["devices"]:
            memory, largest = (device[key] / 2**30 for key in ("memory_bytes", "largest_buffer_bytes"))
            float64 = "float64" if device["target"]["has_float64"] else "no float64"
            limits = f"{memory:.1f} GiB, at most {largest:.1f} GiB in one buffer, {float64}"
            facts = f"{device['name']}, {device['kind']}, driver {device['driver']}"
            yield _row(device["device"], f"{facts}\n{device['problem'] or limits}")
    if report["problem"]:
        yield _row("problem", report["problem"])


def _library_text(library: Report) -> str:
    if library["absence"]:
        return f"graphc's own kernels do its work, without tensor cores, since {library['absence']}"
    precisions = ", ".join(library["tensor_cores"]) or "no precision on this card"
    return f"{library['version']} is in use  ({library['path']})\ntensor cores for {precisions}"


def _nccl_text(nccl: Report) -> str:
    if nccl["absence"]:
        return f"all-reduces go through the host, since {nccl['absence']}"
    built = f", for CUDA {nccl['cuda']}," if nccl["cuda"] else ""
    return f"{nccl['version']}{built} is in use  ({nccl['path']})"


def _row(label: str, text: object) -> str:
    return f"  {label:<19} " + textwrap.indent(str(text), " " * 22).lstrip()
