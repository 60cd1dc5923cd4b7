"""What the user, and a rehearsal, are told when no plan can be built."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from ...codegen.gpu.single_precision import NeedsFloat64
from ...codegen.plan.budget import OverBudget
from ...codegen.plan.planning import LoweredFunction, build_plan
from ...core import blame
from ...core.configuration.sizes import show_size
from ...core.sites import user_site
from ...errors import report
from ...runtime.target import Target


def least_memory(program: LoweredFunction, target: Target) -> int:
    """Return the smallest `memory_budget` that this program meets, in bytes."""
    try:
        build_plan(replace(program, budget=-1), target)
    except OverBudget as error:
        return error.least
    raise AssertionError("no plan takes less than nothing")


@contextlib.contextmanager
def failures_explained() -> Iterator[None]:
    """Retell a plan that exceeds `memory_budget`, or needs float64 on a device without it, with a fix."""
    try:
        yield
    except OverBudget as error:
        least = show_size(error.least)
        cause = (
            f"this call does not fit in memory_budget={show_size(error.budget)}: the least that recomputation"
            f" reaches is {least}, with {show_size(error.fixed)} of arguments, shared variables and results"
        )
        fix = f"set memory_budget={least} or more, or use a smaller batch or model"
        raise MemoryError(blame(cause, fix)) from None
    except NeedsFloat64 as error:
        if error.function:
            cause = f"{error.function} is computed in float64, which this OpenCL device does not have"
            fix = "run this function with device=cpu, or on a device that `graphc doctor` lists with float64"
        else:
            cause = "this computes in float64, which this OpenCL device does not have"
            fix = (
                "set floatX=float32 and make shared variables float32; cast integers to float32 before a "
                "mean, a division or arithmetic with floats, where they give float64; or use device=cpu"
            )
        raise TypeError(report((*error.sites, user_site())[0], cause, fix)) from None
