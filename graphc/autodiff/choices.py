"""What made a mask, by which `masks` tells that several choices leave nothing out between them.

The sides of a switch use everything, and so do `x[1:]` and `x[:-1]`, or an LSTM's gates. Their gradients add
up to one that needs no mask, so the products before them need not zero anything.
"""

from __future__ import annotations

import operator
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from ..core import Apply, Constant, Variable
from ..core.ops import scalar
from ..core.ops.elemwise import Cast
from ..core.ops.slicing import slice_key
from ..core.ops.views import Dim, DimShuffle, Rebroadcast, Reshape

SEVERAL = "several choices"

# Stand-ins for unknown sizes. Whatever small number a model divides one by, it divides evenly.
_UNIT, _LONG = 840 << 8, 840 << 40
_ARITHMETIC: dict[object, Any] = {
    scalar.ADD: operator.add,
    scalar.SUB: operator.sub,
    scalar.MUL: operator.mul,
    scalar.FLOORDIV: lambda a, b: a // (b or 1),
    scalar.NEG: operator.neg,
}
_DEEPEST = 6


class SwitchSide(NamedTuple):
    """One side of a switch."""

    test: Variable
    position: int


def _length(x: Variable, axis: int) -> int:
    """Give the length of an axis if a reshape has spelt it out, and else a stand-in."""
    match x.owner:
        case Apply(DimShuffle(order), [source]) if isinstance(moved := order[axis], int):
            return _length(source, moved)
        case Apply(Rebroadcast(), [source]):
            return _length(source, axis)
        case Apply(Reshape(), [_, *sizes]) if isinstance(size := sizes[axis], Constant) and size.data > 0:
            return int(size.data)
    return 1 if x.broadcastable[axis] else _LONG


class _Axis:
    """Works out what slices take from one axis, with a different stand-in for each unknown number."""

    def __init__(self, x: Variable, axis: int) -> None:
        self.own, self.length = (Dim(axis), x), _length(x, axis)
        self.unknown: dict[Hashable, int] = {}

    def _number(self, x: Variable, depth: int = _DEEPEST) -> int:
        if isinstance(x, Constant):
            return int(x.data)
        node = x.owner
        if node and depth and (isinstance(node.op, Cast) or node.op in _ARITHMETIC):
            numbers = [self._number(k, depth - 1) for k in node.inputs]
            return int(_ARITHMETIC.get(node.op, int)(*numbers))
        name = (node.op, node.inputs[0]) if node and isinstance(node.op, Dim) else x
        if name == self.own:
            return self.length
        return self.unknown.setdefault(name, _UNIT * 97 ** (len(self.unknown) % 4) + len(self.unknown))

    def taken(self, part: Any) -> range:
        if not isinstance(part, slice):
            index = self._number(part) % self.length
            return range(index, index + 1)
        start, stop, step = (k if k is None else self._number(k) for k in (part.start, part.stop, part.step))
        found = range(self.length)[start : stop : step or 1]
        return found if found.step > 0 else found[::-1]

    def is_covered_by(self, parts: Sequence[Any], may_be_longer: bool = False) -> bool:
        """With `may_be_longer`, it is enough that several slices lie end to end from the start."""
        spans = sorted(filter(None, map(self.taken, parts)), key=lambda span: span.start)
        if not spans or (self.unknown and self.length != _LONG):
            return False
        if (step := spans[0].step) > 1:
            starts = {span.start for span in spans if span.step == step and span[-1] + step >= self.length}
            return sum(start < step for start in starts) == step
        reach, abut = 0, True
        for span in dict.fromkeys(spans):
            abut &= span.start == reach
            if span.step > 1 or span.start > reach or (self.unknown and not abut):
                return False
            reach = max(reach, span.stop)
        is_split = abut and len(set(spans)) > 1 and all(isinstance(part, slice) for part in parts)
        return reach == self.length or (may_be_longer and is_split)


def axes_cut(node: Apply) -> list[int]:
    """Give the axes along which a slice may leave something out. The last counts only if no other does."""
    x = node.inputs[0]
    cut = [axis for axis, part in enumerate(slice_key(node)) if not _Axis(x, axis).is_covered_by([part])]
    return [axis for axis in cut if axis < x.ndim - 1] or cut


class Slices(NamedTuple):
    """Some slices of one value."""

    source: Variable
    nodes: tuple[Apply, ...]

    @property
    def use_everything(self) -> bool:
        axes = {axis for node in self.nodes for axis in axes_cut(node)}
        if len(axes) != 1:
            return False
        [axis] = axes
        parts = [slice_key(node)[axis] for node in self.nodes]
        return _Axis(self.source, axis).is_covered_by(parts, may_be_longer=self.source.ndim == 1)

    @property
    def take_the_last(self) -> bool:
        """Whether one of them goes to the end of each axis."""
        axes = [_Axis(self.source, axis) for axis in range(self.source.ndim)]
        return any(
            all(axis.length - 1 in axis.taken(part) for axis, part in zip(axes, slice_key(node), strict=True))
            for node in self.nodes
        )


_MOST_SLICES = 64  # Comparing more, at each sum, would take quadratic time.


def together(a: Hashable, b: Hashable) -> Hashable | None:
    """Give the origin of the union of two masks, or None if that is known to hold everything."""
    if (
        isinstance(a, SwitchSide)
        and isinstance(b, SwitchSide)
        and a.test is b.test
        and a.position != b.position
    ):
        return None
    if isinstance(a, Slices) and isinstance(b, Slices) and a.source is b.source:
        both = Slices(a.source, tuple(dict.fromkeys(a.nodes + b.nodes)))
        if len(both.nodes) <= _MOST_SLICES:
            return None if both.use_everything else both
    return SEVERAL
