"""Carries the `masks` of unused samples into the backward loop, from step to step, and out again."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from ..core import Apply, Variable, is_encoded, leaves, rebuild, toposort
from ..core.constants import is_zeros
from ..core.control.loops import Carry, Loop, element_of
from ..core.ops.elemwise import cast
from ..core.ops.gathering import Gather
from ..core.ops.reduction import Cumulative, reduce
from ..core.ops.scalar import AND, OR, SELECT
from ..core.ops.slicing import Slice, take_slice
from ..core.ops.views import DimShuffle, Rebroadcast, with_rank
from ..core.walk import under
from .choices import SEVERAL, Slices
from .masks import Mask, chosen_by, unused
from .products import from_the_end


def entering(mask: Mask | None, g: Variable, is_recurrent: bool) -> Mask | None:
    """Give the mask of a history's gradient, with a row for each step, if it is worth its cost there."""
    if mask is None or not mask.is_of_samples:
        return None
    if mask.axes <= {0} and isinstance(mask.origin, Slices) and is_recurrent and mask.origin.take_the_last:
        return None  # The last step depends on all the others.
    return mask.moved(mask.spread(g, {0, *mask.axes}))


def last_row(mask: Mask | None) -> Mask | None:
    return mask and mask.moved(take_slice(mask.used, [-1]))


def _chooses_samples(loop: Loop) -> bool:
    return any(
        node.op is SELECT and chosen_by(node.inputs[0], 1).is_of_samples for node in toposort(loop.results)
    )


def _moves_nothing(node: Apply) -> bool:
    if isinstance(node.op, DimShuffle) and node.output.ndim == node.inputs[0].ndim:
        return all(axis in (place, "x") for place, axis in enumerate(node.op.order))
    return isinstance(node.op, Rebroadcast)


class StepMasks:
    """The masks of one backward step. `rows` are those of the histories, and `finals` of the last carries.

    Each carry is first taken to have a mask. `revise` drops those for which the step then gives none.
    """

    def __init__(
        self,
        loop: Loop,
        starts: Mapping[Variable, Variable],
        finals: Mapping[Variable, Mask | None],
        rows: Sequence[Mask | None],
    ) -> None:
        self.loop = loop
        self.rows = [mask and Mask(element_of(mask.used), SEVERAL, True) for mask in rows]
        self.sequences = {
            row.used: mask.used for row, mask in zip(self.rows, rows, strict=True) if row and mask
        }
        given = [mask for mask in (*self.rows, *finals.values()) if mask]
        chooses = _chooses_samples(loop)
        self.starts: dict[Variable, Variable] = {}
        for x, g in starts.items() if given or chooses else ():
            axes = {axis for mask in given for axis in mask.axes} | ({0} if chooses and x.ndim > 1 else set())
            axes = {axis for axis in axes if axis < x.ndim and not x.broadcastable[axis]}
            if is_encoded(x) or is_encoded(g):
                continue
            if x not in finals:
                self.starts[x] = unused(g, axes)
            elif final := finals[x]:
                self.starts[x] = final.spread(g, axes)
        self.carried = {x: Mask(start.type(), SEVERAL, True) for x, start in self.starts.items()}

    def revise(self, unmasked: Collection[Variable]) -> bool:
        """Drop the masks of some carries, and say whether that changes anything."""
        count = len(self.carried)
        self.carried = {x: mask for x, mask in self.carried.items() if x not in unmasked}
        return len(self.carried) < count

    def carry(self, x: Variable, g: Variable, before: Mask | None) -> Carry:
        """Give the carry for the mask of x, whose gradient is g. `before` is None if no step reads x."""
        own = self.carried[x]
        return Carry(own.used, self.starts[x], before.spread(g, own.axes) if before else unused(g, own.axes))

    def _rows_that_bound(self, carries: Sequence[Carry]) -> list[Variable] | None:
        """Give the rows' masks that reach the carries, if a step only joins or narrows those it is given."""
        rows = set(self.sequences)
        within, following = {*rows, *(c.inner for c in carries)}, [c.following for c in carries]
        for node in toposort(following):
            if (
                (node.op is AND and not within.isdisjoint(node.inputs))
                or ((node.op is OR or _moves_nothing(node)) and within.issuperset(node.inputs))
                or is_zeros(node.outputs[0])
            ):
                within.add(node.output)
        if not within.issuperset(following) or len({c.inner.type for c in carries}) != 1:
            return None
        model = carries[0].inner
        return [
            x
            for x in leaves(following)
            if x in rows
            and x.ndim == model.ndim
            and all(a or not b for a, b in zip(x.broadcastable, model.broadcastable, strict=True))
        ]

    def added_to(self, backward: Loop, carries: Sequence[Carry]) -> tuple[Loop, Variable | None]:
        """Give the backward loop with the masks of its carries, and their last value if that needs no loop.

        Mostly a sample is in use up to the last step whose result is. That is worked out beforehand, so that
        the masks add nothing to a step.
        """
        if (rows := self._rows_that_bound(carries)) is None:
            return replace(backward, carries=[*backward.carries, *carries]), None
        start = functools.reduce(OR, [c.initial for c in carries])
        if not rows:
            inner, last = start.type(), start
            backward = replace(backward, constants=backward.constants | {inner: start})
        else:
            counts = cast(functools.reduce(OR, [self.sequences[x] for x in rows]), "int32")
            later = from_the_end("sum", counts, 0) if backward.reverse else Cumulative("sum", 0)(counts)
            used = OR(later > 0, with_rank(start, counts.ndim))
            inner, last = element_of(used), OR(start, reduce("top", used, [0]))
            backward = replace(backward, sequences=backward.sequences | {inner: used})
        return backward.with_results(rebuild(backward.results, {c.inner: inner for c in carries})), last

    def leaves(self, x: Variable, mask: Mask) -> bool:
        """Say whether the mask of a sequence or a constant is of use after the loop, and cheap to gather."""
        if not mask.is_of_samples or isinstance(mask.origin, Slices) or is_encoded(x):
            return False
        # The mask of a table that each step looks into would be as long as the table, at each step.
        return x in self.loop.sequences or not any(
            isinstance(node.op, Slice | Gather) and under(node.inputs[0], DimShuffle, Rebroadcast) is x
            for node in toposort(self.loop.results)
        )

    def total(self, x: Variable, mask: Mask) -> Carry:
        """Give the carry that gathers what any step uses of a constant."""
        nothing = unused(self.loop.constants[x], mask.axes)
        inner = nothing.type()
        return Carry(inner, nothing, OR(inner, mask.used))
