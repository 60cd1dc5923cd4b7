"""Pooling, with what engines' kernels get wrong put right: NaN, -inf, and images that hold no window."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..core import Apply
from ..core.op import ShapeGuards
from ..core.ops.pooling import Pool
from ..core.ops.windows import least_value
from ..runtime import extents
from .arrays import crop, filled, length_of, pad, product, reshape, shape_of, squeeze, unsqueeze, vector
from .checks import Misfit
from .dtypes import LONGEST_SHORT_SUM
from .images import as_pads, dissolved
from .scope import Scope
from .values import (
    OnnxGraph,
    OnnxValue,
    Size,
    apply,
    as_value,
    convert,
    emit,
    emit_many,
    equal,
    serials,
    values_under,
)

_NEVER_NEGATIVE = ("Relu", "HardSigmoid", "Softplus")


def translate_pool(op: Pool, scope: Scope, node: Apply, x: OnnxValue, *_: OnnxValue) -> OnnxValue:
    sizes = [size for size in scope.sizes(node) if isinstance(size, int)]
    if op.role != "output" or len(sizes) < 3 * op.rank:
        return dissolved(op, scope, node, is_for_dtype=False)
    if x.dtype not in (("float32", "float64") if op.mode == "max" else ("float32",)):
        return dissolved(op, scope, node, is_for_dtype=True)
    windows, strides, padding = (sizes[k * op.rank : (k + 1) * op.rank] for k in range(3))
    before = scope.shapes[node.inputs[0]]
    [after] = op.shapes(node, [before], sizes, ShapeGuards())
    is_long = op.mode != "max" and math.prod(windows) > LONGEST_SHORT_SUM
    overlaps = any(window > stride for window, stride in zip(windows, strides, strict=True))
    if (
        0 in before + after
        or is_long
        or (op.mode.startswith("average") and overlaps and not op.ignore_border)
    ):
        return dissolved(op, scope, node, is_for_dtype=False)

    start = next(serials)
    result = _pooled(op, x, scope.lengths(node.inputs[0]), windows, strides, padding)
    # Engines take an empty batch, but fail on other empty axes, and miscount windows that do not fit.
    counts = after[-op.rank :] if op.ignore_border else ()
    vital = [*before[1 if len(before) == op.rank + 2 else -op.rank :], *counts]
    if not (unknown := [n for n in vital if not isinstance(n, int)]):
        return result
    if any(value.node and value.node.op == "Conv" for value in values_under([x], ())):
        # An `If` would keep the engine from holding the images in its own layout from layer to layer.
        cause = f"{op.name}: an image is smaller than the window, which ONNX engines cannot pool"
        scope.misfits += [Misfit(((extents.less(count, 1), True),), cause) for count in counts]
        return result
    dims = [n if isinstance(n, int) else None for n in after]
    usual, start = OnnxGraph([], [(result, dims)], start), next(serials)
    filler = least_value(x.dtype) if op.mode == "max" else 0
    empty = OnnxGraph([], [(filled(filler, x.dtype, vector(list(map(scope.computed, after)))), dims)], start)
    is_empty = equal(as_value(product(list(map(scope.computed, unknown)))), 0)
    return emit_many("If", [is_empty], [x.dtype], then_branch=empty, else_branch=usual)[0]


def _pooled(
    op: Pool,
    x: OnnxValue,
    lengths: Sequence[Size],
    windows: list[int],
    strides: list[int],
    padding: list[int],
) -> OnnxValue:
    is_positive = x.node is not None and x.node.op in _NEVER_NEGATIVE
    leading, space = lengths[: -op.rank], lengths[-op.rank :]
    margins = [(margin, margin) for margin in padding]
    if not op.ignore_border:  # As padding, since engines disagree on the last window of `ceil_mode`.
        margins = [(0, min(window, stride) - 1) for window, stride in zip(windows, strides, strict=True)]
        if any(window > stride for window, stride in zip(windows, strides, strict=True)):
            # An image that is smaller than the window still has one, which that padding may not reach.
            lacking = [(0, apply("Max", w - as_value(n), 0)) for w, n in zip(windows, space, strict=True)]
            filler = least_value(x.dtype) if op.mode == "max" and not is_positive else 0
            x = pad(x, [(0, 0)] * len(leading) + lacking, filler)
    added = list(range(len(leading), 2))
    if len(leading) > 2:
        rest = crop(shape_of(x), [len(leading)], [len(lengths)], [0])
        x = reshape(x, emit("Concat", vector([product(leading), 1]), rest, axis=0))
    x = unsqueeze(x, added)
    settings: dict[str, Any] = {"kernel_shape": windows, "strides": strides, "pads": as_pads(margins)}
    if op.mode == "max":
        result = _maximum(x, is_positive, settings)
    else:
        counts_padding = op.mode == "sum" or (op.mode == "average_inc_pad" and op.ignore_border)
        result = emit("AveragePool", x, count_include_pad=int(counts_padding), **settings)
        result = result * math.prod(windows) if op.mode == "sum" else result
    if len(leading) > 2:
        return reshape(result, [*leading, *(length_of(result, 2 + k) for k in range(op.rank))])
    return squeeze(result, added)


def _maximum(x: OnnxValue, is_positive: bool, settings: dict[str, Any]) -> OnnxValue:
    """Pool by maximum.

    Engines skip NaN, and start from the lowest finite number. `Where` is slow, so this is arithmetic.
    """
    result, narrow = emit("MaxPool", x, **settings), convert(x, "float32")
    if not is_positive:
        # No half is as low as where an engine starts, so only a window of -inf overflows when it is doubled.
        result = apply("Min", result, (emit("MaxPool", x * 0.5, **settings) + 1) * 2)
        narrow = apply("Relu", narrow)  # Opposite infinities would add up to NaN.
    mean = emit("AveragePool", narrow, count_include_pad=1, **settings)
    one_or_nan = emit("HardSigmoid", mean, alpha=1.0, beta=1.0)  # Engines keep their layout for this one.
    return result * convert(one_or_nan, x.dtype)
