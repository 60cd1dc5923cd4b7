"""The mean of a tensor over the ranks of an MPI job."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...runtime.job import Job
from ...runtime.plan import Bucket
from ..op import Op
from ..variable import Apply


@dataclass(frozen=True)
class MeanOverRanks(Op):
    """Averages a float32 or float64 tensor over the ranks of `job`, and without one is the identity.

    `turn` names the node to the other ranks. `passes.ranks` sets both for each function.
    """

    turn: int = 0
    job: Job | None = field(default=None, compare=False, kw_only=True)  # It is never stored.

    @property
    def name(self) -> str:
        return "mean_over_ranks"

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        [x], ranks = values, self.job
        if ranks is None:
            return [x]
        share = np.array(x * x.dtype.type(1 / ranks.size), order="C")  # Divided first, so no sum overflows.
        activity = Bucket(x.dtype.name, self.turn, (x.shape,)).activity([x.shape])
        ranks.finish(ranks.start(share.reshape(-1), f"{activity} on the interpreter"))
        return [share]
