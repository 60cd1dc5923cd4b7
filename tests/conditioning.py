"""Follows a graph's values over several calls, to tell how closely two back ends must agree on them.

Each value is computed twice: plainly, and with a rounding error added after every inexact operation.
Where the two drift apart the graph is ill-conditioned, and no fair tolerance exists.
"""

from dataclasses import dataclass

import numpy as np

from graphc.core.control.bodies import ControlFlowOp
from graphc.core.control.branches import IfElse
from graphc.core.control.loops import Scan
from graphc.core.interpreter import evaluate_node
from graphc.core.ops.composite import LogSumExp, Softmax
from graphc.core.ops.elemwise import Elemwise
from graphc.core.variable import Constant
from graphc.core.walk import toposort
from graphc.errors import ShapeError
from graphc.passes.branches import enclose_branches

TOLERANCES = {"float16": 0.04, "float32": 3e-5, "float64": 1e-12}
MARGIN = 10  # Between the drift that is seen and the tolerance.
LARGEST, MOST_ELEMENTS = 1000, 40_000
GRID, LARGEST_EXACT = 16, 64  # Sums and products of small multiples of 1/16 never round, in any order.

JUMPS = {
    *("eq", "ne", "lt", "le", "gt", "ge", "sign", "floor", "ceil", "trunc", "rint", "round_away"),
    *("floordiv", "mod", "argmax", "argmin", "argsort"),
}
EXACT_SCALAR_OPS = JUMPS | {"add", "sub", "mul", "neg", "abs", "maximum", "minimum", "select"}


class Unsuitable(Exception):
    """The expression fails on these values, or back ends may fairly disagree on it."""


@dataclass
class Trace:
    plain: list  # An array for each call.
    noisy: list
    tolerance: float  # 0 for a value that every back end must compute exactly.


class Tracer:
    def __init__(self, calls, most_elements=MOST_ELEMENTS):
        self.calls, self.most_elements = calls, most_elements
        self.traces, self.rng = {}, np.random.RandomState(0)

    def give(self, variable, arrays):
        self.traces[variable] = Trace(arrays, arrays, 0.0)

    def follow(self, variable):
        for node in toposort([variable], self.traces):
            sources = [self._known(source) for source in node.inputs]
            with np.errstate(all="ignore"):
                self.traces.update(zip(node.outputs, self._step(node, sources), strict=True))
        return self._known(variable)

    def _known(self, variable):
        if isinstance(variable, Constant):
            self.give(variable, [variable.data] * self.calls)
        return self.traces[variable]

    def _step(self, node, sources):
        tolerance = (
            0.0 if node.op.name == "dim" else max((source.tolerance for source in sources), default=0.0)
        )
        if tolerance and (node.op.name in JUMPS or any(y.dtype not in TOLERANCES for y in node.outputs)):
            raise Unsuitable("a jump in a rounded value")
        plain = self._evaluate(node, [source.plain for source in sources])
        if any(array.size > self.most_elements for arrays in plain for array in arrays):
            raise Unsuitable("too many elements")
        if all(y.dtype not in TOLERANCES for y in node.outputs):
            return [Trace(arrays, arrays, 0.0) for arrays in plain]
        self.check_range(node, sources, plain)
        if not tolerance and self.is_exact(node, sources, plain[0]):
            return [Trace(arrays, arrays, 0.0) for arrays in plain]
        operands = [source.noisy for source in sources]
        if isinstance(node.op, ControlFlowOp):  # A loop may amplify the errors that arise inside it.
            operands = [list(map(self._disturb, arrays)) for arrays in operands]
        traces = []
        for y, arrays, others in zip(node.outputs, plain, self._evaluate(node, operands), strict=True):
            allowed = max(tolerance, TOLERANCES.get(y.dtype, 0.0))
            traces.append(Trace(arrays, list(map(self._disturb, others)), allowed))
            for a, b in zip(arrays, traces[-1].noisy, strict=True):
                if not np.allclose(b, a, allowed / MARGIN, allowed / MARGIN, equal_nan=True):
                    raise Unsuitable("ill-conditioned")
        return traces

    def check_range(self, node, sources, results):
        if not all((abs(array) <= LARGEST).all() for arrays in results for array in arrays):
            raise Unsuitable("too large, or not finite")

    def is_exact(self, node, sources, results):
        """Whether every back end must give these very results, from exact operands."""
        op = node.op
        if isinstance(op, Softmax | LogSumExp | ControlFlowOp):
            return False
        if isinstance(op, Elemwise) and op.name not in EXACT_SCALAR_OPS:
            return False
        return all((~np.isfinite(x) | (abs(x) <= LARGEST_EXACT) & (x * GRID % 1 == 0)).all() for x in results)

    def _evaluate(self, node, operands):
        """For each output, an array for each call."""
        count = len(node.outputs)
        if isinstance(node.op, Scan):  # For the branches in its step.
            node = node.op.with_bodies(node, lambda results, _: enclose_branches(results))[0].owner
        try:
            calls = [
                (values[1 : 1 + count] if values[0] else values[1 + count :])
                if isinstance(node.op, IfElse)
                else evaluate_node(node, values)
                for values in zip(*operands, strict=True)
            ]
        except (ShapeError, IndexError, ZeroDivisionError) as error:
            raise Unsuitable(str(error)) from error
        return [list(arrays) for arrays in zip(*calls, strict=True)]

    def _disturb(self, array):
        if array.dtype.kind != "f":
            return array
        error = self.rng.uniform(-1.5, 1.5, array.shape) * float(np.finfo(array.dtype).eps)
        return np.asarray(array * (1 + error), array.dtype)
