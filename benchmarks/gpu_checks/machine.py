"""The first checks: which card and which software this machine has, and whether graphc can use them."""

from __future__ import annotations

import importlib.metadata
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import replace

import graphc
from graphc.compile.devices import configured_device

from .journal import Result, Verdict
from .request import Request, last_line

_PACKAGES = ("cuda", "nvidia", "pycuda", "numpy", "networkx", "scipy", "pytest", "torch", "triton", "jax")


def describe_card(request: Request) -> Result:
    driver = configured_device().driver
    facts = [f"{driver.card.name} (sm_{driver.card.target.architecture})", driver.name]
    facts += [*map(" ".join, driver.versions.items()), f"Python {platform.python_version()}"]
    facts += [f"sizes divided by {request.shrink}"] * (request.shrink > 1)
    packages = {f"{each.name} {each.version}" for each in importlib.metadata.distributions()}
    lines = [f"graphc: {os.path.dirname(graphc.__file__)}", f"GRAPHC_FLAGS: {os.environ['GRAPHC_FLAGS']}"]
    lines += sorted(package for package in packages if package.lower().startswith(_PACKAGES))
    return request.result(Verdict.PASSED, ", ".join(facts), log="\n".join(lines))


def doctor(request: Request) -> Result:
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run([sys.executable, "-m", "graphc", "doctor"], **options)
    smi = subprocess.run(["nvidia-smi"], **options).stdout if shutil.which("nvidia-smi") else ""
    verdict = Verdict.FAILED if done.returncode else Verdict.PASSED
    return request.result(verdict, last_line(done.stdout), log=f"{done.stdout}\n{smi}".strip())


def with_refusals(result: Result, functions: Iterable = ()) -> Result:
    """Mark a pass that owes something to a fallback. The functions give the sizes of what was declined."""
    device = configured_device()
    absent = {refusal.who for refusal in device.unusable}  # `doctor` shows these.
    told = [str(refusal) for who, refusal in device.memory.refusals.told.items() if who not in absent]
    if not told:
        return result
    runners = [stage.runner for f in functions for stage in f.program.stages if hasattr(stage, "runner")]
    calls = [
        f"{each.call.name}, {each.call.formats}: {each.operation}"
        for runner in runners
        for each in runner.refusals()
        if each.call
    ]
    return replace(
        result,
        verdict=Verdict.REFUSED if result.verdict == Verdict.PASSED else result.verdict,
        summary=f"{'; '.join(told)}; without it: {result.summary}",
        kernel="\n".join(calls),
    )
