"""A lazy choice between two results."""

from __future__ import annotations

from typing import Any

from .core import as_variable, blame
from .core.control import branches
from .core.ops.elemwise import cast
from .core.ops.views import rebroadcast

__all__ = ["ifelse"]


def ifelse(condition: Any, then_branch: Any, else_branch: Any, name: str | None = None) -> Any:
    """Choose one of two results. What only the other needs is not computed, and cannot fail.

    Args:
        condition: A scalar, which is true unless it is 0.
        then_branch: A variable, or a list or tuple of them.
        else_branch: As many, with the same dtypes and ranks. Shapes may differ.
        name: The name of the result, if there is just one.

    Example:
        first = ifelse(x.shape[0] > 0, x[0], np.float64(0))
    """
    test = as_variable(condition)
    if test.ndim:
        cause = f"ifelse: the condition must be a scalar, but it is {test.ndim}-d"
        raise TypeError(blame(cause, "use T.switch to choose element by element"))
    first, second = (
        [as_variable(x) for x in (side if isinstance(side, list | tuple) else [side])]
        for side in (then_branch, else_branch)
    )
    if len(first) != len(second) or not first:
        cause = f"ifelse: one branch has {len(first)} results, and the other has {len(second)}"
        raise ValueError(blame(cause, "give both the same number, of one or more"))
    patterns = [type.broadcastable for type in branches.IfElse().types(test, *first, *second)]
    sides = map(rebroadcast, first + second, patterns * 2)
    results = branches.IfElse().make_node(cast(test, "bool"), *sides).outputs
    if len(results) == 1:
        results[0].name = name
    if isinstance(then_branch, list | tuple):
        return tuple(results) if isinstance(then_branch, tuple) else list(results)
    return results[0]
