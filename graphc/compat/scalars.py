"""`theano.scalar`: the scalar types, and the `scalar_op` of an elementwise node."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

from ..core import FLOATS, Op, TensorType, Variable, as_variable, blame, toposort
from ..core.ops import elemwise, markers
from ..core.ops.scalar import BY_NAME
from ..core.public import Public, refuse_own_methods
from ..core.types import DTYPES, INTEGERS, SIGNED, UNSIGNED, float_for, upcast
from ..tensor import cast, fill, inv, sqr
from .advice import THEANOS_PICKLE
from .user_scalars import apply_elementwise


def _given(value: Any, name: str) -> Any:
    """Check a tuple's only field. Theano's pickles make an empty object first, which a tuple cannot be."""
    if value is None:
        raise pickle.UnpicklingError(
            blame(f"{name} is made without its type", f"give one. {THEANOS_PICKLE[:-1]}")
        )
    return value


class Scalar(NamedTuple("Scalar", [("dtype", str)]), metaclass=Public):
    """A scalar's type. Pickles hold it as a tuple.

    A scalar is a tensor here, and a user's gradient meets whole tensors, so it equals their types too.
    """

    def __new__(cls, dtype: str | None = None) -> Self:
        return super().__new__(cls, _given(dtype, "Scalar"))

    def __call__(self, name: str | None = None) -> Variable:
        return TensorType(self.dtype, ())(name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Scalar | TensorType) and other.dtype == self.dtype

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.dtype)

    def __str__(self) -> str:
        return self.dtype


all_types, float_types, int_types, uint_types, integer_types, discrete_types, complex_types = (
    tuple(map(Scalar, dtypes))
    for dtypes in (DTYPES, FLOATS, SIGNED, UNSIGNED, INTEGERS, ("bool", *INTEGERS), ())
)


# Rules for the types of an operation's results, from those of its operands.


def same_out(*types: Scalar) -> tuple[Scalar]:
    return (types[0],)


def upcast_out(*types: Scalar) -> tuple[Scalar]:
    return (Scalar(upcast(*(type.dtype for type in types))),)


def upgrade_to_float(*types: Scalar) -> tuple[Scalar]:
    return (Scalar(float_for(*(type.dtype for type in types))),)


def float_out(*types: Scalar) -> tuple[Scalar]:
    return (Scalar("float64"),)


def int_out(*types: Scalar) -> tuple[Scalar]:
    return (Scalar("int64"),)


class specific_out(metaclass=Public):
    def __init__(self, *spec: Scalar) -> None:
        self.spec = spec

    def __call__(self, *types: Scalar) -> tuple[Scalar, ...]:
        return self.spec


class ScalarOp(metaclass=Public):
    """An operation on scalars. Each of graphc's has a class, as in Theano, whose instances are all equal.

    A user's subclass gives `c_code` or `impl`, and perhaps `grad`: see `user_scalars.py`.
    """

    name: str
    primitive: ClassVar[Op]

    def __init__(self, output_types_preference: Any = None, name: str | None = None) -> None:
        if not hasattr(self, "primitive"):
            self.output_types_preference, self.name = output_types_preference, name or type(self).__name__

    def output_types(self, types: Sequence[Scalar]) -> Sequence[Scalar]:
        return tuple((getattr(self, "output_types_preference", None) or upcast_out)(*types))

    def output_dtypes(self, dtypes: Sequence[str]) -> list[str]:
        return [type.dtype for type in self.output_types(list(map(Scalar, dtypes)))]

    def __call__(self, *inputs: Any) -> Any:
        if hasattr(self, "primitive") and not any(
            hasattr(self, name) for name in ("c_code", "impl", "grad", "L_op")
        ):
            return self.primitive(*inputs)
        if hasattr(self, "primitive"):
            cause = f"{type(self).__name__} changes one of graphc's own scalar operations"
            raise NotImplementedError(blame(cause, "derive it from UnaryScalarOp or BinaryScalarOp"))
        return apply_elementwise(self, *inputs)

    def __eq__(self, other: object) -> bool:
        return other is self or (type(other) is type(self) and hasattr(self, "primitive"))

    def __hash__(self) -> int:
        return hash(type(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Ignore what Theano pickled of its own operations, since the class says all that matters."""
        if not hasattr(self, "primitive"):
            vars(self).update(state)

    def __repr__(self) -> str:
        return getattr(self, "name", type(self).__name__)


class UnaryScalarOp(ScalarOp):
    nin = 1


class BinaryScalarOp(ScalarOp):
    nin = 2


class Cast(NamedTuple("Cast", [("o_type", Scalar)]), metaclass=Public):
    """The conversion to a type."""

    def __new__(cls, o_type: Scalar | None = None) -> Self:
        return super().__new__(cls, _given(o_type, "Cast"))


class Composite(ScalarOp):
    """A graph of scalar operations, as one. Calling it builds that graph again, on scalars or tensors."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        super().__init__()
        self.inputs, self.outputs = list(inputs), list(outputs)
        self.nin, self.nout = len(self.inputs), len(self.outputs)

    def __call__(self, *inputs: Any) -> Any:
        refuse_own_methods(self)
        operands = [as_variable(x) for x in inputs]
        values = dict(zip(self.inputs, operands, strict=True))
        for node in toposort(self.outputs, set(self.inputs)):
            op, arguments = getattr(node.op, "scalar_op", None), [values.get(x, x) for x in node.inputs]
            if op is None:
                cause = f"a Composite holds {node.op.name}, which is not a scalar operation"
                raise NotImplementedError(blame(cause, "write it as an OpFromGraph"))
            made = cast(arguments[0], op.o_type.dtype) if isinstance(op, Cast) else op(*arguments)
            values.update(zip(node.outputs, made if isinstance(made, list) else [made], strict=True))
        results = [values.get(x, x) for x in self.outputs]
        for model in operands:
            results = [fill(model, x) for x in results]
        return results[0] if self.nout == 1 else results


# Theano's class for each of graphc's scalar operations, and then its name for the operation if that differs.
_NAMES = """
    identity:Identity add:Add sub:Sub mul:Mul div:TrueDiv:true_div floordiv:IntDiv:int_div mod:Mod pow:Pow
    neg:Neg abs:Abs:abs_ sign:Sgn:sgn maximum:Maximum minimum:Minimum select:Switch:switch
    eq:EQ ne:NEQ:neq lt:LT le:LE gt:GT ge:GE isnan:IsNan isinf:IsInf and:AND:and_ or:OR:or_ xor:XOR
    invert:Invert floor:Floor ceil:Ceil trunc:Trunc rint:RoundHalfToEven:round_half_to_even
    round_away:RoundHalfAwayFromZero:round_half_away_from_zero sqrt:Sqrt exp:Exp exp2:Exp2 expm1:Expm1
    log:Log log2:Log2 log10:Log10 log1p:Log1p sin:Sin cos:Cos tan:Tan arcsin:ArcSin arccos:ArcCos
    arctan:ArcTan arctan2:ArcTan2 sinh:Sinh cosh:Cosh tanh:Tanh arcsinh:ArcSinh arccosh:ArcCosh
    arctanh:ArcTanh erf:Erf erfc:Erfc sigmoid:ScalarSigmoid:scalar_sigmoid
    softplus:ScalarSoftplus:scalar_softplus
"""
_THEANOS = {ours: names for ours, *names in (row.split(":") for row in _NAMES.split())}
_BY_PRIMITIVE: dict[Op, ScalarOp] = {}

__all__ = ["Cast", "Composite", "Scalar", "ScalarOp", "UnaryScalarOp", "BinaryScalarOp", *DTYPES[1:]]
__all__ += ["all_types", "float_types", "int_types", "integer_types", "uint_types", "discrete_types"]
__all__ += [
    "complex_types",
    "same_out",
    "upcast_out",
    "upgrade_to_float",
    "float_out",
    "int_out",
    "specific_out",
]
globals().update({dtype: Scalar(dtype) for dtype in DTYPES[1:]}, boolean=Scalar("bool"))


def _define(ours: str, primitive: Any) -> None:
    kind, name, *_ = *_THEANOS.get(ours, [ours.title()]), ours
    members = {"name": name, "primitive": staticmethod(primitive), "__module__": __name__}
    _BY_PRIMITIVE[primitive] = operation = type(kind, (ScalarOp,), members)()
    globals().update({kind: type(operation), name: operation})
    __all__.extend([kind, name])


for _row in {"identity": markers.Identity(), "sqr": sqr, "inv": inv, **BY_NAME}.items():
    _define(*_row)


def scalar_of(op: Any) -> ScalarOp | Cast:
    if isinstance(op, elemwise.Cast):
        return Cast(Scalar(op.dtype))
    if op not in _BY_PRIMITIVE:  # Such as `grad_clip`, which is not elementwise in Theano.
        raise AttributeError(f"{op!r} has no scalar_op")
    return _BY_PRIMITIVE[op]
