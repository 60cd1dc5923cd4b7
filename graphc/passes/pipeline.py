"""Stabilisation and optimisation, for graphs that may hold loops and branches."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

from ..core.control.bodies import SIZE_ERRORS
from ..core.control.branches import enclose_branches
from ..core.control.inlining import inline
from ..core.control.loops import Loop, Scan
from ..core.op import ShapeGuards
from ..core.ops.elemwise import Elemwise
from ..core.ops.slicing import WHOLE, Slice
from ..core.ops.views import Rebroadcast, rebroadcast
from ..core.shapes import Inferred, infer_shapes
from ..core.variable import Apply, Constant, Variable
from ..core.walk import rebuild, toposort
from ..runtime.extents import Extent, Shape
from ..stability import stabilize
from . import optimize
from .callbacks import lift_callbacks, merge_callbacks
from .loop_merging import merge_loops
from .loop_motion import build_with_epilogue, move_before
from .sums import factor_sums


def prepare(outputs: Sequence[Variable]) -> list[Variable]:
    """The graph as every back end is to understand it: stabilised, and with lazy branches."""

    def in_loop(node: Apply) -> Sequence[Variable]:
        if not isinstance(node.op, Scan):
            return node.outputs
        return node.op.with_bodies(node, lambda results, _: prepare(results))

    outputs = merge_callbacks(expand_markers(factor_sums(stabilize(inline(outputs)))))
    outputs, lifted = lift_callbacks(rebuild(outputs, change=in_loop))
    return enclose_branches([*outputs, *lifted])[: len(outputs)]


def expand_markers(outputs: Sequence[Variable]) -> list[Variable]:
    """Spell out the scalar operations that exist only for their derivatives."""

    def expand(node: Apply) -> Sequence[Variable]:
        if not isinstance(node.op, Elemwise) or node.op.expansion is None:
            return node.outputs
        result = node.op.expansion(*node.inputs)
        result.name = node.output.name
        return [result]

    return rebuild(outputs, change=expand)


def _use_final_carry(node: Apply) -> Sequence[Variable]:
    """`history[-1]` is the carry that the loop ends with, so nothing need keep the history."""
    match node:
        case Apply(Slice((None, *rest)), [history, Constant() as index, *bounds]) if index.data == -1:
            if history.owner and isinstance(history.owner.op, Rebroadcast):
                history = history.owner.inputs[0]
            match history.owner:
                case Apply(Scan(stop=None, reverse=False) as op) as loop if history.index >= len(op.carry):
                    if (row := op.results[history.index]) in op.following:
                        final = loop.outputs[op.following.index(row)]
                        part = final if set(rest) <= {WHOLE} else Slice(tuple(rest))(final, *bounds)
                        return [rebroadcast(part, node.output.broadcastable)]
    return node.outputs


def _optimize(outputs: Sequence[Variable], move_work: bool) -> list[Variable]:
    """Branches are left as they are, since their shape errors are needed until they are lowered."""
    outputs = optimize(outputs)
    if not any(isinstance(node.op, Scan) for node in toposort(outputs)):
        return outputs

    def improve(node: Apply) -> Sequence[Variable]:
        if not isinstance(node.op, Scan):
            return node.outputs
        loop = Loop.of(node)
        loop = loop.with_results(_optimize(loop.results, move_work))
        return build_with_epilogue(move_before(loop)) if move_work else loop.build().all

    return optimize(rebuild(merge_loops(rebuild(outputs, change=_use_final_carry)), change=improve))


class Optimised:
    """A graph, and the faster one to run in its place."""

    def __init__(self, written: Sequence[Variable]) -> None:
        self.written = written
        self.outputs = _optimize(written, move_work=True)

    @cached_property
    def _unmoved(self) -> list[Variable]:
        return _optimize(self.written, move_work=False)

    def for_sizes(
        self, shapes: Mapping[Variable, Shape], values: Mapping[Variable, Extent], guards: ShapeGuards
    ) -> tuple[list[Variable], Inferred]:
        """The outputs to compute at some sizes, and all that is known of them."""
        # Shapes are checked on the graph as written, so no rewrite can hide a mistake or misplace its line.
        infer_shapes(self.written, shapes, values, guards)
        try:
            return self.outputs, infer_shapes(self.outputs, shapes, values, guards)
        except SIZE_ERRORS:  # In work taken from a loop that makes no steps, where it is no mistake.
            return self._unmoved, infer_shapes(self._unmoved, shapes, values, guards)
