"""An interpreter that lets every node be watched as it runs, inside loops and branches too."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..core import Apply, Variable
from ..core.control.bodies import ControlFlowOp, Run
from ..core.interpreter import Evaluate, Interpreter, evaluate_node


class Stepper:
    """Passes every node through `evaluate`, inside bodies too. `plain` runs the nodes that have none."""

    def __init__(self, plain: Evaluate = evaluate_node) -> None:
        self._plain = plain

    def interpreter(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Run:
        return Interpreter(inputs, outputs, self.evaluate)

    def evaluate(self, node: Apply, values: Sequence[np.ndarray]) -> list[np.ndarray]:
        if isinstance(node.op, ControlFlowOp):
            return node.op.driver(node, self.interpreter)(values)
        return self._plain(node, values)
