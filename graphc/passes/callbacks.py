"""Keeps each host callback to one run, although gradients and branches make copies of the code around it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence

from ..core import Apply, Constant, Variable, rebuild, toposort
from ..core.control.bodies import downstream, host_calls
from ..core.control.branches import IfElse, paths_to, placeholder_for, where_needed
from ..core.control.loops import Scan
from ..core.rewriting import Rules, rewrite
from ..core.substitution import substitute
from .loop_merging import group_of, merge_loops


def _twins_of(node: Apply) -> Hashable | None:
    """Return a key that twin loops share.

    Loops that were made from one `scan`, for its gradient or for a stable form, share its variables.
    """
    if not isinstance(node.op, Scan) or not (calls := host_calls([node])):
        return None
    given = dict(zip(node.op.inputs, node.inputs, strict=False))
    own = tuple((x, given[x]) for x in node.op.carry[:1] + node.op.sequences[:1])  # `Rop` adds further ones.
    return group_of(node), own or calls[0].op


def _count_loops(outputs: Sequence[Variable]) -> int:
    return sum(isinstance(node.op, Scan) for node in toposort(outputs))


def merge_callbacks(outputs: Sequence[Variable]) -> list[Variable]:
    """Merge equal host callbacks, and the twin loops around them, before branches set them apart."""
    if not host_calls(toposort(outputs)):
        return list(outputs)
    while True:  # What follows a pair of twins may be a pair too, once they are one.
        outputs = rewrite(outputs, Rules())
        merged = merge_loops(outputs, _twins_of)
        if _count_loops(merged) == _count_loops(outputs):
            return outputs
        outputs = merged


def _in_several_branchings(outputs: Sequence[Variable]) -> list[Apply]:
    """Give the callbacks, in order, that lie in the branches of more than one `ifelse`."""
    paths, readers = paths_to(outputs), defaultdict(set)
    for node in toposort(outputs):
        if isinstance(node.op, IfElse):
            for inner in toposort(node.inputs[1:]):
                readers[inner].add(node)
    return [n for n in toposort(outputs) if () not in paths[n] and len(readers[n]) > 1 and host_calls([n])]


def lift_callbacks(outputs: Sequence[Variable]) -> tuple[list[Variable], list[Variable]]:
    """Give each callback that several branchings need an `ifelse` of its own, from which they all read.

    The second result holds the outputs of those, which must be computed whichever branches are taken.
    """
    if not host_calls(toposort(outputs)) or not (callbacks := _in_several_branchings(outputs)):
        return list(outputs), []
    paths, lifted = paths_to(outputs), []
    new: dict[Variable, Variable] = {}

    for node in callbacks:
        # A condition that follows from a callback cannot decide whether to run it.
        later = downstream(
            [x for other in callbacks[callbacks.index(node) :] for x in other.outputs], outputs
        )
        early = [path for path in paths[node] if later.isdisjoint(condition for condition, _ in path)]
        usable = [tuple((substitute([c], new)[0], taken) for c, taken in path) for path in early]
        results = substitute(node.outputs, new)
        has_run, *kept = where_needed(
            [Constant(True), *results], usable, [Constant(False), *map(placeholder_for, results)]
        )
        lifted += [has_run, *kept]
        if len(early) < len(paths[node]):
            kept = IfElse().make_node(has_run, *kept, *results).outputs
        new.update(zip(node.outputs, kept, strict=True))
    return rebuild(outputs, new), lifted
