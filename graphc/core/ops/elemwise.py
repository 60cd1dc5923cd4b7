"""Elementwise operations. `scalar.py` is the table of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import FrozenInstanceError, dataclass, field
from typing import Any

import numpy as np

from ...errors import report
from ...runtime.extents import Extent, Shape
from ..bindings import HasScalarOp
from ..op import Extents, Grads, Op, ShapeGuards, Shapes, fix_for_mismatch, label, shape_error
from ..sites import blame
from ..traits import Trait
from ..types import FLOATS, INTEGERS, TensorType, dtype_name
from ..variable import Apply, Constant, Variable, as_array, as_variable, holds_variables
from .views import with_rank

# From the operands' dtypes: those that they are cast to, and last the result's.
Signature = Callable[..., Sequence[str]]


@dataclass(frozen=True, eq=False)
class Elemwise(Op, HasScalarOp):
    """A scalar operation on tensors of one rank. Calling it adds the casts and axes that operands lack."""

    scalar_name: str  # Also its name in kernels and in stored graphs.
    arity: int
    signature: Signature = field(repr=False)
    reference: Callable[..., Any] = field(repr=False)
    # (gradient of the result, result, *operands) -> a term for each operand. None if it is piecewise flat.
    terms: Callable[..., Grads] | None = field(default=None, repr=False)
    # For a row that exists only for its derivative: the other rows that compute it. No back end meets it.
    expansion: Callable[..., Variable] | None = field(default=None, repr=False)
    TRAITS = Trait.COMPUTES | Trait.NEVER_FAILS | Trait.FOLDABLE  # But see `divides_integers`.

    def __post_init__(self) -> None:
        known = f", as `numpy.{self.reference.__name__}` does" if isinstance(self.reference, np.ufunc) else ""
        operands = "each element of a tensor" if self.arity == 1 else f"{self.arity} tensors that broadcast"
        vars(self)["__doc__"] = f"Apply {self.scalar_name} to {operands}{known}."  # For `help(T.exp)`.

    @property
    def name(self) -> str:
        return self.scalar_name

    def __call__(self, *inputs: Any) -> Variable:
        if len(inputs) != self.arity:
            cause = f"{self.name} was given {len(inputs)} operands"
            raise TypeError(blame(cause, f"give it {self.arity}"))
        with np.errstate(over="ignore"):
            values = [as_variable(value) if holds_variables(value) else as_array(value) for value in inputs]
        ndim = max(value.ndim for value in values)
        given_dtypes = [str(value.dtype) for value in values]
        dtypes = self.signature(*given_dtypes)
        if (
            self.arity == 2
            and dtypes[-1] == "bool"
            and dtypes[0] in FLOATS
            and set(given_dtypes) <= {*INTEGERS}
        ):
            return self._compare_with_uint64(*map(as_variable, values))
        for k, given in enumerate(inputs):
            if isinstance(given, float) and values[k].dtype == "float16":
                values[k] = np.array(given)  # Beside a wider operand it keeps its digits and its range.
        operands = [
            _fitted(value, dtype, ndim)
            if isinstance(value, Variable)
            else Constant(value.astype(dtype).reshape((1,) * (ndim - value.ndim) + value.shape))
            for value, dtype in zip(values, dtypes[:-1], strict=True)
        ]
        return self.make_node(*operands).output

    def _compare_with_uint64(self, x: Variable, y: Variable) -> Variable:
        """Compare a uint64 with a signed integer. No dtype holds both, and float64 would round."""
        signed = y if x.dtype == "uint64" else x
        if_negative = self.reference(*(-1 if operand is signed else 0 for operand in (x, y)))
        as_unsigned = self(cast(x, "uint64"), cast(y, "uint64"))
        return (signed < 0) | as_unsigned if if_negative else (signed >= 0) & as_unsigned

    def types(self, *inputs: Variable) -> list[TensorType]:
        pattern = map(all, zip(*(x.broadcastable for x in inputs), strict=True))
        return [TensorType(self.signature(*(x.dtype for x in inputs))[-1], pattern)]

    def shapes(self, node: Apply, shapes: Shapes, sizes: Extents, guards: ShapeGuards) -> list[Shape]:
        result: list[Extent] = []
        for axis in range(node.output.ndim):
            fixed = [k for k, x in enumerate(node.inputs) if not x.broadcastable[axis]]
            extents = [shapes[k][axis] for k in fixed]
            for k, extent in zip(fixed, extents, strict=True):
                if not guards.same(extent, extents[0]):
                    first, other = (
                        f"{label(node.inputs[at], f'operand {at + 1}')} is {guards.show(shapes[at])}"
                        for at in (fixed[0], k)
                    )
                    fix = fix_for_mismatch(axis, extent, extents[0], guards)
                    raise shape_error(node, f"shapes differ: {first}, {other}", fix)
            result.append(extents[0] if extents else 1)
        return [tuple(result)]

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        result = np.asarray(self.reference(*values))
        if divides_integers(node) and result.size and not values[1].all():
            raise division_error(node)
        return [result]


def _set_attribute(self: Elemwise, name: str, value: Any) -> None:
    """Let libraries hang attributes on an activation, as they can on a function.

    The fields stay frozen, and `name` goes on reading as the operation's own.
    """
    if (
        hasattr(Op, name) and name != "name" and not name.startswith("__")
    ) or name in Elemwise.__annotations__:
        raise FrozenInstanceError(f"cannot assign to {name!r} of {self.name}")
    vars(self)[name] = value


Elemwise.__setattr__ = _set_attribute  # type: ignore[assignment, method-assign]


def _fitted(x: Variable, dtype: str, ndim: int) -> Variable:
    """Give an operand its dtype and rank. A float32 gets its axes first, so its gradient is float32 too."""
    return cast(with_rank(x, ndim), dtype) if x.dtype == "float32" else with_rank(cast(x, dtype), ndim)


def divides_integers(node: Apply) -> bool:
    """Say whether the node fails at a divisor of zero, the one way for a scalar operation to fail."""
    return (
        isinstance(node.op, Elemwise)
        and node.op.name in ("floordiv", "mod")
        and node.output.dtype not in FLOATS
    )


def division_error(node: Apply) -> ZeroDivisionError:
    cause = f"{node.op.name}: integer division by zero: {label(node.inputs[1], 'the divisor')} holds 0"
    return ZeroDivisionError(report(node.site, cause, "keep the divisor from 0, or divide floats"))


@dataclass(frozen=True)
class Cast(Op, HasScalarOp):
    """Floats saturate at the ends of an integer range and NaN becomes 0, the same on every device."""

    dtype: str
    TRAITS = Trait.CONVERTS | Trait.NEVER_FAILS | Trait.FOLDABLE

    def types(self, *inputs: Variable) -> list[TensorType]:
        return [TensorType(self.dtype, inputs[0].broadcastable)]

    def compute(self, node: Apply, *values: np.ndarray) -> list[Any]:
        return [converted(values[0], self.dtype)]


def converted(x: np.ndarray, dtype: str) -> np.ndarray:
    """Cast an array as `Cast` does."""
    if x.dtype.kind != "f" or dtype not in INTEGERS:
        return x.astype(dtype)
    limits = np.iinfo(dtype)
    low, high = x <= float(limits.min), x >= float(limits.max + 1)
    result = np.where(low | high | np.isnan(x), 0, x).astype(dtype)
    result[low], result[high] = limits.min, limits.max
    return result


def as_index(x: Variable) -> Variable:
    """Cast to int64.

    A huge uint64 stays huge, where a cast would make it negative and so count from the end.
    """
    if x.dtype == "uint64":
        from .scalar import MINIMUM  # That table is built on this module.

        x = MINIMUM(x, np.uint64(2**63 - 1))
    return cast(x, "int64")


def cast(x: Any, dtype: Any) -> Variable:
    """Convert to a dtype. A float saturates at the ends of an integer's range, and NaN becomes 0."""
    x, name = as_variable(x), dtype_name(dtype)
    return x if x.dtype == name else Cast(name)(x)
