"""Training on several cores, GPUs and machines: every rank of an MPI job runs the same program.

Importing this module joins the job, if a launcher started this process. A rank that failed before joining
could leave the others waiting for it, so that is not put off until a function here is called.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from .compile.ranks.comparing import joined, require_alike
from .compile.ranks.lockstep import layout_of
from .compile.ranks.weights import PER_RANK
from .core import FLOATS, SharedVariable, as_variable, is_encoded, refuse
from .core.op import label
from .core.ops.averaging import MeanOverRanks
from .core.ops.elemwise import cast
from .runtime.device import aligned_copy
from .runtime.snapshots import assign

__all__ = ["rank", "size", "shard", "broadcast", "per_rank", "mean"]

joined()


def rank() -> int:
    """Return the number of this process, from 0 to `size() - 1`."""
    return job.rank if (job := joined()) else 0


def size() -> int:
    """Return the number of processes in the job: 1 in a plain run."""
    return job.size if (job := joined()) else 1


def shard(array: Any) -> Any:
    """Return this rank's rows of an array, a list or a symbolic tensor, as a slice.

    The ranks' parts follow each other and cover every row. Their lengths differ by 1 at most.
    """
    if getattr(array, "ndim", 1) == 0 or isinstance(array, Mapping) or not hasattr(array, "__getitem__"):
        refuse(f"shard is given {array!r}, which has no rows", "give it an array, a list or a tensor")
    if not (job := joined()):
        return array
    rows = array.shape[0] if hasattr(array, "shape") else len(array)
    return array[rows * job.rank // job.size : rows * (job.rank + 1) // job.size]


def _variables(given: Any, function: str) -> list[SharedVariable]:
    variables = [given] if hasattr(given, "ndim") or not isinstance(given, Iterable) else list(given)
    for x in variables:
        if not isinstance(x, SharedVariable):
            refuse(f"{function} is given {x!r}, which is not a shared variable", "give a list of those")
    return variables


def per_rank(shared_variables: SharedVariable | Iterable[SharedVariable]) -> None:
    """Declare that these weights are meant to differ between the ranks, which then do not compare them."""
    PER_RANK.update(x.cell for x in _variables(shared_variables, "per_rank"))


def broadcast(shared_variables: SharedVariable | Iterable[SharedVariable]) -> None:
    """Give these variables the values that they have on rank 0. Every rank must call it."""
    variables = _variables(shared_variables, "broadcast")
    if job := joined():
        facts = {f"variable {k} of the broadcast": layout_of(x) for k, x in enumerate(variables, start=1)}
        require_alike(job, facts, "is broadcasting variables")
        for x in variables:
            value = job.broadcast(x.cell.read(), "is broadcasting a value")
            if job.rank:
                assign([x.cell], [aligned_copy(value)])


def mean(variables: Any) -> Any:
    """Return the mean over all ranks of a symbolic tensor, or of each in a list, a tuple or a dict.

    Every rank must call a function that computes it, equally often. Integers give float64.

    Example:
        >>> grads = distributed.mean(T.grad(cost, params))
    """
    if isinstance(variables, Mapping):
        return {key: mean(x) for key, x in variables.items()}
    if isinstance(variables, list | tuple):
        return tuple(map(mean, variables)) if isinstance(variables, tuple) else list(map(mean, variables))
    x = as_variable(variables)
    if is_encoded(x):
        refuse(
            f"{label(x, 'a value')} is {x.type}, and mean needs a dense tensor", "convert it with .toarray()"
        )
    dtype = x.dtype if x.dtype in FLOATS else "float64"
    return cast(MeanOverRanks(job=joined())(cast(x, "float32" if dtype == "float16" else dtype)), dtype)
