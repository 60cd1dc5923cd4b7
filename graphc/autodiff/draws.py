"""Finds random draws whose parameters vary, which have no derivative in either mode.

An integer draw, or a flat step after a draw, would otherwise pass for a slope of zero, although the expected
value is not flat.
"""

from __future__ import annotations

from collections.abc import Collection, Container, Sequence

from ..core import FLOATS, Apply, Variable, toposort
from ..core.control.inlining import Inlined
from ..core.control.loops import Scan
from ..core.ops.markers import Identity
from ..core.ops.random import Sample
from ..core.walk import variables_under, with_inputs
from ..errors import NullTypeGradError, report
from ..runtime.plan import Site


def draw_error(site: Site | None) -> NullTypeGradError:
    cause = "a random draw has no gradient with respect to its distribution's parameters"
    fix = "pass the draw in consider_constant, or scale a standard one, as in avg + std * rng.normal(size)"
    return NullTypeGradError(report(site, cause, fix))


def _felt_by(outputs: Sequence[Variable], stop: Collection[Variable] = ()) -> set[Variable]:
    """Give the variables that reach the outputs by a path that no `zero_grad` cuts."""
    felt = set(outputs)
    for x in reversed(variables_under(outputs, stop)):
        if x in felt and x.owner and x not in stop and x.owner.op != Identity("zero"):
            felt.update(x.owner.inputs[k] for k in x.owner.op.connected(x.owner, x.index))
    return felt


def draw_under(outputs: Sequence[Variable], varying: Collection[Variable]) -> Apply | None:
    """Give a draw that the outputs depend on, and whose parameters depend on one of `varying`."""
    felt, moving = _felt_by(outputs, varying), set(varying)
    for node in toposort(outputs, varying):
        sources = ([node.inputs[k] for k in node.op.connected(node, x.index)] for x in node.outputs)
        moved = [x for x, own in zip(node.outputs, sources, strict=True) if not moving.isdisjoint(own)]
        moving.update(moved)
        if draw := draw_in(node, [x for x in moved if x in felt], moving):
            return draw
    return None


def draw_in(node: Apply, read: Sequence[Variable], varying: Container[Variable]) -> Apply | None:
    """Give such a draw that the node is or encloses, for these of its outputs, which vary."""
    match op := node.op:
        case Sample() if read:
            return node
        case Inlined():  # A float result may have a derivative of the user's choosing.
            if read := [x for x in read if op.is_transparent or x.dtype not in FLOATS]:
                inputs = [x.type() for x in node.inputs]
                results = op.inlined(with_inputs(node, inputs))
                moving = {inner for inner, x in zip(inputs, node.inputs, strict=True) if x in varying}
                return draw_under([results[x.index] for x in read], moving)
        case Scan() if read:
            roots = {op.results[x.index]: None for x in read}
            while True:  # A state that is felt brings in the earlier steps.
                felt = _felt_by([*roots])
                earlier = {new: None for old, new in zip(op.carry, op.following, strict=True) if old in felt}
                if earlier.keys() <= roots.keys():
                    break
                roots |= earlier
            outer = [*node.outputs[: len(op.carry)], *node.inputs[len(op.carry) :]]
            return draw_under([*roots], {x for x, y in zip(op.inputs, outer, strict=False) if y in varying})
    return None
