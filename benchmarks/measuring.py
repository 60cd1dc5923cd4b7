"""Timing one system on one workload in this process, and comparing what two systems computed."""

from __future__ import annotations

import resource
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import peers
from workloads import Workload

# Relative and per-element error allowed. Adam turns rounding noise in a zero gradient into a small step.
TOLERANCE = {"eval": (1e-5, 0), "grad": (1e-9, 0), "sgd": (0.01, 5e-8), "adam": (0.03, 0.1 * peers.ADAM_RATE)}
# What a narrow format adds to the relative error of training. Systems round at different places, which can
# swamp one small parameter's gradient, so all the parameters are then compared as one vector.
NARROW = {"float32": 0, "tf32": 0.05, "float16": 0.05, "bfloat16": 0.15}

Timer: TypeAlias = Callable[[Callable[[], object]], float]  # Gives the seconds that a step takes.


def tolerance(workload: Workload, precision: str = "float32") -> tuple[float, float]:
    relative, each = TOLERANCE[workload.task]
    slack = 1 if workload.checked_steps > 1 else 4
    return slack * (relative + NARROW[precision] * workload.trains), slack * each


def outcome(workload: Workload, job: peers.Job) -> list[np.ndarray]:
    """Return what systems must agree on: the outputs, or how far training has moved each parameter."""
    values = [np.asarray(value) for value in job.results()]
    if not workload.trains:
        return values
    changes = [after - before for after, before in zip(values, workload.params, strict=True)]
    return [np.zeros_like(change) if k in workload.inert else change for k, change in enumerate(changes)]


def sampled(values: Sequence[np.ndarray], count: int = 500) -> list[list[float]]:
    return [v.ravel()[np.random.RandomState(0).randint(0, v.size, count)].tolist() for v in values]


def first_difference(values: Sequence, reference: Sequence, allowed: Sequence[float]) -> str | None:
    """Describe the first array that is further from its reference than a `tolerance` allows."""
    relative, each = allowed
    for index, pair in enumerate(zip(values, reference, strict=True)):
        got, want = (np.asarray(array, np.float64) for array in pair)
        error, size = np.linalg.norm(got - want), np.linalg.norm(want)
        if not error <= relative * size + each * want.size**0.5:
            return f"result {index} is off by {error:.2g}, in a norm of {size:.2g}"
    return None


def median_seconds(step: Callable[[], object], seconds: float) -> float:
    def timed(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            step()
        return (time.perf_counter() - start) / count

    count, times = max(1, int(0.02 / timed(3))), []
    end = time.perf_counter() + seconds
    while len(times) < 5 or time.perf_counter() < end:
        times.append(timed(count))
    return statistics.median(times)


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def measure(system: str, workload: Workload, setting: peers.Setting, timer: Timer, count: int = 500) -> dict:
    """Time a step, and sample `count` elements of each result."""
    try:
        ops = peers.open_system(system, setting)
        imported, start = peak_mb(), time.perf_counter()
        job = ops.build(workload)
    except NotImplementedError as why:
        return {"unsupported": str(why)}
    job.step()
    first = time.perf_counter() - start
    for _ in range(workload.checked_steps - 1):
        job.step()
    samples = sampled(outcome(workload, job), count)
    if workload.trains and NARROW[setting.precision]:
        samples = [np.ravel(samples).tolist()]
    return {
        "step": timer(job.step),
        "first": first,
        "grown_mb": peak_mb() - imported,
        "work": workload.multiply_adds,
        "device": job.device,
        "precision": setting.precision,
        "tolerance": tolerance(workload, setting.precision),
        "samples": samples,
    }


def fastest_peer(results: dict[str, dict]) -> tuple[str, float] | None:
    """Return its name and its time over graphc's, among the systems that ran well on graphc's device."""
    sound = {system: each for system, each in results.items() if "step" in each and "error" not in each}
    ours = sound.get("graphc")
    ratios = {
        system: each["step"] / ours["step"]
        for system, each in sound.items()
        if ours and system not in peers.OURS and each["device"] == ours["device"]
    }
    return min(ratios.items(), key=lambda pair: pair[1], default=None)
