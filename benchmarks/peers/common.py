"""What the systems share: the optimisers' constants, and layers written with plain operations."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

# Rates small enough that no model memorises its batches while it is timed.
RATE, ADAM_RATE, BETA1, BETA2, EPS = 0.01, 1e-5, 0.9, 0.999, 1e-8


class Setting(NamedTuple):
    """graphc's settings of these names. Every peer is given their nearest equivalent."""

    device: str
    precision: str

    @property
    def card(self) -> int | None:
        """Return the number of NVIDIA's card. With any other device, the peers run on the CPU."""
        named = re.fullmatch("cuda([0-9]*)", self.device)
        return int(named[1] or 0) if named else None

    def require_equivalent(self) -> None:
        if self.precision == "float16":
            raise NotImplementedError("no equivalent of graphc's scaling in float16")
        if self.precision == "tf32" and self.card is None:
            raise NotImplementedError("no TF32 on a CPU")


class Job(NamedTuple):
    step: Callable[[], Any]  # Runs once, and returns only when the device has finished.
    results: Callable[[], list]  # The outputs or gradients; for training, the parameters as they stand.
    device: str  # "CPU" or a card's name, as the system itself gives it.


class Ops:
    """What the systems share. A subclass replaces whatever its system has a faster form of."""

    def adopt(self, module: Any) -> None:
        for name in ("tanh", "exp", "log", "sqrt", "reshape", "arange", "where", "concatenate"):
            setattr(self, name, getattr(module, name))

    def standardise(self, x):
        centred = x - x.mean(axis=-1, keepdims=True)
        return centred / self.sqrt((centred * centred).mean(axis=-1, keepdims=True) + 1e-5)

    def permute(self, x, order):
        return x.transpose(order)

    def dot(self, x, w):
        return x.dot(w)

    def dense(self, x, w, b):
        return self.dot(x, w) + b

    def images(self, x):
        return x

    def flatten(self, x, n):
        return self.reshape(x, (n, -1))

    def lstm(self, xs, w, b, u, n, size):
        def cell(x, h, c):
            z = x + self.dot(h, u)
            i, f, g, o = (z[:, k * size : (k + 1) * size] for k in range(4))
            c = self.sigmoid(f) * c + self.sigmoid(i) * self.tanh(g)
            return self.sigmoid(o) * self.tanh(c), c

        return self.last_state(cell, self.dense(xs, w, b), np.zeros((n, size), "float32"))

    def attention(self, q, k, v, shape, causal=False):
        n, heads, tokens, depth = shape
        q, k, v = (self.reshape(t, (n * heads, tokens, depth)) for t in (q, k, v))
        scores = self.batched_dot(q, self.permute(k, (0, 2, 1))) * depth**-0.5
        if causal:
            place = self.arange(tokens)
            scores = self.where(place[None, :, None] >= place[None, None, :], scores, np.float32(-np.inf))
        weights = self.reshape(self.softmax(self.reshape(scores, (-1, tokens))), (-1, tokens, tokens))
        return self.reshape(self.batched_dot(weights, v), shape)

    def gelu(self, x):
        return 0.5 * x * (1 + self.tanh(0.79788456 * (x + 0.044715 * x * x * x)))

    def embed(self, table, ids):
        return table[ids]

    def adam(self, p, g, m, v, t):
        m, v = BETA1 * m + (1 - BETA1) * g, BETA2 * v + (1 - BETA2) * g * g
        return p - ADAM_RATE / (1 - BETA1**t) * m / (self.sqrt(v / (1 - BETA2**t)) + EPS), m, v
