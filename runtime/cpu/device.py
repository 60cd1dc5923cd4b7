"""The host's processor as a `Device`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .. import system
from ..cache import Cache
from ..device import ArraySpec, Cell
from ..interrupts import signals
from ..plan import Launch, Plan, sources_in, with_loops
from ..snapshots import before_updates
from ..target import CpuTarget
from ..toolchain import Compiler
from .encoding import EncodedPlan, encode_plan, encode_signature
from .loader import Loader


class CpuDevice:
    def __init__(
        self, compiler: Compiler, cache: Cache, target: CpuTarget | None = None, threads: int | None = None
    ) -> None:
        self.threads = system.usable_cores() if threads is None else threads
        self.target = replace(target or system.host_target(), cores=self.threads)
        if self.threads < 1:
            raise ValueError(f"Cannot run on {threads} threads.\nFix: ask for at least 1.")
        if not system.can_run(self.target):
            raise ValueError(
                f"This CPU cannot run {self.target.isa} code.\nFix: target {system.host_target().isa}."
            )
        self._loader, self.plan_cache = Loader(compiler, cache, self.target), cache

    def runner(self, arguments: Sequence[ArraySpec], cells: Sequence[Cell]) -> CpuRunner:
        return CpuRunner(self._loader, self.threads, arguments, cells)


class CpuRunner:
    def __init__(
        self, loader: Loader, threads: int, arguments: Sequence[ArraySpec], cells: Sequence[Cell]
    ) -> None:
        self._loader, self._threads, self._cells = loader, threads, tuple(cells)
        values = (cell.read() for cell in cells)
        self._specs = [*arguments, *(ArraySpec(value.dtype.name, value.ndim) for value in values)]
        self._plans: list[EncodedPlan] = []
        self._updated: set[Cell] = set()

    @functools.cached_property
    def try_run(self) -> Callable[..., list[Any] | None]:
        """The driver's builtin function. If `add` comes first, the driver builds beside the kernels."""
        return self._bind(self._plans, None)

    def add(self, plan: Plan) -> None:
        cells = range(len(self._specs) - len(self._cells), len(self._specs))
        if any(output.replaces is not None and output.replaces not in cells for output in plan.outputs):
            raise ValueError("A plan can replace only a shared variable")
        plan = with_loops(plan, lambda loop: loop.runs or loop)
        kernels = self._loader.load(sources_in(plan.steps))
        self._updated.update([self._cells[k - cells.start] for k in plan.updated if k in cells])
        self._plans.append(encode_plan(plan, len(self._specs), kernels))

    def run(self, arguments: Sequence[Any]) -> list[Any] | None:
        if not self._plans:  # The caller is about to make one.
            self._loader.begin_driver()
            return None
        return self._call(self.try_run, arguments)

    def profile(self, arguments: Sequence[Any]) -> tuple[list[Any], list[tuple[Launch, float]]] | None:
        """As `run`, and gives also the seconds spent in each launch, summed over loop passes."""
        plans = list(self._plans)
        report = np.zeros(1 + max((len(plan.launches) for plan in plans), default=0))
        if not plans or (results := self._call(self._bind(plans, report), arguments)) is None:
            return None
        plan_number, *seconds = report.tolist()
        return results, list(zip(plans[int(plan_number)].launches, seconds, strict=False))

    def _call(self, driver: Callable[..., list[Any] | None], arguments: Sequence[Any]) -> list[Any] | None:
        if not any(plan.exchange for plan in self._plans):
            return driver(*self._prepare(arguments))
        signals.hold()
        try:
            return driver(*self._prepare(arguments))
        finally:
            signals.release()

    def _bind(self, plans: list[EncodedPlan], profile: np.ndarray | None) -> Callable[..., list[Any] | None]:
        signature = encode_signature(self._specs, self._cells, self._threads, profile)
        slots = [cell.slot for cell in self._cells]
        spare = functools.partial(before_updates, self._updated)
        return self._loader.driver().bind((signature, plans, spare, slots, profile))

    def _prepare(self, arguments: Sequence[Any]) -> list[np.ndarray]:
        """Put the cells in a form that the driver accepts, and return the arguments in one."""
        argument_specs = self._specs[: len(self._specs) - len(self._cells)]
        for cell, spec in zip(self._cells, self._specs[len(argument_specs) :], strict=True):
            stored = cell.slot[0]
            value = _dense(stored if isinstance(stored, np.ndarray) else stored.to_host(), spec)
            if value is not stored:
                cell.move(stored, value)
        return [_dense(value, spec) for value, spec in zip(arguments, argument_specs, strict=True)]


def _dense(value: Any, spec: ArraySpec) -> np.ndarray:
    array = np.asarray(value)
    if array.ndim != spec.ndim or array.dtype.newbyteorder("=") != spec.dtype:
        raise TypeError(f"Expected {spec.dtype} of rank {spec.ndim}, not {array.dtype} of rank {array.ndim}")
    if array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative:
        return array
    return np.array(array, spec.dtype, order="C")
