"""`searchsorted`, for which ONNX has no operator, as a loop of binary search."""

from __future__ import annotations

import numpy as np

from ..core import Apply, Constant, Variable
from ..core.control.loops import Carry, Loop, element_of
from ..core.ops.gathering import Gather
from ..core.ops.joining import concatenate
from ..core.ops.scalar import EQ, MINIMUM, NE, SELECT
from ..core.ops.searching import SearchSorted
from ..core.ops.views import Dim, as_size, broadcast, dims, positions_along, rebroadcast, zeros_like
from .scope import Scope
from .values import OnnxValue

_BITS = 32


def _precedes(a: Variable, b: Variable) -> Variable:
    found: Variable = (a < b) | (NE(b, b) & EQ(a, a))
    return found


def translate_search_sorted(op: SearchSorted, scope: Scope, node: Apply, *_: OnnxValue) -> OnnxValue:
    given, last = node.inputs[0], node.inputs[0].ndim - 1
    blank = broadcast(np.zeros((), given.dtype), [*dims(given)[:-1], 1])  # So that an empty row can be read.
    padded, strides = concatenate([blank, given], last), Constant(2 ** np.arange(_BITS)[::-1])
    rows, values, found, stride = (
        padded.type(),
        node.inputs[1].type(),
        node.output.type(),
        element_of(strides),
    )
    further, length = found + stride, Dim(last)(rows) - 1
    leading = [0 if one else positions_along(values, k) for k, one in enumerate(given.broadcastable[:-1])]
    element = Gather(0)(rows, *(0 * found + place for place in leading), MINIMUM(further, length))
    passes = ~_precedes(values, element) if op.side == "right" else _precedes(element, values)
    following = rebroadcast(SELECT((further <= length) & passes, further, found), found.broadcastable)
    carry = Carry(found, zeros_like(node.inputs[1], "int64"), following)
    loop = Loop(as_size(_BITS), [carry], {stride: strides}, {rows: padded, values: node.inputs[1]})
    return scope.translate(loop.build().all)[0]
