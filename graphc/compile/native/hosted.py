"""A node that Python runs: a host callback, or a loop or a branch that no plan can hold."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...core import Apply
from ...core.control.bodies import Compiler, ControlFlowOp, Run, host_calls
from ...core.interpreter import Evaluate, evaluate_node
from ...runtime.device import Cell
from ...runtime.plan import Plan
from ..observer import Observer

Operands = Callable[[Sequence[Any]], list[np.ndarray]]  # From a call's arguments, values on the host.


class HostedStage:
    """Leaves the outputs of `node` in `cells`. `callbacks` are the host callbacks that it is or encloses."""

    plans: Sequence[Plan] = ()

    def __init__(
        self,
        node: Apply,
        operands: Operands,
        cells: Sequence[Cell],
        compile: Compiler,
        observers: Sequence[Observer],
    ) -> None:
        self.node, self.operands, self.cells = node, operands, cells
        self.callbacks = host_calls([node])
        self._compile = compile
        self._call: Evaluate = evaluate_node
        for observer in observers:
            self._call = observer.wrap_callback(self._call)

    @functools.cached_property
    def _drive(self) -> Run:
        node = self.node
        if not isinstance(node.op, ControlFlowOp):
            return functools.partial(self._call, node)
        drive = node.op.driver(node, self._compile)
        # Copies, since a loop of no steps returns its operands, which an update may then overwrite.
        return lambda values: [np.array(value, order="C") for value in drive(values)]

    def run(self, arguments: Sequence[Any], finished: dict[Apply, list[np.ndarray]]) -> None:
        """Run the node.

        A call that has to start again finds in `finished` what has run, and so repeats no side effect.
        """
        if self.node not in finished:
            finished[self.node] = self._drive(self.operands(arguments))
        for cell, value in zip(self.cells, finished[self.node], strict=True):
            cell.slot[0] = value
