"""Convolution and pooling. What ONNX's operators, or engines' kernels, cannot do is dissolved instead."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..errors import report
from ..graph.variable import Apply
from ..ops.convolution import Convolution
from ..ops.pooling import Pool
from ..ops.windows import least_value
from .arrays import crop, flip, length_of, pad, product, reshape, shape_of, squeeze, unsqueeze, vector
from .scope import Scope
from .values import Size, Value, apply, as_value, emit

_UNPADDED: list[tuple[Size, Size]] = [(0, 0), (0, 0)]  # The samples and the channels.


def _dissolved(scope: Scope, node: Apply, is_for_dtype: bool) -> Value:
    result = scope.dissolved(node)
    if is_for_dtype and result.dtype == "float64":
        cause = f"ONNX engines have no float64 {node.op.name}, so it is exported as simpler, slower operators"
        result.caution = report(
            node.site, cause, "pass float32=True to export_onnx, or set floatX to float32"
        )
    return result


def _pads(margins: Sequence[tuple[Any, Any]]) -> list[int]:
    return [pair[side] for side in (0, 1) for pair in margins]


def translate_convolution(scope: Scope, node: Apply, a: Value, b: Value, *_: Value) -> Value:
    op = node.op
    assert isinstance(op, Convolution)
    if op.role == "filters" or a.dtype != "float32":
        return _dissolved(scope, node, is_for_dtype=op.role != "filters")
    x, filters = (a, b) if op.role == "output" else (b, a)
    offsets = scope.lengths(node.inputs[op.role == "output"])[2:]
    space = list(range(2, 2 + op.rank))
    filters = flip(filters, space if op.flip else [])
    settings: dict[str, Any] = {"strides": op.strides, "dilations": op.dilations, "group": op.groups}
    if all(isinstance(length, int) for length in offsets):
        margins, settings["kernel_shape"] = op.margins(offsets), offsets
    elif op.border == "half":
        margins = [(span / 2, span / 2) for span in op.spans([as_value(length) for length in offsets])]
    else:
        margins = op.margins(offsets)
    if op.role == "images":
        # The whole of what the filters reach, with zeros where the strides left pixels over.
        whole = emit("ConvTranspose", x, filters, **settings)
        whole = (
            pad(whole, _UNPADDED + [(0, stride - 1) for stride in op.strides])
            if max(op.strides) > 1
            else whole
        )
        starts = [before for before, _ in margins]
        return crop(whole, starts, [k + n for k, n in zip(starts, scope.sizes(node), strict=True)], space)
    if all(isinstance(amount, int) for amount in _pads(margins)):
        return emit("Conv", x, filters, pads=_pads(margins), **settings)
    return emit("Conv", pad(x, [*_UNPADDED, *margins]), filters, **settings)


def translate_pool(scope: Scope, node: Apply, x: Value, *_: Value) -> Value:
    op, sizes = node.op, [size for size in scope.sizes(node) if isinstance(size, int)]
    assert isinstance(op, Pool)
    if op.role != "output" or len(sizes) < 3 * op.rank:
        return _dissolved(scope, node, is_for_dtype=False)
    if x.dtype not in (("float32", "float64") if op.mode == "max" else ("float32",)):
        return _dissolved(scope, node, is_for_dtype=True)
    windows, strides, padding = (sizes[k * op.rank : (k + 1) * op.rank] for k in range(3))
    margins = [(margin, margin) for margin in padding]
    lengths = scope.lengths(node.inputs[0])
    leading, space = lengths[: -op.rank], lengths[-op.rank :]
    axes = zip(space, windows, padding, strict=True)
    if any(isinstance(n, int) and n + 2 * margin < window for n, window, margin in axes):
        return _dissolved(scope, node, is_for_dtype=False)  # Engines miscount the windows that do not fit.
    if not op.ignore_border:  # As padding, since engines disagree on the last window of `ceil_mode`.
        margins = [(0, min(window, stride) - 1) for window, stride in zip(windows, strides, strict=True)]
        if any(window > stride for window, stride in zip(windows, strides, strict=True)):
            # An image that is smaller than the window still has one, which that padding may not reach.
            if op.mode.startswith("average"):
                return _dissolved(scope, node, is_for_dtype=False)
            lacking = [(0, apply("Max", w - as_value(n), 0)) for w, n in zip(windows, space, strict=True)]
            x = pad(x, [(0, 0)] * len(leading) + lacking, least_value(x.dtype) if op.mode == "max" else 0)
    added = list(range(len(leading), 2))
    if len(leading) > 2:
        rest = crop(shape_of(x), [len(leading)], [len(lengths)], [0])
        x = reshape(x, emit("Concat", vector([product(leading), 1]), rest, axis=0))
    x = unsqueeze(x, added)
    settings: dict[str, Any] = {"kernel_shape": windows, "strides": strides, "pads": _pads(margins)}
    if op.mode == "max":
        result = emit("MaxPool", x, **settings)
    else:
        counts_padding = op.mode == "sum" or (op.mode == "average_inc_pad" and op.ignore_border)
        result = emit("AveragePool", x, count_include_pad=int(counts_padding), **settings)
        result = result * math.prod(windows) if op.mode == "sum" else result
    if len(leading) > 2:
        return reshape(result, [*leading, *(length_of(result, 2 + k) for k in range(op.rank))])
    return squeeze(result, added)
