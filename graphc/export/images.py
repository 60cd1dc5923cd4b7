"""Convolution. What ONNX's operators, or engines' kernels, cannot do is dissolved instead."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..autodiff.backward import backpropagate
from ..core import Apply, Variable, as_variable
from ..core.ops import windows
from ..core.ops.contraction import contract
from ..core.ops.convolution import Convolution
from ..core.ops.pooling import Pool
from ..core.ops.slicing import take_slice
from ..core.ops.views import broadcast, dims, reshape
from ..core.ops.windows import Placing, Sliding
from ..errors import report
from .arrays import crop, flip, pad
from .scope import Scope
from .values import OnnxValue, Size, as_value, emit

_UNPADDED: list[tuple[Size, Size]] = [(0, 0), (0, 0)]  # The samples and the channels.


def _as_product(op: Convolution, images: Variable, filters: Variable) -> Variable:
    """Convolve by a product over sliding windows (im2col)."""
    (samples, _, *space), (outputs, inputs, *taps) = dims(images), dims(filters)
    places = [
        Placing(before, 1, before + n + after)
        for n, (before, after) in zip(space, op.margins(taps), strict=True)
    ]
    positions, pairs = op.positions(space, taps), range(4, 4 + 2 * op.rank)
    grouped = reshape(images, [samples, op.groups, inputs, *space])
    slides = list(map(Sliding, positions, taps, op.strides, op.dilations))
    patches = windows.windows(windows.pad(grouped, 3, places), 3, slides)
    filters = take_slice(filters, [slice(None)] * 2 + [slice(None, None, -1)] * op.rank * op.flip)
    filters = reshape(filters, [op.groups, outputs // op.groups, inputs, *taps])
    result = contract(patches, [0, 1, 2, *pairs], filters, [1, 3, 2, *pairs[1::2]], [0, 1, 3, *pairs[::2]])
    return reshape(result, [samples, outputs, *positions])


def _expanded(op: Convolution, a: Variable, b: Variable, *sizes: Variable) -> Variable:
    """Give a convolution from simpler primitives, and its two gradients by differentiating those."""
    if op.role == "output":
        return _as_product(op, a, b)
    zeros = broadcast(np.zeros((), a.dtype), op.result_shape(dims(a), dims(b), sizes))
    output = _as_product(op, zeros, a) if op.role == "images" else _as_product(op, a, zeros)
    return as_variable(backpropagate([(output, b)], [zeros], [a, b, zeros, *sizes])[0])


def dissolved(op: Convolution | Pool, scope: Scope, node: Apply, is_for_dtype: bool) -> OnnxValue:
    [result] = scope.translate([op.dissolve(node) if isinstance(op, Pool) else _expanded(op, *node.inputs)])
    if is_for_dtype and result.dtype == "float64":
        cause = f"ONNX engines have no float64 {node.op.name}, so it is exported as simpler, slower operators"
        result.caution = report(
            node.site, cause, "pass float32=True to export_onnx, or set floatX to float32"
        )
    return result


def as_pads(margins: Sequence[tuple[Any, Any]]) -> list[int]:
    return [pair[side] for side in (0, 1) for pair in margins]


def translate_convolution(
    op: Convolution, scope: Scope, node: Apply, a: OnnxValue, b: OnnxValue, *_: OnnxValue
) -> OnnxValue:
    if op.role == "filters" or a.dtype != "float32":
        return dissolved(op, scope, node, is_for_dtype=op.role != "filters")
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
