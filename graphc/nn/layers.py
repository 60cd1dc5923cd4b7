"""Linear layers, embeddings, dropout and activations."""

from __future__ import annotations

import math
from typing import Any

from .. import tensor as T
from ..core import Variable, as_variable, blame, refuse
from ..core.ops.scalar import like
from ..core.ops.views import dims
from ..core.types import INTEGERS
from ..core.values import require_choice
from ..gradient import zero_grad
from ..tensor.arguments import as_axis, as_size, describe, ensure, product
from ..tensor.elementwise import as_float
from . import randomness
from .arguments import as_chance, as_count, as_input
from .module import Module


def linear(x: Variable, weight: Variable, bias: Variable | None) -> Variable:
    y = T.tensordot(x, weight, [[-1], [1]])
    return y if bias is None else y + bias


class Linear(Module):
    """Computes `x @ weight.T + bias` on the last axis. `weight` is (out_features, in_features)."""

    def __init__(self, in_features: int, out_features: int, bias: bool = True, *, dtype: Any = None) -> None:
        self.in_features = as_count(in_features, "in_features")
        self.out_features = as_count(out_features, "out_features")
        self.weight = randomness.uniform((out_features, in_features), in_features**-0.5, dtype)
        self.bias = randomness.uniform((out_features,), in_features**-0.5, dtype) if bias else None

    def forward(self, x: Any) -> Variable:
        return linear(as_input(x, self, "...", "features"), self.weight, self.bias)


class Embedding(Module):
    """Looks integers up in the rows of `weight`. The row `padding_idx` starts at 0, and has no gradient."""

    def __init__(
        self, num_embeddings: int, embedding_dim: int, padding_idx: int | None = None, *, dtype: Any = None
    ) -> None:
        shape = as_count(num_embeddings, "num_embeddings"), as_count(embedding_dim, "embedding_dim")
        self.num_embeddings, self.embedding_dim = shape
        self.weight, self.padding_idx = randomness.normal(shape, dtype), padding_idx
        if padding_idx is not None:
            if not -num_embeddings <= padding_idx < num_embeddings:
                raise ValueError(blame(f"padding_idx is {padding_idx}", f"give one below {num_embeddings}"))
            self.padding_idx = padding_idx % num_embeddings
            self.weight.get_value(borrow=True)[padding_idx] = 0

    def forward(self, ids: Any) -> Variable:
        ids, count = as_variable(ids), as_size(self.weight.shape[0])
        if ids.dtype not in INTEGERS:
            refuse(f"Embedding needs integers, but is given {describe(ids)}", "declare it as in T.lmatrix()")
        cause, fix = "Embedding: there is no row {0} among {1}", "give integers from 0 to below {1}"
        rows = self.weight[ensure(ids, (ids >= 0) & (ids < count), [ids, count], cause, fix, "index")]
        if self.padding_idx is not None:
            rows = T.switch(T.eq(ids, self.padding_idx)[..., None], zero_grad(rows), rows)
        return as_variable(rows)


def dropout(x: Any, p: float = 0.5, training: bool = True) -> Variable:
    """Set each element to 0 with probability `p`, anew at each call, and divide the others by 1 - p."""
    value, p = as_input(x, "dropout", "..."), as_chance(p, "the probability of dropout")
    if not training or p == 0:
        return value
    draw: Any = randomness.new_stream().uniform(dims(value), dtype="float32")
    draw.rng.name = "dropout"
    kept = T.patternbroadcast(draw >= like(draw, p), value.broadcastable)
    return T.switch(kept, value * like(value, 1 / (1 - p) if p < 1 else 0), 0)


class Dropout(Module):
    """Applies `dropout` in the training form, and does nothing in the inference form."""

    def __init__(self, p: float = 0.5) -> None:
        self.p = as_chance(p, "the probability of dropout")

    def forward(self, x: Any) -> Variable:
        return dropout(x, self.p, self.training)


def relu(x: Any) -> Variable:
    """Return x where it is positive, and 0 elsewhere."""
    return as_variable(T.nnet.relu(as_variable(x)))


def gelu(x: Any, approximate: str = "none") -> Variable:
    """Return x times the normal distribution's CDF at x. With "tanh", it is GPT-2's approximation."""
    require_choice("approximate", approximate, "none", "tanh")
    x = as_float(x)
    if approximate == "none":
        return as_variable(x * like(x, 0.5) * (1 + T.erf(x * like(x, math.sqrt(0.5)))))
    slope = math.sqrt(2 / math.pi)
    return as_variable(
        x * like(x, 0.5) * (1 + T.tanh(x * (x * x * like(x, 0.044715 * slope) + like(x, slope))))
    )


class ReLU(Module):
    """Applies `relu`."""

    def forward(self, x: Any) -> Variable:
        return relu(x)


class GELU(Module):
    """Applies `gelu`."""

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, x: Any) -> Variable:
        return gelu(x, self.approximate)


class Flatten(Module):
    """Merges the axes from `start_dim` on into one."""

    def __init__(self, start_dim: int = 1) -> None:
        self.start_dim = start_dim

    def forward(self, x: Any) -> Variable:
        sizes = dims(value := as_variable(x))
        start = as_axis(self.start_dim, value.ndim)
        return T.reshape(value, [*sizes[:start], product(sizes[start:])])
