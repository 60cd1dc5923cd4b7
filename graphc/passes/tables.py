"""Rewrites that leave a change to a few rows of a table as plain writes to it, which are then made in place.

    switch(c, W, inc_subtensor(W[i], g))      ->  inc_subtensor(W[i], switch(c, -0.0, g))
    float16(inc_subtensor(float32(W)[i], g))  ->  set_subtensor(W[i], the same sums, made in a copy of W[i])

A loop or a branch can fail or be interrupted, so it may not change a shared variable itself. It gives the
new rows instead, and they are written after it. No value changes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ..core import FLOATS, Apply, Variable, rebuild, toposort
from ..core.constants import is_zeros
from ..core.control.branches import Cond, cond
from ..core.control.loops import Loop, element_of
from ..core.ops.elemwise import Cast, cast
from ..core.ops.gathering import Gather, Scatter
from ..core.ops.joining import Concatenate
from ..core.ops.scalar import SELECT, like
from ..core.ops.slicing import WHOLE, SetSlice, Slice, key_of, take_slice, write_slice
from ..core.ops.views import (
    Dim,
    Rebroadcast,
    Reshape,
    as_size,
    broadcast,
    dims,
    dimshuffle,
    element_count,
    flattened,
    iota,
    numbered,
    rebroadcast,
    zeros_like,
)
from ..core.walk import rebuild_with_originals, under
from .loop_motion import outer_values

_LONGEST_CHAIN = 64  # Looking further from every choice would take quadratic time.


def writes_between(table: Variable, result: Variable) -> list[Apply]:
    """Give the nodes, first to last, if the result is nothing but the table after some writes."""
    chain: list[Apply] = []
    while result is not table:
        if len(chain) == _LONGEST_CHAIN or not (
            result.owner and isinstance(result.owner.op, SetSlice | Scatter)
        ):
            return []
        chain.append(result.owner)
        result = result.owner.inputs[0]
    return chain[::-1]


def unwritten(x: Variable) -> Variable:
    """Give the table that x is, before the writes that `writes_between` would find."""
    for _ in range(_LONGEST_CHAIN):
        if not (x.owner and isinstance(x.owner.op, SetSlice | Scatter)):
            break
        x = x.owner.inputs[0]
    return x


def _reader(op: SetSlice | Scatter) -> Slice | Gather:
    return Slice(op.layout) if isinstance(op, SetSlice) else Gather(op.axis)


def _written_if(
    test: Variable, taken: bool, link: Apply, table: Variable, value: Variable, *places: Variable
) -> Variable:
    """Make a write that changes nothing unless the scalar `test` is as `taken` says."""
    op = link.op
    assert isinstance(op, SetSlice | Scatter)
    idle = like(value, -0.0 if value.dtype in FLOATS else 0) if op.accumulate else _reader(op)(table, *places)
    return op(table, cast(SELECT(test, *((value, idle) if taken else (idle, value))), table.dtype), *places)


def choose_rows(node: Apply) -> Variable | None:
    """Choose between new rows and old ones, where a scalar chooses between a new table and the old one."""
    test, *sides = node.inputs
    for taken, (new, table) in ((True, sides), (False, sides[::-1])):
        if all(test.broadcastable) and (chain := writes_between(table, new)):
            for link in chain:
                table = _written_if(dimshuffle(test, []), taken, link, table, *link.inputs[1:])
            return table
    return None


def _slots(lengths: Sequence[Variable], *indices: Variable) -> Variable:
    """Give, for each point of some index arrays, the flat place of the last one that names the same row."""
    table = broadcast(np.int64(0), lengths)
    numbers = numbered(Gather(0)(table, *indices))
    return Gather(0)(Scatter(0, False)(table, numbers, *indices), *indices)


def summed_by_row(op: Scatter, table: Variable, value: Variable, *indices: Variable) -> Variable:
    """Give a value that adds the same, with all of a row's terms at one point and zeros at the others.

    Added one by one, terms below the last digit of the table's element would all be lost.
    """
    slots = _slots(dims(table)[op.axis : op.axis + len(indices)], *indices)
    before, after = dims(table)[: op.axis], dims(table)[op.axis + len(indices) :]
    totals = op(broadcast(like(value, 0), [*before, element_count(slots), *after]), value, slots)
    shape = [*before, *dims(slots), *after]
    return Reshape(Gather(op.axis)(table, *indices).broadcastable)(totals, *shape)


def with_lookup_outermost(node: Apply) -> Apply:
    """Give the gradient of `W[rows, :4]` as whole rows that are added to W. Any other node stays as it is.

    As `grad` writes it, they are added to zeros as long as the table, and those then to a slice of it.
    """
    if not (isinstance(op := node.op, SetSlice) and op.accumulate):
        return node
    table, block, *numbers = node.inputs
    match under(block, Rebroadcast).owner:
        case Apply(Scatter(place, True), [zeros, value, index]) if is_zeros(zeros):
            kept = [axis for axis, part in enumerate(op.layout) if part is not None]
        case _:
            return node
    if block.broadcastable != Slice(op.layout)(table, *numbers).broadcastable:
        return node
    axis, key = kept[place], key_of(op.layout, numbers)
    if op.layout[axis] != WHOLE:
        index = Gather(0)(take_slice(iota(Dim(axis)(table)), [key[axis]]), index)
    blank = broadcast(like(value, 0), [*dims(table)[:axis], *dims(index), *dims(table)[axis + 1 :]])
    part = [*key[:axis], *[slice(None)] * index.ndim, *key[axis + 1 :]]
    rows = write_slice(blank, part, broadcast(value, dims(take_slice(blank, part))), accumulate=True)
    return Scatter(axis, True).make_node(table, rows, index)


def widen_only_rows(node: Apply) -> Variable | None:
    """Add to a narrow table in a wider dtype, without converting the rows that stay as they are."""
    match node.inputs[0].owner:
        case Apply(SetSlice(accumulate=True) | Scatter(accumulate=True) as op, [wide, value, *places]):
            table = wide.owner.inputs[0] if wide.owner and isinstance(wide.owner.op, Cast) else wide
        case _:
            return None
    if (
        table.dtype != node.output.dtype
        or table.dtype not in FLOATS
        or not np.can_cast(table.dtype, wide.dtype)
    ):
        return None
    if table.owner and not isinstance(table.owner.op, SetSlice | Scatter):
        return None  # Every element is computed anyway.
    if isinstance(op, SetSlice) or not places[0].ndim:
        totals = cast(_reader(op)(table, *places), wide.dtype) + value
    elif len(places) == 1:
        [rows], read = places, Gather(op.axis)
        slots = _slots([Dim(op.axis)(table)], rows)
        totals = read(op(cast(read(table, flattened(rows)), wide.dtype), value, slots), slots)
    else:
        return None
    return replace(op, accumulate=False)(table, cast(totals, table.dtype), *places)


def written_after_branch(
    node: Apply, sides: Sequence[Sequence[Variable]], positions: Sequence[int]
) -> list[Variable]:
    """Give a `Cond`'s outputs, with the writes to some tables made after it.

    `sides` stand for its two branches, and their shapes must be sound. At each of the `positions` both give
    one table, after any writes.
    """
    op = node.op
    assert isinstance(op, Cond)
    given, count = dict(zip(op.inputs, node.inputs[1:], strict=True)), len(node.outputs)
    tables = {k: unwritten(sides[0][k]) for k in positions}
    writes = [
        (k, taken, link)
        for k, table in tables.items()
        for taken, side in zip((True, False), sides, strict=True)
        for link in writes_between(table, side[k])
    ]
    passed = dict.fromkeys((x, taken) for _, taken, link in writes for x in link.inputs[1 : link.op.arrays])
    then, otherwise = (
        [*side, *(x if taken == own else zeros_like(x, x.dtype) for x, taken in passed)]
        for own, side in zip((True, False), sides, strict=True)
    )
    results = list(cond(node.inputs[0], given, then, otherwise, op.absent))
    outer = dict(zip(passed, results[count:], strict=True))
    for k, table in tables.items():
        results[k] = given[table]
    for k, taken, link in writes:
        arrays = [outer[x, taken] for x in link.inputs[1 : link.op.arrays]]
        sizes = rebuild(link.op.size_inputs(link), given)
        results[k] = _written_if(node.inputs[0], taken, link, results[k], *arrays, *sizes)
    return results[:count]


def rows_in_use(loop: Loop, position: int) -> list[Variable]:
    """Give the step's indices into a carry, if it only reads and writes rows that are known beforehand."""
    table = loop.carries[position]
    chain = writes_between(table.inner, table.following)
    versions, found = {table.inner, *(link.output for link in chain)}, []
    if not chain or sum(x in versions for x in loop.results) > 1:
        return []
    for node in toposort(loop.results):
        if isinstance(node.op, Dim) or versions.isdisjoint(node.inputs):
            continue
        arrays = (
            2 if node in chain and isinstance(node.op, Scatter) else 1 if isinstance(node.op, Gather) else 0
        )
        if not arrays or vars(node.op)["axis"] or len(node.inputs) != arrays + 1:
            return []
        if not versions.isdisjoint(node.inputs[1:]):
            return []
        found.append(node.inputs[-1])
    outer = outer_values(loop)
    are_known = all(x in outer and outer[x].ndim > x.ndim and x.dtype != "uint64" for x in found)
    return list(dict.fromkeys(found)) if are_known else []


def written_after_loop(loop: Loop, position: int, build: Callable[[Loop], list[Variable]]) -> list[Variable]:
    """Give a loop's outputs. In place of a table it carries a copy of the `rows_in_use`."""
    table, indices, outer = loop.carries[position], rows_in_use(loop, position), outer_values(loop)
    parts = [flattened(cast(outer[x], "int64")) for x in indices]
    rows, length = Concatenate(0)(*parts), Dim(0)(table.initial)
    slots, start, slot_of = _slots([length], rows), as_size(0), {}
    loop = replace(loop, sequences=dict(loop.sequences), constants=dict(loop.constants))
    for x, part in zip(indices, parts, strict=True):
        own = take_slice(slots, [slice(start, start := start + Dim(0)(part))])
        own = Reshape(outer[x].broadcastable)(own, *dims(outer[x]))
        slot_of[x] = element_of(own)
        loop.sequences[slot_of[x]] = own
    loop.constants[inner_length := length.type()] = length
    versions = {table.inner, *(link.output for link in writes_between(table.inner, table.following))}

    def change(old: Apply, node: Apply) -> Sequence[Variable]:
        if versions.isdisjoint(old.inputs[:1]):
            return node.outputs
        if isinstance(node.op, Dim):
            return node.outputs if node.op.axis else [inner_length]
        return [node.op(*node.inputs[:-1], slot_of[old.inputs[-1]])]

    loop = loop.with_results(rebuild_with_originals(loop.results, change))
    in_use = rebroadcast(Gather(0)(table.initial, rows), table.inner.broadcastable)
    loop.carries[position] = loop.carries[position]._replace(initial=in_use)
    results = build(loop)
    results[position] = Scatter(0, False)(table.initial, Gather(0)(results[position], slots), rows)
    return results
