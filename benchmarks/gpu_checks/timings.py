"""The benchmark's workloads on the card: by graphc, and by its peers."""

from __future__ import annotations

from collections.abc import Callable

import measuring
import peers
import workloads

from .journal import Result, Verdict
from .request import Request

_SECONDS = 0.3
_WARM_STEPS = 8  # Each batch twice, so that every graph has been recorded.
_SAMPLES = 100  # Of each array. graphc's are kept with its results, for the peers to be compared with.


def _measure(request: Request, system: str, name: str, precision: str) -> dict:
    workload = workloads.ALL[name](workloads.Data(0, request.shrink))
    setting = peers.Setting(request.device, precision)

    def timer(step: Callable[[], object]) -> float:
        for _ in range(_WARM_STEPS):
            step()
        with request.alone():
            return measuring.median_seconds(step, _SECONDS)

    return measuring.measure(system, workload, setting, timer, _SAMPLES) | {"shrink": request.shrink}


def _summary(figures: dict) -> str:
    return f"{1e3 * figures['step']:.4g} ms a step on {figures['device']}"


def of_graphc(request: Request, name: str, precision: str) -> Result:
    from .machine import with_refusals  # A peer's process has no use for graphc.
    from .values import steps

    if request.traced:
        return steps(request, name, precision)
    figures = _measure(request, "graphc", name, precision)
    if "unsupported" in figures:
        return request.result(Verdict.FAILED, figures["unsupported"])
    return with_refusals(request.result(Verdict.PASSED, _summary(figures), figures=figures))


def of_peer(request: Request, peer: str, name: str, precision: str) -> Result:
    figures = _measure(request, peer, name, precision)
    if "unsupported" in figures:
        return request.result(Verdict.SKIPPED, figures["unsupported"])
    samples, ours = figures.pop("samples"), request.earlier_results().get(f"timings/{name}/{precision}")
    if not ours or ours.figures.get("shrink") != request.shrink:
        summary = f"{_summary(figures)}; not compared, since graphc has no timing yet"
        return request.result(Verdict.PASSED, summary, figures=figures)
    if text := measuring.first_difference(ours.figures["samples"], samples, figures["tolerance"]):
        summary = f"graphc differs from it: {text}; {_summary(figures)}"
        return request.result(Verdict.WRONG, summary, figures=figures | {"error": text})
    return request.result(Verdict.PASSED, _summary(figures), figures=figures)
