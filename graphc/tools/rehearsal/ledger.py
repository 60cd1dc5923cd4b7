"""Adds up what the runtime would hold on the card: `runtime/gpu/memory.py` is what this foretells."""

from __future__ import annotations

import heapq
import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ...codegen.ir.expressions import Buffer
from ...codegen.ir.origins import nodes_at
from ...compile.native.stage import Stage
from ...core import SharedVariable, Variable
from ...printing.text import shape_text
from ...runtime.device import Cell
from ...runtime.extents import Sizes, ceil_div
from ...runtime.gpu.footprint import device_bytes
from ...runtime.gpu.memory import block_bytes
from ...runtime.plan import library_calls_in
from .cards import MIB, Card
from .drafts import Draft
from .records import Holding, Usage

_LIBRARY_BYTES = 256 * MIB  # An allowance for the handle and the kernels of cuBLAS, and of cuDNN.
_PAGE = 2 * MIB  # A driver gives out large allocations in whole pages.
_LISTED = 3


def _paged(nbytes: int) -> int:
    return nbytes if nbytes <= _PAGE // 2 else ceil_div(nbytes, _PAGE) * _PAGE


def _blocks(holdings: Iterable[Holding]) -> list[int]:
    return [block_bytes(holding.nbytes) for holding in holdings]


def _total(holdings: Iterable[Holding]) -> int:
    return sum(map(_paged, _blocks(holdings)))


def holding(role: str, x: Variable, shape: Sequence[int]) -> Holding:
    what = f"{role}{f' {x.name}' if x.name else ''}, {shape_text(shape)} {x.dtype}"
    return Holding(math.prod(shape) * np.dtype(x.dtype).itemsize, what, x.site)


def _temporary(buffer: Buffer, sizes: Sizes) -> Holding:
    size, site = sizes(buffer.size), buffer.site
    shapes = ([*map(sizes, shape)] for shape in nodes_at(site).values())
    shape = next((shape for shape in shapes if math.prod(shape) == size), [size])
    return Holding(sizes(buffer.nbytes), f"intermediate, {shape_text(shape)} {buffer.dtype}", site)


class Demand(NamedTuple):
    """What one call needs on the card."""

    stored: dict[Cell, Holding]
    arguments: list[Holding]
    outputs: list[Holding]
    constants: list[Holding]
    temporaries: list[Holding]  # The largest few of those in the arena.
    arena: int
    workspace: int
    libraries: set[str]


def demand_of(stage: Stage, draft: Draft, sizes: Sizes) -> Demand:
    plan, count = draft.plan, stage.argument_count
    footprint = device_bytes(plan, sizes)
    stored, arguments = {}, []
    for position in sorted(draft.used_inputs):
        x, shape = stage.inputs[position], sizes.inputs[position].shape
        if position < count:
            arguments.append(holding("argument", x, shape))
        else:
            role = "shared variable" if isinstance(x, SharedVariable) else "value between stages"
            stored[stage.cells[position - count]] = holding(role, x, shape)
    results = zip(stage.graph.written, draft.program.results, strict=True)
    outputs = [
        holding("result" if result.replaces is None else "update", x, [*map(sizes, result.shape)])
        for x, result in results
        if result.replaces not in plan.overwrites
    ]
    constants = [
        Holding(c.nbytes, f"constant, {shape_text(c.shape)} {c.dtype}", None) for c in plan.constants
    ]
    largest = heapq.nlargest(_LISTED, draft.temporaries, key=lambda buffer: sizes(buffer.nbytes))
    temporaries = [_temporary(buffer, sizes) for buffer in largest]
    return Demand(
        stored,
        arguments,
        outputs,
        [*constants, Holding(footprint.parameters, "parameters", None)],
        temporaries,
        _paged(footprint.arena + footprint.workspace) - footprint.workspace,
        footprint.workspace,
        {call.library for call in library_calls_in(plan.steps)},
    )


class Ledger:
    """What has moved to the card stays there for as long as the script keeps it."""

    def __init__(self, card: Card, capacity: int) -> None:
        self._card, self.capacity = card, capacity
        self.epoch = 0  # A call that has been entered need not be again, until this changes.
        self.peak = 0
        self._stored: WeakKeyDictionary[Cell, Holding] = WeakKeyDictionary()
        self._constants: WeakKeyDictionary[Draft, list[Holding]] = WeakKeyDictionary()
        self._libraries: set[str] = set()
        self._pool: Counter[int] = Counter()  # How many blocks of each size, idle or not.
        self._arena = 0

    def context_bytes(self, libraries: Collection[str] = ()) -> int:
        return self._card.context_bytes + _LIBRARY_BYTES * len(self._libraries.union(libraries))

    def _lasting(self, draft: Draft, demand: Demand) -> tuple[list[Holding], list[Holding]]:
        # A cell that has since been given a smaller value has given up its block.
        stored = {cell: it for cell, it in self._stored.items() if it.nbytes <= cell.slot[0].nbytes}
        constants = [it for other, some in self._constants.items() if other is not draft for it in some]
        return list((stored | demand.stored).values()), constants + demand.constants

    def usage(self, draft: Draft, demand: Demand) -> Usage:
        """The least that the card must have for a call, which replaces those of `draft`."""
        stored, constants = self._lasting(draft, demand)
        passing = demand.arguments + demand.outputs
        parts = {
            "context": self.context_bytes(demand.libraries),
            "shared variables": _total(stored),
            "intermediates": demand.arena,
            "library workspace": demand.workspace,
            "arguments and results": _total(passing),
            "constants": _total(constants),
        }
        everything = [*stored, *demand.temporaries, *passing, *constants]
        return Usage(parts, sorted(everything, key=lambda it: -it.nbytes)[:_LISTED])

    def enter(self, draft: Draft, demand: Demand, usage: Usage) -> None:
        stored, constants = self._lasting(draft, demand)
        if draft not in self._constants or any(self._stored.get(c) != it for c, it in demand.stored.items()):
            self.epoch += 1
        self._stored.update(demand.stored)
        self._constants[draft] = demand.constants
        self._libraries |= demand.libraries
        blocks = Counter(_blocks([*stored, *constants, *demand.arguments, *demand.outputs]))
        arena = self._arena
        self._pool |= blocks
        self._arena = max(arena, demand.arena + demand.workspace)
        held = self.context_bytes() + self._arena + sum(_paged(size) * n for size, n in self._pool.items())
        # The pool frees its idle blocks when the card is full, and whenever the arena grows.
        self.peak = max(self.peak, usage.total, min(held, self.capacity))
        if 0 < arena < self._arena:
            self._pool = blocks
            self.epoch += 1
