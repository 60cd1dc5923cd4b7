"""Kernels: an iteration domain, and stores of scalar expressions. Fusion emits them; schedulers read them.

`y = exp(x - max(x, axis=1))` on a 4 x 10 matrix is one kernel, of shape (4, 10) with one outer axis:

    y[10 i + j] = exp(x[10 i + j] - Fold(maximum, x[10 i + j], over j))
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from ...runtime.extents import Extent, Shape, product
from ...runtime.plan import Complaint, Site
from .expressions import Buffer, Call, Expr, Fold, Index, Load, Position, in_order, rebuild


@dataclass(frozen=True)
class Store:
    """Mode "fill" is the first write to its elements. "set" and "add" amend what earlier kernels wrote.

    With "resume" the value is a product, whose chain of additions starts from the element that is there.
    """

    target: Load
    value: Expr
    mode: Literal["fill", "set", "add", "resume"] = "fill"

    @property
    def buffer(self) -> Buffer:
        return self.target.buffer


@dataclass(frozen=True)
class Check:
    """Fails the call at the first element where `ok` is false. The details are int64s for the message."""

    ok: Expr
    details: tuple[Expr, Expr]
    complaint: Complaint


class Schedule:
    """How a back end runs a kernel, where the kernel's own form does not say so."""

    @property
    def operands(self) -> list[Expr]:
        """Give what the generated code evaluates besides the kernel's stores, such as a packed copy."""
        return []


@dataclass(frozen=True, eq=False)
class Kernel:
    """Points on the first `outer` axes are independent. The inner axes are those that a Fold combines.

    A kernel has one `order` for its inner axes, chosen without looking at sizes so that every plan of a
    function rounds alike:

    - "sequential": in C order. This is also the order of a product, of a running fold and of a check.
    - "interleaved": likewise, but the last axis is dealt round the lanes of a vector.
    - "scatter": in C order, because stores may collide. There are no folds.

    A store is made at each point, or once for each outer point if it does not use the inner axes and is
    no scatter. A kernel with a check, a running fold or a "dot" has no other fold.
    """

    shape: Shape
    outer: int
    stores: tuple[Store, ...]
    order: Literal["sequential", "interleaved", "scatter"] = "sequential"
    divisible: bool = False  # The first inner axis may be long, and may be cut into parts: see `splitting`.
    limit: Extent | None = None  # If so cut: axis 0 counts parts, which together stop at this length.
    check: Check | None = None
    prepares: bool = False  # It only copies an operand for a later piece, into a buffer of its own.
    sites: tuple[Site, ...] = ()
    precision: str = "float32"  # A product's float32 operands are already rounded to this, if it is narrower.
    schedule: Schedule | None = None

    @property
    def inner(self) -> frozenset[int]:
        return frozenset(range(self.outer, len(self.shape)))

    @property
    def outer_points(self) -> Extent:
        return product(self.shape[: self.outer])

    @property
    def inner_points(self) -> Extent:
        return product(self.shape[self.outer :])

    @property
    def site(self) -> Site | None:
        """Give the first of its lines, which names the buffers between its pieces."""
        return self.sites[0] if self.sites else None

    @property
    def roots(self) -> list[Expr]:
        checked = [self.check.ok, *self.check.details] if self.check else []
        stored = [expr for store in self.stores for expr in (store.value, *store.target.operands)]
        return stored + checked + (self.schedule.operands if self.schedule else [])

    @cached_property
    def expressions(self) -> list[Expr]:
        return in_order(self.roots)

    @cached_property
    def loads(self) -> list[Load]:
        return [expr for expr in self.expressions if isinstance(expr, Load)]

    @property
    def targets(self) -> list[Load]:
        return [store.target for store in self.stores]

    @property
    def accesses(self) -> list[Load]:
        return self.loads + self.targets

    @cached_property
    def indices(self) -> set[Index]:
        return {expr.index for expr in (*self.expressions, *self.targets) if isinstance(expr, Position)}

    @cached_property
    def folds(self) -> list[Fold]:
        return [expr for expr in self.expressions if isinstance(expr, Fold)]

    @property
    def dot(self) -> Fold | None:
        return self.folds[0] if self.folds and self.folds[0].op == "dot" else None

    @property
    def is_running(self) -> bool:
        return any(fold.running for fold in self.folds)

    @property
    def is_sort(self) -> bool:
        return any(fold.op == "argsort" for fold in self.folds)

    @cached_property
    def reads(self) -> list[Buffer]:
        return list(dict.fromkeys(load.buffer for load in self.loads))

    @cached_property
    def writes(self) -> list[Buffer]:
        return list(dict.fromkeys(store.buffer for store in self.stores))

    @property
    def amends(self) -> list[Buffer]:
        return [store.buffer for store in self.stores if store.mode != "fill"]

    @property
    def works_in_place(self) -> bool:
        return not set(self.reads).isdisjoint(self.writes)

    @property
    def can_fail(self) -> bool:
        return self.check is not None

    @cached_property
    def ready_after(self) -> dict[Expr, int]:
        """Count the whole passes over the inner axes that must end before each expression is computed."""
        passes: dict[Expr, int] = {}
        for expr in self.expressions:
            needed = max((passes[operand] for operand in expr.operands), default=0)
            passes[expr] = needed + (isinstance(expr, Fold) and not expr.running)
        return passes

    def at_each_point(self, store: Store) -> bool:
        return self.order == "scatter" or bool(store.target.axes & self.inner)

    @property
    def point_stores(self) -> tuple[Store, ...]:
        return tuple(filter(self.at_each_point, self.stores))

    @property
    def outer_stores(self) -> tuple[Store, ...]:
        return tuple(store for store in self.stores if not self.at_each_point(store))

    @cached_property
    def passes(self) -> int:
        """Count the passes that the kernel makes over its inner axes."""
        ends = [self.ready_after[store.value] + 1 for store in self.point_stores]
        ends += [self.ready_after[fold] for fold in self.folds]
        return max(ends, default=int(self.check is not None))

    @property
    def all_roots(self) -> list[Expr]:
        return [*self.roots, *self.targets]

    def form(self) -> tuple[Hashable, list[Buffer]]:
        """Give what the kernel does whichever buffers it is handed, and those buffers, in a fixed order."""
        numbers: dict[Expr, int] = {}
        buffers: dict[Buffer, int] = {}
        parts: list[Hashable] = []
        for expr in in_order(self.all_roots):
            own: Hashable = expr
            if isinstance(expr, Position):
                buffer = buffers.setdefault(expr.buffer, len(buffers)) if isinstance(expr, Load) else None
                own = buffer, expr.index[:2], tuple(stride for _, stride in expr.index.lookups)
            elif isinstance(expr, Call | Fold):
                own = (expr.op, expr.over, expr.running) if isinstance(expr, Fold) else expr.op
            parts.append((expr.dtype, own, *map(numbers.__getitem__, expr.operands)))
            numbers[expr] = len(numbers)
        parts += [(numbers[store.target], numbers[store.value], store.mode) for store in self.stores]
        parts += [(buffer.size, buffer.margins) for buffer in buffers]
        return (self.shape, self.outer, self.order, self.divisible, self.limit, *parts), list(buffers)

    def rewritten(self, new: Mapping[Expr, Expr]) -> Kernel:
        """Give the kernel with each of `all_roots` replaced as `new` says."""
        stores = []
        for store in self.stores:
            target = new[store.target]
            assert isinstance(target, Load)
            stores.append(Store(target, new[store.value], store.mode))
        check = self.check
        if check:
            check = Check(new[check.ok], (new[check.details[0]], new[check.details[1]]), check.complaint)
        return replace(self, stores=tuple(stores), check=check)

    def rebuilt(self, change: Callable[[Expr], Expr]) -> Kernel:
        """Apply `change` to every expression, from the leaves up."""
        return self.rewritten(rebuild(self.all_roots, change))

    def replacing(self, old: Expr, new: Expr) -> Kernel:
        return self.rebuilt(lambda expr: new if expr is old else expr)
