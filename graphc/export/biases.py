"""Moves a layer's bias into its `Conv` or `Gemm`, where a model that is written directly in ONNX has it."""

from __future__ import annotations

from collections import Counter

from .arrays import squeeze
from .values import OnnxGraph, OnnxValue


def _as_bias(layer: OnnxValue, term: OnnxValue) -> OnnxValue | None:
    """Return `term` as a vector, if it is a constant for each of the layer's channels."""
    node = layer.node
    if node is None or node.op not in ("Conv", "Gemm") or len(node.inputs) != 2 or term.data is None:
        return None
    weights, shape = node.inputs[1].data, term.data.shape
    if weights is None:
        return None
    channels = weights.shape[node.op == "Gemm" and not node.attributes.get("transB")]
    if shape != (1, channels, *[1] * (weights.ndim - 2)):
        return None
    return squeeze(term, [0, *range(2, len(shape))])


def fuse_biases(model: OnnxGraph) -> None:
    """Fuse biases into their layers, in place.

    One with another reader is left, since it would be computed twice.
    """
    bodies = model.with_inner()
    readers = Counter(value for body in bodies for node in body.nodes() for value in node.inputs)
    readers.update(value for body in bodies for value, _ in body.outputs)
    for body in bodies:
        for node in body.nodes():
            for layer, term in (node.inputs, node.inputs[::-1]) if node.op == "Add" else ():
                if readers[layer] == 1 and layer not in body and (bias := _as_bias(layer, term)) is not None:
                    assert layer.node
                    node.op, node.attributes = layer.node.op, layer.node.attributes
                    node.inputs = [*layer.node.inputs, bias]
                    break
