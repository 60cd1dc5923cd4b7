"""What the user, and a rehearsal, are told about `memory_budget`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from ...codegen.plan.budget import OverBudget
from ...codegen.plan.planning import Program, build_plan
from ...core.configuration.sizes import show_size
from ...core.sites import user_site
from ...errors import report
from ...runtime.target import Target


def least_memory(program: Program, target: Target) -> int:
    """The smallest `memory_budget` that this program meets, in bytes."""
    try:
        build_plan(replace(program, budget=-1), target)
    except OverBudget as error:
        return error.least
    raise AssertionError("no plan takes less than nothing")


@contextlib.contextmanager
def budget_explained() -> Iterator[None]:
    try:
        yield
    except OverBudget as error:
        least = show_size(error.least)
        cause = (
            f"this call does not fit in memory_budget={show_size(error.budget)}: the least that recomputation"
            f" reaches is {least}, with {show_size(error.fixed)} of arguments, shared variables and results"
        )
        fix = f"set memory_budget={least} or more, or use a smaller batch or model"
        raise MemoryError(report(user_site(), cause, fix)) from None
