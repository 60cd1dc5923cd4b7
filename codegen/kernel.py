"""Kernels: an iteration domain, and stores of scalar expressions. Fusion emits them; schedulers read them.

`y = exp(x - max(x, axis=1))` on a 4 x 10 matrix is one kernel, of shape (4, 10) with one outer axis:

    y[10 i + j] = exp(x[10 i + j] - Fold(maximum, x[10 i + j], over j))
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeAlias

from ..runtime.extents import Extent, Shape, Symbol
from ..runtime.plan import Bucket, Complaint, Site
from .expressions import Buffer, Expr, Fold, Index, Load, in_order, rebuild
from .origins import join_sites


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
    prepares: bool = False  # It only copies an operand for a later stage, into a buffer of its own.
    sites: tuple[Site, ...] = ()
    precision: str = "float32"  # A product's float32 operands are already rounded to this, if it is narrower.

    @property
    def inner(self) -> frozenset[int]:
        return frozenset(range(self.outer, len(self.shape)))

    @property
    def roots(self) -> list[Expr]:
        checked = [self.check.ok, *self.check.details] if self.check else []
        return [expr for store in self.stores for expr in (store.value, *store.target.operands)] + checked

    @cached_property
    def expressions(self) -> list[Expr]:
        return in_order(self.roots)

    @cached_property
    def loads(self) -> list[Load]:
        return [expr for expr in self.expressions if isinstance(expr, Load)]

    @cached_property
    def folds(self) -> list[Fold]:
        return [expr for expr in self.expressions if isinstance(expr, Fold)]

    @property
    def dot(self) -> Fold | None:
        return self.folds[0] if self.folds and self.folds[0].op == "dot" else None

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
    def can_fail(self) -> bool:
        return self.check is not None

    @cached_property
    def ready_after(self) -> dict[Expr, int]:
        """How many whole passes over the inner axes must end before each expression can be computed."""
        passes: dict[Expr, int] = {}
        for expr in self.expressions:
            needed = max((passes[operand] for operand in expr.operands), default=0)
            passes[expr] = needed + (isinstance(expr, Fold) and not expr.running)
        return passes

    def at_each_point(self, store: Store) -> bool:
        return self.order == "scatter" or bool(store.target.axes & self.inner)

    @cached_property
    def passes(self) -> int:
        """Over the inner axes."""
        pointwise = [store.value for store in self.stores if self.at_each_point(store)]
        ends = [self.ready_after[value] + 1 for value in pointwise] + [
            self.ready_after[f] for f in self.folds
        ]
        return max(ends, default=int(self.check is not None))

    @property
    def all_roots(self) -> list[Expr]:
        return self.roots + [store.target for store in self.stores]

    def rewritten(self, new: Mapping[Expr, Expr]) -> Kernel:
        """With each of `all_roots` replaced as `new` says."""
        stores = []
        for store in self.stores:
            target = new[store.target]
            assert isinstance(target, Load)
            stores.append(Store(target, new[store.value], store.mode))
        check = self.check
        if check:
            check = Check(new[check.ok], (new[check.details[0]], new[check.details[1]]), check.complaint)
        return replace(self, stores=tuple(stores), check=check)


@dataclass(frozen=True, eq=False)
class Collective:
    """The start of an all-reduce of a buffer over the ranks of a job, or the wait for it."""

    phase: Literal["start", "wait"]
    bucket: Bucket
    buffer: Buffer
    sites: tuple[Site, ...]
    can_fail = False

    @property
    def reads(self) -> list[Buffer]:
        return [self.buffer]

    writes = amends = reads


@dataclass(frozen=True, eq=False)
class Bind:
    """Inside a nest: gives a symbol the value of an int64 that a kernel has computed."""

    symbol: Symbol
    source: Buffer
    can_fail = False

    @property
    def reads(self) -> list[Buffer]:
        return [self.source]

    @property
    def writes(self) -> list[Buffer]:
        return []

    amends = writes


@dataclass(frozen=True, eq=False)
class Nest:
    """Kernels that run one after another on each tile of a `grid`. The tiles are independent of each other.

    The body may hold loops over further tiles. Whatever it writes but for `filled` is private to one tile,
    and lives in that thread's scratch memory.
    """

    grid: Mapping[Symbol, Extent]  # Each counter, and how far it counts.
    body: tuple[Task, ...]
    filled: tuple[Buffer, ...]
    can_fail = False

    @cached_property
    def reads(self) -> list[Buffer]:
        private = {buffer for task in self.body for buffer in task.writes}.difference(self.filled)
        return list(dict.fromkeys(b for task in self.body for b in task.reads if b not in private))

    @property
    def writes(self) -> list[Buffer]:
        return list(self.filled)

    @property
    def amends(self) -> list[Buffer]:
        return []

    @property
    def sites(self) -> tuple[Site, ...]:
        return join_sites(*(kernel.sites for kernel in kernels_in(self.body)))


@dataclass(frozen=True, eq=False)
class Block:
    """Control flow. With a `counter` it is a loop, which a true `flag` ends after the pass that set it.

    Without one it runs `body` if `flag` is true, and `otherwise` if not.
    """

    body: tuple[Task, ...]
    otherwise: tuple[Task, ...] = ()
    flag: Buffer | None = None
    counter: Symbol | None = None
    count: Extent = 1
    can_fail = True  # Or be interrupted.

    @cached_property
    def reads(self) -> list[Buffer]:
        inside = [buffer for task in self.body + self.otherwise for buffer in task.reads]
        return list(dict.fromkeys(inside + ([self.flag] if self.flag else [])))

    @cached_property
    def writes(self) -> list[Buffer]:
        return list(dict.fromkeys(buffer for task in self.body + self.otherwise for buffer in task.writes))

    @property
    def amends(self) -> list[Buffer]:
        return self.writes


Task: TypeAlias = Kernel | Nest | Collective | Block | Bind


def kernels_in(tasks: Sequence[Task]) -> Iterator[Kernel]:
    for task in tasks:
        if isinstance(task, Kernel):
            yield task
        elif isinstance(task, Block | Nest):
            yield from kernels_in(task.body + (task.otherwise if isinstance(task, Block) else ()))


def relocate(task: Task, homes: Mapping[Buffer, tuple[Buffer, Extent]]) -> Task:
    """With each of some buffers kept inside another, at an offset."""
    if not any(buffer in homes for buffer in task.reads + task.writes):
        return task
    if isinstance(task, Block):
        body, otherwise = (tuple(relocate(t, homes) for t in part) for part in (task.body, task.otherwise))
        return replace(task, body=body, otherwise=otherwise)
    if isinstance(task, Nest):
        filled = tuple(dict.fromkeys(homes[b][0] if b in homes else b for b in task.filled))
        return replace(task, body=tuple(relocate(inner, homes) for inner in task.body), filled=filled)
    assert isinstance(task, Kernel), "a bucket and a nest's own buffers stay where they are"

    def move(expr: Expr) -> Expr:
        if not isinstance(expr, Load) or expr.buffer not in homes:
            return expr
        home, offset = homes[expr.buffer]
        return Load(expr.dtype, expr.index + Index(offset), home)

    return task.rewritten(rebuild(task.all_roots, move))
