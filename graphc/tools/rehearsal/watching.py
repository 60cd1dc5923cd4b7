"""Stands between each stage and the CPU. Calls pass through, and those that bring new sizes are examined."""

from __future__ import annotations

import functools
import gc
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from weakref import ref

import numpy as np

from ...codegen.plan.budget import OverBudget
from ...compile.native import NativeProgram
from ...compile.native.hosted import HostedStage
from ...compile.native.stage import Stage
from ...compile.observer import Observer
from ...compile.progress import Progress
from ...core.configuration.sizes import show_size
from ...core.control.bodies import Run
from ...core.shapes import is_count
from ...lowering.specialise import Seen
from ...printing.text import counted, one_line, size_text
from ...runtime import system
from ...runtime.cuda.nvrtc import dotted
from ...runtime.device import Runner
from ...runtime.extents import Sizes
from ...runtime.plan import Plan, library_calls_in
from ..nonfinite import Fault
from .advice import Adviser
from .compiling import REPORT_IT, compiler_for, refusal
from .drafts import Draft, Shaped, first_site
from .estimate import Cost, call_cost
from .ledger import Demand, demand_of, holding
from .nans import Trail, holds_nan, origin
from .records import WORK_COLUMNS, Finding, FunctionRecord, Holding, Tally
from .reruns import as_for_the_card, outcome
from .simulating import PlanSimulation

if TYPE_CHECKING:
    from ...compile.functions import Function
    from .session import Session

_REMEMBERED_CALLS = 8192
_NO_NVRTC = "NVRTC is not installed: install graphc's extra [cuda], which needs no GPU"


class FunctionWatch(Observer):
    """Sees the calls of one function, and of all its stages."""

    def __init__(self, session: Session, function: Function, record: FunctionRecord) -> None:
        self.session, self.record, self._function = session, record, ref(function)
        libraries = ("cuBLAS", "cuDNN") if function.compile_options.gpu_libraries else ()
        self.card_target = session.card.target(libraries)
        # Where a NaN began in an earlier stage. It counts only if one reaches the function's results.
        self.suspect: Fault | None = None

    @property
    def stages(self) -> Sequence[Stage | HostedStage]:
        """Without those of a loop's body, which the host calls."""
        function = self._function()
        return function.program.stages if function and isinstance(function.program, NativeProgram) else ()

    def wrap_call(self, run: Run) -> Run:
        def watched(arguments: Sequence[Any]) -> list[Any]:
            function = self._function()
            assert function
            self.session.before_call(function, self.record)  # It may end the script.
            return run(arguments)

        return watched

    def wrap_runner(self, runner: Runner, stage: Stage) -> StageWatch:
        return StageWatch(self, stage, runner)


@dataclass
class _Fit:
    """How the card would take all calls of one size."""

    draft: Draft
    inputs: list[Shaped]
    demand: Demand
    cost: Cost
    epoch: int = -1  # The ledger's, when it was last entered.


class StageWatch:
    def __init__(self, function: FunctionWatch, stage: Stage, runner: Runner) -> None:
        self._function, self._stage, self._runner = function, stage, runner
        self._session, self._record = function.session, function.record
        self._count = stage.argument_count
        self._drafts: dict[Draft, Tally] = {}
        self._seen: list[Seen] = []
        self._valued: list[int] = []
        self._fits: dict[object, _Fit] = {}
        self._fit_for = functools.lru_cache(_REMEMBERED_CALLS)(self._find_fit)
        self._is_lost = False  # No plan could be made for the card.
        # For each cell, the host's array that the card has a copy of.
        self._on_card = [self._session.on_card.setdefault(cell, [None]) for cell in stage.cells]

    def add(self, plan: Plan) -> None:
        with self._session.paused():
            self._runner.add(plan)

    def try_run(self, *arguments: Any) -> None:
        return None

    def run(self, arguments: Sequence[Any]) -> list[Any] | None:
        session, stage = self._session, self._stage
        if session.is_forked or self._is_lost or not stage.plans:
            return self._runner.run(arguments)
        with session.lock:
            inputs = [*arguments, *(cell.slot[0] for cell in stage.cells)]
            fit = self._fit_for(*self._signature(inputs))
            before, trail = inputs, session.trail
            if stage.replaces and (fit is None or session.seeks_nan):
                if fit is None or trail is None or not trail.continues(stage):
                    session.end_trail()
                    trail = Trail(stage, self._record)
                before = [*arguments, *trail.start]  # True only of a new trail.
            results = self._runner.run(arguments)
            if results is None:
                return None
            is_last = stage in self._function.stages[-1:]
            if session.seeks_nan:
                self._seek_nan(before, results, trail, is_last)
            if fit := fit or self._examine(before, outcome(stage, results, stage.cells)):
                self._count_call(fit, inputs, results, is_last)
            return results

    def _signature(self, inputs: Sequence[np.ndarray]) -> tuple[tuple[Any, ...], tuple[int, ...]]:
        return tuple([value.shape for value in inputs]), tuple([int(inputs[k]) for k in self._valued])

    def _find_fit(self, shapes: Sequence[tuple[int, ...]], values: Sequence[int]) -> _Fit | None:
        given = dict(zip(self._valued, values, strict=True))
        inputs = [Shaped(shape, given.get(position, 0)) for position, shape in enumerate(shapes)]
        sizes = Sizes(inputs)
        if (draft := next((draft for draft in self._drafts if draft.fits(sizes)), None)) is None:
            return None
        key = draft, shapes, tuple(map(sizes, draft.amounts))
        if key not in self._fits:
            cost = call_cost(draft, sizes, self._session.card)
            self._fits[key] = _Fit(draft, inputs, demand_of(self._stage, draft, sizes), cost)
        return self._fits[key]

    def _seek_nan(self, before: list[Any], results: list[Any], trail: Trail | None, is_last: bool) -> None:
        session, stage, function = self._session, self._stage, self._function
        if not is_last:
            if function.suspect is None and holds_nan(values := outcome(stage, results, stage.cells)):
                with session.checking("nan"):
                    function.suspect = origin(stage, before, values)
            return
        if function.suspect and holds_nan(outcome(stage, results, stage.cells)):
            session.end_trail()
            session.found_nan(self._record, self._record.calls, function.suspect)
        elif stage.replaces and trail:
            trail.extend(before[: self._count])
            session.trail = trail
            if holds_nan(results):
                session.end_trail(shows_nan=True)
                # If playing it again gave none, the script has written into an array that it lent.
                fault = Fault(self._record.site, "NaN detected in a result", "find it with mode=NanGuardMode")
                session.found_nan(self._record, self._record.calls, fault)
        elif holds_nan(results):
            session.end_trail()
            if session.seeks_nan:
                with session.checking("nan"):
                    session.found_nan(self._record, self._record.calls, origin(stage, before, results))

    def _examine(self, inputs: list[np.ndarray], expected: list[np.ndarray]) -> _Fit | None:
        """Plans, compiles and simulates, as for the card's first call with these sizes."""
        session, record, draft = self._session, self._record, None
        with session.checking("compile", "mismatch", "memory", "transfer"):
            draft = self._drafted(inputs)
        if draft is None:
            self._is_lost = True
            return None
        record.kernels |= {source.name for source in draft.sources}
        calls = ((call.name, first_site(call.sites)) for call in library_calls_in(draft.plan.steps))
        record.library_calls = list(dict.fromkeys([*record.library_calls, *calls]))
        with (
            session.checking("compile"),
            Progress() as progress,
            ThreadPoolExecutor(system.usable_cores() + 3) as threads,
        ):
            self._check_kernels(draft, inputs, expected, threads, progress)
        self._drafts[draft] = Tally(draft.names, np.zeros((len(draft.names), len(WORK_COLUMNS))))
        record.tallies.append(self._drafts[draft])
        self._valued = sorted({*self._valued, *draft.valued_inputs()})
        self._fit_for.cache_clear()
        return self._fit_for(*self._signature(inputs))

    def _shaped(self, inputs: Sequence[np.ndarray]) -> list[Shaped]:
        pairs = zip(self._stage.inputs, inputs, strict=True)
        return [Shaped(value.shape, int(value) if is_count(x) else 0) for x, value in pairs]

    def _drafted(self, inputs: Sequence[np.ndarray]) -> Draft | None:
        program, seen = self._stage.program_for(self._shaped(inputs), self._seen, self._function.card_target)
        self._seen.append(seen)
        name, site = self._record.name, self._record.site
        try:
            return Draft(program, self._function.card_target)
        except OverBudget as error:
            message = f"On the card, {name} cannot keep to memory_budget={show_size(error.budget)}"
            finding = Finding("memory", message, f"raise it to {show_size(error.least)} or more", site)
        except Exception as error:
            finding = Finding("compile", f"No CUDA can be written for {name}: {error!r}", REPORT_IT, site)
        self._session.add(finding)
        for kind in ("compile", "mismatch", "memory", "transfer"):
            self._session.record.unchecked[kind] = f"{name} has no plan for the card"
        return None

    def _check_kernels(
        self,
        draft: Draft,
        inputs: list[np.ndarray],
        expected: list[np.ndarray],
        threads: Executor,
        progress: Progress,
    ) -> None:
        """NVRTC works in one of the threads, while the kernels are built for the simulator and run."""
        session, record, title = self._session, self._record, f"Rehearsing {self._record.name}"
        progress.show(f"{title}: compiling {counted(len(draft.sources), 'kernel')}")
        nvrtc = compiler_for(session.card)
        compiling = nvrtc and threads.submit(refusal, nvrtc, draft.launches, session.card, session.cache)
        with session.checking("mismatch"):
            assert session.compiler
            walk = PlanSimulation(draft, inputs, session.compiler, session.cache, threads)
            walk.run(lambda done: progress.show(f"{title}: launch {done:,} of {len(draft.work):,}"))
            progress.show(f"{title}: comparing the results")
            walk.compare_outcome(expected, lambda: as_for_the_card(self._stage, draft, inputs, session.cpu))
            record.simulated = walk.covered | record.simulated
            session.add(*walk.findings)
        if not nvrtc or not compiling:
            session.record.unchecked["compile"] = _NO_NVRTC
        elif finding := compiling.result():
            session.add(finding)
        else:
            session.record.nvrtc = dotted(nvrtc.version)
            record.compiled |= {source.name for source in draft.sources}

    def _count_call(self, fit: _Fit, inputs: list[np.ndarray], results: list[Any], is_last: bool) -> None:
        record, stage, used = self._record, self._stage, fit.draft.used_inputs
        self._drafts[fit.draft].work[...] += fit.cost.work
        record.seconds += fit.cost.seconds
        record.downloaded += sum(value.nbytes for value in results)
        moved = fit.demand.arguments + fit.demand.outputs[: len(results)]
        record.uploaded += sum(it.nbytes for it in fit.demand.arguments)
        for position, (cell, known) in enumerate(zip(stage.cells, self._on_card, strict=True), self._count):
            if position in used and known[0] is not None and known[0]() is not inputs[position]:
                moved.append(fit.demand.stored[cell])  # By `set_value`. The first upload happens only once.
                record.uploaded += moved[-1].nbytes
            if position in used or cell.slot[0] is not inputs[position]:
                known[0] = ref(cell.slot[0])
        if is_last and len(self._function.stages) > 1:
            moved += self._count_hosted(inputs[: self._count])
        record.largest_transfer = max([record.largest_transfer, *moved], key=lambda it: it.nbytes)
        if fit.epoch != self._session.ledger.epoch:
            self._enter(fit)

    def _count_hosted(self, arguments: Sequence[np.ndarray]) -> list[Holding]:
        record, moved = self._record, []
        for stage in self._function.stages:
            if isinstance(stage, HostedStage):
                for node in stage.callbacks or [stage.node]:
                    if (call := (one_line(node.op.name, 30), node.site)) not in record.host_calls:
                        record.host_calls.append(call)
                for x, value in zip(stage.node.inputs, stage.operands(arguments), strict=True):
                    if x.owner:
                        moved.append(holding("host operand", x, value.shape)._replace(site=stage.node.site))
        record.downloaded += sum(it.nbytes for it in moved)
        return moved

    def _enter(self, fit: _Fit) -> None:
        session, record, ledger = self._session, self._record, self._session.ledger
        usage = ledger.usage(fit.draft, fit.demand)
        if usage.total > max(ledger.capacity, record.peak_bytes):
            gc.collect()  # As the runtime does, before it gives up.
            usage = ledger.usage(fit.draft, fit.demand)
        ledger.enter(fit.draft, fit.demand, usage)
        fit.epoch = ledger.epoch
        session.record.peak_bytes, session.record.context_bytes = ledger.peak, ledger.context_bytes()
        if session.record.usage is None or usage.total > session.record.usage.total:
            session.record.usage = usage
        if usage.total <= record.peak_bytes:
            return
        record.peak_bytes, record.shapes = usage.total, [value.shape for value in fit.inputs[: self._count]]
        if usage.total > ledger.capacity:
            message = (
                f"{record.name} needs {size_text(usage.total)}, but the card has {size_text(ledger.capacity)}"
            )
            site = next((it.site for it in usage.largest if it.site), record.site)
            finding = session.record.findings[record] = Finding("memory", message, "use a larger card", site)
            with session.checking("memory"):
                adviser = Adviser(
                    self._stage, fit.draft, fit.inputs, ledger, self._function.card_target, session.cpu
                )
                fix = adviser.fix(list(self._function.stages) == [self._stage])
                session.record.findings[record] = finding._replace(fix=fix)
        session.save()
