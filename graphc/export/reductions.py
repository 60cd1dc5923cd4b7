"""Operations along axes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..core import FLOATS, Apply, Op
from ..core.ops.composite import LogSoftmax, LogSumExp
from ..core.ops.reduction import ArgExtreme, ArgSort, Cumulative, Reduce
from .arrays import accumulating, crop, filled, pad, product, reshape, shape_of, transpose, vector
from .dtypes import computed_in
from .integers import in_signed_order
from .scope import Scope
from .values import (
    OnnxGraph,
    OnnxValue,
    Size,
    apply,
    constant,
    convert,
    emit,
    emit_many,
    is_nan,
    serials,
    where,
)


def _over(op: str, x: OnnxValue, axes: Sequence[int]) -> OnnxValue:
    return apply(op, x, given=[axes], keepdims=0)


def _any(x: OnnxValue, axes: Sequence[int]) -> OnnxValue:
    """Reduce booleans by `or`. The maximum of no elements is the least integer."""
    return _over("ReduceMax", convert(x, "int32"), axes) > 0


def _comparable(x: OnnxValue) -> OnnxValue:
    return in_signed_order(x) if x.dtype == "uint64" else convert(x, computed_in("ArgMax", x.dtype))


def _extreme(op: str, x: OnnxValue, axes: Sequence[int]) -> OnnxValue:
    if x.dtype == "uint64":
        return in_signed_order(_over(op, in_signed_order(x), axes))
    result = _over(op, x, axes)
    # Engines skip NaN.
    return where(_any(is_nan(x), axes), math.nan, result) if x.dtype in FLOATS else result


def _running_product(x: OnnxValue, axis: int, lengths: Sequence[Size]) -> OnnxValue:
    """Compute `cumprod` by a loop, since ONNX's operator is too new for most engines."""
    rest = [length for other, length in enumerate(lengths) if other != axis]
    ones, dims = filled(1, x.dtype, vector(rest)), [None] * len(rest)
    start = next(serials)
    turn, going, before = OnnxValue("int64"), OnnxValue("bool"), OnnxValue(x.dtype)
    row = emit("Gather", x, turn, axis=axis)
    after = before & row if x.dtype == "bool" else before * row
    step = OnnxGraph(
        [(turn, []), (going, []), (before, dims)], [(going, []), (after, dims), (after, dims)], start
    )
    _, rows = emit_many("Loop", [lengths[axis], constant(True, "bool"), ones], [x.dtype] * 2, body=step)
    rows = reshape(rows, [lengths[axis], *rest])  # With no steps, the loop does not know its rows' shape.
    return transpose(rows, [*range(1, axis + 1), 0, *range(axis + 1, len(lengths))])


def _running(kind: str, x: OnnxValue, axis: int, lengths: Sequence[Size]) -> OnnxValue:
    return apply("CumSum", x, given=[axis]) if kind == "sum" else _running_product(x, axis, lengths)


def _exact_total(kind: str, x: OnnxValue, axes: Sequence[int], lengths: list[Size]) -> OnnxValue:
    """Return the last of the running totals.

    ONNX Runtime reduces integers as floats, which round and saturate.
    """
    for axis in reversed(axes):
        seeded = pad(x, [(int(other == axis), 0) for other in range(len(lengths))], int(kind == "prod"))
        lengths[axis] += 1
        x = emit("Gather", _running(kind, seeded, axis, lengths), -1, axis=axis)
        del lengths[axis]
    return x


def translate_reduce(op: Reduce, scope: Scope, node: Apply, x: OnnxValue) -> OnnxValue:
    kind, axes = op.kind, op.axes
    if not axes:
        return x
    if x.dtype == "bool":
        return _any(x, axes) if kind in ("sum", "max", "top") else ~_any(~x, axes)
    if kind not in ("sum", "prod"):
        return _extreme("ReduceMin" if kind == "min" else "ReduceMax", x, axes)
    lengths = scope.lengths(node.inputs[0])
    if x.dtype not in FLOATS:
        return _exact_total(kind, x, axes, lengths)
    if kind == "prod":  # However few the factors, a product of some of them may overflow.
        return convert(_over("ReduceProd", accumulating(x, None), axes), x.dtype)
    terms = product([lengths[axis] for axis in axes])
    return convert(_over("ReduceSum", accumulating(x, terms), axes), x.dtype)


def translate_cumulative(op: Cumulative, scope: Scope, node: Apply, x: OnnxValue) -> OnnxValue:
    kind, axis, lengths = op.kind, op.axis, scope.lengths(node.inputs[0])
    return convert(
        _running(kind, accumulating(x, lengths[axis] if kind == "sum" else None), axis, lengths), x.dtype
    )


def translate_arg_extreme(op: ArgExtreme, scope: Scope, node: Apply, x: OnnxValue) -> OnnxValue:
    axis = op.axis

    def place(op: str, keys: OnnxValue) -> OnnxValue:
        return emit(op, _comparable(keys), dtype="int64", axis=axis, keepdims=0)

    found = place("ArgMax" if op.kind == "max" else "ArgMin", x)
    return where(_any(is_nan(x), [axis]), place("ArgMax", is_nan(x)), found) if x.dtype in FLOATS else found


def translate_argsort(op: ArgSort, scope: Scope, node: Apply, x: OnnxValue) -> OnnxValue:
    axis = op.axis

    def order(keys: OnnxValue) -> OnnxValue:
        count = crop(shape_of(keys), [axis], [axis + 1], [0])
        return emit_many("TopK", [keys, count], [keys.dtype, "int64"], axis=axis, largest=0)[1]

    if x.dtype not in FLOATS:
        return order(_comparable(x))
    # TopK is stable, so a second pass puts NaN last and keeps the order of the rest.
    first = order(where(is_nan(x), 0, x))
    second = order(emit("GatherElements", _comparable(is_nan(x)), first, axis=axis))
    return emit("GatherElements", first, second, axis=axis)


def translate_softmax(op: Op, scope: Scope, node: Apply, x: OnnxValue) -> OnnxValue:
    return apply("LogSoftmax" if isinstance(op, LogSoftmax) else "Softmax", x, axis=-1)


def translate_log_sum_exp(op: LogSumExp, scope: Scope, node: Apply, x: OnnxValue) -> OnnxValue:
    """Spell it out, since ONNX's own operator overflows in some engines."""
    return scope.translate([op.dissolve(node)])[0]
