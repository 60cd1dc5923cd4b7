"""Losses. They are the plain formulas: the optimiser makes those stable over a softmax or a sigmoid."""

from __future__ import annotations

from typing import Any

from ...core import Variable, as_variable, blame
from ...core.ops.scalar import LOG, SOFTPLUS
from ...core.ops.views import Dim, dims, iota
from ...core.types import INTEGERS
from ..arguments import as_labels, describe, with_length
from ..creation import zeros
from ..elementwise import as_float
from ..joining import concatenate
from ..ordering import Unique
from ..writing import inc_subtensor
from .activations import softmax


def categorical_crossentropy(coding_dist: Any, true_dist: Any) -> Variable:
    """Return, for each row of probabilities, the loss against a row of probabilities or against a class
    number.
    """
    p, y = as_variable(coding_dist), as_variable(true_dist)
    is_column_of_labels = y.dtype in INTEGERS and y.broadcastable[-1:] == (True,) != p.broadcastable[-1:]
    if p.ndim == y.ndim > 0 and not is_column_of_labels:
        return -(y * LOG(p)).sum(axis=-1)
    if (p.ndim, y.ndim) != (2, 1) or y.dtype not in INTEGERS:
        cause = f"categorical_crossentropy cannot score {describe(p)} against {describe(y)}"
        raise TypeError(blame(cause, "give targets of the same shape, or a matrix and a vector of integers"))
    rows, classes = dims(p)
    y = with_length(y, 0, rows)  # Or indexing would repeat a lone row or label.
    return -LOG(p[iota(rows), as_labels(y, classes, "categorical_crossentropy")])


def binary_crossentropy(output: Any, target: Any) -> Variable:
    """Return, for each probability, the loss against a target between 0 and 1."""
    p, y = as_variable(output), as_variable(target)
    return -(y * LOG(p) + (1.0 - y) * LOG(1.0 - p))


def sigmoid_binary_crossentropy(output: Any, target: Any) -> Variable:
    """Return `binary_crossentropy(sigmoid(output), target)`."""
    logits, y = as_float(output), as_variable(target)
    return y * SOFTPLUS(-logits) + (1.0 - y) * SOFTPLUS(logits)


crossentropy_categorical_1hot = categorical_crossentropy


def crossentropy_softmax_1hot(x: Any, y_idx: Any) -> tuple[Variable, Variable]:
    """Return, for rows of logits and their class numbers, the losses and the probabilities."""
    p = softmax(x)
    return categorical_crossentropy(p, y_idx), p


def confusion_matrix(actual: Any, pred: Any) -> list[Variable]:
    """Give counts, with a row for each actual label and a column for each predicted one, and those labels."""
    actual, pred = as_variable(actual), as_variable(pred)
    if (actual.ndim, pred.ndim) != (1, 1):
        raise ValueError(
            blame(f"cannot compare {describe(actual)} with {describe(pred)}", "give two vectors")
        )
    count = Dim(0)(actual)
    labels, numbers = Unique(return_inverse=True)(concatenate([actual, with_length(pred, 0, count)]))
    return [inc_subtensor(zeros([labels.size] * 2, "int64")[numbers[:count], numbers[count:]], 1), labels]
