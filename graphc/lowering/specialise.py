"""Which sizes a plan fixes, and which it takes at run time.

An extent is compiled as a number until a call brings another value for it; from then on it is a symbol.
Extents that have always changed together share one symbol, so that kernels over them still fuse.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from ..core.op import ShapeGuards
from ..core.variable import Variable
from ..runtime.extents import Extent, Shape, Sizes

Seen: TypeAlias = dict[Variable, tuple[int, ...]]  # The shapes at one compilation.


class Specialiser(ShapeGuards):
    def __init__(self, sizes: Sizes, earlier: Sequence[Seen]) -> None:
        super().__init__(sizes)
        self.earlier = earlier
        self.seen: Seen = {}
        self._symbols: dict[tuple[int, ...], Extent] = {}

    def settle(self, variable: Variable, shape: Shape) -> Shape:
        now = self.seen[variable] = self.show(shape)
        shapes = [seen[variable] for seen in self.earlier if variable in seen]
        # It comes of a rewrite for these sizes, and follows its operands.
        if len(shapes) < len(self.earlier):
            return shape
        settled = []
        for extent, history in zip(shape, zip(now, *shapes, strict=True), strict=True):
            fixed = isinstance(extent, int) or len(set(history)) == 1
            form = history[0] if fixed else self._symbols.setdefault(history, extent)
            self.same(extent, form)
            settled.append(form)
        return tuple(settled)
