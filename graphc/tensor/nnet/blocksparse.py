"""Products with chosen blocks of a matrix, and the two-level softmax that uses them."""

from __future__ import annotations

from typing import Any

from ...core import Variable, as_variable, blame
from ...core.ops.composite import Softmax
from ...core.ops.contraction import contract
from ...core.ops.scalar import ADD, EQ
from ...core.ops.views import dims, iota, with_rank
from ..arguments import as_labels, as_size, describe, require, with_length
from ..products import batched_dot, dot, tensordot
from ..shapes import flatten
from ..writing import inc_subtensor

__all__ = ["sparse_block_dot", "sparse_block_gemv", "sparse_block_outer"]

_SAMPLE, _FROM, _TO, _READ, _WRITTEN = range(5)


def _with_ranks(function: str, **operands: tuple[Any, int]) -> list[Variable]:
    variables = [as_variable(value) for value, _ in operands.values()]
    for x, (name, (_, rank)) in zip(variables, operands.items(), strict=True):
        if x.ndim != rank:
            raise TypeError(blame(f"{function}: {name} is {describe(x)}", f"give it {rank} axes"))
    return variables


def sparse_block_gemv(o: Any, W: Any, h: Any, inputIdx: Any, outputIdx: Any) -> Variable:
    """Return `o[n, j] + sum(dot(h[n, i], W[inputIdx[n, i], outputIdx[n, j]]) over i)`."""
    o, W, h, sources, targets = _with_ranks(
        "sparse_block_gemv", o=(o, 3), W=(W, 4), h=(h, 3), inputIdx=(inputIdx, 2), outputIdx=(outputIdx, 2)
    )
    blocks, labels = W[sources[:, :, None], targets[:, None, :]], [_SAMPLE, _FROM, _TO, _READ, _WRITTEN]
    return ADD(o, contract(h, [_SAMPLE, _FROM, _READ], blocks, labels, [_SAMPLE, _TO, _WRITTEN]))


def sparse_block_outer(o: Any, x: Any, y: Any, xIdx: Any, yIdx: Any, alpha: Any = None) -> Variable:
    """Return a copy of `o` after `o[xIdx[n, i], yIdx[n, j]] += alpha * outer(x[n, i], y[n, j])`."""
    o, x, y, sources, targets = _with_ranks(
        "sparse_block_outer", o=(o, 4), x=(x, 3), y=(y, 3), xIdx=(xIdx, 2), yIdx=(yIdx, 2)
    )
    blocks = x[:, :, None, :, None] * y[:, None, :, None, :]
    return inc_subtensor(
        o[sources[:, :, None], targets[:, None, :]], blocks * (1 if alpha is None else alpha)
    )


def sparse_block_dot(W: Any, h: Any, inputIdx: Any, b: Any, outputIdx: Any) -> Variable:
    """Return `sparse_block_gemv` that starts from the biases `b[outputIdx]`.

    A lone sample gains a batch axis.
    """
    h, sources, targets = with_rank(h, 3), with_rank(inputIdx, 2), with_rank(outputIdx, 2)
    return sparse_block_gemv(as_variable(b)[targets], W, h, sources, targets)


def h_softmax(
    x: Any,
    batch_size: Any,
    n_outputs: Any,
    n_classes: Any,
    n_outputs_per_class: Any,
    W1: Any,
    b1: Any,
    W2: Any,
    b2: Any,
    target: Any = None,
) -> Variable:
    """Apply a softmax over classes, times one over the outputs of each class.

    Outputs fill the classes in order.

    `W1` is (features, classes) and `W2` (classes, features, outputs per class). The result is the matrix of
    all probabilities, or with `target` just the vector of each row's target, which reads one class each.
    """
    x, W2, b2 = _with_ranks("h_softmax", x=(x, 2), W2=(W2, 3), b2=(b2, 2))
    stated = map(as_size, (batch_size, n_classes, n_outputs_per_class))
    agree = map(EQ, stated, (dims(x)[0], dims(W2)[0], dims(W2)[2]))
    fix = "give a batch_size, n_classes and n_outputs_per_class that match x and W2"
    x = require(x, agree, "h_softmax: the sizes differ from the tensors'", fix)
    of_class = Softmax()(dot(x, W1) + b1)
    if target is None:
        within = Softmax()(tensordot(x, W2, (1, 1)) + b2)
        return flatten(of_class[:, :, None] * within, 2)[:, :n_outputs]
    labels = as_labels(with_length(flatten(target), 0, dims(x)[0]), n_outputs, "h_softmax")
    rows, (classes, places) = iota(dims(x)[0]), divmod(labels, n_outputs_per_class)
    within = Softmax()(batched_dot(x, W2[classes]) + b2[classes])
    return of_class[rows, classes] * within[rows, places]
