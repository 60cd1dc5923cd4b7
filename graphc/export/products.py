"""Every matrix product, as `Gemm` or `MatMul`. Engines run `Einsum` slowly, or not at all."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..core import FLOATS, Apply
from ..core.ops.contraction import Contract
from .arrays import accumulating, product, reshape, squeeze, transpose, unsqueeze
from .scope import Scope
from .values import OnnxValue, Size, apply, convert


def _grouped(
    x: OnnxValue, labels: Sequence[int], groups: Sequence[Sequence[int]], lengths: Mapping[int, Size]
) -> OnnxValue:
    """Reshape with one axis for each group of labels."""
    x = transpose(x, [labels.index(label) for group in groups for label in group])
    if any(len(group) > 1 for group in groups):
        return reshape(x, [product([lengths[label] for label in group]) for group in groups])
    return unsqueeze(x, [axis for axis, group in enumerate(groups) if not group])


def _gemm(a: OnnxValue, b: OnnxValue) -> OnnxValue:
    operands = []
    flags: dict[str, Any] = {}
    for flag, x in (("transA", a), ("transB", b)):
        if x.node and x.node.op == "Transpose":
            x, flags[flag] = x.node.inputs[0], 1
        elif x.data is not None and x.source is not None and x.source.data is not None:
            stored = x.source.data  # Tied weights are then in the file once.
            if (
                x.data.strides != stored.strides
                and x.data.T.__array_interface__ == stored.__array_interface__
            ):
                x, flags[flag] = x.source, 1
        operands.append(x)
    return apply("Gemm", *operands, **flags)


def translate_contract(op: Contract, scope: Scope, node: Apply, a: OnnxValue, b: OnnxValue) -> OnnxValue:
    lengths = op.by_label(*map(scope.lengths, node.inputs))
    extents = op.by_label(*(scope.shapes[x] for x in node.inputs))
    batch = [[label] for label in op.result if label in op.left and label in op.right]
    rows = [label for label in op.result if label not in op.right]
    columns = [label for label in op.result if label not in op.left]
    summed = [label for label in op.left if label not in op.result]
    # With no batch, MatMul takes all the left operand's axes as they are.
    outer = [*batch, rows] if batch or not rows else [[label] for label in rows]
    a, b = (
        _grouped(a, op.left, [*outer, summed], lengths),
        _grouped(b, op.right, [*batch, summed, columns], lengths),
    )
    dtype = a.dtype
    if not rows or not columns:  # A product with a vector accumulates as a sum does.
        known = [scope.required.get(extents[label], lengths[label]) for label in summed]
        a, b = (accumulating(x, product(known)) for x in (a, b))
    result = convert(_gemm(a, b) if len(outer) == 1 and dtype in FLOATS else apply("MatMul", a, b), dtype)
    groups = [*outer, columns]
    labels = [label for group in groups for label in group]
    if any(len(group) > 1 for group in groups):
        result = reshape(result, [lengths[label] for label in labels])
    else:
        result = squeeze(result, [axis for axis, group in enumerate(groups) if not group])
    return transpose(result, [labels.index(label) for label in op.result])
