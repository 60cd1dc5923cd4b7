"""Scaled dot-product attention, and multi-head attention with its projections."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .. import tensor as T
from ..core import FLOATS, Variable, as_variable, blame
from ..core.ops.scalar import like
from ..core.ops.views import dims, iota
from ..tensor.arguments import describe, require
from ..tensor.elementwise import in_dtype
from . import layers, randomness
from .arguments import as_chance, as_count, as_input
from .module import Module


def attention(
    query: Any,
    key: Any,
    value: Any,
    mask: Any = None,
    *,
    causal: bool = False,
    dropout: float = 0.0,
    scale: Any = None,
) -> Variable:
    """Return `softmax(query @ key.mT * scale) @ value`, for tensors of (..., positions, features).

    Args:
        mask: It broadcasts to (..., queries, keys). Booleans or integers are true where a query may attend.
            Floats are added to the scores. A query that may attend nowhere gives zeros.
        causal: A query attends to no later position. If there are more keys than queries, as with a
            key-value cache, the queries are the last positions.
        dropout: The probability of dropping each weight.
        scale: By default 1 / sqrt(features).
    """
    q, k, v = (as_input(x, "attention", "...", "positions", "features") for x in (query, key, value))
    scores = T.matmul(q, T.swapaxes(k, -1, -2))
    factor = 1 / T.sqrt(T.cast(dims(q)[-1], scores.dtype)) if scale is None else in_dtype(scale, scores.dtype)
    scores, allowed = scores * factor, None
    if mask is not None:
        mask = as_variable(mask)
        if mask.ndim > scores.ndim or mask.ndim == 0:
            cause = f"attention: the mask is {describe(mask)}, and the scores are {scores.ndim}-d"
            raise ValueError(blame(cause, "give a mask that broadcasts to (..., queries, keys)"))
        if mask.dtype in FLOATS:
            scores, allowed = scores + T.cast(mask, scores.dtype), T.neq(mask, -math.inf)
        else:
            allowed = T.cast(mask, "bool")
    if causal:
        queries, keys = dims(q)[-2], dims(k)[-2]
        cause = "attention is causal, but has more queries than keys, so the first could attend to nothing"
        scores = require(scores, [queries <= keys], cause, "give a mask in place of causal=True")
        is_earlier = iota(keys)[None, :] <= iota(queries)[:, None] + (keys - queries)
        if allowed is None:
            scores = T.switch(is_earlier, scores, like(scores, -math.inf))
        else:
            allowed = allowed & is_earlier
    if allowed is not None:  # Finite, so that a row which is masked whole makes no NaN.
        scores = T.switch(allowed, scores, like(scores, float(np.finfo(scores.dtype).min)))
    mixed = T.matmul(layers.dropout(T.nnet.softmax(scores, axis=-1), dropout), v)
    return mixed if allowed is None else T.switch(allowed.any(-1, keepdims=True), mixed, 0)


class Attention(Module):
    """Multi-head attention on (batch, positions, embed_dim), with the weights of `MultiheadAttention`.

    `layer(x)` is self-attention, and `layer(x, memory)` takes its keys and values from `memory`. `mask` and
    `causal` are those of `attention`, whose scores are here (batch, heads, queries, keys).
    """

    def __init__(
        self, embed_dim: int, num_heads: int, dropout: float = 0.0, bias: bool = True, *, dtype: Any = None
    ) -> None:
        self.embed_dim, self.num_heads = as_count(embed_dim, "embed_dim"), as_count(num_heads, "num_heads")
        if embed_dim % num_heads:
            cause = f"{embed_dim} features cannot be shared among {num_heads} heads"
            raise ValueError(blame(cause, "give a number of heads that divides embed_dim"))
        self.dropout = as_chance(dropout, "dropout")
        self.in_proj_weight = randomness.uniform((3 * embed_dim, embed_dim), (1.5 / embed_dim) ** 0.5, dtype)
        self.in_proj_bias = randomness.filled([3 * embed_dim], 0, dtype) if bias else None
        self.out_proj = layers.Linear(embed_dim, embed_dim, bias, dtype=dtype)
        if self.out_proj.bias is not None:
            self.out_proj.bias.zero()

    def _heads(self, value: Any, first: int, count: int) -> list[Variable]:
        """Apply `count` of the three projections in one product, and give each as (batch, heads, ...)."""
        x, width = as_input(value, self, "batch", "positions", "features"), self.embed_dim
        weight, bias = (
            whole if whole is None or count == 3 else whole[first * width : (first + count) * width]
            for whole in (self.in_proj_weight, self.in_proj_bias)
        )
        y = layers.linear(x, as_variable(weight), bias)
        shape = [*dims(x)[:2], self.num_heads, width // self.num_heads]
        return [T.reshape(y[..., k * width : (k + 1) * width], shape).swapaxes(1, 2) for k in range(count)]

    def forward(self, x: Any, memory: Any = None, *, mask: Any = None, causal: bool = False) -> Variable:
        q, k, v = self._heads(x, 0, 3) if memory is None else self._heads(x, 0, 1) + self._heads(memory, 1, 2)
        dropout, scale = self.dropout * self.training, (self.embed_dim // self.num_heads) ** -0.5
        mixed = attention(q, k, v, mask, causal=causal, dropout=dropout, scale=scale).swapaxes(1, 2)
        return as_variable(self.out_proj(T.reshape(mixed, [*dims(mixed)[:2], self.embed_dim])))
