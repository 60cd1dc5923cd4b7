"""Chooses the order of a tensor's axes in memory from PyTensor's static shapes, so that vectors are full.

A mixture's table of 2,000 points by 3 components is computed as 3 by 2,000. Each operation transposes its
operands and its result, and the transpositions between two such operations cancel.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..core import Constant, Variable
from ..core.ops.views import dimshuffle

_SHORT, _LONG = 8, 32


def long_axis_last(x: Any) -> list[int]:
    """Give the order in which to compute the axes of a PyTensor variable. An unknown length is long."""
    order = list(range(x.type.ndim))
    lengths = {axis: length for axis, length in enumerate(x.type.shape) if length != 1}
    long = [axis for axis, length in lengths.items() if length is None or length >= _LONG]
    later = [length for axis, length in lengths.items() if long and axis > long[-1]]
    if later and max(later) < _SHORT:
        order.append(order.pop(long[-1]))
    return order


def transposed(x: Variable, order: Sequence[int]) -> Variable:
    if isinstance(x, Constant) and list(order) != sorted(order):
        return Constant(x.data.transpose(order), x.name, [x.broadcastable[axis] for axis in order])
    return dimshuffle(x, order)


def restored(x: Variable, order: Sequence[int]) -> Variable:
    return dimshuffle(x, [order.index(axis) for axis in range(len(order))])


def along_length(matrix: Variable, labels: list[int]) -> tuple[Variable, list[int]]:
    """Store a tall constant by columns, for a product with a vector.

    A design matrix and the transpose that its gradient reads thereby become one constant.
    """
    if isinstance(matrix, Constant) and matrix.data.shape[0] > matrix.data.shape[1]:
        return transposed(matrix, [1, 0]), labels[::-1]
    return matrix, labels
