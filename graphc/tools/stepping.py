"""An interpreter that lets every node be watched as it runs, inside loops and branches too."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..core.control.bodies import Enclosing, Run
from ..core.interpreter import Evaluate, Interpreter, evaluate_node
from ..core.variable import Apply, Variable


class Stepper:
    """`interpreter` stands wherever the class `Interpreter` would. `plain` runs the nodes with no bodies."""

    def __init__(self, plain: Evaluate = evaluate_node) -> None:
        self._plain = plain

    def interpreter(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Run:
        return Interpreter(inputs, outputs, self.evaluate)

    def evaluate(self, node: Apply, values: Sequence[np.ndarray]) -> list[np.ndarray]:
        if isinstance(node.op, Enclosing):
            return node.op.driver(node, self.interpreter)(values)
        return self._plain(node, values)
