"""Operations on shapes, joining, and the identities."""

from __future__ import annotations

from ..core import Apply, Op
from ..core.ops.joining import Concatenate
from ..core.ops.markers import Ensure, Require
from ..core.ops.reduction import reduce
from ..core.ops.views import Dim, DimShuffle
from ..runtime.extents import product
from .arrays import iota, reshape, squeeze, transpose, unsqueeze, vector
from .checks import after, assertion
from .scope import Scope
from .values import OnnxValue, as_value, convert, emit, equal


def translate_identity(op: Op, scope: Scope, node: Apply, x: OnnxValue) -> OnnxValue:
    return x


def _unless(x: OnnxValue, failed: OnnxValue, cause: str) -> OnnxValue:
    return after(x, [assertion(convert(failed, "int64"), cause)])


def translate_require(op: Require, scope: Scope, node: Apply, x: OnnxValue, *flags: OnnxValue) -> OnnxValue:
    for flag in () if op.kind == "shape" else scope.sizes(node):
        if not isinstance(flag, int) or flag == 0:
            x = _unless(x, equal(as_value(flag), 0), op.cause)
    return x


def translate_ensure(
    op: Ensure, scope: Scope, node: Apply, x: OnnxValue, ok: OnnxValue, *shown: OnnxValue
) -> OnnxValue:
    [holds] = scope.translate([reduce("all", node.inputs[1], range(node.inputs[1].ndim))])
    return _unless(x, ~holds, op.cause.format("given", "its") if shown else op.cause)


def translate_dim(op: Dim, scope: Scope, node: Apply, x: OnnxValue) -> OnnxValue:
    return as_value(scope.lengths(node.inputs[0])[op.axis])


def translate_iota(op: Op, scope: Scope, node: Apply, length: OnnxValue) -> OnnxValue:
    return iota(length)


def translate_dimshuffle(op: DimShuffle, scope: Scope, node: Apply, x: OnnxValue) -> OnnxValue:
    kept = op.kept
    x = squeeze(x, [axis for axis in range(node.inputs[0].ndim) if axis not in kept])
    x = transpose(x, [sorted(kept).index(axis) for axis in kept])
    return unsqueeze(x, [place for place, axis in enumerate(op.order) if axis == "x"])


def translate_reshape(op: Op, scope: Scope, node: Apply, x: OnnxValue, *_: OnnxValue) -> OnnxValue:
    sizes = scope.sizes(node)
    old, new = scope.shapes[node.inputs[0]], tuple(map(scope.integer, node.inputs[1:]))
    if old and new in ((old[0], -1), (old[0], product(old[1:]))):
        return emit("Flatten", x, axis=1)
    sizes = [max(size, -1) if isinstance(size, int) else size for size in sizes]
    is_one_unknown = sum(not isinstance(size, int) or size <= 0 for size in sizes) == 1
    if is_one_unknown and product(old) == product(new):  # A constant shape costs no nodes.
        sizes = [size if isinstance(size, int) else -1 for size in sizes]
    return reshape(x, sizes)


def translate_broadcast(op: Op, scope: Scope, node: Apply, x: OnnxValue, *_: OnnxValue) -> OnnxValue:
    if tuple(map(scope.integer, node.inputs[1:])) == scope.shapes[node.inputs[0]]:
        return x
    return emit("Expand", x, vector(scope.sizes(node)))


def translate_concatenate(op: Concatenate, scope: Scope, node: Apply, *parts: OnnxValue) -> OnnxValue:
    return emit("Concat", *parts, axis=op.axis)
