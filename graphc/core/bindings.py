"""The one file that points upwards: what a variable, a node or a function offers that higher layers define.

That is a variable's operators and methods, `eval`, pickling, test values, tools, and a few of Theano's
members. Each is looked up when it is called, by which time every layer has loaded.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

import graphc

from ..runtime.device import Device
from .encoded import EncodedType
from .identity import IdentityTest
from .public import overridable
from .sites import blame

if TYPE_CHECKING:
    import graphc.core.ops.joining
    import graphc.core.ops.markers
    import graphc.core.ops.scalar
    import graphc.core.ops.views
    import graphc.core.substitution

    from ..compile import Function
    from ..compile.devices import Gpu
    from ..compile.observer import Observer
    from .shared import SharedVariable
    from .types import TensorType
    from .variable import Apply, Variable


def _method(function: str) -> Callable[..., Variable]:
    """Calls a function with the variable as its first argument."""

    def method(self: Any, *args: Any, **kwargs: Any) -> Variable:
        result: Variable = getattr(graphc.tensor, function)(self, *args, **kwargs)
        return result

    method.__name__, method.__doc__ = function, f"See `graphc.tensor.{function}`."
    return method


def _operator(scalar_name: str) -> tuple[Callable[[Any, Any], Variable], Callable[[Any, Any], Variable]]:
    """Make a binary operator and its reflection."""
    reflection = f"__r{'truediv' if scalar_name == 'div' else scalar_name}__"

    def operator(self: Any, other: Any) -> Any:
        if isinstance(getattr(other, "type", None), EncodedType):
            return NotImplemented
        try:
            return graphc.core.ops.scalar.BY_NAME[scalar_name](self, other)
        except TypeError:
            is_data = isinstance(other, (*_TENSOR_LIKE, str, complex)) or hasattr(other, "tocsr")
            if is_data or not hasattr(other, reflection):
                raise
            return NotImplemented  # An object of another library, which may know variables.

    return operator, lambda self, other: graphc.core.ops.scalar.BY_NAME[scalar_name](other, self)


def _warning_of_tuples(add: Callable[[Any, Any], Variable]) -> Callable[[Any, Any], Variable]:
    """Make `x.shape[:-1] + (2, 3)` warn. It adds elements, as in Theano, where NumPy joins tuples."""

    def method(self: Any, other: Any) -> Variable:
        if isinstance(other, tuple) and graphc.tensor.reductions.holds_a_length(self):
            cause = (
                "a symbolic shape is a vector, so + adds the tuple to its elements, and does not lengthen it"
            )
            warnings.warn(blame(cause, "write (*x.shape[:-1], 2, 3) to join, or a list to add"), stacklevel=2)
        return add(self, other)

    return method


def _matmul(a: Any, b: Any) -> Variable:
    is_sparse = any(isinstance(getattr(x, "type", None), EncodedType) or hasattr(x, "tocsr") for x in (a, b))
    return graphc.sparse.dot(a, b) if is_sparse else graphc.tensor.matmul(a, b)


def _one_sequence(arguments: tuple[Any, ...]) -> Any:
    """Lets `f(1, 0)` and `f((1, 0))` mean the same."""
    is_sequence = len(arguments) == 1 and isinstance(arguments[0], list | tuple | range | np.ndarray)
    return arguments[0] if is_sequence else arguments


class TensorMethods:
    """A variable's operators and methods. `==` stays identity, so that variables can be dictionary keys."""

    __hash__ = object.__hash__
    # Whether it answers a test by NumPy, as in `if np.isnan(x)`, and so has no truth value.
    _is_question = False

    def __eq__(self, other: object) -> Any:
        return IdentityTest(self is other) if isinstance(other, _TENSOR_LIKE) else NotImplemented

    def __ne__(self, other: object) -> Any:
        return IdentityTest(self is not other) if isinstance(other, _TENSOR_LIKE) else NotImplemented

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return graphc.tensor.numpy_functions.apply_ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return graphc.tensor.numpy_functions.apply_function(function, arguments, options)

    __add__, __radd__ = map(_warning_of_tuples, _operator("add"))
    __sub__, __rsub__ = _operator("sub")
    __mul__, __rmul__ = _operator("mul")
    __truediv__, __rtruediv__ = _operator("div")
    __floordiv__, __rfloordiv__ = _operator("floordiv")
    __mod__, __rmod__ = _operator("mod")
    __pow__ = _method("pow")
    __and__, __rand__ = _operator("and")
    __or__, __ror__ = _operator("or")
    __xor__, __rxor__ = _operator("xor")
    __lshift__, __rshift__, __pos__ = map(_method, ["left_shift", "right_shift", "positive"])
    __lt__, __le__, __gt__, __ge__ = map(_method, ["lt", "le", "gt", "ge"])
    __neg__, __abs__, __invert__ = map(_method, ["neg", "abs_", "invert"])
    __floor__, __ceil__, __trunc__ = map(_method, ["floor", "ceil", "trunc"])

    sum, prod, var, std, norm, ptp = map(_method, ["sum", "prod", "var", "std", "norm", "ptp"])
    max, min, argmax, argmin, any, all = map(_method, ["max", "min", "argmax", "argmin", "any", "all"])
    cumsum, cumprod, sort, argsort = map(_method, ["cumsum", "cumprod", "sort", "argsort"])
    flatten, ravel, squeeze, swapaxes = map(_method, ["flatten", "flatten", "squeeze", "swapaxes"])
    take, repeat, diagonal, nonzero_values = map(_method, ["take", "repeat", "diagonal", "nonzero_values"])
    astype, dot, fill, zeros_like, ones_like = map(
        _method, ["cast", "dot", "fill", "zeros_like", "ones_like"]
    )
    round, floor, ceil, trunc, sqrt = map(_method, ["round", "floor", "ceil", "trunc", "sqrt"])
    exp, exp2, expm1 = map(_method, ["exp", "exp2", "expm1"])
    log, log2, log10, log1p = map(_method, ["log", "log2", "log10", "log1p"])
    sin, cos, tan, sinh, cosh, tanh = map(_method, ["sin", "cos", "tan", "sinh", "cosh", "tanh"])
    arcsin, arccos, arctan = map(_method, ["arcsin", "arccos", "arctan"])
    arcsinh, arccosh, arctanh = map(_method, ["arcsinh", "arccosh", "arctanh"])
    deg2rad, rad2deg, conj, conjugate = map(_method, ["deg2rad", "rad2deg", "conj", "conj"])
    choose, get_scalar_constant_value = map(_method, ["choose", "get_scalar_constant_value"])
    real, imag = property(_method("real")), property(_method("imag"))
    mT = overridable(_method("matrix_transpose"))  # A pickle may hold a user's own attribute of this name.
    clip, trace, __round__ = map(_method, ["clip", "trace", "round"])

    def __rpow__(self, other: Any) -> Variable:
        return graphc.tensor.pow(other, self)

    def __rlshift__(self, other: Any) -> Variable:
        return graphc.tensor.left_shift(other, self)

    def __rrshift__(self, other: Any) -> Variable:
        return graphc.tensor.right_shift(other, self)

    def __matmul__(self, other: Any) -> Variable:
        return _matmul(self, other)

    def __rmatmul__(self, other: Any) -> Variable:
        return _matmul(other, self)

    def __divmod__(self, other: Any) -> tuple[Variable, Variable]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Variable, Variable]:
        return other // self, other % self

    def __getitem__(self: Any, key: Any) -> Variable:
        return graphc.tensor.indexing.index(self, key)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        fix = "write x = T.set_subtensor(x[...], y), or T.inc_subtensor to add"
        raise TypeError(blame(f"{self} is symbolic, and cannot be changed", fix))

    def __iter__(self: Any) -> Iterator[Variable]:
        return graphc.tensor.indexing.iterate(self)

    def __len__(self) -> NoReturn:
        raise TypeError(blame(f"{self} is symbolic, and has no len()", "use x.shape[0]"))

    def __float__(self) -> NoReturn:
        fix = "use it as it is, or .astype(dtype) to convert it, or .eval() for its value"
        raise TypeError(blame(f"{self} is symbolic, and is no Python number", fix))

    __int__ = __float__

    def __bool__(self: Any) -> bool:
        if self._is_question or (self.owner and self.owner.op.name in ("lt", "le", "gt", "ge")):
            cause = "a symbolic comparison is neither true nor false until a function is called"
            raise TypeError(blame(cause, "use T.switch for `if`, and & or | to combine them"))
        return True

    @property
    def T(self) -> Variable:
        """The tensor with its axes reversed. `.mT` swaps only the last two."""
        return graphc.tensor.transpose(self)

    @property
    def shape(self) -> Variable:
        """The axes' lengths, as a symbolic int64 vector. It unpacks, as in `rows, columns = x.shape`."""
        return graphc.tensor.shape(self)

    @property
    def size(self: Any) -> Variable:
        """The number of elements, as a symbolic int64 scalar."""
        return graphc.tensor.arguments.product(graphc.core.ops.views.dims(self))

    def reshape(self, *sizes: Any, **options: Any) -> Variable:
        """Give the same elements another shape, as `x.reshape(-1, 5)` or `x.reshape((-1, 5))`."""
        return graphc.tensor.reshape(self, *sizes, **options)

    def dimshuffle(self, *pattern: Any) -> Variable:
        """Reorders axes, adds one for each "x", and drops broadcastable ones that are left out."""
        return graphc.core.ops.views.dimshuffle(self, _one_sequence(pattern))

    def transpose(self, *axes: Any) -> Variable:
        """Reverse the axes, or put them in an order, as `x.transpose(1, 0)` or `x.transpose((1, 0))`."""
        return graphc.tensor.transpose(self, _one_sequence(axes) if axes and axes[0] is not None else None)

    def mean(
        self, axis: Any = None, dtype: Any = None, keepdims: bool = False, acc_dtype: Any = None
    ) -> Variable:
        """See `graphc.tensor.mean`."""
        return graphc.tensor.mean(self, axis, dtype, keepdims=keepdims, acc_dtype=acc_dtype)

    def nonzero(self, return_matrix: bool = False) -> Any:
        """See `graphc.tensor.nonzero`."""
        return graphc.tensor.nonzero(self, return_matrix)

    def compress(self, a: Any, axis: int | None = None) -> Variable:
        """Return the slices along an axis where the vector `a` is true."""
        return graphc.tensor.extra_ops.compress(a, self, axis)

    def searchsorted(self, v: Any, side: str = "left", sorter: Any = None) -> Variable:
        """See `graphc.tensor.searchsorted`."""
        return graphc.tensor.extra_ops.searchsorted(self, v, side, sorter)

    def transfer(self: Any, target: str | None) -> Variable:
        """Give the variable itself: a whole function runs on one device, and its results come to the host."""
        return graphc.tensor.as_tensor_variable(self)

    def copy(self, name: str | None = None) -> Variable:
        """Return a new variable with the same value."""
        result = graphc.core.ops.markers.Identity()(self)
        result.name = name
        return result

    def eval(self: Any, inputs_to_values: Mapping[Variable, Any] | None = None) -> np.ndarray:
        """Compute the value, given one for each input that it depends on."""
        value: np.ndarray = graphc.compile.evaluate(self, inputs_to_values)
        return value

    def __reduce__(self: Any) -> tuple[Any, ...]:
        return graphc.storage.reduce_variable(self)

    def __setstate__(self: Any, state: Any) -> None:
        """Restore a variable that Theano pickled. graphc's own pickles bring no state."""
        if state:
            from ..compat.pickles import restore_variable

            restore_variable(self, state)


_TENSOR_LIKE = (TensorMethods, int, float, list, tuple, np.ndarray, np.generic)


class OpMethods:
    def grad(self: Any, inputs: list[Variable], output_grads: Any) -> Any:
        """Give the gradient for each input, from one for each output."""
        own = [x.copy() for x in inputs]  # So that one input's gradient never flows on to another.
        outputs = [self(*own)] if hasattr(self, "arity") else self.make_node(*own).outputs
        known = dict(zip(outputs, output_grads, strict=True))
        return graphc.grad(None, own, known_grads=known, disconnected_inputs="ignore")


class HasScalarOp:
    @property
    def scalar_op(self) -> Any:
        """Theano's object for this elementwise operation."""
        from ..compat.scalars import scalar_of

        return scalar_of(self)


def stack(items: Sequence[Variable]) -> Variable:
    return graphc.core.ops.joining.stack(items)


def clone_with_new_inputs(node: Apply, inputs: Sequence[Variable], strict: bool) -> Apply | None:
    return graphc.core.substitution.clone_with_new_inputs(node, inputs, strict)


def filter_variable(type: TensorType, value: Any, allow_convert: bool) -> Variable:
    return graphc.core.substitution.filter_variable(type, value, allow_convert)


def attach_test_values(node: Apply) -> None:
    graphc.compile.eager.attach_test_values(node)


def configured_gpu() -> Gpu | None:
    return graphc.compile.devices.configured_gpu()


def sparse_shared(*arguments: Any) -> SharedVariable:
    return graphc.sparse.shared(*arguments)


def maker_of(function: Function) -> SimpleNamespace:
    from ..compat.maker import maker_of

    return maker_of(function)


def observers_for(function: Function, device: Device | None, profile: Any) -> list[Observer]:
    from ..tools.observers import observers_for

    return observers_for(function, device, profile)


def notebook_view(function: Function) -> str | None:
    return graphc.printing.pictures.notebook_view(function)
