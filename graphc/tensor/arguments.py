"""Reads the arguments that many functions share: axes, sizes and shapes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import numpy as np

from ..core import Constant, Variable, as_variable, blame
from ..core.op import label
from ..core.ops import views
from ..core.ops.elemwise import cast
from ..core.ops.markers import Ensure, Require
from ..core.ops.scalar import EQ
from ..core.ops.slicing import take_slice
from ..core.ops.vectors import elements
from ..core.shapes import follows_from, is_count
from ..ifelse import ifelse


def describe(x: Variable) -> str:
    return f"{label(x, 'the tensor')} ({x.ndim}-d {x.dtype})"


def as_int(value: Any, what: str) -> int:
    """Read a number that decides the structure of the graph, and so cannot be symbolic."""
    try:
        return operator.index(value.data if isinstance(value, Constant) else value)
    except TypeError:
        raise TypeError(
            blame(f"{what} must be a fixed integer, not {value!r}", "give a Python int")
        ) from None


def is_several(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def as_integers(value: Any, count: int, least: int, what: str) -> tuple[int, ...]:
    """Read integers from one integer for all `count` places, or from one for each."""
    numbers = tuple(as_int(item, what) for item in (value if is_several(value) else [value] * count))
    if len(numbers) != count or min(numbers) < least:
        amount = "an integer" if count == 1 else f"{count} integers"
        raise ValueError(blame(f"{what} is {value!r}", f"give {amount} of {least} or more"))
    return numbers


def as_axis(axis: Any, ndim: int) -> int:
    number = as_int(axis, "an axis")
    if not -ndim <= number < ndim:
        fix = f"give an axis from {-ndim} to {ndim - 1}" if ndim else "leave the axis out"
        raise np.exceptions.AxisError(
            blame(f"axis {number} is out of range for a tensor of {ndim} axes", fix)
        )
    return number % ndim


def is_symbolic(axis: Any) -> bool:
    return isinstance(axis, Variable) and not isinstance(axis, Constant)


def for_any_axis(axis: Variable, ndim: int, build: Callable[[int], Variable]) -> Variable:
    """Build a result for each axis, of which a call computes the one that a symbolic scalar names."""
    if axis.ndim:
        raise TypeError(blame(f"the axis is {describe(axis)}", "give a scalar"))
    number = cast(axis, "int64")
    whole = ensure(number, EQ(number, axis), [axis], "the axis is {0}", "give an integer")
    checked = Constant(np.arange(ndim), "the axes", [False])[whole]
    result = build(as_axis(0, ndim))
    for k in range(ndim):  # From 0, so that the axis is checked for a vector too.
        result = ifelse(EQ(checked, k), build(k) if k else result, result)
    return result


def as_axes(axes: Any, ndim: int) -> list[int]:
    """Read axes from None for all, one axis or several. The order is kept."""
    if axes is None:
        return list(range(ndim))
    several = isinstance(axes, list | tuple | range) or getattr(axes, "ndim", 0) > 0
    numbers = [as_axis(axis, ndim) for axis in (axes if several else [axes])]
    if len(set(numbers)) < len(numbers):
        raise ValueError(blame(f"the axes {axes} name one axis twice", "name each axis once"))
    return numbers


def as_size(value: Any) -> Variable:
    """Return an int64 scalar that reads from no vector whose elements are known."""
    size = views.as_size(value)
    [resolved] = elements(size) or [size]
    return resolved


def as_sizes(shape: Any, length: int | None = None) -> list[Variable]:
    """Read sizes from one size, several, or a vector of them.

    `length` is needed if the vector's is not known.
    """
    parts: list[Any]
    if isinstance(shape, list | tuple | range):
        parts = list(shape)
    elif (vector := as_variable(shape)).ndim != 1:
        parts = [vector]
    elif (known := elements(vector)) is not None:
        parts = known
    elif length is not None:
        checked = views.reshape(vector, [length])
        parts = [take_slice(checked, [k]) for k in range(length)]
    else:
        fix = "give a tuple of scalars, such as (v[0], v[1]), or ndim= where it is accepted"
        raise ValueError(
            blame(f"the length of the vector {vector} is not known, so neither is the rank", fix)
        )
    if length is not None and len(parts) != length:
        raise ValueError(blame(f"{len(parts)} sizes were given for {length} places", f"give {length}"))
    return [as_size(part) for part in parts]


def product(sizes: Iterable[Variable]) -> Variable:
    factors = list(sizes)
    return functools.reduce(operator.mul, factors) if factors else Constant(np.int64(1))


def is_literal(x: Variable, number: int) -> bool:
    return isinstance(x, Constant) and x.ndim == 0 and bool(x.data == number)


def with_length(x: Variable, axis: int, length: Any) -> Variable:
    """Return `x` itself, but a call fails unless this axis has this length."""
    pattern = [spreads and other != axis for other, spreads in enumerate(x.broadcastable)]
    shape = views.dims(x)
    shape[axis] = as_size(length)
    return views.Broadcast(tuple(pattern))(views.rebroadcast(x, pattern), *shape)


def follows_from_shapes(x: Variable) -> bool:
    """Return whether shapes and constants alone decide an integer or a boolean, with no kernel run."""
    pending, seen = [x], set()
    while pending:
        if (x := pending.pop()) in seen:
            continue
        seen.add(x)
        if not (
            follows_from(x.owner, x.owner.inputs) if x.owner else isinstance(x, Constant) and is_count(x)
        ):
            return False
        if x.owner and not isinstance(x.owner.op, views.Dim):
            pending += x.owner.inputs
    return True


def require(
    x: Variable,
    conditions: Iterable[Any],
    cause: str,
    fix: str,
    kind: Literal["shape", "value", "assertion"] = "shape",
) -> Variable:
    """Return `x` itself, but a call fails unless all the elements of each condition are true.

    Conditions on sizes cost nothing, and those of the kind "shape" must be such. Others get a check kernel.
    """
    flags = []
    for truth in (cast(condition, "bool") for condition in conditions):
        if kind == "shape" or follows_from_shapes(truth):
            flags.append(views.as_size(truth))
        else:
            x = Ensure(kind, cause, fix)(x, truth)
    return Require(kind, cause, fix)(x, *flags) if flags else x


def ensure(
    x: Variable,
    ok: Variable,
    shown: Sequence[Variable],
    cause: str,
    fix: str,
    kind: Literal["value", "index"] = "value",
) -> Variable:
    """Return `x` itself, but a call fails unless all of `ok` is true.

    The message quotes `shown` as {0} and {1}.
    """
    return Ensure(kind, cause, fix)(x, ok, *(views.with_rank(value, ok.ndim) for value in shown))


def as_labels(labels: Variable, count: Any, function: str) -> Variable:
    """Check class numbers, which fail a call unless they are below `count`.

    Unlike indices, none counts back.
    """
    classes = as_size(count)
    cause = f"{function}: the label {{0}} is out of range for {{1}} classes"
    fix = "give labels from 0 to below {1}; for padding, use any such label and multiply its loss by 0"
    return ensure(labels, (labels >= 0) & (labels < classes), [labels, classes], cause, fix, "index")
