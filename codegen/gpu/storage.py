"""Keeps a float32 temporary in two bytes where all its values are exactly bfloat16, or float16.

    t[i] = round_bfloat16(x[i])             t[i] = bfloat16(x[i])
    y[i, j] = sum(t[i, k] * ...)      ->    y[i, j] = sum(t[i, k] * ...)     with t a buffer of bfloat16

No result changes, since the graph already says where to round: see `graphc.passes.precision`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..ir.dtypes import NARROW_FLOATS, as_held, as_numbers
from ..ir.expressions import Buffer, Call, Const, Expr, Fold, Load, cast, in_order, load, rebuild
from ..ir.kernel import Kernel, Store
from ..ir.tasks import Block, Task

_CHOICES = ("neg", "abs", "maximum", "minimum")  # The result is one of the operands, but for its sign.


def _leaves(tasks: Sequence[Task]) -> Iterator[Task]:
    for task in tasks:
        yield from _leaves(task.body + task.otherwise) if isinstance(task, Block) else [task]


def _chosen_from(expr: Expr) -> Sequence[Expr] | None:
    match expr:
        case Call(_, "select", (_, *choices)):
            return choices
        case Call(_, op, args) | Fold(_, op, args) if op in _CHOICES:
            return args
    return None


def is_exact(value: Expr, dtype: str, narrow: Container[Buffer] = ()) -> bool:
    """Say whether a float32 is surely a number of a narrower dtype, given that the `narrow` buffers are."""
    pending, seen = [value], {value}
    while pending:
        match expr := pending.pop():
            case Const():
                with np.errstate(over="ignore"):
                    found = as_numbers(as_held(np.array([expr.value]), dtype), dtype)[0] == expr.value
            case Load():
                found = expr.buffer in narrow
            case Call(_, "cast", (source,)):
                found = source.dtype in (dtype, "bool")
            case Call(_, op) if op == f"round_{dtype}":
                found = True
            case _:
                found = (choices := _chosen_from(expr)) is not None
                pending += set(choices or ()) - seen
                seen.update(choices or ())
        if not found:
            return False
    return True


def _holders(dtype: str, stores: Mapping[Buffer, list[Store]]) -> set[Buffer]:
    """Find the buffers that only ever get numbers of a dtype, some of which were rounded to it."""
    exact = set(stores)
    while spoilt := {b for b in exact if not all(is_exact(s.value, dtype, exact) for s in stores[b])}:
        exact -= spoilt
    parts = {buffer: in_order(store.value for store in stores[buffer]) for buffer in exact}
    found: set[Buffer] = set()

    def rounds(x: Expr) -> bool:
        is_copy = isinstance(x, Load) and x.buffer in found
        return is_copy or x.dtype == dtype or (isinstance(x, Call) and x.op == f"round_{dtype}")

    while more := {buffer for buffer in exact - found if any(map(rounds, parts[buffer]))}:
        found |= more
    return found


def _without_idle_rounding(expr: Expr) -> Expr:
    match expr:
        case Call(dtype, "cast", (Call(_, "cast", (source,)),)) if source.dtype == dtype in NARROW_FLOATS:
            return source
        case Call("bfloat16", "cast", (Call(_, "round_bfloat16", (source,)),)):
            return _without_idle_rounding(cast(source, "bfloat16"))
        case Call(_, "round_bfloat16", (source,)) if is_exact(source, "bfloat16"):
            return source
    return expr


def retyped(task: Task, twins: Mapping[Buffer, Buffer]) -> Task:
    """Move a task to buffers of other dtypes, narrower or wider, that hold the same values."""
    if isinstance(task, Block):
        return task.with_sides(lambda side: (retyped(inner, twins) for inner in side))
    if not isinstance(task, Kernel):
        return task
    if not any(b in twins or b.dtype == "bfloat16" for b in task.reads + task.writes):
        return task

    def change(expr: Expr) -> Expr:
        match expr:
            case Load(dtype, index, buffer) if buffer in twins:
                return cast(load(twins[buffer], index), dtype)
            case Fold(_, "dot", args):  # A product widens its operands itself.
                return expr.with_operands(tuple(x if isinstance(x, Load) else x.operands[0] for x in args))
        return _without_idle_rounding(expr)

    new, stores = rebuild(task.all_roots, change), []
    for store in task.stores:
        index = store.target.index.with_lookups(new[value] for value in store.target.operands)
        target = load(twins.get(store.buffer, store.buffer), index)
        stores.append(Store(target, _without_idle_rounding(cast(new[store.value], target.dtype)), store.mode))
    return replace(replace(task, stores=()).rewritten(new), stores=tuple(stores))


def with_narrow_buffers(tasks: Sequence[Task], kept: Collection[Buffer]) -> Sequence[Task]:
    """Give the same effect on the `kept` buffers."""
    stores: dict[Buffer, list[Store]] = defaultdict(list)
    fixed = set(kept)
    for task in _leaves(tasks):
        if not isinstance(task, Kernel):
            fixed.update(task.reads + task.writes)
            continue
        for store in task.stores:
            stores[store.buffer].append(store)
            if store.mode not in ("fill", "set") or store.target.dtype != "float32":
                fixed.add(store.buffer)
        for fold in task.folds:  # A sort reads its keys where they lie.
            fixed.update(x.buffer for x in fold.args if fold.op == "argsort" and isinstance(x, Load))
    free = {buffer: own for buffer, own in stores.items() if buffer not in fixed}
    twins = {b: replace(b, dtype=dtype) for dtype in NARROW_FLOATS for b in _holders(dtype, free)}
    return [retyped(task, twins) for task in tasks]
