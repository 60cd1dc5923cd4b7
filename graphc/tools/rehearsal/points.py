"""Evaluates a kernel's expressions as intervals, in NumPy, at chosen rows: points of its outer axes."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ...codegen.gpu.split_k import SplitK, is_split
from ...codegen.ir.dtypes import as_numbers
from ...codegen.ir.expressions import Buffer, Call, Const, Expr, Fold, Index, Load, Position, in_order
from ...codegen.ir.kernel import Kernel
from ...runtime.extents import Sizes
from .folds import folded
from .intervals import Interval, applied, exactly

_BATCH_POINTS = 1 << 16  # So that a batch's values stay in the cache.


def outer_shape(kernel: Kernel, sizes: Sizes) -> list[int]:
    return [*map(sizes, kernel.shape[: kernel.outer])]


def rows_at(kernel: Kernel, index: Index, positions: np.ndarray, sizes: Sizes) -> np.ndarray:
    """Give the numbers of the rows at which an index, that repeats no position, has these positions."""
    shape, left = [*map(sizes, kernel.shape)], positions - sizes(index.offset)
    strides = {axis: sizes(stride) for axis, stride in index.strides if shape[axis] > 1 and sizes(stride)}
    left = left - sum(stride * (shape[axis] - 1) for axis, stride in strides.items() if stride < 0)
    rows, is_met = np.zeros_like(positions), left >= 0
    for axis in sorted(strides, key=lambda axis: -abs(strides[axis])):
        steps, left = np.divmod(left, abs(strides[axis]))
        is_met &= steps < shape[axis]
        if axis < kernel.outer:
            coordinates = steps if strides[axis] > 0 else shape[axis] - 1 - steps
            rows += coordinates * math.prod(shape[axis + 1 : kernel.outer])
    rows = np.sort(rows[is_met & (left == 0)] if math.prod(shape[: kernel.outer]) else rows[:0])
    return rows.compress(np.diff(rows, prepend=-1) != 0)


def batches(kernel: Kernel, rows: np.ndarray, sizes: Sizes) -> Iterator[Points]:
    """Divide the points of some rows, whose numbers ascend, into batches."""
    outer, inner = outer_shape(kernel, sizes), [*map(sizes, kernel.shape[kernel.outer :])]
    length, is_cut = math.prod(inner), is_split(kernel) or kernel.limit is not None
    parts = rows // math.prod(outer[1:]) if is_cut and rows.size else rows * 0
    for begin, end in itertools.pairwise(np.flatnonzero(np.diff(parts, prepend=-1, append=-1))):
        part, first, last = int(parts[begin]), 0, length
        if isinstance(kernel.schedule, SplitK):
            first = min(part * sizes(kernel.schedule.step), length)
            last = min(first + sizes(kernel.schedule.step), length)
        elif kernel.limit is not None:
            last = max(min(length, sizes(kernel.limit) * math.prod(inner[1:]) - part * length), 0)
        along = [each[None, :] for each in _coordinates(np.arange(first, last), inner)]
        step = max(_BATCH_POINTS // max(last - first, 1), 1)
        for start in range(begin, end, step):
            some = rows[start : min(start + step, end)]
            down = [each[:, None] for each in _coordinates(some, outer)]
            yield Points(down, along, (some.size, last - first), sizes)


def _coordinates(numbers: np.ndarray, shape: Sequence[int]) -> Sequence[np.ndarray]:
    if len(shape) < 2 or not numbers.size:
        return [numbers] * len(shape)
    return np.unravel_index(numbers, shape)


class Points:
    """Whole rows of a kernel. Arrays over them have an axis for the rows, and one for all the inner axes."""

    def __init__(
        self, down: list[np.ndarray], along: list[np.ndarray], shape: tuple[int, int], sizes: Sizes
    ) -> None:
        self._coordinates, self._outer = down + along, len(down)
        self.shape, self._sizes = shape, sizes

    def place(self, index: Index) -> np.ndarray:
        """Evaluate an index, but for its lookups."""
        sums = [np.full((1, 1), self._sizes(index.offset)), np.zeros((1, 1), np.int64)]
        for axis, stride in index.strides:
            is_inner = axis >= self._outer
            sums[is_inner] = sums[is_inner] + self._coordinates[axis] * self._sizes(stride)
        return np.asarray(sums[0] + sums[1])

    def bounds(
        self, roots: Sequence[Expr], arrays: Mapping[Buffer, np.ndarray], is_reference: bool
    ) -> list[Interval]:
        """Bound some expressions. `is_reference` is as in `folded`."""
        order, values = in_order(roots), dict[Expr, Interval]()
        uses = Counter([*roots, *(operand for expr in order for operand in expr.operands)])
        for expr in order:
            operands = [values[operand] for operand in expr.operands]
            if isinstance(expr, Const):
                values[expr] = exactly(np.full((1, 1), expr.value))
            elif isinstance(expr, Position):
                values[expr] = self._looked_up(expr, operands, arrays)
            elif isinstance(expr, Fold):
                spread = [x.each(lambda end: np.broadcast_to(end, self.shape)) for x in operands]
                values[expr] = folded(expr, spread, is_reference)
            else:
                assert isinstance(expr, Call)
                values[expr] = _with_sure_winner(expr, applied(expr.op, expr.dtype, operands))
            uses.subtract(expr.operands)
            for operand in {operand for operand in expr.operands if not uses[operand]}:
                del values[operand]
        return [values[root] for root in roots]

    def _looked_up(
        self, expr: Position, lookups: Sequence[Interval], arrays: Mapping[Buffer, np.ndarray]
    ) -> Interval:
        place, is_unsure = self.place(expr.index), np.zeros((1, 1), bool)
        for value, (_, stride) in zip(lookups, expr.index.lookups, strict=True):
            place = place + value.low.astype(np.int64) * self._sizes(stride)
            is_unsure = is_unsure | value.is_wide()
        if isinstance(expr, Load):
            values = as_numbers(arrays[expr.buffer].take(place, mode="clip"), expr.dtype)
            return exactly(values).unknown_where(is_unsure)
        return exactly(place.astype(expr.dtype)).unknown_where(is_unsure)


def _with_sure_winner(expr: Call, found: Interval) -> Interval:
    """In `argmax`, an element that alone may equal its row's extreme surely does."""
    if expr.op != "eq" or found.is_exact:
        return found
    value, extreme = expr.args
    if not isinstance(extreme, Fold) or extreme.running or extreme.args != (value,):
        return found
    is_alone = found.high.sum(-1, keepdims=True) == 1 if extreme.op in ("maximum", "minimum") else False
    return Interval(found.low | (found.high & is_alone), found.high)
