"""Cuts a tile short where a mask has removed the ends of all its rows, as a causal or a padding mask does.

A masked score is -inf, its exponential is zero, and so is all that is made from that. If this holds through
every member of a nest, the columns beyond the last unmasked one are never computed. The mask is evaluated
for each tile as it runs, so it may be any formula or any data.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Container, Sequence
from dataclasses import replace

from ...runtime.extents import Extent, at_start, exact_quotient, less, new_counter, product
from ..ir.axes import dense_index, with_axes
from ..ir.expressions import (
    Buffer,
    Call,
    Const,
    Expr,
    Fold,
    Index,
    Load,
    Position,
    call,
    cast,
    compare,
    const,
    in_order,
    load,
    number,
)
from ..ir.kernel import Kernel, Store
from ..ir.tasks import Bind, Task

_MASKED = -1e9  # A score at or below this is taken as masked. Beside any ordinary score its weight is zero.
_COLUMN_STEP = 16  # Rows stay whole vectors.
_LONGEST_ROW = 65537  # A longer sum is cut into parts by its length.


class _Known(enum.Enum):
    """What an expression is in the masked columns."""

    MASKED, ZERO, TRUE = range(3)


def _condition(expr: Expr, depends: dict[Expr, bool]) -> Expr | None:
    """Give a condition under which a score is masked, whatever the tile's own buffers hold."""
    if not depends[expr]:
        is_masked = compare("le", expr, const(_MASKED, expr.dtype))
        return (
            (const(True, "bool") if expr.value <= _MASKED else None) if isinstance(expr, Const) else is_masked
        )
    match expr:
        case Call(_, "select", (test, a, b)) if not depends[test]:
            sides = [_condition(side, depends) for side in (a, b)]
            return (
                call("select", test, *(side or const(False, "bool") for side in sides))
                if any(sides)
                else None
            )
        case Call(_, "add", (a, b)):
            found = [each for side in (a, b) if (each := _condition(side, depends))]
            return call("or", *found) if len(found) == 2 else found[0] if found else None
        case Call(_, "sub", (a, b)):
            return _condition(a, depends) if depends[b] else _either(_condition(a, depends), b)
        case Call(_, "mul", (a, Const() as scale)) | Call(_, "mul", (Const() as scale, a)) if (
            scale.value >= 0.01
        ):
            return _condition(a, depends)
    return None


def _either(condition: Expr | None, penalty: Expr) -> Expr | None:
    if isinstance(penalty, Const):
        return condition
    is_large = compare("ge", penalty, const(-_MASKED, penalty.dtype))
    return call("or", condition, is_large) if condition else is_large


def _follows(expr: Call, known: dict[Expr, _Known]) -> _Known | None:
    match expr.op, [_Known.ZERO if x is const(0, x.dtype) else known.get(x) for x in expr.args]:
        case ("sub", [_Known.MASKED, None]) | ("add", [_Known.MASKED, None] | [None, _Known.MASKED]):
            return _Known.MASKED
        case (
            ("exp", [_Known.MASKED])
            | ("mul", [_Known.ZERO, _] | [_, _Known.ZERO])
            | ("div", [_Known.ZERO, _])
        ):
            return _Known.ZERO
        case ("add" | "sub", [_Known.ZERO, _Known.ZERO]) | ("select", [_, _Known.ZERO, _Known.ZERO]):
            return _Known.ZERO
        case ("neg" | "cast" | "round_bfloat16" | "round_tf32", [_Known.ZERO]):
            return _Known.ZERO
        case "eq", [_Known.ZERO, _Known.ZERO]:
            return _Known.TRUE
        case "select", [_Known.TRUE, chosen, _]:
            return chosen
    return None


def _column_axis(kernel: Kernel, wide: Container[Buffer], columns: Extent) -> int | None:
    """Give the axis along the rows of the wide buffers, if the kernel takes them all row by row."""
    accesses = [x.index for x in kernel.accesses if x.buffer in wide]
    for axis, extent in enumerate(kernel.shape):
        if extent == columns and all(
            index.offset == 0
            and not index.lookups
            and index.stride(axis) == 1
            and all(
                exact_quotient(stride, columns) is not None
                for other, stride in index.strides
                if other != axis
            )
            for index in accesses
        ):
            return axis
    return None


def _find_mask(kernel: Kernel, private: Container[Buffer]) -> tuple[Expr, Expr, Load] | None:
    """Give a score that the kernel masks, the condition, and its access to the tile of scores."""
    depends: dict[Expr, bool] = {}
    for expr in kernel.expressions:
        is_own = isinstance(expr, Fold) or (isinstance(expr, Load) and expr.buffer in private)
        depends[expr] = is_own or any(depends[operand] for operand in expr.operands)
    accesses = [x for x in kernel.targets + kernel.loads if x.buffer in private]
    scores = [fold.args[0] for fold in kernel.folds if fold.op == "maximum"] + [
        s.value for s in kernel.stores
    ]
    for score in (x for x in scores if x.dtype in ("float32", "float64") and depends[x]):
        access = next((x for x in accesses if x.axes == score.axes), None)
        if access and (condition := _condition(score, depends)) and condition.axes:
            return score, condition, access
    return None


def _columns_to_skip(
    origin: Kernel, condition: Expr, axis: int, rows: Sequence[int]
) -> tuple[Kernel, Kernel]:
    """Give kernels that find where each row ends, and then how many columns no row needs."""
    order, columns = [*rows, axis], origin.shape[axis]
    shape = tuple(origin.shape[old] for old in order)
    place = Position("int32", Index.along(axis) + Index(1))
    last = Fold(
        "int32", "maximum", (call("select", condition, const(0, "int32"), place),), frozenset([axis]), False
    )
    ends = Buffer("int32", at_start(count := product(shape[:-1])))
    found = Store(load(ends, dense_index(rows, origin.shape)), last)
    search = Kernel(origin.shape, 0, (found,), "interleaved", sites=origin.sites)
    search = with_axes(search, {old: Index.along(new) for new, old in enumerate(order)}, shape, len(rows))
    end = cast(load(ends, dense_index([0], (count,))), "int64")
    # Where a whole row is masked, all its columns count alike.
    end = call("select", compare("eq", end, const(0, "int64")), number(columns), end)
    needed = Fold("int64", "maximum", (end,), frozenset([0]), False) if end.axes else end
    needed_whole = call("and", call("add", needed, number(_COLUMN_STEP - 1)), number(-_COLUMN_STEP))
    spare = call("maximum", call("sub", number(columns), needed_whole), number(0))
    counted = Store(load(Buffer("int64", 1), Index()), spare)
    return search, Kernel((count,) * len(end.axes), 0, (counted,), sites=origin.sites)


def _is_unchanged(kernel: Kernel, axis: int, known: dict[Expr, _Known], wide: Container[Buffer]) -> bool:
    """Say whether all that the kernel gives, outside the masked columns of the tile, can do without them."""
    for fold in kernel.folds:
        values = [known.get(operand) for operand in fold.args]
        is_idle = (
            _Known.MASKED in values
            if fold.op == "maximum"
            else fold.op in ("add", "dot") and _Known.ZERO in values
        )
        if fold.running or (axis in fold.over and (not is_idle or fold.over != {axis})):
            return False
    adds_zeros = kernel.dot and _Known.ZERO in map(known.get, kernel.dot.args)
    return all(
        axis not in store.target.axes or store.buffer in wide or (store.mode == "resume" and adds_zeros)
        for store in kernel.stores
    )


def without_masked_columns(
    members: Sequence[Kernel], private: Collection[Buffer], holds: Callable[[Extent], bool]
) -> list[Task]:
    """Give the body of a nest, cut short if a mask allows it."""
    found = next(((k, mask) for k in members if (mask := _find_mask(k, private))), None)
    if found is None:
        return list(members)
    origin, (score, condition, access) = found
    own = next((axis for axis, stride in access.index.strides if stride == 1), None)
    if own is None or own not in condition.axes or not holds(less(origin.shape[own], _LONGEST_ROW)):
        return list(members)
    resumed = {store.buffer for kernel in members for store in kernel.stores if store.mode == "resume"}
    columns, wide = origin.shape[own], {b for b in private if b.size == access.buffer.size} - resumed
    outside = {b for kernel in members for b in kernel.writes}
    if any(isinstance(x, Load) and x.buffer in outside for x in in_order([condition])):
        return list(members)
    stored: dict[Buffer, _Known | None] = {}
    skipped, shortened = new_counter(), []
    for kernel in members:
        if wide.isdisjoint(kernel.reads + kernel.writes):
            shortened.append(kernel)
            continue
        known: dict[Expr, _Known] = {}
        for expr in kernel.expressions:
            value = _follows(expr, known) if isinstance(expr, Call) else None
            value = stored.get(expr.buffer) if isinstance(expr, Load) else value
            if value := _Known.MASKED if kernel is origin and expr is score else value:
                known[expr] = value
        axis = _column_axis(kernel, wide, columns)
        if axis is None or not _is_unchanged(kernel, axis, known, wide):
            return list(members)
        stored |= {store.buffer: known.get(store.value) for store in kernel.stores if store.buffer in wide}
        shortened.append(
            replace(kernel, shape=(*kernel.shape[:axis], columns - skipped, *kernel.shape[axis + 1 :]))
        )
    search, count = _columns_to_skip(origin, condition, own, sorted(condition.axes - {own}))
    return [search, count, Bind(skipped, count.stores[0].buffer), *shortened]
