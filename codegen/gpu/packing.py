"""Puts kernels that do not depend on each other into one launch, where each has blocks of its own.

A small kernel leaves most of a card idle and costs little more than its launch, so this saves nearly all
of its time. A large map or reduction may share a launch too, but never moves. No result changes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from ...runtime.extents import Sizes, product
from ...runtime.target import GpuTarget
from ..ir.expressions import Buffer, Expr
from ..ir.kernel import Kernel, Schedule
from ..ir.tasks import Block, Collective, Extern, Nest, Task
from .writer import Writer

_SMALL_POINTS, _SMALL_MULTIPLY_ADDS = 1 << 18, 1 << 25
_MOST_MEMBERS = 8
_MOST_ARGUMENTS = 128
_FURTHEST_MOVE = 8  # In launches. A kernel that runs sooner holds its results for longer.

Launched: TypeAlias = Kernel | Extern | Nest


@dataclass(frozen=True)
class Pack(Schedule):
    """The schedule of a kernel that makes all its members' stores. At most one of them has a check."""

    members: tuple[Kernel, ...]

    @property
    def operands(self) -> list[Expr]:
        return [root for member in self.members for root in member.roots]


def members_of(kernel: Kernel) -> tuple[Kernel, ...]:
    return kernel.schedule.members if isinstance(kernel.schedule, Pack) else (kernel,)


class _Uses(NamedTuple):
    reads: set[Buffer]
    amends: set[Buffer]
    writes: set[Buffer]  # Two kernels that only fill one buffer fill different parts of it.

    def must_follow(self, earlier: _Uses) -> bool:
        return bool(
            self.writes & (earlier.reads | earlier.amends) or earlier.writes & (self.reads | self.amends)
        )


class Packer:
    """`write` gives a kernel's text alone. `status` is what it reads and amends of the status words."""

    def __init__(
        self,
        target: GpuTarget,
        sizes: Sizes,
        keep_order: bool,
        write: Callable[[Kernel], Writer],
        status: Callable[[Launched], tuple[set[Buffer], set[Buffer]]],
    ) -> None:
        self._target, self._sizes, self._status = target, sizes, status
        self._furthest = 1 if keep_order else _FURTHEST_MOVE
        self._written = functools.cache(write)
        self._uses = functools.cache(self._find_uses)

    def packed(self, tasks: Sequence[Task]) -> tuple[Task, ...]:
        result: list[Task] = []
        launches: list[list[Launched]] = []  # Since the last loop, branch or transfer.
        for task in tasks:
            if isinstance(task, Block):
                inside = task.with_sides(self.packed)
                result += [*map(_as_one, launches), inside]
                launches = []
            elif isinstance(task, Collective):  # Work that moved ahead of it could not overlap with it.
                result += [*map(_as_one, launches), task]
                launches = []
            elif isinstance(task, Kernel) and (launch := self._earliest_room(task, launches)) is not None:
                launch.append(task)
            else:
                assert isinstance(task, Kernel | Extern | Nest)
                launches.append([task])
        return (*result, *map(_as_one, launches))

    def _earliest_room(self, kernel: Kernel, launches: list[list[Launched]]) -> list[Launched] | None:
        reachable = []
        for launch in reversed(launches[-(self._furthest if self._is_small(kernel) else 1) :]):
            if any(self._uses(kernel).must_follow(self._uses(member)) for member in launch):
                break
            reachable.append(launch)
        return next((launch for launch in reversed(reachable) if self._fit([*launch, kernel])), None)

    def _find_uses(self, kernel: Launched) -> _Uses:
        reads, amends = self._status(kernel)
        amends |= set(kernel.amends)
        return _Uses(reads | set(kernel.reads), amends, amends | set(kernel.writes))

    def _is_small(self, kernel: Kernel) -> bool:
        most = _SMALL_MULTIPLY_ADDS if kernel.dot else _SMALL_POINTS
        return self._sizes(product(kernel.shape)) <= most

    def _fit(self, pieces: list[Launched]) -> bool:
        members = [piece for piece in pieces if isinstance(piece, Kernel)]
        if not len(pieces) == len(members) <= min(_MOST_MEMBERS, self._target.max_blocks):
            return False
        if any(member.dot for member in members) and not all(map(self._is_small, members)):
            return False  # A product's registers would leave a large kernel too few threads.
        writers = [self._written(member) for member in members]
        arrays = {name for writer in writers for name in writer.shared_arrays}
        shared_bytes = sum(max(writer.shared_bytes(name) for writer in writers) for name in arrays)
        # In a pack, each also takes the end of its blocks.
        arguments = sum(len(each.arguments.buffers) + len(each.arguments.scalars) + 1 for each in writers)
        return (
            len({writer.threads for writer in writers}) == 1
            and shared_bytes <= self._target.shared_bytes
            and arguments <= _MOST_ARGUMENTS
            and sum(writer.argument_bytes + 8 for writer in writers) <= self._target.argument_bytes
        )


def _as_one(pieces: list[Launched]) -> Launched:
    if len(pieces) == 1:
        return pieces[0]
    return packed_kernel([piece for piece in pieces if isinstance(piece, Kernel)])


def packed_kernel(members: Sequence[Kernel]) -> Kernel:
    check = next((member.check for member in members if member.check), None)
    sites = tuple(dict.fromkeys(site for member in members for site in member.sites))
    stores = tuple(store for member in members for store in member.stores)
    return Kernel((), 0, stores, check=check, sites=sites, schedule=Pack(tuple(members)))
