"""Cuts a graph into stages at host callbacks, and wherever a size depends on data. Most have one stage."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from ...core import Apply, Constant, Op, Variable, blame, leaves, rebuild, toposort
from ...core.configuration.pinning import pinned
from ...core.control.bodies import ControlFlowOp, Run, averages, host_calls
from ...core.ops.host import NeedsHost
from ...core.shapes import follows_from, is_count
from ...core.values import is_on_gpu
from ...passes.pipeline import run_passes
from ...runtime.device import Cell, Device
from ...runtime.target import CpuTarget
from ...runtime.turns import Turn
from ..definition import Computation
from ..devices import Gpu
from ..observer import Observer, pass_settings
from ..options import Options
from .hosted import HostedStage, Operands
from .stage import Stage


class _Round(NamedTuple):
    """What a stage must compute before the graph can go on, and the nodes that the host then drives."""

    needed: dict[Variable, None]
    hosted: list[Apply]


def _rounds(outputs: Sequence[Variable], hosted: Container[Op]) -> list[_Round]:
    """Cut a graph into rounds, which end at each size that only kernels can compute.

    Each needs the earlier ones.
    """
    known = set(filter(is_count, leaves(outputs)))
    round_of: dict[Variable, int] = defaultdict(int)
    rounds: dict[int, _Round] = defaultdict(lambda: _Round({}, []))
    for node in toposort(outputs):
        earliest = max((round_of[source] for source in node.inputs), default=0)
        if node.op in hosted:
            rounds[earliest].needed.update(dict.fromkeys(node.inputs))
            rounds[earliest].hosted.append(node)
            round_of.update(dict.fromkeys(node.outputs, earliest + 1))
            known.update(filter(is_count, node.outputs))
            continue
        for size in node.op.size_inputs(node):
            if size not in known:
                rounds[round_of[size]].needed[size] = None
                earliest = max(earliest, round_of[size] + 1)
        round_of.update(dict.fromkeys(node.outputs, earliest))
        if follows_from(node, known):
            known.add(node.output)
    return [rounds[number] for number in sorted(rounds)]


def _needs_host(node: Apply, options: Options) -> bool:
    """Say whether Python must drive the node.

    All-reduces stay out of a plan's loops and branches, so that each runs once in a call of its plan.
    """
    return bool(host_calls([node]) or (options.job and isinstance(node.op, ControlFlowOp) and averages(node)))


def _empty(variable: Variable) -> np.ndarray:
    return np.zeros((1,) * variable.ndim, variable.dtype)


class NativeProgram:
    """A graph as compiled stages. Values pass between them on the device, and only the last updates."""

    def __init__(
        self, work: Computation, device: Device, options: Options, observers: Sequence[Observer]
    ) -> None:
        self._arguments, self._stored, self._updated = work.arguments, work.stored, list(work.updates)
        self._device, self._options, self._observers = device, options, observers
        is_for_cpu = isinstance(device.target, CpuTarget) and not options.rehearsed  # That plans for a GPU.
        settings = pass_settings(options, observers)._replace(is_for_cpu=is_for_cpu)
        self._results = run_passes("native", work.results, settings)
        self._hosted: set[Op] = {node.op for node in toposort(self._results) if _needs_host(node, options)}
        self._running = Turn(list(work.stored.values()))
        self._running_in: int | None = None  # A process.
        self._cut()

    def _cut(self) -> None:
        stages: list[Stage | HostedStage] = []
        self._passed: dict[Variable, Cell] = {}
        stand_ins: dict[Variable, Variable] = {}

        def pass_on(variables: Sequence[Variable]) -> list[Variable]:
            stand_ins.update({v: Variable(v.type, name=v.name) for v in variables})
            self._passed.update({stand_ins[v]: Cell(_empty(v)) for v in variables})
            return [stand_ins[v] for v in variables]

        unread = Counter([*self._results, *(x for node in toposort(self._results) for x in node.inputs)])
        for needed, hosted in _rounds(self._results, self._hosted):
            nodes = toposort(needed, stand_ins)
            unread.subtract(x for node in nodes for x in node.inputs)
            if exported := [
                v for node in nodes for v in node.outputs if unread[v] > 0 and v not in stand_ins
            ]:
                values = rebuild(exported, {v: stand_ins.get(v, v) for v in leaves(exported, stand_ins)})
                stages.append(self._stage([], dict(zip(pass_on(exported), values, strict=True))))
            for node in hosted:
                unread.subtract(node.inputs)
                operands = self._operands([stand_ins.get(x, x) for x in node.inputs])
                cells = [self._passed[v] for v in pass_on(node.outputs)]
                stages.append(HostedStage(node, operands, cells, self._compile_body, self._observers))
        final, count = rebuild(self._results, stand_ins), len(self._results) - len(self._updated)
        self._last = self._stage(final[:count], dict(zip(self._updated, final[count:], strict=True)))
        self.stages = [*stages, self._last]
        self.cell_of = {v: self._passed[stand_in] for v, stand_in in stand_ins.items()}  # For pictures.

    @property
    def try_run(self) -> Callable[..., list[Any] | None]:
        return self._last.runner.try_run if len(self.stages) == 1 else lambda *arguments: None

    def _stage(self, outputs: Sequence[Variable], updates: Mapping[Variable, Variable]) -> Stage:
        cells = self._cells([*leaves([*outputs, *updates.values()]), *updates])
        work = Computation(self._arguments, cells, outputs, updates)
        return Stage(work, self._device, self._options, self._observers)

    def _cells(self, variables: Sequence[Variable]) -> dict[Variable, Cell]:
        return {x: cell for x in variables if (cell := self._stored.get(x) or self._passed.get(x))}

    def _operands(self, variables: Sequence[Variable]) -> Operands:
        """Make a reader of these values on the host.

        Each is a constant, an argument or in a cell, so that no kernel is needed to fetch it.
        """
        cells = self._cells(variables) | {x: Cell(x.data) for x in variables if isinstance(x, Constant)}
        positions = {x: position for position, x in enumerate(self._arguments)}
        return lambda arguments: [
            self._on_host(arguments[positions[x]]) if x in positions else cells[x].read() for x in variables
        ]

    def _on_host(self, argument: Any) -> Any:
        return cast(Gpu, self._device).adopt(argument, False).to_host() if is_on_gpu(argument) else argument

    def _compile_body(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Run:
        work = Computation(inputs, {}, outputs, {})
        with pinned(self._options.floatX):
            return NativeProgram(work, self._device, self._options, self._observers).run

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        """Run the stages.

        Whether a loop or a branch fits in a plan shows only when one is built, before any update.
        """
        finished: dict[Apply, list[np.ndarray]] = {}
        while True:
            stages = self.stages
            try:
                return self._run_stages(arguments, finished)
            except NeedsHost as needs:
                with self._running(), pinned(self._options.floatX):
                    if needs.op in self._hosted and stages is self.stages:
                        raise
                    self._hosted.add(needs.op)
                    self._cut()

    def _run_stages(self, arguments: Sequence[Any], finished: dict[Apply, list[np.ndarray]]) -> list[Any]:
        if len(stages := self.stages) == 1 and isinstance(stages[0], Stage):
            return stages[0].run(arguments)
        with self._running():
            if self._running_in == os.getpid():  # The two calls would share the cells between stages.
                cause = "this function is called from inside one of its own calls"
                raise RuntimeError(blame(cause, "call a second function, compiled alike"))
            try:
                self._running_in = os.getpid()
                for stage in self.stages[:-1]:
                    if isinstance(stage, HostedStage):
                        stage.run(arguments, finished)
                    else:
                        stage.run(arguments)
                return self._last.run(arguments)
            finally:
                self._running_in = None
                for variable, cell in self._passed.items():
                    cell.slot[0] = _empty(variable)
