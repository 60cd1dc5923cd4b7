"""What changes in a function's graph when it runs as one rank of several."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ..core import FLOATS, Apply, Trait, Variable, rebuild, toposort
from ..core.control.bodies import ControlFlowOp
from ..core.ops.averaging import MeanOverRanks
from ..core.ops.random import WORD, RandomBits
from ..runtime import job

_KEY_STEP = 0x85EBCA6B  # It is odd, so no two ranks get one key.


def is_arithmetic(node: Apply) -> bool:
    """Say whether all ranks have this node.

    What is left out may depend on the rank, through the bounds of a shard or the dtype of a literal.
    """
    return not node.has(Trait.CONVERTS | Trait.STRIDED) and any(x.dtype in FLOATS for x in node.outputs)


def adapt_to_rank(outputs: Sequence[Variable], ranks: job.Job | None) -> list[Variable]:
    """Give this rank its own random bits, and each mean a turn, in the order in which they can be ready.

    The rank enters the generator's key and not its state, so a checkpoint suits any number of ranks. Turns
    are given before the optimiser runs, since what that does may depend on the rank.
    """
    if not ranks:
        return list(outputs)
    counter, shift = itertools.count(), np.array(ranks.rank * _KEY_STEP % WORD * WORD, "uint64")

    def adapted(outputs: Sequence[Variable]) -> list[Variable]:
        turns = iter(_turns(outputs, counter))

        def change(node: Apply) -> Sequence[Variable]:
            if isinstance(node.op, ControlFlowOp):
                return node.op.with_bodies(node, lambda results, _: adapted(results))
            if isinstance(node.op, MeanOverRanks):
                return [MeanOverRanks(next(turns), job=ranks)(*node.inputs)]
            if isinstance(node.op, RandomBits) and shift:
                return [node.op(node.inputs[0] + shift, *node.inputs[1:])]
            return node.outputs

        return rebuild(outputs, change=change)

    return adapted(outputs)


def _turns(outputs: Sequence[Variable], counter: itertools.count[int]) -> list[int]:
    """Give the means their turns, in topological order.

    The last layer's gradient has the shortest path, and goes first.
    """
    depth: dict[Variable, int] = defaultdict(int)
    means = []
    for node in toposort(outputs):
        longest = max((depth[x] for x in node.inputs), default=0)
        depth.update(dict.fromkeys(node.outputs, longest + is_arithmetic(node)))
        means += [node.output] if isinstance(node.op, MeanOverRanks) else []
    turn_of = dict(zip(sorted(means, key=depth.__getitem__), counter, strict=False))
    return [turn_of[x] for x in means]
