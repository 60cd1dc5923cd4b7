"""Chooses the rewrites that pay only at some sizes, when a plan is built. Each choice leaves a guard.

| Where                                                        | Rewrite                              |
|--------------------------------------------------------------|--------------------------------------|
| Hoisting from a loop would take far more memory than its job | `loop_blocking.in_blocks`            |
| A loop changes a few rows of a table                         | `tables.written_after_loop`          |
| A branch does                                                | `tables.written_after_branch`        |
| A lookup reads a few elements of a product                   | `narrowing.looked_up_early`          |
| A product reads the gradient of such a lookup                | `narrowing.scattered_late`           |
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core import Apply, Variable, toposort
from ..core.control.bodies import SIZE_ERRORS, data_inputs
from ..core.control.branches import Cond
from ..core.control.loops import Loop, Scan
from ..core.op import ShapeGuards
from ..core.ops.contraction import Contract
from ..core.ops.gathering import Gather, Scatter
from ..core.ops.slicing import SetSlice
from ..core.ops.views import Rebroadcast, rebroadcast
from ..core.shapes import Inferred
from ..core.walk import rebuild_with_originals, under
from ..runtime.extents import Extent, less, product
from .loop_blocking import in_blocks
from .loop_motion import stacked_by_motion
from .narrowing import as_few_elements, looked_up_early, scattered_late, way_to_product
from .simplify import dissolve_composites, simplify
from .tables import rows_in_use, unwritten, written_after_branch, written_after_loop

MOST_HOISTED_BYTES = 64 << 20  # A block holds at most half of this.
LEAST_TABLE_BYTES = 256 << 10  # Copying a smaller one costs less than the kernels that would spare it.
_FEW = 4  # One thing is small beside another if it is less by this factor.


class Choice(NamedTuple):
    """`rewrite` gives a node's outputs, from the node and the `arguments`."""

    rewrite: Callable[..., Sequence[Variable]]
    arguments: tuple[Any, ...]


def _bytes(variables: Collection[Variable], known: Inferred) -> Extent:
    return sum(product(known.shapes[x]) * np.dtype(x.dtype).itemsize for x in variables)


def _fitted_loop(node: Apply, tables: Sequence[int], length: int | None) -> Sequence[Variable]:
    def build(loop: Loop, tables: Sequence[int] = tables) -> list[Variable]:
        if tables:
            return written_after_loop(loop, tables[0], functools.partial(build, tables=tables[1:]))
        return loop.build().all if length is None else in_blocks(loop, length)

    return build(Loop.of(node))


def _for_loop(
    node: Apply, read: Collection[int], steps: Extent, step: Inferred, guards: ShapeGuards
) -> Choice | None:
    op = node.op
    assert isinstance(op, Scan)
    loop, live, tables, length = Loop.of(node), op.live(read), [], None
    for position, carry in enumerate(loop.carries):
        if carry.initial.owner is None and (indices := rows_in_use(loop, position)):
            used = steps * sum(product(step.shapes[x]) for x in indices)
            is_large = guards.holds(less(LEAST_TABLE_BYTES, _bytes([carry.inner], step)))
            if is_large and guards.holds(less(_FEW * used, step.shapes[carry.inner][0])):
                tables.append(position)
    held = {*op.sequences, *(op.results[k] for k in read if k >= len(op.carry))}
    hoisted = _bytes(live.intersection(stacked_by_motion(loop)) - held, step)
    if guards.holds(less(MOST_HOISTED_BYTES, steps * hoisted)) and guards.holds(
        less(_FEW * _bytes(held, step), hoisted)
    ):
        length = 1
        while guards.holds(less(4 * length * hoisted, MOST_HOISTED_BYTES // 2)):
            length *= 4
    return Choice(_fitted_loop, (tuple(tables), length)) if tables or length else None


def _simplified_sides(op: Cond) -> list[list[Variable]]:
    return [simplify(dissolve_composites(side)) for side in (op.then, op.otherwise)]


def _fitted_branch(node: Apply, positions: Sequence[int]) -> Sequence[Variable]:
    assert isinstance(node.op, Cond)
    return written_after_branch(node, _simplified_sides(node.op), positions)


def _for_branch(node: Apply, known: Inferred, guards: ShapeGuards) -> Choice | None:
    op = node.op
    assert isinstance(op, Cond)
    large = [
        k
        for k, x in enumerate(node.outputs)
        if x.ndim
        and any(unwritten(side[k]) in op.inputs for side in (op.then, op.otherwise))
        and guards.holds(less(LEAST_TABLE_BYTES, _bytes([x], known)))
    ]
    if not large:
        return None
    then, otherwise = _simplified_sides(op)
    positions = tuple(
        k
        for k in large
        if (table := unwritten(then[k])) in op.inputs
        and table is unwritten(otherwise[k])
        and not then[k] is otherwise[k] is table
    )
    if not positions:
        return None
    try:
        shapes = [known.shapes[x] for x in node.inputs]
        op.infer_branch([*op.then, *op.otherwise], shapes, known.sizes(node), guards)
    except SIZE_ERRORS:
        return None
    return Choice(_fitted_branch, (positions,))


def _fitted_lookup(node: Apply, way: Sequence[int]) -> Sequence[Variable]:
    assert isinstance(node.op, Gather)
    return [looked_up_early(node.inputs[0], node.op.axis, node.inputs[1:], way)]


def _have_one_shape(indices: Sequence[Variable], known: Inferred) -> bool:
    return len({(known.shapes[index], index.broadcastable) for index in indices}) == 1


def _pick_few(x: Variable, first: int, indices: Sequence[Variable], known: Inferred) -> Extent:
    """Give the condition under which indices, from the axis `first` on, pick only a small part of x."""
    # A product of single rows does far fewer multiplications in a second than one of matrices.
    few = _FEW if len(indices) == 1 else _FEW**3
    return less(few * product(known.shapes[indices[0]]), product(known.shapes[x][first:][: len(indices)]))


def _for_lookup(
    node: Apply, readers: Counter[Variable], known: Inferred, guards: ShapeGuards
) -> Choice | None:
    assert isinstance(node.op, Gather)
    x, *indices = node.inputs
    if (way := way_to_product(x, readers)) is None or not _have_one_shape(indices, known):
        return None
    is_few = guards.holds(_pick_few(x, node.op.axis, indices, known))
    return Choice(_fitted_lookup, (way,)) if is_few else None


def _for_product(node: Apply, known: Inferred, guards: ShapeGuards) -> Choice | None:
    for place, x in enumerate(node.inputs):
        if (scatter := as_few_elements(x)) is None:
            continue
        # The lookup's own indices, which a slice around it does not make more or fewer.
        lookup = under(x, Rebroadcast).owner
        if lookup and isinstance(lookup.op, SetSlice):
            lookup = under(lookup.inputs[1], Rebroadcast).owner
        assert lookup and isinstance(scatter.op, Scatter)
        indices = lookup.inputs[2:]
        if not _have_one_shape(indices, known):
            continue
        is_large = guards.holds(less(LEAST_TABLE_BYTES, _bytes([x], known)))
        if is_large and guards.holds(_pick_few(x, scatter.op.axis, indices, known)):
            return Choice(scattered_late, (place,))
    return None


def choices_for(outputs: Sequence[Variable], known: Inferred, guards: ShapeGuards) -> dict[Apply, Choice]:
    """Give the rewrites for a simplified graph, and for the steps of its loops, before any work is moved."""
    readers, live, nodes = Counter(outputs), {}, toposort(outputs)
    if not any(isinstance(node.op, Scan | Cond | Gather | Scatter) for node in nodes):
        return {}
    for node in reversed(nodes):
        if read := [x.index for x in node.outputs if readers[x]]:
            live[node] = read
            readers.update(set(data_inputs(node, read)))
    found: dict[Apply, Choice | None] = {}
    for node, read in live.items():
        if isinstance(op := node.op, Scan):
            sizes = known.sizes(node)
            try:
                step = op.infer_step([known.shapes[x] for x in node.inputs], sizes, guards)
            except SIZE_ERRORS:  # It makes no steps.
                continue
            found |= choices_for(op.results, step, guards)
            found[node] = _for_loop(node, read, sizes[-1], step, guards) if op.stop is None else None
        elif isinstance(op, Cond):
            found[node] = _for_branch(node, known, guards)
        elif isinstance(op, Gather):
            found[node] = _for_lookup(node, readers, known, guards)
        elif isinstance(op, Contract):
            found[node] = _for_product(node, known, guards)
    return {node: choice for node, choice in found.items() if choice}


def fitted(outputs: Sequence[Variable], choices: Mapping[Apply, Choice]) -> list[Variable]:
    def change(old: Apply, node: Apply) -> Sequence[Variable]:
        if isinstance(node.op, Scan):
            node = node.op.with_bodies(node, lambda body, _: fitted(body, choices))[0].owner or node
        choice = choices.get(old)
        results = choice.rewrite(node, *choice.arguments) if choice else node.outputs
        return [rebroadcast(y, x.broadcastable) for x, y in zip(old.outputs, results, strict=True)]

    return rebuild_with_originals(outputs, change)
