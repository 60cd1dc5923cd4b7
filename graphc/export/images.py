"""Convolution. What ONNX's operators, or engines' kernels, cannot do is dissolved instead."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..core.ops.convolution import Convolution
from ..core.variable import Apply
from ..errors import report
from .arrays import crop, flip, pad
from .scope import Scope
from .values import Size, Value, as_value, emit

_UNPADDED: list[tuple[Size, Size]] = [(0, 0), (0, 0)]  # The samples and the channels.


def dissolved(scope: Scope, node: Apply, is_for_dtype: bool) -> Value:
    result = scope.dissolved(node)
    if is_for_dtype and result.dtype == "float64":
        cause = f"ONNX engines have no float64 {node.op.name}, so it is exported as simpler, slower operators"
        result.caution = report(
            node.site, cause, "pass float32=True to export_onnx, or set floatX to float32"
        )
    return result


def as_pads(margins: Sequence[tuple[Any, Any]]) -> list[int]:
    return [pair[side] for side in (0, 1) for pair in margins]


def translate_convolution(op: Convolution, scope: Scope, node: Apply, a: Value, b: Value, *_: Value) -> Value:
    if op.role == "filters" or a.dtype != "float32":
        return dissolved(scope, node, is_for_dtype=op.role != "filters")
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
    if all(isinstance(amount, int) for amount in as_pads(margins)):
        return emit("Conv", x, filters, pads=as_pads(margins), **settings)
    return emit("Conv", pad(x, [*_UNPADDED, *margins]), filters, **settings)
