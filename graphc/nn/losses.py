"""Cross-entropy on logits."""

from __future__ import annotations

from typing import Any

from .. import tensor as T
from ..core import FLOATS, Variable, as_variable, refuse
from ..core.ops.scalar import chain, like
from ..core.ops.views import dims, iota
from ..core.types import INTEGERS
from ..core.values import require_choice
from ..tensor.arguments import as_int, describe, ensure, product, require
from ..tensor.reductions import widened
from .arguments import as_chance, as_input


def cross_entropy(
    logits: Any,
    labels: Any,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Variable:
    """Return the negative log-likelihood of `labels` under the softmax of the last axis of `logits`.

    Args:
        labels: Class numbers, with the other axes of `logits`; or probabilities, with all its axes.
        ignore_index: A label that has no loss and no gradient, and that the mean does not count.
        reduction: "mean", "sum", or "none" for each label's loss. The mean of no labels is 0.
        label_smoothing: The share of each label that is spread evenly over all classes.

    Example:
        >>> loss = nn.cross_entropy(model(tokens[:, :-1]), tokens[:, 1:])
    """
    require_choice("reduction", reduction, "mean", "sum", "none")
    x, y = widened(as_input(logits, "cross_entropy", "...", "classes")), as_variable(labels)
    smoothing, are_numbers = as_chance(label_smoothing, "label_smoothing"), y.dtype in INTEGERS
    if y.ndim != x.ndim - are_numbers or not (are_numbers or y.dtype in FLOATS):
        fix = f"give {x.ndim - 1}-d integers, as class numbers, or {x.ndim}-d floats, as probabilities"
        refuse(f"cross_entropy cannot score {describe(x)} against {describe(y)}", fix)
    *leading, classes = dims(x)
    fits = [T.eq(a, b) for a, b in zip(dims(x), dims(y), strict=False)]
    fix = "give a label for each row of logits, whose classes are on the last axis"
    y, rows = (
        require(y, fits, "cross_entropy: the labels do not have the logits' sizes", fix),
        product(leading),
    )
    log_p = T.nnet.logsoftmax(T.reshape(x, [rows, classes]))
    if are_numbers:
        y = T.cast(T.reshape(y, [rows]), "int64")
        counts = T.neq(y, as_int(ignore_index, "ignore_index"))
        y = T.switch(counts, y, 0)
        cause = "cross_entropy: the label {0} is out of range for {1} classes"
        fix = f"give labels from 0 to below {{1}}, and ignore_index={ignore_index} for padding"
        losses = -log_p[iota(rows), ensure(y, (y >= 0) & (y < classes), [y, classes], cause, fix, "index")]
    else:
        weights = T.cast(T.reshape(y, [rows, classes]), x.dtype)
        losses, counts = -chain(weights, log_p).sum(1), T.ones([rows], "bool")
    if smoothing:
        losses = losses * like(x, 1 - smoothing) - log_p.mean(1) * like(x, smoothing)
    losses = T.switch(counts, losses, 0)
    if reduction == "none":
        return T.reshape(losses, leading)
    total: Variable = losses.sum()
    return total if reduction == "sum" else total / T.cast(T.maximum(counts.sum(), 1), x.dtype)
