"""Operations on shapes, joining, and the identities."""

from __future__ import annotations

from ..graph.variable import Apply
from ..ops.joining import Concatenate
from ..ops.markers import Require
from ..ops.views import Dim, DimShuffle
from ..runtime.extents import product
from .arrays import iota, reshape, shape_of, squeeze, transpose, unsqueeze, vector
from .scope import Scope
from .values import Value, as_value, constant, convert, emit, equal


def translate_identity(scope: Scope, node: Apply, x: Value) -> Value:
    return x


def translate_require(scope: Scope, node: Apply, x: Value, *flags: Value) -> Value:
    """ONNX has no assertion, so a flag of 0 becomes an index that is out of range."""
    assert isinstance(node.op, Require)
    for flag in () if node.op.kind == "shape" else scope.sizes(node):
        if not isinstance(flag, int) or flag == 0:
            zero = emit("Gather", constant([0]), convert(equal(as_value(flag), 0), "int64"))
            zero.name = node.op.cause  # Engines name the node that fails.
            x = reshape(x, shape_of(x) + zero)
    return x


def translate_dim(scope: Scope, node: Apply, x: Value) -> Value:
    assert isinstance(node.op, Dim)
    return as_value(scope.lengths(node.inputs[0])[node.op.axis])


def translate_iota(scope: Scope, node: Apply, length: Value) -> Value:
    return iota(length)


def translate_dimshuffle(scope: Scope, node: Apply, x: Value) -> Value:
    assert isinstance(node.op, DimShuffle)
    kept = node.op.kept
    x = squeeze(x, [axis for axis in range(node.inputs[0].ndim) if axis not in kept])
    x = transpose(x, [sorted(kept).index(axis) for axis in kept])
    return unsqueeze(x, [place for place, axis in enumerate(node.op.order) if axis == "x"])


def translate_reshape(scope: Scope, node: Apply, x: Value, *_: Value) -> Value:
    sizes = scope.sizes(node)
    old, new = scope.shapes[node.inputs[0]], tuple(map(scope.integer, node.inputs[1:]))
    if old and new in ((old[0], -1), (old[0], product(old[1:]))):
        return emit("Flatten", x, axis=1)
    sizes = [max(size, -1) if isinstance(size, int) else size for size in sizes]
    if sum(not isinstance(size, int) or size <= 0 for size in sizes) == 1:  # A constant shape costs no nodes.
        sizes = [size if isinstance(size, int) else -1 for size in sizes]
    return reshape(x, sizes)


def translate_broadcast(scope: Scope, node: Apply, x: Value, *_: Value) -> Value:
    if tuple(map(scope.integer, node.inputs[1:])) == scope.shapes[node.inputs[0]]:
        return x
    return emit("Expand", x, vector(scope.sizes(node)))


def translate_concatenate(scope: Scope, node: Apply, *parts: Value) -> Value:
    assert isinstance(node.op, Concatenate)
    return emit("Concat", *parts, axis=node.op.axis)
