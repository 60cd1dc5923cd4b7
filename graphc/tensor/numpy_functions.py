"""NumPy's own functions, applied to variables. Each either builds the graph that it means, or raises.

Left to itself, NumPy takes a variable for one opaque element, so that `np.dot(a, b)` would be `a * b`.
"""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..core import Variable, as_variable, blame
from ..core.ops import scalar
from . import elementwise, joining, products, shapes
from .arguments import as_axes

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
    np.less: (operator.lt, "__gt__"),
    np.less_equal: (operator.le, "__ge__"),
    np.greater: (operator.gt, "__lt__"),
    np.greater_equal: (operator.ge, "__le__"),
    np.equal: (scalar.EQ, "__eq__"),
    np.not_equal: (scalar.NE, "__ne__"),
}

_SAME_NAMES = """
    exp exp2 expm1 log log2 log10 log1p sqrt square sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh
    arcsinh arccosh arctanh deg2rad rad2deg floor ceil trunc maximum minimum
"""
_UFUNCS: dict[np.ufunc, Callable[..., Any]] = {
    **{getattr(np, name): getattr(elementwise, name) for name in _SAME_NAMES.split()},
    np.absolute: abs,
    np.negative: operator.neg,
    np.sign: scalar.SIGN,
}


def _flip(m: Variable, axis: Any = None) -> Variable:
    axes = as_axes(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if k in axes else None) for k in range(m.ndim))]


def _move_axes(a: Variable, source: Any, destination: Any) -> Variable:
    moved = dict(zip(as_axes(destination, a.ndim), as_axes(source, a.ndim), strict=True))
    others = (axis for axis in range(a.ndim) if axis not in moved.values())
    return a.dimshuffle([moved[place] if place in moved else next(others) for place in range(a.ndim)])


# Each takes those of NumPy's arguments that it can honour, by NumPy's names.
_FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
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
    np.transpose: lambda a, axes=None: a.T if axes is None else a.transpose(axes),
    np.swapaxes: lambda a, axis1, axis2: shapes.swapaxes(a, axis1, axis2),
    np.moveaxis: _move_axes,
    np.squeeze: lambda a: shapes.squeeze(a),
    np.flip: _flip,
    np.repeat: lambda a, repeats, axis=None: joining.repeat(as_variable(a), repeats, axis),
    np.dot: products.dot,
    np.outer: lambda a, b: products.outer(a, b),
    np.tensordot: products.tensordot,
}


def _refusal(name: str) -> TypeError:
    cause = f"NumPy's {name} cannot take a symbolic variable in this way"
    fix = "use the function of graphc.tensor, or give NumPy the array from .get_value() or .eval()"
    return TypeError(blame(cause, fix))


def apply_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """Serve `__array_ufunc__`. No option is honoured, so `array += variable`, which passes `out`, raises."""
    if method != "__call__" or options or not (ufunc in _OPERATORS or ufunc in _UFUNCS):
        raise _refusal(ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}")
    if ufunc in _UFUNCS:
        return _UFUNCS[ufunc](*inputs)
    (forward, reflected), (left, right) = _OPERATORS[ufunc], inputs
    return forward(left, right) if isinstance(left, Variable) else getattr(right, reflected)(left)


def apply_function(function: Callable[..., Any], arguments: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """Serve `__array_function__`."""
    try:
        inspect.signature(_FUNCTIONS[function]).bind(*arguments, **options)
    except (KeyError, TypeError):
        raise _refusal(function.__name__) from None
    return _FUNCTIONS[function](*arguments, **options)
