"""Errors that a model raises as it runs, where an engine would otherwise go on with sizes that do not fit."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..core import Apply
from ..core.ops.contraction import Contract
from ..core.ops.convolution import Convolution
from ..core.ops.markers import Require
from ..core.ops.slicing import Slice
from ..core.ops.views import Reshape
from ..runtime.extents import Extent, equal, product
from .arrays import reshape, shape_of
from .values import OnnxValue, Size, as_value, constant, emit


class Misfit(NamedTuple):
    """A call fails if each condition has its answer."""

    answers: tuple[tuple[Extent, bool], ...]
    cause: str


def all_hold(answers: Iterable[tuple[Extent, bool]]) -> Extent:
    """Return the condition that each condition has its answer."""
    return product(condition if answer else equal(condition, 0) for condition, answer in answers)


def engine_checks(node: Apply) -> bool:
    """Tell whether the operators that a node becomes fail by themselves when its sizes do not fit."""
    match node.op:
        case Contract(left, right, result):  # A batch would broadcast, and several summed axes become one.
            shared = set(left) & set(right)
            return len(shared) == 1 and shared.isdisjoint(result)
        case Convolution():
            return node.op.role == "output" and node.output.dtype == "float32"
        case Require():
            return node.op.kind != "shape"
    return isinstance(node.op, Reshape | Slice)


def assertion(failed: Size, cause: str) -> OnnxValue:
    """Return 0, or fail if `failed` is 1. ONNX has no assertion, so this is an index that is out of range."""
    zero = emit("Gather", constant([0]), as_value(failed))
    zero.name = cause  # Engines name the node that fails.
    return zero


def after(x: OnnxValue, assertions: Sequence[OnnxValue]) -> OnnxValue:
    """Return x, in a form that an engine cannot compute without making the assertions."""
    return reshape(x, shape_of(x) + functools.reduce(operator.add, assertions)) if assertions else x
