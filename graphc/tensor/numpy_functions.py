"""NumPy's own functions, applied to variables. Each either builds the graph that it means, or raises.

Left to itself, NumPy takes a variable for one opaque element, so that `np.dot(a, b)` would be `a * b`.
"""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..core import Variable, blame
from ..core.ops import scalar
from . import (
    creation,
    dtypes,
    einstein,
    elementwise,
    extra_ops,
    indexing,
    joining,
    linalg,
    ordering,
    padding,
    products,
    reductions,
    shapes,
    slinalg,
    statistics,
)

# NumPy calls these for `array * variable`. Each has its operator, and the variable's reflected method.
_OPERATORS: dict[np.ufunc, tuple[Callable[[Any, Any], Any], str]] = {
    np.add: (operator.add, "__radd__"),
    np.subtract: (operator.sub, "__rsub__"),
    np.multiply: (operator.mul, "__rmul__"),
    np.divide: (operator.truediv, "__rtruediv__"),
    np.floor_divide: (operator.floordiv, "__rfloordiv__"),
    np.remainder: (operator.mod, "__rmod__"),
    np.divmod: (divmod, "__rdivmod__"),
    np.power: (operator.pow, "__rpow__"),
    np.matmul: (operator.matmul, "__rmatmul__"),
    np.bitwise_and: (operator.and_, "__rand__"),
    np.bitwise_or: (operator.or_, "__ror__"),
    np.bitwise_xor: (operator.xor, "__rxor__"),
    np.left_shift: (operator.lshift, "__rlshift__"),
    np.right_shift: (operator.rshift, "__rrshift__"),
    np.less: (operator.lt, "__gt__"),
    np.less_equal: (operator.le, "__ge__"),
    np.greater: (operator.gt, "__lt__"),
    np.greater_equal: (operator.ge, "__le__"),
    np.equal: (scalar.EQ, "__eq__"),
    np.not_equal: (scalar.NE, "__ne__"),
}

_SAME_UFUNCS = """
    exp exp2 expm1 log log2 log10 log1p sqrt square sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh
    arcsinh arccosh arctanh deg2rad rad2deg floor ceil trunc maximum minimum logaddexp hypot copysign signbit
    isnan isinf isfinite logical_and logical_or logical_xor logical_not invert
"""
_UFUNCS: dict[np.ufunc, Callable[..., Any]] = {
    **{getattr(np, name): getattr(elementwise, name) for name in _SAME_UFUNCS.split()},
    np.absolute: abs,
    np.fabs: lambda x: abs(elementwise.as_float(x)),
    np.negative: operator.neg,
    np.positive: operator.pos,
    np.conjugate: operator.pos,
    np.sign: scalar.SIGN,
    np.rint: scalar.RINT,
    np.radians: elementwise.deg2rad,
    np.degrees: elementwise.rad2deg,
    np.vecdot: products.vecdot,
}

# The functions of these modules whose leading arguments are NumPy's, in NumPy's order.
_SAME_FUNCTIONS = {
    creation: "full_like linspace meshgrid tril triu",
    dtypes: "astype can_cast",
    einstein: "einsum",
    elementwise: "clip isclose allclose nan_to_num",
    extra_ops: "diff compress",
    indexing: "take_along_axis diagonal diag trace flatnonzero argwhere where",
    joining: "concatenate hstack vstack append array_split unstack broadcast_to broadcast_arrays repeat roll",
    ordering: "searchsorted",
    padding: "pad",
    products: "dot tensordot outer inner vdot cross cov",
    reductions: "sort argsort cumsum cumprod ptp",
    shapes: "transpose swapaxes moveaxis matrix_transpose flip squeeze expand_dims ravel",
    slinalg: "kron",
    statistics: "count_nonzero average median quantile cumulative_sum cumulative_prod isin unique",
}
_ALONG_AXES = ("max", "min", "argmax", "argmin", "any", "all")


def _along_axes(function: Callable[..., Variable]) -> Callable[..., Variable]:
    return lambda a, axis=None, *, keepdims=False: function(a, axis, keepdims=keepdims)


def _accumulating(function: Callable[..., Variable]) -> Callable[..., Variable]:
    return lambda a, axis=None, dtype=None, *, keepdims=False: function(a, axis, dtype, keepdims=keepdims)


def _of_spread(function: Callable[..., Variable]) -> Callable[..., Variable]:
    return lambda a, axis=None, *, ddof=0, keepdims=False, correction=None: function(
        a, axis, ddof, keepdims, correction=correction
    )


def _split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    return joining.split(ary, indices_or_sections, axis=axis)


# Each takes those of NumPy's arguments that it can honour.
_FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    **{
        getattr(np, name): getattr(module, name)
        for module, names in _SAME_FUNCTIONS.items()
        for name in names.split()
        if hasattr(np, name)  # A few came with NumPy 2.1.
    },
    **{getattr(np.linalg, name): getattr(linalg, name) for name in vars(linalg)["__all__"]},
    **{getattr(np, name): _along_axes(getattr(reductions, name)) for name in _ALONG_AXES},
    **{getattr(np, name): _accumulating(getattr(reductions, name)) for name in ("sum", "prod", "mean")},
    np.amax: _along_axes(reductions.max),
    np.amin: _along_axes(reductions.min),
    np.var: _of_spread(reductions.var),
    np.std: _of_spread(reductions.std),
    np.ndim: lambda a: a.ndim,
    np.shape: lambda a: a.shape,
    np.size: lambda a, axis=None: a.size if axis is None else a.shape[axis],
    np.result_type: lambda *given: np.result_type(
        *(x.dtype if isinstance(x, Variable) else x for x in given)
    ),
    np.iscomplexobj: lambda x: False,
    np.isrealobj: lambda x: True,
    np.real: lambda val: val.real,
    np.imag: lambda val: val.imag,
    np.atleast_1d: shapes.atleast_1d,
    np.atleast_2d: shapes.atleast_2d,
    np.copy: lambda a: a.copy(),
    np.zeros_like: lambda a, dtype=None: creation.zeros_like(a, dtype),
    np.ones_like: lambda a, dtype=None: creation.ones_like(a, dtype),
    np.reshape: lambda a, shape: shapes.reshape(a, shape),
    np.stack: lambda arrays, axis=0: joining.stack(list(arrays), axis),
    np.tile: lambda A, reps: joining.tile(A, reps),
    np.split: _split,
    np.take: lambda a, indices, axis=None, *, mode="raise": indexing.take(a, indices, axis, mode),
    np.nonzero: lambda a: indexing.nonzero(a),
    np.bincount: lambda x, weights=None, minlength=0: extra_ops.bincount(x, weights, minlength),
    np.round: lambda a, decimals=0: elementwise.round(a, decimals=decimals),
    np.around: lambda a, decimals=0: elementwise.round(a, decimals=decimals),
}


def _as_answer(result: Any, arguments: Sequence[Any]) -> Any:
    """Make `if np.any(x)` raise. As in Theano, a variable would otherwise count as true."""
    if isinstance(result, Variable) and result.dtype == "bool":
        result = result.copy() if any(result is x for x in arguments) else result
        result._is_question = True
    return result


def _refusal(name: str) -> TypeError:
    cause = f"NumPy's {name} cannot take a symbolic variable in this way"
    fix = "use the function of graphc.tensor, or give NumPy the array from .get_value() or .eval()"
    return TypeError(blame(cause, fix))


def apply_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """Serve `__array_ufunc__`. No option is honoured, so `array += variable`, which passes `out`, raises."""
    if method != "__call__" or options or not (ufunc in _OPERATORS or ufunc in _UFUNCS):
        raise _refusal(ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}")
    if ufunc in _UFUNCS:
        return _as_answer(_UFUNCS[ufunc](*inputs), inputs)
    (forward, reflected), (left, right) = _OPERATORS[ufunc], inputs
    return forward(left, right) if isinstance(left, Variable) else getattr(right, reflected)(left)


def apply_function(function: Callable[..., Any], arguments: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """Serve `__array_function__`."""
    try:
        inspect.signature(_FUNCTIONS[function]).bind(*arguments, **options)
    except (KeyError, TypeError):
        raise _refusal(function.__name__) from None
    return _as_answer(_FUNCTIONS[function](*arguments, **options), arguments)
