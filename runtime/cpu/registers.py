"""Extents as a program over int64 registers, which `replay.c` evaluates.

    2 * dim(0, 1) + 3    ->    r8 = dim(0, 1);  r9 = mul(2, r8);  r10 = add(r9, 3)

Operands are all registers; constants are the first values of theirs.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from ..extents import Atom, Extent, Symbol, terms_of

OPCODES = ("add", "mul", "floordiv", "mod", "min", "max", "less", "equal", "dim", "value", "require")
INT64_MAX = 2**63 - 1


@dataclass
class BasicBlock:
    """Instructions that run together: once in a call, or once in each pass of a loop."""

    instructions: list[tuple[int, int, int, int]] = field(default_factory=list)
    keys: list[Hashable] = field(default_factory=list)  # Of the values that they compute.


class RegisterProgram:
    """Computes each value once, in the outermost loop that it can be in."""

    def __init__(self, reserved: int) -> None:
        self.first_values = [0] * reserved
        self._depths = [0] * reserved
        self._constants: dict[int, int] = {}
        self._known: dict[Hashable, int] = {}
        self._blocks: list[BasicBlock] = []

    @contextlib.contextmanager
    def block(self, counter: Symbol | None = None) -> Iterator[BasicBlock]:
        """Collect instructions. A block inside another is a loop's, and needs its `counter`."""
        block = BasicBlock()
        self._blocks.append(block)
        if counter is not None:
            [(atom,)] = counter.terms
            self._remember(atom, self._allocate(len(self._blocks) - 1))
        yield block
        for key in self._blocks.pop().keys:
            self._known.pop(key, None)

    def register(self, extent: Extent) -> int:
        if not isinstance(extent, Symbol):
            return self._constant(extent)
        if extent not in self._known:
            self._define_atoms(extent)
            self._remember(extent, self._sum(extent))
        return self._known[extent]

    def emit(self, op: str, a: int, b: int) -> int:
        key = (op, a, b)
        if key not in self._known:
            depth = max(self._depths[a], self._depths[b])
            result = self._allocate(depth)
            self._blocks[depth].instructions.append((OPCODES.index(op), result, a, b))
            self._remember(key, result)
        return self._known[key]

    def _constant(self, value: int) -> int:
        if value not in self._constants:
            # Clamping keeps the sense of comparisons, and keeps an impossible size impossible.
            self._constants[value] = self._allocate(0, max(-INT64_MAX - 1, min(int(value), INT64_MAX)))
        return self._constants[value]

    def _allocate(self, depth: int, value: int = 0) -> int:
        self.first_values.append(value)
        self._depths.append(depth)
        return len(self._depths) - 1

    def _remember(self, key: Hashable, register: int) -> None:
        self._known[key] = register
        self._blocks[self._depths[register]].keys.append(key)

    def _define_atoms(self, extent: Symbol) -> None:
        # Unlike `atoms_in`, this walk stops at what is known, so a long chain takes linear time.
        missing: set[Atom] = set()
        pending: list[Extent] = [extent]
        while pending:
            for atom in itertools.chain.from_iterable(terms_of(pending.pop())):
                if atom not in self._known and atom not in missing:
                    missing.add(atom)
                    pending += atom.args
        for atom in sorted(missing, key=lambda atom: atom.serial):
            if atom.op == "counter":
                raise ValueError(f"The plan uses {atom} outside its loop, or in the size of a buffer")
            operands = [self.register(argument) for argument in atom.args]
            self._remember(atom, self.emit(atom.op, operands[0], operands[-1]))

    def _sum(self, extent: Symbol) -> int:
        terms = []
        for atoms, factor in extent.terms.items():
            factors = [] if atoms and factor == 1 else [self._constant(factor)]
            terms.append(self._fold("mul", factors + [self._known[atom] for atom in atoms]))
        return self._fold("add", terms)

    def _fold(self, op: str, registers: list[int]) -> int:
        """Loop invariants come first, so that they combine outside the loop."""
        return functools.reduce(
            functools.partial(self.emit, op), sorted(registers, key=self._depths.__getitem__)
        )
