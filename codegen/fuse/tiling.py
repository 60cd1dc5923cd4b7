"""Cuts some kernels into tiles of the axes that they share, so that what passes between them stays in cache.

    s[b, i, j] = q[b, i] . k[b, j]          for each b, for each 64 rows i:
    p[b, i, j] = softmax(s[b, i])     ->        s[i, j] = ...;  p[i, j] = ...;  o[b, i] = p[i] . v[b]
    o[b, i] = p[b, i] . v[b]

A *link* is a buffer that one member writes and another reads. Each level of the tiling cuts the slowest axis
that is left of every link. A product that sums over that axis goes on from tile to tile with the same chain
of additions, so no result changes.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ...runtime.extents import (
    Extent,
    Sizes,
    Symbol,
    ceil_div,
    exact_quotient,
    less,
    loop_counter,
    product,
    smaller,
)
from ..ir.axes import arranged, by_stride, dense_index
from ..ir.expressions import Buffer, Expr, Index, Load, Position, const, length_of, load
from ..ir.kernel import Kernel, Store
from ..ir.splitting import is_long_product


class Limits(NamedTuple):
    """A tile should fit in `cache_bytes`, but a product must use each of its weights `reuse` times."""

    cache_bytes: int
    reuse: int


@dataclass
class Level:
    """One loop over tiles. `summed` are the members that begin to sum over it."""

    counter: Symbol
    count: Extent
    is_sequential: bool
    summed: list[Member] = field(default_factory=list)


@dataclass
class Member:
    """A kernel, and the block of its points that one tile holds."""

    kernel: Kernel
    links: list[Load]
    shape: list[Extent]
    starts: dict[int, Extent] = field(default_factory=dict)

    def snapshot(self) -> Member:
        return replace(self, shape=list(self.shape), starts=dict(self.starts))


def can_tile(kernel: Kernel) -> bool:
    """Say whether the kernel gives the same bits when it is run in blocks."""
    is_plain = not (kernel.check or kernel.divisible or kernel.order == "scatter")
    return is_plain and all(store.mode == "fill" and not store.target.operands for store in kernel.stores)


class Tiling:
    """The levels at which some kernels can be cut. `holds` answers a condition on sizes, and guards it."""

    def __init__(
        self, kernels: Sequence[Kernel], limits: Limits, sizes: Sizes, holds: Callable[[Extent], bool]
    ) -> None:
        self.limits, self.sizes, self.holds = limits, sizes, holds
        links = {b for k in kernels for b in k.writes}.intersection(b for k in kernels for b in k.reads)
        self.members = [
            Member(k, [a for a in k.targets + k.loads if a.buffer in links], list(k.shape)) for k in kernels
        ]
        self.lengths: dict[Buffer, Extent] = {a.buffer: a.buffer.size for m in self.members for a in m.links}
        self.offsets: dict[Buffer, Extent] = dict.fromkeys(self.lengths, 0)
        self.levels: list[Level] = []
        self.reuse: dict[Kernel, float] = {}  # For each product, as in `Limits`.
        self._summing: set[Kernel] = set()
        while self.tile_bytes > limits.cache_bytes and self._cut():
            pass

    @property
    def tile_bytes(self) -> int:
        return sum(self.sizes(replace(b, size=length).nbytes) for b, length in self.lengths.items())

    @property
    def tiles(self) -> int:
        return math.prod(self.sizes(level.count) for level in self.levels)

    def _leading_axis(self, member: Member) -> int | None:
        """Find the axis along which the member passes through all its links, one block after another."""
        kernel, shape, links = member.kernel, member.shape, member.links
        for axis in by_stride(links[0].index, self.sizes) if links else ():
            if shape[axis] != 1 and all(
                a.index.stride(axis) * shape[axis] == self.lengths[a.buffer] for a in links
            ):
                is_cut = axis < kernel.outer or self._can_resume(member, axis)
                return axis if is_cut and all(self._stays_in_block(a, axis, shape) for a in links) else None
        return None

    def _can_resume(self, member: Member, axis: int) -> bool:
        kernel = member.kernel
        is_first = all(member.shape[earlier] == 1 for earlier in range(kernel.outer, axis))
        if not (kernel.dot and is_first) or self.holds(is_long_product(kernel)):
            return False
        # Its results come too late to be links.
        return all(access in kernel.dot.args for access in member.links)

    def _stays_in_block(self, access: Load, axis: int, shape: Sequence[Extent]) -> bool:
        index = access.index
        others = [(stride, shape[other]) for other, stride in index.strides if other != axis]
        for lookup, stride in index.lookups:
            if (length := length_of(lookup)) is None:
                return False
            others.append((stride, length))
        end = index.offset + sum(stride * (length - 1) for stride, length in others)
        conditions = [
            less(end, index.stride(axis)),
            less(-1, index.offset),
            *(less(-1, s) for s, _ in others),
        ]
        return all(map(self.sizes, conditions)) and all(map(self.holds, conditions))

    def _reuse(self, member: Member, axis: int) -> float:
        """Count the multiply-adds of the whole block for each element that every tile would read again."""
        kernel, shape = member.kernel, [self.sizes(extent) for extent in member.shape]
        if not kernel.dot:
            return math.inf
        operands = [x.axes for x in kernel.dot.args] + [frozenset(range(kernel.outer))]
        again = sum(math.prod(shape[a] for a in axes) for axes in operands if axis not in axes)
        return math.prod(shape) / again if again else math.inf

    def _cut(self) -> bool:
        """Add a level. Say whether it took one unit at a time, so that another level may follow."""
        axes = [self._leading_axis(member) for member in self.members]
        pairs = [(member, axis) for member, axis in zip(self.members, axes, strict=True) if axis is not None]
        if len(pairs) < len(axes):
            return False
        units = min((member.shape[axis] for member, axis in pairs), key=self.sizes)
        ratios = [exact_quotient(member.shape[axis], units) for member, axis in pairs]
        lengths = {b: exact_quotient(length, units) for b, length in self.lengths.items()}
        if None in ratios or None in lengths.values():
            return False
        total, reuse = self.sizes(units), {member.kernel: self._reuse(member, axis) for member, axis in pairs}
        least = math.ceil(total * self.limits.reuse / min(reuse.values()))
        step = _even_step(
            units, total, max(total * self.limits.cache_bytes // self.tile_bytes, least, 1), least
        )
        if step >= total > 1:
            return False
        # Tilings never nest, so they share their counters. Equal members are then written only once.
        level = Level(loop_counter(-1 - len(self.levels)), ceil_div(units, step), False)
        start = level.counter * step
        count = step if units % step == 0 else smaller(step, units - start)
        for (member, axis), ratio in zip(pairs, ratios, strict=True):
            assert ratio is not None
            if axis >= member.kernel.outer:
                level.is_sequential = True
                level.summed += [] if member.kernel in self._summing else [member.snapshot()]
                self._summing.add(member.kernel)
            member.starts[axis] = member.starts.get(axis, 0) + start * ratio
            member.shape[axis] = count * ratio
        for buffer, length in lengths.items():
            assert length is not None
            self.offsets[buffer] += start * length
            self.lengths[buffer] = length * step
        self.reuse |= {kernel: times * step / total for kernel, times in reuse.items() if times < math.inf}
        self.levels.append(level)
        return step == 1


def _even_step(units: Extent, total: int, wanted: int, least: int) -> int:
    """Give a step near the wanted one. One that leaves no short last tile makes simpler code."""
    near = range(max(least, ceil_div(2 * wanted, 3), 1), wanted * 3 // 2 + 1) if wanted > 1 else ()
    even = [step for step in near if isinstance(units, int) and total % step == 0]
    return min(even, key=lambda step: abs(step - wanted), default=wanted)


class TiledKernels(NamedTuple):
    """The members on one tile, and for each level the kernels that run before and after its loop."""

    members: list[Kernel]
    before: list[list[Kernel]]
    after: list[list[Kernel]]
    private: set[Buffer]


def _on_block(kernel: Kernel, member: Member, links: Mapping[Buffer, tuple[Buffer, Extent]]) -> Kernel:
    """Move a kernel to a member's block. `links` gives each link's buffer, and the tile's offset in it."""

    offset_of = functools.cache(lambda strides: _offset_of(Index(0, strides), member))

    def move(expr: Expr) -> Expr:
        if not isinstance(expr, Position):
            return expr
        if isinstance(expr, Load) and expr.buffer in links:
            buffer, offset = links[expr.buffer]
            return load(buffer, expr.index._replace(offset=expr.index.offset + offset))
        return expr.at(expr.index._replace(offset=expr.index.offset + offset_of(expr.index.strides)))

    moved = kernel.rebuilt(move)
    moved = replace(moved, shape=tuple(member.shape[: len(kernel.shape)]))
    is_kept = [
        extent != 1 or (bool(kernel.dot) and axis == len(moved.shape) - 1)
        for axis, extent in enumerate(moved.shape)
    ]
    return arranged(moved, [[axis] for axis, kept in enumerate(is_kept) if kept])


def _offset_of(index: Index, member: Member) -> Extent:
    return sum(index.stride(axis) * start for axis, start in member.starts.items())


def tiled_kernels(tiling: Tiling, private: Collection[Buffer]) -> TiledKernels:
    """Write the tiling out. A `private` link is needed nowhere else, and so shrinks to one tile."""
    links = {
        b: (replace(b, size=length, margins=()), 0) if b in private else (b, tiling.offsets[b])
        for b, length in tiling.lengths.items()
    }
    found = TiledKernels([], [], [], {links[b][0] for b in private})
    resumed = {}
    for level in tiling.levels:
        found.before.append([])
        found.after.append([])
        for member in level.summed:
            kernel, dot = member.kernel, member.kernel.dot
            assert dot
            [store, *more], shape = kernel.stores, tuple(member.shape[: kernel.outer])
            index = dense_index(by_stride(store.target.index, tiling.sizes), shape)
            buffer = Buffer(dot.dtype, product(shape), store.buffer.site)
            is_plain = not more and store.value is dot  # The sums then gather in their own place.
            sums = store.target if is_plain else load(buffer, index + Index(-_offset_of(index, member)))
            resumed[kernel] = replace(kernel, stores=(Store(sums, dot, "resume"),))
            zeros = Kernel(shape, len(shape), (Store(sums, const(0, dot.dtype)),), sites=kernel.sites)
            found.before[-1].append(_on_block(zeros, member, {}))
            if not is_plain:
                last = replace(zeros, stores=kernel.stores).replacing(dot, sums)
                found.after[-1].append(_on_block(last, member, {}))
                found.private.add(buffer)
    found.members.extend(_on_block(resumed.get(m.kernel, m.kernel), m, links) for m in tiling.members)
    return found
