"""Runs a graph node by node on NumPy. It is the reference that every back end is tested against."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from ..runtime.extents import Shape, product
from ..runtime.headroom import require_memory
from .op import ShapeGuards
from .traits import Trait
from .variable import Apply, Constant, Variable
from .walk import leaves, toposort

_LARGEST_VIEW = 1 << 59  # Elements. A strided view takes no memory.

Evaluate: TypeAlias = Callable[[Apply, Sequence[np.ndarray]], list[np.ndarray]]


def result_shapes(node: Apply, values: Sequence[np.ndarray]) -> list[Shape]:
    """Give the shapes of a node's outputs on these inputs, or raise if theirs clash."""
    sizes = [int(size) for size in values[len(values) - len(node.op.size_inputs(node)) :]]
    return node.op.shapes(node, [value.shape for value in values], sizes, ShapeGuards())


def evaluate_node(node: Apply, values: Sequence[np.ndarray]) -> list[np.ndarray]:
    if not node.op.checks_own_shapes:
        elements = product(result_shapes(node, values)[0])
        if isinstance(elements, int) and elements > (_LARGEST_VIEW if node.has(Trait.STRIDED) else 1 << 20):
            require_memory(elements * np.dtype(node.outputs[0].dtype).itemsize)
    with np.errstate(all="ignore"):
        results = zip(node.op.compute(node, *values), node.outputs, strict=True)
        return [np.asarray(result).astype(output.dtype, copy=False) for result, output in results]


class Interpreter:
    """Runs a graph on NumPy. Results may share memory with the arguments, constants and each other."""

    def __init__(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        evaluate: Evaluate = evaluate_node,
    ) -> None:
        self.inputs, self.outputs, self._evaluate = inputs, outputs, evaluate
        self.nodes = toposort(outputs, set(inputs))
        self.constants: dict[Variable, np.ndarray] = {
            v: v.data for v in leaves(outputs, set(inputs)) if isinstance(v, Constant)
        }
        self.last_reader: dict[Variable, Apply | None] = {v: node for node in self.nodes for v in node.inputs}
        self.last_reader.update(dict.fromkeys(outputs))

    def __call__(self, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
        values: dict[Variable, np.ndarray] = {
            **self.constants,
            **dict(zip(self.inputs, arguments, strict=True)),
        }
        for node in self.nodes:
            results = self._evaluate(node, [values[source] for source in node.inputs])
            for output, result in zip(node.outputs, results, strict=True):
                values.setdefault(output, result)
            for source in node.inputs:
                if self.last_reader[source] is node:
                    values.pop(source, None)
        return [values[output] for output in self.outputs]
