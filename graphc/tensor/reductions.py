"""Functions along axes. `axis` is None for all of them, one axis or several; negative ones count back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

from ..core import FLOATS, Variable, as_variable, blame
from ..core.ops.elemwise import cast
from ..core.ops.gathering import Gather
from ..core.ops.reduction import ArgExtreme, ArgSort, Cumulative, reduce, restore_axes
from ..core.ops.scalar import EQ, MAXIMUM, SELECT, SQRT, like
from ..core.ops.vectors import elements
from ..core.ops.views import Dim, positions_along, rebroadcast
from ..core.types import INTEGERS, UNSIGNED, dtype_name, upcast
from .arguments import as_axes, for_any_axis, is_symbolic, product
from .shapes import along, as_rows, flip

__all__ = [
    "sum", "prod", "mean", "var", "std", "max", "min", "argmax", "argmin", "max_and_argmax", "any", "all",
    "ptp", "norm", "cumsum", "cumprod", "sort", "argsort",
]  # fmt: skip


def holds_a_length(x: Variable) -> bool:
    """Say whether it is a vector such as a shape, of which an element is the length of an axis."""
    scalars = elements(x) if x.ndim == 1 and x.dtype in INTEGERS else None
    return Dim in [type(scalar.owner.op) for scalar in scalars or () if scalar.owner]


def total_dtype(dtype: str) -> str:
    """Give the dtype of a sum or a product of such elements. As in NumPy, integers widen to 64 bits."""
    return dtype if dtype in FLOATS else "uint64" if dtype in UNSIGNED else "int64"


def widened(x: Variable) -> Variable:
    """Cast float16 to float32, for a formula whose steps may overflow where its result does not."""
    return cast(x, "float32") if x.dtype == "float16" else x


def _accumulate(
    kind: Literal["sum", "prod"], x: Variable, axis: Any, dtype: Any, keepdims: bool, acc_dtype: Any
) -> Variable:
    natural = total_dtype(x.dtype)
    dtype = natural if dtype is None else dtype_name(dtype)
    if acc_dtype is None:  # The primitive itself keeps a long float32 sum accurate.
        acc_dtype = upcast(natural, dtype) if natural in FLOATS and dtype in FLOATS else natural
    elif upcast(x.dtype, dtype_name(acc_dtype)) != dtype_name(acc_dtype):
        cause = f"{kind}: acc_dtype {dtype_name(acc_dtype)} cannot hold {x.dtype}"
        raise TypeError(blame(cause, "leave acc_dtype out, or cast the tensor first"))
    total = reduce(kind, cast(x, acc_dtype), as_axes(axis, x.ndim), keepdims)
    if total.ndim == 0 and holds_a_length(x):
        [total] = elements(total) or [total]
    return cast(total, dtype)


def sum(
    input: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False, acc_dtype: Any = None
) -> Variable:
    """Sum along axes. Integers and booleans add up as int64, and unsigned integers as uint64."""
    return _accumulate("sum", as_variable(input), axis, dtype, keepdims, acc_dtype)


def prod(
    input: Any,
    axis: Any = None,
    dtype: Any = None,
    keepdims: bool = False,
    acc_dtype: Any = None,
    no_zeros_in_input: bool = False,
) -> Variable:
    """Multiply along axes. The gradient is right with zeros too, so `no_zeros_in_input` changes nothing."""
    return _accumulate("prod", as_variable(input), axis, dtype, keepdims, acc_dtype)


def _per_element(total: Variable, x: Variable, axis: Any, ddof: Any = 0) -> Variable:
    count = product(Dim(number)(x) for number in as_axes(axis, x.ndim))
    count = MAXIMUM(count - ddof, 0) if ddof else count
    return total / cast(count, total.dtype if total.dtype in FLOATS else "float64")


def mean(
    input: Any,
    axis: Any = None,
    dtype: Any = None,
    op: bool = False,
    keepdims: bool = False,
    acc_dtype: Any = None,
) -> Variable:
    """Average along axes.

    Integers and booleans give float64. `op` picks an implementation in Theano, and changes nothing.
    """
    x = as_variable(input)
    if (x.dtype if dtype is None else dtype_name(dtype)) == "float16":  # The sum or the count may overflow.
        return cast(mean(x, axis, "float32", op, keepdims, acc_dtype), "float16")
    if x.dtype in ("int64", "uint64") and dtype is None and acc_dtype is None:  # The sum might wrap.
        x = cast(x, "float64")
    result = _per_element(sum(x, axis, dtype, keepdims, acc_dtype), x, axis)
    return result if dtype is None else cast(result, dtype)


def var(
    input: Any,
    axis: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    corrected: bool = False,
    *,
    correction: float | None = None,
) -> Variable:
    """Return the variance, in two passes. `corrected` also takes out the rounding error of the mean.

    The divisor is the number of elements less `ddof`, which the array API standard calls `correction`.
    """
    if correction is not None and ddof:
        raise ValueError(blame("ddof and correction are both given", "keep one, since they mean the same"))
    ddof = ddof if correction is None else correction
    if isinstance(ddof, bool):
        raise ValueError(blame("the third argument is ddof, but it is a boolean", "write keepdims=True"))
    x = as_variable(input)
    if x.dtype == "float16":
        return cast(var(cast(x, "float32"), axis, ddof, keepdims, corrected), x.dtype)
    centred = x - mean(x, axis, keepdims=True)
    squares = sum(centred * centred, axis, keepdims=keepdims)
    if corrected:
        error = sum(centred, axis, keepdims=keepdims)
        squares = MAXIMUM(squares - _per_element(error * error, x, axis), 0)  # Not below 0 by rounding.
    return _per_element(squares, x, axis, ddof)


def _flat_at_zero(function: Callable[[Variable], Variable], x: Variable) -> Variable:
    """Apply a root, with a slope of 0 at 0. Its infinite one would meet the zeros under it, and give NaN."""
    is_zero = EQ(x, 0)
    return SELECT(is_zero, function(as_variable(like(x, 0))), function(SELECT(is_zero, 1, x)))


def std(
    input: Any,
    axis: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    corrected: bool = False,
    *,
    correction: float | None = None,
) -> Variable:
    """Return the square root of `var`. Where that is 0, so is the gradient."""
    x = as_variable(input)
    deviation = _flat_at_zero(SQRT, var(widened(x), axis, ddof, keepdims, corrected, correction=correction))
    return cast(deviation, x.dtype) if x.dtype == "float16" else deviation


def max(x: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    """Return the maximum along axes. NaN wins. Every tied maximum gets the whole gradient."""
    x = as_variable(x)
    return reduce("max", x, as_axes(axis, x.ndim), keepdims)


def min(x: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    """Return the minimum along axes. NaN wins. Every tied minimum gets the whole gradient."""
    x = as_variable(x)
    return reduce("min", x, as_axes(axis, x.ndim), keepdims)


def _place_of(kind: Literal["max", "min"], x: Variable, axis: Any, keepdims: bool) -> Variable:
    axes = sorted(as_axes(axis, x.ndim))
    if len(axes) == 1:
        place = ArgExtreme(kind, axes[0])(x)
    else:
        place = ArgExtreme(kind, x.ndim - len(axes))(as_rows(x, axes))
    return restore_axes(place, axes) if keepdims else place


def argmax(x: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    """Return the place of the first maximum. Several axes count as one, flattened in C order."""
    return _place_of("max", as_variable(x), axis, keepdims)


def argmin(x: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    """Return the place of the first minimum. Several axes count as one, flattened in C order."""
    return _place_of("min", as_variable(x), axis, keepdims)


def max_and_argmax(a: Any, axis: Any = None, keepdims: bool = False) -> list[Variable]:
    """Return `max` and `argmax`, in a list."""
    return [max(a, axis, keepdims), argmax(a, axis, keepdims)]


def any(x: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    """Return whether any element along the axes is not 0."""
    x = cast(x, "bool")
    return reduce("top", x, as_axes(axis, x.ndim), keepdims)


def all(x: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    """Return whether every element along the axes is not 0."""
    x = cast(x, "bool")
    return reduce("all", x, as_axes(axis, x.ndim), keepdims)


def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Variable:
    """Return the maximum less the minimum."""
    return max(a, axis, keepdims) - min(a, axis, keepdims)


def norm(x: Any, L: float, axis: Any = None, keepdims: bool = False) -> Variable:
    """Return the L-norm of the elements along `axis`. Where it is 0, so is its gradient."""
    if L == 0 or abs(L) == float("inf"):
        fix = "use T.neq(x, 0).sum() for 0, and abs(x).max() for infinity"
        raise NotImplementedError(blame(f"there is no norm for L={L}", fix))
    x = as_variable(x)
    if x.dtype not in FLOATS:  # The powers would wrap.
        x = cast(x, (x**L).sum().dtype if isinstance(L, float) else "float64")
    sizes, is_smooth = abs(widened(x)), not isinstance(L, Variable) and L >= 1
    powers = sizes**L if is_smooth else _flat_at_zero(lambda size: size**L, sizes)
    result = _flat_at_zero(lambda total: total ** (1.0 / L), sum(powers, axis, keepdims=keepdims))
    return cast(result, ((x**L) ** (1.0 / L)).dtype)


def _running(kind: Literal["sum", "prod"], x: Any, axis: Any, dtype: Any) -> Variable:
    x, axis = along(x if dtype is None else cast(x, dtype), axis)
    totals = Cumulative(kind, axis)(cast(x, total_dtype(x.dtype)))
    return totals if dtype is None else cast(totals, dtype)


def cumsum(x: Any, axis: Any = None, dtype: Any = None) -> Variable:
    """Return the running totals, by default in the dtype that `sum` gives."""
    return _running("sum", x, axis, dtype)


def cumprod(x: Any, axis: Any = None, dtype: Any = None) -> Variable:
    """Return the running products, by default in the dtype that `prod` gives."""
    return _running("prod", x, axis, dtype)


def argsort(
    a: Any,
    axis: Any = -1,
    kind: str | None = "quicksort",
    order: None = None,
    *,
    stable: bool | None = True,
    descending: bool = False,
) -> Variable:
    """Return the places that sort an axis. It is always stable, and NaN counts as the largest value."""
    if order is not None:
        raise ValueError(blame("a tensor has no fields to sort by", "leave order out"))
    if is_symbolic(axis):
        return for_any_axis(axis, as_variable(a).ndim, lambda k: argsort(a, k, descending=descending))
    a, axis = along(a, axis)
    if descending:  # Reversed before and after, so that ties keep their order.
        return Dim(axis)(a) - 1 - flip(ArgSort(axis)(flip(a, axis)), axis)
    return ArgSort(axis)(a)


def take_along(x: Variable, places: Variable, axis: int) -> Variable:
    """Return each row along an axis, indexed by its own row of `places`."""
    return Gather(0)(x, *(places if k == axis else positions_along(x, k) for k in range(x.ndim)))


def sort(
    a: Any,
    axis: Any = -1,
    kind: str | None = "quicksort",
    order: None = None,
    *,
    stable: bool | None = True,
    descending: bool = False,
) -> Variable:
    """Sort along an axis, or with `axis=None` the flattened tensor. NaN counts as the largest value."""
    if is_symbolic(axis):
        return for_any_axis(
            axis, as_variable(a).ndim, lambda k: sort(a, k, kind, order, descending=descending)
        )
    a, axis = along(a, axis)
    places = argsort(a, axis, kind, order, descending=descending)
    return rebroadcast(take_along(a, places, axis), a.broadcastable)
