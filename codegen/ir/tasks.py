"""Tasks, which are what a program is a list of: kernels, nests, library calls, collectives and control flow.

Each says which buffers it `reads`, `writes` and `amends`, and whether it `can_fail`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeAlias

from ...runtime.extents import Extent, Symbol, new_counter
from ...runtime.plan import Bucket, Formats, Operation, Site
from .expressions import Buffer, Expr, Index, Load, load
from .kernel import Kernel, Store
from .origins import join_sites


@dataclass(frozen=True, eq=False)
class Extern:
    """A library's routine, which the plan calls by address. Each buffer is passed from its start."""

    operation: Operation
    operands: tuple[Buffer, ...]
    results: tuple[Buffer, ...]
    workspace_bytes: Extent = 0
    precision: str = "float32"  # As `Kernel.precision`.
    sites: tuple[Site, ...] = ()
    can_fail = False

    @property
    def formats(self) -> Formats:
        return Formats(self.operands[0].dtype, self.results[0].dtype, self.precision)

    @property
    def reads(self) -> list[Buffer]:
        return list(dict.fromkeys(self.operands))

    @property
    def writes(self) -> list[Buffer]:
        return list(self.results)

    @property
    def amends(self) -> list[Buffer]:
        return []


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
    schedule: object = None  # A GPU's nests have one, and their kernels are not cut into pieces.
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
        return [buffer for task in self.body for buffer in task.amends] if self.schedule else []

    @property
    def counters(self) -> list[Symbol]:
        return list(self.grid)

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

    @property
    def counters(self) -> list[Symbol]:
        return [] if self.counter is None else [self.counter]

    def with_sides(self, change: Callable[[tuple[Task, ...]], Iterable[Task]]) -> Block:
        """Apply `change` to `body`, and then to `otherwise`."""
        return replace(self, body=tuple(change(self.body)), otherwise=tuple(change(self.otherwise)))


Piece: TypeAlias = Kernel | Extern  # What a scheduler makes of a kernel is a list of these.
Task: TypeAlias = Kernel | Nest | Extern | Collective | Block | Bind


def kernels_in(tasks: Sequence[Task]) -> Iterator[Kernel]:
    for task in tasks:
        if isinstance(task, Kernel):
            yield task
        elif isinstance(task, Block | Nest):
            yield from kernels_in(task.body + (task.otherwise if isinstance(task, Block) else ()))


def relocate(task: Task, homes: Mapping[Buffer, tuple[Buffer, Extent]]) -> Task:
    """Rewrite a task so that each buffer in `homes` is kept inside another, at an offset."""
    if not any(buffer in homes for buffer in task.reads + task.writes):
        return task
    if isinstance(task, Block):
        return task.with_sides(lambda side: (relocate(inner, homes) for inner in side))
    if isinstance(task, Nest):
        filled = tuple(dict.fromkeys(homes[b][0] if b in homes else b for b in task.filled))
        return replace(task, body=tuple(relocate(inner, homes) for inner in task.body), filled=filled)
    if isinstance(task, Extern):
        return _relocated_call(task, homes)
    assert isinstance(task, Kernel), "a bucket and a nest's own buffers stay where they are"

    def move(expr: Expr) -> Expr:
        if not isinstance(expr, Load) or expr.buffer not in homes:
            return expr
        home, offset = homes[expr.buffer]
        return Load(expr.dtype, expr.index + Index(offset), home)

    return task.rebuilt(move)


def copy_kernel(source: Buffer, target: Buffer, sites: tuple[Site, ...] = ()) -> Kernel:
    shape = () if source.size == 1 else (source.size,)
    index = Index.dense(shape)
    return Kernel(shape, len(shape), (Store(load(target, index), load(source, index)),), sites=sites)


def _relocated_call(call: Extern, homes: Mapping[Buffer, tuple[Buffer, Extent]]) -> Task:
    """Give a routine, which takes no offsets, copies of what lies at one, in a loop of a single pass."""
    own = {b: replace(b) for b in call.operands + call.results if b in homes and homes[b][1] != 0}
    names = {b: home for b, (home, _) in homes.items()} | own
    operands, results = (tuple(names.get(b, b) for b in part) for part in (call.operands, call.results))
    renamed = replace(call, operands=operands, results=results)
    if not own:
        return renamed
    before = [relocate(copy_kernel(b, own[b], call.sites), homes) for b in call.reads if b in own]
    after = [relocate(copy_kernel(own[b], b, call.sites), homes) for b in call.writes if b in own]
    return Block((*before, renamed, *after), counter=new_counter())


def dependencies(tasks: Sequence[Task]) -> list[set[int]]:
    """List for each task the earlier ones that it must follow. A buffer is read only once it is complete."""
    writers: dict[Buffer, list[int]] = defaultdict(list)
    last_transfer: list[int] = []
    result = []
    for number, task in enumerate(tasks):
        amended = task.amends
        result.append({writer for buffer in task.reads + amended for writer in writers[buffer]})
        if isinstance(task, Collective):  # All ranks must make them in one order.
            result[-1].update(last_transfer)
            last_transfer = [number]
        for buffer in amended:
            writers[buffer].clear()  # This task follows them all, and so stands for them.
        for buffer in task.writes:
            writers[buffer].append(number)
    return result
