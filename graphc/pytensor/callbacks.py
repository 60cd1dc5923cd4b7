"""Runs a PyTensor node by its own `perform`, as a host callback."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..core import Apply, TensorType, Variable
from ..core.ops.host import HostOp
from .values import decoded, encoded, type_of


@dataclass(frozen=True, eq=False)
class Perform(HostOp):
    """Takes and gives what the PyTensor node `original` does."""

    original: Any

    @property
    def name(self) -> str:
        return str(self.original.op)

    def types(self, *inputs: Variable) -> list[TensorType]:
        return list(map(type_of, self.original.outputs))

    @functools.cached_property
    def _thunk(self) -> tuple[Any, list[list[Any]], list[list[Any]]]:
        """Give the thunk, and the cells of its inputs and outputs."""
        node = self.original
        cells: dict[Any, list[Any]] = {x: [None] for x in (*node.inputs, *node.outputs)}
        computed = {x: [x not in node.outputs] for x in cells}
        thunk = node.op.make_thunk(node, cells, computed, [], impl="py")
        return thunk, [cells[x] for x in node.inputs], [cells[x] for x in node.outputs]

    def call(self, node: Apply, *values: Any) -> Sequence[Any]:
        (thunk, inputs, outputs), original = self._thunk, self.original
        destroyed = {k for places in original.op.destroy_map.values() for k in places}
        try:
            for k, (cell, value) in enumerate(
                zip(inputs, map(decoded, original.inputs, values), strict=True)
            ):
                cell[0] = copy.deepcopy(value) if k in destroyed else value
            thunk()
            return [encoded(x, cell[0]) for x, cell in zip(original.outputs, outputs, strict=True)]
        finally:
            for cell in inputs + outputs:
                cell[0] = None
