"""The order in which each tensor's axes lie in memory, as far as the graph alone tells it.

Convolutions give their results channels-last, and a transposition moves no element. A sum follows this
order, so that it reads memory in sequence. No size is looked at, so every plan of a function rounds alike.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

from ..core.ops.convolution import Convolution
from ..core.ops.elemwise import Cast, Elemwise
from ..core.ops.joining import Concatenate
from ..core.ops.reduction import Cumulative, Reduce, without
from ..core.ops.slicing import Slice
from ..core.ops.views import Broadcast, DimShuffle, Rebroadcast
from ..core.variable import Apply, Variable

Layout: TypeAlias = tuple[int, ...]  # The axes, from the slowest to the fastest.


def layout_of(x: Variable, known: Mapping[Variable, Layout]) -> Layout:
    return known.get(x) or tuple(range(x.ndim))


def _is_transposed(x: Variable, layout: Layout) -> bool:
    real = [axis for axis in layout if not x.broadcastable[axis]]
    return real != sorted(real)


def _remaining(layout: Layout, dropped: list[int]) -> Layout:
    kept = without(range(len(layout)), dropped)
    return tuple(kept.index(axis) for axis in layout if axis in kept)


def result_layout(node: Apply, known: Mapping[Variable, Layout]) -> Layout | None:
    """Give the layout of a node's first result, or None for C order."""
    match node.op:
        case Convolution("output" | "images"):
            return (0, *range(2, node.output.ndim), 1)
        case DimShuffle(order):
            moved = [order.index(axis) for axis in layout_of(node.inputs[0], known) if axis in order]
            return (*(axis for axis, source in enumerate(order) if source == "x"), *moved)
        case Elemwise() | Cast() | Concatenate():
            whole = [x for x in node.inputs if x.broadcastable == node.output.broadcastable]
            transposed = [known[x] for x in whole if x in known and _is_transposed(x, known[x])]
            # A matrix that meets its like in C order, as in `a + a.T`, will mostly meet more of those.
            is_outvoted = node.output.ndim == 2 and 2 * len(transposed) <= len(whole)
            return transposed[0] if transposed and not is_outvoted else None
        case Rebroadcast() | Broadcast() | Cumulative():
            return known.get(node.inputs[0])
        case Reduce(_, axes):
            return _remaining(layout_of(node.inputs[0], known), list(axes))
        case Slice(parts):
            dropped = [axis for axis, part in enumerate(parts) if part is None]
            return _remaining(layout_of(node.inputs[0], known), dropped)
    return None
