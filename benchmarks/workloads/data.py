"""What a workload is, and the seeded arrays that it is made of."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass
class Workload:
    """`fn(ops, params, *inputs)`; `task` is "eval", "grad" (value and gradient), "sgd" or "adam"."""

    task: str
    fn: Callable[..., Any]
    inputs: list[np.ndarray]
    params: list[np.ndarray] = field(default_factory=list)
    multiply_adds: int = 0  # in one step's matrix products and direct convolutions, gradients included
    # Batch normalisation before ReLU amplifies rounding, so there one step is compared, more loosely.
    checked_steps: int = 3
    # Parameters whose true gradient is zero. Adam moves them by rounding noise alone, so none is compared.
    inert: tuple[int, ...] = ()

    @property
    def trains(self) -> bool:
        return self.task in ("sgd", "adam")

    def batches(self) -> list[list[np.ndarray]]:
        """Training cycles through these, so that no step sees the batch of the step before."""
        return [[np.roll(x, shift, axis=0) for x in self.inputs] for shift in range(4)]


class Table(np.ndarray):
    """An embedding table, which every system stores row by row."""


class Data:
    """Seeded inputs. `vary` shifts every size, to show that speed is not tied to one shape.

    `shrink` divides every size, so that a simulated GPU can run the workload.
    """

    def __init__(self, vary: int, shrink: int = 1) -> None:
        self.rng = np.random.RandomState(vary)
        self.vary, self.shrink = vary, shrink

    def size(self, n: int) -> int:
        return max(2, (int(n * self.rng.uniform(0.7, 1.3)) if self.vary else n) // self.shrink)

    def normal(self, *shape: int, scale: float = 1.0, dtype: str = "float32") -> np.ndarray:
        return (self.rng.standard_normal(shape) * scale).astype(dtype)

    def labels(self, n: int, classes: int = 10) -> np.ndarray:
        return self.rng.randint(0, classes, n).astype("int64")

    def dense(self, n_in: int, n_out: int) -> list[np.ndarray]:
        return [self.normal(n_in, n_out, scale=n_in**-0.5), self.normal(n_out, scale=0.01)]

    def conv(self, c_in: int, c_out: int, k: int) -> list[np.ndarray]:
        return [self.normal(c_out, c_in, k, k, scale=(c_in * k * k) ** -0.5), self.normal(c_out, scale=0.01)]

    def normed_conv(self, c_in: int, c_out: int, k: int) -> list[np.ndarray]:
        """Return filters without a bias, then batch normalisation's scale and shift."""
        return [
            self.conv(c_in, c_out, k)[0],
            1 + self.normal(c_out, scale=0.1),
            self.normal(c_out, scale=0.1),
        ]

    def table(self, rows: int, width: int) -> Table:
        return self.normal(rows, width, scale=0.3).view(Table)
