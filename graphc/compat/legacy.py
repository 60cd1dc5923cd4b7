"""Theano's functions that graphc has in another form."""

from __future__ import annotations

import hashlib
import warnings
from collections import OrderedDict
from typing import Any

import numpy as np

from .. import sparse, tensor
from ..compile import In, SharedVariable
from ..core import Variable, blame, refuse, types
from ..core.configuration import config
from ..core.configuration.legacy import FIXED, OBSOLETE
from ..core.configuration.settings import SETTINGS
from ..core.public import Public
from ..core.substitution import as_pairs
from ..printing import debugprint
from .complex_tensors import PART_DTYPES
from .pickles import StripPickler
from .stateful import function

PY3, NoneConst = True, None
float_dtypes, int_dtypes, uint_dtypes, integer_dtypes, all_dtypes = map(
    list, (types.FLOATS, types.SIGNED, types.UNSIGNED, types.INTEGERS, types.DTYPES)
)
discrete_dtypes, complex_dtypes, no_dtypes = ["bool", *integer_dtypes], list(PART_DTYPES), list[str]()


def Param(
    variable: Variable,
    default: Any = None,
    name: str | None = None,
    mutable: bool = False,
    strict: bool = False,
    allow_downcast: bool | None = None,
    borrow: bool | None = None,
) -> In:
    """Return an `In`. This is its older name, with `default` for `value`."""
    return In(
        variable, name, default, mutable=mutable, strict=strict, allow_downcast=allow_downcast, borrow=borrow
    )


class _Setting:
    """One of the descriptors by which Theano's `config` held its settings."""

    def __init__(self, fullname: str) -> None:
        self.fullname = fullname

    def __get__(self, *unused: Any) -> Any:
        return getattr(config, self.fullname)

    def __set__(self, unused: Any, value: Any) -> None:
        setattr(config, self.fullname, value)


def __getattr__(name: str) -> Any:
    if name == "config_var_list":
        return [_Setting(key) for key in (*(setting.name for setting in SETTINGS), *FIXED, *OBSOLETE)]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def pfunc(params: Any, *args: Any, **kwargs: Any) -> Any:
    return function(params, *args, **kwargs)


def function_dump(
    filename: str, inputs: Any, outputs: Any = None, extra_tag_to_remove: Any = None, **options: Any
) -> None:
    """Pickle the arguments of `function` as a dict, to make the function from later."""
    with open(filename, "wb") as file:
        StripPickler(file, -1, extra_tag_to_remove).dump({"inputs": inputs, "outputs": outputs, **options})


class OrderedUpdates(OrderedDict[Any, Any], metaclass=Public):
    """New values of shared variables. `+` and `update` refuse a second value for one."""

    def __setitem__(self, key: Any, value: Any) -> None:
        if not isinstance(key, SharedVariable):
            refuse(f"{key!r} is updated, but is not a shared variable", "update one that theano.shared made")
        super().__setitem__(key, value)

    def update(self, other: Any = None) -> None:  # type: ignore[override]
        for key, value in as_pairs(other, "the updates"):
            if self.setdefault(key, value) is not value and not self[key] == value:
                raise KeyError(f"{key} has two updates")

    def __add__(self, other: Any) -> OrderedUpdates:
        joined = OrderedUpdates(self)
        joined.update(other)
        return joined

    def __radd__(self, other: Any) -> OrderedUpdates:
        return OrderedUpdates(other) + self


def format_as(use_list: bool, use_tuple: bool, outputs: Any) -> Any:
    """Return the outputs as a list, as a tuple, or else the only one by itself."""
    items = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
    if use_list or use_tuple:
        return items if use_list else tuple(items)
    [only] = items
    return only


def extract_constant(x: Any) -> Any:
    """Return the number that `x` is known to be, or else `x`."""
    try:
        return tensor.get_scalar_constant_value(x) if isinstance(x, Variable) and not x.ndim else x
    except tensor.NotScalarConstantError:
        return x


def shape_of_variables(fgraph: Any, input_shapes: Any) -> dict[Variable, tuple[int, ...]]:
    """Return the shape of each variable of a `FunctionGraph`, from those of its inputs."""
    if absent := [x for x in fgraph.inputs if x not in input_shapes]:
        fix = "give one for each of fgraph.inputs, which are copies unless it was made with clone=False"
        raise ValueError(blame(f"{absent[0]} is given no shape", fix))
    variables = list(fgraph.variables)
    blanks = {x: tensor.zeros(input_shapes[x], x.dtype) for x in fgraph.inputs}
    shapes = function([], [x.shape for x in variables], givens=blanks)()
    return {x: tuple(shape.tolist()) for x, shape in zip(variables, shapes, strict=True)}


def is_flat(var: Variable, ndim: int = 1, outdim: int | None = None) -> bool:
    return var.ndim == (outdim or ndim)


def tolerances(a: Any, b: Any) -> tuple[float, float]:
    """Return the absolute and the relative tolerance for the narrower of two arrays."""
    dtypes = {str(getattr(x, "dtype", "")) for x in (a, b)}
    return (1e-3, 1e-3) if "float16" in dtypes else (1e-5, 1e-5) if "float32" in dtypes else (1e-8, 1e-5)


def are_close(a: Any, b: Any, rtol: float | None = None, atol: float | None = None) -> bool:
    usual_atol, usual_rtol = tolerances(np.asarray(a), np.asarray(b))
    return np.allclose(a, b, usual_rtol if rtol is None else rtol, usual_atol if atol is None else atol)


def assert_allclose(expected: Any, value: Any, rtol: float | None = None, atol: float | None = None) -> None:
    if not are_close(expected, value, rtol, atol):
        raise AssertionError(f"expected {expected}, but got {value}")


def fetch_seed(pseed: int | None = None) -> int:
    return pseed or 666


def seed_rng(pseed: int | None = None) -> int:
    np.random.seed(fetch_seed(pseed))
    return fetch_seed(pseed)


def guess_n_streams(size: Any, warn: bool = False) -> int:
    """Return a value for a draw's `nstreams`, which has no effect here."""
    return 1


def bitwidth() -> int:
    return np.dtype(np.intp).itemsize * 8


def may_share_memory(a: Any, b: Any, raise_other_type: bool = True) -> bool:
    """Say whether two arrays or sparse matrices may overlap."""
    parts = [[x.data, x.indices, x.indptr] if hasattr(x, "indptr") else [x] for x in (a, b)]
    return any(np.may_share_memory(p, q) for p in parts[0] for q in parts[1])


def upcast(dtype: Any, *dtypes: Any) -> str:
    """Return the name of the narrowest dtype that holds all of these."""
    return types.upcast(*map(types.dtype_name, (dtype, *dtypes)))


def asarray(a: Any, dtype: Any, order: Any = None) -> np.ndarray:
    return np.asarray(a, config.floatX if isinstance(dtype, str) and dtype == "floatX" else dtype, order)


def dot(l: Any, r: Any) -> Variable:  # noqa: E741
    """Return `T.dot`, or `structured_dot` if an operand is a sparse variable."""
    if any(isinstance(operand, sparse.SparseVariable) for operand in (l, r)):
        return sparse.structured_dot(l, r)
    return tensor.dot(l, r)


def change_flags(args: Any = (), **values: Any) -> Any:
    """Do what `config.change_flags` does, and also take a dict, for keys with dots."""
    return config.change_flags(**dict(args), **values)


def debug_error_message(msg: str) -> None:
    """Reports a fault that test values have shown, as `config.compute_test_value` says."""
    if config.compute_test_value == "warn":
        warnings.warn(msg, stacklevel=2)
    else:
        raise ValueError(msg)


def debug_assert(condition: Any, msg: str | None = None) -> None:
    if not condition and config.compute_test_value == "warn":
        warnings.warn(msg or "debug_assert failed", stacklevel=2)
    elif not condition:
        raise AssertionError(msg or "debug_assert failed")


def min_informative_str(obj: Any) -> str:
    """Return the graph of a variable, down to those that have names."""
    return str(debugprint(obj, file="str", stop_on_name=True)) if isinstance(obj, Variable) else str(obj)


def hex_digest(x: np.ndarray) -> str:
    return hashlib.sha256(f"{x.dtype}{x.shape}".encode() + x.tobytes()).hexdigest()


def var_descriptor(obj: Any) -> str:
    """Return text that is the same in every run for the same graph or array."""
    if isinstance(obj, np.ndarray):
        return f"<ndarray:{hex_digest(obj)}>"
    return str(debugprint(obj, file="str")) if isinstance(obj, Variable) else str(obj)


def exc_message(e: BaseException) -> Any:
    message = e.args[0]
    return exc_message(message) if isinstance(message, Exception) else message
