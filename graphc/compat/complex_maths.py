"""What the functions of `theano.tensor` do with complex operands, which graphc's own refuse.

Arithmetic, `exp`, products and sums are formulas over the two parts, and compile. The other functions have
branch cuts or cancel, so NumPy computes them on the host. A real cost has its gradient through all of them.
"""

from __future__ import annotations

import functools
import inspect
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import tensor as T
from ..core import Apply, TensorType, Variable
from ..core.ops.elemwise import Elemwise
from ..core.ops.markers import Identity
from ..extending import Op
from ..gradient import DisconnectedType
from ..storage.names import public_modules
from .complex_tensors import (
    ComplexType,
    ComplexVariable,
    as_complex,
    complex_dtype,
    is_complex,
    joined,
    pair,
    parts_of,
    refuse_complex,
)

Z = Any  # A `ComplexVariable`, or a number beside one.

# For each function that runs in NumPy, its derivative for each operand, from (result, *operands).
_SLOPES: dict[str, Callable[..., Sequence[Z]]] = {
    "pow": lambda out, z, w: [w * z ** (w - 1), out * T.log(T.switch(T.eq(z, 0), 1, z))],
    "sqrt": lambda out, z: [0.5 / out],
    "exp2": lambda out, z: [out * math.log(2)],
    "expm1": lambda out, z: [T.exp(z)],
    "log": lambda out, z: [1 / z],
    "log2": lambda out, z: [1 / (z * math.log(2))],
    "log10": lambda out, z: [1 / (z * math.log(10))],
    "log1p": lambda out, z: [1 / (1 + z)],
    "sin": lambda out, z: [T.cos(z)],
    "cos": lambda out, z: [-T.sin(z)],
    "tan": lambda out, z: [1 + out * out],
    "sinh": lambda out, z: [T.cosh(z)],
    "cosh": lambda out, z: [T.sinh(z)],
    "tanh": lambda out, z: [1 - out * out],
    "arcsin": lambda out, z: [1 / T.cos(out)],
    "arccos": lambda out, z: [-1 / T.sin(out)],
    "arctan": lambda out, z: [1 / (1 + z * z)],
    "arcsinh": lambda out, z: [1 / T.cosh(out)],
    "arccosh": lambda out, z: [1 / T.sinh(out)],
    "arctanh": lambda out, z: [1 / (1 - z * z)],
}


class Holomorphic(Op):
    """A row of `_SLOPES`, from the two parts of each operand to those of the result."""

    __props__ = ("function",)
    shapes_follow_data = False

    def __init__(self, function: str) -> None:
        self.function = self.name = function

    def make_node(self, *inputs: Any) -> Apply:
        model = functools.reduce(T.fill, inputs)
        parts = [T.fill(model, x) for x in inputs]
        return Apply(self, parts, [parts[0].type(), parts[0].type()])

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        function = getattr(np, "power" if self.function == "pow" else self.function)
        result = function(*map(joined, inputs[::2], inputs[1::2]))
        output_storage[:] = [[result.real], [result.imag]]

    def L_op(self, inputs: list[Variable], outputs: list[Variable], grads: list[Variable]) -> Sequence[Any]:
        g = pair(*(0 if isinstance(part.type, DisconnectedType) else part for part in grads))
        slopes = _SLOPES[self.function](pair(*outputs), *map(pair, inputs[::2], inputs[1::2]))
        unused = T.eq(g, 0)  # A gradient of zero stays zero, whatever the slope.
        return [part for slope in slopes for part in parts_of(_switch(unused, 0, g * _conjugate(slope)))]


def _in_numpy(function: str, *operands: Z) -> Z:
    return pair(*Holomorphic(function)(*(part for z in operands for part in z.parts)))


def _conjugate(z: Z) -> Z:
    real, imag = parts_of(z)
    return pair(real, -imag)


def _product(multiply: Callable[..., Variable], x: Z, y: Z, *args: Any, **named: Any) -> Z:
    """Apply a function that is linear in each of two operands."""
    (a, b), (c, d) = (z.parts for z in as_complex([x, y]))
    ac, bd, ad, bc = (multiply(p, q, *args, **named) for p, q in [(a, c), (b, d), (a, d), (b, c)])
    return pair(ac - bd, ad + bc)


def _quotient(z: Z, w: Z) -> Z:
    unit = Identity("zero")(T.maximum(abs(w.real), abs(w.imag)))  # So that no square overflows or vanishes.
    c, d = w.real / unit, w.imag / unit
    square = (c * c + d * d) * unit
    parts = (z.real * c + z.imag * d) / square, (z.imag * c - z.real * d) / square
    vanishes = T.isinf(unit) & T.isfinite(z.real) & T.isfinite(z.imag)
    return pair(*(T.switch(vanishes, 0, part) for part in parts))


def complex_from_polar(abs: Any, angle: Any) -> ComplexVariable:
    """Return the complex numbers that have these sizes and angles."""
    # An infinite size on the real axis has no imaginary part.
    return pair(abs * T.cos(angle), T.switch(T.isinf(abs) & T.eq(angle, 0), angle, abs * T.sin(angle)))


def _switch(condition: Any, z: Z, w: Z) -> Z:
    z, w = as_complex([z, w])
    chosen = T.neq(condition, 0)
    return pair(T.switch(chosen, z.real, w.real), T.switch(chosen, z.imag, w.imag))


def _is_before(z: Z, w: Z) -> Any:
    """Order by the real part and then the imaginary one, as NumPy does."""
    return ((z.real < w.real) & ~T.isnan(z) & ~T.isnan(w)) | (T.eq(z.real, w.real) & (z.imag < w.imag))


# By the name of the scalar operation. The operands have one complex dtype.
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{function: functools.partial(_in_numpy, function) for function in _SLOPES},
    "add": lambda z, w: pair(z.real + w.real, z.imag + w.imag),
    "sub": lambda z, w: pair(z.real - w.real, z.imag - w.imag),
    "mul": functools.partial(_product, T.multiply),
    "div": _quotient,
    "neg": lambda z: pair(-z.real, -z.imag),
    "abs": lambda z: T.hypot(z.real, z.imag),
    "exp": lambda z: complex_from_polar(T.exp(z.real), z.imag),
    "isnan": lambda z: T.isnan(z.real) | T.isnan(z.imag),
    "isinf": lambda z: T.isinf(z.real) | T.isinf(z.imag),
    "eq": lambda z, w: T.eq(z.real, w.real) & T.eq(z.imag, w.imag),
    "ne": lambda z, w: ~T.eq(z, w),
    "lt": _is_before,
    "gt": lambda z, w: _is_before(w, z),
    "le": lambda z, w: _is_before(z, w) | T.eq(z, w),
    "ge": lambda z, w: _is_before(w, z) | T.eq(z, w),
    "maximum": lambda z, w: _switch((z >= w) | T.isnan(z), z, w),
    "minimum": lambda z, w: _switch((z <= w) | T.isnan(z), z, w),
}
_apply_to_reals, _gradient_for_reals = Elemwise.__call__, Elemwise.grad


def _apply(op: Elemwise, *inputs: Any) -> Any:
    if len(inputs) != op.arity or not any(map(is_complex, inputs)):
        return _apply_to_reals(op, *inputs)
    if op.name == "select":
        return _switch(*inputs) if any(map(is_complex, inputs[1:])) else op(T.neq(inputs[0], 0), *inputs[1:])
    if op.name not in _ELEMENTWISE:
        refuse_complex(op.name)
    return _ELEMENTWISE[op.name](*as_complex(inputs))


def _gradient(op: Elemwise, inputs: list[Any], output_grads: Any) -> Any:
    if any(map(is_complex, inputs)):
        refuse_complex(f"the gradient of {op.name}")
    return _gradient_for_reals(op, inputs, output_grads)


# Each of these rules takes the function for real tensors, and then that function's arguments.


def _linear(function: Callable[..., Variable], z: Z, *args: Any, **named: Any) -> Z:
    given = inspect.signature(function).bind(z, *args, **named)
    for key in ("dtype", "acc_dtype"):
        if (dtype := given.arguments.get(key)) is not None:
            given.arguments[key] = _cast(None, z, dtype).real.dtype
    return pair(*(function(part, *given.args[1:], **given.kwargs) for part in parts_of(z)))


def _joining(function: Callable[..., Variable], items: Sequence[Z], *args: Any, **named: Any) -> Z:
    columns = zip(*(z.parts for z in as_complex(items)), strict=True)
    return pair(*(function(list(column), *args, **named) for column in columns))


def _cast(function: Any, x: Any, dtype: Any) -> Z:
    return as_complex([x], complex_dtype(dtype) or str(dtype))[0]


def _constant(function: Any, x: Any, name: Any = None, ndim: Any = None, dtype: Any = None) -> Z:
    if not isinstance(z := x, ComplexVariable):
        z = _cast(None, x, dtype or np.asarray(x).dtype)
        z.name = name
    return z if ndim is None else pair(*(T.as_tensor_variable(part, ndim=ndim) for part in z.parts))


def _filled_like(function: Any, model: Z, dtype: Any = None, opt: bool = False) -> Z:
    if dtype is not None and not complex_dtype(dtype):
        return function(parts_of(model)[0], dtype)
    return as_complex([function(parts_of(model)[0])], complex_dtype(dtype))[0]


def _fill(function: Any, model: Z, value: Z) -> Z:
    parts = [function(T.real(model), part) for part in parts_of(value)]
    return pair(*parts) if is_complex(value) else parts[0]


def _is_close(function: Any, a: Z, b: Z, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    z, w = as_complex([a, b])
    close = T.switch(T.isinf(z) | T.isinf(w), T.eq(z, w), abs(z - w) <= atol + rtol * abs(w))
    return close | (T.isnan(z) & T.isnan(w)) if equal_nan else close


_LINEAR = "sum mean cumsum transpose reshape flatten squeeze swapaxes diagonal tril triu tile repeat roll"
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_LINEAR.split(), _linear),
    **dict.fromkeys(["dot", "outer", "tensordot", "batched_dot"], _product),
    **dict.fromkeys(["concatenate", "stack"], _joining),
    **dict.fromkeys(["zeros_like", "ones_like"], _filled_like),
    **dict.fromkeys(["constant", "as_tensor_variable"], _constant),
    "cast": _cast,
    "fill": _fill,
    "add": lambda _, *terms: functools.reduce(_ELEMENTWISE["add"], as_complex(terms)),
    "mul": lambda _, *factors: functools.reduce(_ELEMENTWISE["mul"], as_complex(factors)),
    "pow": lambda _, a, b: _in_numpy("pow", *as_complex([a, b])),
    "sqr": lambda _, a: T.multiply(a, a),
    "inv": lambda _, a: T.true_div(1, a),
    "conj": lambda _, z: _conjugate(z),
    "real": lambda _, z: parts_of(z)[0],
    "imag": lambda _, z: parts_of(z)[1],
    "angle": lambda _, z: T.arctan2(*parts_of(z)[::-1]),
    "shape": lambda shape, z: shape(parts_of(z)[0]),
    "isclose": _is_close,
    "allclose": lambda _, *args, **named: T.isclose(*args, **named).all(),
}


def _has_complex_operand(rule: Any, args: tuple[Any, ...], named: dict[str, Any]) -> bool:
    if rule is _joining:
        return bool(args) and isinstance(args[0], list | tuple) and any(map(is_complex, args[0]))
    wants_complex = rule in (_cast, _constant, _filled_like) and any(
        map(complex_dtype, (*args[1:], named.get("dtype")))
    )
    return wants_complex or any(map(is_complex, args))


def _overloaded(function: Callable[..., Any], rule: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def either(*args: Any, **named: Any) -> Any:
        if _has_complex_operand(rule, args, named):
            return rule(function, *args, **named)
        return function(*args, **named)

    return either


def _new_type(cls: type, /, *args: Any, **named: Any) -> Any:
    """Let a program's `TensorType("complex64", ...)` give a `ComplexType`. The core's is still an error."""
    name = complex_dtype(args[0] if args else named.get("dtype")) if cls is TensorType else None
    if name and not sys._getframe(1).f_globals.get("__name__", "").startswith("graphc.core"):
        named.pop("dtype", None)
        return ComplexType(name, TensorType("float32", *args[1:], **named).broadcastable)
    return object.__new__(cls)


def extend_to_complex() -> None:
    """Give `theano.tensor` these rules. Each replaces a `TypeError`, so no result changes."""
    Elemwise.__call__, Elemwise.grad = _apply, _gradient  # type: ignore[assignment, method-assign]
    TensorType.__new__ = staticmethod(_new_type)  # type: ignore[assignment]
    new = {id(old): _overloaded(old, _FUNCTIONS[name]) for name in _FUNCTIONS for old in [getattr(T, name)]}
    for namespace in map(vars, public_modules(T)):  # Under every name, since pickles look a function up.
        namespace.update({name: new[id(old)] for name, old in namespace.items() if id(old) in new})
