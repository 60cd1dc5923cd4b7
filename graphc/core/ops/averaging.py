"""The mean of a tensor over the ranks of an MPI job."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...runtime import job
from ...runtime.plan import Bucket
from ..op import Op
from ..sites import user_site
from ..variable import Apply, Variable


def joined() -> job.Job | None:
    """This process's job, which it joins now if it has not yet. None if it is alone."""
    return job.join(user_site)


@dataclass(frozen=True)
class MeanOverRanks(Op):
    """For float32 and float64. `turn` names the node to the other ranks: see `ranks.adapting`."""

    turn: int = 0

    @property
    def name(self) -> str:
        return "mean_over_ranks"

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        [x], ranks = values, joined()
        if ranks is None:
            return [x]
        share = np.array(
            x * x.dtype.type(1 / ranks.size), order="C"
        )  # Divided first, so that no sum overflows.
        activity = Bucket(x.dtype.name, self.turn, (x.shape,)).activity([x.shape])
        ranks.finish(ranks.start(share.reshape(-1), f"{activity} on the interpreter"))
        return [share]


def drop_mean_of_one_rank(node: Apply) -> Variable | None:
    return None if joined() else node.inputs[0]
