"""Lowering rules for indexing by data. A check precedes each, and the access itself cannot go astray."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ..codegen.ir.expressions import (
    Buffer,
    Expr,
    Index,
    Load,
    Position,
    call,
    cast,
    compare,
    confined,
    const,
    is_below,
    load,
    number,
)
from ..codegen.ir.kernel import Check, Kernel, Store
from ..core.ops.gathering import Gather, Scatter, index_shape
from ..core.ops.slicing import index_error
from ..core.variable import Apply, Variable
from ..runtime.extents import Extent, Shape, less, product
from .builder import Builder
from .formulas import Formula
from .slices import apart_from, writable
from .walker import Lowering


def _looked_up(value: Expr) -> Index:
    return Index(0, (), ((value, 1),))


def _counts_within(low: Lowering, index: Formula, extent: Extent) -> Index | None:
    """Give an `arange` that stays within the extent as a plain index, and None for anything else."""
    if type(index.expr) is not Position or index.expr.index.lookups or index.expr.index.offset != 0:
        return None
    match index.expr.index.strides:
        case ():
            return Index()
        case ((axis, 1),) if not low.guards.holds(less(extent, index.shape[axis])):
            return index.expr.index
    return None


def _constants_within(low: Lowering, index: Formula, extent: Extent) -> Index | None:
    """Give constant indices that are all in range as a narrow lookup, which no call need check."""
    given = index.expr
    if not isinstance(given, Load) or given.operands or (data := given.buffer.constant) is None:
        return None
    if not data.size or data.min() < 0 or not low.guards.holds(less(int(data.max()), extent)):
        return None

    def narrowed() -> Buffer:
        narrow = data.astype("int32") if data.max() < 2**31 else data
        return Buffer(narrow.dtype.name, given.buffer.size, given.buffer.site, narrow)

    return _looked_up(cast(load(low.once(("indices", given.buffer), narrowed), given.index), "int64"))


def _positions(
    low: Lowering, node: Apply, first: int, indices: Sequence[Variable], shape: Shape
) -> list[Index]:
    """Give where the indices point, over the axes of `shape`: checked, counted from the start, in range."""
    positions: list[Index] = []
    for axis, variable in enumerate(indices, first):
        extent, index = low.shape(node.inputs[0])[axis], low.reusable(low[variable])
        if low.guards.same(extent, 0) and not low.guards.same(product(shape), 0):
            raise index_error(node, axis, 0, 0)
        single = [
            low.guards.same(own, 1) if own != joint else False
            for own, joint in zip(index.shape, shape, strict=True)
        ]
        index = index.viewed(shape, [Index() if one else Index.along(at) for at, one in enumerate(single)])
        is_in_row = any(not position.lookups for position in positions)  # Fusion knows that by its clamp.
        if plain := _counts_within(low, index, extent) or (
            not is_in_row and _constants_within(low, index, extent)
        ):
            positions.append(plain)
            continue
        given, zero = index.expr, const(0, "int64")
        if given.dtype == "uint64":
            given = call("minimum", given, const(2**63 - 1, "uint64"))
        given, limit = cast(given, "int64"), number(extent)
        is_checked = (shape, index.expr, limit) in low.in_range
        from_end = call("add", given, limit)
        place = given if is_checked else call("select", compare("lt", given, zero), from_end, given)
        if not is_checked:
            low.check(
                shape,
                Check(is_below(place, extent), (given, limit), functools.partial(index_error, node, axis)),
            )
        positions.append(_looked_up(confined(place, extent)))
    return positions


def _joint_shape(low: Lowering, node: Apply, indices: Sequence[Variable]) -> Shape:
    return index_shape(node, [low.shape(index) for index in indices], low.guards)


def _picked(source: Formula, first: int, positions: Sequence[Index], shape: Shape) -> Formula:
    """Give `source[:, ..., positions, ...]`, which has `shape`."""
    after = len(source.shape) - first - len(positions)
    joint = shape[first : len(shape) - after]
    axes = [Index.along(axis) for axis in range(first)]
    for position in positions:
        moved = (
            Formula(joint, Position("int64", position)).placed(shape, range(first, first + len(joint))).expr
        )
        assert isinstance(moved, Position)
        axes.append(moved.index)
    return source.viewed(shape, axes + [Index.along(axis) for axis in range(len(shape) - after, len(shape))])


def _read_back(low: Lowering, node: Apply) -> Formula | None:
    """Give `set_subtensor(x[i], v)` for a lookup that reads it only at i: the rest is never filled."""
    assert isinstance(node.op, Gather)
    [x, *indices], write = node.inputs, node.inputs[0].owner
    if write is None or write.op != Scatter(node.op.axis, False) or write.inputs[2:] != indices:
        return None
    if low.readers[x] > 1 or x not in low.amendable or low[write.inputs[0]].loads:
        return None
    result, first, joint = low.allocate(x.dtype, low.shape(x)), node.op.axis, _joint_shape(low, node, indices)
    places = _picked(result, first, _positions(low, write, first, indices, joint), low.shape(node.output))
    value = low.spread(write.inputs[1], places.shape)
    write_in_order(low, places, value, range(first, first + len(joint)), add=False)
    return result


def gather(low: Lowering, node: Apply) -> Formula:
    assert isinstance(node.op, Gather)
    [x, *indices], shape, first = node.inputs, low.shape(node.output), node.op.axis
    source = _read_back(low, node) or low[x]
    if low.guards.value(product(shape)) > low.guards.value(product(source.shape)):
        source = low.reusable(source)
    positions = _positions(low, node, first, indices, shape[first : first + indices[0].ndim])
    if any(low.guards.same(extent, 0) for extent in source.shape[first : first + len(indices)]):
        return Formula(shape, const(0, x.dtype))  # Both are empty, so there is no element to read.
    picked = _picked(source, first, positions, shape)
    # As a map of its own, `f(x)[arange(n), y]` can join the kernel that makes the rows, and spare them.
    is_one_per_row = source.calls and len(positions) == len(source.shape) > 1 and not positions[0].lookups
    return low.stored(picked) if is_one_per_row else picked


def _as_selection(low: Lowering, node: Apply, positions: Sequence[Index], value: Formula) -> Formula | None:
    """Write `x[arange(n), y] += v`, which touches each row once, as the map x + (column == y) * v."""
    assert isinstance(node.op, Scatter)
    x = low[node.inputs[0]]
    if len(x.shape) != 2 or len(value.shape) != 1 or len(positions) != 2 or positions[0] != Index.along(0):
        return None
    if not positions[1].lookups or not low.guards.same(value.shape[0], x.shape[0]):
        return None
    [(chosen, _)] = positions[1].lookups
    column: Expr = Position("int64", Index.along(1))
    if low.guards.holds(less(x.shape[1], 2**31)):  # Narrow integers leave the kernel its full vector width.
        column, chosen = Position("int32", Index.along(1)), cast(chosen, "int32")
    new = low.reusable(value).expr
    if node.op.accumulate and x.expr is not const(0, x.dtype):
        new = call("add", x.expr, new)
    return Formula(x.shape, call("select", compare("eq", column, chosen), new, x.expr), x.sites + value.sites)


def scatter(low: Lowering, node: Apply) -> Formula:
    assert isinstance(node.op, Scatter)
    [x, y, *indices], first = node.inputs, node.op.axis
    joint = _joint_shape(low, node, indices)
    shape = low.shape(x)[:first] + joint + low.shape(x)[first + len(indices) :]
    positions = _positions(low, node, first, indices, joint)
    fits = [have != 1 and low.guards.same(have, want) for have, want in zip(low.shape(y), shape, strict=True)]
    if all(fit or have == 1 for fit, have in zip(fits, low.shape(y), strict=True)):
        value = low.spread(y, shape)
    else:  # A length that is 1 only in this call.
        value = low.reusable(low[y]).viewed(
            shape, [Index.along(k) if fit else Index() for k, fit in enumerate(fits)]
        )
    if selection := _as_selection(low, node, positions, value):
        return selection
    value = apart_from(low, node, value)
    result = writable(low, node, low.layout_of(low[x]) if low[x].is_strided else None)
    write_in_order(
        low,
        _picked(result, first, positions, shape),
        value,
        range(first, first + len(joint)),
        node.op.accumulate,
    )
    low.amendable[node.output] = None
    return result


def write_in_order(
    low: Builder, target: Formula, value: Formula, colliding: Sequence[int], add: bool
) -> None:
    """Amend a view of a buffer in which points that differ only on the `colliding` axes may coincide."""
    (place, order), (moved, _) = (low.along_inner_axes(formula, colliding) for formula in (target, value))
    assert isinstance(place.expr, Load)
    store = Store(place.expr, moved.expr, "add" if add else "set")
    low.add(Kernel(place.shape, len(order) - len(colliding), (store,), order="scatter"), value)


def nonzero(low: Lowering, node: Apply) -> Formula:
    """List the true elements. Each writes its place at its rank, and the others write to a spare element."""
    mask, [count] = low.reusable(low[node.inputs[0]]), low.shape(node.output)
    so_far = low.running("add", mask.astype("int64"), 0, "int64")
    rank = call("select", mask.expr, call("sub", so_far.expr, const(1, "int64")), number(count))
    result = low.allocate("int64", (count + 1,))
    slots = result.viewed(mask.shape, [_looked_up(call("minimum", rank, number(count)))])
    write_in_order(low, slots, Formula(mask.shape, Position("int64", Index.along(0))), [0], add=False)
    return result
